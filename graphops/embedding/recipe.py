"""A recipe is an input, layers and a readout."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from graphops.embedding.aggregators import Aggregator, Attention
from graphops.embedding.inputs import Input
from graphops.embedding.readouts import Readout
from graphops.spec import Sparsify, Training


@dataclass(frozen=True)
class Propagation:
    """An input and the layer that is repeated on it. Recipes with an equal one share the work."""

    input: Input
    aggregator: Aggregator
    hidden: int | None = None  # the width of each layer's MLP, if there is one
    renormalize: bool = False
    precision: str = "float32"
    sparsify: Sparsify | None = None
    train: Training | None = None
    trained_depth: int = 0

    @property
    def attention(self) -> Attention | None:
        return self.aggregator.traits.attention

    @property
    def has_root(self) -> bool:
        return bool(self.hidden) and self.aggregator.traits.has_root

    @property
    def mixes_columns(self) -> bool:
        """Whether a layer needs whole rows, so that slabs cannot run through all layers alone."""
        return bool(self.hidden or self.attention or self.renormalize)

    def width(self, layer: int) -> int:
        return self.hidden if layer and self.hidden else self.input.width


@dataclass(frozen=True)
class Layer:
    propagation: Propagation
    depth: int

    @property
    def width(self) -> int:
        return self.propagation.width(self.depth)


@dataclass(frozen=True)
class Recipe:
    """The readouts, in turn, of the parts' rows."""

    parts: tuple["Layer | Recipe", ...]
    readouts: tuple[Readout, ...] = ()

    @property
    def width(self) -> int:
        widths = [part.width for part in self.parts]
        for readout in self.readouts:
            widths = readout.widths(widths)
        return sum(widths)

    @property
    def is_noise(self) -> bool:
        return all(layer.propagation.input.is_noise and not layer.depth for layer in self.layers())

    @property
    def has_fit(self) -> bool:
        """Of its own readouts."""
        return any(readout.is_fitted for readout in self.readouts)

    @property
    def is_refitted(self) -> bool:
        """Whether anything in it must be fitted to each graph anew, which turns its axes."""
        in_readouts = any(readout.is_refitted for recipe in self.recipes() for readout in recipe.readouts)
        return in_readouts or any(layer.propagation.input.is_refitted for layer in self.layers())

    def then(self, *readouts: Readout) -> "Recipe":
        return replace(self, readouts=self.readouts + readouts)

    def layers(self) -> Iterator[Layer]:
        for part in self.parts:
            yield from part.layers() if isinstance(part, Recipe) else [part]

    def recipes(self) -> Iterator["Recipe"]:
        """Those inside it, and then itself."""
        for part in self.parts:
            if isinstance(part, Recipe):
                yield from part.recipes()
        yield self

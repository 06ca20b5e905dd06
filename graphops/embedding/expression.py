"""What a result is made of: an input, layers of one aggregator, and readouts of their rows.

Expressions are values. Two that are equal are computed once, whichever candidates they came from:

    deep = Propagation(Norf(256), Grnn("mean", -0.7))
    Expr((Layer(deep, 16),), (UnitRows(), Whiten(), UnitRows()))  # whitened-16, which shares its layers with deep-16
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from graphops.embedding.aggregators import Aggregator, Attention
from graphops.embedding.source import Input
from graphops.matrix.arrays import Array
from graphops.matrix.tiled import Scaled
from graphops.partition.transpose import Direction
from graphops.registry import Method
from graphops.settings import Sparsify, Training

Fitted = Mapping[str, Array]


@dataclass(frozen=True)
class Readout(Method):
    """A map of each row, given as blocks of columns. An expression's last readout must leave one block.

    Blocks and fitted arrays are on the job's device: see `matrix/arrays.py`.
    """

    is_fitted: ClassVar[bool] = False
    is_refitted: ClassVar[bool] = False  # an earlier graph's fit will not do, so its axes turn when the graph changes
    # Its fit takes out what new nodes' random features shift. It is refitted each night, and that keeps the space.
    follows_random_features: ClassVar[bool] = False

    def extend(self, expr: "Expr") -> "Expr":
        return expr.then(self)

    def widths(self, widths: list[int]) -> list[int]:
        return widths

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        """From the calibration rows, which it must leave as they are."""
        return {}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        raise NotImplementedError


class View(NamedTuple):
    """How the edges that a layer uses differ from the graph's own."""

    half_life: float | None = None
    sparsify: Sparsify | None = None
    direction: Direction = "incoming"


@dataclass(frozen=True)
class Propagation:
    """An input and the layer that is repeated on it. Expressions with an equal one share the work."""

    input: Input
    aggregator: Aggregator
    hidden: int | None = None  # the width of each layer's MLP, if there is one
    renormalize: bool = False
    precision: str = "float32"
    sparsify: Sparsify | None = None
    train: Training | None = None
    trained_depth: int = 0
    half_life: float | None = None
    direction: Direction = "incoming"

    @property
    def view(self) -> "View":
        return View(self.half_life, self.sparsify, self.direction)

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
class Expr:
    """A matrix with a row for each node.

    `parts` are layers or other expressions, and each gives one block of a node's row. `readouts` map those blocks in
    turn, until one is left.
    """

    parts: tuple["Layer | Expr", ...]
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
    def direction(self) -> Direction:
        """The direction of the edges that its layers use, which is "undirected" if they differ."""
        directions = {layer.propagation.direction for layer in self.layers() if layer.depth} or {"incoming"}
        return directions.pop() if len(directions) == 1 else "undirected"

    @property
    def has_fit(self) -> bool:
        """Of its own readouts."""
        return any(readout.is_fitted for readout in self.readouts)

    @property
    def is_refitted(self) -> bool:
        """Whether anything in it must be fitted to each graph anew, which turns its axes."""
        in_readouts = any(readout.is_refitted for expr in self.exprs() for readout in expr.readouts)
        return in_readouts or any(layer.propagation.input.is_refitted for layer in self.layers())

    @property
    def keeps_its_fit(self) -> bool:
        """Whether a recipe stores the fit of this expression's own readouts, in place of fitting them each night."""
        is_random = any(layer.propagation.input.is_random for layer in self.layers())
        return not any(each.is_refitted or (each.follows_random_features and is_random) for each in self.readouts)

    def then(self, *readouts: Readout) -> "Expr":
        return replace(self, readouts=self.readouts + readouts)

    def layers(self) -> Iterator[Layer]:
        for part in self.parts:
            yield from part.layers() if isinstance(part, Expr) else [part]

    def exprs(self) -> Iterator["Expr"]:
        """Those inside it, and then itself."""
        for part in self.parts:
            if isinstance(part, Expr):
                yield from part.exprs()
        yield self

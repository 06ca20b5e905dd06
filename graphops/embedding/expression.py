"""The expression graph of an embedding: an input, layers of one aggregator, and readouts of their rows.

Expressions are immutable values. Equal ones are computed once, whichever candidates they came from. This one passes
256 random features through 16 layers, and whitens the result:

    deep = Propagation(Norf(256), Grnn("mean", -0.7))
    Expr((Layer(deep, 16),), (UnitRows(), Whiten(), UnitRows()))  # whitened-16, which shares its layers with deep-16
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from graphops.embedding.aggregators import Aggregator, Attention
from graphops.embedding.source import Input
from graphops.matrix.arrays import Array
from graphops.matrix.tiled import Scaled
from graphops.partition.relations import Relation
from graphops.partition.transpose import Direction
from graphops.registry import Method
from graphops.settings import Sparsify, Training

Fitted = Mapping[str, Array]


@dataclass(frozen=True)
class Readout(Method):
    """A post-processing step that transforms each node's row, which it is given as blocks of columns.

    An expression's last readout must leave one block. The blocks and fitted arrays are on the job's device, so they are
    NumPy arrays or torch tensors: see `matrix/arrays.py`.
    """

    is_fitted: ClassVar[bool] = False  # whether it learns arrays from a sample of rows, in `fit`
    # Whether a saved fit cannot be reused, so that it is fitted again to each new graph. That rotates its axes.
    is_refitted: ClassVar[bool] = False
    # Whether its fit cancels the shift that new nodes' random features cause. Refitting it then preserves the space.
    follows_random_features: ClassVar[bool] = False

    def extend(self, expr: "Expr") -> "Expr":
        """Return `expr` with this readout appended, along with any further input that the readout needs."""
        return expr.then(self)

    def widths(self, widths: list[int]) -> list[int]:
        """Return the widths of the output blocks, given those of the input blocks."""
        return widths

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        """Return the arrays that `apply` needs, fitted on the calibration rows. It must not modify `blocks`."""
        return {}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        """Return the transformed blocks. It may modify `blocks` in place."""
        raise NotImplementedError


class EdgeView(NamedTuple):
    """A transformation of the graph's edges that is applied before propagation."""

    half_life: float | None = None
    sparsify: Sparsify | None = None
    relation: Relation = Relation()


@dataclass(frozen=True)
class Propagation:
    """An input and the layer that is applied to it repeatedly. Expressions with equal propagations share the work."""

    input: Input
    aggregator: Aggregator
    hidden: int | None = None  # the width of each layer's MLP, if there is one
    renormalize: bool = False  # whether rows are scaled to unit length after every layer
    precision: str = "float32"
    sparsify: Sparsify | None = None
    train: Training | None = None
    trained_depth: int = 0  # the number of layers that are trained together, or 0 without training
    half_life: float | None = None
    relation: Relation = field(default_factory=Relation)  # the types and direction of the edges that it uses

    @property
    def view(self) -> "EdgeView":
        return EdgeView(self.half_life, self.sparsify, self.relation)

    @property
    def attention(self) -> Attention | None:
        return self.aggregator.traits.attention

    @property
    def has_root(self) -> bool:
        """Whether the layer's MLP has a separate weight matrix for the node's own vector."""
        return bool(self.hidden) and self.aggregator.traits.has_root

    @property
    def mixes_columns(self) -> bool:
        """Whether a layer needs whole rows, so that columns cannot be propagated independently."""
        return bool(self.hidden or self.attention or self.renormalize)

    def width(self, layer: int) -> int:
        return self.hidden if layer and self.hidden else self.input.width


@dataclass(frozen=True)
class Layer:
    """The node vectors after `depth` layers of a propagation. Depth 0 is the input."""

    propagation: Propagation
    depth: int

    @property
    def width(self) -> int:
        return self.propagation.width(self.depth)


@dataclass(frozen=True)
class Expr:
    """A symbolic matrix with a row for each node.

    `parts` are layers or other expressions, and each gives one block of a node's row. `readouts` transform those blocks
    in order, until one is left.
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
        """Whether it consists of unpropagated random features alone, and so serves as a control."""
        return all(layer.propagation.input.is_noise and not layer.depth for layer in self.layers())

    @property
    def direction(self) -> Direction:
        """The direction of the edges that its layers use, which is "undirected" if they differ."""
        directions = {layer.propagation.relation.direction for layer in self.layers() if layer.depth} or {"incoming"}
        return directions.pop() if len(directions) == 1 else "undirected"

    @property
    def reads_types(self) -> bool:
        """Whether it depends on the types or signs of the edges."""
        propagations = [layer.propagation for layer in self.layers()]
        return any(each.relation.group is not None or each.input.reads_types for each in propagations)

    @property
    def has_fit(self) -> bool:
        """Whether any of its own readouts is fitted. Those of nested expressions do not count."""
        return any(readout.is_fitted for readout in self.readouts)

    @property
    def is_refitted(self) -> bool:
        """Whether any part of it must be fitted to each new graph, which rotates its axes."""
        in_readouts = any(readout.is_refitted for expr in self.exprs() for readout in expr.readouts)
        return in_readouts or any(layer.propagation.input.is_refitted for layer in self.layers())

    @property
    def keeps_its_fit(self) -> bool:
        """Whether a saved model stores the fit of this expression's own readouts, so that no later run refits them."""
        is_random = any(layer.propagation.input.is_random for layer in self.layers())
        return not any(each.is_refitted or (each.follows_random_features and is_random) for each in self.readouts)

    def then(self, *readouts: Readout) -> "Expr":
        """Return this expression with further readouts appended."""
        return replace(self, readouts=self.readouts + readouts)

    def layers(self) -> Iterator[Layer]:
        """Yield the layers that this expression reads, including those of nested expressions."""
        for part in self.parts:
            yield from part.layers() if isinstance(part, Expr) else [part]

    def exprs(self) -> Iterator["Expr"]:
        """Yield the nested expressions, innermost first, and then this one."""
        for part in self.parts:
            if isinstance(part, Expr):
                yield from part.exprs()
        yield self

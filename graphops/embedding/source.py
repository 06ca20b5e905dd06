"""The inputs at the leaves of an expression."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

from graphops.embedding.aggregators import Aggregator
from graphops.graph import GraphSize, Table2D
from graphops.matrix.tiled import Matrix
from graphops.partition.stored import StoredGraph
from graphops.registry import Method
from graphops.runtime.bundle import BundleRef
from graphops.runtime.units import Plan, done
from graphops.sampling.plan import Context


@dataclass(frozen=True)
class Input(Method):
    """A matrix with a row for each node, of which any rectangle can be had alone."""

    uses_features: ClassVar[bool] = False
    is_refitted: ClassVar[bool] = False  # it is fitted to the whole graph, so its axes turn when the graph changes
    is_random: ClassVar[bool] = False  # Each node contributes random values of its own.
    is_noise: ClassVar[bool] = False  # it knows nothing of the graph or the labels, and so serves as a control

    @property
    def width(self) -> int:
        raise NotImplementedError

    def on(self, size: GraphSize) -> Self:
        """With the settings that depend on the graph turned into numbers. Only then is the width known."""
        return self

    def define(self, graph: StoredGraph) -> "Input":
        """The input itself, or the `SubspaceIteration` that it stands for on this graph."""
        return self

    def prepare(self, context: Context) -> Plan["Input"]:
        """Any work that must precede `open`."""
        return done(self)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        raise NotImplementedError


@dataclass(frozen=True)
class Stored(Input):
    """Vectors made elsewhere, or by an earlier pass."""

    key: str
    matrix: Matrix = field(repr=False, compare=False)
    fitted: BundleRef | None = field(default=None, repr=False, compare=False)  # to the features, if it was
    treatments: tuple[str, ...] = field(default=(), repr=False, compare=False)  # of each feature column of the table

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return self.matrix.open()


@dataclass(frozen=True)
class SubspaceIteration(Input):
    """`rounds` times over: `layers` layers of `aggregator`, and then orthonormal columns.

    Mixing between the rounds keeps the weak directions, which rounding would lose in one go.
    """

    start: Input
    aggregator: Aggregator
    rounds: int
    layers: int
    centred: bool
    precision: str = "float32"

    @property
    def width(self) -> int:
        return self.start.width

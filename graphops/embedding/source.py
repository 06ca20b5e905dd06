"""The base class of the inputs at the leaves of an expression, and the inputs that are not chosen by name."""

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
    """A matrix with a row for each node, of which any rows and columns can be read without the rest."""

    uses_features: ClassVar[bool] = False
    reads_types: ClassVar[bool] = False  # whether it depends on the types or signs of the edges
    # Whether it is fitted to the whole graph, so that its axes rotate when that changes.
    is_refitted: ClassVar[bool] = False
    is_random: ClassVar[bool] = False  # whether each node contributes random values of its own
    is_noise: ClassVar[bool] = False  # whether it is independent of the edges and labels, and so serves as a control

    @property
    def width(self) -> int:
        raise NotImplementedError

    def on(self, size: GraphSize) -> Self:
        """Return a copy in which the settings that depend on the graph are resolved. Only then is `width` known."""
        return self

    def define(self, graph: StoredGraph) -> "Input":
        """Return this input, or the `SubspaceIteration` that computes it on this graph."""
        return self

    def prepare(self, context: Context) -> Plan["Input"]:
        """Do any work that must precede `open`, such as fitting, and return the input to open."""
        return done(self)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        """Return the matrix, to be indexed by rows and columns. This runs on a worker."""
        raise NotImplementedError


@dataclass(frozen=True)
class Stored(Input):
    """An input that is read from storage: vectors from the user, or the output of an earlier pass."""

    key: str  # identifies the values, in cache keys
    matrix: Matrix = field(repr=False, compare=False)
    # The feature scaling that produced it, if any.
    fitted: BundleRef | None = field(default=None, repr=False, compare=False)
    treatments: tuple[str, ...] = field(default=(), repr=False, compare=False)  # how each feature column was scaled

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return self.matrix.open()


@dataclass(frozen=True)
class SubspaceIteration(Input):
    """An input that is computed in `rounds` rounds, each of `layers` layers of `aggregator` and an orthonormalisation.

    Orthonormalising between the rounds preserves the weaker eigenvectors, which rounding would otherwise lose.
    """

    start: Input
    aggregator: Aggregator
    rounds: int
    layers: int
    centred: bool  # whether the columns are centred before they are orthonormalised
    precision: str = "float32"

    @property
    def width(self) -> int:
        return self.start.width

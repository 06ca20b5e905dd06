"""The base class of samples. A sample is drawn shard by shard, and becomes named groups of nodes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from graphops.partition.stored import StoredGraph
from graphops.sampling.draws import CALIBRATION_ROWS, Draw, draw_nodes

ALL_ROWS = "all"  # the name of the group that holds every node


@dataclass(frozen=True)
class Group:
    """Nodes whose vectors are read together. `known` holds arrays that go with them, such as their labels."""

    rows: np.ndarray
    known: dict[str, np.ndarray] = field(default_factory=dict)


class Unusable(Exception):
    """Raised when a sample cannot be drawn from the graph. The message says why."""


@dataclass(frozen=True)
class Sample(ABC):
    """A rule for sampling nodes or edges by hash, so that the result does not depend on the sharding."""

    name: ClassVar[str]
    reads_edges: ClassVar[bool] = False

    @abstractmethod
    def count(self, graph: StoredGraph) -> int:
        """Return the largest number of items to draw."""

    @abstractmethod
    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        """Return one shard's items with the smallest hashes."""

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        """Build the named groups from the merged `items` of all shards. `pool` is a uniform sample of the nodes."""
        return {self.name: Group(items)}

    def batch_size(self, rows: int) -> int:
        """Return the size of the batches that `rows` sampled nodes are cut into, or 0 if they are not."""
        return 0

    def expected_sizes(self, graph: StoredGraph) -> dict[str, int]:
        """Estimate the size of each group without drawing it, for a dry run."""
        return {self.name: min(self.count(graph), graph.nodes)}


@dataclass(frozen=True)
class Calibration(Sample):
    """A uniform sample of the nodes, which is always drawn.

    Readouts, which are the last steps of an embedding such as whitening, are fitted on it.
    """

    name = "calibration"

    def count(self, graph: StoredGraph) -> int:
        return CALIBRATION_ROWS

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        return draw_nodes(graph.column("keys", shard), graph.starts[shard], CALIBRATION_ROWS, seed, "nodes")

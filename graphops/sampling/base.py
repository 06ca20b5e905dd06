"""A sample: how shards draw it, and the groups of rows that it becomes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from graphops.partition.stored import StoredGraph
from graphops.sampling.draws import CALIBRATION_ROWS, Draw, draw_nodes

ALL_ROWS = "all"


@dataclass(frozen=True)
class Group:
    """Nodes whose vectors are read together, and what is `known` of them."""

    rows: np.ndarray
    known: dict[str, np.ndarray] = field(default_factory=dict)


class Unusable(Exception):
    """The graph has nothing for this sample. The message says why."""


@dataclass(frozen=True)
class Sample(ABC):
    name: ClassVar[str]
    reads_edges: ClassVar[bool] = False

    @abstractmethod
    def count(self, graph: StoredGraph) -> int:
        """The most items to draw."""

    @abstractmethod
    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw: ...

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        """From the items of all shards. `pool` is a uniform sample of the nodes."""
        return {self.name: Group(items)}

    def batch_size(self, rows: int) -> int:
        return 0

    def expected_sizes(self, graph: StoredGraph) -> dict[str, int]:
        return {self.name: min(self.count(graph), graph.nodes)}


@dataclass(frozen=True)
class Calibration(Sample):
    """A uniform sample of the nodes, on which readouts are fitted. It is always drawn."""

    name = "calibration"

    def count(self, graph: StoredGraph) -> int:
        return CALIBRATION_ROWS

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        return draw_nodes(graph.column("keys", shard), graph.starts[shard], CALIBRATION_ROWS, seed, "nodes")

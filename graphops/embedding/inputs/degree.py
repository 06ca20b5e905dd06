"""Inputs of one column that expose a node's degree, which mean aggregation and row normalisation would hide."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.source import Input
from graphops.graph import Generated, Shard, Table2D
from graphops.partition.by_node import ShardedColumn
from graphops.partition.stored import StoredGraph


def standard_log_degrees(scale: tuple[float, float], degrees: np.ndarray) -> np.ndarray:
    """Return log(1 + degree) as one column, standardised by `scale`, which is a mean and a standard deviation."""
    return ((np.log1p(degrees) - scale[0]) / scale[1]).astype(np.float32)[:, None]


@dataclass(frozen=True)
class LogDegree(Input):
    """One column that holds the standardised log(1 + in-degree)."""

    name = "degree"

    @property
    def width(self) -> int:
        return 1

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        adjacency = graph.adjacency()
        values = ShardedColumn(graph.starts, lambda shard: self._of_shard(graph, adjacency[shard]).astype(np.float32))
        return Generated((graph.nodes, 1), lambda rows, columns: values[rows][:, None][:, columns])

    def _of_shard(self, graph: StoredGraph, shard: Shard) -> np.ndarray:
        return standard_log_degrees(graph.log_degree_scale, shard.degrees)[:, 0]


@dataclass(frozen=True)
class Popularity(LogDegree):
    """One column that holds the in-degree. By inner product, every node then ranks the others by popularity."""

    name = "popularity"

    def _of_shard(self, graph: StoredGraph, shard: Shard) -> np.ndarray:
        return shard.degrees


@dataclass(frozen=True)
class Activity(LogDegree):
    """One column that holds the sum of a node's edge weights. With `half_life`, that is its recent popularity."""

    name = "activity"

    def _of_shard(self, graph: StoredGraph, shard: Shard) -> np.ndarray:
        return shard.weight_sums()

"""The degree, which means and unit rows erase."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.source import Input
from graphops.graph import Table2D
from graphops.partition.stored import StoredGraph


def standard_log_degrees(scale: tuple[float, float], degrees: np.ndarray) -> np.ndarray:
    return ((np.log1p(degrees) - scale[0]) / scale[1]).astype(np.float32)[:, None]


@dataclass(frozen=True)
class LogDegree(Input):
    """One column: the standardised log(1 + in-degree)."""

    name = "degree"

    @property
    def width(self) -> int:
        return 1

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        scale = graph.log_degree_scale
        return np.concatenate([standard_log_degrees(scale, shard.degrees) for shard in graph.adjacency()])


@dataclass(frozen=True)
class Popularity(LogDegree):
    """One column, the in-degree. By inner product, every node then ranks the others by their popularity."""

    name = "popularity"

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return np.concatenate([shard.degrees.astype(np.float32)[:, None] for shard in graph.adjacency()])


@dataclass(frozen=True)
class Activity(LogDegree):
    """One column, the sum of the weights of a node's edges. With `half_life`, that is its recent popularity."""

    name = "activity"

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return np.concatenate([shard.weight_sums().astype(np.float32)[:, None] for shard in graph.adjacency()])

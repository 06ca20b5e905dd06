"""The degree, which means and unit rows erase."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.source import Input
from graphops.graph import Table2D
from graphops.partition.stored import StoredGraph


def standard_log_degrees(graph: StoredGraph, degrees: np.ndarray) -> np.ndarray:
    """log(1 + degree) as a column, with mean 0 and variance 1 over the whole graph."""
    logs, nodes = np.log1p(list(graph.edges.degree_counts)), list(graph.edges.degree_counts.values())
    mean = np.average(logs, weights=nodes)
    spread = np.sqrt(np.average((logs - mean) ** 2, weights=nodes))
    return ((np.log1p(degrees) - mean) / max(spread, 1e-6)).astype(np.float32)[:, None]


@dataclass(frozen=True)
class LogDegree(Input):
    """One column: the standardised log(1 + in-degree)."""

    name = "degree"

    @property
    def width(self) -> int:
        return 1

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return np.concatenate([standard_log_degrees(graph, shard.degrees) for shard in graph.adjacency()])


@dataclass(frozen=True)
class Popularity(LogDegree):
    """One column, the in-degree. By inner product, every node then ranks the others by their popularity."""

    name = "popularity"

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return np.concatenate([shard.degrees.astype(np.float32)[:, None] for shard in graph.adjacency()])

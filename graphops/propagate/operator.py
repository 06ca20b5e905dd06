"""An aggregator on one graph, as the kernels take it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from graphops.graph import Adjacency, Shard, edges_into

_MOST_LISTED_EDGES = 1 << 23  # they are copied


@dataclass(frozen=True)
class Operator:
    """out_i = own_i·h_i + factor_i·Σ_j weight_ij·h_j over a whole graph. See `Coefficients` for `conjugate`."""

    adjacency: Adjacency
    own: np.ndarray
    factor: np.ndarray
    growth: float  # no entry grows by more than this in one layer
    reduce: Literal["sum", "max"] = "sum"
    conjugate: np.ndarray | None = None
    places: np.ndarray | None = None  # each node's row, if all but `conjugate` is in another order


class SomeRows(NamedTuple):
    nodes: np.ndarray  # int64
    edges: Shard  # one row for each of them


def needed_rows(operator: Operator, read: np.ndarray, depth: int) -> dict[int, SomeRows]:
    """For the last layers, as long as the rows that are `read` at the end depend on a small part of the graph."""
    total, needed = sum(len(shard.indices) for shard in operator.adjacency), {}
    room = min(total // 4, _MOST_LISTED_EDGES)
    is_needed = np.zeros(len(operator.own), bool)
    is_needed[read if operator.places is None else operator.places[read]] = True
    for layer in range(depth, 0, -1):
        room -= sum(int(shard.degrees[is_needed[shard.nodes]].sum()) for shard in operator.adjacency)
        if room < 0 or is_needed.sum() > len(is_needed) // 4:
            break
        nodes = np.flatnonzero(is_needed)
        needed[layer] = SomeRows(nodes, edges_into(operator.adjacency, nodes))
        is_needed[needed[layer].edges.indices] = True
    return needed

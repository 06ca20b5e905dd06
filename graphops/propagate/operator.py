"""One layer of aggregation on a particular graph, in the form that the kernels take."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from graphops.graph import Adjacency, Shard, edges_into

_MAX_COPIED_EDGES = 1 << 23  # a limit on the memory of the edges that `needed_rows` copies; a judgement


@dataclass(frozen=True)
class Operator:
    """The layer out_i = own_i·h_i + factor_i·Σ_j weight_ij·h_j, where j runs over the in-neighbours of node i."""

    adjacency: Adjacency
    own: np.ndarray
    factor: np.ndarray
    growth: float  # an upper bound on the factor by which one layer can raise the largest magnitude
    reduce: Literal["sum", "max"] = "sum"
    # A scale for each row, applied on input and undone on output; see `embedding.aggregators.Coefficients`.
    conjugate: np.ndarray | None = None
    # If the nodes were reordered, each node's row. `conjugate` stays in the original order, and all else is in the new
    # one.
    places: np.ndarray | None = None


class SomeRows(NamedTuple):
    """A subset of the nodes for a layer to compute, with their incoming edges."""

    nodes: np.ndarray  # int64
    edges: Shard  # one row for each of `nodes`


def needed_rows(operator: Operator, read: np.ndarray, depth: int) -> dict[int, SomeRows]:
    """Return, by layer, the rows on which the final rows `read` depend: their receptive field.

    The search works back from the last layer, and stops once it would cover over a quarter of the nodes or edges.
    Earlier layers are missing from the result, and must be computed in full.
    """
    edge_count = sum(len(shard.indices) for shard in operator.adjacency)
    needed = {}
    edge_budget = min(edge_count // 4, _MAX_COPIED_EDGES)
    is_needed = np.zeros(len(operator.own), bool)
    is_needed[read if operator.places is None else operator.places[read]] = True
    for layer in range(depth, 0, -1):
        edge_budget -= sum(int(shard.degrees[is_needed[shard.nodes]].sum()) for shard in operator.adjacency)
        if edge_budget < 0 or is_needed.sum() > len(is_needed) // 4:
            break
        nodes = np.flatnonzero(is_needed)
        needed[layer] = SomeRows(nodes, edges_into(operator.adjacency, nodes))
        is_needed[needed[layer].edges.indices] = True
    return needed

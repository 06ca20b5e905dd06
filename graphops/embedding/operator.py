"""An aggregator on one graph, as the kernels take it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphops.embedding.recipe import Propagation
from graphops.graph import Adjacency


@dataclass(frozen=True)
class Operator:
    """out_i = own_i·h_i + factor_i·Σ_j weight_ij·h_j over a whole graph. See `Coefficients` for `conjugate`."""

    adjacency: Adjacency
    own: np.ndarray
    factor: np.ndarray
    growth: float  # no entry grows by more than this in one layer
    reduce: Literal["sum", "max"] = "sum"
    conjugate: np.ndarray | None = None


def operator_for(propagation: Propagation, adjacency: Adjacency, nodes: int) -> Operator:
    """With a root matrix, the node's own term is left to the MLP."""
    reduce = propagation.aggregator.traits.reduce
    own, factor = np.zeros(nodes, np.float32), np.empty(nodes, np.float32)
    conjugate = None
    growth = 1.0
    for shard in adjacency:
        found, rows = propagation.aggregator.coefficients(shard), shard.nodes
        factor[rows] = found.factor
        if not propagation.has_root:
            own[rows] = found.own
        if found.conjugate is not None:
            conjugate = np.empty(nodes, np.float32) if conjugate is None else conjugate
            conjugate[rows] = found.conjugate
        total = shard.weight_sums() if reduce == "sum" else 1
        growth = max(growth, float((np.abs(own[rows]) + np.abs(factor[rows]) * total).max(initial=0)))
    return Operator(adjacency, own, factor, growth, reduce, conjugate)

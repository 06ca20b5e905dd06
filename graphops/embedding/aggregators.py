"""Each aggregator as coefficients of one form: out_i = own_i·h_i + factor_i·Σ_j weight_ij·h_j."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from graphops.embedding.theory import Resolved
from graphops.graph import Adjacency, Shard


@dataclass(frozen=True)
class Operator:
    """One layer over a whole graph.

    With `conjugate` = s, the layer is diag(s)⁻¹·M·diag(s). Slabs hold s·h between layers, which spares `gcn` a
    weight on every edge.
    """

    adjacency: Adjacency
    own: np.ndarray
    factor: np.ndarray
    growth: float  # no entry grows by more than this in one layer
    reduce: Literal["sum", "max"] = "sum"
    conjugate: np.ndarray | None = None


def operator_for(resolved: Resolved, adjacency: Adjacency, nodes: int) -> Operator:
    """The operator of an aggregator without attention."""
    own, factor, growth = np.empty(nodes, np.float32), np.empty(nodes, np.float32), 1.0
    for shard in adjacency:
        unweighted = shard.weights is None or resolved.candidate.weights == "max"
        total = shard.degrees.astype(np.float64) if unweighted else _weight_sums(shard, 1)
        own[shard.nodes], factor[shard.nodes] = _coefficients(resolved, shard, total)
        growth = max(growth, float((np.abs(own[shard.nodes]) + factor[shard.nodes] * total).max(initial=0)))
    candidate = resolved.candidate
    conjugate = np.sqrt(own) if candidate.aggregator in ("gcn", "sgc") else None
    return Operator(adjacency, own, factor, growth, "max" if candidate.weights == "max" else "sum", conjugate)


def grnn_self_weight(epsilon: float, shard: Shard) -> np.ndarray:
    """1 + ε, except that a node with no neighbour keeps its vector."""
    return np.where(shard.degrees > 0, 1 + epsilon, 1.0)


def _weight_sums(shard: Shard, power: int) -> np.ndarray:
    assert shard.weights is not None
    return shard.reduce_rows(np.add, shard.weights.astype(np.float64) ** power)


def _coefficients(resolved: Resolved, shard: Shard, total: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
    """`own` and `factor`, given each node's total edge weight."""
    match resolved.candidate.aggregator, resolved.candidate.weights:
        case "gcn" | "sgc", _:
            return 1 / (1 + total), 1 / (1 + total)
        case "gin" | "graphconv", _:
            return 1 + resolved.epsilon, 1.0
        case "sage", _:
            return 1.0, _inverse(total)
        case "fastrp", _:
            return grnn_self_weight(-1, shard), _inverse(total)
        case "grnn", "mean":
            return grnn_self_weight(resolved.epsilon, shard), _inverse(total)
        case "grnn", "sqrt":
            squares = total if shard.weights is None else _weight_sums(shard, 2)
            return grnn_self_weight(resolved.epsilon, shard), _inverse(np.sqrt(squares))
        case "grnn", "max":
            return grnn_self_weight(resolved.epsilon, shard), 1.0
    raise AssertionError("attention has no fixed coefficients")


def _inverse(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(values > 0, values, 1)

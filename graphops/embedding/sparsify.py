"""Dropping edges by a hash of their end points: the two sparsifiers, and the hold-out for link prediction."""

import numpy as np

from graphops.graph import Shard
from graphops.hashing import edge_hash, to_unit
from graphops.spec import Sparsify


def held_out(shard: Shard, keys: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Marks the held-out edges. Both directions go together, in a directed graph too."""
    return to_unit(edge_hash(keys[shard.indices], keys[shard.targets()], seed, "holdout", ordered=False)) < share


def degree_cap(counts: dict[int, int], keep: float) -> tuple[int, bool]:
    """The largest d with Σ min(d, degree) ≤ keep·|E|, and whether it is within that budget: d is at least 1.

    `counts` says how many nodes have each in-degree.
    """
    degrees, nodes = np.array(list(counts)), np.array(list(counts.values()))
    budget = keep * int(degrees @ nodes)
    low, high = 0, int(degrees.max(initial=0))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if np.minimum(degrees, middle) @ nodes <= budget else (low, middle - 1)
    return max(low, 1), low >= 1 or not degrees.any()


def sparsify(shard: Shard, keys: np.ndarray, how: Sparsify, *, cap: int, directed: bool, seed: int) -> Shard:
    """`random` keeps or drops an undirected edge as a whole; `max_d` lets each node choose `cap` in-edges."""
    targets = shard.targets()
    hashes = edge_hash(keys[shard.indices], keys[targets], seed, how.method, ordered=directed or how.method == "max_d")
    if how.method == "random":
        return shard.keep(to_unit(hashes) < how.keep)
    rank = np.empty(len(hashes), np.int64)
    rank[np.lexsort((hashes, targets))] = np.arange(len(hashes)) - np.repeat(shard.indptr[:-1], shard.degrees)
    return shard.keep(rank < cap)

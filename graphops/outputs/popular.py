"""The list of a node of which nothing is known: the targets with the most edges."""

import numpy as np

from graphops.graph import Shard
from graphops.outputs.approximate import Found
from graphops.partition.stored import StoredGraph


def by_popularity(graph: StoredGraph, side: int | None, count: int) -> np.ndarray:
    """The first `count` nodes of that side. Equal degrees go by node, which is the same for any sharding."""
    nodes, degrees, adjacency = np.empty(0, np.int64), np.empty(0, np.int64), graph.adjacency()
    for shard in range(graph.shards):
        rows = np.flatnonzero(graph.on_side(side, shard))
        nodes = np.append(nodes, graph.starts[shard] + rows)
        degrees = np.append(degrees, np.diff(adjacency.row_starts(shard))[rows])
        best = np.argsort(-degrees, kind="stable")[:count]
        nodes, degrees = nodes[best], degrees[best]
    return nodes


def first_allowed(popular: np.ndarray, excluded: Shard, k: int) -> Found:
    """For each row of `excluded`, the first k of `popular` that it does not hold, at score 0."""
    found = Found.nothing(excluded.size, k)
    for row in range(excluded.size):
        banned = excluded.indices[excluded.indptr[row] : excluded.indptr[row + 1]]
        listed = popular[: k + len(banned)]
        listed = listed[~np.isin(listed, banned)][:k]
        found.nodes[row, : len(listed)], found.scores[row, : len(listed)] = listed, 0
    return found


def most_linked(graph: StoredGraph, side: int | None, excluded: Shard, k: int) -> Found:
    return first_allowed(by_popularity(graph, side, k + int(excluded.degrees.max())), excluded, k)

"""Inner products of queries with a result's rows, block by block, on any device."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphops.graph import Shard, blocks
from graphops.matrix.tiled import RowReader
from graphops.partition.stored import StoredGraph

if TYPE_CHECKING:
    from torch import Tensor

TARGET_BLOCK = 8192
QUERY_BLOCK = 1024


class Targets(NamedTuple):
    nodes: np.ndarray  # ascending
    vectors: np.ndarray


def target_blocks(graph: StoredGraph, read: RowReader, side: int | None, shards: range) -> Iterator[Targets]:
    for shard in shards:
        on_side, first = graph.on_side(side, shard), graph.starts[shard]
        for block in blocks(0, len(on_side), 2 * TARGET_BLOCK):
            if len(rows := np.flatnonzero(on_side[block])):
                vectors = read(slice(first + block.start, first + block.stop)).values
                yield Targets(first + block.start + rows, vectors[rows])


def locate(edges: Shard, rows: slice, targets: Targets) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the edges of `rows` that end at one of `targets`: their own positions, their rows and their columns."""
    own = slice(edges.indptr[rows.start], edges.indptr[rows.stop])
    near = own.start + np.flatnonzero(
        (edges.indices[own] >= targets.nodes[0]) & (edges.indices[own] <= targets.nodes[-1])
    )
    columns = np.searchsorted(targets.nodes, edges.indices[near])
    found = targets.nodes[columns] == edges.indices[near]
    return near[found], np.searchsorted(edges.indptr, near[found], "right") - 1 - rows.start, columns[found]


def with_selves(nodes: np.ndarray, linked: Shard | None) -> Shard:
    """What each query must not find: itself, and the nodes in its row of `linked`."""
    if linked is None:
        return Shard(0, np.arange(len(nodes) + 1), nodes)
    return Shard(0, linked.indptr + np.arange(len(nodes) + 1), np.insert(linked.indices, linked.indptr[:-1], nodes))


def score_blocks(queries: "Tensor", excluded: Shard, targets: Targets) -> Iterator[tuple[slice, "Tensor"]]:
    """The scores of some queries at a time, with −∞ where a pair is excluded."""
    from graphops.matrix.devices import to_tensor

    vectors = to_tensor(targets.vectors, queries.device)
    for rows in blocks(0, len(queries), QUERY_BLOCK):
        scores = queries[rows] @ vectors.T
        _, at_rows, at_columns = locate(excluded, rows, targets)
        scores[to_tensor(at_rows, scores.device), to_tensor(at_columns, scores.device)] = -np.inf
        yield rows, scores


def top_scores(scores: "Tensor", k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best of each row, and their columns. Of equal ones the first are taken, so that blocks change nothing."""
    values, columns = scores.topk(min(k + 1, scores.shape[1]))
    if scores.shape[1] > k:
        tied = (values[:, k] == values[:, k - 1]).nonzero()[:, 0]
        columns[tied] = scores[tied].sort(descending=True, stable=True).indices[:, : k + 1]
    return values[:, :k].cpu().numpy(), columns[:, :k].cpu().numpy()

"""Exact maximum inner product search, in blocks of queries and targets, on any device.

A query is a node whose best matches are wanted, and a target is a node that may be returned as a match. A `Shard`
serves here as a sparse matrix in CSR form, whose row for a query lists some nodes, such as those to exclude.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from graphops.graph import Shard, blocks
from graphops.matrix.arrays import Array, take_rows
from graphops.matrix.tiled import RowReader
from graphops.partition.stored import StoredGraph

if TYPE_CHECKING:
    from torch import Tensor

# The block sizes are judgements, which bound the memory of one matrix of scores.
TARGET_BLOCK = 8192
QUERY_BLOCK = 1024
_GPU_BLOCK_FACTOR = 4  # on a GPU, blocks have this many times the queries and this many times the targets
_GROUP = 32  # the columns that `top_scores` reduces to one maximum in its first pass

T = TypeVar("T")


class Targets(NamedTuple):
    """A block of the nodes that a search may return, with their embeddings."""

    nodes: np.ndarray  # ascending
    vectors: Array


def target_blocks(
    graph: StoredGraph, read: RowReader, marked: Callable[[int], np.ndarray], shards: range, device: str = "cpu"
) -> Iterator[Targets]:
    """Yield the searchable nodes of `shards` in blocks. `marked(shard)` gives a mask of that shard's such nodes."""
    for shard in shards:
        is_target = marked(shard)
        first = graph.starts[shard]
        for block in blocks(0, len(is_target), 2 * TARGET_BLOCK * (1 if device == "cpu" else _GPU_BLOCK_FACTOR)):
            if len(rows := np.flatnonzero(is_target[block])):
                vectors = read(slice(first + block.start, first + block.stop)).values
                yield Targets(
                    first + block.start + rows, vectors if len(rows) == len(vectors) else take_rows(vectors, rows)
                )


def in_blocks_that_fit(search: Callable[[int], T], device: str) -> T:
    """Call `search(queries_at_once)`, halving that number each time that the GPU runs out of memory."""
    from graphops.matrix.devices import halving_on_oom

    return halving_on_oom(search, QUERY_BLOCK * (1 if device == "cpu" else _GPU_BLOCK_FACTOR), _GROUP)


def locate(edges: Shard, rows: slice, targets: Targets) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the entries in `rows` of `edges` that name a node in `targets`.

    Return their positions in `edges.indices`, and their rows and columns in the block of scores.
    """
    entries = slice(edges.indptr[rows.start], edges.indptr[rows.stop])
    in_range = entries.start + np.flatnonzero(
        (edges.indices[entries] >= targets.nodes[0]) & (edges.indices[entries] <= targets.nodes[-1])
    )
    columns = np.searchsorted(targets.nodes, edges.indices[in_range])
    is_target = targets.nodes[columns] == edges.indices[in_range]
    return (
        in_range[is_target],
        np.searchsorted(edges.indptr, in_range[is_target], "right") - 1 - rows.start,
        columns[is_target],
    )


def with_selves(nodes: np.ndarray, linked: Shard | None) -> Shard:
    """Return the nodes to exclude from each query's results: the query itself, and its row of `linked`."""
    if linked is None:
        return Shard(0, np.arange(len(nodes) + 1), nodes)
    return Shard(0, linked.indptr + np.arange(len(nodes) + 1), np.insert(linked.indices, linked.indptr[:-1], nodes))


def score_blocks(
    queries: "Tensor", excluded: Shard, targets: Targets, at_once: int
) -> Iterator[tuple[slice, "Tensor"]]:
    """Yield (queries, inner products with the targets) for `at_once` queries at a time. Excluded pairs get −∞."""
    from graphops.matrix.devices import to_tensor

    vectors = to_tensor(targets.vectors, queries.device)
    for rows in blocks(0, len(queries), at_once):
        scores = queries[rows] @ vectors.T
        _, at_rows, at_columns = locate(excluded, rows, targets)
        if len(at_rows):
            scores.view(-1).index_fill_(0, to_tensor(at_rows * len(vectors) + at_columns, scores.device), -np.inf)
        yield rows, scores


def top_scores(scores: "Tensor", k: int) -> tuple["Tensor", "Tensor"]:
    """Return each row's k highest scores and their columns. Ties go to the first, so block sizes change nothing.

    The top k lie within the k groups of columns with the highest maxima, so most scores are read only once.
    """
    import torch

    grouped_columns = scores.shape[1] // _GROUP * _GROUP
    if grouped_columns < 4 * k * _GROUP:
        columns = _best_columns(scores, k)
    else:
        groups = _best_columns(scores[:, :grouped_columns].unflatten(1, (-1, _GROUP)).amax(dim=2), k).sort().values
        in_best_groups = (groups[:, :, None] * _GROUP + torch.arange(_GROUP, device=scores.device)).flatten(1)
        ungrouped = torch.arange(grouped_columns, scores.shape[1], device=scores.device).expand(len(scores), -1)
        candidates = torch.hstack([in_best_groups, ungrouped])
        columns = candidates.gather(1, _best_columns(scores.gather(1, candidates), k))
    return scores.gather(1, columns), columns


def _best_columns(scores: "Tensor", k: int) -> "Tensor":
    """Return the columns of each row's k highest float32 scores, with ties going to the earlier column.

    `topk` breaks ties arbitrarily, so it is given distinct 64-bit integer keys: the score in the high 32 bits, less the
    column's number. Read as signed integers, the bits of non-negative floats are already in order. Those of negative
    floats are in reverse order, which flipping every bit but the sign corrects.
    """
    import torch

    bits = (scores + 0.0).view(torch.int32)  # Adding 0.0 turns −0 into 0, so that the two tie.
    flip_if_negative = (bits >> 31) & 0x7FFFFFFF
    keys = (bits ^ flip_if_negative).long() << 32
    return keys.sub_(torch.arange(scores.shape[1], device=scores.device)).topk(min(k, scores.shape[1])).indices

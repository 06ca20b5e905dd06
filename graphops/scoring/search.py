"""Inner products of queries with a result's rows, block by block, on any device."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from graphops.graph import Shard, blocks
from graphops.matrix.arrays import Array, take_rows
from graphops.matrix.tiled import RowReader
from graphops.partition.stored import StoredGraph

if TYPE_CHECKING:
    from torch import Tensor

TARGET_BLOCK = 8192
QUERY_BLOCK = 1024
_DEVICE_TIMES = 4  # a GPU's blocks are this much larger, both ways
_GROUP = 32

T = TypeVar("T")


class Targets(NamedTuple):
    nodes: np.ndarray  # ascending
    vectors: Array


def target_blocks(
    graph: StoredGraph, read: RowReader, marked: Callable[[int], np.ndarray], shards: range, device: str = "cpu"
) -> Iterator[Targets]:
    for shard in shards:
        is_target, first = marked(shard), graph.starts[shard]
        for block in blocks(0, len(is_target), 2 * TARGET_BLOCK * (1 if device == "cpu" else _DEVICE_TIMES)):
            if len(rows := np.flatnonzero(is_target[block])):
                vectors = read(slice(first + block.start, first + block.stop)).values
                yield Targets(
                    first + block.start + rows, vectors if len(rows) == len(vectors) else take_rows(vectors, rows)
                )


def in_blocks_that_fit(search: Callable[[int], T], device: str) -> T:
    """`search(rows)` scores that many queries at a time."""
    from graphops.matrix.devices import halving_on_oom

    return halving_on_oom(search, QUERY_BLOCK * (1 if device == "cpu" else _DEVICE_TIMES), _GROUP)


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


def score_blocks(
    queries: "Tensor", excluded: Shard, targets: Targets, at_once: int
) -> Iterator[tuple[slice, "Tensor"]]:
    """The scores of some queries at a time, with −∞ where a pair is excluded."""
    from graphops.matrix.devices import to_tensor

    vectors = to_tensor(targets.vectors, queries.device)
    for rows in blocks(0, len(queries), at_once):
        scores = queries[rows] @ vectors.T
        _, at_rows, at_columns = locate(excluded, rows, targets)
        if len(at_rows):
            scores.view(-1).index_fill_(0, to_tensor(at_rows * len(vectors) + at_columns, scores.device), -np.inf)
        yield rows, scores


def top_scores(scores: "Tensor", k: int) -> tuple["Tensor", "Tensor"]:
    """The k best of each row, and their columns. Of equal ones the first are taken, so that blocks change nothing.

    They lie in the k groups of columns with the best maxima, so most scores are read only once.
    """
    import torch

    whole = scores.shape[1] // _GROUP * _GROUP
    if whole < 4 * k * _GROUP:
        columns = _best_columns(scores, k)
    else:
        groups = _best_columns(scores[:, :whole].unflatten(1, (-1, _GROUP)).amax(dim=2), k).sort().values
        inside = (groups[:, :, None] * _GROUP + torch.arange(_GROUP, device=scores.device)).flatten(1)
        rest = torch.arange(whole, scores.shape[1], device=scores.device).expand(len(scores), -1)
        candidates = torch.hstack([inside, rest])
        columns = candidates.gather(1, _best_columns(scores.gather(1, candidates), k))
    return scores.gather(1, columns), columns


def _best_columns(scores: "Tensor", k: int) -> "Tensor":
    """`topk` breaks ties in no fixed way, so it gets integers in which the column follows the score."""
    import torch

    bits = (scores + 0.0).view(torch.int32)  # −0 becomes 0
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32
    return keys.sub_(torch.arange(scores.shape[1], device=scores.device)).topk(min(k, scores.shape[1])).indices

"""Approximate maximum inner product search with FAISS, over ranges of shards that each fit an actor.

Targets are assigned to inverted lists by their direction. The longest targets are searched exactly instead, since they
can have the highest inner product with a query that points elsewhere.

A *target* is a node that may be returned, and its *length* is its vector's norm. In this file, a *list* is one of
FAISS's inverted lists (a cluster of targets), and `probes` is the number of them that a query scans.
"""

from collections.abc import Iterable, Sequence
from importlib import util
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from graphops.errors import InputError
from graphops.graph import NODE_BITS, Shard, blocks, row_norms
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.gpu_turns import gpu_released
from graphops.scoring.search import Targets

_ROWS_PER_LIST = 40  # FAISS asks for about this many training rows for each inverted list
_RESULT_VALUES = 1 << 22  # about the most search results that are held at once; a judgement
_LONG_LISTS = 32  # as many of the longest targets as would fill this many lists are searched exactly; a judgement
_LONG_SHARE = 0.05  # but at most this share of all targets; a judgement


class TopK(NamedTuple):
    """The top k results of each query, by descending score and then by node. Missing results score −∞."""

    scores: np.ndarray
    nodes: np.ndarray

    @staticmethod
    def nothing(queries: int, k: int) -> "TopK":
        return TopK(np.full((queries, k), -np.inf, np.float32), np.zeros((queries, k), np.int64))

    def add(self, rows: slice | np.ndarray, scores: np.ndarray, nodes: np.ndarray) -> None:
        """Merge further results into those of the given queries, in place."""
        scores = np.hstack([self.scores[rows], scores])
        nodes = np.hstack([self.nodes[rows], nodes])
        best = np.lexsort((nodes, -scores), axis=1)[:, : self.scores.shape[1]]
        self.scores[rows] = np.take_along_axis(scores, best, 1)
        self.nodes[rows] = np.take_along_axis(nodes, best, 1)


def require_faiss(reason: str) -> None:
    if util.find_spec("faiss") is None:
        raise InputError(
            f"{reason}, and FAISS is not installed. Run `pip install 'graphops[faiss]'`, "
            "or set neighbours.search to exact"
        )


def _faiss() -> Any:
    import torch

    require_faiss("this worker has an approximate search to do")
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


def list_count(targets: int) -> int:
    """Return the number of inverted lists for this many targets."""
    return max(1, min(int(2 * targets**0.5), targets // _ROWS_PER_LIST))


@gpu_released()
def train_lists(writer: BundleWriter, vectors: np.ndarray, lists: int) -> None:
    """Store the lists' centroids from spherical k-means on a sample, and the norm above which a target is long."""
    faiss = _faiss()
    length = np.quantile(row_norms(vectors), 1 - min(_LONG_LISTS / lists, _LONG_SHARE))
    writer.add("long_above", np.array([1.001 * length]))  # the margin keeps rounding from making unit rows long
    vectors = vectors[vectors.any(axis=1)] if vectors.any() else vectors + 1
    faiss.normalize_L2(vectors)
    kmeans = faiss.Kmeans(
        vectors.shape[1], min(lists, len(vectors)), niter=8, spherical=True, min_points_per_centroid=1
    )
    kmeans.train(vectors)
    writer.add("centres", kmeans.centroids)


def build_index(writer: BundleWriter, centres: BundleRef, targets: Iterable[Targets]) -> None:
    """Store two indexes of the targets: an exact one of the long vectors, and inverted lists of the rest."""
    faiss = _faiss()
    directions = Bundle(centres).array("centres")
    quantiser = faiss.IndexFlatIP(directions.shape[1])
    quantiser.add(directions)
    index = faiss.IndexIVFFlat(quantiser, quantiser.d, len(directions), faiss.METRIC_INNER_PRODUCT)
    longest = faiss.IndexIDMap(faiss.IndexFlatIP(quantiser.d))
    long_above = Bundle(centres).array("long_above")
    for block in targets:
        is_long = row_norms(block.vectors) > long_above
        longest.add_with_ids(block.vectors[is_long], block.nodes[is_long])
        index.add_with_ids(block.vectors[~is_long], block.nodes[~is_long])
    writer.add("longest", faiss.serialize_index(longest))
    writer.add("lists", faiss.serialize_index(index))


@gpu_released()
def search_indexes(indexes: Sequence[BundleRef], queries: np.ndarray, excluded: Shard, k: int, probes: int) -> TopK:
    """Search `probes` lists of each index for the top k of each query, leaving out its `excluded` targets.

    A query asks FAISS for at least as many extra results as it has excluded targets.
    """
    faiss = _faiss()
    found = TopK.nothing(len(queries), k)
    # The numbers of results are rounded up to powers of two, so that queries can be searched in a few batches.
    depths = 2 ** np.ceil(np.log2(k + excluded.degrees)).astype(int)
    excluded_pairs = excluded.targets().astype(np.int64) << NODE_BITS | excluded.indices
    excluded_pairs.sort()
    for ref, name in product(indexes, ("longest", "lists")):
        index = faiss.deserialize_index(Bundle(ref, cache=True).array(name))
        if name == "lists":
            index.nprobe = probes
        for depth in np.unique(depths).tolist() if index.ntotal else []:
            at_depth = np.flatnonzero(depths == depth)
            for block in blocks(0, len(at_depth), max(1, _RESULT_VALUES // (depth + 4 * probes))):
                rows = at_depth[block]
                scores, nodes = index.search(queries[rows], min(depth, index.ntotal))
                pairs = rows[:, None] << NODE_BITS | nodes
                is_excluded = (
                    excluded_pairs[np.searchsorted(excluded_pairs, pairs).clip(max=len(excluded_pairs) - 1)] == pairs
                )
                found.add(rows, np.where(is_excluded | (nodes < 0), -np.inf, scores), nodes)
        del index
    return found

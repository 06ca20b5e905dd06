"""Candidates for a node's list from the short walks that start at it, which are counted exactly and not sketched.

Each step keeps only the strongest walks, so a node costs a bounded amount of work however large its neighbours are.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphops.pairs.block import PairReader
from graphops.recommend.item_graph import strongest_in_rows

NODES_AT_ONCE = 64
_FOLLOWED = 200  # the most neighbours of a node, and the most of its peers, that walks go on from; a judgement


class ShortWalks(NamedTuple):
    """Sparse matrices with a row for each starting node, and a column for each node of the graph."""

    two_steps: sparse.csr_array  # resource allocation. The nodes that it reaches are the start's *peers*.
    three_steps: sparse.csr_array  # the probability of a random walk, through the closest peers
    close_peers: sparse.csr_array  # the neighbours of those peers, with far more weight on the very closest


def short_walks(reader: PairReader, nodes: np.ndarray) -> ShortWalks:
    """Count the walks from each of `nodes`, which must all have an edge."""
    degrees = reader.links.degrees
    first = reader.capped.rows(nodes)
    neighbours, weights = strongest_in_rows(_with_values(first, 1 / degrees(first.indices)), _FOLLOWED)
    (two_steps,) = _step(reader, neighbours, [weights])
    is_start = two_steps.indices == np.repeat(nodes, np.diff(two_steps.indptr))
    closeness = _with_values(two_steps, two_steps.data * ~is_start / np.sqrt(degrees(two_steps.indices)))
    closeness.eliminate_zeros()
    peers, weights = strongest_in_rows(closeness, _FOLLOWED)
    roots = np.sqrt(degrees(peers.ravel()).clip(1)).reshape(peers.shape)
    return ShortWalks(two_steps, *_step(reader, peers, [weights / roots, weights**2]))


def _with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values.astype(np.float32), matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def _step(reader: PairReader, nodes: np.ndarray, weightings: list[np.ndarray]) -> list[sparse.csr_array]:
    """For each weighting, sum the adjacency rows of each row of `nodes`, which is padded with −1.

    A row's terms are added in its own order, so its sums do not depend on the other rows.
    """
    is_given = nodes >= 0
    distinct, positions = np.unique(nodes[is_given], return_inverse=True)
    if not len(distinct):
        return [sparse.csr_array((len(nodes), reader.links.graph.nodes), dtype=np.float32) for _ in weightings]
    rows = reader.capped.rows(distinct.astype(np.int64))
    rows.data = rows.data.astype(np.float32)
    indptr = np.append(0, np.cumsum(is_given.sum(axis=1))).astype(np.int32)
    shape = len(nodes), len(distinct)
    return [
        sparse.csr_array((weights[is_given].astype(np.float32), positions.astype(np.int32), indptr), shape) @ rows
        for weights in weightings
    ]

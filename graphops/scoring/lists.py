"""Recall@k and NDCG@k, computed from each query's top scores alone. Ties get the mean over random tie-breaks.

A query is a node that gets a ranked list, and the targets are the nodes that may be listed. NDCG is the normalised
discounted cumulative gain.
"""

from typing import NamedTuple

import numpy as np

from graphops.graph import Shard
from graphops.matrix.arrays import Array, device_of, namespace, zeros
from graphops.scoring.search import top_scores


class Top(NamedTuple):
    """Each query's k highest scores in descending order, and the number of further scores that tie with the last."""

    scores: Array
    more: Array


def top_of(scores: Array, k: int) -> Top:
    """Return the top k of each row of scores, padded with −∞ if there are fewer than k columns."""
    from graphops.matrix.devices import as_array, to_tensor

    xp = namespace(scores)
    if scores.shape[1] < k:
        scores = xp.hstack([scores, zeros((len(scores), k - scores.shape[1]), "float32", device_of(scores)) - np.inf])
    best = as_array(top_scores(to_tensor(scores, device_of(scores)), k)[0])
    return Top(best, xp.count_nonzero(scores >= best[:, -1:], 1) - k)


def merge_tops(first: Top, second: Top) -> Top:
    """Combine the top scores of the same queries over two disjoint sets of targets."""
    merged = top_of(namespace(first.scores).hstack([first.scores, second.scores]), first.scores.shape[1])
    carried = sum(top.more * (top.scores[:, -1] == merged.scores[:, -1]) for top in (first, second))
    return Top(merged.scores, merged.more + carried)


def recall_and_ndcg(
    top: Top, tests: Shard, test_scores: np.ndarray, unlistable: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's recall@k and NDCG@k.

    Args:
        top: The top scores over all candidate targets, the relevant ones included.
        tests: The relevant targets, with one row for each query.
        test_scores: The score of each entry of `tests`.
        unlistable: Each query's number of further relevant targets that were no candidates. They count as misses.
    """
    k = top.scores.shape[1]
    queries = tests.targets()
    above = np.zeros(len(queries), int)
    tied = np.zeros(len(queries), int)
    for column in top.scores.T:
        above += column[queries] > test_scores
        tied += column[queries] == test_scores
    tied = np.maximum(tied + top.more[queries] * (top.scores[queries, -1] == test_scores), 1)
    # A relevant target is equally likely to take any of `tied` ranks from `above` on, of which those before k count.
    stop = np.minimum(above + tied, k)
    cumulative_gains = np.concatenate([[0], np.cumsum(1 / np.log2(np.arange(k) + 2))])
    hits = np.bincount(queries, (stop - above) / tied, tests.size)
    dcg = np.bincount(queries, (cumulative_gains[stop] - cumulative_gains[above]) / tied, tests.size)
    relevant = tests.degrees + unlistable
    return hits / relevant, dcg / cumulative_gains[np.minimum(relevant, k)]

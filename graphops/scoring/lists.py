"""Recall and NDCG of ranked lists, from each list's top scores alone. Ties count as if they were broken at random."""

from typing import NamedTuple

import numpy as np

from graphops.graph import Shard


class Top(NamedTuple):
    """For each query: its k highest scores in falling order, and how many more equal the last of them."""

    scores: np.ndarray
    more: np.ndarray


def top_of(scores: np.ndarray, k: int) -> Top:
    """A list with fewer than k entries ends in −∞."""
    import torch

    padded = (
        np.pad(scores, ((0, 0), (0, k - scores.shape[1])), constant_values=-np.inf) if scores.shape[1] < k else scores
    )
    best = torch.from_numpy(padded).topk(k).values.numpy()
    return Top(best, np.count_nonzero(padded >= best[:, -1:], axis=1) - k)


def merge_tops(first: Top, second: Top) -> Top:
    merged = top_of(np.hstack([first.scores, second.scores]), first.scores.shape[1])
    carried = sum(top.more * (top.scores[:, -1] == merged.scores[:, -1]) for top in (first, second))
    return Top(merged.scores, merged.more + carried)


def recall_and_ndcg(top: Top, tests: Shard, test_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query. `tests` lists each one's true targets, which are among those that `top` covers."""
    k, queries = top.scores.shape[1], tests.targets()
    above, level = np.zeros(len(queries), int), np.zeros(len(queries), int)
    for column in top.scores.T:
        above += column[queries] > test_scores
        level += column[queries] == test_scores
    level = np.maximum(level + top.more[queries] * (top.scores[queries, -1] == test_scores), 1)
    stop = np.minimum(above + level, k)
    gains = np.concatenate([[0], np.cumsum(1 / np.log2(np.arange(k) + 2))])
    hits = np.bincount(queries, (stop - above) / level, tests.size)
    gained = np.bincount(queries, (gains[stop] - gains[above]) / level, tests.size)
    return hits / tests.degrees, gained / gains[np.minimum(tests.degrees, k)]

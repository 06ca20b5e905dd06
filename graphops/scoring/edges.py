"""Scores of how well an embedding separates linked pairs of nodes from unlinked ones."""

from typing import NamedTuple

import numpy as np

from graphops.graph import blocks
from graphops.matrix.arrays import Array, all_on_host, cast, empty, is_on_host, namespace, to_device_of
from graphops.matrix.rows import has_collapsed, unit_rows
from graphops.sampling.pairs import PairSample
from graphops.scoring.estimate import COLLAPSED, Estimate, Measured, pool, summarise, with_degrees

NO_EDGES = "there are no edges to score"
NO_NON_EDGES = "no unlinked pair was found: the graph is complete, or nearly so"
# The values to gather at once on the CPU, where they should stay in the cache, and on a GPU. Both are judgements.
_HOST_VALUES = 1 << 16
_DEVICE_VALUES = 1 << 24
_TIE_TOLERANCE = 1e-6  # distances closer than this differ by rounding alone


def similarities(h: Array, pairs: Array, similarity: str) -> Array:
    """Return a similarity for each pair of rows of `h`: their inner product, or a stand-in for their cosine.

    For "cosine" the rows must have unit length, and the result is minus their distance. That ranks pairs as the cosine
    does, and stays precise where the cosine is near 1.
    """
    xp = namespace(h)
    pairs = to_device_of(pairs, h)
    scores = empty(len(pairs), "float32" if similarity == "cosine" else "float64", str(h.device))
    for chunk in blocks(0, len(pairs), max(1, (_HOST_VALUES if is_on_host(h) else _DEVICE_VALUES) // h.shape[1])):
        first = h[pairs[chunk, 0]]
        second = h[pairs[chunk, 1]]
        if similarity == "cosine":
            first -= second
            scores[chunk] = -xp.sqrt(xp.einsum("ij,ij->i", first, first))
        else:
            scores[chunk] = xp.einsum("ij,ij->i", cast(first, "float64"), cast(second, "float64"))
    if similarity == "cosine":
        return xp.where(h.any(axis=1)[pairs].all(axis=1), scores, -(2**0.5))  # a zero row has cosine 0
    return scores


def _share_below(values: np.ndarray, others: np.ndarray, tie: float) -> np.ndarray:
    """Return the share of `others` below each value. Those within `tie` of it count half."""
    others = np.sort(others)
    order = np.argsort(values)
    shares = np.empty(len(values))
    ascending = values[order]  # sorted queries keep the binary searches in the cache
    shares[order] = np.searchsorted(others, ascending - tie) + np.searchsorted(others, ascending + tie, "right")
    return shares / (2 * len(others))


def auc(positive: np.ndarray, negative: np.ndarray, tie: float = 0.0) -> Measured:
    """Return the ROC AUC, P(positive > negative) with ties counting half, with DeLong's standard error."""
    if not len(positive) or not len(negative):
        return Measured.undefined(NO_NON_EDGES if len(positive) else NO_EDGES)
    wins = _share_below(positive, negative, tie)
    losses = _share_below(negative, positive, tie)
    summaries = (summarise(wins.mean(), wins) - summarise(0, losses))[None]
    # The standard error of the AUC of random scores, from the variance of the Mann–Whitney U statistic.
    null_stderr = ((len(wins) + len(losses) + 1) / (12 * len(wins) * len(losses))) ** 0.5
    return Measured(pool(summaries), summaries, chance=Estimate(0.5, null_stderr)).of_trials(
        min(len(wins), len(losses))
    )


class PairScores(NamedTuple):
    """The graph reconstruction scores of one embedding."""

    auc: Measured  # edges against uniformly drawn non-edges
    auc_matched: Measured  # edges against non-edges whose ends are drawn by degree
    grr: Measured  # graph reconstruction rate: how often a neighbour scores above a non-neighbour


def score_pairs(h: Array, sample: PairSample, similarity: str, degrees: np.ndarray | None = None) -> PairScores:
    """Score the sampled pairs, whose entries are row numbers of `h`. `h` may be overwritten.

    If `degrees` gives a degree for each sampled edge, the AUC is also broken down by degree.
    """
    h = unit_rows(h) if similarity == "cosine" else h
    tie = _TIE_TOLERANCE if similarity == "cosine" else 0.0
    pairs = sample.edges, sample.uniform, sample.matched, sample.triples[:, :2], sample.triples[:, ::2]
    is_collapsed = has_collapsed(h) if len(h) else np.False_
    is_collapsed, *scores = all_on_host([is_collapsed, *(similarities(h, each, similarity) for each in pairs)])
    linked, unlinked, matched, to_neighbour, to_non_neighbour = (each.astype(np.float64) for each in scores)
    uniform = (
        auc(linked, unlinked, tie)
        if degrees is None
        else with_degrees(lambda rows: auc(linked[rows], unlinked, tie), degrees)
    )
    grr = Measured.undefined(NO_NON_EDGES if len(linked) else NO_EDGES)
    if len(sample.triples):
        closer = to_neighbour > to_non_neighbour + tie
        grr = Measured.of(closer.mean(), closer.astype(np.float64)).of_trials(len(closer))
    if uniform.summaries is not None and is_collapsed:
        uniform = uniform.qualified(COLLAPSED)
    return PairScores(uniform, auc(linked, matched, tie), grr)

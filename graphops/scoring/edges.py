"""How well an embedding tells linked pairs from unlinked ones."""

from typing import NamedTuple

import numpy as np

from graphops.graph import blocks
from graphops.matrix.arrays import Array, all_on_host, beside, cast, empty, is_on_host, namespace
from graphops.matrix.rows import has_collapsed, unit_rows
from graphops.sampling.pairs import PairSample
from graphops.scoring.estimate import COLLAPSED, Estimate, Measured, pool, summarise, with_degrees

NO_EDGES = "there are no edges to score"
NO_NON_EDGES = "no unlinked pair was found: the graph is complete, or nearly so"
_CACHED_VALUES, _DEVICE_VALUES = 1 << 16, 1 << 24
_TIE = 1e-6  # distances closer than this differ by rounding alone


def similarities(h: Array, pairs: Array, similarity: str) -> Array:
    """Unit rows go by minus their distance. It orders pairs as the cosine does, and keeps its precision near 1."""
    xp, pairs = namespace(h), beside(pairs, h)
    found = empty(len(pairs), "float32" if similarity == "cosine" else "float64", str(h.device))
    for chunk in blocks(0, len(pairs), max(1, (_CACHED_VALUES if is_on_host(h) else _DEVICE_VALUES) // h.shape[1])):
        first, second = h[pairs[chunk, 0]], h[pairs[chunk, 1]]
        if similarity == "cosine":
            first -= second
            found[chunk] = -xp.sqrt(xp.einsum("ij,ij->i", first, first))
        else:
            found[chunk] = xp.einsum("ij,ij->i", cast(first, "float64"), cast(second, "float64"))
    if similarity == "cosine":
        return xp.where(h.any(axis=1)[pairs].all(axis=1), found, -(2**0.5))  # a zero row is like nothing
    return found


def _share_below(values: np.ndarray, others: np.ndarray, tie: float) -> np.ndarray:
    others, order, shares = np.sort(others), np.argsort(values), np.empty(len(values))
    ascending = values[order]  # in order, the searches stay in the cache
    shares[order] = np.searchsorted(others, ascending - tie) + np.searchsorted(others, ascending + tie, "right")
    return shares / (2 * len(others))


def auc(positive: np.ndarray, negative: np.ndarray, tie: float = 0.0) -> Measured:
    """P(positive > negative), with ties counting half, and DeLong's standard error."""
    if not len(positive) or not len(negative):
        return Measured.undefined(NO_NON_EDGES if len(positive) else NO_EDGES)
    wins, losses = _share_below(positive, negative, tie), _share_below(negative, positive, tie)
    summaries = (summarise(wins.mean(), wins) - summarise(0, losses))[None]
    by_luck = ((len(wins) + len(losses) + 1) / (12 * len(wins) * len(losses))) ** 0.5  # of Mann and Whitney's U
    return Measured(pool(summaries), summaries, chance=Estimate(0.5, by_luck)).of_trials(min(len(wins), len(losses)))


class PairScores(NamedTuple):
    auc: Measured
    auc_matched: Measured
    grr: Measured


def score_pairs(h: Array, sample: PairSample, similarity: str, degrees: np.ndarray | None = None) -> PairScores:
    """The sample's entries are rows of `h`, which is overwritten."""
    h, tie = (unit_rows(h), _TIE) if similarity == "cosine" else (h, 0.0)
    pairs = sample.edges, sample.uniform, sample.matched, sample.triples[:, :2], sample.triples[:, ::2]
    is_collapsed = has_collapsed(h) if len(h) else np.False_
    is_collapsed, *scores = all_on_host([is_collapsed, *(similarities(h, each, similarity) for each in pairs)])
    linked, unlinked, matched, to_neighbour, to_stranger = (each.astype(np.float64) for each in scores)
    uniform = (
        auc(linked, unlinked, tie)
        if degrees is None
        else with_degrees(lambda rows: auc(linked[rows], unlinked, tie), degrees)
    )
    grr = Measured.undefined(NO_NON_EDGES if len(linked) else NO_EDGES)
    if len(sample.triples):
        closer = to_neighbour > to_stranger + tie
        grr = Measured.of(closer.mean(), closer.astype(np.float64)).of_trials(len(closer))
    if uniform.summaries is not None and is_collapsed:
        uniform = uniform.qualified(COLLAPSED)
    return PairScores(uniform, auc(linked, matched, tie), grr)

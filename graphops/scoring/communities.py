"""Community detection by symmetric non-negative matrix factorisation (NMF), and the scores of its results.

The matrix of similarities between embeddings is factorised without ever being built.
"""

import numpy as np

from graphops.graph import blocks
from graphops.hashing import generator
from graphops.matrix.rows import unit_rows
from graphops.sampling.draws import CALIBRATION_ROWS
from graphops.scoring.edges import NO_EDGES
from graphops.scoring.estimate import Measured

_SWEEPS = 60  # the sweeps of coordinate descent in a fit; a judgement
_BLOCK_COLUMNS = 128  # the columns that are updated with one pass over the factor W; a judgement


class CommunityModel:
    """Finds `count` communities in a sample of embedding rows, and assigns any other row to one of them.

    It fits W ≥ 0 to minimise ‖ZZᵀ − WWᵀ‖, where Z is the sample, centred and normalised.
    """

    def __init__(self, rows: np.ndarray, count: int, seed: int) -> None:
        self._mean = unit_rows(rows).mean(axis=0)
        z = self._prepare(rows)
        seeds = [int(generator(seed, "communities").integers(len(z)))]
        nearest = z @ z[seeds[0]]
        for _ in range(count - 1):  # farthest-first initialisation, which skips zero rows
            # A cosine is at most 1, so adding 2 to the zero rows keeps them from being chosen.
            seeds.append(int(np.argmin(nearest + 2 * ~z.any(axis=1))))
            nearest = np.maximum(nearest, z @ z[seeds[-1]])
        w = np.maximum(z @ z[seeds].T, 0) + np.float32(1e-3)
        w *= np.linalg.norm(z.T @ w) / np.linalg.norm(w.T @ w)
        other = w.copy()
        # Two copies of W, tied by a penalty, make each half step a plain non-negative least-squares problem.
        penalty = np.float32(0.1 * np.trace(w.T @ w) / count + 1e-12)
        for _ in range(_SWEEPS):
            _descend(
                w, z @ (z.T @ other) + penalty * other, other.T @ other + penalty * np.eye(count, dtype=np.float32)
            )
            w, other = other, w
        self._projection = z.T @ other
        self._gram = other.T @ other + np.float32(1e-12) * np.eye(count, dtype=np.float32)

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """Return the community of each row. `rows` is overwritten."""
        communities = np.empty(len(rows), np.int64)
        for block in blocks(0, len(rows), CALIBRATION_ROWS):
            target = self._prepare(rows[block]) @ self._projection
            w = np.zeros_like(target)
            for _ in range(10):
                _descend(w, target, self._gram)
            communities[block] = np.where(w.any(axis=1), w.argmax(axis=1), target.argmax(axis=1))
        return communities

    def _prepare(self, rows: np.ndarray) -> np.ndarray:
        return unit_rows(unit_rows(rows) - self._mean)


def _descend(w: np.ndarray, target: np.ndarray, gram: np.ndarray) -> None:
    """Update `w` in place by one sweep of coordinate descent towards w·gram = target, subject to w ≥ 0."""
    for block in blocks(0, w.shape[1], _BLOCK_COLUMNS):  # one product with w serves a whole block of columns
        residual = np.asfortranarray(target[:, block] - w @ gram[:, block])
        before = np.asfortranarray(w[:, block])
        steps = np.zeros_like(residual)
        within = gram[block, block]
        for column in range(residual.shape[1]):
            step = (residual[:, column] - steps[:, :column] @ within[:column, column]) / within[column, column]
            steps[:, column] = np.maximum(step, -before[:, column])
        w[:, block] += steps


def modularity(sources: np.ndarray, targets: np.ndarray, *, directed: bool) -> Measured:
    """Estimate modularity from the communities at the two ends of uniformly sampled edges."""
    if not len(sources):
        return Measured.undefined(NO_EDGES)
    size = max(sources.max(), targets.max()) + 1
    leaving, entering = (np.bincount(ends, minlength=size) / len(ends) for ends in (sources, targets))
    if not directed:
        leaving = entering = (leaving + entering) / 2
    inside = sources == targets
    return Measured.of(inside.mean() - leaving @ entering, inside - entering[sources] - leaving[targets])


def nmi(communities: np.ndarray, classes: np.ndarray) -> Measured:
    """Return the normalised mutual information: the mutual information over the mean of the two entropies."""

    def self_information(values: np.ndarray) -> np.ndarray:
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        return -np.log(counts[inverse] / len(values))

    separate = self_information(communities) + self_information(classes)
    if not separate.any():
        return Measured.undefined("there is one class and one community")
    # The shift packs each pair of a community and a class into one integer, for their joint distribution.
    shared = 2 * (separate - self_information(communities.astype(np.int64) << 32 | classes))
    value = shared.mean() / separate.mean()
    return Measured.of(value, (shared - value * separate) / separate.mean())

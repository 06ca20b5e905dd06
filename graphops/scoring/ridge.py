"""Ridge regression with an intercept, whose every label can be held back in turn in closed form."""

import numpy as np

from graphops.graph import blocks
from graphops.hashing import generator

MAX_COLUMNS = 1536
PENALTIES = np.geomspace(1e-3, 1e4, 15)  # times the mean eigenvalue of the Gram matrix
_BLOCK_VALUES = 1 << 21


class Ridge:
    """One eigendecomposition serves every penalty. It works in float64, since 1 − leverage can be tiny."""

    def __init__(self, h: np.ndarray, y: np.ndarray) -> None:
        self.mean, self.intercept = h.mean(axis=0, dtype=np.float64), y.mean(axis=0, dtype=np.float64)
        self._y, self._x = y, h - self.mean
        rows, width = h.shape
        total = np.einsum("ij,ij->", self._x, self._x)
        is_constant = total <= 1e-12 * np.square(self.mean).sum() * rows  # equal rows, but for rounding
        self._scale = 0.0 if is_constant else np.sqrt(width / total)
        self._x *= self._scale
        if rows < width:
            eigenvalues, vectors = np.linalg.eigh(self._x @ self._x.T)
            self._rotated = vectors * np.sqrt(eigenvalues.clip(0))
        else:
            eigenvalues, vectors = np.linalg.eigh(self._x.T @ self._x)
            self._rotated = self._x @ vectors
        self._eigenvalues = eigenvalues.clip(0)
        self._blocks = list(blocks(0, rows, max(1, _BLOCK_VALUES // (y.shape[1] + width))))
        self._along = np.zeros((len(eigenvalues), y.shape[1]))
        for some in self._blocks:
            self._along += self._rotated[some].T @ (y[some] - self.intercept)
        self.penalty = self._best_penalty()

    def left_out(self) -> np.ndarray:
        """What the fit to all other rows predicts for each row."""
        output = self._y.astype(np.float32)
        for rows in self._blocks:
            output[rows] -= self._errors(rows, np.array([self.penalty]))[:, 0]
        return output

    def coefficients(self) -> np.ndarray:
        """New rows get (h − mean)·coefficients + intercept."""
        shrunk = self._along / (self._eigenvalues + self.penalty)[:, None]
        residuals = self._y - self.intercept - self._rotated @ shrunk
        return self._x.T @ residuals * (self._scale / self.penalty)

    def _best_penalty(self) -> float:
        at_once = max(1, _BLOCK_VALUES // (self._blocks[0].stop * self._y.shape[1]))
        losses = np.zeros(len(PENALTIES))
        for some in blocks(0, len(PENALTIES), at_once):
            for rows in self._blocks:
                losses[some] += np.square(self._errors(rows, PENALTIES[some])).sum(axis=(0, 2))
        return float(PENALTIES[losses.argmin()])

    def _errors(self, rows: slice, penalties: np.ndarray) -> np.ndarray:
        """Shape (rows, penalties, columns). The intercept adds 1/n to every row's leverage."""
        weights, rotated = 1 / (self._eigenvalues[:, None] + penalties), self._rotated[rows]
        fitted = np.tensordot(rotated, weights[:, :, None] * self._along[:, None], 1)
        leverages = 1 / len(self._y) + np.square(rotated) @ weights
        return ((self._y[rows] - self.intercept)[:, None] - fitted) / (1 - leverages)[:, :, None]


def leave_one_out(h: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """What ridge regression on all other rows predicts for each row of `y`, at the penalty with the least error."""
    if min(h.shape) > MAX_COLUMNS:
        h = h @ generator(seed, "ridge").standard_normal((h.shape[1], MAX_COLUMNS), np.float32)
    return Ridge(h, y).left_out()


def without_share_bias(output: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Leaving a row out makes its class rarer among the rest, which would put a blind model far below chance.

    Two classes are ranked across rows, and need no shares at all. More get the other rows' shares, shrunk towards
    equal ones as far as chance explains the difference (James–Stein).
    """
    count, others = output.shape[1], len(classes) - 1
    counts = np.bincount(classes, minlength=count)
    present, shares = (counts > 0) / np.count_nonzero(counts), counts / others
    unbiased = output.copy()
    for own in np.flatnonzero(counts):
        gaps = shares - (np.arange(count) == own) / others - present
        surprise = others * np.count_nonzero(counts) * np.square(gaps).sum()  # Pearson's χ²
        kept = max(0.0, 1 - (np.count_nonzero(counts) - 1) / max(surprise, 1e-12)) if count > 2 else 0.0
        unbiased[classes == own] -= (1 - kept) * gaps
    return unbiased

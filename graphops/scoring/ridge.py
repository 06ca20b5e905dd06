"""Ridge regression with an intercept, with leave-one-out cross-validation in closed form."""

import numpy as np

from graphops.graph import blocks
from graphops.hashing import generator
from graphops.matrix.arrays import (
    Array,
    cast,
    column_means,
    column_variances,
    device_of,
    is_on_host,
    namespace,
    to_device_of,
    zeros,
)

# An input with more rows and more columns than this is randomly projected to this width, to bound the time of the
# eigendecomposition. This and the sizes below are judgements.
MAX_COLUMNS = 1536
PENALTIES = np.geomspace(1e-3, 1e4, 15)  # times the mean eigenvalue of the Gram matrix
# On the CPU, the two large matrix products use float32 if there are this many rows per column, and more columns than
# the second number.
_FLOAT32_ROWS_PER_COLUMN = 2
_FLOAT32_COLUMNS = 128
# The values in one block of rows, on the CPU and on a GPU.
_HOST_VALUES = 1 << 19
_DEVICE_VALUES = 1 << 25


class Ridge:
    """Fits ridge regression of `y` on `h`, at the penalty with the lowest leave-one-out squared error.

    One eigendecomposition serves every penalty: of XᵀX, or of XXᵀ (the dual form) if there are fewer rows than columns.
    Leave-one-out errors divide by 1 − leverage, so float64 is used wherever that can be tiny.
    """

    def __init__(self, h: Array, y: Array) -> None:
        xp = namespace(h)
        rows, width = h.shape
        self._y = y = y if is_on_host(h) else cast(to_device_of(y, h), "float64")  # torch cannot subtract from bools
        self.mean = column_means(h)
        self.intercept = column_means(y)
        precision = (
            "float32"
            if is_on_host(h) and rows >= _FLOAT32_ROWS_PER_COLUMN * width and width > _FLOAT32_COLUMNS
            else "float64"
        )
        x = h - cast(self.mean, precision)
        total = column_variances(h).sum() * rows
        varies = total > 1e-12 * (self.mean**2).sum() * rows  # by more than rounding
        # Scale the columns to a mean sum of squares of 1. A constant input gets a scale of 0, leaving the intercept.
        self._scale = (width / total.clip(1e-300)) ** 0.5 * varies
        x *= cast(self._scale, precision)
        self._is_dual = rows < width
        if self._is_dual:
            eigenvalues, vectors = xp.linalg.eigh(x @ x.T)
            self._basis = x.T
            self._rotated = vectors * xp.sqrt(eigenvalues.clip(0))
        else:
            eigenvalues, self._basis = xp.linalg.eigh(cast(x.T @ x, "float64"))
            self._rotated = x @ cast(self._basis, precision)
        self._eigenvalues = eigenvalues.clip(0)
        self._block_values = _HOST_VALUES if is_on_host(h) else _DEVICE_VALUES
        self._blocks = list(blocks(0, rows, max(1, self._block_values // (y.shape[1] + width))))
        self._projected_targets: Array = sum(
            self._rotated[some].T @ (y[some] - self.intercept) for some in self._blocks
        )
        self.penalty = self._best_penalty()  # an array of shape (1,), so that a GPU need not synchronise

    def left_out(self) -> Array:
        """Return each row's leave-one-out prediction: that of the model fitted to all the other rows."""
        output = cast(self._y, "float32", copy=True)
        for rows in self._blocks:
            output[rows] -= self._errors(rows, self.penalty)[:, 0]
        return output

    def coefficients(self) -> Array:
        """Return the coefficients, with which new rows are predicted as (h − mean)·coefficients + intercept."""
        shrunk = self._projected_targets / (self._eigenvalues + self.penalty)[:, None]
        if not self._is_dual:
            return self._basis @ shrunk * self._scale
        residuals = self._y - self.intercept - self._rotated @ shrunk
        return self._basis @ residuals * (self._scale / self.penalty)

    def _best_penalty(self) -> Array:
        at_once = max(1, self._block_values // (self._blocks[0].stop * self._y.shape[1]))
        penalties = to_device_of(PENALTIES, self._y)
        losses = zeros(len(PENALTIES), "float64", device_of(self._y))
        for some in blocks(0, len(PENALTIES), at_once):
            for rows in self._blocks:
                losses[some] += (self._errors(rows, penalties[some]) ** 2).sum(axis=(0, 2))
        return penalties[losses.argmin().reshape(1)]

    def _errors(self, rows: slice, penalties: Array) -> Array:
        """Return leave-one-out residuals, shape (rows, penalties, columns). The intercept adds 1/n to leverages."""
        weights = 1 / (self._eigenvalues[:, None] + penalties)
        rotated = cast(self._rotated[rows], "float64")
        fitted = namespace(rotated).tensordot(rotated, weights[:, :, None] * self._projected_targets[:, None], 1)
        leverages = 1 / len(self._y) + rotated**2 @ weights
        return ((self._y[rows] - self.intercept)[:, None] - fitted) / (1 - leverages)[:, :, None]


def leave_one_out(h: Array, y: np.ndarray, seed: int) -> Array:
    """Return the leave-one-out predictions of ridge regression of `y` on `h`, at the best penalty."""
    if min(h.shape) > MAX_COLUMNS:
        h = h @ to_device_of(generator(seed, "ridge").standard_normal((h.shape[1], MAX_COLUMNS), np.float32), h)
    return Ridge(h, y).left_out()


def without_share_bias(output: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Correct leave-one-out class scores for the bias that leaving a row out puts on the class frequencies.

    The row's own class is rarer among the others, so a model with no information would score far below chance. With two
    classes, scores are only ranked across rows, so the frequencies are removed entirely. With more, they are shrunk
    towards uniform as far as chance explains their differences (James–Stein).
    """
    count = output.shape[1]
    other_rows = len(classes) - 1
    counts = np.bincount(classes, minlength=count)
    uniform = (counts > 0) / np.count_nonzero(counts)
    shares = counts / other_rows
    unbiased = output.copy()
    for code in np.flatnonzero(counts):
        gaps = shares - (np.arange(count) == code) / other_rows - uniform
        chi_squared = other_rows * np.count_nonzero(counts) * np.square(gaps).sum()
        retained_share = max(0.0, 1 - (np.count_nonzero(counts) - 1) / max(chi_squared, 1e-12)) if count > 2 else 0.0
        unbiased[classes == code] -= (1 - retained_share) * gaps
    return unbiased

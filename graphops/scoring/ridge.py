"""A linear probe whose every label is held back in turn, in closed form."""

from collections.abc import Iterator

import numpy as np

from graphops.graph import blocks
from graphops.hashing import generator

MAX_COLUMNS = 1536
_BLOCK_VALUES = 1 << 21
_PENALTIES = np.geomspace(1e-3, 1e4, 15, dtype=np.float32)  # times the mean eigenvalue of the Gram matrix


def leave_one_out(h: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """What ridge regression on all other rows predicts for each row of `y`, at the penalty with the least error."""
    if h.shape[1] > MAX_COLUMNS:
        h = h @ generator(seed, "ridge").standard_normal((h.shape[1], MAX_COLUMNS), np.float32)
    x, mean = h - h.mean(axis=0, dtype=np.float64), y.mean(axis=0, dtype=np.float64)
    eigenvalues, axes = np.linalg.eigh(x.T @ x)
    if eigenvalues[-1] <= 1e-12 * np.square(h[0], dtype=np.float64).sum() * len(h):  # equal rows, but for rounding
        return np.broadcast_to(mean, y.shape)
    rotated = (x @ (axes / np.sqrt(eigenvalues.mean()))).astype(np.float32)
    eigenvalues = (eigenvalues.clip(0) / eigenvalues.mean()).astype(np.float32)
    mean, row_blocks = mean.astype(np.float32), list(blocks(0, len(y), max(1, _BLOCK_VALUES // y.shape[1])))
    along, squares = sum(rotated[rows].T @ (y[rows] - mean) for rows in row_blocks), np.square(rotated)

    def errors(penalty: np.float32) -> Iterator[np.ndarray]:
        weights = 1 / (eigenvalues + penalty)
        coefficients = weights[:, None] * along
        for rows in row_blocks:
            yield (y[rows] - mean - rotated[rows] @ coefficients) / (1 - squares[rows] @ weights).clip(1e-4)[:, None]

    best = min(_PENALTIES, key=lambda penalty: sum(np.square(some).sum(dtype=np.float64) for some in errors(penalty)))
    output = y.astype(np.float32)
    for rows, some in zip(row_blocks, errors(best), strict=True):
        output[rows] -= some
    return output

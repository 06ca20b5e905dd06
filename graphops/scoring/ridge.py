"""A linear probe whose every label is held back in turn, in closed form."""

import numpy as np

from graphops.hashing import generator

MAX_COLUMNS = 1536
_PENALTIES = np.geomspace(1e-3, 1e4, 15)  # times the mean eigenvalue of the Gram matrix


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
    centred = (y - mean).astype(np.float32)
    along, squares = rotated.T @ centred, np.square(rotated)
    best, least = centred, np.inf
    for penalty in _PENALTIES.astype(np.float32):
        weights = 1 / (eigenvalues + penalty)
        errors = (centred - rotated @ (weights[:, None] * along)) / (1 - squares @ weights).clip(1e-4)[:, None]
        if (total := np.square(errors).sum(dtype=np.float64)) < least:
            best, least = errors, total
    return y - best

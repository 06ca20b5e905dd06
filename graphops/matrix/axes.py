"""Principal axes, in a form that has no arbitrary signs."""

from typing import Any

import numpy as np

from graphops.hashing import generator

_EXACT_WIDTH = 1024
_SPARE_AXES = 32
_ITERATIONS = 4


def principal_axes(rows: Any, count: int, seed: int) -> np.ndarray:
    """Orthonormal columns that span the `count` strongest directions of dense or sparse rows about their mean.

    Eigenvectors flip and swap at the least change, so this is the basis of their span nearest to a fixed random one.
    """
    width = rows.shape[1]
    mean = np.asarray(rows.mean(axis=0, dtype=np.float64)).ravel()
    reference = generator(seed, "axes").standard_normal((width, count + _SPARE_AXES))
    if width <= _EXACT_WIDTH:
        centred = (rows if isinstance(rows, np.ndarray) else rows.toarray()) - mean
        axes = np.linalg.eigh(centred.T @ centred)[1][:, -count:]
    else:

        def times_covariance(vectors: np.ndarray) -> np.ndarray:
            return rows.T @ (rows @ vectors.astype(np.float32) - (mean @ vectors).astype(np.float32))

        basis = reference
        for _ in range(_ITERATIONS):
            basis = np.linalg.qr(times_covariance(basis))[0]
        axes = basis @ np.linalg.eigh(basis.T @ times_covariance(basis))[1][:, -count:]
    return (axes @ nearest_rotation(axes.T @ reference[:, :count])).astype(np.float32)


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right

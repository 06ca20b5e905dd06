"""Principal axes, in a form that has no arbitrary signs."""

from typing import Any

import numpy as np

from graphops.hashing import generator
from graphops.matrix.arrays import Array, beside, cast, column_means, namespace

_EXACT_WIDTH = 1024
_SPARE_AXES = 32
_ITERATIONS = 4


def principal_axes(rows: Any, count: int, seed: int) -> Array:
    """Orthonormal columns that span the `count` strongest directions of dense or sparse rows about their mean.

    Eigenvectors flip and swap at the least change, so this is the basis of their span nearest to a fixed random one.
    """
    width, is_sparse = rows.shape[1], hasattr(rows, "toarray")
    mean = np.asarray(rows.mean(axis=0, dtype=np.float64)).ravel() if is_sparse else column_means(rows)
    linalg, reference = namespace(mean).linalg, generator(seed, "axes").standard_normal((width, count + _SPARE_AXES))
    if mean.device != "cpu":  # half the bytes
        reference = cast(beside(reference.astype(np.float32), mean), "float64")
    if width <= _EXACT_WIDTH:
        centred = (rows.toarray() if is_sparse else rows) - mean
        axes = linalg.eigh(centred.T @ centred)[1][:, -count:]
    else:

        def times_covariance(vectors: Array) -> Array:
            return rows.T @ (rows @ cast(vectors, "float32") - cast(mean @ cast(vectors, "float64"), "float32"))

        basis = reference
        for _ in range(_ITERATIONS):
            basis = linalg.qr(times_covariance(basis))[0]
        axes = basis @ linalg.eigh(basis.T @ times_covariance(basis))[1][:, -count:]
    axes = cast(axes, "float64")
    return cast(axes @ nearest_rotation(axes.T @ reference[:, :count]), "float32")


def nearest_rotation(matrix: Array) -> Array:
    left, _, right = namespace(matrix).linalg.svd(matrix)
    return left @ right

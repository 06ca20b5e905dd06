"""Principal component analysis, with a basis that is stable under small changes in the data."""

from typing import Any

import numpy as np

from graphops.hashing import generator
from graphops.matrix.arrays import Array, cast, column_means, namespace, to_device_of

# Up to this many columns the covariance matrix is decomposed exactly. Wider data uses randomised subspace iteration,
# with the oversampling and the number of iterations below. All three values are judgements.
_MAX_EXACT_WIDTH = 1024
_OVERSAMPLING = 32
_ITERATIONS = 4


def principal_axes(rows: Any, count: int, seed: int) -> Array:
    """Return an orthonormal basis, shape (columns, count), of the top principal subspace of dense or sparse rows.

    Eigenvectors can flip sign or swap places after a tiny change in the data. The result is therefore not the
    eigenvectors themselves, but the basis of their span that is nearest to a random matrix fixed by `seed`.
    """
    width = rows.shape[1]
    is_sparse = hasattr(rows, "toarray")
    mean = np.asarray(rows.mean(axis=0, dtype=np.float64)).ravel() if is_sparse else column_means(rows)
    linalg = namespace(mean).linalg
    reference = generator(seed, "axes").standard_normal((width, count + _OVERSAMPLING))
    if mean.device != "cpu":  # uploading float32 halves the transfer
        reference = cast(to_device_of(reference.astype(np.float32), mean), "float64")
    if width <= _MAX_EXACT_WIDTH:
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
    """Return the orthogonal matrix nearest to `matrix`, which solves the orthogonal Procrustes problem."""
    left, _, right = namespace(matrix).linalg.svd(matrix)
    return left @ right

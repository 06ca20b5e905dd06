"""ZCA whitening, h ← (h − mean)·C^−½, which unlike PCA whitening has no arbitrary signs or rotations."""

from graphops.matrix.arrays import Array, cast, namespace


def inverse_root(covariance: Array, floor: float, least: float = 0.0) -> Array:
    """Return the inverse square root of a covariance matrix, as float32.

    `floor` times the mean eigenvalue, plus `least`, is first added to each eigenvalue, so that rounding error is not
    amplified.
    """
    variances, axes = namespace(covariance).linalg.eigh(covariance)
    variances = variances.clip(0) + (floor * variances.mean() + least).clip(1e-30)
    return cast((axes / variances**0.5) @ axes.T, "float32")

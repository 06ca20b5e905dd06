"""ZCA whitening: h ← (h − mean)·C^−½. It is the one form with no arbitrary signs or rotations."""

from graphops.matrix.arrays import Array, cast, namespace


def inverse_root(covariance: Array, floor: float, least: float = 0.0) -> Array:
    """C^−½, after adding `floor` times the mean variance, and `least`, so that rounding error is not blown up."""
    variances, axes = namespace(covariance).linalg.eigh(covariance)
    variances = variances.clip(0) + (floor * variances.mean() + least).clip(1e-30)
    return cast((axes / variances**0.5) @ axes.T, "float32")

"""ZCA whitening: h ← (h − mean)·C^−½. It is the one form with no arbitrary signs or rotations."""

import numpy as np


def inverse_root(covariance: np.ndarray, floor: float, least: float = 0.0) -> np.ndarray:
    """C^−½, after adding `floor` times the mean variance, and `least`, so that rounding error is not blown up."""
    variances, axes = np.linalg.eigh(covariance)
    variances = variances.clip(0) + max(floor * variances.mean() + least, 1e-30)
    return ((axes / np.sqrt(variances)) @ axes.T).astype(np.float32)

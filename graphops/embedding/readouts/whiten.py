"""Whitening."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.readouts.base import Fitted, Readout
from graphops.graph import blocks as row_blocks
from graphops.rows import true_values
from graphops.store.matrix import Scaled

_FLOOR = 1e-6  # of the mean variance; weaker directions are mostly rounding error


@dataclass(frozen=True)
class Whiten(Readout):
    """h ← (h − mean)·C^−½ for the covariance C. That is ZCA, the one form with no arbitrary signs or rotations."""

    name = "whiten"
    is_fitted = True
    is_refitted = True

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        rows = true_values(*blocks[0])
        mean = rows.mean(axis=0, dtype=np.float64)
        centred = rows - mean
        variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
        variances = variances.clip(0) + _FLOOR * variances.mean() + 1e-12
        return {"mean": mean.astype(np.float32), "matrix": ((axes / np.sqrt(variances)) @ axes.T).astype(np.float32)}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        rows = true_values(*blocks[0])
        for some in row_blocks(0, len(rows)):
            rows[some] = (rows[some] - fitted["mean"]) @ fitted["matrix"]
        return [Scaled(rows)]

"""Blocks of different kinds, given an equal say."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class Balance(Readout):
    """Centres each block, and scales it so that the root mean square of its rows' lengths is its share."""

    is_fitted = True
    shares: tuple[float, ...]

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        fitted = {}
        for number, block in enumerate(blocks):
            values = true_values(*block)
            length = np.sqrt(values.var(axis=0, dtype=np.float64).sum())
            # A block that varies by rounding alone must not be blown up.
            varies = length > 1e-5 * np.abs(values).max()
            fitted[f"mean{number}"] = values.mean(axis=0, dtype=np.float64).astype(np.float32)
            fitted[f"scale{number}"] = np.array([self.shares[number] / length if varies else 0], np.float32)
        return fitted

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled((true_values(*h) - fitted[f"mean{i}"]) * fitted[f"scale{i}"]) for i, h in enumerate(blocks)]

"""Removing the direction that all rows share, where it dominates them."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.arrays import cast, namespace
from graphops.matrix.inliers import distances_from, inlier_mean
from graphops.matrix.rows import unit_rows
from graphops.matrix.tiled import Scaled

_FITTED_ROWS = 4096
_ROUNDING_ERROR = 2.0**-23  # The precision of float32.
# The mean row's length is measured in median distances from it. At a length of 1, two random rows have a cosine of
# 0.5. The mean stays up to the first length, and is removed entirely from the second on.
_HARMLESS_LENGTH = 0.9
_DOMINANT_LENGTH = 1.2
# Unit rows would lose each row's distance from the mean, which often carries the label. A constant offset of this
# length keeps that distance readable, at the price of a cosine of about 0.2 between two random rows.
_OFFSET_LENGTH = 0.5


@dataclass(frozen=True)
class Centre(Readout):
    """Scales rows to unit length, and subtracts their mean if it is longer than their spread around it.

    Many layers on a well-mixed graph bring every row close to one shared vector. That vector says nothing about any
    node, and a few new edges move it further than the nodes are apart. The correction sets in gradually, so that a
    graph near the limit does not flip between two spaces from night to night.
    """

    name = "centre"
    is_fitted = True
    follows_random_features = True

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        rows = unit_rows(cast(blocks[0].values[:_FITTED_ROWS], "float32", copy=True))
        mean = inlier_mean(rows)
        spread = namespace(rows).quantile(distances_from(mean, rows), 0.5)
        length = (mean**2).sum() ** 0.5 / spread.clip(1e-30)
        strength = ((length - _HARMLESS_LENGTH) / (_DOMINANT_LENGTH - _HARMLESS_LENGTH)).clip(0, 1)
        # Rows that differ by rounding error alone stay as they are, so that the scores can report the collapse.
        strength = strength * (spread > _ROUNDING_ERROR)
        offset = _OFFSET_LENGTH * spread / len(mean) ** 0.5
        return {"shift": cast(strength * (offset - mean), "float32")}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        rows = unit_rows(blocks[0].values)
        is_zero = ~rows.any(axis=1)
        rows += fitted["shift"]
        rows *= ~is_zero[:, None]
        return [Scaled(rows)]

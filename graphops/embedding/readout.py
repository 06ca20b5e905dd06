"""From whole rows of layers to the rows of a result: sums of depths, whitening and unit length."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphops.errors import overflow_error
from graphops.graph import blocks
from graphops.spec import Candidate

# Given a layer, its rows and the power of two that they were divided by. The rows may be overwritten.
LayerReader = Callable[[int], tuple[np.ndarray, int]]

_WHITENING_FLOOR = 1e-6  # of the mean variance; weaker directions are mostly rounding error


def unit_rows(values: np.ndarray) -> np.ndarray:
    """Scales float32 rows to unit length, in place. A zero row stays zero."""
    with np.errstate(over="ignore", under="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", values, values))
    extreme = np.flatnonzero(~((norms > 1e-15) & (norms < 1e15)))  # their squares leave float32's range
    wide = values[extreme].astype(np.float64)
    if not np.isfinite(wide).all():
        raise overflow_error()
    wide_norms = np.linalg.norm(wide, axis=1, keepdims=True)
    values[extreme], norms[extreme] = wide / np.where(wide_norms > 0, wide_norms, 1), 1
    values /= norms[:, None]
    return values


@dataclass(frozen=True)
class Whitener:
    """ZCA whitening, the one form that has no arbitrary signs or rotations."""

    mean: np.ndarray
    matrix: np.ndarray

    @staticmethod
    def fit(rows: np.ndarray) -> "Whitener":
        mean = rows.mean(axis=0, dtype=np.float64)
        centred = rows - mean
        variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
        variances = variances.clip(0) + _WHITENING_FLOOR * variances.mean() + 1e-12
        return Whitener(mean.astype(np.float32), ((axes / np.sqrt(variances)) @ axes.T).astype(np.float32))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        for block in blocks(0, len(rows)):
            rows[block] = (rows[block] - self.mean) @ self.matrix
        return rows


class Readout:
    """Makes the result of `candidate` at `depth`. Whitening is fitted on the `calibration` rows."""

    def __init__(self, candidate: Candidate, depth: int, calibration: LayerReader) -> None:
        self._candidate, self._depth = candidate, depth
        self._whitener = Whitener.fit(self._combine(calibration)) if candidate.whiten else None

    def __call__(self, read: LayerReader) -> np.ndarray:
        rows = self._combine(read)
        if self._whitener:
            rows = self._whitener.apply(rows)
        return unit_rows(rows) if self._candidate.normalize else rows

    def _combine(self, read: LayerReader) -> np.ndarray:
        candidate, terms = self._candidate, self._candidate.terms(self._depth)
        if candidate.concat:
            return np.concatenate([unit_rows(read(layer)[0]) for layer in terms], axis=1)
        if candidate.depth_weights and self._depth:
            weighted = (unit_rows(read(layer)[0]) * np.float32(weight) for layer, weight in terms.items())
            return sum(weighted, next(weighted))
        rows, exponent = read(self._depth)
        if candidate.whiten:
            return unit_rows(rows)
        return rows if candidate.normalize else true_values(rows, exponent)


def true_values(rows: np.ndarray, exponent: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        rows = np.ldexp(rows, exponent) if exponent else rows
    if not np.isfinite(rows).all():
        raise overflow_error()
    return rows

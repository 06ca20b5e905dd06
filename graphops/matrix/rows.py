"""Lengths and scales of float32 rows."""

import numpy as np

from graphops.errors import overflow_error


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


def times_power_of_two(values: np.ndarray, exponent: int) -> np.ndarray:
    """In place."""
    with np.errstate(over="ignore", under="ignore"):
        if abs(exponent) > 120:
            return np.ldexp(values, exponent, out=values)
        return np.multiply(values, np.float32(2.0**exponent), out=values) if exponent else values


def true_values(rows: np.ndarray, exponent: int) -> np.ndarray:
    rows = times_power_of_two(rows.copy(), exponent) if exponent else rows
    if not np.isfinite(rows).all():
        raise overflow_error()
    return rows


def has_collapsed(rows: np.ndarray) -> bool:
    """Whether nearly all rows differ from the first by little more than rounding."""
    gaps = np.abs(rows - rows[0]).max(axis=1)
    return bool(np.quantile(gaps, 0.999) <= 2e-5 * np.abs(rows[0]).max())

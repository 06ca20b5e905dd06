"""Lengths and scales of float32 rows."""

import numpy as np

from graphops.errors import overflow_error
from graphops.matrix.arrays import Array, cast, is_on_host, namespace

_SAFE_EXPONENT = 24  # a slab keeps its values below 2^80, so a smaller exponent is not worth a wait for the GPU


def unit_rows(values: Array) -> Array:
    """Scales float32 rows to unit length, in place. A zero row stays zero."""
    if not is_on_host(values):
        norms = values.double().norm(dim=1, keepdim=True)
        return values.div_(norms + (norms == 0))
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


def times_power_of_two(values: Array, exponent: int) -> Array:
    """In place."""
    if not exponent:
        return values
    if not is_on_host(values):
        return (
            values.copy_(values.double() * 2.0 ** min(exponent, 1000))
            if abs(exponent) > 120
            else values.mul_(2.0**exponent)
        )
    with np.errstate(over="ignore", under="ignore"):
        if abs(exponent) > 120:
            return np.ldexp(values, exponent, out=values)
        return np.multiply(values, np.float32(2.0**exponent), out=values)


def true_values(rows: Array, exponent: int) -> Array:
    rows = times_power_of_two(cast(rows, "float32", copy=True), exponent) if exponent else rows
    if (is_on_host(rows) or exponent > _SAFE_EXPONENT) and not namespace(rows).isfinite(rows).all():
        raise overflow_error()
    return rows


def has_collapsed(rows: Array) -> Array:
    """Whether nearly all rows differ from the first by little more than rounding."""
    xp = namespace(rows)
    gaps = xp.amax(abs(rows - rows[0]), axis=1)
    return xp.quantile(gaps, 0.999) <= 2e-5 * abs(rows[0]).max()

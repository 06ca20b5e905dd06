"""Normalising and rescaling float32 rows, with checks for overflow."""

import numpy as np

from graphops.errors import overflow_error
from graphops.matrix.arrays import Array, cast, is_on_host, namespace

# Propagation keeps stored values below 2^80, so with an exponent up to this they are far below float32's limit of
# 2^128. The overflow check, which synchronises the GPU, is then skipped.
_SAFE_EXPONENT = 24
_MAX_FACTOR_EXPONENT = 120  # Up to this magnitude of the exponent, 2^exponent is a normal float32, with some margin.


def unit_rows(values: Array) -> Array:
    """Scale float32 rows to unit length, in place, and return them. A zero row stays zero."""
    if not is_on_host(values):
        norms = values.double().norm(dim=1, keepdim=True)
        return values.div_(norms + (norms == 0))  # a zero row is divided by 1
    with np.errstate(over="ignore", under="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", values, values))
    extreme = np.flatnonzero(~((norms > 1e-15) & (norms < 1e15)))  # their squares may not fit in float32
    precise = values[extreme].astype(np.float64)
    if not np.isfinite(precise).all():
        raise overflow_error()
    precise_norms = np.linalg.norm(precise, axis=1, keepdims=True)
    values[extreme] = precise / np.where(precise_norms > 0, precise_norms, 1)
    norms[extreme] = 1
    values /= norms[:, None]
    return values


def times_power_of_two(values: Array, exponent: int) -> Array:
    """Multiply by 2^exponent in place, even where that factor itself does not fit in float32."""
    if not exponent:
        return values
    if not is_on_host(values):
        return (
            values.copy_(values.double() * 2.0 ** min(exponent, 1000))
            if abs(exponent) > _MAX_FACTOR_EXPONENT
            else values.mul_(2.0**exponent)
        )
    with np.errstate(over="ignore", under="ignore"):
        if abs(exponent) > _MAX_FACTOR_EXPONENT:
            return np.ldexp(values, exponent, out=values)
        return np.multiply(values, np.float32(2.0**exponent), out=values)


def true_values(rows: Array, exponent: int) -> Array:
    """Return `rows` · 2^exponent without modifying `rows`, raising `InputError` on overflow."""
    rows = times_power_of_two(cast(rows, "float32", copy=True), exponent) if exponent else rows
    if (is_on_host(rows) or exponent > _SAFE_EXPONENT) and not namespace(rows).isfinite(rows).all():
        raise overflow_error()
    return rows


def has_collapsed(rows: Array) -> Array:
    """Return whether 99.9% of the rows equal the first up to rounding, as after severe over-smoothing."""
    xp = namespace(rows)
    gaps = xp.amax(abs(rows - rows[0]), axis=1)
    return xp.quantile(gaps, 0.999) <= 2e-5 * abs(rows[0]).max()

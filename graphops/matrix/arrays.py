"""Array operations that work both on NumPy arrays (on the CPU, or "host") and on torch tensors (on a GPU).

A result stays on the device of its inputs. Only the functions that copy to the host synchronise with the GPU. Torch is
not imported for work on the CPU.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from graphops.graph import Rows, Table2D, blocks

Array = Any  # a NumPy array, or a tensor on a GPU
Key = TypeVar("Key")
_BLOCK_VALUES = 1 << 16  # values in a block whose temporaries should stay in the CPU cache; a judgement


def is_on_host(values: Array) -> bool:
    return isinstance(values, np.ndarray | np.generic)


def device_of(values: Array) -> str:
    return "cpu" if is_on_host(values) else str(values.device)


def namespace(values: Array) -> Any:
    """Return the module for this array, `numpy` or `torch`. Callers use only what the two have in common."""
    return _namespace_on(device_of(values))


def _namespace_on(device: str) -> Any:
    if device == "cpu":
        return np
    import torch

    return torch


def zeros(shape: int | tuple[int, ...], dtype: str, device: str) -> Array:
    xp = _namespace_on(device)
    return xp.zeros(shape, dtype=getattr(xp, dtype), device=device)


def empty(shape: int | tuple[int, ...], dtype: str, device: str) -> Array:
    xp = _namespace_on(device)
    return xp.empty(shape, dtype=getattr(xp, dtype), device=device)


def cast(values: Array, dtype: str, *, copy: bool = False) -> Array:
    if is_on_host(values):
        return values.astype(dtype, copy=copy)
    return values.to(getattr(namespace(values), dtype), copy=copy)


def on_device(values: Array, device: str) -> Array:
    """Return the values as a NumPy array for "cpu", and otherwise as a tensor. A tensor stays on its own GPU."""
    if device == "cpu":
        return on_host(values)
    if not is_on_host(values):
        return values
    from graphops.matrix.devices import require_device, to_tensor

    return to_tensor(values, require_device(device))


def to_device_of(values: Array, other: Array) -> Array:
    """Move `values` to the device that `other` is on."""
    return on_device(values, device_of(other))


def on_host(values: Array) -> np.ndarray:
    return all_on_host([values])[0]


def all_on_host(arrays: Iterable[Array]) -> list[np.ndarray]:
    """Return the arrays as NumPy arrays, synchronising with the GPU once for all of them."""
    found = list(arrays)
    if all(map(is_on_host, found)):
        return found
    from graphops.matrix.devices import Download

    return Download(found).finish()


def streamed_to_host(items: Iterable[tuple[Key, Array]]) -> Iterator[tuple[Key, np.ndarray]]:
    """Copy a stream of (key, array) pairs to the host, overlapping each copy with the caller's work on the last.

    The producer must not overwrite an array that it has yielded, since its copy may still be running.
    """
    pending = None
    for key, values in items:
        if is_on_host(values):
            yield key, values
            continue
        from graphops.matrix.devices import Download

        previous = pending
        pending = key, Download([values])
        if previous:
            yield previous[0], previous[1].finish()[0]
    if pending:
        yield pending[0], pending[1].finish()[0]


def index_for(values: Array, index: Rows) -> Any:
    """Convert a slice, positions or a boolean mask to a form that indexes `values` without synchronising the GPU."""
    if isinstance(index, slice) or is_on_host(values) or not is_on_host(index):
        return index
    return to_device_of(np.flatnonzero(index) if index.dtype == bool else index, values)


def take_rows(values: Array, rows: Rows) -> Array:
    return values[index_for(values, rows)]


def take_columns(values: Array, columns: Rows) -> Array:
    is_row_major = is_on_host(values) and values.strides[0] >= values.strides[1]
    if is_row_major and isinstance(columns, np.ndarray) and columns.dtype != bool:
        return values.take(columns, axis=1)  # fancy indexing is five times slower, and gives column-major order
    return values[:, index_for(values, columns)]


def column_means(values: Array) -> Array:
    """Return the mean of each column, accumulated in float64."""
    return values.mean(axis=0, dtype=namespace(values).float64)


def column_variances(values: Array) -> Array:
    """Return the population variance of each column, accumulated in float64."""
    if not is_on_host(values):
        return values.double().var(0, correction=0)
    mean = column_means(values)
    squares = np.zeros(values.shape[1])
    for rows in blocks(0, len(values), max(_BLOCK_VALUES // max(values.shape[1], 1), 1)):
        centred = values[rows] - mean
        squares += np.einsum("ij,ij->j", centred, centred)
    return squares / len(values)


@runtime_checkable
class DeviceTable(Protocol):
    """A matrix that can produce a block directly on a GPU, without building it on the host first."""

    def read_on(self, device: str, rows: slice, columns: slice) -> Array: ...


def read_on(device: str, table: Table2D, rows: slice, columns: slice) -> Array:
    """Read a block of a matrix onto a device, directly if the matrix supports that."""
    if device != "cpu" and isinstance(table, DeviceTable):
        return table.read_on(device, rows, columns)
    return on_device(table[rows, columns], device)

"""Matrices that are mostly zeros, made on the spot on any device."""

from dataclasses import dataclass

import numpy as np

from graphops.graph import ByNode, Rows, Table2D
from graphops.matrix.arrays import Array, on_device, read_on, zeros


@dataclass(frozen=True)
class Scattered:
    """A few rows have one value each."""

    shape: tuple[int, int]
    rows: np.ndarray  # ascending
    columns: np.ndarray
    values: np.ndarray  # float32

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        return self.read_on("cpu", *index)

    def read_on(self, device: str, rows: Rows, columns: slice) -> Array:
        left, right, _ = columns.indices(self.shape[1])
        if isinstance(rows, slice):
            top, bottom, _ = rows.indices(self.shape[0])
            found = np.arange(*np.searchsorted(self.rows, [top, bottom]))
            count, at = bottom - top, self.rows[found] - top
        else:
            count, at = len(rows), np.flatnonzero(np.isin(rows, self.rows))
            found = np.searchsorted(self.rows, rows[at])
        inside = (self.columns[found] >= left) & (self.columns[found] < right)
        at, found, block = at[inside], found[inside], zeros((count, right - left), "float32", device)
        block[on_device(at, device), on_device(self.columns[found] - left, device)] = on_device(
            self.values[found], device
        )
        return block


@dataclass(frozen=True)
class Masked:
    """Another matrix, with zeros in the rows that `is_kept` does not mark."""

    table: Table2D
    is_kept: ByNode

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        return self.table[index] * self.is_kept[index[0]][:, None]

    def read_on(self, device: str, rows: slice, columns: slice) -> Array:
        return read_on(device, self.table, rows, columns) * on_device(self.is_kept[rows][:, None], device)

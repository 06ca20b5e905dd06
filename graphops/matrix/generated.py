"""Mostly zero matrices whose blocks are generated on demand, on any device."""

from dataclasses import dataclass

import numpy as np

from graphops.graph import ByNode, Rows, Table2D
from graphops.matrix.arrays import Array, on_device, read_on, zeros


@dataclass(frozen=True)
class Scattered:
    """A matrix of zeros, except that row `rows[i]` has the value `values[i]` in column `columns[i]`."""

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
            entries = np.arange(*np.searchsorted(self.rows, [top, bottom]))
            count = bottom - top
            block_rows = self.rows[entries] - top
        else:
            count = len(rows)
            block_rows = np.flatnonzero(np.isin(rows, self.rows))
            entries = np.searchsorted(self.rows, rows[block_rows])
        inside = (self.columns[entries] >= left) & (self.columns[entries] < right)
        block_rows = block_rows[inside]
        entries = entries[inside]
        block = zeros((count, right - left), "float32", device)
        block[on_device(block_rows, device), on_device(self.columns[entries] - left, device)] = on_device(
            self.values[entries], device
        )
        return block


@dataclass(frozen=True)
class Masked:
    """A view of `table` in which the rows where `is_kept` is False are zero."""

    table: Table2D
    is_kept: ByNode

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        return self.table[index] * self.is_kept[index[0]][:, None]

    def read_on(self, device: str, rows: slice, columns: slice) -> Array:
        return read_on(device, self.table, rows, columns) * on_device(self.is_kept[rows][:, None], device)

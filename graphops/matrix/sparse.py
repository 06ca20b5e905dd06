"""Sparse matrices, stored as CSR with one bundle for each range of rows."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphops.graph import Rows
from graphops.matrix.arrays import Array, on_device, zeros
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter


def add_sparse_rows(writer: BundleWriter, name: str, rows: Any) -> None:
    """Add a SciPy CSR array to a bundle, as one part of the `SparseMatrix` called `name`."""
    for part in ("data", "indices", "indptr"):
        writer.add(f"{name}/{part}", getattr(rows, part))


def dense_on(device: str, rows: Any) -> Array:
    """Return a CSR array as a dense one on `device`. If at most a quarter is non-zero, only that part is uploaded."""
    if device == "cpu" or 4 * rows.nnz > rows.shape[0] * rows.shape[1]:
        return on_device(rows.toarray(), device)
    entries = rows.tocoo()
    dense = zeros(rows.shape, "float32", device)
    at_rows, at_columns = on_device(np.array(entries.coords, np.int32), device)
    dense[at_rows, at_columns] = on_device(entries.data, device)
    return dense


@dataclass(frozen=True)
class SparseMatrix:
    """A handle to a stored sparse matrix. Part i holds the rows from `part_rows[i]` up to `part_rows[i + 1]`."""

    name: str
    shape: tuple[int, int]
    parts: tuple[BundleRef, ...]
    part_rows: tuple[int, ...]

    def open(self, *, cache: bool = True) -> "SparseReader":
        """Return a reader. It caches remote parts by default, because reading any row fetches its whole part."""
        return SparseReader(self, cache)


class SparseReader:
    """Reads rows of a `SparseMatrix`. Indexing it with `[rows, columns]` gives a dense array."""

    def __init__(self, matrix: SparseMatrix, cache: bool) -> None:
        self.shape = matrix.shape
        self._matrix = matrix
        self._bundle = functools.cache(lambda number: Bundle(matrix.parts[number], cache=cache))

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        rows, columns = index
        return self.rows(rows)[:, columns].toarray()

    def rows(self, rows: Rows) -> Any:
        """Return the given rows, in the given order, as a CSR array."""
        from scipy import sparse

        wanted = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        order = np.argsort(wanted)
        boundaries = self._matrix.part_rows
        cuts = np.searchsorted(wanted[order], boundaries)
        pieces = [sparse.csr_array((0, self.shape[1]), dtype=np.float32)]
        for number in np.flatnonzero(np.diff(cuts)):
            stored = self._bundle(number).arrays(f"{self._matrix.name}/")
            shape = boundaries[number + 1] - boundaries[number], self.shape[1]
            part = sparse.csr_array((stored["data"], stored["indices"], stored["indptr"]), shape=shape)
            pieces.append(part[wanted[order[cuts[number] : cuts[number + 1]]] - boundaries[number]])
        return sparse.vstack(pieces, format="csr")[np.argsort(order)]

"""A read-only store of fixed-size rows, sorted by node key, from which a few rows can be read without the rest.

The store is split into files, called parts. A part holds its rows, each with a checksum, and then a copy of their keys.
The reader keeps a sparse index in memory: the first key of every block of `BLOCK_KEYS` keys (a fence pointer).
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.location import Location, retrying

BLOCK_KEYS = 256  # part of the file format: saved models depend on it
# Reads from an object store are merged when at most this many bytes lie between them, since reading the gap costs less
# than another request. The size is a judgement.
_MAX_REMOTE_GAP_BYTES = 1 << 16

Fields = Sequence[tuple[str, str, int]]  # the name, the NumPy type and the number of values of each field


def row_type(fields: Fields) -> np.dtype:
    """Return the structured dtype of a row: the key, the fields, padding to a multiple of 4 bytes, and a checksum."""
    unpadded = np.dtype([("key", "<u8"), *((name, dtype, (count,)) for name, dtype, count in fields)])
    return np.dtype([*unpadded.descr, ("padding", "u1", (-unpadded.itemsize % 4,)), ("checksum", "<u4")])


def _checksums(rows: np.ndarray) -> np.ndarray:
    """Return each row's checksum. The sum is inverted so that a row of zeros does not pass as valid."""
    return ~rows.view("<u4").reshape(len(rows), rows.itemsize // 4)[:, :-1].sum(axis=1, dtype=np.uint32)


def packed_rows(fields: Fields, keys: np.ndarray, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Pack keys and their field values into rows as they are stored."""
    rows = np.zeros(len(keys), row_type(fields))
    rows["key"] = keys
    for name, _, count in fields:
        rows[name] = values[name].reshape(len(keys), count)
    rows["checksum"] = _checksums(rows)
    return rows


def fences_of(keys: np.ndarray) -> np.ndarray:
    """Return one part's sparse index: for each block of keys, the first key, and the keys' sum as a checksum."""
    starts = np.arange(0, len(keys), BLOCK_KEYS)
    return np.column_stack([keys[starts], np.add.reduceat(keys, starts)]) if len(keys) else np.empty((0, 2), np.uint64)


class RowPart(NamedTuple):
    """One file of the store, and its number of rows."""

    location: Location
    rows: int


class KeyedRows:
    """Looks up rows by key. `fences` is the concatenation of `fences_of` for all the parts."""

    def __init__(self, fields: Fields, parts: Sequence[RowPart], fences: np.ndarray) -> None:
        self._type = row_type(fields)
        self.parts = parts
        self._first_keys, self._sums = np.ascontiguousarray(fences.T)
        self._first_blocks = np.cumsum([0, *(-(-part.rows // BLOCK_KEYS) for part in parts)])
        self._open = cache(self._open_part)

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `keys` that are in the store, and the rows of those keys in the same order."""
        blocks = np.searchsorted(self._first_keys, keys, "right") - 1
        part_of_key = np.searchsorted(self._first_blocks, blocks, "right") - 1
        found = np.zeros(len(keys), bool)
        rows = np.zeros(len(keys), self._type)
        for part in np.unique(part_of_key[blocks >= 0]).tolist():
            in_part = np.flatnonzero(part_of_key == part)
            positions, is_found = self._positions(part, np.unique(blocks[in_part]), keys[in_part])
            found[in_part[is_found]] = True
            rows[in_part[is_found]] = self._rows(part, positions[is_found])
        return found, rows[found]

    def scan(self, block_rows: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield all rows in key order, in batches of (part number, first row within the part, rows)."""
        for number, part in enumerate(self.parts):
            for first in range(0, part.rows, block_rows):
                yield number, first, self._rows(number, np.arange(first, min(first + block_rows, part.rows)))

    def _positions(self, part: int, blocks: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Search some blocks of a part for the `wanted` keys. Return their positions, and a mask of those found."""
        count = self.parts[part].rows
        places = ((blocks - self._first_blocks[part])[:, None] * BLOCK_KEYS + np.arange(BLOCK_KEYS)).ravel()
        places = places[places < count]
        keys = self._read(part, count * self._type.itemsize, np.dtype("<u8"), places)
        if (fences_of(keys)[:, 1] != self._sums[blocks]).any():
            raise self._damaged(part)
        at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return places[at], keys[at] == wanted

    def _rows(self, part: int, positions: np.ndarray) -> np.ndarray:
        distinct, order = np.unique(positions, return_inverse=True)
        rows = self._read(part, 0, self._type, distinct)
        if (rows["checksum"] != _checksums(rows)).any():
            raise self._damaged(part)
        return rows[order]

    def _read(self, part: int, offset: int, dtype: np.dtype, positions: np.ndarray) -> np.ndarray:
        """Read the records at ascending `positions` of the array that starts at byte `offset` of a part.

        Nearby records are fetched in one read. The file is not memory-mapped, because that would also load the pages
        around each record.
        """
        if not len(positions):
            return np.empty(0, dtype)
        source = self._open(part)
        is_local = self.parts[part].location.is_local
        gap = (4096 if is_local else _MAX_REMOTE_GAP_BYTES) // dtype.itemsize + 1
        breaks = np.flatnonzero(np.diff(positions) > gap) + 1
        firsts = positions[np.append(0, breaks)]
        lasts = positions[np.append(breaks, 0) - 1]
        counts = lasts - firsts + 1
        sizes = (counts * dtype.itemsize).tolist()
        starts = (offset + firsts * dtype.itemsize).tolist()
        if is_local:
            data = b"".join(map(source.read_at, sizes, starts))
        else:
            with ThreadPoolExecutor(32) as pool:
                data = b"".join(pool.map(retrying(source.read_at), sizes, starts))
        runs = np.searchsorted(firsts, positions, "right") - 1
        return np.frombuffer(data, dtype)[(np.cumsum(counts) - counts)[runs] + positions - firsts[runs]]

    def _open_part(self, part: int) -> pa.NativeFile:
        location, rows = self.parts[part]
        if location.info().size != rows * (self._type.itemsize + 8):
            raise self._damaged(part)
        return location.open()

    def _damaged(self, part: int) -> InputError:
        return InputError(f"{self.parts[part].location} is missing or damaged. Copy the whole folder again")

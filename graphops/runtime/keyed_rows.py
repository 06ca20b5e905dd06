"""A read-only store of fixed-size rows, sorted by node key, from which a few rows can be read without the rest.

The store is split into files, called parts. A part holds its rows, each with a checksum, and then a copy of their keys.
The reader keeps a sparse index in memory: the first key of every block of `BLOCK_KEYS` keys (a fence pointer).
A store without fields is a set of keys, and its parts hold only those.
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
    if not fields:
        return np.dtype([])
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
        found = np.zeros(len(keys), bool)
        pieces = []
        for part, places, positions in self._locate(keys):
            found[places] = True
            pieces.append((places, self._rows(part, positions)))
        return found, _in_order(pieces, self._type)

    def contains(self, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the `keys` that are in the store, without reading any row."""
        found = np.zeros(len(keys), bool)
        for _, places, _ in self._locate(keys):
            found[places] = True
        return found

    def scan(self, block_rows: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield all rows in key order, in batches of (part number, first row within the part, rows)."""
        for number, part in enumerate(self.parts):
            for first in range(0, part.rows, block_rows):
                yield number, first, self._rows(number, np.arange(first, min(first + block_rows, part.rows)))

    def keys_up_to(self, last: int) -> np.ndarray:
        """Return the stored keys that are no larger than `last`, in ascending order."""
        stop = np.searchsorted(self._first_keys, np.uint64(last), "right")
        pieces = [np.empty(0, np.uint64)]
        for part in range(len(self.parts)):
            blocks = np.arange(self._first_blocks[part], min(self._first_blocks[part + 1], stop))
            pieces.append(self._keys_in(part, blocks)[1])
        keys = np.concatenate(pieces)
        return keys[keys <= np.uint64(last)]

    def _locate(self, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each part that may hold some of the `keys`, and their places in `keys` and positions in the part."""
        blocks = np.searchsorted(self._first_keys, keys, "right") - 1
        part_of_key = np.searchsorted(self._first_blocks, blocks, "right") - 1
        for part in np.unique(part_of_key[blocks >= 0]).tolist():
            places = np.flatnonzero(part_of_key == part)
            positions, stored = self._keys_in(part, np.unique(blocks[places]))
            at = np.searchsorted(stored, keys[places]).clip(max=len(stored) - 1)
            is_found = stored[at] == keys[places]
            yield part, places[is_found], positions[at[is_found]]

    def _keys_in(self, part: int, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Read and verify some blocks of a part's keys. Return their positions in the part, and the keys."""
        count = self.parts[part].rows
        positions = ((blocks - self._first_blocks[part])[:, None] * BLOCK_KEYS + np.arange(BLOCK_KEYS)).ravel()
        positions = positions[: np.searchsorted(positions, count)]
        keys = self._read(part, count * self._type.itemsize, np.dtype("<u8"), positions)
        if (fences_of(keys)[:, 1] != self._sums[blocks]).any():
            raise self._damaged(part)
        return positions, keys

    def _rows(self, part: int, positions: np.ndarray) -> np.ndarray:
        distinct, order = np.unique(positions, return_inverse=True)
        rows = self._read(part, 0, self._type, distinct)
        if (rows["checksum"] != _checksums(rows)).any():
            raise self._damaged(part)
        return rows if np.array_equal(distinct, positions) else rows.take(order)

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
        records = np.frombuffer(data, dtype)
        if len(records) == len(positions):
            return records
        # The reads also hold unwanted records. Each read's shift turns a position in the file into one in `records`.
        shifts = np.cumsum(counts) - counts - firsts
        return records.take(positions + np.repeat(shifts, np.diff(breaks, prepend=0, append=len(positions))))

    def _open_part(self, part: int) -> pa.NativeFile:
        location, rows = self.parts[part]
        if location.info().size != rows * (self._type.itemsize + 8):
            raise self._damaged(part)
        return location.open()

    def _damaged(self, part: int) -> InputError:
        return InputError(f"{self.parts[part].location} is missing or damaged. Copy the whole folder again")


class LayeredRows:
    """Looks up rows in several stores with the same fields. A later store's row replaces an earlier one's."""

    def __init__(self, stores: Sequence[KeyedRows]) -> None:
        self.stores = stores

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `keys` that are in any store, and the latest rows of those keys in the same order."""
        found = np.zeros(len(keys), bool)
        pieces = []
        for store in reversed(self.stores):
            missing = np.flatnonzero(~found)
            is_here, rows = store.find(keys[missing])
            found[missing[is_here]] = True
            pieces.append((missing[is_here], rows))
        return found, _in_order(pieces, rows.dtype)

    def contains(self, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the `keys` that are in any store, without reading any row."""
        found = np.zeros(len(keys), bool)
        for store in self.stores:
            found[~found] = store.contains(keys[~found])
        return found

    def keys_up_to(self, last: int) -> np.ndarray:
        """Return the distinct keys of all stores that are no larger than `last`, in ascending order."""
        return np.unique(np.concatenate([np.empty(0, np.uint64), *(store.keys_up_to(last) for store in self.stores)]))


def _in_order(pieces: Sequence[tuple[np.ndarray, np.ndarray]], dtype: np.dtype) -> np.ndarray:
    """Join pairs of places and rows into one array of rows, which is sorted by place."""
    places = np.concatenate([np.empty(0, np.int64), *(each for each, _ in pieces)])
    # NumPy would copy structured rows field by field, which takes several times as long as copying their bytes.
    rows = np.concatenate([np.empty(0, np.uint8), *(each.view(np.uint8) for _, each in pieces)]).view(dtype)
    return rows if (np.diff(places) > 0).all() else rows.take(np.argsort(places))

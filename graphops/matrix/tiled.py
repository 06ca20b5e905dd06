"""Dense matrices with one row for each node, stored as rectangular tiles in bundles.

A matrix may be written by ranges of columns or by ranges of rows, in float32 or float16. Any rows and columns can then
be read as float32, on any device. `Residency` decides whether the bundles are in memory or in files.

A *bundle* is a collection of named arrays that one task wrote.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from graphops.errors import RunError
from graphops.graph import Rows, blocks
from graphops.matrix.arrays import (
    Array,
    cast,
    device_of,
    empty,
    is_on_host,
    on_device,
    streamed_to_host,
)
from graphops.matrix.device_copies import stored_array
from graphops.matrix.halves import to_float32
from graphops.matrix.rows import times_power_of_two
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter, Tile

TILE_COLUMNS = 64  # the columns of the widest float32 slab on a CPU
# A matrix with up to this many values is cached on the GPU tile by tile. Of a larger one, only the rows that are read
# are uploaded. The limit is a judgement.
_MAX_GPU_CACHED_VALUES = 1 << 26


class Scaled(NamedTuple):
    """An array with a separate scale: the true values are `values` · 2^exponent. The receiver may overwrite it."""

    values: Array
    exponent: int = 0


RowReader = Callable[[Rows], Scaled]


class Corner(NamedTuple):
    """The position of a tile's top left value in the named matrix, and the power of two that scales the tile."""

    matrix: str
    row: int
    column: int
    exponent: int = 0
    is_lasting: bool = False  # whether the tile's values will never change, so that keeping them needs no copy


def add_tiles(writer: BundleWriter, tiles: Iterable[tuple[Corner, Array]]) -> None:
    """Add tiles to a bundle. The caller must not overwrite GPU tiles: they are kept, or copied asynchronously."""
    for corner, values in tiles if writer.is_in_memory else streamed_to_host(tiles):
        tile = Tile(matrix=corner.matrix, row=corner.row, column=corner.column, exponent=corner.exponent)
        if not is_on_host(values):
            tile["device"] = device_of(values)
        writer.add(f"{corner.matrix}@{corner.row},{corner.column}", values, tile, lasting=corner.is_lasting)


def row_tiles(name: str, first_row: int, values: Array) -> Iterable[tuple[Corner, Array]]:
    """Cut complete rows into tiles, so that a reader of some columns need not read the others."""
    for rows in blocks(0, len(values)):
        for columns in blocks(0, values.shape[1], TILE_COLUMNS if is_on_host(values) else 4 * TILE_COLUMNS):
            yield Corner(name, first_row + rows.start, columns.start), values[rows, columns]


def add_rows(writer: BundleWriter, name: str, first_row: int, values: np.ndarray) -> None:
    add_tiles(writer, row_tiles(name, first_row, values))


@dataclass(frozen=True)
class Matrix:
    """A handle to a stored matrix, which is small enough to pass between processes."""

    name: str
    shape: tuple[int, int]
    parts: tuple[BundleRef, ...]
    # If each part holds complete rows, these are the row boundaries of the parts, and a tile's row is relative to its
    # part.
    part_rows: tuple[int, ...] | None = None

    def open(self, *, cache: bool = False, device: str = "cpu") -> "MatrixReader":
        """Return a reader whose results are on `device`. With `cache`, remote tiles are copied to local disk."""
        return MatrixReader(self, cache, device)


class _StoredTile(NamedTuple):
    """One stored tile, with its bounds in the whole matrix."""

    section: str
    top: int
    left: int
    bottom: int
    right: int
    exponent: int
    device: str
    ref: BundleRef


class _TileIndex(NamedTuple):
    tiles: list[_StoredTile]
    bounds: np.ndarray  # shape (4, tiles): the tops, lefts, bottoms and rights, for a vectorised search


def _index_tiles(ref: BundleRef, matrix: str, first_row: int) -> _TileIndex:
    """List the tiles of one matrix that are in one bundle."""
    tiles = []
    for name, section in Bundle(ref).index.items():
        if (tile := section.get("tile")) and tile["matrix"] == matrix:
            top = first_row + tile["row"]
            left = tile["column"]
            height, width = section["shape"]
            tiles.append(
                _StoredTile(
                    name, top, left, top + height, left + width, tile["exponent"], tile.get("device", "cpu"), ref
                )
            )
    return _TileIndex(
        tiles, np.array([(tile.top, tile.left, tile.bottom, tile.right) for tile in tiles]).reshape(-1, 4).T
    )


# Without this cache, each shard's unit would list the tiles of every shard again.
_cached_tile_index = lru_cache(maxsize=4096)(_index_tiles)


class _RowSelection:
    """The rows that one read asks for, as a slice or as positions in any order."""

    def __init__(self, rows: Rows, height: int) -> None:
        self._rows = rows
        self._by_tile_rows = dict[tuple[int, int], tuple[Array, Array] | None]()
        if isinstance(rows, slice):
            self.top, self.bottom, _ = rows.indices(height)
            self.count = self.bottom - self.top
        else:
            self.top = rows.min(initial=height)
            self.bottom = rows.max(initial=-1) + 1
            self.count = len(rows)

    def within(self, top: int, bottom: int, device: str) -> tuple[Array, Array] | None:
        """Return the indices, in the result and in the tile, of the requested rows between `top` and `bottom`.

        None means that there are none. The answer is cached, since tiles of other columns have the same rows.
        """
        if isinstance(self._rows, slice):
            first = max(self.top, top)
            stop = min(self.bottom, bottom)
            return slice(first - self.top, stop - self.top), slice(first - top, stop - top)
        if (top, bottom) not in self._by_tile_rows:
            self._by_tile_rows[top, bottom] = self._pick(self._rows, top, bottom, device)
        return self._by_tile_rows[top, bottom]

    def _pick(self, rows: np.ndarray, top: int, bottom: int, device: str) -> tuple[Array, Array] | None:
        if top <= self.top and self.bottom <= bottom:
            return slice(None), on_device((rows - top).astype(np.int32), device)
        order, ascending = self._sorted
        inside = slice(*np.searchsorted(ascending, [top, bottom]))
        if inside.start == inside.stop:
            return None
        in_result, in_tile = on_device(np.stack([order[inside], ascending[inside] - top]), device)
        return in_result, in_tile

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        assert not isinstance(self._rows, slice)
        order = np.argsort(self._rows)
        return order, self._rows[order]


class MatrixReader:
    """Reads any rows and a range of columns of a `Matrix` as float32, by indexing with `[rows, columns]`."""

    def __init__(self, matrix: Matrix, cache: bool, device: str) -> None:
        self.shape = matrix.shape
        self._name = matrix.name
        self._matrix = matrix
        self._cache = cache
        self._device = device
        self._opened: dict[int, tuple[Bundle, _TileIndex]] = {}

    def __getitem__(self, index: tuple[Rows, slice]) -> Array:
        return self.read_on(self._device, *index)

    def read_on(self, device: str, rows: Rows, columns: slice) -> Array:
        return times_power_of_two(*self._read(device, rows, columns))

    def rows(self, rows: Rows) -> Array:
        return self[rows, slice(None)]

    def scaled(self, rows: Rows = slice(None), columns: slice = slice(None)) -> Scaled:
        """Read a block without applying its power of two, for values that might overflow float32."""
        return self._read(self._device, rows, columns)

    def _read(self, device: str, rows: Rows, columns: slice) -> Scaled:
        """Assemble a block from the tiles that overlap it, rescaling them all to the largest of their exponents."""
        left, right, _ = columns.indices(self.shape[1])
        wanted = _RowSelection(rows, self.shape[0])
        tiles = self._overlapping(wanted.top, wanted.bottom, left, right)
        exponent = max((tile.exponent for _, tile in tiles), default=0)
        assembly_device = self._assembly_device(device, tiles[0][1]) if tiles else device
        values = empty((wanted.count, right - left), "float32", assembly_device)
        filled = 0
        for bundle, tile in tiles:
            if not (overlap := wanted.within(tile.top, tile.bottom, assembly_device)):
                continue
            in_result, in_tile = overlap
            first = max(left, tile.left)
            stop = min(right, tile.right)
            # If a slice covers only part of a tile, the rest is likely to be read next, so a remote tile is cached.
            is_partial = isinstance(rows, slice) and (
                wanted.top > tile.top or wanted.bottom < tile.bottom or left > tile.left or right < tile.right
            )
            if assembly_device == tile.device:
                stored = bundle.array(tile.section, cache=is_partial)
            else:
                stored = stored_array(assembly_device, tile.ref, tile.section)
            piece = stored[in_tile, first - tile.left : stop - tile.left]
            piece = to_float32(piece) if is_on_host(piece) and piece.dtype == np.float16 else piece
            if shift := tile.exponent - exponent:
                piece = times_power_of_two(cast(piece, "float32", copy=True), shift)
            values[in_result, first - left : stop - left] = (
                piece if isinstance(in_result, slice) else cast(piece, "float32")
            )
            filled += len(piece) * (stop - first)
        if filled != wanted.count * (right - left):
            raise RunError(
                f"the stored parts of {self._name!r} hold {filled:,} values where "
                f"{wanted.count * (right - left):,} were asked for. Delete the scratch folder, and run the job again"
            )
        return Scaled(on_device(values, device), exponent)

    def _assembly_device(self, device: str, tile: _StoredTile) -> str:
        """Choose where to assemble a block: on `device` if the tiles can be cached there, else where they are."""
        is_copied = (
            tile.device == "cpu" and not tile.ref.held and self.shape[0] * self.shape[1] <= _MAX_GPU_CACHED_VALUES
        )
        return device if is_copied else tile.device

    def _overlapping(self, top: int, bottom: int, left: int, right: int) -> list[tuple[Bundle, _StoredTile]]:
        boundaries = self._matrix.part_rows
        numbers = range(len(self._matrix.parts))
        if boundaries:
            numbers = numbers[bisect_right(boundaries, top) - 1 : bisect_left(boundaries, bottom)]
        found = []
        for bundle, (tiles, (tops, lefts, bottoms, rights)) in map(self._part, numbers):
            hits = np.flatnonzero((tops < bottom) & (top < bottoms) & (lefts < right) & (left < rights))
            found += [(bundle, tiles[hit]) for hit in hits]
        return found

    def _part(self, number: int) -> tuple[Bundle, _TileIndex]:
        if number not in self._opened:
            ref = self._matrix.parts[number]
            boundaries = self._matrix.part_rows
            index_tiles = _index_tiles if ref.held else _cached_tile_index
            layout = index_tiles(ref, self._name, boundaries[number] if boundaries else 0)
            self._opened[number] = Bundle(ref, cache=self._cache), layout
        return self._opened[number]

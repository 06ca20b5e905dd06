"""The matrix of node rows: tiles in bundles, which `Residency` puts in memory or in files.

It is written by slabs or by rows, in float32 or float16, and read either way as float32.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphops.errors import RunError
from graphops.graph import Rows, blocks
from graphops.matrix.halves import widened
from graphops.matrix.rows import times_power_of_two
from graphops.store.bundle import Bundle, BundleRef, BundleWriter, Tile

TILE_COLUMNS = 64


class Scaled(NamedTuple):
    """The true values are `values` · 2^exponent. Whoever is given them may overwrite them."""

    values: np.ndarray
    exponent: int = 0


RowReader = Callable[[Rows], Scaled]


def add_tile(writer: BundleWriter, name: str, row: int, column: int, values: np.ndarray, exponent: int = 0) -> None:
    writer.add(f"{name}@{row},{column}", values, Tile(matrix=name, row=row, column=column, exponent=exponent))


def add_rows(writer: BundleWriter, name: str, first_row: int, values: np.ndarray) -> None:
    """Whole rows, cut so that a slab need not read the other columns."""
    for rows in blocks(0, len(values)):
        for columns in blocks(0, values.shape[1], TILE_COLUMNS):
            add_tile(writer, name, first_row + rows.start, columns.start, values[rows, columns])


@dataclass(frozen=True)
class Matrix:
    name: str
    shape: tuple[int, int]
    parts: tuple[BundleRef, ...]
    part_rows: tuple[int, ...] | None = None  # if parts hold whole rows: their borders, from which tiles count rows

    def open(self, *, cache: bool = False) -> "MatrixReader":
        return MatrixReader(self, cache)


class _Placed(NamedTuple):
    section: str
    top: int
    left: int
    bottom: int
    right: int
    exponent: int


class _Layout(NamedTuple):
    tiles: list[_Placed]
    bounds: np.ndarray  # tops, lefts, bottoms and rights


def _lay_out(ref: BundleRef, matrix: str, first_row: int) -> _Layout:
    tiles = []
    for name, section in Bundle(ref).index.items():
        if (tile := section.get("tile")) and tile["matrix"] == matrix:
            top, left, (height, width) = first_row + tile["row"], tile["column"], section["shape"]
            tiles.append(_Placed(name, top, left, top + height, left + width, tile["exponent"]))
    return _Layout(tiles, np.array([(tile.top, tile.left, tile.bottom, tile.right) for tile in tiles]).reshape(-1, 4).T)


_stored_layout = lru_cache(maxsize=256)(_lay_out)  # each shard's unit would otherwise go through every shard's tiles


class MatrixReader:
    def __init__(self, matrix: Matrix, cache: bool) -> None:
        self.shape, self._name, self._matrix, self._cache = matrix.shape, matrix.name, matrix, cache
        self._opened: dict[int, tuple[Bundle, _Layout]] = {}

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        values, exponent = self.scaled(*index)
        return times_power_of_two(values, exponent)

    def rows(self, rows: Rows) -> np.ndarray:
        return self[rows, slice(None)]

    def scaled(self, rows: Rows = slice(None), columns: slice = slice(None)) -> Scaled:
        left, right, _ = columns.indices(self.shape[1])
        if isinstance(rows, slice):
            top, bottom, _ = rows.indices(self.shape[0])
            count = bottom - top
        else:
            order, count = np.argsort(rows), len(rows)
            top, bottom, ascending = rows.min(initial=self.shape[0]), rows.max(initial=-1) + 1, rows[order]
        tiles = self._overlapping(top, bottom, left, right)
        exponent = max((tile.exponent for _, tile in tiles), default=0)
        values, filled = np.empty((count, right - left), np.float32), 0
        for bundle, tile in tiles:
            here: Rows
            there: Rows
            if isinstance(rows, slice):
                first, stop = max(top, tile.top), min(bottom, tile.bottom)
                here, there = slice(first - top, stop - top), slice(first - tile.top, stop - tile.top)
            else:
                here = order[slice(*np.searchsorted(ascending, [tile.top, tile.bottom]))]
                there = rows[here] - tile.top
                if not len(here):
                    continue
            first, stop = max(left, tile.left), min(right, tile.right)
            # A window's neighbours are read next, and an object store should serve their tile once.
            is_window = isinstance(rows, slice) and (
                top > tile.top or bottom < tile.bottom or left > tile.left or right < tile.right
            )
            piece = bundle.array(tile.section, cache=is_window)[there, first - tile.left : stop - tile.left]
            piece = widened(piece) if piece.dtype == np.float16 else piece
            if shift := tile.exponent - exponent:
                piece = times_power_of_two(piece.astype(np.float32), shift)
            values[here, first - left : stop - left] = piece
            filled += piece.size
        if filled != values.size:
            raise RunError(
                f"the stored parts of {self._name!r} hold {filled:,} values where {values.size:,} were asked for. "
                "Delete the scratch folder, and run the job again"
            )
        return Scaled(values, exponent)

    def _overlapping(self, top: int, bottom: int, left: int, right: int) -> list[tuple[Bundle, _Placed]]:
        borders, numbers = self._matrix.part_rows, range(len(self._matrix.parts))
        if borders:
            numbers = numbers[bisect_right(borders, top) - 1 : bisect_left(borders, bottom)]
        found = []
        for bundle, (tiles, (tops, lefts, bottoms, rights)) in map(self._part, numbers):
            hits = np.flatnonzero((tops < bottom) & (top < bottoms) & (lefts < right) & (left < rights))
            found += [(bundle, tiles[hit]) for hit in hits]
        return found

    def _part(self, number: int) -> tuple[Bundle, _Layout]:
        if number not in self._opened:
            ref, borders = self._matrix.parts[number], self._matrix.part_rows
            layout = (_lay_out if ref.held else _stored_layout)(ref, self._name, borders[number] if borders else 0)
            self._opened[number] = Bundle(ref, cache=self._cache), layout
        return self._opened[number]

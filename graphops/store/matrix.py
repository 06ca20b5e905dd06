"""A float32 matrix stored as tiles in bundles, written by slabs or by rows and read either way."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphops.errors import RunError
from graphops.graph import Rows, blocks
from graphops.store.bundle import Bundle, BundleRef, BundleWriter, Tile

TILE_COLUMNS = 64


class Scaled(NamedTuple):
    """The true values are `values` · 2^exponent. Whoever is given them may overwrite them."""

    values: np.ndarray
    exponent: int = 0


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
    bundle: Bundle
    section: str
    top: int
    left: int
    bottom: int
    right: int
    exponent: int


class _Part:
    def __init__(self, name: str, bundle: Bundle, first_row: int) -> None:
        self._name, self._bundle, self._first_row = name, bundle, first_row

    @cached_property
    def tiles(self) -> list[_Placed]:
        placed = []
        for name, section in self._bundle.index.items():
            if (tile := section.get("tile")) and tile["matrix"] == self._name:
                top, left, (height, width) = self._first_row + tile["row"], tile["column"], section["shape"]
                placed.append(_Placed(self._bundle, name, top, left, top + height, left + width, tile["exponent"]))
        return placed

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.array([(tile.top, tile.left, tile.bottom, tile.right) for tile in self.tiles]).reshape(-1, 4).T


class MatrixReader:
    def __init__(self, matrix: Matrix, cache: bool) -> None:
        self.shape, self._name, self._part_rows = matrix.shape, matrix.name, matrix.part_rows
        self._parts = [
            _Part(matrix.name, Bundle(ref, cache=cache), matrix.part_rows[number] if matrix.part_rows else 0)
            for number, ref in enumerate(matrix.parts)
        ]

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        values, exponent = self.scaled(*index)
        with np.errstate(over="ignore"):
            return np.ldexp(values, exponent, out=values) if exponent else values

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
        exponent = max((tile.exponent for tile in tiles), default=0)
        values, filled = np.empty((count, right - left), np.float32), 0
        for tile in tiles:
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
            piece = tile.bundle.array(tile.section)[there, first - tile.left : stop - tile.left]
            shift = tile.exponent - exponent
            values[here, first - left : stop - left] = np.ldexp(piece, shift) if shift else piece
            filled += piece.size
        if filled != values.size:
            raise RunError(
                f"the stored parts of {self._name!r} hold {filled:,} values where {values.size:,} were asked for. "
                "Delete the scratch folder, and run the job again"
            )
        return Scaled(values, exponent)

    def _overlapping(self, top: int, bottom: int, left: int, right: int) -> list[_Placed]:
        found = []
        for number, part in enumerate(self._parts):
            if self._part_rows and not (self._part_rows[number] < bottom and top < self._part_rows[number + 1]):
                continue
            tops, lefts, bottoms, rights = part.bounds
            hits = np.flatnonzero((tops < bottom) & (top < bottoms) & (lefts < right) & (left < rights))
            found += [part.tiles[hit] for hit in hits]
        return found

"""A float32 matrix stored as tiles in bundles, written by slabs or by rows and read either way."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphops.graph import Rows, blocks
from graphops.io.store import Bundle, BundleRef, BundleWriter

TILE_COLUMNS = 64


def add_tile(writer: BundleWriter, name: str, row: int, column: int, values: np.ndarray, exponent: int = 0) -> None:
    """The true values are `values` · 2^exponent."""
    writer.add(f"{name}@{row},{column}", values, matrix=name, row=row, column=column, exponent=exponent)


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


class _Part:
    def __init__(self, name: str, bundle: Bundle, first_row: int) -> None:
        self._name, self.bundle, self._first_row = name, bundle, first_row

    @cached_property
    def tiles(self) -> list[tuple[str, dict[str, Any]]]:
        return [
            (section, entry | {"row": self._first_row + entry["row"]})
            for section, entry in self.bundle.index.items()
            if entry.get("matrix") == self._name
        ]

    @cached_property
    def bounds(self) -> np.ndarray:
        corners = np.array([(tile["row"], tile["column"], *tile["shape"]) for _, tile in self.tiles]).reshape(-1, 4)
        return np.hstack([corners[:, :2], corners[:, :2] + corners[:, 2:]]).T


class MatrixReader:
    def __init__(self, matrix: Matrix, cache: bool) -> None:
        self.shape, self._part_rows = matrix.shape, matrix.part_rows
        self._parts = [
            _Part(matrix.name, Bundle(ref, cache=cache), matrix.part_rows[number] if matrix.part_rows else 0)
            for number, ref in enumerate(matrix.parts)
        ]

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        values, exponent = self.scaled(*index)
        with np.errstate(over="ignore"):
            return np.ldexp(values, exponent, out=values) if exponent else values

    def scaled(self, rows: Rows = slice(None), columns: slice = slice(None)) -> tuple[np.ndarray, int]:
        """A fresh array, and the power of two that it has been divided by."""
        left, right, _ = columns.indices(self.shape[1])
        if isinstance(rows, slice):
            top, bottom, _ = rows.indices(self.shape[0])
            count = bottom - top
        else:
            order, count = np.argsort(rows), len(rows)
            top, bottom, ascending = rows.min(initial=self.shape[0]), rows.max(initial=-1) + 1, rows[order]
        tiles = self._overlapping(top, bottom, left, right)
        exponent = max((tile["exponent"] for _, _, tile in tiles), default=0)
        values = np.zeros((count, right - left), np.float32)
        for bundle, section, tile in tiles:
            row, column, (height, width) = tile["row"], tile["column"], tile["shape"]
            here: Rows
            there: Rows
            if isinstance(rows, slice):
                first, stop = max(top, row), min(bottom, row + height)
                here, there = slice(first - top, stop - top), slice(first - row, stop - row)
            else:
                here = order[slice(*np.searchsorted(ascending, [row, row + height]))]
                there = rows[here] - row
                if not len(here):
                    continue
            first, stop = max(left, column), min(right, column + width)
            piece = bundle.array(section)[there, first - column : stop - column]
            shift = tile["exponent"] - exponent
            values[here, first - left : stop - left] = np.ldexp(piece, shift) if shift else piece
        return values, exponent

    def _overlapping(self, top: int, bottom: int, left: int, right: int) -> list[tuple[Bundle, str, dict[str, Any]]]:
        found = []
        for number, part in enumerate(self._parts):
            if self._part_rows and not (self._part_rows[number] < bottom and top < self._part_rows[number + 1]):
                continue
            tops, lefts, bottoms, rights = part.bounds
            hits = np.flatnonzero((tops < bottom) & (top < bottoms) & (lefts < right) & (left < rights))
            found += [(part.bundle, *part.tiles[hit]) for hit in hits]
        return found

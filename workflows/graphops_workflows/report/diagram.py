"""The geometry of the report's diagram of the tables. A table stands to the right of those that it points to."""

from collections.abc import Mapping
from typing import NamedTuple

from graphops_workflows.job.tables import TableSchema

# These sizes are in SVG units, and were chosen by eye.
_HEIGHT = 68  # the height of a box
_LEAST_WIDTH = 110
_CHARACTER_WIDTH = 7.8  # enough for the mean of ordinary names in the report's bold font
_GAP_ACROSS = 60  # the gap between two columns of boxes
_DOWN = 84  # the distance from the top of one box to the top of the next
_MARGIN = 24


class Box(NamedTuple):
    """One table. `is_asked` marks the table that the question is about."""

    x: int
    y: int
    lines: list[str]
    is_asked: bool
    width: int
    height: int = _HEIGHT


class Arrow(NamedTuple):
    """One foreign key, as an SVG path with a tooltip."""

    path: str
    title: str


class Diagram(NamedTuple):
    """The tables and their links, in SVG units."""

    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


def draw_schema(tables: Mapping[str, TableSchema], of: str | None) -> Diagram:
    """Lay out the tables in columns, with an arrow for each foreign key. `of` is the table of the entities."""
    columns: list[list[str]] = []
    unplaced = dict(tables)
    while unplaced:
        ready = [
            name for name, table in unplaced.items() if not ({*table["links"].values()} - {name}) & unplaced.keys()
        ]
        columns.append(ready or list(unplaced)[:1])  # A cycle of links is broken at its first table.
        unplaced = {name: table for name, table in unplaced.items() if name not in columns[-1]}
    boxes = {}
    left_edge = 1
    for names in columns:
        lines = {name: _lines(name, tables[name]) for name in names}
        longest = max(len(line) for each in lines.values() for line in each)
        width = max(round(16 + _CHARACTER_WIDTH * longest), _LEAST_WIDTH)
        for down, name in enumerate(names):
            boxes[name] = Box(left_edge, _MARGIN + down * _DOWN, lines[name], name == of, width)
        left_edge += width + _GAP_ACROSS
    arrows = [
        Arrow(_curve(boxes[name], boxes[parent]), f"{name}.{link} → {parent}")
        for name, table in tables.items()
        for link, parent in table["links"].items()
    ]
    height = max(map(len, columns)) * _DOWN + _MARGIN
    return Diagram(left_edge - _GAP_ACROSS + 1, height, list(boxes.values()), arrows)


def _lines(name: str, table: TableSchema) -> list[str]:
    lines = [name, f"{table['rows']:,} rows" if table["rows"] else "no rows of its own"]
    lines += [f"key: {', '.join(table['id'])}"] if table["id"] else []
    return lines + ([f"time: {table['time']}"] if table["time"] else [])


def _curve(child: Box, parent: Box) -> str:
    """Return the SVG path of the arrow from one box to another, which is a loop if they are the same."""
    if child == parent:
        return f"M{child.x + child.width - 40} {child.y} c0 -20 30 -20 30 0"
    start = child.x, child.y + _HEIGHT // 2
    end = parent.x + parent.width, parent.y + _HEIGHT // 2
    return f"M{start[0]} {start[1]} C{start[0] - 30} {start[1]} {end[0] + 30} {end[1]} {end[0]} {end[1]}"

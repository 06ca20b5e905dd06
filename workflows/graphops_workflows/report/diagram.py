"""The geometry of the diagram of the tables. Each stands to the right of those that it points to."""

from collections.abc import Mapping
from typing import NamedTuple

from graphops_workflows.job.tables import TableSchema

_HEIGHT = 68  # of a box
_LEAST_WIDTH = 110
_CHARACTER_WIDTH = 7.8  # enough for the mean of ordinary names in the report's bold font
_GAP_ACROSS = 60
_DOWN = 84
_MARGIN = 24


class Box(NamedTuple):
    x: int
    y: int
    lines: list[str]
    is_asked: bool
    width: int
    height: int = _HEIGHT


class Arrow(NamedTuple):
    path: str
    title: str


class Diagram(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


def draw_schema(tables: Mapping[str, TableSchema], of: str | None) -> Diagram:
    columns: list[list[str]] = []
    left = dict(tables)
    while left:
        ready = [name for name, table in left.items() if not ({*table["links"].values()} - {name}) & left.keys()]
        columns.append(ready or list(left)[:1])  # a cycle starts anywhere
        left = {name: table for name, table in left.items() if name not in columns[-1]}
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
    if child == parent:
        return f"M{child.x + child.width - 40} {child.y} c0 -20 30 -20 30 0"
    start = child.x, child.y + _HEIGHT // 2
    end = parent.x + parent.width, parent.y + _HEIGHT // 2
    return f"M{start[0]} {start[1]} C{start[0] - 30} {start[1]} {end[0] + 30} {end[1]} {end[0]} {end[1]}"

"""Do the first rows look like an edge list? What is clearly wrong is refused, and the rest is pointed out."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from graphops.errors import InputError
from graphops.io.columns import EdgeColumns
from graphops.io.dialect import NUMBER
from graphops.io.settings import GraphSource
from graphops.io.tables import TableFile
from graphops.io.text import WHITESPACE

FirstRows = Mapping[str, list[str]]
_ENDS = "graph.columns.source and graph.columns.target"
_ACTOR = re.compile(r"(?i)user|customer|member|buyer|author|reviewer")
_PEER = re.compile(r"(?i)friend|follow|contact|refer|invit|send|recipient|peer|other|src|dst|source|target|^to|^from")
_TIMESTAMP = 1e8  # seconds since 1973


def warnings_about_edges(
    file: TableFile, rows: FirstRows, columns: EdgeColumns, source: GraphSource, *, is_whole: bool
) -> Iterator[str]:
    """About text, and mostly text without a header, whose columns were taken by position."""
    dialect, wanted = file.dialect, source.columns
    if not dialect:
        return
    sources, targets = rows[columns.source], rows[columns.target]
    if not source.text.delimiter:
        _refuse_split_ids(file.name, sources, targets)
    if source.directed and dialect.format == "Matrix Market" and "symmetric" in dialect.leading[0].lower():
        yield f"{file.name} is symmetric, and holds each edge in one direction only. Set graph.directed to false"
    if source.text.comment is None and dialect.comment:
        yield from _edges_taken_for_comments(file, {*sources, *targets})
    if columns.source != "column_1" or dialect.hints:
        return
    others = {name: values for name, values in rows.items() if name not in columns.names}
    if not (wanted.source or wanted.target) and others:
        _refuse_other_shapes(file.name, rows, is_whole=is_whole)
        if len(sources) > 2 and sources in ([str(i + start) for i in range(len(sources))] for start in (0, 1)):
            yield f"{file.name}: column_1 counts the rows, and is read as the source. If that is wrong, set {_ENDS}"
    if source.text.header is None and source.text.skip is None:
        yield from _odd_first_row(file, sources, targets, is_whole=is_whole)
        for title in [line for line in dialect.leading if line.strip() and line[0] != dialect.comment][:1]:
            yield f"{file.name}: {title[:60]!r} is skipped as a title. Set graph.text.skip to the lines above the edges"
    third = others.get("column_3", [])
    numbers = [float(value.replace(",", ".")) for value in third if NUMBER.fullmatch(value)]
    if (
        dialect.delimiter == WHITESPACE
        and not dialect.format
        and not numbers
        and len(set(third)) > 1
        and not wanted.target
    ):
        yield f"{file.name}: column_3 is not read, and ids with spaces would be cut. If all is well, set {_ENDS}"
    if wanted.weight is None and len(set(numbers)) > 1 and len(numbers) == len(third) and min(numbers) < _TIMESTAMP:
        yield (
            f"{file.name}: column_3 holds numbers, and is not read. If they are weights, set graph.columns.weight to "
            f"column_3, and otherwise to false. If they are nodes, set {_ENDS}"
        )


def two_kinds_of_node(file: TableFile, columns: EdgeColumns) -> str | None:
    """Why the sources and the targets seem to be different things."""
    leading = file.dialect.leading if file.dialect else ()
    if leading and re.match(r"%\s*bip\b", leading[0]):
        return f"{file.name} says that it is bipartite"
    if file.dialect and file.dialect.format == "Matrix Market" and len(set(leading[-1].split()[:2])) > 1:
        return f"{file.name} is not square"
    for actor, thing in ((columns.source, columns.target), (columns.target, columns.source)):
        if _ACTOR.search(actor) and not _ACTOR.search(thing) and not _PEER.search(thing):
            return f"{actor!r} and {thing!r} seem to be two kinds of node"
    return None


def _refuse_split_ids(name: str, sources: list[str], targets: list[str]) -> None:
    if all(value[:1] in ("(", "[") and value[-1:] not in (")", "]") for value in sources):
        raise InputError(
            f"{name}: ids such as {sources[0]!r} and {targets[0]!r} look like pieces of tuples or lists. "
            "Write the file with tabs, or set graph.text.delimiter"
        )


def _refuse_other_shapes(name: str, rows: FirstRows, *, is_whole: bool) -> None:
    first, second, third = list(rows.values())[:3]
    is_numeric = all(NUMBER.fullmatch(value) for values in rows.values() for value in values)
    is_edge_index = len(first) == 2 and len(rows) > 4
    if is_numeric and ((is_whole and (is_edge_index or len(first) == len(rows) > 4)) or len(rows) > 32):
        raise InputError(
            f"{name} has {len(rows)} columns of numbers, and looks like a matrix. Write one edge on each row: "
            f"edge_index.T, or np.argwhere(adjacency). If it is an edge list, set {_ENDS}"
        )
    names_nodes = {value for value in third if value} & set(first)
    is_relation = not set(second) & set(first) and not any(map(NUMBER.fullmatch, second))
    if names_nodes and is_relation and len(set(second)) < len(set(third)):
        raise InputError(
            f"{name}: column_2 holds relations such as {second[0]!r}, and column_3 holds nodes. "
            "Set graph.columns.target to column_3, or to column_2 if that is meant"
        )


def _odd_first_row(file: TableFile, sources: list[str], targets: list[str], *, is_whole: bool) -> Iterator[str]:
    first, rest = (sources[0], targets[0]), {*sources[1:], *targets[1:]}
    if len(sources) < 4 or not all(value.isdecimal() for value in first):
        return
    nodes, edges = map(int, first)
    if is_whole:
        is_counts = edges == len(sources) - 1 and nodes >= len(rest) and not rest >= {*first}
    else:  # the number of rows is an estimate
        is_counts = file.rows / 2 < edges < 2 * file.rows and all(int(v) <= nodes for v in rest if v.isdecimal())
    is_numbered_header = first == ("0", "1") and not rest & {*first}
    if is_counts or is_numbered_header:
        yield (
            f"{file.name}: the first row, {' '.join(first)}, looks like {'counts' if is_counts else 'a header'}, and "
            "is read as an edge. Set graph.text.skip to the number of lines above the edges, which may be 0"
        )


def _edges_taken_for_comments(file: TableFile, ids: set[str]) -> Iterator[str]:
    assert file.dialect
    for line in file.dialect.leading:
        words = re.split(r"[\s,;|]+", line.replace('"', ""))
        if re.match(r"[#%]\w", line) and not file.dialect.hints and (ids & {*words} or len(words) == len(file.types)):
            yield f"{file.name}: {line[:60]!r} is read as a comment. If it is an edge, set graph.text.comment to ''"
            return


def warnings_about_times(times: np.ndarray, name: str) -> Iterator[str]:
    """A count of seconds since 1970 has ten digits, and one of milliseconds thirteen."""
    digits = set(np.ceil(np.log10(times[times > 0])).tolist())
    if len(digits & {10, 13, 16, 19}) > 1 and not digits - {10, 13, 16, 19}:
        low, high = times[times > 0].min(), np.nanmax(times)
        yield f"graph.edges: {name!r} seems to mix units such as seconds and milliseconds ({low:.2g} and {high:.2g})"

"""Checks that a file's first rows look like an edge list. A clear mistake is an error, and a doubt is a warning."""

import re
from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np

from graphops.errors import InputError
from graphops.io.columns import EdgeColumns
from graphops.io.dialect import NUMBER
from graphops.io.settings import GraphSource
from graphops.io.tables import TableFile
from graphops.io.text import WHITESPACE

FirstRows = Mapping[str, list[str]]
_ENDS = "graph.columns.source and graph.columns.target"
# Column names that suggest a person, an item, or a second node of the same kind as the first.
_ACTOR = re.compile(r"(?i)user|customer|client|member|buyer|author|reviewer|student|patient|visitor|player|^uid")
_ITEM = re.compile(r"(?i)item|product|sku|movie|film|book|song|track|video|article|paper|course|merchant|game|^iid")
_PEER = re.compile(
    r"(?i)friend|follow|contact|refer|invit|send|recipient|receiver|peer|other|src|dst|source|target|^to|^from|mention|"
    r"parent|child|manager|related|similar|cit(ed|ing)|next|prev|neighbo|opponent|partner|also"
)
_MIN_TIMESTAMP = 1e8  # numbers from here on are taken for Unix times (1973 and later), and not for weights


def warnings_about_edges(
    file: TableFile, rows: FirstRows, columns: EdgeColumns, source: GraphSource, *, is_whole: bool
) -> Iterator[str]:
    """Check a text file's first `rows`, mainly for a file without a header whose columns were chosen by position.

    `is_whole` says that those rows are the whole table.
    """
    dialect = file.dialect
    wanted = source.columns
    if not dialect:
        return
    sources = rows[columns.source]
    targets = rows[columns.target]
    if not source.text.delimiter:
        _refuse_split_ids(file.name, sources, targets)
    if source.directed and dialect.format == "Matrix Market" and "symmetric" in dialect.leading[0].lower():
        raise InputError(f"{file.name} is symmetric, and holds each edge in one direction only. Unset graph.directed")
    if source.text.comment is None and dialect.comment:
        yield from _edges_taken_for_comments(file, {*sources, *targets})
    if columns.source != "column_1" or dialect.hints:
        return
    others = {name: values for name, values in rows.items() if name not in columns.names}
    if not (wanted.source or wanted.target) and others:
        _refuse_other_shapes(file.name, rows, is_whole=is_whole)
        counts_rows = sources in ([str(i + start) for i in range(len(sources))] for start in (0, 1))
        if len(sources) > 2 and counts_rows and {*others.get("column_3", ())} & {*targets}:
            raise InputError(f"{file.name}: column_1 counts the rows, so it may not hold node ids. Set {_ENDS}")
    if source.text.header is None and source.text.skip is None:
        _refuse_odd_first_row(file, sources, targets, is_whole=is_whole)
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
    if wanted.weight is None and len(set(numbers)) > 1 and len(numbers) == len(third) and min(numbers) < _MIN_TIMESTAMP:
        yield (
            f"{file.name}: column_3 holds numbers, and is not read. If they are weights, set graph.columns.weight to "
            f"column_3, and otherwise to false. If they are nodes, set {_ENDS}"
        )


def refuse_two_kinds_of_node(file: TableFile, columns: EdgeColumns, *, has_node_table: bool) -> None:
    """Refuse a graph that seems to be bipartite. It is called only if some id is both a source and a target."""
    if reason := _two_kinds_of_node(file, columns, has_node_table=has_node_table):
        raise InputError(
            f"{reason}, and they share ids. Keep them apart with graph.id_spaces, such as "
            "{source: user, target: item}. If they are one kind, give both the same space"
        )


def _two_kinds_of_node(file: TableFile, columns: EdgeColumns, *, has_node_table: bool) -> str | None:
    """Return the reason why sources and targets seem to be different kinds of node, or None if there is none."""
    leading = file.dialect.leading if file.dialect else ()
    if leading and re.match(r"%\s*bip\b", leading[0]):
        return f"{file.name} says that it is bipartite"
    if file.dialect and file.dialect.format == "Matrix Market" and len(set(leading[-1].split()[:2])) > 1:
        return f"{file.name} is not square"
    for first, second in permutations((columns.source, columns.target)):
        is_actor = _ACTOR.search(first) and not _ACTOR.search(second) and not _PEER.search(second)
        is_item = _ITEM.search(first) and not _ITEM.search(second) and not _PEER.search(second)
        # A single node table suggests one kind of node, unless both names say otherwise.
        if (is_actor and _ITEM.search(second)) or ((is_actor or is_item) and not has_node_table):
            return f"{first!r} and {second!r} seem to be two kinds of node"
    return None


def _refuse_split_ids(name: str, sources: list[str], targets: list[str]) -> None:
    """Refuse ids such as "(1" and "2)", which are tuples that were split at the delimiter."""
    if all(value[:1] in ("(", "[") and value[-1:] not in (")", "]") for value in sources):
        raise InputError(
            f"{name}: ids such as {sources[0]!r} and {targets[0]!r} look like pieces of tuples or lists. "
            "Write the file with tabs, or set graph.text.delimiter"
        )


def _refuse_other_shapes(name: str, rows: FirstRows, *, is_whole: bool) -> None:
    """Refuse a file that looks like a matrix, or like (subject, relation, object) triples."""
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


def _refuse_odd_first_row(file: TableFile, sources: list[str], targets: list[str], *, is_whole: bool) -> None:
    """Refuse a first row that looks like the counts of nodes and edges, or like a header of column numbers."""
    first = (sources[0], targets[0])
    rest = {*sources[1:], *targets[1:]}
    if len(sources) < 4 or not all(value.isdecimal() for value in first):
        return
    nodes, edges = map(int, first)
    if is_whole:
        is_counts = edges == len(sources) - 1 and nodes >= len(rest) and not rest >= {*first}
    else:  # the number of rows is an estimate
        is_counts = file.rows / 2 < edges < 2 * file.rows and all(int(v) <= nodes for v in rest if v.isdecimal())
    is_numbered_header = first == ("0", "1") and not rest & {*first}
    if is_counts or is_numbered_header:
        raise InputError(
            f"{file.name}: the first row, {' '.join(first)}, looks like {'counts' if is_counts else 'a header'}, but "
            "could be an edge. Set graph.text.skip to the number of lines above the edges, which may be 0"
        )


def _edges_taken_for_comments(file: TableFile, ids: set[str]) -> Iterator[str]:
    """Warn of a leading comment line that may be an edge whose source starts with # or %."""
    assert file.dialect
    for line in file.dialect.leading:
        words = re.split(r"[\s,;|]+", line.replace('"', ""))
        if re.match(r"[#%]\w", line) and not file.dialect.hints and (ids & {*words} or len(words) == len(file.types)):
            yield f"{file.name}: {line[:60]!r} is read as a comment. If it is an edge, set graph.text.comment to ''"
            return


def refuse_mixed_units(times: np.ndarray, name: str) -> None:
    """Refuse Unix times in mixed units, as told by their digits: 10 for seconds, 13 for milliseconds, and so on."""
    digits = set(np.ceil(np.log10(times[times > 0])).tolist())
    if len(digits & {10, 13, 16, 19}) > 1 and not digits - {10, 13, 16, 19}:
        low = times[times > 0].min()
        high = np.nanmax(times)
        raise InputError(
            f"{name!r} mixes units such as seconds and milliseconds ({low:.2g} and {high:.2g}). Convert it to one unit"
        )

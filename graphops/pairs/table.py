"""The user's table of pairs: inspecting it, reading it in pieces, and putting each piece's scores beside its rows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.edge_types import TypeGroups
from graphops.errors import InputError
from graphops.hashing import CANONICAL_INTEGER, node_keys
from graphops.io.columns import EdgeColumns, choose_edge_columns, name_recogniser, require_columns
from graphops.io.discovery import find_files
from graphops.io.edge_types import type_names
from graphops.io.ids import plain
from graphops.io.inputs import EdgeTable, GraphInputs, first_batches, has_rows, id_types_of
from graphops.io.kinds import decide, read_scalars
from graphops.io.settings import SPACES_BY_TYPE, Columns, GraphSource, Paths
from graphops.io.tables import Batch, Span, TableFile, group_spans, inspect_files, read_span, with_columns_of
from graphops.pairs.log import PairEvents
from graphops.pairs.types import groups_of
from graphops.partition.scan import end_ids
from graphops.partition.stored import StoredGraph
from graphops.partition.tally import Tally
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, run_units, units_for
from graphops.runtime.workspace import Workspace

PAIRS = "pairs"  # the job key, and the folder of the output
SCORE = "score"
FALLBACK = "fallback"
NO_ID = np.uint64(0)  # the key of a missing id; a real id has it with a probability of 2⁻⁶⁴
PIECE_ROWS = 1 << 19  # a judgement: a piece's scores take much longer than opening the snapshot does
_BATCH_ROWS = 1 << 16
_PIECE_BYTES = 48 << 20
_INSPECTED_ROWS = 4096
_TIME_NAMES = ("time", "ts", "timestamp", "date", "datetime")
# The types that a text file's column is given, each if all its cells match. "007" matches neither, and stays text.
_NUMBER_FORMS = {"int64": CANONICAL_INTEGER, "double": r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?$"}


def inspect_pairs(paths: Paths, graph: GraphInputs, notes: list[str]) -> EdgeTable:
    """Find the table's files, and choose its columns by the names of the edges' columns."""
    if not (edges := graph.edges):
        raise InputError("pairs are scored by the graph's edges, so graph.edges is required")
    source = replace(graph.source, partitions={})
    is_known = name_recogniser(source.columns)
    found = find_files(paths, PAIRS, source, notes)
    files = inspect_files(found, source.text, lambda name: name in edges.columns.names or is_known(name))
    if not has_rows(files):
        raise InputError(f"{PAIRS}: {files[0].name} has no rows, so there is nothing to score")
    files = [file for file in files if file.rows]
    columns = _choose_columns(files[0], edges, source)
    require_columns(files, columns.names)
    files = with_columns_of(files, {name: kind for file in files for name, kind in file.types.items()})
    if time := columns.time:
        batches = first_batches(PAIRS, files, [time], (), _INSPECTED_ROWS)
        columns = replace(columns, time_form=decide(time, batches, source.text, "time").form)
    table = EdgeTable(PAIRS, tuple(files), id_types_of(files, [columns.source, columns.target]), columns)
    _check_times(table, edges)
    when = f"time = {time!r}" if time else "no time, so each sees all the edges"
    notes.append(f"{PAIRS}: {files[0].name}: source = {columns.source!r}; target = {columns.target!r}; {when}")
    notes += [
        f"{PAIRS}: its own column {name!r} is written as {renamed!r}"
        for name, renamed in _output_names(table).items()
        if name != renamed
    ]
    return table


def _choose_columns(file: TableFile, edges: EdgeTable, source: GraphSource) -> EdgeColumns:
    """Choose the source and target columns by their names in the edge table, or else by well-known names."""
    edge_columns = edges.columns
    ends = file.column(edge_columns.source), file.column(edge_columns.target)
    if not all(ends):
        try:
            recognised = choose_edge_columns(file, Columns(weight=False), source.id_spaces)
        except InputError:
            raise InputError(
                f"{PAIRS}: {file.name} needs the edges' columns {edge_columns.source!r} and {edge_columns.target!r}. "
                f"Its columns are {', '.join(map(repr, file.types))}"
            ) from None
        ends = recognised.source, recognised.target
    assert ends[0] and ends[1]
    node_types = edge_columns.node_types if source.id_spaces == SPACES_BY_TYPE else ()
    time, edge_type = (file.column(name) if name else None for name in (edge_columns.time, edge_columns.type))
    return EdgeColumns(ends[0], ends[1], None, time, node_types=node_types, type=edge_type)


def _check_times(pairs: EdgeTable, edges: EdgeTable) -> None:
    """Refuse times that cannot be compared with the edges', and times that would be ignored and so see later edges."""
    file = pairs.files[0]

    def is_dated(table: EdgeTable) -> bool:
        first = table.files[0]
        name = first.column(table.columns.time or "") or ""
        return bool(table.columns.time_form) or pa.types.is_temporal(first.types[name])

    if (time := pairs.columns.time) and not pa.types.is_null(file.types[time]):
        if is_dated(pairs) != is_dated(edges):
            kinds = ["dates" if is_dated(table) else "plain numbers" for table in (pairs, edges)]
            raise InputError(f"{PAIRS}: the times in {time!r} are {kinds[0]}, and the edges' are {kinds[1]}")
        return
    for name, kind in file.types.items():
        is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or name.casefold() in _TIME_NAMES
        if not is_time or name in (*pairs.columns.names, *file.found.partition):
            continue
        if edges.columns.time and not time:
            raise InputError(
                f"{PAIRS}: {name!r} looks like a time, but the edges' time is {edges.columns.time!r}. "
                "Rename it so that each pair sees only the edges before it, or drop it so that each sees them all"
            )
        if not edges.columns.time and edges.files[0].column(name):
            raise InputError(
                f"{PAIRS}: the pairs and the edges both have {name!r}. Set graph.columns.time to it so that each pair "
                "sees only the edges before it, or drop it from the pairs so that each sees them all"
            )


def _output_names(table: EdgeTable) -> dict[str, str]:
    """Return the columns that the output keeps, each with its name there. An unnamed pandas index is left out."""
    file = table.files[0]
    kept = [name for name in file.types if not (name in file.index_columns and name.startswith(("__", "Unnamed")))]
    names = {}
    for name in kept:
        renamed = name
        while renamed.casefold() in (SCORE, FALLBACK) or (renamed != name and renamed in kept):
            renamed = f"given_{renamed}"
        names[name] = renamed
    return names


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of the table."""

    ref: BundleRef
    number: int

    def pairs(self) -> PairEvents:
        """Return the keys of the ends, and the times. A pair without a time has an infinite one."""
        return PairEvents(**Bundle(self.ref).arrays(f"{self.number}/pairs/"))

    def distinct_times(self) -> np.ndarray:
        return Bundle(self.ref, cache=True).array(f"{self.number}/distinct times")

    def with_scores(self, scored: Sequence[BundleRef], types: Mapping[str, pa.DataType]) -> pa.Table:
        """Return the user's rows, with the scores from the bundles of all periods."""
        rows = Bundle(self.ref).table(f"{self.number}/rows")
        rows = pa.table({name: rows[name].cast(types.get(name, rows[name].type)) for name in rows.column_names})
        scores = np.full(len(rows), np.nan, np.float32)
        is_fallback = np.ones(len(rows), bool)
        for arrays in filter(None, (Bundle(ref).arrays() for ref in scored)):
            scores[arrays["rows"]] = arrays["scores"]
            is_fallback[arrays["rows"]] = arrays["is_fallback"]
        return rows.append_column(SCORE, pa.array(scores)).append_column(FALLBACK, pa.array(is_fallback))


@dataclass(frozen=True)
class ScannedPairs:
    """The pieces of the table, in the order of its rows."""

    key: str  # identifies the content
    pieces: tuple[Piece, ...]
    rows: int
    has_types: bool  # whether its pairs ask about types of edge
    types: dict[str, pa.DataType]  # the types of the output's columns, to which the pieces are cast


class _Scanned(TypedDict):
    pieces: list[int]  # the number of rows in each piece
    forms: dict[str, list[str]]  # for each column of a text file, those of `_NUMBER_FORMS` that all its cells have


def scan_pairs(workspace: Workspace, table: EdgeTable, inputs: GraphInputs, graph: StoredGraph) -> Plan[ScannedPairs]:
    """Read the table into pieces. The ids of a text file take the type of the graph's ids if they can."""
    assert inputs.edges
    source = inputs.source
    # Without a column for it, a type follows from the types of the two nodes, if that is so for the edges too.
    has_types = bool(table.columns.type or (table.columns.node_types and not inputs.edges.columns.type))
    edge_types = graph.types if has_types else None
    folder = workspace.folder("pairs-table", table.fingerprints(), table.columns, source, edge_types)
    tasks = group_spans(table.files, PIECE_ROWS, cut_text=False)
    rows = math.ceil(table.rows / len(tasks))
    pieces = math.ceil(rows / PIECE_ROWS)
    expected = _Scanned(pieces=[rows // pieces] * pieces, forms={})
    scanning = (partial(_scan, spans=spans, table=table, source=source, types=edge_types) for spans in tasks)
    disk = rows * (24 + row_bytes(table))
    scanned = yield from run_units(units_for(folder, "scan", scanning, disk=disk, expected=expected))
    names = _output_names(table)
    schemas = [
        pa.schema((names[name], file.types[file.column(name) or name]) for name in names) for file in table.files
    ]
    try:
        types = {field.name: field.type for field in pa.unify_schemas(schemas, promote_options="permissive")}
    except pa.ArrowException as error:
        raise InputError(f"{PAIRS}: its files give a column different types. {error}") from None
    for name in scanned[0].info["forms"]:
        forms = [form for form in _NUMBER_FORMS if all(form in each.info["forms"][name] for each in scanned)]
        if name in (table.columns.source, table.columns.target):
            forms = [form for form in forms if form == "int64" and pa.types.is_integer(graph.id_type)]
        types[names[name]] = pa.type_for_alias(forms[0] if forms else "string")
    all_pieces = [Piece(each.ref, number) for each in scanned for number in range(len(each.info["pieces"]))]
    return ScannedPairs(
        folder.name, tuple(all_pieces), sum(sum(each.info["pieces"]) for each in scanned), has_types, types
    )


def row_bytes(table: EdgeTable) -> int:
    """Estimate the bytes of one of the table's rows."""
    return max(8 * len(table.files[0].types), sum(file.found.size for file in table.files) // table.rows)


def _scan(
    writer: BundleWriter, spans: Sequence[Span], table: EdgeTable, source: GraphSource, types: TypeGroups | None
) -> _Scanned:
    """Store the rows of some spans in pieces, and note which columns of a text file hold only numbers."""
    names = _output_names(table)
    ends = table.columns.names[:2]
    forms = {name: list(_NUMBER_FORMS) for name in names if table.files[0].dialect}
    sizes: list[int] = []
    buffered: list[tuple[pa.Table, PairEvents]] = []

    def write_piece() -> None:
        pairs = PairEvents.join([pairs for _, pairs in buffered])
        rows = pa.concat_tables([rows for rows, _ in buffered], promote_options="permissive")
        writer.add(f"{len(sizes)}/rows", rows.rename_columns(list(names.values())))
        for name, values in pairs._asdict().items():
            writer.add(f"{len(sizes)}/pairs/{name}", values)
        writer.add(f"{len(sizes)}/distinct times", np.unique(pairs.times))
        sizes.append(len(rows))
        buffered.clear()

    for batch in (batch for span in spans for batch in read_span(span, list(names), ends, _BATCH_ROWS, Counter())):
        rows = batch.table
        if forms:
            rows = pa.table({name: _empty_as_null(rows[name]) for name in names})
            forms = {name: [form for form in forms[name] if _has_form(rows[name], form)] for name in names}
        buffered.append((rows, _read_pairs(batch, table.columns, source, types)))
        if (
            sum(len(each) for each, _ in buffered) >= PIECE_ROWS
            or sum(each.nbytes for each, _ in buffered) >= _PIECE_BYTES
        ):
            write_piece()
    if buffered:
        write_piece()
    return _Scanned(pieces=sizes, forms=forms)


def _empty_as_null(cells: pa.ChunkedArray) -> pa.Array:
    text = plain(cells).cast(pa.string())
    return pc.if_else(pc.equal(text, ""), None, text)


def _has_form(cells: pa.ChunkedArray, form: str) -> bool:
    fits = pc.match_substring_regex(cells, _NUMBER_FORMS[form])
    if form == "int64":
        fits = pc.and_(fits, pc.less(pc.utf8_length(cells), 19))  # up to 18 characters always fit in an int64
    return not plain(fits).false_count


def _read_pairs(batch: Batch, columns: EdgeColumns, source: GraphSource, types: TypeGroups | None) -> PairEvents:
    keys = []
    for ids in end_ids(batch, columns, source, Tally()):
        end = np.full(len(ids), NO_ID)
        end[ids.is_valid().to_numpy(zero_copy_only=False)] = node_keys(ids.drop_null())
        keys.append(end)
    times = np.full(len(batch.table), np.inf)
    if columns.time:
        given = read_scalars(batch, columns.time, "time", columns.time_form).astype(np.float64)
        times = np.where(np.isnan(given), np.inf, given.clip(np.finfo(np.float64).min))
    names = None if types is None else type_names(batch, columns, source)
    return PairEvents(keys[0], keys[1], times, groups_of(names, types or TypeGroups(), len(times)))

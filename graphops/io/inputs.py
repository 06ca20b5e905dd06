"""Inspecting a graph's files from their metadata and first rows, which takes seconds, before any expensive work."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypedDict

import pyarrow as pa

from graphops.edge_types import EdgeType, TypeGroups
from graphops.errors import InputError
from graphops.io import ogb
from graphops.io.columns import (
    EdgeColumns,
    NodeColumns,
    choose_edge_columns,
    choose_node_columns,
    likely_node_type_columns,
    likely_type_column,
    name_recogniser,
    require_columns,
    with_segments,
    without_missing_labels,
)
from graphops.io.discovery import find_files
from graphops.io.edge_types import count_types, id_with_two_types
from graphops.io.features import Features, could_be_feature
from graphops.io.first_rows import describe_kinds, first_features, saved_encoding_for
from graphops.io.ids import IdKind, canonical_ids, id_kind, is_short, value_type
from graphops.io.kinds import decide, read_scalars
from graphops.io.labels import Target, choose_target, read_labels, summarise_labels
from graphops.io.pruning import mark_later_row_groups
from graphops.io.settings import ROW_NUMBER, Columns, GraphSource, Paths
from graphops.io.tables import Batch, Span, TableFile, inspect_files, read_span
from graphops.io.warnings import refuse_mixed_units, warnings_about_edges
from graphops.settings import MAX_CLASSES, MAX_NODES, EmbeddingColumns

_INSPECTED_ROWS = 4096  # the first rows that are read to check a table; a judgement
_ROWS_FOR_NODE_TYPES = 1 << 18  # the rows that are searched for an id with two types; a judgement
_FILES_FOR_NODE_TYPES = 16  # the most files that they come from, since a table is often split by type; a judgement


class Fingerprint(TypedDict):
    """What identifies the content of one input file, so that a change to it can be detected."""

    path: str
    bytes: int
    fingerprint: str


@dataclass(frozen=True)
class Table:
    """One input table, as a set of files with the same columns."""

    key: str  # the job key that named the files, for messages
    files: tuple[TableFile, ...]
    id_types: tuple[pa.DataType, ...]  # the declared types of its id columns; a text file declares none

    @property
    def rows(self) -> int:
        """The number of rows to read, which is an estimate for text files."""
        return sum(file.rows_to_read for file in self.files)

    @property
    def id_kinds(self) -> set[IdKind]:
        return {id_kind(kind, self.key) for kind in self.id_types}

    def fingerprints(self) -> list[Fingerprint]:
        return [
            {
                "path": file.name,
                "bytes": file.found.size,
                "fingerprint": file.fingerprint + (file.found.lake.digest if file.found.lake else ""),
            }
            for main in self.files
            for file in (main, *main.companions)
        ]


@dataclass(frozen=True)
class EdgeTable(Table):
    """An inspected edge table, with the roles of its columns."""

    columns: EdgeColumns
    first_rows: tuple[str, ...] = ()  # its first edges as they were parsed, for `graphops plan`
    warnings: tuple[str, ...] = ()
    first_types: dict[EdgeType, int] = field(default_factory=dict, hash=False)  # the types in the first rows, counted


@dataclass(frozen=True)
class NodeTable(Table):
    """An inspected table of nodes or of outside vectors, with the roles of its columns."""

    columns: NodeColumns
    features: Features
    target: Target | None  # the kind of label, judging by the first rows
    warnings: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return self.features.width


@dataclass(frozen=True)
class GraphInputs:
    """The inspected tables of a graph, and the settings for reading them."""

    source: GraphSource
    edges: EdgeTable | None
    nodes: NodeTable | None
    notes: tuple[str, ...]  # the choices that were made automatically, for the user to check
    id_bytes: float = 8  # the mean size of a stored id, judging by the first rows
    has_short_ids: bool = False  # whether the first rows' ids are all integers from 0 to 2³² − 1
    # Whether it is part of a larger graph. It may then have no usable edge, or none that joins its listed nodes.
    is_fragment: bool = False
    saved_types: TypeGroups | None = None  # a recipe's groups of edge types, which are used in place of new ones

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.nodes, self.edges) if table]

    def without_features(self, names: Sequence[str]) -> "GraphInputs":
        assert self.nodes
        features = tuple(column for column in self.nodes.features.columns if column.name not in names)
        columns = replace(self.nodes.columns, features=tuple(column.name for column in features))
        kept = replace(self.nodes.features, columns=features) if features else Features()
        return replace(self, nodes=replace(self.nodes, columns=columns, features=kept))

    def identity(self) -> Any:
        """Return a value to hash that changes whenever the files or the settings could give another graph."""
        features = self.nodes.features if self.nodes else None
        segments = self.nodes.columns.segments if self.nodes else ()
        fingerprints = [table.fingerprints() for table in self.tables]
        return replace(self.source, edges=None, nodes=None), features, segments, fingerprints, bool(self.saved_types)


def inspect_graph(
    source: GraphSource,
    encoding: Features | None = None,
    *,
    labels_optional: bool = False,
    segments: Sequence[str] = (),
    saved_types: TypeGroups | None = None,
) -> GraphInputs:
    """Find a graph's files, choose the roles of their columns, and check their first rows.

    With an `encoding`, the features are read as an earlier run read them. With `labels_optional`, the label and split
    columns may be missing. `saved_types` are given whenever there is a recipe. Without them, columns of node types may
    be detected, and the result's `source` then states them.
    """
    if not source.edges and not source.nodes:
        raise InputError("graph.edges is required: give --edges PATH, or a job file that sets it")
    notes: list[str] = []
    known = name_recogniser(source.columns)
    wanted = source.columns
    edges = None
    nodes = None
    edge_files = find_files(source.edges, "graph.edges", source, notes) if source.edges else []
    node_files = find_files(source.nodes, "graph.nodes", source, notes) if source.nodes else []
    partitioned = {
        name for file in edge_files + node_files for name in (*file.partition, *(file.lake.wanted if file.lake else ()))
    }
    for name in source.partitions.keys() - partitioned:
        raise InputError(f"graph.partitions.{name}: the graph's files have no folders named {name}=…")
    if ogb.is_ogb(node_files or edge_files):
        files = ogb.ogb_nodes(node_files or edge_files)
        wanted = replace(wanted, id=ROW_NUMBER)
    else:
        files = inspect_files(node_files, source.text, known)
    if edge_files:
        found = ogb.ogb_edges(edge_files) if ogb.is_ogb(edge_files) else inspect_files(edge_files, source.text, known)
        if saved_types is None:
            source = _with_found_node_types(source, with_rows("graph.edges", found), files, notes)
        edges = _edge_table("graph.edges", found, source, notes)
    elif source.columns.type and saved_types is None:
        raise InputError("graph.columns.type is a column of the edge table, so graph.edges is required")
    if files and labels_optional:
        wanted = without_missing_labels(next((file for file in files if file.rows), files[0]), wanted)
    if files:
        nodes = _node_table("graph.nodes", files, wanted, source, notes, encoding, segments)
    elif segments:
        raise InputError("segments are columns of the node table, so graph.nodes is required")
    elif named := [name for name in ("label", "features", "split") if getattr(wanted, name)]:
        notes.append(f"graph.columns.{named[0]} is not used, since there is no graph.nodes")
    if encoding and not nodes:
        raise InputError(f"the recipe needs the feature column {encoding.columns[0].name!r}; give --nodes")
    return _inspect_ids(GraphInputs(source, edges, nodes, tuple(notes), saved_types=saved_types))


def _with_found_node_types(
    source: GraphSource, edge_files: Sequence[TableFile], node_files: Sequence[TableFile], notes: list[str]
) -> GraphSource:
    """Return the settings with `source_type` and `target_type` stated, if such columns give one id two types.

    Only a sample is searched. The partition refuses such an id if it turns up later.
    """
    columns = choose_edge_columns(edge_files[0], source.columns, source.id_spaces)
    if not columns.node_types or source.id_spaces or source.is_relational:
        return source
    if not all(likely_node_type_columns(file) for file in node_files if file.rows):
        return source
    require_columns(edge_files, columns.names)
    ends = [columns.source, columns.target]
    names = list(dict.fromkeys([*ends, *columns.node_types]))
    sampled = edge_files[:: -(-len(edge_files) // _FILES_FOR_NODE_TYPES)]
    readers = (read_span(Span(file), names, ends, _ROWS_FOR_NODE_TYPES // len(sampled), Counter()) for file in sampled)
    if (example := id_with_two_types([batch for each in readers for batch in islice(each, 1)], columns)) is None:
        return source
    source_type, target_type = columns.node_types
    notes.append(
        f"graph.edges: the id {example!r} has several types in {source_type!r} and {target_type!r}, so each type has "
        "its own ids. If equal ids are one node, set graph.columns.source_type and graph.columns.target_type to false"
    )
    return replace(source, columns=replace(source.columns, source_type=source_type, target_type=target_type))


def inspect_embeddings(
    name: str, paths: Paths, columns: EmbeddingColumns, source: GraphSource, notes: list[str]
) -> NodeTable:
    """Inspect the table of outside vectors of the candidate `name`."""
    key = f"candidate {name!r}"
    wanted = Columns(id=columns.id, features=columns.embedding, label=False)
    files = inspect_files(find_files(paths, key, source, notes), source.text, name_recogniser(wanted))
    return _node_table(key, files, wanted, source, notes)


def inspect_test_edges(paths: Paths, graph: GraphInputs, notes: list[str]) -> GraphInputs:
    """Inspect a table of test edges. Its ends are swapped, so that a query's adjacency row holds its test edges."""
    key = "retrieval.test"
    source = graph.source
    ends = {name: getattr(source.columns, name) for name in ("source", "target", "source_type", "target_type")}
    plain = Columns(**ends, weight=False, type=False)
    spaces = source.id_spaces
    source = GraphSource(paths, directed=True, columns=plain, text=source.text, id_spaces=spaces)
    files = inspect_files(find_files(paths, key, source, notes), source.text, name_recogniser(plain))
    table = _edge_table(key, files, source, notes)
    columns = EdgeColumns(table.columns.target, table.columns.source, None, node_types=table.columns.node_types[::-1])
    swapped = replace(table, columns=columns)
    spaces = spaces and replace(spaces, source=spaces.target, target=spaces.source)
    return GraphInputs(replace(source, id_spaces=spaces), swapped, None, ())


def require_matching_ids(kinds: set[IdKind], not_integer: str | None) -> None:
    """Refuse to mix integer ids with strings that are not integers. `not_integer` says where one was seen."""
    if not_integer and "integer" in kinds:
        raise InputError(
            f"{not_integer}, but other ids are stored as integers, and text matches an integer only in its "
            "plain spelling. Store all ids in one type"
        )


def _no_rows_error(key: str, files: Sequence[TableFile]) -> InputError:
    return InputError(f"{key}: {files[0].name} has no rows with an id, so the graph is empty")


def has_rows(files: Sequence[TableFile]) -> bool:
    """Return whether any file has a row. A text file is read, since its row count is only an estimate."""
    spans = ((Span(file), list(file.types)[:1]) for file in files if file.rows)
    return any(not span.file.dialect or any(read_span(span, first, (), 1, Counter())) for span, first in spans)


def with_rows(key: str, files: Sequence[TableFile]) -> tuple[TableFile, ...]:
    """Return the files that have rows, refusing a table with none. Empty files may have any schema."""
    if not (kept := tuple(file for file in files if file.rows)):
        raise _no_rows_error(key, files)
    return kept


def id_types_of(files: Sequence[TableFile], columns: Sequence[str]) -> tuple[pa.DataType, ...]:
    """Return the distinct types that the files declare for these id columns, refusing any that is not an id's."""
    types: dict[pa.DataType, None] = {}
    for file in files:
        for column in columns:
            spelled = file.column(column) or column
            if spelled == ROW_NUMBER:
                types[pa.int64()] = None
            elif not file.dialect and spelled not in file.found.partition:
                id_kind(file.types[spelled], f"{file.name}, column {spelled!r},")
                types[value_type(file.types[spelled])] = None
    return tuple(types)


def _note_choices(key: str, files: Sequence[TableFile], roles: dict[str, Any], notes: list[str]) -> None:
    """Add notes on the table's format, and on the role that each column was given."""

    def abbreviated(names: str | Sequence[str]) -> str:
        if isinstance(names, str):
            return repr(names)
        return ", ".join(map(repr, names)) if len(names) < 5 else f"{names[0]!r} … {names[-1]!r} ({len(names)} columns)"

    first = files[0]
    rows = f"{'about ' * bool(first.dialect)}{sum(file.rows for file in files):,} rows"
    form = first.dialect.describe() if first.dialect else "Parquet"
    notes.append(f"{key}: {first.name}{f' and {len(files) - 1} more' * (len(files) > 1)}: {rows}, {form}")
    used = {name for names in roles.values() if names for name in ([names] if isinstance(names, str) else names)}
    unused = [name for name in first.types if name not in used and name not in first.index_columns]
    chosen = [f"{role} = {abbreviated(names)}" for role, names in (roles | {"not used": unused}).items() if names]
    notes.append(f"{key}: {'; '.join(chosen)}")


def _edge_table(key: str, files: Sequence[TableFile], source: GraphSource, notes: list[str]) -> EdgeTable:
    """Choose the columns of an edge table, and check that its first rows look like edges."""
    files = with_rows(key, files)
    columns = choose_edge_columns(files[0], source.columns, source.id_spaces)
    require_columns(files, columns.names)
    if not columns.weight and source.columns.weight is None:
        for file in (file for file in files if file.column("weight")):
            raise InputError(f"{file.name} has weights and {files[0].name} has none. Set graph.columns.weight to false")
    _note_choices(key, files, vars(columns), notes)
    if source.columns.type is None and not source.is_relational and (likely := likely_type_column(files[0])):
        notes.append(f"{key}: if {likely!r} holds the edges' types, name it in graph.columns.type")
    id_types = id_types_of(files, [columns.source, columns.target])
    for kind in filter(pa.types.is_temporal, id_types):  # a date can be a table's key, but here it is likely a time
        raise InputError(
            f"{key} has ends of type {kind}; ids must be integers or strings. "
            "Set graph.columns.source and graph.columns.target"
        )
    is_positional = files[0].dialect and columns.source == "column_1" and len({len(file.types) for file in files}) == 1
    names = list(dict.fromkeys([*list(files[0].types)[:64] * bool(is_positional), *columns.names]))
    batch = next(first_batches(key, files, names, columns.names[:2], _INSPECTED_ROWS))
    rows = {
        name: ["" if value is None else str(value) for value in batch.table[name].to_pylist()]
        for name in names
        if name != columns.time and name not in batch.file.found.partition.keys() - set(columns.names)
    }
    is_whole = len(files) == 1 and len(batch.table) < _INSPECTED_ROWS
    warnings = tuple(warnings_about_edges(batch.file, rows, columns, source, is_whole=is_whole))
    first_rows = tuple(
        f"{rows[columns.source][i]!r} to {rows[columns.target][i]!r}"
        + (f", weight {rows[columns.weight][i]}" if columns.weight else "")
        for i in range(min(3, len(batch.table)))
    )
    if time := columns.time:
        batches = first_batches(key, files, [time], (), _INSPECTED_ROWS)
        columns = replace(columns, time_form=decide(time, batches, source.text, "time").form)
        refuse_mixed_units(read_scalars(batch, time, "time", columns.time_form), time)
        if source.as_of is not None:
            files = mark_later_row_groups(files, time, columns.time_form, source.as_of)
    return EdgeTable(key, files, id_types, columns, first_rows, warnings, count_types(batch, columns, source))


def _node_table(
    key: str,
    files: Sequence[TableFile],
    wanted: Columns,
    source: GraphSource,
    notes: list[str],
    kept: Features | None = None,
    segments: Sequence[str] = (),
) -> NodeTable:
    """Choose the columns of a node table, and infer the kinds of its features and label from the first rows."""
    files = with_rows(key, files)
    columns = choose_node_columns(files[0], wanted, source.id_spaces, outside=key != "graph.nodes")
    warnings = [f"{name!r} is the label, so it is no feature" for name in columns.label if name in columns.features]
    warnings += [
        f"{file.name} holds the id {row[0]!r} in a last row that sums up the others, so that row is skipped"
        for file in files
        for row in (file.dialect.totals if file.dialect else ())
    ]
    columns = replace(columns, features=tuple(name for name in columns.features if name not in columns.label))
    columns = with_segments(files[0], columns, segments)
    require_columns(files, columns.names)
    if columns.id == ROW_NUMBER and len(files) > 1:
        raise InputError(f"{key}: row numbers can be ids only for a single file, and there are {len(files)}")
    if sum(file.rows for file in files if not file.dialect) > MAX_NODES:
        raise InputError(f"{key} has more than {MAX_NODES:,} rows, the limit")
    _note_choices(key, files, vars(columns), notes)
    read = partial(first_batches, key, files)
    features = saved_encoding_for(files[0], columns.features, read, source.text, kept, key) if kept else Features()
    if columns.features and not kept:
        features = first_features(
            files[0],
            columns.features,
            read,
            source.text,
            wanted.kinds,
            numeric_only=key != "graph.nodes",
            text_model=source.text_model,
        )
        notes += [f"{key}: {line}" for line in describe_kinds(files[0], features)]
    if wanted.features == "*":
        unusable = [
            name for name, kind in files[0].types.items() if not could_be_feature(kind) and name not in columns.names
        ]
        warnings += [
            f"{name!r} is left out: its type, {files[0].types[name]}, is no feature"
            for name in unusable
            if name not in wanted.kinds
        ]
    target = Target("multilabel", len(columns.label)) if columns.label else None
    if len(columns.label) == 1:
        batch = next(first_batches(key, files, columns.label, (), 4 * MAX_CLASSES))
        summary = summarise_labels(read_labels(batch, columns.label, source), untyped=bool(batch.file.dialect))
        complete = len(batch.table) >= files[0].rows and len(files) == 1
        target = choose_target(summary, source, batch.where(columns.label[0]), complete=complete) or target
    return NodeTable(key, files, id_types_of(files, [columns.id]), columns, features, target, tuple(warnings))


def first_batches(
    key: str, files: Sequence[TableFile], columns: Sequence[str], ids: Sequence[str], rows: int
) -> Iterator[Batch]:
    """Yield batches from the start of the table, raising an error if it has no rows."""

    def read(file: TableFile) -> Iterator[Batch]:
        # Another column is read too, so that an empty cell is not mistaken for a blank line.
        extra = list(file.types)[:1] if file.dialect and not ids else []
        return read_span(Span(file), list(dict.fromkeys([*columns, *extra])), ids, rows, Counter())

    batches = (batch for file in files for batch in read(file))
    if (first := next(batches, None)) is None:
        raise _no_rows_error(key, files)
    yield first
    yield from batches


def _inspect_ids(inputs: GraphInputs) -> GraphInputs:
    """Measure the ids of the first rows, and refuse mismatched types before Ray starts.

    The partition checks every row later.
    """
    kinds = {kind for table in inputs.tables for kind in table.id_kinds}
    edges = inputs.edges
    nodes = inputs.nodes
    id_bytes = 8.0
    are_short = not inputs.source.id_spaces
    for table, columns in ((edges, edges and edges.columns.names[:2]), (nodes, nodes and [nodes.columns.id])):
        if table is None or not columns:
            continue
        batch = next(first_batches(table.key, table.files, columns, columns, 4096))
        for column in columns:
            ids = canonical_ids(batch.table[column].slice(0, 4096), batch.where(column))
            id_bytes = max(id_bytes, ids.values.nbytes / len(ids.values))
            are_short &= is_short(ids.values.drop_null())
            if ids.not_integer is not None and not inputs.source.id_spaces:
                require_matching_ids(kinds, f"{batch.where(column)} holds the id {ids.not_integer!r}")
    return replace(inputs, id_bytes=id_bytes, has_short_ids=are_short)

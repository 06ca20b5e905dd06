"""Pass 1: read part of a table, and bucket its ids by shard, in pieces of bounded size.

A *span* is a range of one file, and a `Tally` counts the rows that were read, dropped or repaired. An *id space* is a
prefix, as in "user:7", that keeps equal ids of different kinds of node apart.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NotRequired, TypedDict, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.graph import NO_SPLIT, SOURCE, TARGET, TEST, TRAIN, VALID
from graphops.io.columns import EdgeColumns, NodeColumns
from graphops.io.edge_types import node_type_names, require_few_types, type_names
from graphops.io.features import (
    Features,
    FeatureSummary,
    column_words,
    merge_feature_summaries,
    missing_cells,
    read_numeric,
    summarise_features,
)
from graphops.io.ids import TEXT, canonical_ids, in_space, is_short, plain
from graphops.io.kinds import moment_of, read_moments, read_scalars
from graphops.io.labels import LabelSummary, merge_label_summaries, read_labels, summarise_labels
from graphops.io.settings import SPACES_BY_TYPE, GraphSource
from graphops.io.tables import AFTER_AS_OF, Batch, Span, read_span
from graphops.io.vectors import as_lists, numbers
from graphops.partition.grouping import by_shard, distinct_by_shard
from graphops.partition.node_types import single_types, type_codes
from graphops.partition.tally import EXAMPLES, Tally, TallyJson
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.exchange import add_outbox

SEGMENT_PREFIX = "segment: "
# The limits on a piece, in rows, bytes and feature values. They are judgements that bound a task's memory.
PIECE_ROWS = 1 << 21
_PIECE_BYTES = 64 << 20
_SHORT_ID_BYTES = 8  # with longer ids, a piece has proportionally fewer rows
_PIECE_VALUES = 1 << 24
SPLIT_CODES = {"train": TRAIN, "training": TRAIN, "true": TRAIN, "val": VALID, "valid": VALID, "validation": VALID}
SPLIT_CODES |= {"test": TEST, "false": TEST}

T = TypeVar("T", pa.Array, pa.ChunkedArray)


class Scanned(TypedDict):
    """The summary of a unit that scanned part of a table."""

    outboxes: list[int]  # one for each piece
    tally: TallyJson
    type_names: NotRequired[list[str]]  # the distinct names of its edges' types
    has_negative: NotRequired[bool]  # whether any of its edges has a negative weight
    labels: NotRequired[LabelSummary]
    features: NotRequired[list[FeatureSummary]]  # at most one
    rows: NotRequired[int]  # the number of rows that the summary of the features covers


@dataclass
class _Summaries:
    """Running summaries of the labels and features that a scan has read."""

    labels: list[LabelSummary] = field(default_factory=list)
    features: list[FeatureSummary] = field(default_factory=list)
    rows: int = 0


def edge_piece_rows(id_bytes: float) -> int:
    """Return the number of edges in a piece. Long ids lower it, so that the piece's size in bytes is bounded."""
    return int(PIECE_ROWS * min(1, _SHORT_ID_BYTES / id_bytes))


def node_piece_rows(width: int) -> int:
    """Return the number of nodes in a piece, if each has `width` values."""
    return min(PIECE_ROWS, _PIECE_VALUES // max(width, 1))


def one_id_type(arrays: Sequence[T]) -> list[T]:
    """Give the arrays of ids one type, by casting all of them to text if any is text."""
    return [array.cast(TEXT) for array in arrays] if any(array.type == TEXT for array in arrays) else list(arrays)


def _batches(spans: Sequence[Span], names: list[str], ids: list[str], rows: int, tally: Tally) -> Iterator[Batch]:
    """Yield the batches of the spans, and count the rows that were read or skipped in `tally`."""
    skipped: Counter[str] = Counter()
    for span in spans:
        for batch in read_span(span, names, ids, rows, skipped):
            tally.rows += len(batch.table)
            yield batch
    tally.rows += skipped.total()
    tally.dropped.update(skipped)


def _pieces(tables: Iterable[pa.Table], rows: int) -> Iterator[list[pa.Table]]:
    """Group consecutive tables into pieces of about `rows` rows or `_PIECE_BYTES`, whichever comes first."""
    held: list[pa.Table] = []
    for table in tables:
        is_full = sum(map(len, held)) + len(table) > rows or sum(each.nbytes for each in held) >= _PIECE_BYTES
        if held and is_full:
            yield held
            held = []
        held.append(table)
    if held:
        yield held


def _read_ids(batch: Batch, column: str, source: GraphSource, tally: Tally, space: str | pa.Array | None) -> pa.Array:
    """Read a column of ids in canonical form, with placeholders as nulls and any id space as a prefix."""
    ids = canonical_ids(batch.table[column], batch.where(column))
    if ids.not_integer is not None:
        tally.not_integer = tally.not_integer or f"{batch.where(column)} holds the id {ids.not_integer!r}"
    values = ids.values
    if source.placeholder_ids:
        is_placeholder = pc.is_in(values.cast(TEXT), pa.array(map(str, source.placeholder_ids), TEXT))
        values = values.take(pa.array(np.arange(len(values)), mask=is_placeholder.to_numpy(zero_copy_only=False)))
    values = values if space is None else in_space(space, values)
    tally.text_ids |= values.type == TEXT
    return values


def _null_ids(batch: Batch, ids: dict[str, pa.Array], source: GraphSource, tally: Tally) -> np.ndarray:
    """Mark and count the rows that lack an id, or refuse them if the job says so."""
    missing = np.zeros(len(batch.table), bool)
    for column, values in ids.items():
        if values.null_count:
            here = values.is_null().to_numpy(zero_copy_only=False) & ~missing
            places = [batch.where(column, int(row)).rstrip(",") for row in np.flatnonzero(here)[:EXAMPLES]]
            if source.null_ids == "stop":
                raise InputError(f"{places[0]}, has no id. Set graph.null_ids to drop to leave such rows out")
            tally.count(tally.dropped, "null_id", here.sum(), places)
            missing |= here
    return missing


def scan_edges(
    writer: BundleWriter, spans: Sequence[Span], columns: EdgeColumns, source: GraphSource, shards: int, piece_rows: int
) -> Scanned:
    """Store each piece's distinct ids by shard, and its edges as positions among those ids.

    A hub therefore takes up one id in each piece, however many edges it has.
    """
    tally = Tally()
    outboxes = list[int]()
    names_seen = set[str]()
    has_negative = False
    batches = _batches(spans, columns.names, columns.names[:2], max(piece_rows // 2, 1), tally)
    for tables in _pieces((clean_edges(batch, columns, source, tally) for batch in batches), piece_rows):
        ends = pa.concat_arrays(one_id_type([plain(table[end]) for end in ("source", "target") for table in tables]))
        distinct, starts, positions = distinct_by_shard(ends, shards)
        types = {}
        if "source type" in tables[0].column_names:
            codes = [table[f"{end} type"].to_numpy() for end in ("source", "target") for table in tables]
            types["type"] = single_types(distinct, positions, np.concatenate(codes))
        positions = positions.reshape(2, -1)
        is_not_loop = positions[0] != positions[1]
        loops = distinct.take(positions[0, ~is_not_loop][:EXAMPLES]).to_pylist()
        if loops and source.self_loops == "stop":
            raise InputError(f"graph.edges: node {loops[0]!r} has an edge to itself. Set graph.self_loops to drop")
        tally.count(tally.dropped, "self_loop", len(is_not_loop) - is_not_loop.sum(), loops)
        positions = positions[:, is_not_loop] if loops else positions
        writer.add(f"{len(outboxes)}/ends", positions)
        for name in (name for name in ("weights", "times") if name in tables[0].column_names):
            writer.add(
                f"{len(outboxes)}/{name}", np.concatenate([table[name].to_numpy() for table in tables])[is_not_loop]
            )
        if "weights" in tables[0].column_names:
            has_negative |= any((table["weights"].to_numpy() < 0).any() for table in tables)
        if "type" in tables[0].column_names:
            encoded = pa.concat_arrays([plain(table["type"]) for table in tables]).dictionary_encode()
            names_seen.update(encoded.dictionary.to_pylist())
            require_few_types(len(names_seen))
            writer.add(f"{len(outboxes)}/type names", pa.table({"name": encoded.dictionary}))
            writer.add(f"{len(outboxes)}/types", encoded.indices.to_numpy().astype(np.uint16)[is_not_loop])
        sides = np.zeros((2, len(distinct)), np.int8)
        sides[0, positions[0]] = SOURCE
        sides[1, positions[1]] = TARGET
        mentioned = pa.table({"id": _shrink_ids(distinct), "side": sides[0] | sides[1]} | types)
        outboxes.append(add_outbox(writer, (mentioned[first:stop] for first, stop in pairwise(starts.tolist()))))
    return Scanned(outboxes=outboxes, tally=tally.to_json(), type_names=sorted(names_seen), has_negative=has_negative)


def _shrink_ids(ids: pa.Array) -> pa.Array:
    """Cast ids to 32 bits if they fit. In a large graph most end points are distinct, so they fill much scratch."""
    return ids.cast(pa.uint32(), safe=False) if is_short(ids) else ids


def end_ids(batch: Batch, columns: EdgeColumns, source: GraphSource, tally: Tally) -> tuple[pa.Array, pa.Array]:
    """Return the ids of a batch's sources and targets as the graph stores them, each in its id space."""
    spaces: Sequence[str | pa.Array | None] = (None, None)
    if source.id_spaces == SPACES_BY_TYPE:
        spaces = [node_type_names(batch, name) for name in columns.node_types]
    elif source.id_spaces:
        spaces = source.id_spaces.source, source.id_spaces.target
    sources = _read_ids(batch, columns.source, source, tally, spaces[0])
    targets = _read_ids(batch, columns.target, source, tally, spaces[1])
    return sources, targets


def clean_edges(batch: Batch, columns: EdgeColumns, source: GraphSource, tally: Tally) -> pa.Table:
    """Return a batch's valid edges with their types, weights and times, and count the dropped ones in `tally`."""
    sources, targets = end_ids(batch, columns, source, tally)
    dropped = _null_ids(batch, {columns.source: sources, columns.target: targets}, source, tally)
    table = pa.table({"source": sources, "target": targets})
    if source.id_spaces != SPACES_BY_TYPE:  # If the types are not used as id spaces, each id must have only one type.
        for end, name in zip(("source", "target"), columns.node_types, strict=False):
            table = table.append_column(f"{end} type", pa.array(type_codes(batch.table[name])))
    if (names := type_names(batch, columns, source)) is not None:
        table = table.append_column("type", names)
    if source.sums_repeats and not columns.weight:
        table = table.append_column("weights", pa.array(np.ones(len(table), np.float32)))
    if columns.weight:
        with np.errstate(over="ignore"):
            weights = numbers(batch.table[columns.weight], batch.where(columns.weight), batch.first_row).astype(
                np.float32
            )
        is_bad = ~dropped & ~np.isfinite(weights)
        if source.bad_weights == "drop":
            is_bad |= ~dropped & (weights < 0)
        rows = np.flatnonzero(is_bad)[:EXAMPLES]
        if len(rows) and source.bad_weights == "stop":
            problem = "an empty or NaN weight" if np.isnan(weights[rows[0]]) else f"the weight {weights[rows[0]]}"
            raise InputError(
                f"{batch.where(columns.weight, int(rows[0]))} has {problem}; weights must be "
                "finite. Set graph.bad_weights to drop, or graph.columns.weight to false"
            )
        is_zero = ~dropped & ~is_bad & (np.abs(weights) < np.finfo(np.float32).tiny)
        tally.count(tally.dropped, "bad_weight", is_bad.sum(), (f"{sources[row]} → {targets[row]}" for row in rows))
        tally.count(tally.dropped, "zero_weight", is_zero.sum())
        table = table.append_column("weights", pa.array(weights))
        dropped = dropped | is_bad | is_zero
    if columns.time:
        times = read_scalars(batch, columns.time, "time", columns.time_form).astype(np.float64)
        for row in np.flatnonzero(~np.isfinite(times) & ~dropped)[:1]:
            problem = "no time" if np.isnan(times[row]) else "an infinite time"
            raise InputError(
                f"{batch.where(columns.time, int(row))} has {problem}. Mend it, or unset graph.columns.time"
            )
        table = table.append_column("times", pa.array(times))
        if source.as_of is not None:
            is_dated = bool(columns.time_form) or pa.types.is_temporal(plain(batch.table[columns.time]).type)
            moments = read_moments(batch, columns.time, columns.time_form).to_numpy(zero_copy_only=False)
            is_later = ~dropped & (moments > moment_of(source.as_of, is_dated=is_dated))
            tally.count(tally.dropped, AFTER_AS_OF, is_later.sum())
            dropped |= is_later
    return table.filter(~dropped) if dropped.any() else table


def scan_nodes(
    writer: BundleWriter,
    spans: Sequence[Span],
    columns: NodeColumns,
    features: Features,
    source: GraphSource,
    shards: int,
    id_bytes: float,
) -> Scanned:
    """Store each piece's rows of a node table by shard. Tables of the user's own vectors are scanned likewise."""
    tally = Tally()
    summaries = _Summaries()
    outboxes = []
    rows = node_piece_rows(features.stored_width + len(columns.label) + int(id_bytes) // 4)
    batches = _batches(spans, columns.names, [columns.id], min(rows, node_piece_rows(features.width)) // 4, tally)
    for tables in _pieces(
        (_clean_nodes(batch, columns, features, source, tally, summaries) for batch in batches), rows
    ):
        table = join_node_rows(tables)
        order, starts = by_shard(plain(table["id"]), shards)
        outboxes.append(add_outbox(writer, (table.take(order[first:stop]) for first, stop in pairwise(starts))))
        summaries.labels[:] = [merge_label_summaries(summaries.labels)]
    labels = merge_label_summaries(summaries.labels)
    return Scanned(
        outboxes=outboxes, tally=tally.to_json(), labels=labels, features=summaries.features, rows=summaries.rows
    )


def join_node_rows(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate scanned node rows. Ids or labels whose type differs between the tables are cast to text."""
    schema = tables[0].schema
    for number, name in enumerate(schema.names):
        if len({table[name].type for table in tables}) > 1:
            schema = schema.set(number, pa.field(name, TEXT if name == "id" else pa.large_list(pa.string())))
    return pa.concat_tables([table.cast(schema) for table in tables]).combine_chunks()


def _clean_nodes(
    batch: Batch,
    columns: NodeColumns,
    features: Features,
    source: GraphSource,
    tally: Tally,
    seen: _Summaries,
) -> pa.Table:
    """Return a batch's rows that have an id, with their labels, split, segments and features."""
    ids = _read_ids(
        batch,
        columns.id,
        source,
        tally,
        _read_id_spaces(batch, columns.space, source) if columns.space else source.id_spaces and source.id_spaces.nodes,
    )
    dropped = _null_ids(batch, {columns.id: ids}, source, tally)
    table = {"id": ids}
    if columns.label:
        table["label"] = read_labels(batch, columns.label, source)
        untyped = bool(batch.file.dialect) or columns.label[0] in batch.file.found.partition
        seen.labels.append(summarise_labels(table["label"].filter(~dropped), untyped=untyped))
    if columns.split:
        table["split"] = split_codes(batch, columns.split)
    for name in columns.segments:
        table[SEGMENT_PREFIX + name] = plain(batch.table[name]).cast(TEXT)
    if columns.features:
        table |= _feature_columns(batch, features, ids, ~dropped, source, tally=tally, seen=seen)
    return pa.table(table).filter(~dropped) if dropped.any() else pa.table(table)


def _feature_columns(
    batch: Batch,
    features: Features,
    ids: pa.Array,
    kept: np.ndarray,
    source: GraphSource,
    *,
    tally: Tally,
    seen: _Summaries,
) -> dict[str, pa.Array]:
    """Read a batch's features, and add their statistics to `seen`.

    Missing numbers stay NaN and categories stay text, since imputing and encoding need the whole table's statistics.
    """
    numeric = read_numeric(batch, features)
    rows, columns = missing_cells(numeric)
    columns = columns[kept[rows]]
    rows = rows[kept[rows]]
    if len(rows) and source.bad_features == "stop":
        column = features.columns[features.owners()[columns[0]]]
        problem = "expected a finite number, but the value is null, NaN or infinite"
        if column.width > 1:
            problem = (
                f"expected {column.width} finite numbers, but the vector is null, has another length, "
                "or holds NaN or infinity"
            )
        raise InputError(
            f"{batch.where(column.name)} id {ids[rows[0]].as_py()!r}: {problem}. "
            "Set graph.bad_features to impute or zero to fill it"
        )
    bad = np.unique(rows)
    tally.count(tally.mended, "bad_features", len(bad), ids.take(bad[:EXAMPLES]).to_pylist())
    # The means are also imputed for nodes that the table lacks. For sparse counts, zero is the typical value.
    wants_means = source.bad_features == "impute" or (source.bad_features == "stop" and features.entries is None)
    summary = summarise_features(batch, features, numeric, impute=wants_means)
    seen.features[:] = [merge_feature_summaries([*seen.features, summary])]
    seen.rows += len(ids)
    scanned = {f"words{i}": column_words(batch, column) for i, column in enumerate(features.categorical)}
    if not isinstance(numeric, np.ndarray):
        scanned["entry_columns"] = pa.LargeListArray.from_arrays(numeric.indptr, numeric.indices.astype(np.int32))
        scanned["entry_values"] = pa.LargeListArray.from_arrays(numeric.indptr, numeric.data)
    elif numeric.size:
        scanned["features"] = as_lists(numeric)
    return scanned


def _read_id_spaces(batch: Batch, name: str, source: GraphSource) -> pa.Array:
    """Return the id space of each row of the node table, refusing any that the job does not declare."""
    assert source.id_spaces
    if source.id_spaces == SPACES_BY_TYPE:
        return node_type_names(batch, name)
    known = [source.id_spaces.source, source.id_spaces.target]
    spaces = plain(batch.table[name]).cast(pa.string())
    for unknown in set(spaces.unique().to_pylist()) - set(known):
        raise InputError(
            f"{batch.where(name)} holds {unknown!r}; graph.id_spaces names only {known[0]!r} and {known[1]!r}"
        )
    return spaces


def split_codes(batch: Batch, column: str) -> pa.Array:
    """Convert a column of split names to `TRAIN`, `VALID` and `TEST`, or `NO_SPLIT` where it is empty."""
    words = pc.utf8_lower(plain(batch.table[column]).cast(pa.string()))
    for unknown in set(words.unique().to_pylist()) - {None, "", *SPLIT_CODES}:
        raise InputError(f"{batch.where(column)} holds {unknown!r}; a split is train, valid, test or null")
    codes = pa.array(list(SPLIT_CODES.values()), pa.int8())
    return codes.take(pc.index_in(words, pa.array(list(SPLIT_CODES)))).fill_null(NO_SPLIT)

"""Turns linked tables whose labels have no times into a graph, which the rest of the job reads like any other.

Rows become nodes and foreign keys become edges. A node's id is `table:id`. The nodes of the labelled table, whose name
is `of`, get the aggregates along its join paths as their features. A `View` is the tree of those paths, and to
*describe* a row is to compute them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, groupby
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.ids import in_space, plain
from graphops.io.kinds import moment_of
from graphops.io.location import Location
from graphops.io.tables import Batch
from graphops.io.vectors import as_lists
from graphops.partition.plan import MAX_SHARDS
from graphops.partition.warnings import LATER_EDGES
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.runtime.workspace import fixed_layout, stage_folder
from graphops.tables.dataset import Dataset
from graphops.tables.describe import Describer
from graphops.tables.features import Feature, group_name, restored_records, stored_records
from graphops.tables.inspection import LabelTable
from graphops.tables.joins import ORDER, SHARD_BYTES, Joins, Piece, Rows, matches, stacked
from graphops.tables.keys import check_keys, require_distinct
from graphops.tables.labels import ids_in, read_label
from graphops.tables.paths import View, choose_view, width_of
from graphops.tables.rows import Tables
from graphops.tables.scan import DETAIL, ID, TIME, WEIGHT, is_feature, key_of, read_weights, scan, spelling_of
from graphops.tables.survey import TableProfile, extents, survey

NODE = "@node"
SPLIT = "@split"
SOURCE = "@source"
TARGET = "@target"
_LEAST_SHARD_BYTES = 16 << 20  # A smaller shard costs more to start than it saves. It is a judgement.
_GROUP_VALUES = 1 << 22  # the most values in a Parquet row group, which bounds a reader's memory


class _Written(TypedDict):
    """The name and the columns of a Parquet file that one unit wrote."""

    name: str  # empty if there were no rows
    columns: list[str]
    records: NotRequired[dict[str, str]]  # what the features in the nodes' vectors mean


class Flat(NamedTuple):
    """The files of the graph that was made from linked tables, and what was learnt about those tables."""

    dataset: Dataset  # the schema, now with its categories and its number of hops chosen
    features: list[str]  # the names of the feature columns in the node files
    nodes: list[Location]
    edges: list[Location]
    warnings: list[str]
    profiles: dict[str, TableProfile]
    records: dict[str, Feature]  # the meaning of each feature

    @property
    def origins(self) -> dict[str, str]:
        """The user's column or table that each group of features is made from."""
        return {group_name(name): str(feature.origin) for name, feature in self.records.items() if feature.origin}


def label_name(column: str) -> str:
    """Return the name under which a label column is written among the nodes."""
    return f"@label/{column}"


def shuffled_bytes(dataset: Dataset, view: View, rows: int) -> Iterator[int]:
    """Yield the estimated bytes of each table of the view, once its rows have their features."""
    yield rows * (64 + 4 * width_of(dataset, view, is_own=True))
    for _, parent in view.parents:
        yield from shuffled_bytes(dataset, parent, dataset.tables[parent.table].rows)
    for each in view.children:
        yield from shuffled_bytes(dataset, each.view, dataset.tables[each.view.table].rows)


def start_joins(
    folder: Location, dataset: Dataset, of: str, rows: int, shards: int | None, workers: int = 1, width: int = 0
) -> Joins:
    """Return joins with enough shards to describe so many rows of `of` within memory, and to keep the workers busy.

    `width` is the number of columns of the widest feature block, which need not be that of the paths.
    """
    largest = max(*shuffled_bytes(dataset, choose_view(dataset, of)[0], rows), 4 * width * rows)
    needed = max(math.ceil(largest / SHARD_BYTES), min(workers, largest // _LEAST_SHARD_BYTES))
    proposal = shards or int(np.clip(needed, 1, MAX_SHARDS))
    return Joins(folder, fixed_layout(folder, {"shards": proposal})["shards"])


def as_of_moment(dataset: Dataset, *, is_dated: bool) -> float:
    """Return `graph.as_of` on the tables' clock, or infinity if it is not set."""
    given = dataset.source.as_of
    return np.inf if given is None else moment_of(given, is_dated=is_dated, zone=dataset.zone)


def labelled_rows(dataset: Dataset, labels: LabelTable) -> int:
    """Return about how many rows of the labelled table will be described."""
    return max(labels.rows, dataset.tables[labels.of].rows)


def edge_ends(dataset: Dataset, of: str) -> Iterator[tuple[str, tuple[str, str], tuple[str, str]]]:
    """Yield each kind of edge as its table, and the key and the table of each of its two ends.

    The rows of a table that nothing points to are not nodes. Each such row is an edge between its parents.
    """
    for name, table in dataset.tables.items():
        ends = [(key_of(key), link.parent) for key, link in table.links.items()]
        if name == of or any(dataset.children(name)):
            yield from ((name, (ID, name), end) for end in ends)
        else:
            yield from ((name, *pair) for pair in combinations(ends, 2))


def flatten(dataset: Dataset, labels: LabelTable, scratch: Location, shards: int | None = None) -> Plan[Flat]:
    """Describe every row of the labelled table, and write the nodes and the edges of all tables as Parquet."""
    if dataset.source.as_of is not None and not dataset.clocks:
        raise InputError("graph.as_of is set, but no table has a time")
    # A row with only a date is visible from that day's end. If all tables have only dates, `as_of` therefore moves to
    # the end of its day, so that it includes the date that it names.
    as_of = as_of_moment(dataset, is_dated=dataset.is_dated)
    as_of += max((clock.lag for clock in dataset.clocks), default=0) * all(clock.is_daily for clock in dataset.clocks)
    folder = stage_folder(scratch, "tables", dataset.identity(), labels.fingerprints())
    joins = start_joins(folder, dataset, labels.of, labelled_rows(dataset, labels), shards)

    # `as_of` is the last time that features may see, and `end` is the time of the last row in the files.
    end = max((extent.last for extent in (yield from extents(Tables(dataset, joins))).values()), default=-np.inf)
    dataset, profiles = yield from survey(Tables(dataset, joins), labels.of, as_of, end if dataset.clocks else np.inf)
    tables = Tables(dataset, joins)
    (view, hops) = choose_view(dataset, labels.of)
    columns = [*labels.id, *labels.label, *([labels.split] if labels.split else [])]
    rows = scan(
        labels, columns, labels.id, 64 + 4 * width_of(dataset, view, is_own=True), partial(_read_labels, labels)
    )
    warnings = yield from check_keys(tables, profiles, labels.of, rows, as_of)
    warnings += [LATER_EDGES] if dataset.clocks and labels.label and dataset.source.as_of is None else []
    moment = max((each["latest"] for each in profiles.values() if each["latest"] is not None), default=-np.inf)
    rows = yield from _every_row(tables, labels, rows, as_of, moment)
    rows = yield from Describer(tables, dataset.is_dated).describe(rows, view)
    written = yield from joins.each(rows, partial(_write_nodes, folder=folder))
    edges = yield from _edges(tables, labels.of, as_of)
    features = sorted({name for each in written for name in each["columns"] if is_feature(name)})
    records = restored_records(written[0]["records"])
    return Flat(replace(dataset, hops=hops), features, _files(folder, written), edges, warnings, profiles, records)


def _read_labels(labels: LabelTable, batch: Batch, order: np.ndarray) -> pa.Table:
    """Read the ids, the split and the labels of one batch of the label table."""
    columns = ids_in(batch, order, labels)
    if labels.split:
        columns[SPLIT] = plain(batch.table[labels.split]).cast(pa.string())
    return pa.table(columns | {label_name(name): read_label(batch, labels, name) for name in labels.label})


def _rows_until(as_of: float, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.less_equal(rows[TIME], as_of))


def _every_row(tables: Tables, labels: LabelTable, labelled: Rows, as_of: float, moment: float) -> Plan[Rows]:
    """Return every row of the labelled table with any label that it has, to be described as of `moment`."""
    dataset = tables.dataset
    joins = tables.joins
    of = labels.of
    labelled = yield from require_distinct(joins, labelled, labels.key)
    keys = [(of, ID)] if dataset.tables[of].files else []
    # An "open" table also has a row for each id that occurs only in a foreign key to it.
    keys += [(child, key_of(link)) for child, link in dataset.children(of) if dataset.tables[of].is_open]
    id_sources = [labelled.map(partial(_distinct_ids, ID))] if dataset.tables[of].is_open else []
    for name, key in keys:
        rows = yield from tables.keyed(name, only=[key], spelled=[key])
        id_sources.append(rows.map(partial(_rows_until, as_of)).map(partial(_distinct_ids, key)))
    rows = yield from joins.route(replace(stacked(*id_sources), size=labelled.size), ID)
    return (
        yield from joins.join(
            rows.undivided().map(partial(_distinct_ids, ID)), ID, labelled, ID, partial(_attach_labels, of, moment)
        )
    )


def _distinct_ids(key: str, rows: pa.Table) -> pa.Table:
    """Return the distinct values of the column `key` as ids, each with one spelling."""
    ids = pa.table({ID: rows[key], spelling_of(ID): rows[spelling_of(key)]}).drop_null()
    ids = (
        ids.group_by(ID, use_threads=False).aggregate([(spelling_of(ID), "min")]).rename_columns([ID, spelling_of(ID)])
    )
    return ids.append_column(ORDER, ids[ID])


def _node_ids(table: str, rows: pa.Table, key: str) -> pa.Array:
    return in_space(table, pc.utf8_rtrim(plain(rows[spelling_of(key)]), " "))


def _attach_labels(of: str, moment: float, rows: pa.Table, labels: pa.Table) -> pa.Table:
    """Add each row's labels and node id, and set its time to `moment`."""
    matched = labels.drop_columns(rows.column_names).take(matches(rows[ID], labels[ID]))
    columns = {NODE: _node_ids(of, rows, ID), TIME: np.full(len(rows), moment)}
    return pa.table({name: table[name] for table in (rows, matched) for name in table.column_names} | columns)


def _pack_groups(rows: pa.Table) -> pa.Table:
    """Pack the features of each group into one vector, so that reasons can name paths and columns."""
    other_names = [name for name in rows.column_names if name in (NODE, SPLIT) or name.startswith(label_name(""))]
    columns = {name: rows[name] for name in other_names}
    features = sorted(name for name in rows.column_names if is_feature(name))
    for group, names_in_group in groupby(features, lambda name: name.partition(DETAIL)[0]):
        arrays = [rows[name] for name in names_in_group]
        is_vector = pa.types.is_nested(arrays[0].type)
        columns[group] = arrays[0] if is_vector else as_lists(np.column_stack([each.to_numpy() for each in arrays]))
    return pa.table(columns)


def _write(writer: BundleWriter, tables: Iterator[pa.Table], folder: Location, width: int) -> _Written:
    """Write the tables to one Parquet file. `width` is the assumed number of values in a row."""
    tables = (table for table in tables if len(table))
    if (first := next(tables, None)) is None:
        return _Written(name="", columns=[])
    name = f"{writer.attempt}.parquet"
    with (folder / name).create() as sink, pq.ParquetWriter(sink, first.schema, use_dictionary=False) as parquet:
        for table in chain([first], tables):
            parquet.write_table(table, max(_GROUP_VALUES // width, 1))
    return _Written(name=name, columns=first.column_names)


def _write_nodes(writer: BundleWriter, piece: Piece, folder: Location) -> _Written:
    tables = piece()
    first = next(tables)
    return _write(writer, map(_pack_groups, chain([first], tables)), folder, 256) | {"records": stored_records(first)}


def _files(folder: Location, written: list[_Written]) -> list[Location]:
    return [folder / each["name"] for each in written if each["name"]]


def _edges(tables: Tables, of: str, as_of: float) -> Plan[list[Location]]:
    """Write the edges that exist at `as_of`, and return their files."""
    dataset = tables.dataset
    joins = tables.joins
    written = []
    for name, *ends in edge_ends(dataset, of):
        keys = [key for key, _ in ends]
        weight = dataset.tables[name].weight
        more = ([weight], partial(read_weights, column=weight)) if weight else None
        rows = (yield from tables.timed(name, only=keys, spelled=keys, more=more)).map(partial(_rows_until, as_of))
        for key, parent in ends:
            if key != ID and not dataset.tables[parent].is_open:
                parents = (yield from tables.keyed(parent, only=[ID])).map(partial(_rows_until, as_of))
                rows = yield from joins.join(rows, key, parents, ID, partial(_drop_dangling, key))
        written += yield from joins.each(rows, partial(_write_edges, ends=ends, folder=joins.folder))
    return _files(joins.folder, written)


def _drop_dangling(key: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    """Return the rows whose foreign key `key` points to one of the parents."""
    return rows.filter(matches(rows[key], parents[ID]).is_valid())


def _write_edges(writer: BundleWriter, piece: Piece, ends: list[tuple[str, str]], folder: Location) -> _Written:
    def edges(rows: pa.Table) -> pa.Table:
        source, target = (_node_ids(table, rows, key) for key, table in ends)
        weights = {WEIGHT: rows[WEIGHT]} if WEIGHT in rows.column_names else {}
        return pa.table({SOURCE: source, TARGET: target, **weights})

    return _write(writer, map(edges, piece()), folder, 4)

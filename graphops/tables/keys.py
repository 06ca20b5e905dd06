"""Checks on the whole of each table: repeated primary keys, foreign keys that point to no row, and stray cells.

A foreign key that points to no row is called *dangling*. A stray cell is a word in a column of numbers.

Keys are compared by their 64-bit hashes. The *spelled* form of an id is the text that the user wrote, which only
messages need.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.cells import spelled_alike
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset, Key
from graphops.tables.joins import ORDER, Joins, Piece, Rows, extended, matches, whole
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, key_columns, key_of, scan, spelling_of
from graphops.tables.stray_cells import check_stray_cells
from graphops.tables.survey import TableProfile

_HASHED_ROW_BYTES = 16  # a row number and a hashed id
_SPELLED_ROW_BYTES = 40  # the same, and an estimate for the text of the id


def require_distinct(joins: Joins, rows: Rows, what: str, advice: str = "") -> Plan[Rows]:
    """Refuse a repeated id, and return the rows in the shards of their ids.

    Args:
        joins: Runs the steps.
        rows: The rows, with their ids both hashed and spelled out.
        what: The setting that names their table, for the message.
        advice: Ends the message.
    """
    rows = yield from joins.route(rows, ID)
    yield from joins.each(rows, partial(_require_distinct, what=what, advice=advice))
    return rows


def _require_distinct(writer: BundleWriter, piece: Piece, what: str, advice: str) -> None:
    rows = whole(piece)
    counts = pc.value_counts(rows[ID].drop_null())
    for repeated in counts.filter(pc.greater(counts.field("counts"), 1))[:1].to_pylist():
        spelled = rows[spelling_of(ID)][pc.index(rows[ID], repeated["values"]).as_py()].as_py()
        raise InputError(f"{what}: the id {spelled!r} is in {repeated['counts']} rows, and must be in one{advice}")


def _distinct_ids(joins: Joins, dataset: Dataset, name: str, *, is_needed: bool) -> Plan[Rows]:
    """Return a table's hashed primary keys in their shards, and refuse a repeat.

    Only hashes are shuffled, unless there is a repeat to name. `is_needed` says that the job cannot do without the key.
    """
    table = dataset.tables[name]

    def ids(*, spelled: bool) -> Rows:
        row_bytes = _SPELLED_ROW_BYTES if spelled else _HASHED_ROW_BYTES
        return scan(table, table.id, table.id, row_bytes, partial(_read_ids, table.id, spelled))

    hashes = yield from joins.route(ids(spelled=False), ID)
    if any((yield from joins.each(hashes, _has_repeats))):
        advice = f". Its key is {', '.join(table.id)}. If two exports overlap, remove the rows that came twice"
        advice += "" if is_needed else f". If each row is an event of its own, set {table.key}.id to false"
        yield from require_distinct(joins, ids(spelled=True), table.key, advice)
    return hashes


def _read_ids(key: Key, spelled: bool, batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table({ORDER: order, **key_columns(batch, key, ID, spelled=spelled)})


def _has_repeats(writer: BundleWriter, piece: Piece) -> bool:
    ids = np.concatenate([table[ID].drop_null().to_numpy() for table in piece()])
    ids.sort()
    return bool((ids[1:] == ids[:-1]).any())


def check_keys(
    tables: Tables, profiles: dict[str, TableProfile], of: str, questions: Rows | None, until: float
) -> Plan[list[str]]:
    """Refuse repeated primary keys, and return a warning for each way in which rows or cells go unused.

    Args:
        tables: The linked tables.
        profiles: Each table's profile, which receives its counts of dangling keys.
        of: The entity table.
        questions: The rows of the user's label table, if there is one.
        until: The latest time that any question sees. Later rows may dangle.
    """
    dataset = tables.dataset
    warnings = list(dataset.warnings)
    warnings += [
        f"{dataset.tables[name].key}: {profile['untimed']:,} rows have no time, so no question sees them as events"
        for name, profile in profiles.items()
        if profile["untimed"]
    ]
    warnings += [
        f"{dataset.tables[name].key}: {column!r} has both {alike[0]!a} and {alike[1]!a}, which count as two values. "
        "If they are one, spell them alike"
        for name, profile in profiles.items()
        for column, column_profile in profile["columns"].items()
        if (alike := spelled_alike(sorted(column_profile["words"])))
    ]

    def check_table(name: str, joins: Joins) -> Plan[tuple[list[str], Rows | None]]:
        table = dataset.tables[name]
        messages = [
            f"{table.key}: the row {list(row[:4])} at the end of {file.name} is skipped, as it sums up the others"
            for file in table.files
            for row in (file.dialect.totals if file.dialect else ())
        ]
        messages += yield from check_stray_cells(joins, table)
        if not (table.id and table.files):
            return messages, None
        ids = yield from _distinct_ids(joins, dataset, name, is_needed=name == of or any(dataset.children(name)))
        # In an open table, such as a graph's nodes, every id that is mentioned counts as a row, so no key can dangle.
        return messages, None if table.is_open else ids

    by_table = yield from tables.joins.side_by_side(partial(check_table, name) for name in dataset.tables)
    warnings += [line for lines, _ in by_table for line in lines]
    parent_ids = {name: ids for name, (_, ids) in zip(dataset.tables, by_table, strict=True) if ids}

    def check_links(name: str, joins: Joins) -> Plan[list[str]]:
        links = {link: each.parent for link, each in dataset.tables[name].links.items() if each.parent in parent_ids}
        if not links:
            return []
        rows = yield from replace(tables, joins=joins).keyed(name, only=list(map(key_of, links)))
        ids_by_key = {key_of(link): parent_ids[parent] for link, parent in links.items()}
        counts = dict(zip(links, (yield from _dangling_keys(joins, rows, ids_by_key, until)), strict=True))
        profiles[name]["dangling"] = {link: counts[link].dangling for link in sorted(links)}
        return [
            line
            for link, parent in links.items()
            for line in counts[link].warnings(f"graph.tables.{name}, column {link!r}", dataset.tables[parent].key)
        ]

    by_child = yield from tables.joins.side_by_side(partial(check_links, name) for name in dataset.tables)
    warnings += [line for lines in by_child for line in lines]
    if questions and of in parent_ids:
        (count,) = yield from _dangling_keys(tables.joins, questions, {ID: parent_ids[of]}, np.inf)
        warnings += count.warnings("graph.labels", dataset.tables[of].key)
    return warnings


class _KeyCount(NamedTuple):
    """The number of a foreign key's values that point to no row, and the number of all its values."""

    dangling: int
    keys: int

    def warnings(self, child: str, parent: str) -> list[str]:
        """Warn if some keys dangle, and raise if all do. `child` and `parent` are the settings to name."""
        if self.dangling == self.keys > 0:
            raise InputError(f"{child}: none of its ids is in {parent}. Check the link and the ids' spelling")
        return [f"{child}: {self.dangling:,} of {self.keys:,} keys point to no row of {parent}"] * bool(self.dangling)


def _dangling_keys(joins: Joins, rows: Rows, ids_by_key: Mapping[str, Rows], until: float) -> Plan[list[_KeyCount]]:
    """Count each column's keys up to the time `until` that are not among its parent's ids. The rows are read once."""
    keys = list(ids_by_key)
    rows = rows.map(partial(_keys_until, keys, until))
    for key, ids in ids_by_key.items():
        rows = yield from joins.join(rows, key, ids, ID, partial(_mark_dangling, key))
    counts = np.sum((yield from joins.each(rows, partial(_count_dangling, keys=keys))), axis=0)
    return [_KeyCount(*each) for each in counts.tolist()]


def _keys_until(keys: Sequence[str], until: float, rows: pa.Table) -> pa.Table:
    is_later = rows[TIME].to_numpy() > until if TIME in rows.column_names else np.zeros(0, bool)
    rows = rows.select([ORDER, *keys])
    return rows.filter(~is_later) if is_later.any() else rows


def _mark_dangling(key: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    """Replace a foreign key by whether it is dangling. A null key stays null."""
    dangles = matches(rows[key], parents[ID]).is_null()
    return extended(rows, {key: pc.if_else(rows[key].is_valid(), dangles, None)})


def _count_dangling(writer: BundleWriter, piece: Piece, keys: Sequence[str]) -> list[list[int]]:
    """Return a `_KeyCount` for each of the marked keys in a piece."""
    counts = np.zeros((len(keys), 2), np.int64)
    for table in piece():
        counts += [(pc.sum(table[key]).as_py() or 0, pc.count(table[key]).as_py()) for key in keys]
    return counts.tolist()

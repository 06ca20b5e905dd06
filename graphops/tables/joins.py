"""Lazy, partitioned tables, and the shuffles and joins between them.

A `Rows` is a table in partitions, called *pieces*. `Joins` turns shuffles and joins into a *plan*: a generator of
*units*, which are idempotent tasks (see `runtime/units.py`). Each unit handles one piece.

A join gives each row at most one match or one set of aggregates, so it never multiplies rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import shard_of
from graphops.io.location import Location
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.exchange import Inbox, Outbox, add_outbox, deliver
from graphops.runtime.units import Plan, Receipt, run_units, side_by_side, units_for

ORDER = "@order"  # a row's place in its files, which no sharding changes
SHARD_BYTES = 128 << 20  # the size to aim for, so that a few copies of a shard fit in a task's memory
_MANY_SHARDS = 16  # From this many shards on, scratch is compressed. LZ4 halves features, for about 1 ns a byte.
_SMALL_BYTES = 16 << 20  # A table up to this size is broadcast to every task instead of shuffled. It is a judgement.
# A shard is read in parts if it has over this multiple of an even share, and over this many rows. Both are judgements.
_UNEVEN = 1.25
_LEAST_SPLIT = 1 << 17

Piece = Callable[[], Iterator[pa.Table]]  # a picklable function that yields one partition of some rows
T = TypeVar("T")


@dataclass(frozen=True)
class Rows:
    """A lazy table in partitions, called pieces. Nothing is read or computed until a unit calls a piece."""

    pieces: tuple[Piece, ...]
    size: int  # in bytes, roughly
    by: str | None = None  # the column by whose hash the rows are partitioned, if any

    def map(self, change: Callable[[pa.Table], pa.Table]) -> "Rows":
        """Return the rows with `change` applied lazily to each of their tables."""
        return replace(self, pieces=tuple(partial(_map_piece, piece, change) for piece in self.pieces))

    def where(self, condition: pc.Expression) -> "Rows":
        """Return the rows that meet the condition."""
        return self.map(methodcaller("filter", condition))

    def coalesced(self, most: int) -> "Rows":
        """Return the rows with each piece regrouped into tables of up to `most` rows."""
        return replace(self, pieces=tuple(partial(_coalesce, piece, most) for piece in self.pieces))

    def undivided(self) -> "Rows":
        """Return the rows with each piece as one table, for work that must see all of a key's rows together."""
        return replace(self, pieces=tuple(partial(_as_one, piece) for piece in self.pieces))


def stacked(*parts: Rows) -> Rows:
    """Return the union of several lazy tables, with all of their pieces."""
    return Rows(tuple(piece for rows in parts for piece in rows.pieces), sum(rows.size for rows in parts))


def extended(
    table: pa.Table, columns: Mapping[str, Any], metadata: Mapping[str, dict[bytes, bytes]] | None = None
) -> pa.Table:
    """Return the table with those columns added or replaced, and given their `metadata`. The others keep their own."""
    added = pa.table(dict(columns))
    new_fields = [field.with_metadata(metadata[field.name]) if metadata else field for field in added.schema]
    if all(table.schema.get_field_index(name) < 0 for name in columns):  # This way is quicker for a wide table.
        schema = pa.unify_schemas([table.schema.remove_metadata(), pa.schema(new_fields)])
        return pa.Table.from_arrays([*table.columns, *added.columns], schema=schema)
    names = [*table.column_names, *columns]
    fields = dict(zip(names, (*table.schema, *new_fields), strict=True))
    arrays = dict(zip(names, (*table.columns, *added.columns), strict=True))
    return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields.values()))


def _map_piece(piece: Piece, change: Callable[[pa.Table], pa.Table]) -> Iterator[pa.Table]:
    return map(change, piece())


def whole(piece: Piece) -> pa.Table:
    """Read a piece into one table."""
    return _concatenate(list(piece()))


def _as_one(piece: Piece) -> Iterator[pa.Table]:
    yield whole(piece)


class Joins:
    """Plans the steps that store, shuffle and join `Rows`.

    Steps are numbered in the order in which they are planned, so a resumed run finds their results again.
    """

    def __init__(self, folder: Location, shards: int, prefix: str = "step") -> None:
        self.folder = folder
        self.shards = shards
        self._step_names = map(f"{prefix}{{}}".format, count())

    def side_by_side(self, branches: Iterable[Callable[["Joins"], Plan[T]]]) -> Plan[list[T]]:
        """Run independent plans concurrently. Each numbers its own steps, so no name depends on which is faster."""
        name = next(self._step_names)
        return side_by_side(
            branch(Joins(self.folder, self.shards, f"{name}.{number}.")) for number, branch in enumerate(branches)
        )

    def run(self, functions: Iterable[Callable[[BundleWriter], T]], **declared: Any) -> Plan[list[Receipt[T]]]:
        """Run one step, with a unit for each function. `declared` sets the units' other fields."""
        return (yield from run_units(units_for(self.folder, next(self._step_names), functions, **declared)))

    def each(self, rows: Rows, work: Callable[..., T], **declared: Any) -> Plan[list[T]]:
        """Call `work(writer, piece=piece)` on each piece, and return the results."""
        receipts = yield from self.run((partial(work, piece=piece) for piece in rows.pieces), **declared)
        return [receipt.info for receipt in receipts]

    def store(self, rows: Rows) -> Plan[Rows]:
        """Compute the rows and write them to scratch, so that later steps need not compute them again."""
        receipts = yield from self.run(partial(_store, piece=piece, shards=self.shards) for piece in rows.pieces)
        return replace(stored_rows(receipts, rows.size), by=rows.by)

    def gather(self, rows: Rows) -> Plan[Piece]:
        """Collect the rows into one piece. They must fit in one task's memory."""
        (inbox,), _ = yield from self._shuffle(rows, ORDER, 1)
        return inbox.__iter__

    def route(self, rows: Rows, key: str, shards: int | None = None) -> Plan[Rows]:
        """Shuffle the rows into shards by the hash in the column `key`, unless they are partitioned so already."""
        if rows.by == key and not shards:
            return rows
        inboxes, count = yield from self._shuffle(rows, key, shards or self.shards)
        # A shard arrives as one table, unless some key has far more than its share.
        max_rows = max(int(_UNEVEN * count / len(inboxes)), _LEAST_SPLIT)
        return Rows(tuple(inbox.__iter__ for inbox in inboxes), rows.size, key).coalesced(max_rows)

    def _shuffle(self, rows: Rows, key: str, shards: int) -> Plan[tuple[list[Inbox], int]]:
        """Send the rows to their shards, and return each shard's inbox and the number of rows."""
        name = next(self._step_names)
        sending = (partial(_send, piece=piece, key=key, shards=shards) for piece in rows.pieces)
        sent = yield from run_units(units_for(self.folder, name, sending))
        outboxes = [Outbox(receipt.ref, at) for receipt in sent for at, _ in receipt.info]
        inboxes = yield from deliver(self.folder, f"{name}-relay", outboxes, shards)
        return inboxes, sum(size for receipt in sent for _, size in receipt.info)

    def join(
        self,
        rows: Rows,
        key: str,
        others: Rows,
        their_key: str,
        combine: Callable[[pa.Table, Any], pa.Table],
        read: Callable[[Piece], Any] = whole,
    ) -> Plan[Rows]:
        """Join `others` to `rows`, by broadcasting them if they are small and otherwise by shuffling both sides.

        `combine` is called with a table of `rows`, and with what `read` makes of the piece of `others` that holds all
        of its possible matches.
        """
        if others.size <= _SMALL_BYTES and rows.by != key:
            matching = (yield from self.route(others, their_key, 1)).pieces * len(rows.pieces)
        else:
            routes = (methodcaller("route", rows, key), methodcaller("route", others, their_key))
            rows, routed = yield from self.side_by_side(routes)
            matching = routed.pieces
        pairs = zip(rows.pieces, matching, strict=True)
        return replace(
            rows, pieces=tuple(partial(_join_pieces, mine, partial(read, theirs), combine) for mine, theirs in pairs)
        )


def _send(writer: BundleWriter, piece: Piece, key: str, shards: int) -> list[tuple[int, int]]:
    """Write a piece's rows by their destination shard, and return the offset and the row count of each outbox."""
    writer.saves_disk = shards >= _MANY_SHARDS
    outboxes = []
    for table in piece():
        if shards == 1:
            outboxes.append((add_outbox(writer, [table]), len(table)))
            continue
        # Rows with a null key match nothing, so they are spread over the shards by their order.
        destinations = shard_of(pc.coalesce(table[key], table[ORDER]).to_numpy().view(np.uint64), shards)
        table = table.take(np.argsort(destinations, kind="stable"))
        starts = np.append(0, np.cumsum(np.bincount(destinations, minlength=shards))).tolist()
        outboxes.append((add_outbox(writer, (table[first:stop] for first, stop in pairwise(starts))), len(table)))
    return outboxes


def _store(writer: BundleWriter, piece: Piece, shards: int) -> int:
    """Write a piece's tables as numbered sections, and return their number."""
    writer.saves_disk = shards >= _MANY_SHARDS
    tables = 0
    for table in piece():
        writer.add(str(tables), table)
        tables += 1
    return tables


def stored_rows(receipts: Iterable[Receipt[int]], size: int) -> Rows:
    """Return the rows of units that wrote numbered tables, and whose summaries say how many."""
    return Rows(tuple(partial(_read_stored, each.ref, each.info) for each in receipts), size)


def _read_stored(ref: BundleRef, tables: int) -> Iterator[pa.Table]:
    return (Bundle(ref).table(str(number)) for number in range(tables))


def _coalesce(tables: Piece, most: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of up to `most` rows."""
    held: list[pa.Table] = []
    for table in tables():
        for first in range(0, max(len(table), 1), most):
            part = table[first : first + most]
            if sum(map(len, held)) + len(part) > most:
                yield _drain(held)
            held.append(part)
    if held:
        yield _drain(held)


def _drain(tables: list[pa.Table]) -> pa.Table:
    """Concatenate the tables and clear the list, so that their memory can be freed."""
    joined = _concatenate(tables)
    tables.clear()
    return joined


def _concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables into one whose columns are contiguous."""
    return chunked(tables).combine_chunks()


def chunked(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables into one without copying them. Reconciling schemas is slow, and seldom needed."""
    are_alike = all(table.schema.equals(tables[0].schema) for table in tables[1:])
    return pa.concat_tables(tables, promote_options="none" if are_alike else "permissive")


def _join_pieces(
    mine: Piece, theirs: Callable[[], T], combine: Callable[[pa.Table, T], pa.Table]
) -> Iterator[pa.Table]:
    """Read the piece `theirs` once, and combine it with each table of the piece `mine`."""
    others = theirs()
    return (combine(table, others) for table in mine())


def matches(keys: pa.ChunkedArray, among: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the position of each key in `among`, or null if it is not there."""
    return pc.index_in(keys, among.combine_chunks(), skip_nulls=True)

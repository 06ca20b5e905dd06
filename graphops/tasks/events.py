"""The rows that a question's answers are made of, each with its entity and its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.kinds import read_amounts
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Key
from graphops.tables.joins import ORDER, Piece, Rows, extended, matches
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, key_columns, key_of, scan_table, spelling_of
from graphops.tasks.base import ENTITY, ITEM, VALUE
from graphops.tasks.question import Route, two_routes
from graphops.tasks.where import Condition

COUNTS = "@counts"  # the row meets the question's condition
_OTHER_ENTITY = "@other entity"
_MOST_ROUTES = 4  # that are compared
_DISAGREEING = 0.01  # of the rows


@dataclass(frozen=True)
class TargetRows:
    table: str
    routes: Sequence[Route]  # the first is taken, and the others must agree with it
    of: str
    condition: Condition | None = None
    value: tuple[str, str] | None = None  # a column of numbers, and how they are written
    item: Key = ()
    item_link: str | None = None  # where the items have a table
    item_via: str | None = None  # the link to the row that names the item, such as a result's race for its circuit

    @property
    def deciding(self) -> tuple[str, ...]:
        """The columns that say whether a row counts, and for how much."""
        return *(self.condition.columns if self.condition else ()), *(self.value[:1] if self.value else ())

    def read(self, tables: Tables) -> Plan[Rows]:
        """Return the target's rows as events, sharded by their entities."""
        routes = self.routes[:_MOST_ROUTES]
        keys = [key_of(route[0][1]) for route in routes]
        item = [key_of(link)] if (link := self.item_via or self.item_link) else []
        more = [*self.deciding, *(() if item else self.item)], self._more
        rows = yield from tables.timed(self.table, only=[*keys, *item], spelled=item, more=more)
        if self.item_via:
            parent = tables.dataset.tables[self.table].links[self.item_via].parent
            named = {ID: tables.dataset.tables[parent].id, ITEM: self.item}
            parents = scan_table(tables.dataset, parent, named, spelled=[ITEM])
            rows = yield from tables.joins.join(rows, item[0], parents, ID, partial(_item_of_parent, item[0]))
            rows = Rows(rows.pieces, rows.size)  # its shards were those of the parents
        rows = yield from climb(tables, rows, routes[0], ENTITY)
        for route in routes[1:]:
            counts = yield from tables.joins.each((yield from climb(tables, rows, route, _OTHER_ENTITY)), _disagreeing)
            if sum(differing for differing, _ in counts) > _DISAGREEING * sum(both for _, both in counts):
                raise two_routes(routes[0], route, self.of)
        return (yield from tables.joins.route(rows.map(partial(_as_events, item[0] if item else None)), ENTITY))

    def _more(self, batch: Batch, order: np.ndarray) -> pa.Table:
        columns = {COUNTS: self.condition.holds(batch) if self.condition else np.ones(len(order), bool)}
        if self.value:
            columns[VALUE] = read_amounts(batch, *self.value)
        if self.item and not (self.item_link or self.item_via):
            columns |= key_columns(batch, self.item, ITEM, spelled=True)
        return pa.table(columns)


def climb(tables: Tables, rows: Rows, route: Route, name: str) -> Plan[Rows]:
    """Adds the key at the end of the route, under that name."""
    first = key_of(route[0][1])
    rows = rows.map(partial(_copied, first, name))
    for table, link in route[1:]:
        parents = yield from tables.keyed(table, only=[ID, key_of(link)])
        rows = yield from tables.joins.join(rows, name, parents, ID, partial(_step_up, name, key_of(link)))
        rows = Rows(rows.pieces, rows.size)  # its shards were those of the key before this step
    return rows


def _copied(key: str, name: str, rows: pa.Table) -> pa.Table:
    return extended(rows, {name: rows[key]})


def _step_up(name: str, link: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    return extended(rows, {name: parents[link].take(matches(rows[name], parents[ID]))})


def _item_of_parent(key: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    found = parents.take(matches(rows[key], parents[ID]))
    return extended(rows, {key: found[ITEM], spelling_of(key): found[spelling_of(ITEM)]})


def _disagreeing(writer: BundleWriter, piece: Piece) -> tuple[int, int]:
    differ = [pc.not_equal(rows[ENTITY], rows[_OTHER_ENTITY]).drop_null() for rows in piece()]
    return sum(pc.sum(each).as_py() or 0 for each in differ), sum(map(len, differ))


def _as_events(item_key: str | None, rows: pa.Table) -> pa.Table:
    if item_key:
        rows = extended(rows, {ITEM: rows[item_key], spelling_of(ITEM): rows[spelling_of(item_key)]})
    kept = [name for name in (ORDER, TIME, ENTITY, COUNTS, VALUE, ITEM, spelling_of(ITEM)) if name in rows.column_names]
    is_event = pc.and_(rows[ENTITY].is_valid(), pc.is_finite(rows[TIME]))
    return rows.select(kept).filter(is_event)

"""Reads the entities of a window question, each with the time at which it first appears.

An entity is asked about only at cutoffs after that time. It is the entity's own time if its table has a time column (a
clock), and otherwise the time of the first row in any table that mentions it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import Clock
from graphops.tables.joins import ORDER, Joins, Piece, Rows, extended, matches, stacked
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, key_of, spelling_of
from graphops.tasks.base import ENTITY
from graphops.tasks.routes import Route, climb

APPEARS = "@appears"  # The time from which the entity is asked about.
# Whether the entity has no time of its own. It then gets a prediction even before it appears.
IS_UNDATED = "@is undated"
BEGINS = "@begins"  # The entity's own time as written, if it has one. A date stands for the start of its day.


def read_entities(tables: Tables, of: str, route: Route, events: Rows) -> Plan[Rows]:
    """Return the entities in the shards of their ids. `events` are the target's rows, which came along `route`."""
    dataset = tables.dataset
    joins = tables.joins
    table = dataset.tables[of]
    mentions = [events.map(partial(_first_mentions, ENTITY))]
    for child, link in dataset.children(of):
        # An "open" table has no fixed list of rows: every id that a foreign key mentions is an entity.
        is_the_target = ((child, link),) == route and not table.is_open
        has_clock = bool(dataset.tables[child].clock)
        if (has_clock or table.is_open) and not is_the_target:
            key = key_of(link)
            rows = yield from tables.timed(child, only=[key], spelled=[key] if table.is_open else [])
            mentions.append(rows.map(partial(_first_mentions, key)))
        if not (has_clock or table.is_open or child == of):  # A person appears with the first use of any account.
            for further, step in (each for each in dataset.children(child) if dataset.tables[each[0]].clock):
                rows = yield from tables.timed(further, only=[key_of(step)])
                rows = yield from climb(tables, rows, ((further, step), (child, link)), ENTITY)
                mentions.append(rows.map(partial(_first_mentions, ENTITY)))
    mentioned = yield from joins.route(replace(stacked(*mentions), size=events.size), ID)
    mentioned = mentioned.undivided().map(partial(_first_mentions, ID))
    if table.is_open:
        return mentioned
    more = ([table.clock.column], partial(_read_own_time, table.clock)) if table.clock else None
    own = yield from joins.route((yield from tables.keyed(of, only=[ID], spelled=[ID], more=more)), ID)
    return (yield from joins.join(own, ID, mentioned, ID, _with_first_mention))


def count_before(joins: Joins, entities: Rows, moment: float) -> Plan[int]:
    """Count the entities that appear before a moment."""
    return sum((yield from joins.each(entities, partial(_count_before, moment=moment))))


def _read_own_time(clock: Clock, batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table({BEGINS: clock.moments(batch)})


def _first_mentions(key: str, rows: pa.Table) -> pa.Table:
    """Return each id once, with its earliest time, and with its spelling if any row spells it out."""
    columns = {TIME: pc.if_else(pc.is_finite(rows[TIME]), rows[TIME], np.inf)}
    if spelling_of(key) in rows.column_names:
        columns[spelling_of(ID)] = rows[spelling_of(key)]
    by_id = pa.table({ID: rows[key], **columns}).group_by(ID, use_threads=False)
    firsts = by_id.aggregate([(name, "min") for name in columns]).filter(pc.field(ID).is_valid())
    mentions = {ID: firsts[ID], spelling_of(ID): pa.nulls(len(firsts), pa.large_string())}
    mentions |= {name: firsts[f"{name}_min"] for name in columns}
    return pa.table(mentions | {ORDER: firsts[ID], APPEARS: mentions[TIME], IS_UNDATED: pc.is_inf(mentions[TIME])})


def _with_first_mention(own: pa.Table, mentioned: pa.Table) -> pa.Table:
    own = own.filter(own[ID].is_valid())
    first = mentioned[TIME].take(matches(own[ID], mentioned[ID])).fill_null(np.inf)
    is_dated = pc.is_finite(own[TIME])
    return extended(own, {APPEARS: pc.if_else(is_dated, own[TIME], first), IS_UNDATED: pc.invert(is_dated)})


def _count_before(writer: BundleWriter, piece: Piece, moment: float) -> int:
    return sum(int((rows[APPEARS].to_numpy() < moment).sum()) for rows in piece())

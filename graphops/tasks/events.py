"""Reads the rows that a window question's labels are made of, each with its entity, its time and its value.

These rows belong to the question's target table. A row "counts" if it meets the question's `where`. A parent is a row
that a foreign key points to, and a route is a chain of foreign keys, such as the one from a row to its entity.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.hashing import node_keys
from graphops.io.kinds import read_amounts
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset, Key
from graphops.tables.features import Origin
from graphops.tables.joins import ORDER, Piece, Rows, extended, matches
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, key_columns, key_of, scan_table, spelling_of, times_of
from graphops.tasks.base import ENTITY, ITEM, VALUE
from graphops.tasks.formula import Formula
from graphops.tasks.routes import Route, ambiguous_routes_error, climb, since_of, timed_steps
from graphops.tasks.when import WHEN, CountingTime
from graphops.tasks.where import Condition
from graphops.tasks.windows import Duration

COUNTS = "@counts"  # whether the row meets the question's condition
WORD = "@word"  # the row's value, where that is a class
_EVENT_COLUMNS = (ORDER, TIME, ENTITY, COUNTS, VALUE, WORD, WHEN, ITEM, spelling_of(ITEM))
_OTHER_ENTITY = "@other entity"
# The values of these constants are judgements.
_MOST_ROUTES = 4  # The most routes to the entities that are checked for agreement.
_DISAGREEING = 0.01  # the share of the rows on which two routes may lead to different entities
_RARELY_LATER = 0.01  # the share of the rows that may have a later parent before questions wait for those
_NEARLY_ALL_PARENTS = 0.999  # The share of the rows whose parents must exist by the end of that wait.


@dataclass(frozen=True)
class TargetRows:
    """Says which rows of which table make a question's answers, and what is read of each.

    Attributes:
        table: The target table.
        routes: The routes to the entities. The first is taken, and the others must agree with it.
        of: The table of the entities.
        entity_columns: The columns that name the entities, if those have no table of their own.
        condition: The question's `where`.
        amount: A column of numbers that gives each row's value, and the form in which they are written.
        formula: An expression that gives each row's value, in place of such a column.
        formula_gives: The column that the formula fills: `VALUE` for numbers, `WORD` for classes, or `ITEM` as hashes.
        when: The time at which a row counts, if that is not its own.
        item: The columns that name the item of a list.
        item_link: The link to the items' table, if they have one.
        item_via: The link to the row that names the item, such as a result's race for its circuit.
    """

    table: str
    routes: Sequence[Route]
    of: str
    entity_columns: Key = ()
    condition: Condition | Formula | None = None
    amount: tuple[str, str] | None = None
    formula: Formula | None = None
    formula_gives: str = VALUE
    when: CountingTime | None = None
    item: Key = ()
    item_link: str | None = None
    item_via: str | None = None

    @property
    def formulas(self) -> list[Formula]:
        return [each for each in (self.condition, self.formula) if isinstance(each, Formula)]

    @property
    def value_columns(self) -> list[str]:
        """The target's own columns from which a row's value is made."""
        return [self.amount[0]] if self.amount else self.formula.columns if self.formula else []

    @property
    def deciding(self) -> tuple[str, ...]:
        """The target's own columns that say whether a row counts, and for how much."""
        return tuple(dict.fromkeys([*(self.condition.columns if self.condition else ()), *self.value_columns]))

    @property
    def parent_columns(self) -> tuple[Origin, ...]:
        """The columns of other tables that say whether a row counts, and for how much."""
        return tuple(source.origin for each in self.formulas for source in each.sources.values() if source.route)

    def routes_to_later_rows(self, dataset: Dataset) -> list[Route]:
        """Return the routes to the parents that it reads and that may have been created after their rows."""
        return [route for each in self.formulas for route in each.routes if timed_steps(dataset, route, self.of)]

    def has_values_from_the_start(self, dataset: Dataset, late: Collection[str]) -> bool:
        """Return whether a row has its value before it counts. The `late` columns are written with `when`."""
        assert self.when
        table, column = self.when.source.origin
        written_later = {Origin(table, dataset.tables[table].files[0].column(each or "")) for each in (column, *late)}
        if self.formula is None:
            return self.amount is not None and Origin(self.table, self.amount[0]) not in written_later
        # An expression is evaluated only for the rows that meet the condition, which may be settled later.
        is_early = not (self.condition or self.routes_to_later_rows(dataset))
        return self._gives_numbers and is_early and written_later.isdisjoint(self.formula.origins(dataset))

    def read(self, tables: Tables) -> Plan[Rows]:
        """Return the target's rows with their entities, and with the columns that `as_events` needs."""
        routes = self.routes[:_MOST_ROUTES]
        item = [key_of(link)] if (link := self.item_via or self.item_link) else []
        when = [self.when.source] if self.when else []
        keys = [key_of(route[0][1]) for route in (*routes, *(source.route for source in when)) if route]
        keys += [key for formula in self.formulas for key in formula.keys]
        columns = [*self.deciding, *(() if item else self.item), *(each.column for each in when if not each.route)]
        rows = yield from tables.timed(self.table, only=[*keys, *item], spelled=item, more=(columns, self._read_own))
        for formula in self.formulas:
            rows = yield from formula.with_parents(tables, rows, self.of)
        if self.when:
            rows = yield from self.when.added_to(tables, rows, self.of)
        if item:
            rows = yield from self._with_items(tables, rows, item[0])
        rows = yield from climb(tables, rows, routes[0], ENTITY)
        for route in routes[1:]:
            counts = yield from tables.joins.each(
                (yield from climb(tables, rows, route, _OTHER_ENTITY)), _count_disagreements
            )
            if sum(differing for differing, _ in counts) > _DISAGREEING * sum(both for _, both in counts):
                raise ambiguous_routes_error(routes[0], route, self.of)
        return rows

    def wait_for_parents(self, tables: Tables, rows: Rows, at: float) -> Plan[str | None]:
        """Return the time by which nearly all rows have the parents that are read, or None if they have them at once.

        No row from the moment `at` on has a say.
        """
        dataset = tables.dataset
        if not (routes := self.routes_to_later_rows(dataset)):
            return None
        unit = DAY if dataset.is_dated else 1
        parts = yield from tables.joins.each(rows, partial(_count_waits, routes=routes, unit=unit, at=at))
        counts = sum((Counter(dict(part)) for part in parts), Counter[int]())
        if counts.total() - counts[0] <= _RARELY_LATER * counts.total():
            return None
        waits = sorted(counts)
        enough = np.cumsum([counts[wait] for wait in waits]).searchsorted(_NEARLY_ALL_PARENTS * counts.total())
        return f"{waits[enough]}{'d' * dataset.is_dated}"

    def as_events(self, tables: Tables, rows: Rows, settles: Duration) -> Plan[Rows]:
        """Return the rows of `read` in the shards of their entities. A row sees the parents that exist by `settles`."""
        return tables.joins.route(rows.map(partial(self._evaluate_formulas, settles, tables.dataset.zone)), ENTITY)

    def _read_own(self, batch: Batch, order: np.ndarray) -> pa.Table:
        condition = self.condition
        columns = {COUNTS: condition.holds(batch) if isinstance(condition, Condition) else np.ones(len(order), bool)}
        for formula in self.formulas:
            columns |= formula.read_own(batch)
        if self.amount:
            columns[VALUE] = read_amounts(batch, *self.amount)
        if self.when and not self.when.source.route:
            columns[WHEN] = self.when.read(batch, order)[WHEN]
        if self.item and not (self.item_link or self.item_via):
            columns |= key_columns(batch, self.item, ITEM, spelled=True)
        return pa.table(columns)

    def _with_items(self, tables: Tables, rows: Rows, key: str) -> Plan[Rows]:
        """Add the item that the foreign key `key` holds, or that the row which it points to names."""
        if not self.item_via:
            return rows.map(partial(_item_in_key, key))
        parent = tables.dataset.tables[self.table].links[self.item_via].parent
        named = {ID: tables.dataset.tables[parent].id, ITEM: self.item}
        parents = scan_table(tables.dataset, parent, named, spelled=[ITEM])
        rows = yield from tables.joins.join(rows, key, parents, ID, partial(_item_of_parent, key))
        return Rows(rows.pieces, rows.size)  # Its shards were those of the parents.

    def _evaluate_formulas(self, settles: Duration, zone: str | None, rows: pa.Table) -> pa.Table:
        """Drop rows without an entity or a time, and evaluate `where` and the value, which may read parent rows."""
        rows = rows.filter(pc.and_(rows[ENTITY].is_valid(), pc.is_finite(rows[TIME])))
        until = settles.after(_counting_times(rows), 1, zone) if self.formulas else None
        if isinstance(self.condition, Formula):
            rows = extended(rows, {COUNTS: self.condition.holds(rows, until)})
        if self.formula and until is not None:
            # As in SQL, only the rows that meet the condition are evaluated. It may be what keeps 0 out of a divisor.
            meets_condition = rows[COUNTS].to_numpy()
            values = self._convert_values(
                self.formula, self.formula.evaluate(rows.filter(meets_condition), until[meets_condition])
            )
            # Each value goes back to its own row, and the rows that were skipped get null.
            values = values.take(pa.array(np.cumsum(meets_condition) - 1, mask=~meets_condition))
            rows = extended(rows, {self.formula_gives: values.fill_null(math.nan) if self._gives_numbers else values})
        return rows.select([name for name in _EVENT_COLUMNS if name in rows.column_names])

    @property
    def _gives_numbers(self) -> bool:
        return self.formula_gives == VALUE

    def _convert_values(self, formula: Formula, values: pa.Array) -> pa.Array:
        """Convert a formula's values to what `formula_gives` names: numbers, class names or hashes of items."""
        if self._gives_numbers:
            numbers = values.cast(pa.float64(), safe=False)
            if pc.any(pc.is_inf(numbers)).as_py():
                raise InputError(
                    f"{formula.setting} is infinite for some rows. If it divides by 0, write nullif(DIVISOR, 0), "
                    "or leave those rows out with question.where"
                )
            return numbers
        words = values.cast(pa.large_string())
        if self.formula_gives == WORD:
            return words
        is_missing = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        return pa.array(node_keys(words.fill_null("")).view(np.int64), mask=is_missing)


def those_that_count(events: pa.Table) -> pa.Table:
    """Return the events that meet the question's `where`."""
    return events if pc.all(events[COUNTS]).as_py() else events.filter(events[COUNTS])


def _counting_times(rows: pa.Table) -> np.ndarray:
    """Return the time at which each row counts, or its own time while it waits."""
    return np.fmax(times_of(rows), rows[WHEN].to_numpy()) if WHEN in rows.column_names else times_of(rows)


def _count_waits(
    writer: BundleWriter, piece: Piece, routes: Sequence[Route], unit: float, at: float
) -> list[tuple[int, int]]:
    """Count the rows by the whole units of time from each to the latest of its parents."""
    counts = Counter[int]()
    for rows in piece():
        own = _counting_times(rows)
        latest = np.max([own, *(rows[since_of(route)].to_numpy() for route in routes)], axis=0)
        is_seen = np.isfinite(own) & (latest < at)
        waits, sizes = np.unique(np.ceil((latest[is_seen] - own[is_seen]) / unit), return_counts=True)
        counts.update(dict(zip(waits.astype(int).tolist(), sizes.tolist(), strict=True)))
    return list(counts.items())


def _item_in_key(key: str, rows: pa.Table) -> pa.Table:
    return extended(rows, {ITEM: rows[key], spelling_of(ITEM): rows[spelling_of(key)]})


def _item_of_parent(key: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    found = parents.take(matches(rows[key], parents[ID]))
    return extended(rows, {ITEM: found[ITEM], spelling_of(ITEM): found[spelling_of(ITEM)]})


def _count_disagreements(writer: BundleWriter, piece: Piece) -> tuple[int, int]:
    """Count the rows on which two routes lead to different entities, and those on which both lead to one."""
    differ = [pc.not_equal(rows[ENTITY], rows[_OTHER_ENTITY]).drop_null() for rows in piece()]
    return sum(pc.sum(each).as_py() or 0 for each in differ), sum(map(len, differ))

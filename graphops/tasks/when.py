"""Handles a question's `when`: the time at which a target row counts, such as the day on which an invoice is paid.

A row is "waiting" from its creation until that time. The column is empty until then, but the export shows it for all
past rows. So it would leak, and neither it nor the columns that are filled in with it are features. An example sees
only which rows were still waiting at its cutoff.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY, Clock, find_clock, on_one_clock
from graphops.tables.dataset import Dataset
from graphops.tables.joins import ORDER, Piece, Rows, extended, whole
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, times_of
from graphops.tables.timeline import Timeline
from graphops.tasks.base import ENTITY, VALUE
from graphops.tasks.formula import ColumnSource, find_source
from graphops.tasks.question import split_name
from graphops.tasks.routes import Route, read_along, since_of
from graphops.tasks.row_groups import value_codes
from graphops.tasks.row_sample import IS_OPEN, gather_sample, sample_shares

WHEN = "@when"  # the time from which a row counts, or NaN while it waits
# The columns of `waiting_changes`. The sum of each, up to a cutoff, describes the rows that were waiting then.
WAITING = "@waiting"  # The rows that exist but do not count yet.
RECENTLY_WAITING = "@recently waiting"  # The waiting rows that are at most `RECENT_WINDOWS` windows old.
DUE = "@due"  # The waiting rows whose time is set in advance, and lies in the window.
AMOUNT_OF = "@amount of "  # The prefix of a column that adds up the values of such rows instead of counting them.
RECENT_WINDOWS = 2

_SETTING = "question.when"
_CODE = "@code/"
# A time this far from its row's own means "never", for which exports write 1900-01-01, 1970-01-01 or 9999-12-31.
_PLACEHOLDER = 50 * 365 * DAY
# The values of these constants are judgements.
_NEWEST_ROWS = 50  # The number of newest rows that `is_filled_in_later` looks at.
_LEAST_WAITING = 10  # The fewest waiting rows, and the fewest others, that can be compared.
_COMMON = 0.5  # A value gives a column away if it is in this share of the rows that wait, or of the others,
_FAR_RARER = 0.15  # and at most this many times as common in the rest. Slow payers differ by less.
_FEWER_FILLED = 0.95  # If the newest rows have a value less often than this share of the usual, it comes later.


@dataclass(frozen=True)
class CountingTime:
    """Reads the column that `when` names.

    Attributes:
        source: The column, which may be that of a table that the target points to.
        clock: How its times are written.
        is_fixed: Whether the job states that it is set when its row is created, as the date of a booked stay is.
    """

    source: ColumnSource
    clock: Clock
    is_fixed: bool

    @staticmethod
    def on(dataset: Dataset, target: str, text: str) -> "CountingTime | None":
        """Check the column on its first rows. Return None if it is the target's own time already."""
        qualifier, name = split_name(text, dataset.tables) or ("", None)
        source = find_source(dataset, target, qualifier if name else "", name or text, _SETTING)
        table = dataset.tables[source.table]
        file = table.files[0]
        if not source.route and table.clock and file.column(table.clock.column) == source.column:
            return None
        try:
            clock = find_clock(table.key, table.files, source.column, dataset.source.text)
            clocks = on_one_clock([*dataset.clocks, clock], dataset.source.timezone, wants_dates=dataset.is_dated)
        except InputError as error:
            raise InputError(f"{_SETTING} must name a column of times: {error}") from None
        fixed = map(file.column, dataset.source.tables[source.table].fixed)
        return CountingTime(source, clocks[clock], source.column in fixed)

    def read(self, batch: Batch, order: np.ndarray) -> pa.Table:
        return pa.table({WHEN: self.clock.endings(batch)})

    def added_to(self, tables: Tables, rows: Rows, of: str) -> Plan[Rows]:
        """Complete `WHEN` in the target's rows, which have it from `read` if the column is their own."""
        if route := self.source.route:
            rows = yield from read_along(tables, rows, route, ([self.source.column], self.read), of)
        return rows.map(self._clip_to_creation_time)

    def _clip_to_creation_time(self, rows: pa.Table) -> pa.Table:
        exists = times_of(rows)
        if self.source.route:
            exists = np.maximum(exists, rows[since_of(self.source.route)].to_numpy())
        return extended(rows, {WHEN: np.maximum(self._without_placeholders(rows), exists)})

    def _without_placeholders(self, rows: pa.Table) -> np.ndarray:
        stated = rows[WHEN].to_numpy()
        is_placeholder = (
            self.clock.is_dated & np.isfinite(times_of(rows)) & (abs(stated - times_of(rows)) > _PLACEHOLDER)
        )
        return np.where(is_placeholder, np.nan, stated)

    def columns_filled_with_it(self, tables: Tables, route: Route) -> Plan[dict[str, str]]:
        """Return the columns that reveal whether a row is still waiting, such as `status`, each with the evidence.

        As features, they would tell a past example whether a row has come to count since. `route` leads to the
        entities.
        """
        name = self.source.table
        table = tables.dataset.tables[name]
        columns = [each.name for each in table.features.columns]
        columns += [column for key, link in table.links.items() if (name, key) not in route for column in link.columns]
        trusted = set(map(table.files[0].column, [self.source.column, *tables.dataset.source.tables[name].fixed]))
        columns = [column for column in columns if table.files[0].column(column) not in trusted]
        rows = yield from tables.timed(
            name, only=[], more=([self.source.column, *columns], partial(self._read_codes, columns))
        )
        rows = rows.map(self._with_states)
        sample = yield from gather_sample(tables.joins, rows, (yield from sample_shares(tables.joins, rows)))
        return (yield from tables.joins.run([partial(_find_revealing_columns, sample=sample, columns=columns)]))[0].info

    def _read_codes(self, columns: Sequence[str], batch: Batch, order: np.ndarray) -> pa.Table:
        codes = {_CODE + column: value_codes(batch, column) for column in columns}
        return extended(self.read(batch, order), {ID: order, **codes})

    def _with_states(self, rows: pa.Table) -> pa.Table:
        return extended(rows, {IS_OPEN: np.isnan(self._without_placeholders(rows))})

    def reasons(self, others: Mapping[str, str]) -> dict[str, str]:
        """Return why each of the `columns_filled_with_it` is left out, for the results."""
        table, column = self.source.origin
        advice = f"If it never changes after its row is created, add it to graph.tables.{table}.fixed"
        return {
            f"{table}.{name}": f"it seems to be written with {column}, as {why}. {advice}"
            for name, why in others.items()
        }

    def hidden_in(self, dataset: Dataset, others: Collection[str]) -> Dataset:
        """Return the data set without the columns `others`, and without the `when` column unless it is fixed."""
        hidden = [*others, *([] if self.is_fixed else [self.source.column])]
        return dataset.with_table(self.source.table, dataset.tables[self.source.table].without(hidden))


def _find_revealing_columns(writer: BundleWriter, sample: Piece, columns: Sequence[str]) -> dict[str, str]:
    """Return the columns whose commonest value separates waiting rows from the others, each with the evidence."""
    rows = whole(sample)
    is_waiting = rows[IS_OPEN].to_numpy()
    evidence = {}
    for column in columns if min(is_waiting.sum(), (~is_waiting).sum()) >= _LEAST_WAITING else ():
        codes = rows[_CODE + column].to_numpy()
        for side in (is_waiting, ~is_waiting):
            values, counts = np.unique(codes[side], return_counts=True)
            has_value = codes == values[counts.argmax()]
            if has_value[side].mean() >= _COMMON and has_value[~side].mean() < _FAR_RARER * has_value[side].mean():
                evidence[column] = (
                    f"one of its values is in {has_value[is_waiting].mean():.0%} of the rows that do not count yet, "
                    f"and in {has_value[~is_waiting].mean():.0%} of the others"
                )
    return evidence


def at_their_counting_times(rows: pa.Table) -> pa.Table:
    """Return the rows that have come to count, each with that time as its `TIME`."""
    return extended(rows, {TIME: rows[WHEN]}).filter(np.isfinite(rows[WHEN].to_numpy()))


def is_filled_in_later(created: Timeline) -> bool:
    """Return whether the newest rows still wait for their `WHEN`. If they do, all its values lie in the past."""
    body = created.body
    filled = body.filled[WHEN]
    newest = int(np.cumsum(body.rows[::-1]).searchsorted(_NEWEST_ROWS)) + 1
    return filled[-newest:].sum() / body.rows[-newest:].sum() < _FEWER_FILLED * filled.sum() / body.rows.sum()


def waiting_changes(rows: Rows, window: float, due_after: float | None, *, with_amounts: bool) -> Rows:
    """Return a row for each moment at which a target row starts or stops waiting. `where` has no say in that.

    Args:
        rows: All the target's rows, with their own times and with `WHEN`.
        window: The usual length of the question's window.
        due_after: The time from a cutoff to its window, if `WHEN` is known in advance.
        with_amounts: Whether the rows' values are known while they wait.
    """
    return rows.map(partial(_changes, window=window, due_after=due_after, with_amounts=with_amounts))


def _changes(rows: pa.Table, *, window: float, due_after: float | None, with_amounts: bool) -> pa.Table:
    """Return a row with +1 at the start of each span of waiting and one with -1 at its end, for a running sum."""
    exists = times_of(rows)
    counts_from = np.nan_to_num(rows[WHEN].to_numpy(), nan=np.inf)
    spans = {
        WAITING: (exists, counts_from),
        RECENTLY_WAITING: (exists, np.minimum(counts_from, exists + RECENT_WINDOWS * window)),
    }
    if due_after is not None:
        spans[DUE] = np.maximum(exists, counts_from - due_after - window), counts_from - due_after
    parts = []
    for name, (start, end) in spans.items():
        for times, sign in ((start, 1), (end, -1)):
            is_change = (start < end) & np.isfinite(times)
            signs = {each: np.full(int(is_change.sum()), sign * (each == name), np.float32) for each in spans}
            if with_amounts:
                amounts = np.nan_to_num(rows[VALUE].to_numpy()[is_change])
                signs |= {AMOUNT_OF + each: signs[each] * amounts for each in spans}
            parts.append(extended(rows.select([ORDER, ENTITY]).filter(is_change), {TIME: times[is_change], **signs}))
    return pa.concat_tables(parts)

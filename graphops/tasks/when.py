"""A question's `when`: the time at which a target row counts, such as the day on which an invoice is paid.

Such a column is empty until its time has come, and the export shows it for all past rows. So it is never read as a
feature. Questions see only which rows were still waiting for it at their cutoff.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY, Clock, find_clock, on_one_clock
from graphops.tables.dataset import Dataset
from graphops.tables.joins import ORDER, Joins, Piece, Rows, extended
from graphops.tables.rows import Tables
from graphops.tables.scan import TIME, times_of
from graphops.tables.timeline import Timeline
from graphops.tasks.base import ENTITY, VALUE
from graphops.tasks.formula import Source, find_source
from graphops.tasks.question import split_name
from graphops.tasks.routes import read_along, since_of

WHEN = "@when"  # the time from which a row counts, or NaN while it waits
# The columns of `waiting_changes`. The sum of each, up to a cutoff, describes the rows that were waiting then.
WAITING = "@waiting"
RECENTLY_WAITING = "@recently waiting"  # those of them that are at most `RECENT_WINDOWS` windows old
DUE = "@due"  # those whose time is set in advance, and lies in the window
AMOUNT_OF = "@amount of "  # starts the name of a column that adds up the values of such rows
RECENT_WINDOWS = 2

_SETTING = "question.when"
_PLACEHOLDER = 50 * 365 * DAY  # from a row's own time. Exports write 1900-01-01, 1970-01-01 or 9999-12-31 for "never".
# The values of these constants are judgements.
_NEWEST_ROWS = 50
_FEWER_FILLED = 0.95  # If the newest rows have a value less often than this share of the usual, it comes later.
_AS_OFTEN = 0.8  # Waiting rows that have an amount at least this often, relative to the others, have it from the start.


@dataclass(frozen=True)
class CountingTime:
    """Reads the column that `when` names.

    Attributes:
        source: The column, which may be that of a table that the target points to.
        clock: How its times are written.
        is_fixed: Whether the job states that it is set when its row is created, as the date of a booked stay is.
    """

    source: Source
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
        return rows.map(self._never_before_its_row)

    def _never_before_its_row(self, rows: pa.Table) -> pa.Table:
        stated = rows[WHEN].to_numpy()
        exists = times_of(rows)
        if self.clock.is_dated:
            stated = np.where(np.abs(stated - exists) < _PLACEHOLDER, stated, np.nan)
        if self.source.route:
            exists = np.maximum(exists, rows[since_of(self.source.route)].to_numpy())
        return extended(rows, {WHEN: np.maximum(stated, exists)})

    def hidden_in(self, dataset: Dataset) -> Dataset:
        """Return the data set without the column as a feature, unless it is fixed."""
        table = dataset.tables[self.source.table]
        spelled = table.files[0].column
        kept = tuple(
            each for each in table.features.columns if self.is_fixed or spelled(each.name) != self.source.column
        )
        return dataset.with_table(self.source.table, replace(table, features=replace(table.features, columns=kept)))


def at_their_counting_times(rows: pa.Table) -> pa.Table:
    """Return the rows that have come to count, each with that time as its `TIME`."""
    return extended(rows, {TIME: rows[WHEN]}).filter(np.isfinite(rows[WHEN].to_numpy()))


def is_filled_in_later(created: Timeline) -> bool:
    """Return whether the newest rows still wait for their `WHEN`. If they do, all its values lie in the past."""
    body = created.body
    filled = body.filled[WHEN]
    newest = int(np.cumsum(body.rows[::-1]).searchsorted(_NEWEST_ROWS)) + 1
    return filled[-newest:].sum() / body.rows[-newest:].sum() < _FEWER_FILLED * filled.sum() / body.rows.sum()


def waiting_rows_have_values(joins: Joins, rows: Rows) -> Plan[bool]:
    """Return whether a row has its value while it waits. An amount that is due does, and one that is paid does not."""
    counts = np.sum((yield from joins.each(rows, _count_values)), axis=0)
    counted, waiting = counts[:, 1] / counts.sum(axis=1).clip(1)
    return bool(waiting >= _AS_OFTEN * counted)


def _count_values(writer: BundleWriter, piece: Piece) -> list[list[int]]:
    """Count the rows by whether they wait, and by whether they have a value other than 0."""
    counts = np.zeros(4, int)
    for rows in piece():
        has_value = np.nan_to_num(rows[VALUE].to_numpy()) != 0
        counts += np.bincount(2 * np.isnan(rows[WHEN].to_numpy()) + has_value, minlength=4)
    return counts.reshape(2, 2).tolist()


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
    exists = times_of(rows)
    counts = np.nan_to_num(rows[WHEN].to_numpy(), nan=np.inf)
    spans = {
        WAITING: (exists, counts),
        RECENTLY_WAITING: (exists, np.minimum(counts, exists + RECENT_WINDOWS * window)),
    }
    if due_after is not None:
        spans[DUE] = np.maximum(exists, counts - due_after - window), counts - due_after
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

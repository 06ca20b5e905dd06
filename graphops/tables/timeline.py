"""The profile of a table over time: its rows, filled cells and repeated rows in each day.

One pass over a table's times and keys makes it. `coverage.py` reads it to decide which stretches of time are complete.

A *window* is the stretch after a cutoff over which a label is computed. A *stray* is a row whose time lies far from all
others, such as one with a mistyped year.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import GOLDEN, mix, to_unit
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY, WEEK
from graphops.tables.dataset import Dataset
from graphops.tables.gaps import HOURS_IN_A_DAY, leading_strays, trailing_strays
from graphops.tables.joins import ORDER, Joins, Piece, Rows, whole
from graphops.tables.rows import Tables
from graphops.tables.scan import TIME, key_of, keys_of, scan_table

HOUR = DAY / HOURS_IN_A_DAY
_LONGEST_HOURLY_WINDOW = 2 * DAY  # Windows up to this length are profiled by the hour.
_PERIODS_IN_A_WINDOW = 30  # Where times are plain numbers, a window is cut into this many periods, as a month is.
_MOST_PERIODS = 8192  # If more periods than this have rows, the periods are doubled in length.
_FINGERPRINTED_ROWS = 100_000  # Repeated rows are counted in a sample of about this size.


@dataclass(frozen=True)
class Timeline:
    """Counts for each period that has any rows, in order of time.

    Attributes:
        step: The length of a period. It is a day, unless the question's window is very short or times are numbers.
        is_dated: Whether the times are microseconds since 1970, and not plain numbers.
        earliest: The time of each period's first row.
        latest: The time of each period's last row.
        rows: The number of rows.
        sampled: The number of rows in a sample that holds either all copies of a row or none.
        single: The number of sampled rows that have no copy with the same time and keys.
        filled: The number of rows that have a value, for each link and for a question's target column.
    """

    step: float
    is_dated: bool
    earliest: np.ndarray
    latest: np.ndarray
    rows: np.ndarray
    sampled: np.ndarray
    single: np.ndarray
    filled: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def periods(self) -> np.ndarray:
        """The number of each period, counted from time 0."""
        return np.floor(self.earliest / self.step)

    @property
    def cycle(self) -> int:
        """The number of periods after which the weekly rhythm repeats, such as 7 days or 168 hours."""
        week = round(WEEK)
        return week // math.gcd(round(self.step), week) if self.is_dated else 1

    @property
    def is_coarse(self) -> bool:
        """Whether times name whole periods, as dates and years do, so that all rows of a period have the same time."""
        is_shared = self.rows > 1
        return bool(is_shared.any() and (self.earliest == self.latest)[is_shared].mean() > 0.5)

    @cached_property
    def body(self) -> "Timeline":
        """The timeline without the few rows that lie long before or long after all others."""
        stop = len(self) - trailing_strays(self.periods, self.rows, self.cycle)
        start = leading_strays(self.periods[:stop], self.rows[:stop], self.cycle)
        return self._take(slice(start, stop))

    @property
    def first(self) -> float:
        """The time of the first row that is no stray."""
        return float(self.body.earliest[0])

    @property
    def last(self) -> float:
        """The time of the last row that is no stray."""
        return float(self.body.latest[-1])

    def just_after(self, time: float) -> float:
        """Return the next whole second, or the next whole number."""
        tick = 1e6 if self.is_dated else 1.0
        return float((np.floor(time / tick) + 1) * tick)

    def before(self, moment: float) -> "Timeline":
        """Return the periods that began before that moment."""
        earlier = self._take(slice(0, int(self.earliest.searchsorted(moment))))
        return replace(earlier, latest=np.minimum(earlier.latest, np.nextafter(moment, -np.inf)))

    def _take(self, periods: slice) -> "Timeline":
        counts = {name: getattr(self, name)[periods] for name in ("earliest", "latest", "rows", "sampled", "single")}
        return replace(self, filled={name: each[periods] for name, each in self.filled.items()}, **counts)


def profile_tables(tables: Tables, window: float | None = None) -> Plan[dict[str, Timeline]]:
    """Return the timeline of each table that has a clock and rows. `window` is the length of the question's window."""

    def profile(name: str, joins: Joins) -> Plan[Timeline | None]:
        table = tables.dataset.tables[name]
        keys = keys_of(table) if table.links else {}
        rows = scan_table(tables.dataset, name, keys)
        filled = {link: key_of(link) for link in table.links}
        return profile_rows(replace(tables, joins=joins), name, rows, window, keys=list(keys), filled=filled)

    names = [name for name, table in tables.dataset.tables.items() if table.clock]
    timelines = yield from tables.joins.side_by_side(partial(profile, name) for name in names)
    return {name: timeline for name, timeline in zip(names, timelines, strict=True) if timeline}


def profile_rows(
    tables: Tables, name: str, rows: Rows, window: float | None, *, keys: Sequence[str], filled: Mapping[str, str]
) -> Plan[Timeline | None]:
    """Return the timeline of some rows of the table `name`, or None if none of them has a time.

    Args:
        tables: The data set.
        name: The table.
        rows: Its rows, with their times.
        window: The length of the question's window, if there is one.
        keys: The columns which, with its time, tell one row from another.
        filled: The columns whose values are counted, by the names that the user knows them by.
    """
    dataset = tables.dataset
    share = _FINGERPRINTED_ROWS / max(dataset.tables[name].rows, 1) if keys else 0
    summarise = partial(
        _summarise, step=_step(dataset, name, window), keys=keys, filled=list(filled.values()), share=share
    )
    summaries = yield from tables.joins.gather(rows.map(summarise))
    (merged,) = yield from tables.joins.run([partial(_merge, summaries=summaries)])
    if merged.info is None:
        return None
    counts = {name: np.array(values) for name, values in merged.info.items()}
    step = float(counts.pop("step"))
    filled_counts = {label: counts.pop(column) for label, column in filled.items()}
    return Timeline(step, dataset.is_dated, filled=filled_counts, **counts)


def _step(dataset: Dataset, name: str, window: float | None) -> float:
    """Return the length of the periods in which a table is profiled."""
    if not dataset.is_dated:
        return max((window or 0) // _PERIODS_IN_A_WINDOW, 1)
    clock = dataset.tables[name].clock or dataset.clocks[0]
    return HOUR if window and window <= _LONGEST_HOURLY_WINDOW and not clock.is_daily else DAY


def _summarise(rows: pa.Table, *, step: float, keys: Sequence[str], filled: Sequence[str], share: float) -> pa.Table:
    """Return a row of counts for each period, and one more for each distinct sampled row.

    Duplicates are found by a fingerprint, which hashes a row's time and keys. Sampling the given `share` of
    fingerprints keeps either all copies of a row or none. Rows outside the sample get the fingerprint 0, so they
    collapse into one row for each period.
    """
    is_timed = np.isfinite(rows[TIME].to_numpy())
    rows = rows if is_timed.all() else rows.filter(is_timed)
    times = rows[TIME].to_numpy()
    fingerprints = np.zeros(len(rows), np.uint64)
    if share:
        fingerprints = times.view(np.uint64)
        for key in keys:
            fingerprints = fingerprints * GOLDEN + rows[key].fill_null(0).to_numpy().view(np.uint64)
        fingerprints = mix(fingerprints)
        fingerprints *= to_unit(fingerprints) < share  # This sets those outside the sample to 0.
    counts = {"fingerprint": fingerprints, "earliest": times, "latest": times, "rows": np.ones(len(rows), np.int32)}
    counts |= {column: pc.invert(rows[column].is_null(nan_is_null=True)).cast(pa.int8()) for column in filled}
    summary, step = _by_period(pa.table(counts), step)
    return summary.append_column("step", [np.full(len(summary), step)]).append_column(ORDER, [np.arange(len(summary))])


def _by_period(counts: pa.Table, step: float) -> tuple[pa.Table, float]:
    """Add up the counts of each period and fingerprint. Return them with the step, which is doubled if need be."""
    sums = {name: {"earliest": "min", "latest": "max"}.get(name, "sum") for name in counts.column_names}
    del sums["fingerprint"]
    while True:
        counts = counts.append_column("period", pc.floor(pc.divide(counts["earliest"], float(step))))
        counts = counts.group_by(["period", "fingerprint"], use_threads=False).aggregate(list(sums.items()))
        periods = len(counts["period"].unique())
        counts = counts.drop_columns("period").rename_columns({f"{name}_{how}": name for name, how in sums.items()})
        if periods <= _MOST_PERIODS:
            return counts, step
        step *= 2


def _merge(writer: BundleWriter, summaries: Piece) -> dict[str, Any] | None:
    """Merge the summaries of all pieces into the arrays of a `Timeline`, or return None if there are no rows."""
    counts = whole(summaries)
    if not len(counts):
        return None
    counts, step = _by_period(counts.drop_columns(["step", ORDER]), pc.max(counts["step"]).as_py())
    rows = counts["rows"].to_numpy()
    is_sampled = counts["fingerprint"].to_numpy() != 0
    # The duplicates are now counted. Clearing the fingerprints lets the second grouping give one row for each period.
    counts = counts.drop_columns("fingerprint").append_column("fingerprint", [np.zeros(len(counts), np.uint64)])
    counts = counts.append_column("sampled", [rows * is_sampled]).append_column(
        "single", [is_sampled * (rows == 1) * 1]
    )
    counts, _ = _by_period(counts, step)
    return counts.drop_columns("fingerprint").sort_by("earliest").to_pydict() | {"step": step}

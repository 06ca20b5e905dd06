"""Features of a window question: its target in the windows before the cutoff, and its place in the calendar.

These are the lag features of forecasting. For "how much will each customer spend in the next 30 days?", the amount is
the spending in earlier spans of 30 days, and the pace is how often and how recently the customer ordered. If the target
has a yearly rhythm, the amounts are seasonally adjusted with the factors of `seasons.py`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.blocks.base import Block, BlockContext
from graphops.blocks.latest import LAST_VALUE
from graphops.blocks.seasons import YEAR, Seasons, year_offset
from graphops.blocks.waiting import baseline_column
from graphops.predict.baselines import Baseline
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY, WEEK, to_local_time, weekday_of
from graphops.tables.dataset import Dataset
from graphops.tables.describe import on_observed_clock
from graphops.tables.features import RECENCY, Column, Feature, with_features
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import Rows, extended
from graphops.tables.observed import Coverage
from graphops.tables.scan import DETAIL, ID, times_of
from graphops.tasks.base import ASKS_FOR_NONE, CUTOFF, ENTITY, LABEL_SEASON, SEASON_FACTOR, VALUE, Task, just_before
from graphops.tasks.window_statistics import figure_between
from graphops.tasks.window_task import WindowTask
from graphops.tasks.windows import Duration

AMOUNT = "the target in earlier windows"
PACE = "the target's pace"
SAME_WINDOW = "the target at the same time of year or week"
CALENDAR = "the calendar"
_SPANS = ((0, 1), (1, 2), (2, 3), (0, 3), (0, 6), (0, 12))  # Each span's end and start, in windows before the cutoff.
_BACK = (1, 2, 3)  # The time since the latest event, the second latest and the third latest are features.
_MONTH = 28 * DAY
_LEAST_CYCLES = 3  # Past cutoffs must cover this many days, weeks or months before their place in one is a feature.
_LEAST_YEAR_AGO = 3  # This many past cutoffs need a year of history before last year's window is a feature.
_MOST_CALENDAR_COLUMNS = 16


def _column(group: str, span: tuple[int, int] | None) -> Column:
    """Name the target's amount, or the count of its rows, over so many windows before the question or over all time."""
    window = f"{span[0]} to {span[1]}" if span else ""
    feature = Feature(None, (group,), "rate", window, is_dated=True, is_target=group == AMOUNT)
    return Column(f"{group}{DETAIL}{window or 'ever'}", feature)


def _named_column(group: str, detail: str, statistic: str, window: str = "", *, is_target: bool = False) -> Column:
    feature = Feature(None, (group,), statistic, window, is_dated=True, is_target=is_target)
    return Column(f"{group}{DETAIL}{detail}", feature)


def _recency_column(back: int) -> Column:
    return _named_column(PACE, f"since {back}", RECENCY, "" if back == 1 else f"{back} events back")


_AGE = _named_column(PACE, "age", RECENCY, "the first event")
_MISSED = _named_column(PACE, "missed", "events expected since the last")
# With a yearly rhythm, the amounts are seasonally adjusted. The baseline that a user would go by is not.
_UNADJUSTED = _named_column(AMOUNT, "the last, as it was", "unadjusted")
# An entity that is asked about at a fixed age has seldom had a whole window, so its last one is no forecast as it is.
_SO_FAR = _column(AMOUNT, _SPANS[0])._replace(name=f"{AMOUNT}{DETAIL}so far")


def baselines(features: Mapping[str, Feature], *, is_a_number: bool) -> dict[str, Baseline]:
    """Return the baselines whose columns are among those features."""
    last_window = _UNADJUSTED if _UNADJUSTED.name in features else _column(AMOUNT, _SPANS[0])
    known = {"last_window": (last_window, is_a_number), "recency": (_recency_column(1), False)}
    if _SO_FAR.name in features:
        known["last_window"] = (_SO_FAR, False)
    if LAST_VALUE.name in features:  # The time since the last row says little about the value of the next.
        known = {"last_window": known["last_window"], "last_value": (LAST_VALUE, is_a_number)}
    elif waiting := baseline_column(features):
        known["waiting"] = (Column(waiting, features[waiting]), False)
    return {
        name: Baseline(column.name, is_the_guess)
        for name, (column, is_the_guess) in known.items()
        if features.get(column.name) == column.feature
    }


@dataclass(frozen=True)
class Recent(Block):
    """Adds the target's amount and pace in earlier windows, and the window's place in the calendar."""

    name = "recent"
    order = 10
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        return (2 * len(_SPANS) + len(_BACK) + 4 + _MOST_CALENDAR_COLUMNS) * isinstance(task, WindowTask)

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        """Choose the cycles that are longer than the window and that past questions cover, and weigh the seasons."""
        window = context.questions.window
        assert window
        if not context.questions.is_dated:
            return {}
        length = window.length.usual_length
        covered = window.dates[-1] - window.dates[0]
        cycles = {"day": DAY, "week": WEEK, "month": _MONTH}
        used = [name for name, cycle in cycles.items() if length < cycle <= covered / _LEAST_CYCLES]
        if length > YEAR / 2 or (window.dates - YEAR >= window.timeline.first).sum() < _LEAST_YEAR_AGO:
            return {"cycles": used}
        noise = None
        # A season's factor reads the half year after the same window of last year, which must be over by the cutoff.
        if window.statistic in ("count", "sum") and DAY <= length <= YEAR / 2 - window.after.usual_length:
            noise = (yield from Seasons.of(context.tables.joins, window)).noise(length)
        return {"cycles": [*used, "year"], "seasonal noise": noise}

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        window = context.questions.window
        assert window
        joins = context.tables.joins
        coverage = context.tables.dataset.tables[window.column[0]].coverage
        noise = fitted.get("seasonal noise")
        describer = _Describer(
            statistic=window.statistic,
            length=window.length,
            after=window.after,
            settles=window.settles,
            zone=context.tables.dataset.zone,
            coverage=coverage,
            start=window.timeline.first,
            cycles=tuple(fitted.get("cycles", ())),
            seasons=None if noise is None else (yield from Seasons.of(joins, window)),
            noise=noise or 0.0,
            asks_for_none=window.asks_for_none,
            is_by_age=window.is_by_age,
            has_classes=window.has_classes,
        )
        events = window.events.map(partial(on_observed_clock, coverage)) if coverage else window.events
        return (yield from joins.join(rows, ID, events, ENTITY, describer, partial(ShardEvents, link=ENTITY)))


@dataclass(frozen=True)
class _Describer:
    """Adds the block's columns to some questions, given their entities' events."""

    statistic: str
    length: Duration
    after: Duration  # The time from a cutoff to the start of its window.
    settles: Duration | None
    zone: str | None
    coverage: Coverage
    start: float  # The time of the first event.
    cycles: tuple[str, ...]
    seasons: Seasons | None
    noise: float  # How much a season varies by chance from year to year. See `Seasons.noise`.
    asks_for_none: bool
    is_by_age: bool
    has_classes: bool

    def __call__(self, rows: pa.Table, events: ShardEvents) -> pa.Table:
        asked, date_of = np.unique(rows[CUTOFF].to_numpy(), return_inverse=True)
        dates = asked
        moments = times_of(rows)
        if self.settles:  # The windows end with the last events that were final by then.
            dates = self.settles.after(dates, -1, self.zone)
            moments = np.minimum(moments, just_before(dates)[date_of])
        edges = {back: self.length.after(dates, -back, self.zone) for span in _SPANS for back in span}
        starts = {back: just_before(each)[date_of] for back, each in edges.items()}
        if self.coverage:  # The events are on a clock that skips the gaps and the lag, so the bounds move to it too.
            cutoffs = self.coverage.cutoffs(moments)
            starts = {back: start + np.round(cutoffs - moments) for back, start in starts.items()}
            moments = cutoffs
        window_starts = self.after.after(asked, 1, self.zone)
        earlier_windows = dict(self._same_windows(window_starts))
        without_lag = replace(self.coverage, lag=0)
        bounds = {
            column: [without_lag.cutoffs(just_before(each))[date_of] for each in window]
            for column, window in earlier_windows.items()
        }
        measure = partial(self._measure, starts=starts, same_windows=bounds)
        figures = events.figures(rows[ID].to_numpy(), moments, measure)

        columns = self._rates(figures)
        for column, (first, end) in earlier_windows.items():
            is_observed = (first >= self.start) & (self.coverage.missing_between(first, end) == 0)
            is_over = bounds[column][1] <= moments  # It may lie within the lag, or not have settled.
            columns[column] = np.where(is_observed[date_of] & is_over, figures[column], np.nan)
        columns |= {column: values[date_of] for column, values in self._calendar(window_starts)}
        if seasons := self.seasons:  # Seasonal adjustment divides each amount by the factor of its own span.
            ends = self.length.after(window_starts, 1, self.zone)
            factor, in_hindsight = (
                seasons.factors(window_starts, ends, self.noise, are_over=are_over)[date_of]
                for are_over in (False, True)
            )
            is_none = np.full(len(rows), self.asks_for_none)
            rows = extended(rows, {SEASON_FACTOR: factor, LABEL_SEASON: in_hindsight, ASKS_FOR_NONE: is_none})
            columns[_UNADJUSTED] = columns[_column(AMOUNT, _SPANS[0])]
            for span in _SPANS:
                first, end = (edges[back] - self.coverage.lag for back in span[::-1])
                earlier = seasons.factors(first, end, self.noise, are_over=True)[date_of]
                columns[_column(AMOUNT, span)] = columns[_column(AMOUNT, span)] / earlier
                if span == _SPANS[0]:  # Other blocks count the last window as it was.
                    columns[_named_column(CALENDAR, "last season", "last season")] = np.log(earlier)
            columns |= {column: columns[column] / factor for column in earlier_windows}
        if self.is_by_age:
            columns[_SO_FAR] = columns.pop(_column(AMOUNT, _SPANS[0]))
        if self.has_classes:
            columns = {column: values for column, values in columns.items() if not column.feature.is_target}
        return with_features(rows, {column: values.astype(np.float32) for column, values in columns.items()})

    def _same_windows(self, asked: np.ndarray) -> Iterator[tuple[Column, tuple[np.ndarray, np.ndarray]]]:
        """Yield the question's own window as it lay a year or some weeks earlier, for yearly fees and weekly habits."""
        shifts = {f"{weeks} weeks ago": Duration(weeks, "w") for weeks in (1, 2, 3) if "week" in self.cycles}
        if "year" in self.cycles:
            is_by_date = year_offset(self.length.usual_length) == YEAR
            shifts["a year ago"] = Duration(1, "y") if is_by_date else Duration(52, "w")
        for name, shift in shifts.items():
            first = shift.after(asked, -1, self.zone)
            yield (
                _named_column(SAME_WINDOW, name, "rate", name, is_target=True),
                (first, self.length.after(first, 1, self.zone)),
            )

    def _calendar(self, asked: np.ndarray) -> Iterator[tuple[Column, np.ndarray]]:
        """Yield the place of each window's middle in its day, week and month."""
        days = to_local_time(asked + self.length.usual_length / 2, self.zone) / DAY if self.cycles else asked
        if "day" in self.cycles:
            for wave in (np.sin, np.cos):
                yield (
                    _named_column(CALENDAR, f"hour, {wave.__name__}", "hour", wave.__name__),
                    wave(2 * np.pi * (days % 1)),
                )
        for weekday in range(7) if "week" in self.cycles else ():
            yield (
                _named_column(CALENDAR, f"weekday {weekday}", "weekday", str(weekday)),
                weekday_of(days) == weekday,
            )
        if "month" in self.cycles:
            dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
            yield (
                _named_column(CALENDAR, "day of the month", "day of the month"),
                (dates - dates.astype("datetime64[M]")).astype(int),
            )

    def _rates(self, figures: Mapping[Column, np.ndarray]) -> dict[Column, np.ndarray]:
        """Convert times to numbers of windows, and totals to rates per window since each entity's first event."""
        columns = {
            column: figures[column] / self.length.usual_length for column in (_AGE, *map(_recency_column, _BACK))
        }
        age = columns[_AGE]
        is_additive = self.statistic in ("count", "sum")
        for span in (*_SPANS, None):
            windows = np.fmax(np.fmin(age, span[1] - span[0]) if span else age, 1)
            columns[_column(AMOUNT, span)] = figures[_column(AMOUNT, span)] / (windows if is_additive else 1)
            if self.statistic != "count":
                columns[_column(PACE, span)] = figures[_column(PACE, span)] / windows
        columns[_MISSED] = columns[_recency_column(1)] * figures[_column(PACE, None)] / np.fmax(age, 1)
        return columns

    def _measure(
        self,
        history: EventHistory,
        *,
        starts: Mapping[int, np.ndarray],
        same_windows: Mapping[Column, list[np.ndarray]],
    ) -> dict[Column, PartialAggregate]:
        places = {back: history.place_at(moments) for back, moments in starts.items()}
        figures = {_AGE: history.since(None)} | {_recency_column(back): history.since(back) for back in _BACK}
        for span in (*_SPANS, None):
            first, stop = (places[span[1]], places[span[0]]) if span else (history.first, history.stop)
            since = starts[span[1]] if span else None
            figures[_column(AMOUNT, span)] = figure_between(history, first, stop, self.statistic, since)
            figures[_column(PACE, span)] = history.between(first, stop, VALUE, "count")
        for column, (start, end) in same_windows.items():
            first, stop = map(history.place_at, (start, end))
            figures[column] = figure_between(history, first, stop, self.statistic, start)
        return figures

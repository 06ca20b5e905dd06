"""The very quantity that a question asks about, in each of the windows before it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.blocks.base import Block, BlockContext
from graphops.predict.baselines import Baseline
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.describe import on_observed_clock
from graphops.tables.features import RECENCY, Column, Feature, with_features
from graphops.tables.history import Figure, History, Timelines
from graphops.tables.joins import Rows
from graphops.tables.observed import Coverage
from graphops.tables.scan import DETAIL, ID, times_of
from graphops.tasks.asked import AskedTask
from graphops.tasks.base import ASKED, ENTITY, VALUE, Task, just_before
from graphops.tasks.windows import Duration

AMOUNT, PACE = "the target in earlier windows", "the target's pace"
_SPANS = ((0, 1), (1, 2), (2, 3), (0, 3), (0, 6), (0, 12))  # in windows before the question
_BACK = (1, 2, 3)


def _column(group: str, span: tuple[int, int] | None) -> Column:
    """Name the target's amount, or the count of its rows, over so many windows before the question or over all time."""
    window = f"{span[0]} to {span[1]}" if span else ""
    feature = Feature(None, (group,), "rate", window, is_dated=True, is_target=group == AMOUNT)
    return Column(f"{group}{DETAIL}{window or 'ever'}", feature)


def _pace(detail: str, statistic: str, window: str = "") -> Column:
    return Column(f"{PACE}{DETAIL}{detail}", Feature(None, (PACE,), statistic, window, is_dated=True))


def _since(back: int) -> Column:
    return _pace(f"since {back}", RECENCY, "" if back == 1 else f"{back} events back")


_AGE = _pace("age", RECENCY, "the first event")
_MISSED = _pace("missed", "events expected since the last")


def baselines(features: Mapping[str, Feature], *, is_a_number: bool) -> dict[str, Baseline]:
    """Return the baselines whose columns are among those features."""
    last_window = _column(AMOUNT, _SPANS[0])
    known = {"last_window": (last_window, is_a_number), "recency": (_since(1), False)}
    return {
        name: Baseline(column.name, is_the_guess)
        for name, (column, is_the_guess) in known.items()
        if features.get(column.name) == column.feature
    }


@dataclass(frozen=True)
class Recent(Block):
    name = "recent"
    order = 10

    def width(self, dataset: Dataset, task: Task) -> int:
        return (2 * len(_SPANS) + len(_BACK) + 4) * isinstance(task, AskedTask)

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        window = context.questions.window
        assert window
        coverage = context.tables.dataset.tables[window.column[0]].coverage
        combine = partial(
            _describe,
            statistic=window.statistic,
            length=window.length,
            settles=window.settles,
            zone=context.tables.dataset.zone,
            coverage=coverage,
        )
        events = window.events.map(partial(on_observed_clock, coverage)) if coverage else window.events
        return context.tables.joins.join(rows, ID, events, ENTITY, combine, partial(Timelines, link=ENTITY))


def _describe(
    rows: pa.Table,
    events: Timelines,
    *,
    statistic: str,
    length: Duration,
    settles: Duration | None,
    zone: str | None,
    coverage: Coverage,
) -> pa.Table:
    dates, date_of = np.unique(rows[ASKED].to_numpy(), return_inverse=True)
    moments = times_of(rows)
    if settles:  # the windows end with the last events that were final by then
        dates = settles.after(dates, -1, zone)
        moments = np.minimum(moments, just_before(dates)[date_of])
    starts = {back: just_before(length.after(dates, -back, zone))[date_of] for span in _SPANS for back in span}
    if coverage:
        cutoffs = coverage.cutoffs(moments)
        starts = {back: start + np.round(cutoffs - moments) for back, start in starts.items()}
        moments = cutoffs
    found = events.figures(rows[ID].to_numpy(), moments, partial(_measure, starts=starts, statistic=statistic))
    columns = {name: found[name] / length.usual_length for name in (_AGE, *map(_since, _BACK))}  # in windows
    age = columns[_AGE]
    # Each is for one window, and counts only the time since the entity's first event.
    for span in (*_SPANS, None):
        windows = np.fmax(np.fmin(age, span[1] - span[0]) if span else age, 1)
        columns[_column(AMOUNT, span)] = found[_column(AMOUNT, span)] / (
            windows if statistic in ("count", "sum") else 1
        )
        if statistic != "count":
            columns[_column(PACE, span)] = found[_column(PACE, span)] / windows
    columns[_MISSED] = columns[_since(1)] * found[_column(PACE, None)] / np.fmax(age, 1)
    return with_features(rows, {name: values.astype(np.float32) for name, values in columns.items()})


def _measure(history: History, *, starts: dict[int, np.ndarray], statistic: str) -> dict[Column, Figure]:
    places = {back: history.place_at(moments) for back, moments in starts.items()}
    figures = {_AGE: history.since(None)} | {_since(back): history.since(back) for back in _BACK}
    for span in (*_SPANS, None):
        first, stop = (places[span[1]], places[span[0]]) if span else (history.first, history.stop)
        figures[_column(AMOUNT, span)] = history.between(first, stop, VALUE, statistic)
        figures[_column(PACE, span)] = history.between(first, stop, VALUE, "count")
    return figures

"""Decides from the tables' timelines where their complete data end, and which stretches of them are missing.

A *gap* is such a stretch, as after an outage, and a table's *lag* is the time by which its complete rows trail the
cutoff. `now` is the cutoff of the new predictions, and `window` is the length of time over which a label is computed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset
from graphops.tables.gaps import (
    FEW_SINGLE_ROWS,
    FEW_VALUES,
    MOST_PERIODS,
    Series,
    batch_interval,
    is_last_period_short,
    spread_out,
)
from graphops.tables.observed import Cause, Coverage, Gap
from graphops.tables.timeline import Timeline

# A window that lacks less than this share of its time still gives labels, which are then too low by at most as much.
# This is a judgement.
NEGLIGIBLE_SHARE = 0.1
_PERMANENT_SHARE = 0.25  # A fall that has lasted this share of a table's history is permanent. This is a judgement.
_STALE_WINDOWS = 2  # After this many windows without rows, all periods of the reported score lie after the table's end.
_MAX_EXPECTED_ROWS = 5  # If more rows than this were expected, the chance of seeing none is below 1%.


def find_gaps(timeline: Timeline, now: float, columns: Collection[str] = (), window: float | None = None) -> list[Gap]:
    """Return the stretches before `now` that lack rows, lack values in `columns`, or were loaded more than once.

    Rows from `now` on are ignored. A gap that has not closed by then ends at `now`.
    """
    if not len(timeline := timeline.before(now)):
        return []
    timeline = timeline.body
    periods = timeline.periods
    occupied = int(periods[-1] - periods[0]) + 1
    # The period that holds `now` is incomplete, so it is not counted.
    elapsed = int(np.floor(now / timeline.step) - periods[0])
    if max(occupied, elapsed) > MOST_PERIODS:
        return []
    elapsed = max(elapsed, occupied) if timeline.is_coarse else elapsed

    def series(counts: np.ndarray, exposure: np.ndarray, fraction: float) -> Series:
        counts, exposure = (spread_out(periods, each, occupied) for each in (counts, exposure))
        return Series(counts, exposure, timeline.cycle, fraction)

    def gaps(stretches: Iterable[tuple[int, int]], cause: Cause, column: str | None = None) -> Iterator[Gap]:
        for start, stop in stretches:
            reaches_the_end = stop >= min(occupied, elapsed)
            is_permanent = reaches_the_end and min(stop, occupied) - start > max(_PERMANENT_SHARE * occupied, 1)
            if not is_permanent:
                yield Gap(*_bounds(timeline, start, occupied if reaches_the_end else stop, now), cause, column)

    rows = Series.of_rows(spread_out(periods, timeline.rows, elapsed), timeline.cycle)
    stretches = rows.missing_stretches()
    if elapsed > occupied and rows.is_missing(occupied, elapsed):
        stretches.append((occupied, elapsed))
    # Numbered periods may differ in size, so a short last one is excluded only if it would be a whole label window.
    has_equal_periods = timeline.is_dated or window == timeline.step
    if timeline.is_coarse and has_equal_periods and is_last_period_short(periods, timeline.rows, timeline.cycle):
        stretches.append((occupied - 1, elapsed))
    found_gaps = list(gaps(stretches, "rows"))
    for column in columns:
        filled = series(timeline.filled[column], timeline.rows, FEW_VALUES)
        found_gaps += gaps(filled.missing_stretches(), "values", column)
    if 2 * timeline.single.sum() > timeline.sampled.sum():  # Otherwise times and keys do not tell the rows apart.
        found_gaps += gaps(series(timeline.single, timeline.sampled, FEW_SINGLE_ROWS).missing_stretches(), "repeats")
    return [gap for gap in found_gaps if gap.start < gap.end]


def _bounds(timeline: Timeline, start: int, stop: int, now: float) -> tuple[float, float]:
    """Return the time just after the last row before those periods, and that of the first row after them."""
    before, after = (timeline.periods - timeline.periods[0]).searchsorted([start, stop])
    begins = timeline.just_after(timeline.latest[max(before - 1, 0)])
    if after == len(timeline):
        return begins, now
    ends = float(np.floor(timeline.earliest[after]))
    if timeline.is_dated and timeline.is_coarse:  # A date is timed at its day's end, and the whole day is complete.
        ends = timeline.just_after(ends) - DAY
    return begins, ends


def coverage_from(gaps: Iterable[Gap], now: float, window: float | None) -> Coverage:
    """Return the coverage of a table with those gaps. Without a window, only a gap that lasts until `now` matters."""
    kept: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: (gap.start, -gap.end)):
        is_long = window is not None and (gap.end - gap.start > NEGLIGIBLE_SHARE * window or gap.cause == "repeats")
        if (is_long or gap.end >= now) and not (kept and gap.end <= kept[-1].end):
            kept.append(gap)
    # The lag reaches back from `now` through all gaps that touch one another.
    complete_until = now
    for gap in reversed(kept):
        if gap.end >= complete_until:
            complete_until = gap.start
    return Coverage(tuple(kept), now - complete_until)


def event_table_coverage(
    dataset: Dataset, timelines: Mapping[str, Timeline], of: str, now: float, end: float, window: float | None
) -> dict[str, Coverage]:
    """Return the coverage at `now` of each table of events, which is any with links but the entity table `of`.

    `end` is the end of the data, which may be after `now`.
    """
    coverages = {}
    for name, timeline in timelines.items():
        links = dataset.tables[name].links
        if links and name != of:
            to_entities = [key for key, link in links.items() if link.parent == of]
            gaps = find_gaps(timeline, now, to_entities if len(to_entities) == 1 else (), window)
            gaps = [gap._replace(column=gap.column and f"{name}.{gap.column}") for gap in gaps]
            coverage = coverage_from(gaps, now, window)
            if coverage.lag > max(_PERMANENT_SHARE * (now - timeline.first), _STALE_WINDOWS * (window or 0)):
                continue  # The table was discontinued, and the latest past questions already see it as stale.
            coverages[name] = replace(coverage, lag=max(coverage.lag, _lag_of_batches(timeline, max(now, end))))
    return coverages


def _lag_of_batches(timeline: Timeline, end: float) -> float:
    """Return how long the rows of a weekly or monthly table take to become complete, or 0 if they come at once.

    A total that is dated at the start of its month is complete only at the month's end. That shows at the end of the
    data, where the newest batch is partial or has not come yet.
    """
    if not (len(timeline := timeline.before(end)) and timeline.is_coarse):
        return 0.0
    interval = batch_interval(timeline.periods) * timeline.step
    is_partial = is_last_period_short(timeline.periods, timeline.rows, timeline.cycle)
    lag = end - timeline.just_after(timeline.latest[-1 - is_partial])
    return min(lag, 2 * interval) if lag >= interval - timeline.step else 0.0


def end_of_data(target: Timeline, others: Iterable[Timeline], window: float) -> float:
    """Return the time up to which the target table's rows are complete.

    That is just after its last row, or after the last row of another table that ends not much later. If the target's
    rows are so rare that a longer stretch without any is plausible, the table that ends next sets the time.
    """
    later = sorted(each.last for each in others if each.last > target.last)
    rate = target.body.rows.sum() / max(target.last - target.first, target.step)
    near = [last for last in later if last < target.last + window / 2]
    plausible = [last for last in later if rate * (last - target.last) < _MAX_EXPECTED_ROWS]
    return target.just_after(max([target.last, *near, *plausible[:1]]))

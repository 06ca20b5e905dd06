"""Finds stray dates and stretches of missing data in a time series of counts.

A stretch counts as missing only if its level is significantly and far below that on both sides of it, and if it is not
part of a recurring pattern such as weekends, monthly batches or an off-season.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import bdtr, pdtr

# The thresholds in this module are judgements, each with the reasoning behind it.

# Demand can halve from one week to the next, so only a fall to a third of the usual rows counts as an outage.
FEW_ROWS = 1 / 3
# The share of rows that have a value does not follow demand, so a smaller fall is enough. The same threshold marks a
# last period that is smaller than all comparable ones.
FEW_VALUES = 0.7
# A load that ran twice leaves no row without a duplicate. A busy day, when many rows are equal by chance, leaves far
# more than this share.
FEW_SINGLE_ROWS = 0.1

_SIGNIFICANCE_LEVEL = 1e-6  # This gives about one false alarm in a thousand tables of a thousand days each.
_MAX_STRAY_SHARE = 0.02  # Mistyped dates make up less than this share of a table's rows.
_MAX_STRAY_RATE = 0.05  # Strays come at under this share of the usual rate. A feed that has resumed soon brings more.
_NEIGHBOURING_CYCLES = 4  # A stretch is compared with up to four weeks on each side.
_CYCLES_IN_A_YEAR = 52
_MIN_RECURRENCES = 3  # This many similar stretches make a recurring pattern. Two outages can be bad luck.
_RECURRENCE_RANGE = 10  # Similar stretches are sought within this many times the length of the stretch.
_LEVEL_TOLERANCE = 0.2  # A yearly closure that moves by a day or two changes its level by about this share.
_COMPARED_PERIODS = 8  # The last period is compared with this many earlier ones.
HOURS_IN_A_DAY = 24
MOST_PERIODS = 1_000_000  # A longer series is not searched.


@dataclass(frozen=True)
class Series:
    """A time series of counts for consecutive periods.

    Attributes:
        counts: The count of each period, such as its rows or its filled cells.
        exposure: What each count should be proportional to, such as the weight of its weekday or its number of rows. A
            count divided by its exposure is called its level.
        cycle: The number of periods in the seasonal cycle, which is 7 for days and 168 for hours.
        fraction: A stretch is missing data if its level is below this share of the usual level.
    """

    counts: np.ndarray
    exposure: np.ndarray
    cycle: int
    fraction: float

    @staticmethod
    def of_rows(rows: np.ndarray, cycle: int) -> "Series":
        """Build a series of row counts whose exposure follows the cycle, so that a quiet Sunday is expected."""
        if len(rows) < _MIN_RECURRENCES * cycle:  # A short hourly series may still show a daily cycle.
            cycle = min(cycle, HOURS_IN_A_DAY)
        phases = np.arange(len(rows)) % cycle
        weights = np.ones(cycle)
        if len(rows) >= _MIN_RECURRENCES * cycle:
            weights = np.bincount(phases, rows, cycle) / np.bincount(phases, minlength=cycle)
        return Series(rows, weights[phases], cycle, FEW_ROWS)

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.pad(np.cumsum([self.counts, self.exposure], axis=1, dtype=np.float64), ((0, 0), (1, 0)))

    def _totals(self, start: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """Return the counts and the exposure of the periods from `start` to `stop`."""
        size = len(self.counts)
        return self._cumulative[:, np.clip(stop, 0, size)] - self._cumulative[:, np.clip(start, 0, size)]

    def _neighbour_totals(self, start: np.ndarray | int, stop: np.ndarray | int, length: int) -> list[np.ndarray]:
        """Return the totals of the whole cycles just before a stretch of that length, and of those just after it."""
        cycles = min(-(-length // self.cycle), _NEIGHBOURING_CYCLES)
        reach = max(self.cycle * cycles, _NEIGHBOURING_CYCLES)
        return [self._totals(start - reach, start), self._totals(stop, stop + reach)]

    def is_missing(self, start: int, stop: int) -> bool:
        """Return whether the stretch is significantly and far below both of its neighbours, and does not recur."""
        count, exposure = self._totals(start, stop)
        before, after = self._neighbour_totals(start, stop, stop - start)
        if not (exposure and before[1]):
            return False
        for neighbour_count, neighbour_exposure in [before, after] if after[1] else [before]:
            is_low = count / exposure < self.fraction * neighbour_count / neighbour_exposure
            p_value = bdtr(int(count), int(count + neighbour_count), exposure / (exposure + neighbour_exposure))
            if not (is_low and p_value < _SIGNIFICANCE_LEVEL):
                return False
        return not (self._is_yearly(start, stop) or self._has_recurrences(start, stop))

    def _relative_level(self, start: int, stop: int) -> float:
        """Return the level of a stretch as a share of the level before it, or after it at the start of the series."""
        count, exposure = self._totals(start, stop)
        before, after = self._neighbour_totals(start, stop, stop - start)
        neighbour_count, neighbour_exposure = before if before[1] else after
        return count / exposure * neighbour_exposure / neighbour_count if exposure and neighbour_count else np.inf

    def _is_yearly(self, start: int, stop: int) -> bool:
        """Return whether the same stretch in the year before or after has about as low a level."""
        year = _CYCLES_IN_A_YEAR * self.cycle  # Plain numbers may count weeks.
        if stop - start >= year:
            return False
        slack = 1 + (stop - start) // 4  # Holidays and seasons move a little from year to year.
        shifts = [sign * (year + days) for sign in (-1, 1) for days in range(-slack, slack + 2)]
        exposure = self._totals(start, stop)[1]
        within = [shift for shift in shifts if 2 * self._totals(start + shift, stop + shift)[1] > exposure]
        return any(
            self._relative_level(start + shift, stop + shift) < self._relative_level(start, stop) + _LEVEL_TOLERANCE
            for shift in within
        )

    def _has_recurrences(self, start: int, stop: int) -> bool:
        """Return whether several other stretches nearby are nearly as long, and as far below their own neighbours."""
        length = -(-3 * (stop - start) // 4)  # Months and seasons vary in length.
        reach = _RECURRENCE_RANGE * max(stop - start, self.cycle)
        starts = np.arange(max(start - reach, 0), min(stop + reach, len(self.counts) - length + 1))
        counts, exposures = self._totals(starts, starts + length)
        is_low = 2 * exposures > self._totals(start, stop)[1]
        is_low &= (starts + length <= start - length) | (starts >= stop + length)
        neighbour_counts, neighbour_exposures = np.add(*self._neighbour_totals(starts, starts + length, stop - start))
        is_low &= counts * neighbour_exposures < self.fraction * neighbour_counts * exposures
        # Low windows that overlap count as one recurrence.
        return (np.diff(starts[is_low], prepend=-2 * length) > length).sum() >= _MIN_RECURRENCES

    def missing_stretches(self) -> list[tuple[int, int]]:
        """Return the start and the stop of each stretch of missing data, in order."""
        # This is the log-likelihood ratio of a level that is well below `fraction`, against the usual level.
        low = self.fraction**2
        log_ratios = (1 - low) * self._usual_levels() * self.exposure + np.log(low) * self.counts
        return sorted(stretch for stretch in _positive_runs(log_ratios) if self.is_missing(*stretch))

    def _usual_levels(self) -> np.ndarray:
        """Return for each period the median level of the cycles in the year up to it."""
        starts = np.arange(0, len(self.counts), self.cycle)
        counts, exposures = self._totals(starts, starts + self.cycle)
        is_exposed = exposures > 0
        if not is_exposed.any():
            return np.zeros(len(self.counts))
        levels = counts[is_exposed] / exposures[is_exposed]
        # The first cycles have no year before them, so the median of the first year stands in for it.
        padded = np.append(np.full(_CYCLES_IN_A_YEAR, np.median(levels[:_CYCLES_IN_A_YEAR])), levels)
        medians = np.median(sliding_window_view(padded, _CYCLES_IN_A_YEAR + 1), axis=1)
        return np.repeat(medians[(np.cumsum(is_exposed) - 1).clip(0)], self.cycle)[: len(self.counts)]


def _positive_runs(evidence: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the stretch with the largest sum, then search each side of it, for as long as the sum is significant.

    This is the maximum-subarray problem, solved with prefix sums. `evidence` holds each period's log-likelihood ratio.
    """
    to_search = [(0, len(evidence))]
    while to_search:
        first, last = to_search.pop()
        cumulative = np.append(0, np.cumsum(evidence[first:last]))
        sums = cumulative - np.minimum.accumulate(cumulative)
        if sums.max() > -np.log(_SIGNIFICANCE_LEVEL):
            stop = len(sums) - 1 - int(sums[::-1].argmax())
            start = int(cumulative[: stop + 1].argmin())
            yield first + start, first + stop
            to_search += [(first, first + start), (first + stop, last)]


def spread_out(periods: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    """Return the counts of `size` consecutive periods from the first, with a zero for each period without rows."""
    return np.bincount((periods - periods[0]).astype(np.int64), counts, size)[:size]


def trailing_strays(periods: np.ndarray, rows: np.ndarray, cycle: int) -> int:
    """Return how many of the last periods hold only stray rows, such as those with a mistyped year.

    `periods` lists only the periods that have rows. Strays follow a stretch without rows that no recurring pattern
    explains, and they are far too few to be the table's continuation.
    """
    stop = len(periods)
    while (last := _last_before_strays(periods[:stop], rows[:stop], cycle)) is not None:
        stop = last + 1
    return len(periods) - stop


def _last_before_strays(periods: np.ndarray, rows: np.ndarray, cycle: int) -> int | None:
    """Return the index of a period after which there are only strays, or None if there is no such period."""
    later_shares = 1 - np.cumsum(rows)[:-1] / rows.sum()
    empty_runs = np.diff(periods) - 1
    spans = periods[:-1] - periods[0] + 1
    # A placeholder such as 9999-12-31 may be on many rows, and lies very far off.
    is_placeholder = (empty_runs > _RECURRENCE_RANGE * np.maximum(spans, _CYCLES_IN_A_YEAR * cycle)) & (
        later_shares < 0.5
    )
    candidates = empty_runs * (is_placeholder | (later_shares <= _MAX_STRAY_SHARE))
    if not candidates.any():
        return None
    last = int(candidates.argmax())
    if empty_runs[last] > spans[last] or _are_strays(periods, rows, last, cycle):
        return last
    # The longest empty run may lie between scattered strays. They then begin at the likeliest change point of the rate.
    first = int((later_shares > _MAX_STRAY_SHARE).sum())
    reach = _NEIGHBOURING_CYCLES * cycle
    rate = rows[: first + 1][periods[: first + 1] > periods[first] - reach].sum() / reach
    log_ratios = rate * (periods[-1] - periods[:-1]) + np.log(_MAX_STRAY_RATE) * later_shares * rows.sum()
    if first == len(log_ratios):
        return None
    last = first + int(log_ratios[first:].argmax())
    return last if _are_strays(periods, rows, last, cycle, is_scattered=True) else None


def leading_strays(periods: np.ndarray, rows: np.ndarray, cycle: int) -> int:
    """Return how many of the first periods hold only stray rows, such as those dated 1970-01-01."""
    return trailing_strays(-periods[::-1], rows[::-1], cycle)


def _are_strays(periods: np.ndarray, rows: np.ndarray, last: int, cycle: int, *, is_scattered: bool = False) -> bool:
    """Return whether the rows after the period `last` are far too few, and the empty stretch there does not recur.

    The empty stretch lasts up to the first of those rows or, if they are scattered, up to the last.
    """
    start, stop, end = (int(periods[place] - periods[0]) for place in (last, -1 if is_scattered else last + 1, -1))
    if stop > MOST_PERIODS:
        return False
    series = Series.of_rows(spread_out(periods[: last + 1], rows[: last + 1], stop), cycle)
    expected = series.counts[: start + 1][-_NEIGHBOURING_CYCLES * cycle :].mean() * (end - start)
    return rows[last + 1 :].sum() < _MAX_STRAY_RATE * expected and series.is_missing(start + 1, stop)


def is_last_period_short(periods: np.ndarray, rows: np.ndarray, cycle: int) -> bool:
    """Return whether the last period has clearly fewer rows than all comparable ones, as after a partial load.

    It is compared with the same weekday in earlier weeks, or with the earlier batches if rows come less often.
    """
    back = periods[-1] - periods[:-1]
    is_peer = (back % cycle == 0) & (back <= _COMPARED_PERIODS * cycle)
    peers = rows[:-1][is_peer] if is_peer.sum() >= _MIN_RECURRENCES else rows[:-1][-_COMPARED_PERIODS:]
    if len(peers) < _MIN_RECURRENCES:
        return False
    return bool(rows[-1] < FEW_VALUES * peers.min() and pdtr(rows[-1], np.median(peers)) < _SIGNIFICANCE_LEVEL)


def batch_interval(periods: np.ndarray) -> float:
    """Return the number of periods between the batches of a weekly or monthly table, or 0 for any other table."""
    intervals = np.diff(periods[-_COMPARED_PERIODS - 1 :])
    # Months differ in length, so the shortest interval may be 27 days for every 31 of the longest.
    is_regular = len(intervals) >= _MIN_RECURRENCES and intervals.min() > max(1, 27 / 31 * intervals.max())
    return float(intervals.min()) if is_regular else 0.0

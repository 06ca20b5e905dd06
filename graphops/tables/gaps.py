"""Finds stray dates and stretches of missing data in a series of counts, one for each period.

A stretch counts as missing only if it is far below the periods on both sides of it, by more than chance, and is no
part of a rhythm such as weekends, monthly batches or an off-season.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import bdtr, pdtr

# Demand can halve from one week to the next, so only a fall to a third of the rows is taken for a fault of the feed.
FEW_ROWS = 1 / 3
# The share of rows that have a value does not follow demand. Nor does a whole period fall this far below all its peers.
FEW_VALUES = 0.7
# A load that ran twice leaves no row without a copy. A busy day, when many rows are alike by chance, leaves far more.
FEW_SINGLE_ROWS = 0.1

_BY_CHANCE = 1e-6  # about one false alarm in a thousand tables, of a thousand days each
_MOST_STRAYS = 0.02  # of a table's rows. Typing errors are rarer than this.
_STRAY_DENSITY = 0.05  # of the usual rate. A feed that has resumed after a pause soon brings more.
_NEIGHBOURING_CYCLES = 4  # A stretch is compared with up to four weeks on each side.
_CYCLES_IN_A_YEAR = 52
_RECURRENCES = 3  # other stretches as long and as thin, which make a rhythm. Two outages can be bad luck.
_RHYTHM_REACH = 10  # lengths of the stretch, within which those are sought
_AS_THIN = 0.2  # of the usual level. A closure that moves by a day or two differs by about this much from last year's.
_PEERS = 8  # earlier periods, with which the last one is compared
HOURS_IN_A_DAY = 24
MOST_PERIODS = 1_000_000  # A longer series is not searched.


@dataclass(frozen=True)
class Series:
    """Counts for consecutive periods.

    Attributes:
        counts: What was counted in each period, such as rows or filled cells.
        exposure: What each count should be in proportion to, such as the weight of its weekday or its number of rows.
        cycle: The number of periods in the usual rhythm, which is 7 for days and 168 for hours.
        fraction: The share of its usual level below which a stretch is missing data.
    """

    counts: np.ndarray
    exposure: np.ndarray
    cycle: int
    fraction: float

    @staticmethod
    def of_rows(rows: np.ndarray, cycle: int) -> "Series":
        """Weigh each period by its place in the cycle, so that a quiet Sunday is expected."""
        if len(rows) < _RECURRENCES * cycle:  # Hours that are too few to show a week's rhythm may still show a day's.
            cycle = min(cycle, HOURS_IN_A_DAY)
        places = np.arange(len(rows)) % cycle
        weights = np.ones(cycle)
        if len(rows) >= _RECURRENCES * cycle:
            weights = np.bincount(places, rows, cycle) / np.bincount(places, minlength=cycle)
        return Series(rows, weights[places], cycle, FEW_ROWS)

    @cached_property
    def _running(self) -> np.ndarray:
        return np.pad(np.cumsum([self.counts, self.exposure], axis=1, dtype=np.float64), ((0, 0), (1, 0)))

    def _totals(self, start: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """Return the counts and the exposure of the periods from `start` to `stop`."""
        size = len(self.counts)
        return self._running[:, np.clip(stop, 0, size)] - self._running[:, np.clip(start, 0, size)]

    def _neighbours(self, start: np.ndarray | int, stop: np.ndarray | int, length: int) -> list[np.ndarray]:
        """Return the totals of the whole cycles just before a stretch of that length, and of those just after it."""
        cycles = min(-(-length // self.cycle), _NEIGHBOURING_CYCLES)
        reach = max(self.cycle * cycles, _NEIGHBOURING_CYCLES)
        return [self._totals(start - reach, start), self._totals(stop, stop + reach)]

    def is_missing(self, start: int, stop: int) -> bool:
        """Return whether the stretch is far below both of its neighbours, by more than chance, and in no rhythm."""
        count, exposure = self._totals(start, stop)
        before, after = self._neighbours(start, stop, stop - start)
        if not (exposure and before[1]):
            return False
        for their_count, their_exposure in [before, after] if after[1] else [before]:
            is_thin = count / exposure < self.fraction * their_count / their_exposure
            chance = bdtr(int(count), int(count + their_count), exposure / (exposure + their_exposure))
            if not (is_thin and chance < _BY_CHANCE):
                return False
        return not (self._is_yearly(start, stop) or self._has_recurrences(start, stop))

    def _depth(self, start: int, stop: int) -> float:
        """Return the level of a stretch as a share of the level before it, or after it at the start of the series."""
        count, exposure = self._totals(start, stop)
        before, after = self._neighbours(start, stop, stop - start)
        their_count, their_exposure = before if before[1] else after
        return count / exposure * their_exposure / their_count if exposure and their_count else np.inf

    def _is_yearly(self, start: int, stop: int) -> bool:
        """Return whether the same stretch of the year before or after is about as thin."""
        year = _CYCLES_IN_A_YEAR * self.cycle  # Plain numbers may count weeks.
        if stop - start >= year:
            return False
        slack = 1 + (stop - start) // 4  # Holidays and seasons move a little from year to year.
        shifts = [sign * (year + days) for sign in (-1, 1) for days in range(-slack, slack + 2)]
        exposure = self._totals(start, stop)[1]
        within = [shift for shift in shifts if 2 * self._totals(start + shift, stop + shift)[1] > exposure]
        return any(self._depth(start + shift, stop + shift) < self._depth(start, stop) + _AS_THIN for shift in within)

    def _has_recurrences(self, start: int, stop: int) -> bool:
        """Return whether several other stretches nearby are nearly as long, and as far below their own neighbours."""
        length = -(-3 * (stop - start) // 4)  # Months and seasons vary in length.
        reach = _RHYTHM_REACH * max(stop - start, self.cycle)
        starts = np.arange(max(start - reach, 0), min(stop + reach, len(self.counts) - length + 1))
        counts, exposures = self._totals(starts, starts + length)
        is_thin = 2 * exposures > self._totals(start, stop)[1]
        is_thin &= (starts + length <= start - length) | (starts >= stop + length)
        their_counts, their_exposures = np.add(*self._neighbours(starts, starts + length, stop - start))
        is_thin &= counts * their_exposures < self.fraction * their_counts * exposures
        return (np.diff(starts[is_thin], prepend=-2 * length) > length).sum() >= _RECURRENCES

    def missing_stretches(self) -> list[tuple[int, int]]:
        """Return the start and the stop of each stretch of missing data, in order."""
        # This is the log-likelihood ratio of a level that is well below `fraction`, against the usual level.
        low = self.fraction**2
        evidence = (1 - low) * self._usual_levels() * self.exposure + np.log(low) * self.counts
        return sorted(stretch for stretch in _positive_runs(evidence) if self.is_missing(*stretch))

    def _usual_levels(self) -> np.ndarray:
        """Return for each period the median level of the cycles in the year up to it."""
        starts = np.arange(0, len(self.counts), self.cycle)
        counts, exposures = self._totals(starts, starts + self.cycle)
        is_exposed = exposures > 0
        if not is_exposed.any():
            return np.zeros(len(self.counts))
        levels = counts[is_exposed] / exposures[is_exposed]
        padded = np.append(np.full(_CYCLES_IN_A_YEAR, np.median(levels[:_CYCLES_IN_A_YEAR])), levels)
        medians = np.median(sliding_window_view(padded, _CYCLES_IN_A_YEAR + 1), axis=1)
        return np.repeat(medians[(np.cumsum(is_exposed) - 1).clip(0)], self.cycle)[: len(self.counts)]


def _positive_runs(evidence: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the stretch with the largest sum, then those on each side of it, while the sum is beyond chance."""
    waiting = [(0, len(evidence))]
    while waiting:
        first, last = waiting.pop()
        running = np.append(0, np.cumsum(evidence[first:last]))
        sums = running - np.minimum.accumulate(running)
        if sums.max() > -np.log(_BY_CHANCE):
            stop = len(sums) - 1 - int(sums[::-1].argmax())
            start = int(running[: stop + 1].argmin())
            yield first + start, first + stop
            waiting += [(first, first + start), (first + stop, last)]


def spread_out(periods: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    """Return the counts of `size` consecutive periods from the first, with a zero for each period without rows."""
    return np.bincount((periods - periods[0]).astype(np.int64), counts, size)[:size]


def trailing_strays(periods: np.ndarray, rows: np.ndarray, cycle: int) -> int:
    """Return how many of the last periods hold only stray rows, such as those with a mistyped year.

    The periods are those that have rows. Strays follow a silence that the table's rhythm does not explain, and are far
    too few to be its continuation.
    """
    stop = len(periods)
    while (last := _last_before_strays(periods[:stop], rows[:stop], cycle)) is not None:
        stop = last + 1
    return len(periods) - stop


def _last_before_strays(periods: np.ndarray, rows: np.ndarray, cycle: int) -> int | None:
    """Return a period that only strays follow, if there is one."""
    later_shares = 1 - np.cumsum(rows)[:-1] / rows.sum()
    silences = np.diff(periods) - 1
    spans = periods[:-1] - periods[0] + 1
    # A placeholder such as 9999-12-31 may be on many rows, and lies very far off.
    is_placeholder = (silences > _RHYTHM_REACH * np.maximum(spans, _CYCLES_IN_A_YEAR * cycle)) & (later_shares < 0.5)
    candidates = silences * (is_placeholder | (later_shares <= _MOST_STRAYS))
    if not candidates.any():
        return None
    last = int(candidates.argmax())
    if silences[last] > spans[last] or _are_strays(periods, rows, last, cycle):
        return last
    # Scattered strays may have their longest silence among themselves. They begin where the rate most likely fell.
    first = int((later_shares > _MOST_STRAYS).sum())
    reach = _NEIGHBOURING_CYCLES * cycle
    rate = rows[: first + 1][periods[: first + 1] > periods[first] - reach].sum() / reach
    evidence = rate * (periods[-1] - periods[:-1]) + np.log(_STRAY_DENSITY) * later_shares * rows.sum()
    if first == len(evidence):
        return None
    last = first + int(evidence[first:].argmax())
    return last if _are_strays(periods, rows, last, cycle, is_scattered=True) else None


def leading_strays(periods: np.ndarray, rows: np.ndarray, cycle: int) -> int:
    """Return how many of the first periods hold only stray rows, such as those dated 1970-01-01."""
    return trailing_strays(-periods[::-1], rows[::-1], cycle)


def _are_strays(periods: np.ndarray, rows: np.ndarray, last: int, cycle: int, *, is_scattered: bool = False) -> bool:
    """Return whether the rows after the period `last` are far too few, and the silence around them is no rhythm.

    That silence lasts up to the first of them, or if they are scattered, up to the last.
    """
    start, stop, end = (int(periods[place] - periods[0]) for place in (last, -1 if is_scattered else last + 1, -1))
    if stop > MOST_PERIODS:
        return False
    series = Series.of_rows(spread_out(periods[: last + 1], rows[: last + 1], stop), cycle)
    expected = series.counts[: start + 1][-_NEIGHBOURING_CYCLES * cycle :].mean() * (end - start)
    return rows[last + 1 :].sum() < _STRAY_DENSITY * expected and series.is_missing(start + 1, stop)


def is_last_period_short(periods: np.ndarray, rows: np.ndarray, cycle: int) -> bool:
    """Return whether the last period has clearly fewer rows than each of its peers, as if it was loaded in part.

    Its peers are the same weekday in earlier weeks, or the earlier batches where rows come less often than that.
    """
    back = periods[-1] - periods[:-1]
    is_peer = (back % cycle == 0) & (back <= _PEERS * cycle)
    peers = rows[:-1][is_peer] if is_peer.sum() >= _RECURRENCES else rows[:-1][-_PEERS:]
    if len(peers) < _RECURRENCES:
        return False
    return bool(rows[-1] < FEW_VALUES * peers.min() and pdtr(rows[-1], np.median(peers)) < _BY_CHANCE)


def batch_interval(periods: np.ndarray) -> float:
    """Return the number of periods between the batches of a weekly or monthly table, or 0 for any other table."""
    intervals = np.diff(periods[-_PEERS - 1 :])
    is_regular = len(intervals) >= _RECURRENCES and intervals.min() > max(1, 27 / 31 * intervals.max())  # as months are
    return float(intervals.min()) if is_regular else 0.0

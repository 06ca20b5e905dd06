"""Estimates a target's yearly seasonality: how busy a window will be, judging by the same window of earlier years.

This is a multiplicative seasonal index, by the ratio-to-moving-average method. A span's ratio is its daily rate over
that of a typical month in the year around it. Its index is the mean log ratio of the same span in earlier years, and
its factor is the exponential of that index, shrunk towards 1 where it may be noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY
from graphops.tables.joins import Joins, Piece
from graphops.tables.observed import Coverage
from graphops.tables.scan import times_of
from graphops.tasks.base import VALUE, Window

YEAR = 365.25 * DAY
_YEAR_IN_WEEKS = 364 * DAY
_YEARS_READ = 3
_FORTNIGHT = 14 * DAY  # In a shorter window, the weekdays matter more than the dates.
_QUIETEST = 0.02  # The lowest ratio. It keeps the logarithm of an empty window finite.
# A rhythm is used if earlier years foretold later ones with this correlation, over this many separate windows or more.
# Chance does that for up to one table in ten, so the variation that they share must also be large enough to matter.
_LEAST_CORRELATION = 0.6
_LEAST_WINDOWS = 6
_LEAST_SWING = 0.05  # the standard deviation of the logarithm of the index
_FIXED_POINT = 1024  # Logarithms are summed as whole multiples of 1 / this, so that any sharding gives the same total.


def year_offset(length: float) -> float:
    """Return how far back the same window of last year lies."""
    return _YEAR_IN_WEEKS if length < _FORTNIGHT else YEAR


@dataclass(frozen=True)
class Seasons:
    """The target's events by day.

    Attributes:
        start: The start of the first whole day.
        totals: Shape (3, days): the number of events, the number of nonzero values, and the sum of log(1 + |value|).
        coverage: The gaps in the events.
    """

    start: float
    totals: np.ndarray
    coverage: Coverage

    @staticmethod
    def of(joins: Joins, window: Window) -> Plan["Seasons"]:
        """Count the events before the open questions."""
        first = int(np.ceil(window.timeline.first / DAY))
        days = max(int(min(window.at, window.timeline.last) // DAY) - first, 1)
        count = _DailyTotals(first, days, has_values=window.statistic == "sum")
        totals = np.sum((yield from joins.each(window.events, count)), axis=0)
        edges = (first + np.arange(days + 1)) * DAY
        return Seasons(
            edges[0], totals * (window.coverage.missing_between(edges[:-1], edges[1:]) == 0), window.coverage
        )

    @property
    def end(self) -> float:
        return self.start + self.totals.shape[1] * DAY

    @cached_property
    def _running(self) -> np.ndarray:
        """Return the running totals, and the running count of the days that lie in no gap."""
        edges = self.start + np.arange(self.totals.shape[1] + 1) * DAY
        is_observed = self.coverage.missing_between(edges[:-1], edges[1:]) == 0
        return np.pad(np.cumsum(np.vstack([self.totals, is_observed]), axis=1), ((0, 0), (1, 0)))

    def _rate(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the target's total for a day within each span, or NaN if under half of the span was observed.

        Amounts count by their geometric mean, so that one freak amount makes no season.
        """
        days = np.arange(self._running.shape[1])
        first, last = ((each - self.start) / DAY for each in (starts, ends))
        events, values, logs, observed = (
            np.interp(last, days, each) - np.interp(first, days, each) for each in self._running
        )
        amounts = values * np.expm1(logs / values.clip(1e-9)) if self.totals[1].any() else events
        return amounts / np.where(observed > np.abs(last - first) / 2, observed, np.nan)

    def _log_ratio(self, starts: np.ndarray, ends: np.ndarray, until: np.ndarray | None = None) -> np.ndarray:
        """Return how busy each span was against the median month of a year.

        That is the year around it, which takes out any trend, unless it must end at `until`.
        """
        edges = ((starts + ends + YEAR) / 2 if until is None else until) + np.linspace(-YEAR, 0, 13)[:, None]
        months = np.ma.masked_invalid(self._rate(edges[:-1], edges[1:]))
        # Where most months are an off-season, the median says nothing of the level.
        usual = np.ma.maximum(np.ma.median(months, axis=0), months.mean(axis=0) / 2).filled(0)
        return np.log((self._rate(starts, ends) / np.where(usual > 0, usual, np.nan)).clip(_QUIETEST))

    def _log_index(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean log ratio of the same spans in earlier years, or NaN, and the number of those years.

        For spans of up to a year, it reads no day after their start.
        """
        year = year_offset(float(np.max(ends - starts, initial=0)))
        shifts = (np.round(back * year / DAY) * DAY for back in range(1, _YEARS_READ + 1))
        ratios = np.array([self._log_ratio(starts - shift, ends - shift) for shift in shifts])
        years = np.isfinite(ratios).sum(axis=0)
        return np.nansum(ratios, axis=0) / np.where(years > 0, years, np.nan), years

    def noise(self, length: float) -> float | None:
        """Return how much one year's log ratio varies by chance in windows this long, or None without seasons."""
        starts = np.arange(self.start, self.end - length, DAY)
        expected, years = self._log_index(starts, starts + length)
        real = self._log_ratio(starts, starts + length)
        is_known = np.isfinite(expected) & np.isfinite(real)
        if is_known.sum() * DAY < min(_LEAST_WINDOWS * max(length, _FORTNIGHT), YEAR):
            return None
        expected, real, years = (each[is_known] for each in (expected, real, years))
        (variance, covariance), (_, real_variance) = np.cov(expected, real)
        if covariance <= max(_LEAST_CORRELATION * (variance * real_variance) ** 0.5, _LEAST_SWING**2):
            return None
        return float(np.mean(np.square(real - expected) / (1 + 1 / years)) ** 0.5)

    def factors(self, starts: np.ndarray, ends: np.ndarray, noise: float, *, are_over: bool = False) -> np.ndarray:
        """Return how many times as busy as a usual month each span is expected to be.

        A peak that stands far above the noise is taken as it is, and one within the noise is dropped. Where no earlier
        year shows a span, its factor is 1. If the spans `are_over`, it is how busy they turned out to be.
        """
        index, years = self._log_index(starts, ends)
        if are_over:
            last_days = np.floor(ends / DAY) * DAY
            index = np.where(years > 0, index, self._log_ratio(starts, last_days, last_days))
        index = np.nan_to_num(index)
        trust = 1 - noise**2 / np.maximum(years.clip(1) * index**2, 1e-12)
        return np.exp(index * trust.clip(0) * (ends - starts < YEAR))


@dataclass(frozen=True)
class _DailyTotals:
    """Computes one shard's part of `Seasons.totals`, for `days` days from the day number `first`."""

    first: int
    days: int
    has_values: bool

    def __call__(self, writer: BundleWriter, piece: Piece) -> list[list[float]]:
        return np.sum([self._of(rows) for rows in piece()], axis=0).tolist()

    def _of(self, events: pa.Table) -> np.ndarray:
        days = np.floor(times_of(events) / DAY) - self.first
        is_within = (days >= 0) & (days < self.days)
        values = np.nan_to_num(np.abs(events[VALUE].to_numpy())) if self.has_values else np.zeros(len(days))
        weights = np.ones(len(days)), values > 0, np.round(_FIXED_POINT * np.log1p(values))
        totals = [np.bincount(days[is_within].astype(int), each[is_within], self.days) for each in weights]
        return np.array(totals) / [[1], [1], [_FIXED_POINT]]

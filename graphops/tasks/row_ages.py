"""When each row of a row question is asked about, and which rows have settled.

An invoice that is open after 35 days must be compared with past invoices that were still open after 35 days. And the
newest rows make no labels, because only their quick outcomes have come in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.graph import is_labelled
from graphops.hashing import node_hash, to_unit
from graphops.tables.scan import ID, TIME, WEIGHT
from graphops.tasks.base import KNOWN, labels_of
from graphops.tasks.row_cohorts import dates_like_today
from graphops.tasks.row_sample import weighted_quantiles

BEGAN = "@began"  # The time that a row states. For a date that is the start of the day, and `TIME` is its end.

# The values of these constants are judgements.
_SETTLED_SHARE = 0.98  # of the outcomes are known within the horizon
_STILL_WAITING = 0.05  # An age is within the horizon if this share of its rows is open, beyond those that never settle.
_STANDARD_ERRORS = 3
_LONG_GAP = 1.5  # times the age of the oldest open rows
_AGES = 32  # quantiles of the open rows' ages
_EXAMPLES_OF_A_ROW = 2
_MOST_DRAWS = 8
_LEAST_REACH = 0.25  # of the horizon
_LEAST_OPEN_SHARE = 0.05  # which bounds how often a rare age is drawn
_NEAR_AGES = 8  # The rows near an age are this part of the young ones,
_LEAST_NEAR_ROWS = 30  # or this many.


class RowFacts(NamedTuple):
    """Arrays about some rows. `known` is NaN unless a column gives it, and `exists` is -inf without a time."""

    keys: np.ndarray
    began: np.ndarray
    exists: np.ndarray
    known: np.ndarray
    is_settled: np.ndarray
    outcome: np.ndarray  # a class's code, or the first number of the label

    @staticmethod
    def of(rows: pa.Table) -> "RowFacts":
        labels = labels_of(rows)
        began, exists, known = (rows[name].to_numpy() for name in (BEGAN, TIME, KNOWN))
        keys = rows[ID].to_numpy().view(np.uint64)
        return RowFacts(keys, began, exists, known, is_labelled(labels), labels if labels.ndim == 1 else labels[:, 0])


@dataclass(frozen=True)
class Cutoff:
    """The moment that is answered for, and the state of each row at that moment.

    Attributes:
        at: The cutoff of the open questions.
        end: The end of the data, which is when the tables seem to have been exported.
        lead: How far the rows are listed ahead of their own times, as flights are. It is 0 for most tables.
        horizon: The age by which nearly all rows have their outcome.
        is_timeless: Whether old rows lack their outcome as often as new ones. All rows are then described at `at`.
        learnt_horizon: That of a saved model, which must see earlier outcomes with the delay that it learnt from.
    """

    at: float
    end: float
    lead: float
    horizon: float
    is_timeless: bool = False
    learnt_horizon: float | None = None

    @property
    def assumed_delay(self) -> float:
        return self.horizon if self.learnt_horizon is None else self.learnt_horizon

    def known(self, rows: RowFacts) -> np.ndarray:
        """Return when each outcome became known. Where no column says so, it is taken to be at the horizon."""
        known = np.where(np.isnan(rows.known), rows.exists + self.assumed_delay, rows.known)
        return np.where(rows.is_settled, -np.inf if self.is_timeless else known, np.inf)

    def is_open(self, rows: RowFacts) -> np.ndarray:
        if self.at >= self.end:
            return ~rows.is_settled
        return (self.known(rows) >= self.at) & (rows.exists < self.at + self.lead)

    def is_young(self, rows: RowFacts) -> np.ndarray:
        """Mark the rows that are listed at the cutoff, and have not yet reached the horizon."""
        return (self.at - rows.exists <= self.horizon) & ((rows.exists < self.at) | self.is_open(rows))

    def makes_label(self, rows: RowFacts) -> np.ndarray:
        is_mature = rows.exists + self.horizon < min(self.at, self.end)
        return is_mature & (self.known(rows) < self.at) & (np.isfinite(rows.exists) | self.is_timeless)


@dataclass(frozen=True)
class Stated:
    """What the job and the whole tables say before the sample is studied.

    Attributes:
        last_fact: Just after the last outcome, or the last row of another table of events.
        last_row: Just after the last row's own time.
        at: The job's cutoff.
        settles: The job's horizon, or that of a saved model.
        age: The job's age, as a usual length.
        has_known: Whether a column says when each outcome became known.
        is_dated: Whether the times are dates, and not plain numbers.
        is_timeless: What a saved model found.
    """

    last_fact: float
    last_row: float
    at: float | None
    settles: float | None
    age: float | None
    has_known: bool
    is_dated: bool
    is_timeless: bool | None = None


def find_cutoff(sample: pa.Table, stated: Stated) -> Cutoff:
    """Find the end of the data and the horizon, from a weighted sample whose newest row comes first."""
    rows = RowFacts.of(sample)
    weights = sample[WEIGHT].to_numpy()

    def horizon_at(moment: float) -> float:
        """Return the age by which nearly all rows have their outcome, as the rows showed it at that moment."""
        if stated.settles is not None:
            return stated.settles
        waiting = _wait_at(moment, rows, weights) or 0.0
        is_known = rows.is_settled & (rows.known < moment)
        if not is_known.any():
            waiting = _across_a_gap(waiting, moment - rows.exists[rows.exists < moment])
            return max(waiting, stated.age or 0)
        delay = weighted_quantiles((rows.known - rows.exists)[is_known], weights[is_known], _SETTLED_SHARE)
        return max(waiting, float(min(delay, (moment - rows.exists[-1]) / 2)))  # Half of the history is kept.

    end = max(stated.last_fact, stated.last_row)
    is_timeless = stated.is_timeless
    if is_timeless is None:
        says_nothing = stated.settles is None and stated.age is None and not stated.has_known
        is_timeless = says_nothing and _wait_at(end, rows, weights) is None
    if is_timeless:
        return Cutoff(end if stated.at is None else stated.at, end, 0.0, 0.0, is_timeless=True)
    # Rows after the last outcome are just new if outcomes take that long. Otherwise they are yet to happen.
    lead = stated.last_row - stated.last_fact
    if lead > horizon_at(stated.last_fact) and (stated.age is None or stated.age < 0):
        end = stated.last_fact
    else:
        lead = 0.0
    at = end if stated.at is None else stated.at
    return Cutoff(at, end, lead, horizon_at(min(at, end) if stated.has_known else end))


def _wait_at(moment: float, rows: RowFacts, weights: np.ndarray) -> float | None:
    exists = rows.exists < moment
    is_open = ~rows.is_settled | (rows.known >= moment)
    return oldest_wait(moment - rows.exists[exists], is_open[exists], weights[exists])


def oldest_wait(ages: np.ndarray, is_open: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the age up to which rows are open more often than the oldest are, if there is one. `ages` ascend."""
    if not is_open.any():
        return None
    counts = np.cumsum(weights)
    is_old = counts >= 0.75 * counts[-1]
    never = np.average(is_open[is_old], weights=weights[is_old])
    excess = np.cumsum(weights * (is_open - never - _STILL_WAITING * (1 - never)))
    last = excess.argmax()
    if excess[last] <= _STANDARD_ERRORS * (np.square(weights[: last + 1]).sum() * never * (1 - never)) ** 0.5:
        return None
    return float(ages[last])


def _across_a_gap(wait: float, ages: np.ndarray) -> float:
    """Return the middle of a long gap after the oldest open rows, as between two years of students, or else `wait`.

    The rows show only that outcomes come somewhere in that gap. `ages` ascend.
    """
    waiting = ages.searchsorted(wait, "right")
    older = ages[min(int(waiting * (2 - _SETTLED_SHARE)), len(ages) - 1)]
    return float(wait + older) / 2 if older > _LONG_GAP * wait > 0 else wait


@dataclass(frozen=True)
class Ages:
    """When past rows are asked about.

    Attributes:
        values: The ages, in order.
        chances: How often each is drawn. Few rows stay open to a high age, so such an age is drawn more often.
        draws: The number of ages that each row draws.
        dates: If rows come in cohorts, the earlier moments that were like today. They replace the drawn ages.
        settles_early: Whether some rows settle before the horizon, and no column says when.
        reach: How much older than today's open rows a row may be on a later night, if that is far.
    """

    values: list[float]
    chances: list[float]
    draws: int = 1
    dates: Sequence[float] = ()
    settles_early: bool = False
    reach: float = 0.0

    def moments(self, rows: RowFacts, horizon: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the positions of some rows with a moment for each. No row gets the same moment twice."""
        for date in self.dates:
            chosen = np.flatnonzero((rows.exists < date) & (date - rows.exists <= horizon))
            yield chosen, np.full(len(chosen), date)
        offsets = to_unit(node_hash(rows.keys, 0, "age"))
        previous = np.full(len(offsets), -1)
        for draw in range(0 if self.dates else self.draws):
            places = np.cumsum(self.chances)[:-1].searchsorted((draw + offsets) / self.draws)
            chosen = np.flatnonzero(places != previous)
            previous = places
            yield chosen, rows.began[chosen] + np.array(self.values)[places[chosen]]


def choose_ages(sample: pa.Table, cutoff: Cutoff, stated: Stated) -> Ages:
    """Choose ages that give the past questions the ages of the open ones."""
    rows = RowFacts.of(sample)
    weights = sample[WEIGHT].to_numpy()
    ages_now = cutoff.at - rows.began
    is_young = cutoff.is_young(rows)
    is_waiting = cutoff.is_open(rows) & is_young
    values = np.array([stated.age or 0.0])
    if stated.age is None and is_waiting.any():
        values = weighted_quantiles(ages_now[is_waiting], weights[is_waiting], (np.arange(_AGES) + 0.5) / _AGES)
    values, counts = np.unique(values, return_counts=True)
    ages = Ages(values.tolist(), (counts / counts.sum()).tolist())
    is_label = cutoff.makes_label(rows)
    if cutoff.is_timeless or not is_label.any():
        return ages

    settles_early = bool((is_young & ~is_waiting).any() and not stated.has_known and values[-1] > 0)
    if settles_early:  # The share that is still open at an age then shows only in today's rows of that age.
        near = [np.flatnonzero(is_young)[nearest(ages_now[is_young], age)] for age in values]
        shares = [np.average(is_waiting[some], weights=weights[some]) for some in near]
    else:
        delays = (cutoff.known(rows) - rows.began)[is_label]
        shares = [np.average(delays >= age, weights=weights[is_label]) for age in values]
    open_shares = np.clip(shares, _LEAST_OPEN_SHARE, 1)
    chances = counts / open_shares / (counts / open_shares).sum()
    draws = min(round(_EXAMPLES_OF_A_ROW / (chances @ open_shares)), _MOST_DRAWS, len(values))
    dates = []
    if stated.age is None and not cutoff.lead:
        oldest_first = (rows.exists[::-1], weights[::-1], is_label[::-1])
        dates = dates_like_today(*oldest_first, cutoff.at, cutoff.horizon, is_dated=stated.is_dated)
    reach = cutoff.horizon - values[-1]
    if settles_early or stated.age is not None or cutoff.lead or reach < _LEAST_REACH * cutoff.horizon:
        reach = 0.0
    return Ages(ages.values, chances.tolist(), draws, dates, settles_early, float(reach))


def nearest(ages: np.ndarray, age: float, least: int = _LEAST_NEAR_ROWS) -> np.ndarray:
    """Return the positions of the rows whose ages are nearest to `age`. Rows of one age are never parted."""
    distances = np.abs(ages - age)
    count = min(max(len(ages) // _NEAR_AGES, least), len(ages))
    return np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])

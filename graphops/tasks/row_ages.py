"""Decides which rows of a row question have settled, and at which ages past rows are asked about.

A row question predicts each row's outcome, such as whether an invoice is paid late. A row is open until its outcome is
known, and settled from then on. Its age is the time since its own time. The horizon is the age by which nearly all rows
have settled, and a row is young until it reaches the horizon.

Two biases are avoided here. An invoice that is open after 35 days must be compared with past invoices that were still
open after 35 days, so past rows are asked about at the ages of today's open rows. And young rows make no labels,
because only their quick outcomes have come in (right censoring).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.graph import is_labelled
from graphops.hashing import node_hash, to_unit
from graphops.tables.scan import ID, TIME, WEIGHT
from graphops.tasks.base import LABEL_TIME, labels_of
from graphops.tasks.row_cohorts import dates_like_today
from graphops.tasks.row_sample import weighted_quantiles

BEGAN = "@began"  # The time that a row states. For a date that is the start of the day, and `TIME` is its end.

# The values of these constants are judgements.
_SETTLED_SHARE = 0.98  # The share of the outcomes that are known within the horizon.
_STILL_WAITING = 0.05  # An age is within the horizon if this share of its rows is open, beyond those that never settle.
_STANDARD_ERRORS = 3  # The margin by which an excess of open rows must beat chance.
_LONG_GAP = 1.5  # A gap in the rows' ages is long if it ends at this multiple of the oldest open rows' age.
_AGES = 32  # The number of quantiles of the open rows' ages at which past rows are asked about.
_EXAMPLES_OF_A_ROW = 2  # The number of past questions that a settled row should give on average.
_MOST_DRAWS = 8  # The most ages that are drawn for one row.
_LEAST_REACH = 0.25  # The smallest `Ages.reach` that is used, as a share of the horizon.
_LEAST_OPEN_SHARE = 0.05  # A floor on the share of rows still open at an age, which bounds how often that age is drawn.
_NEAR_AGES = 8  # `nearest` returns one in this many of the rows,
_LEAST_NEAR_ROWS = 30  # but at least this many.


class RowFacts(NamedTuple):
    """The times and outcomes of a batch of rows, as NumPy arrays."""

    keys: np.ndarray  # The row's id, as an unsigned integer for hashing.
    began: np.ndarray  # The time that the row states, from which its age counts. For a date it is the day's start.
    exists: np.ndarray  # The time from which the row is visible, or -inf without one. For a date it is the day's end.
    known: np.ndarray  # The time at which the outcome became known, or NaN unless a column gives it.
    is_settled: np.ndarray  # Whether the row has an outcome in the tables as they were exported.
    outcome: np.ndarray  # The code of the row's class, or the first number of its label.

    @staticmethod
    def of(rows: pa.Table) -> "RowFacts":
        labels = labels_of(rows)
        began, exists, known = (rows[name].to_numpy() for name in (BEGAN, TIME, LABEL_TIME))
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
        learnt_horizon: The horizon of a saved model, which must see earlier outcomes with the same delay as before.
    """

    at: float
    end: float
    lead: float
    horizon: float
    is_timeless: bool = False
    learnt_horizon: float | None = None

    @property
    def assumed_delay(self) -> float:
        """The time after which an outcome is taken to be known, where no column says when."""
        return self.horizon if self.learnt_horizon is None else self.learnt_horizon

    def known(self, rows: RowFacts) -> np.ndarray:
        """Return when each outcome became known. Where no column says so, it is taken to be at the horizon."""
        known = np.where(np.isnan(rows.known), rows.exists + self.assumed_delay, rows.known)
        return np.where(rows.is_settled, -np.inf if self.is_timeless else known, np.inf)

    def is_open(self, rows: RowFacts) -> np.ndarray:
        """Mark the rows that are listed at the cutoff, and have no known outcome yet."""
        if self.at >= self.end:
            return ~rows.is_settled
        return (self.known(rows) >= self.at) & (rows.exists < self.at + self.lead)

    def is_young(self, rows: RowFacts) -> np.ndarray:
        """Mark the rows that are listed at the cutoff, and have not yet reached the horizon."""
        return (self.at - rows.exists <= self.horizon) & ((rows.exists < self.at) | self.is_open(rows))

    def makes_label(self, rows: RowFacts) -> np.ndarray:
        """Mark the rows to learn from: those that had passed the horizon, and had settled, by the cutoff."""
        is_mature = rows.exists + self.horizon < min(self.at, self.end)
        return is_mature & (self.known(rows) < self.at) & (np.isfinite(rows.exists) | self.is_timeless)


@dataclass(frozen=True)
class TimingInputs:
    """What the job and the whole tables say before the sample is studied.

    Attributes:
        last_fact: The time just after the last outcome, or after the last row of another table of events.
        last_row: The time just after the last row's own time.
        at: The job's cutoff.
        settles: The job's horizon, or that of a saved model.
        age: The job's age, as a usual length.
        has_known: Whether a column says when each outcome became known.
        is_dated: Whether the times are dates, and not plain numbers.
        is_timeless: A saved model's `Cutoff.is_timeless`, or None if it must be found from the sample.
    """

    last_fact: float
    last_row: float
    at: float | None
    settles: float | None
    age: float | None
    has_known: bool
    is_dated: bool
    is_timeless: bool | None = None


def find_cutoff(sample: pa.Table, stated: TimingInputs) -> Cutoff:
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
    """Return the `oldest_wait` of the rows as they stood at `moment`."""
    exists = rows.exists < moment
    is_open = ~rows.is_settled | (rows.known >= moment)
    return oldest_wait(moment - rows.exists[exists], is_open[exists], weights[exists])


def oldest_wait(ages: np.ndarray, is_open: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the age up to which rows are open more often than the oldest rows are, or None if there is none.

    This is a cumulative-sum (CUSUM) search for a change point. The oldest quarter of the rows gives the share that
    never settles. The excess of open rows over that share is summed from the youngest row on, and the age at which the
    sum peaks is returned if the peak is significant. `ages` must ascend.
    """
    if not is_open.any():
        return None
    counts = np.cumsum(weights)
    is_old = counts >= 0.75 * counts[-1]
    never_share = np.average(is_open[is_old], weights=weights[is_old])
    excess = np.cumsum(weights * (is_open - never_share - _STILL_WAITING * (1 - never_share)))
    peak = excess.argmax()
    if (
        excess[peak]
        <= _STANDARD_ERRORS * (np.square(weights[: peak + 1]).sum() * never_share * (1 - never_share)) ** 0.5
    ):
        return None
    return float(ages[peak])


def _across_a_gap(wait: float, ages: np.ndarray) -> float:
    """Return the middle of a long gap after the oldest open rows, as between two years of students, or else `wait`.

    The rows show only that outcomes come somewhere in that gap. `ages` ascend.
    """
    waiting = ages.searchsorted(wait, "right")
    older = ages[min(int(waiting * (2 - _SETTLED_SHARE)), len(ages) - 1)]
    return float(wait + older) / 2 if older > _LONG_GAP * wait > 0 else wait


@dataclass(frozen=True)
class Ages:
    """The ages at which past rows are asked about.

    Attributes:
        values: The ages, in ascending order.
        chances: The probability of drawing each age. Few rows stay open to a high age, so it is drawn more often.
        draws: The number of ages that are drawn for each row.
        dates: If rows come in cohorts, the earlier moments that were like today. They replace the drawn ages.
        settles_early: Whether some rows settle before the horizon, and no column says when.
        reach: The time from the highest age to the horizon, or 0 if it is not used. A saved model will meet rows that
            are up to this much older, so extra past questions cover that stretch.
    """

    values: list[float]
    chances: list[float]
    draws: int = 1
    dates: Sequence[float] = ()
    settles_early: bool = False
    reach: float = 0.0

    def moments(self, rows: RowFacts, horizon: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the positions of some rows, with a cutoff for each. No row gets the same cutoff twice.

        Ages are drawn by systematic sampling: a row's draws are evenly spaced quantiles, offset by a hash of its id.
        """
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


def choose_ages(sample: pa.Table, cutoff: Cutoff, stated: TimingInputs) -> Ages:
    """Choose the ages to ask at, so that the past questions have the same distribution of ages as the open ones.

    A past question is dropped if its row had already settled. To make up for that, each age is weighted by the inverse
    of the share of rows that are still open at it.
    """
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

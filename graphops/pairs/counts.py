"""Exponentially decayed counts of the events of a log with two ends, as of any moment.

Everything here works on plain arrays. A node is any 64-bit integer, such as its number or its hashed id. A result for
one moment is computed from the events strictly before that moment alone, so later events change none of its bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphops.hashing import GOLDEN, mix

# The half-lives as shares of the log's time span. They are a factor of ten apart, from a burst to the whole history.
_HALF_LIFE_SHARES = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1.0])
HALF_LIVES = len(_HALF_LIFE_SHARES)


def half_lives_for(span: float) -> np.ndarray:
    """Return the half-lives for a log whose events cover a period of length `span`."""
    return (span or 1.0) * _HALF_LIFE_SHARES


class EventCounts(NamedTuple):
    """For each queried key, the number of earlier events, the time since the last and the first, and decayed counts.

    The times are NaN where there is no earlier event.
    """

    total: np.ndarray
    since_last: np.ndarray
    since_first: np.ndarray
    decayed: np.ndarray  # one column for each half-life


class GroupedTimes(NamedTuple):
    """The times of events, grouped by a key and ascending within each group."""

    keys: np.ndarray  # distinct and ascending
    starts: np.ndarray  # the position of each group's first event, and then the number of events
    times: np.ndarray

    @staticmethod
    def of_sorted(keys: np.ndarray, times: np.ndarray) -> "GroupedTimes":
        """Group events that are already sorted by key and then by time."""
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        return GroupedTimes(keys[is_first], np.append(np.flatnonzero(is_first), len(keys)), times)

    def before(self, keys: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the end of the range of each key's events that are strictly before its moment."""
        start = self.starts[self.keys.searchsorted(keys)]
        low = start.copy()
        high = self.starts[self.keys.searchsorted(keys, "right")]
        # This is a binary search within each group, for all queries at once.
        searching = np.flatnonzero(low < high)
        while len(searching):
            middle = (low[searching] + high[searching]) // 2
            is_earlier = self.times[middle] < moments[searching]
            low[searching[is_earlier]] = middle[is_earlier] + 1
            high[searching[~is_earlier]] = middle[~is_earlier]
            searching = searching[low[searching] < high[searching]]
        return start, low


@dataclass(frozen=True)
class DecayedCounter:
    """The times of grouped events, with the decayed count of each event's group just after that event."""

    timelines: GroupedTimes
    running: np.ndarray  # one row for each event, and one column for each half-life
    half_lives: np.ndarray

    @staticmethod
    def of(keys: np.ndarray, times: np.ndarray, half_lives: np.ndarray) -> "DecayedCounter":
        """Index events in any order."""
        order = np.lexsort((times, keys))
        timelines = GroupedTimes.of_sorted(keys[order], times[order])
        running = running_sums(timelines, np.ones((len(order), 1)), half_lives)[:, 0]
        return DecayedCounter(timelines, running, half_lives)

    def count(self, keys: np.ndarray, moments: np.ndarray) -> EventCounts:
        """Count each key's events that are strictly before its moment."""
        start, stop = self.timelines.before(keys, moments)
        seen = np.flatnonzero(stop > start)
        since_last = np.full(len(keys), np.nan)
        since_first = np.full(len(keys), np.nan)
        decayed = np.zeros((len(keys), len(self.half_lives)), np.float32)
        since_last[seen] = moments[seen] - self.timelines.times[stop[seen] - 1]
        since_first[seen] = moments[seen] - self.timelines.times[start[seen]]
        decayed[seen] = self.running[stop[seen] - 1] * decay(since_last[seen], self.half_lives)
        return EventCounts(stop - start, since_last, since_first, decayed)


def running_sums(timelines: GroupedTimes, weights: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    """Return the decayed sums of each group's `weights` just after each event, as (events, columns, half-lives).

    They are a prefix sum within each group. After the round with step s, an event has summed the 2s events up to
    itself, so a group of n events takes log₂ n vectorised rounds.
    """
    ranks = np.arange(len(weights)) - np.repeat(timelines.starts[:-1], np.diff(timelines.starts))
    running = np.repeat(weights.astype(np.float32)[:, :, None], len(half_lives), axis=2)
    step = 1
    events = np.flatnonzero(ranks)
    while len(events):
        gaps = timelines.times[events] - timelines.times[events - step]
        earlier = running.take(events - step, axis=0) * decay(gaps, half_lives)[:, None]
        running[events] = running.take(events, axis=0) + earlier
        step *= 2
        events = events[ranks[events] >= step]
    return running


def decay(ages: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    """Return what is left of a weight of 1 at each age, with a column for each half-life."""
    return np.exp2((ages[:, None] / -half_lives).clip(-100).astype(np.float32))  # clipped above float32's denormals


def pair_keys(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Hash each ordered pair of 64-bit node keys to one uint64."""
    return mix(sources.view(np.uint64) * GOLDEN + targets.view(np.uint64))


class PairCounts(NamedTuple):
    """The earlier events of each pair (source, target), of its reverse, and of both its ends in each direction."""

    pair: EventCounts
    reverse: EventCounts
    from_source: EventCounts
    to_source: EventCounts
    from_target: EventCounts
    to_target: EventCounts

    @staticmethod
    def read(
        between: Callable[[np.ndarray, np.ndarray], EventCounts],
        sent: Callable[[np.ndarray], EventCounts],
        received: Callable[[np.ndarray], EventCounts],
        sources: np.ndarray,
        targets: np.ndarray,
    ) -> "PairCounts":
        """Assemble the counts from functions that count the events between two nodes, from a node, and to a node."""
        return PairCounts(
            pair=between(sources, targets),
            reverse=between(targets, sources),
            from_source=sent(sources),
            to_source=received(sources),
            from_target=sent(targets),
            to_target=received(targets),
        )

"""One shard's interaction log, grouped into (entity, item) pairs whose events can be counted up to any cutoff."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.pairs.counts import pair_keys
from graphops.tables.clocks import DAY
from graphops.tables.joins import ORDER
from graphops.tables.scan import TIME
from graphops.tables.sorting import EventIndex
from graphops.tasks.base import ENTITY, ITEM

_WINDOWS = (0.25, 1, 3, 12)  # the look-back periods, in multiples of the prediction window; a judgement
_YEAR = 364 * DAY  # 52 whole weeks, so that the weekdays match
# The names of the periods over which events are counted, and then the positions of three of them.
LOOKBACK_PERIODS = (*(f"last {count:g} windows" for count in _WINDOWS), "a year ago", "ever")
LAST_WINDOW = 1
LAST_THREE = 2
EVER = len(LOOKBACK_PERIODS) - 1


@dataclass(frozen=True)
class Moment:
    """A cutoff `date` and the length of the prediction `window` after it. Features use only earlier events."""

    date: float
    window: float
    is_dated: bool  # False if times are plain numbers, in which case the period a year ago is empty

    @property
    def stretches(self) -> list[tuple[float, float]]:
        """The (start, end) of each period in `LOOKBACK_PERIODS`."""
        a_year_ago = self.date - _YEAR * self.is_dated
        recent = [(self.date - count * self.window, self.date) for count in _WINDOWS]
        return [*recent, (a_year_ago, min(a_year_ago + self.window, self.date)), (-np.inf, self.date)]

    def windows_since(self, times: np.ndarray) -> np.ndarray:
        """Return the time from each of `times` to the cutoff, in prediction windows."""
        return (self.date - times) / self.window


class PairHistories(NamedTuple):
    """The histories of (entity, item) pairs before a cutoff. `in_order` sorts them."""

    entities: np.ndarray
    items: np.ndarray
    counts: np.ndarray  # the pair's events in each of STRETCHES
    first: np.ndarray  # the time of its first event
    last: np.ndarray  # the time of its last event before the cutoff

    def take(self, rows: np.ndarray | slice) -> "PairHistories":
        return PairHistories(*(each[rows] for each in self))

    @property
    def places(self) -> np.ndarray:
        """Each pair's recency rank within its entity, where 0 is the latest. The pairs must be `in_order`."""
        return np.arange(len(self.entities)) - self.entities.searchsorted(self.entities)


class InteractionLog:
    """A table of events, grouped by (entity, item) pair and sorted by time within each pair."""

    def __init__(self, events: pa.Table) -> None:
        entities = events[ENTITY].to_numpy()
        items = events[ITEM].to_numpy()
        self._events = EventIndex(pair_keys(entities, items), events[TIME].to_numpy(), events[ORDER].to_numpy())
        self._starts = self._events.starts[:-1]
        self.rows = self._events.order[self._starts]  # the table row of each pair's first event
        self.entities = entities[self.rows]
        self.items = items[self.rows]

    def counts(self, start: float, end: float) -> np.ndarray:
        """Return each pair's number of events with start ≤ time < end."""
        times = self._events.times
        running = np.append(0, np.cumsum((times >= start) & (times < end)))
        return np.diff(running[self._events.starts]).astype(np.int32)

    def before(self, moment: Moment) -> tuple[np.ndarray, PairHistories]:
        """Return the positions of the pairs that have an event before the cutoff, and their unsorted histories."""
        counts = np.column_stack([self.counts(*stretch) for stretch in moment.stretches])
        seen = np.flatnonzero(counts[:, EVER])
        starts = self._starts[seen]
        times = self._events.times
        last = times[starts + counts[seen, EVER] - 1]
        return seen, PairHistories(self.entities[seen], self.items[seen], counts[seen], times[starts], last)


class Histories(NamedTuple):
    """The pairs of some entities before a cutoff, `in_order`.

    Where the items are entities too, such as the people that people write to, `received` has the reversed pairs: each
    entity with those that had it as their item.
    """

    own: PairHistories
    received: PairHistories | None

    @staticmethod
    def before(moment: Moment, own: InteractionLog, received: InteractionLog | None) -> "Histories":
        return Histories(in_order(own.before(moment)[1]), in_order(received.before(moment)[1]) if received else None)

    def of(self, entities: np.ndarray) -> "Histories":
        """Return the histories of those entities, whose keys must be sorted."""

        def selected(pairs: PairHistories) -> PairHistories:
            if len(entities):
                first = pairs.entities.searchsorted(entities[0])
                pairs = pairs.take(slice(first, pairs.entities.searchsorted(entities[-1], "right")))
            return pairs.take(positions_in(entities, pairs.entities) >= 0)

        return Histories(selected(self.own), None if self.received is None else selected(self.received))


def in_order(pairs: PairHistories) -> PairHistories:
    """Sort pairs by entity, and each entity's pairs from the most recent to the oldest."""
    return pairs.take(np.lexsort((pairs.items, -pairs.last, pairs.entities)))


def positions_in(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the position of each `wanted` value in the sorted `keys`, or -1 where it is absent."""
    positions = keys.searchsorted(wanted)
    return np.where((positions < len(keys)) & (np.append(keys, 0)[positions] == wanted), positions, -1)

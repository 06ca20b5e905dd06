"""Computes statistics of each entity's events in a window: those of `EventHistory`, `distinct` and `next`.

A `PartialAggregate` is a statistic's value for each example, with the function that merges its values from
several parts of an entity's events. A place is a position in the events, which are sorted by entity and time.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from graphops.hashing import GOLDEN, mix
from graphops.runtime.units import Plan
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import ORDER, Joins, Rows, extended
from graphops.tables.scan import TIME, times_of
from graphops.tables.sorting import EventIndex
from graphops.tasks.base import ENTITY, ITEM, VALUE

_PAIR = "@pair"
_EVENTS_AT_ONCE = 1 << 22  # The number of events that are compared with the starts of their windows in one batch.


def with_repeat_times(joins: Joins, events: Rows) -> Plan[Rows]:
    """Return the events that have an item, each with the time since its entity last had that item as its `VALUE`.

    A window's distinct items are then its events whose previous one lies before the window.
    """
    pairs = yield from joins.route(events.map(_with_pairs), _PAIR)
    return (yield from joins.route(pairs.undivided().map(_with_repeat_times), ENTITY))


def _with_pairs(events: pa.Table) -> pa.Table:
    events = events.filter(events[ITEM].is_valid())
    entities = events[ENTITY].to_numpy().view(np.uint64)
    pairs = mix(entities * GOLDEN + events[ITEM].to_numpy().view(np.uint64))
    return extended(events.select([ORDER, TIME, ENTITY]), {_PAIR: pairs.view(np.int64)})


def _with_repeat_times(events: pa.Table) -> pa.Table:
    by_pair = EventIndex(events[_PAIR].to_numpy(), times_of(events), events[ORDER].to_numpy())
    waits = np.diff(by_pair.times, prepend=-np.inf)
    waits[by_pair.starts[:-1]] = np.inf
    return extended(events.drop_columns(_PAIR).take(by_pair.order), {VALUE: waits})


def figure_between(
    history: EventHistory, first: np.ndarray, stop: np.ndarray, statistic: str, starts: np.ndarray | None
) -> PartialAggregate:
    """Return a statistic of each question's events between two places.

    `starts` holds the moments that the places in `first` stand for, or is None if those are before all events.
    """
    if statistic != "distinct":
        return history.between(first, stop, VALUE, statistic)
    waits = history.sorted(VALUE)
    if starts is None:
        firsts = np.append(0, np.cumsum(np.isinf(waits)))
        return PartialAggregate((firsts[stop] - firsts[first]).astype(np.float64), np.add)
    times = history.sorted(TIME)
    opens = np.nextafter(starts, np.inf)
    sizes = (stop - first).clip(0)
    distinct_counts = np.zeros(len(first))
    batch_edges = np.flatnonzero(np.diff(np.cumsum(sizes) // _EVENTS_AT_ONCE)) + 1
    for batch in np.split(np.arange(len(first)), batch_edges):
        # List every event of every window, and count those whose item last occurred before that window opened.
        owners = np.repeat(np.arange(len(batch)), sizes[batch])
        places = np.arange(len(owners)) + (first[batch] - np.cumsum(sizes[batch]) + sizes[batch])[owners]
        distinct_counts[batch] = np.bincount(owners, waits[places] > times[places] - opens[batch][owners], len(batch))
    return PartialAggregate(distinct_counts, np.add)


def statistic_between(
    events: ShardEvents, keys: np.ndarray, starts: np.ndarray, ends: np.ndarray, statistic: str
) -> np.ndarray:
    """Return a statistic of each key's events after its start and up to its end. `next` is the first one's value."""
    if statistic == "next":
        # A key's events may come in several parts, so one pass finds the earliest, and another reads its value.
        earliest = events.figures(keys, starts, partial(_earliest, ends=ends))[TIME]
        return events.figures(keys, starts, partial(_value_of, ends=ends, wanted=earliest))[VALUE]

    def measure(history: EventHistory) -> dict[str, PartialAggregate]:
        # The window's events begin where the history before the cutoff stops.
        return {statistic: figure_between(history, history.stop, history.place_at(ends), statistic, starts)}

    return events.figures(keys, starts, measure)[statistic]


def _of_next_event(history: EventHistory, ends: np.ndarray, column: str, missing: float) -> np.ndarray:
    """Return a column of each question's first event after its start, or `missing` if none comes by its end."""
    has_event = history.place_at(ends) > history.stop
    return np.where(has_event, np.append(history.sorted(column), missing)[history.stop], missing)


def _earliest(history: EventHistory, *, ends: np.ndarray) -> dict[str, PartialAggregate]:
    """Return the next event's time and its place in the files as a complex number, which NumPy orders as a pair."""
    rank = _of_next_event(history, ends, TIME, np.inf) + 1j * _of_next_event(history, ends, ORDER, 0)
    return {TIME: PartialAggregate(rank, np.minimum)}


def _value_of(history: EventHistory, *, ends: np.ndarray, wanted: np.ndarray) -> dict[str, PartialAggregate]:
    is_here = _earliest(history, ends=ends)[TIME].values == wanted
    return {VALUE: PartialAggregate(np.where(is_here, _of_next_event(history, ends, VALUE, np.nan), np.nan), np.fmax)}

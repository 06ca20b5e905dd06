"""Dividing timed pairs into periods, each of which gets a model that knows only the events before its start.

Whatever is decided for a period depends on the pairs' times and on those earlier events alone.
"""

import math
import sys
from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np

from graphops.pairs.counts import half_lives_for
from graphops.pairs.log import EventLog
from graphops.pairs.model import MIN_POSITIVES
from graphops.pairs.table import Piece
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleWriter

_GROWTH = 1.25  # a model serves until the log has grown by this factor; a judgement
# A model learns from the latest half of the events before it. They are cut into intervals at these shares of the
# events, and each interval is described by a snapshot from its start, about as old as a scored pair's snapshot is.
_INTERVAL_SHARES = (0.5, 0.625, 0.75, 0.875)
_STRAY_SHARE = 0.02  # the earliest events do not count for the log's span, so that a mistyped year cannot stretch it


class PairPeriod(TypedDict):
    """The pairs with cutoff ≤ time ≤ last, and how their model is trained."""

    cutoff: float
    last: float
    is_open: bool  # True for the pairs without a time, which ask about the time after the log's end
    starts: list[float]  # the start of each training interval
    half_lives: list[float]


class _Times:
    """Order statistics of the times in several ascending arrays."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = arrays
        self.size = sum(map(len, arrays))

    def count_before(self, time: float) -> int:
        return sum(int(each.searchsorted(time)) for each in self._arrays)

    def at_rank(self, rank: int) -> float:
        """Return the time that has `rank` times before it in ascending order, or infinity if there are too few.

        This is selection without merging the arrays. Each round takes as its pivot the middle of the widest range that
        may still hold the answer, and narrows every array's range.
        """
        ranges = np.array([[0, len(each)] for each in self._arrays])
        while rank < self.size:
            widest = int(np.diff(ranges).argmax())
            time = self._arrays[widest][ranges[widest].sum() // 2]
            below, through = (np.array([each.searchsorted(time, side) for each in self._arrays]) for side in _SIDES)
            if below.sum() > rank:
                ranges[:, 1] = below
            elif through.sum() <= rank:
                ranges[:, 0] = through
            else:
                return float(time)
        return math.inf

    def first_after(self, time: float) -> float:
        return self.at_rank(self.count_before(math.nextafter(time, math.inf)))


_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


def find_periods(writer: BundleWriter, log: EventLog, pieces: Sequence[Piece]) -> list[PairPeriod]:
    """Start a period at the earliest pair, and another at the first pair by whose time the log has grown enough."""
    events = _Times(log.sorted_times())
    pair_times = _Times([piece.distinct_times() for piece in pieces])
    periods = []
    cutoff = pair_times.at_rank(0)
    while cutoff < math.inf:
        events_at_end = max(math.ceil(_GROWTH * events.count_before(cutoff)), 2 * MIN_POSITIVES)
        last = min(events.at_rank(events_at_end), sys.float_info.max)
        periods.append(_period(events, cutoff, last, is_open=False))
        cutoff = pair_times.first_after(last)
    if pair_times.count_before(math.inf) < pair_times.size:
        periods.append(_open_period(events, events.at_rank(events.size - 1)))
    return periods


def period_after(writer: BundleWriter, log: EventLog, graph: StoredGraph | None) -> PairPeriod:
    """Return the period after the latest edge of a snapshot, or without one, after the log's last event."""
    events = _Times(log.sorted_times())
    if graph is None:
        return _open_period(events, events.at_rank(events.size - 1))
    times = (graph.timed_shard(shard).times for shard in range(graph.shards))
    return _open_period(events, max(float(each.max(initial=-math.inf)) for each in times))


def _open_period(events: _Times, latest: float) -> PairPeriod:
    cutoff = math.nextafter(latest, math.inf)
    return _period(events, cutoff, cutoff, is_open=True)


def _period(events: _Times, cutoff: float, last: float, *, is_open: bool) -> PairPeriod:
    count = events.count_before(cutoff)
    starts = sorted({events.at_rank(int(share * count)) for share in _INTERVAL_SHARES}) if count else []
    span = events.at_rank(count - 1) - events.at_rank(int(_STRAY_SHARE * count)) if count else 0
    half_lives = half_lives_for(span).tolist()
    return PairPeriod(cutoff=cutoff, last=last, is_open=is_open, starts=starts, half_lives=half_lives)

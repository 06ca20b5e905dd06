"""Elo-like ratings of the two parties to each event, such as two teams, or a reviewer and a film.

A mean of earlier outcomes flatters a team that has met weak opponents. A rating is the recent mean of *performances*:
outcomes that are corrected by the other party's rating at the time. Each rating depends on all earlier ones, so a
single worker reads the events in order of time, a shard at a time. It keeps the ratings in a hash table of fixed size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.hashing import node_hash
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import USUAL_HOLDINGS, Plan
from graphops.tables.joins import ORDER, Joins, Piece, Rows, extended, whole
from graphops.tables.scan import TIME, times_of
from graphops.tables.timeline import Timeline

# A strength is for contests: what one party wins the other loses, and each has one rating for both of its roles.
# A tendency is what a party adds to the outcome in one role, as a harsh reviewer or a good film does.
STRENGTH = "strength"
TENDENCY = "tendency"

# The size of the hash table. Parties with the same slot share a rating. Of a million, one in nine does.
_SLOTS = 1 << 23
# The weight that a party's earlier performances keep at each event. Football's Elo has about this memory.
_DECAY = 0.5 ** (1 / 16)
_PRIOR_EVENTS = 2  # A rating is shrunk as if its party had begun with so many average performances.
# All events of a rating period see the ratings of its start, which lets NumPy work on them together.
_PERIOD_SHARE = 256  # A period's length is the number of events before it divided by this,
_PERIOD_EVENTS = (16, 1 << 14)  # within these limits.
_PLACE = "@place in time"


@dataclass(frozen=True)
class Rating:
    """One kind of rating, for each of the `columns` of outcomes. `keys` are the columns of the two parties."""

    kind: str
    keys: Sequence[str]
    columns: Sequence[str]

    @property
    def sign(self) -> int:
        """The expected outcome is the mean, plus the first party's rating, plus this times the second's."""
        return -1 if self.kind == STRENGTH else 1

    def name(self, key: str, column: str) -> str:
        """Return the name of the column with a party's rating just after each event."""
        return f"@{self.kind}/{key}/{column}"


def with_ratings(joins: Joins, events: Rows, timeline: Timeline | None, ratings: Sequence[Rating]) -> Plan[Rows]:
    """Return the events with the ratings of both parties just after each. No later event changes them."""
    in_order = yield from joins.route(events.map(partial(_with_place, timeline)), _PLACE)
    table_bytes = sum(4 * _SLOTS * (1 + len(rating.columns)) for rating in ratings)
    (rated,) = yield from joins.run([partial(_rate, in_order.pieces, ratings)], holds=USUAL_HOLDINGS + table_bytes)
    pieces = tuple(partial(_rated_piece, rated.ref, number) for number in range(len(in_order.pieces)))
    return replace(events, pieces=pieces, by=None)


def _with_place(timeline: Timeline | None, events: pa.Table) -> pa.Table:
    """Add a key that rises with time. Shards are ranges of their key, so each then holds one stretch of time."""
    shares = np.zeros(len(events))
    if timeline:
        knots = np.column_stack([timeline.earliest, timeline.latest]).ravel()
        counts = np.append(0, np.cumsum(timeline.rows)).repeat(2)[1:-1]
        shares = np.interp(times_of(events), knots, counts / counts[-1])
    # The share of all events that came earlier goes into the key's top 32 bits, so that the shards are about equal.
    places = (shares * (2**32 - 1)).astype(np.uint64) << np.uint64(32)
    return extended(events, {_PLACE: places.view(np.int64)})


def _rated_piece(ref: BundleRef, number: int) -> Iterator[pa.Table]:
    yield Bundle(ref).table(str(number))


def _rate(pieces: Sequence[Piece], ratings: Sequence[Rating], writer: BundleWriter) -> None:
    raters = [Rater(rating) for rating in ratings]
    for number, piece in enumerate(pieces):
        events = whole(piece).drop_columns(_PLACE).sort_by([(TIME, "ascending"), (ORDER, "ascending")])
        columns = {name: values for rater in raters for name, values in rater.rate(events).items()}
        writer.add(str(number), extended(events, columns))


class Rater:
    """Rates a stream of events. The result does not depend on how the stream is cut into tables."""

    def __init__(self, rating: Rating) -> None:
        self._rating = rating
        width = len(rating.columns)
        self._table = np.zeros((_SLOTS, width + 1), np.float32)  # decayed sums of performances, and last their weight
        self._totals = np.zeros((2, width))  # the sums and the counts of all outcomes so far
        self._seen = 0
        self._period_end = _PERIOD_EVENTS[0]
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []  # the slots and performances of the running period

    def rate(self, events: pa.Table) -> dict[str, np.ndarray]:
        """Return the rating of each party just after each of the next events, or NaN where a party is missing."""
        rating = self._rating
        is_complete = np.logical_and(*(events[key].is_valid().to_numpy() for key in rating.keys))
        events = events.filter(is_complete)
        slots = np.column_stack([self._slots(events, key) for key in rating.keys])
        surprises = self._subtract_running_mean(np.column_stack([events[name].to_numpy() for name in rating.columns]))
        after = np.empty((len(events), 2, len(rating.columns)), np.float32)
        first = 0
        while first < len(events):
            stop = min(first + self._period_end - self._seen, len(events))
            after[first:stop] = self._play(slots[first:stop], surprises[first:stop])
            first = stop
        ratings = np.full((len(is_complete), *after.shape[1:]), np.nan, np.float32)
        ratings[is_complete] = after
        return {
            rating.name(key, column): ratings[:, side, place]
            for side, key in enumerate(rating.keys)
            for place, column in enumerate(rating.columns)
        }

    def _slots(self, events: pa.Table, key: str) -> np.ndarray:
        role = key if self._rating.kind == TENDENCY else ""
        return (node_hash(events[key].to_numpy().view(np.uint64), 0, role) % np.uint64(_SLOTS)).astype(np.int64)

    def _subtract_running_mean(self, outcomes: np.ndarray) -> np.ndarray:
        """Return each outcome less the mean of all outcomes up to it. A missing one counts as average."""
        is_known = np.isfinite(outcomes)
        steps = np.stack([np.where(is_known, outcomes, 0), is_known], axis=1)
        totals = np.cumsum(np.concatenate([self._totals[None], steps]), axis=0)
        self._totals = totals[-1]
        return np.where(is_known, outcomes - totals[1:, 0] / totals[1:, 1].clip(1), 0).astype(np.float32)

    def _play(self, slots: np.ndarray, surprises: np.ndarray) -> np.ndarray:
        """Rate some events of one period, and close the period if they are its last."""
        before = self._table[slots]
        ratings = _ratings(before)
        sign = self._rating.sign
        performances = np.ones_like(before)
        performances[:, 0, :-1] = surprises - sign * ratings[:, 1]
        performances[:, 1, :-1] = sign * (surprises - ratings[:, 0])
        self._pending.append((slots.ravel(), performances.reshape(slots.size, -1)))
        self._seen += len(slots)
        if self._seen == self._period_end:
            self._close_period()
        return _ratings(_DECAY * before + performances)

    def _close_period(self) -> None:
        """Fold the period's performances into the table. A party's events in one period weigh the same."""
        slots, performances = map(np.concatenate, zip(*self._pending, strict=True))
        parties, places, counts = np.unique(slots, return_inverse=True, return_counts=True)
        means = np.column_stack([np.bincount(places, column) for column in performances.T]) / counts[:, None]
        kept = _DECAY ** counts[:, None]
        self._table[parties] = kept * self._table[parties] + means * (1 - kept) / (1 - _DECAY)
        self._pending.clear()
        self._period_end += int(np.clip(self._seen // _PERIOD_SHARE, *_PERIOD_EVENTS))


def _ratings(sums: np.ndarray) -> np.ndarray:
    """Return the shrunk means of decayed sums of performances, whose last column is their total weight."""
    return sums[..., :-1] / (sums[..., -1:] + _PRIOR_EVENTS)

"""Point-in-time aggregates: statistics of each key's events up to a cutoff.

A *question* here is a key with a cutoff, such as a customer on 1 March, and a *figure* is one aggregate for all
questions. The events are sorted once by key and time, and running totals are taken within each key. A binary search
then finds each question's position, and its aggregate is the running total there, or the difference of two.

Windows such as "the last 4 events" count back from the cutoff, so no later row can change them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from graphops.tables.joins import ORDER, Piece
from graphops.tables.scan import times_of
from graphops.tables.sorting import EventIndex, Runs

_LAST_FEW = {"mean of last 4": 4, "mean of last 16": 16}  # The number of events that each statistic reads.
_LATEST = max(_LAST_FEW.values())
_EXTREMES = {"min": np.fmin, "max": np.fmax}

Name = TypeVar("Name")  # The type of the keys by which the caller names its figures.


class PartialAggregate(NamedTuple):
    """One statistic for each question, computed from a part of the events so that parts can be merged."""

    values: np.ndarray  # a mean has two rows: the sums and the counts
    merge: np.ufunc | None = None  # combines two parts; None if only the latest events matter

    def finished(self) -> np.ndarray:
        """Return the final values, dividing a mean's sums by its counts."""
        return self.values if self.values.ndim == 1 else _mean(*self.values)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.where(counts > 0, counts, np.nan)


class EventHistory:
    """The events of each question's key up to its cutoff. An event exactly at the cutoff is included.

    Question `i` has the key `asked[i]` and the cutoff `moments[i]`. In the sorted order, its events are those from
    `first[i]` up to, but not including, `stop[i]`.
    """

    def __init__(self, rows: pa.Table, events: EventIndex, asked: np.ndarray, moments: np.ndarray) -> None:
        self.rows = rows
        self._events = events
        self._moments = moments
        self.first, self._end = events.of(asked)
        self.stop = self.place_at(moments)
        self._event_counts = self.stop - self.first

    def place_at(self, moments: np.ndarray) -> np.ndarray:
        """Return the position after each question's last event up to another moment."""
        return self._events.until(self.first, self._end, moments)

    def count(self, span: float | None = None) -> PartialAggregate:
        """Return the number of events, or of those within `span` before the cutoff."""
        return PartialAggregate(
            self._event_counts if span is None else self.stop - self.place_at(self._moments - span), np.add
        )

    def since(self, back: int | None) -> PartialAggregate:
        """Return the time since the event `back` events ago, or since the first. It is NaN if there is none."""
        waited = self._moments - self._value_back(self._events.times, self._event_counts if back is None else back)
        return PartialAggregate(waited, np.fmax if back is None else None)

    def since_each(self, column: str, count: int) -> Iterator[PartialAggregate]:
        """Yield, for each of `count` codes, the time since the last event with that code, or infinity."""
        codes = self.sorted(column)
        positions_by_code = np.flatnonzero(codes >= 0)
        positions_by_code = positions_by_code[np.argsort(codes[positions_by_code], kind="stable")]
        for first, stop in pairwise(codes[positions_by_code].searchsorted(np.arange(count + 1))):
            # A sentinel comes first, for the questions that have no earlier event with this code.
            places = np.append(-1, positions_by_code[first:stop])
            times = np.append(-np.inf, self._events.times[places[1:]])
            latest = places.searchsorted(self.stop) - 1
            yield PartialAggregate(
                self._moments - np.where(places[latest] >= self.first, times[latest], -np.inf), np.fmin
            )

    def statistics(self, column: str, names: Sequence[str]) -> Iterator[PartialAggregate]:
        """Yield the named statistics of a column. Missing values are skipped, and no values give NaN."""
        values = self.sorted(column)
        runs = self._runs
        is_known = np.isfinite(values)
        has_no_missing = is_known.all()
        sums = runs.running(values if has_no_missing else np.where(is_known, values, 0), np.add, 0)
        running_counts = None if has_no_missing else runs.running(is_known, np.add, 0)
        values = values if has_no_missing else np.where(is_known, values, np.nan)

        def count_until(bound: str) -> np.ndarray:
            return self._bounds[bound] - self.first if running_counts is None else running_counts[self._cells[bound]]

        now = self._cells["now"]
        sum_now = sums[now]
        count_now = count_until("now")
        for name in names:
            if name == "last":
                yield PartialAggregate(self._value_back(values, 1))
            elif name in _EXTREMES:
                yield PartialAggregate(runs.running(values, _EXTREMES[name], np.nan)[now], _EXTREMES[name])
            elif name in _LAST_FEW:
                yield PartialAggregate(_mean(sum_now - sums[self._cells[name]], count_now - count_until(name)))
            else:
                yield PartialAggregate(np.stack([sum_now, count_now]) if name == "mean" else sum_now, np.add)

    def category_statistics(self, codes: pa.Array, count: int, names: Sequence[str]) -> list[list[PartialAggregate]]:
        """Return the `statistics` of the one-hot column of each of `count` categories, by statistic and then category.

        The code `count` stands for any other value, and a null for a missing one.
        """
        missing_code = count + 1
        ordered = codes.fill_null(missing_code).to_numpy()[self._events.order]
        # The events that a statistic reads begin with the key's first, unless it is one of `_LAST_FEW`.
        windows = {name: name if name in _LAST_FEW else "all" for name in names if name != "last"}
        starts = {window: self._bounds.get(window, self.first) for window in windows.values()}
        at_cutoff, *earlier = self._runs.code_counts(ordered, missing_code + 1, [self.stop, *starts.values()])
        tallies = {window: at_cutoff - before for window, before in zip(starts, earlier, strict=True)}

        def figures_of(name: str) -> list[PartialAggregate]:
            if name == "last":
                last = self._value_back(ordered, 1)
                return list(
                    map(PartialAggregate, np.where(last < missing_code, last == np.arange(count)[:, None], np.nan))
                )
            window = windows[name]
            sums = np.ascontiguousarray(tallies[window][:count])
            known_counts = self.stop - starts[window] - tallies[window][missing_code]
            if name in _EXTREMES:
                extremes = np.where(known_counts > 0, sums > 0 if name == "max" else sums == known_counts, np.nan)
                return [PartialAggregate(each, _EXTREMES[name]) for each in extremes]
            if name in _LAST_FEW:
                return list(map(PartialAggregate, _mean(sums, known_counts)))
            return [
                PartialAggregate(np.stack([each, known_counts]) if name == "mean" else each, np.add) for each in sums
            ]

        return [figures_of(name) for name in names]

    def between(self, first: np.ndarray, stop: np.ndarray, column: str, statistic: str) -> PartialAggregate:
        """Return a statistic of the events between two positions.

        As in SQL, missing values are skipped. Unlike in SQL, the sum of no values is 0.
        """
        if statistic == "count":
            return PartialAggregate((stop - first).astype(np.float64), np.add)
        # `reduceat` reduces between all consecutive indices, so it is given first, stop, first, stop and so on, and
        # every second result is dropped. Sorting the pairs keeps the dropped work to one pass over the events.
        values = np.append(self.sorted(column), np.nan)
        order = np.argsort(first, kind="stable")
        pairs = np.column_stack([first[order], stop[order]]).ravel()
        results = np.empty(len(first))

        def reduce_ranges(combine: np.ufunc, padded: np.ndarray, if_empty: float) -> np.ndarray:
            results[order] = combine.reduceat(padded, pairs)[::2] if len(pairs) else ()
            return np.where(stop > first, results, if_empty)

        if statistic in _EXTREMES:
            return PartialAggregate(reduce_ranges(_EXTREMES[statistic], values, np.nan), _EXTREMES[statistic])
        is_known = ~np.isnan(values)
        sums = reduce_ranges(np.add, np.where(is_known, values, 0), 0)
        counts = np.append(0, np.cumsum(is_known))
        return PartialAggregate(sums if statistic == "sum" else np.stack([sums, counts[stop] - counts[first]]), np.add)

    def sorted(self, column: str) -> np.ndarray:
        """Return a column's values in the order of the events' keys and times."""
        return self.rows[column].to_numpy()[self._events.order]

    def latest_rows(self) -> pa.Table:
        """Return the events that are among the last `_LATEST` before any question's cutoff."""
        size = len(self.rows) + 1
        # An event is wanted if more of the questions' ranges have begun than have ended at its position.
        begun, ended = (np.bincount(each, minlength=size) for each in (self._start_of_last(_LATEST), self.stop))
        return self.rows.take(self._events.order[np.cumsum(begun - ended)[:-1] > 0])

    def _start_of_last(self, back: int) -> np.ndarray:
        """Return the position at which each question's last `back` events begin."""
        return np.maximum(self.stop - back, self.first)

    def _value_back(self, values: np.ndarray, back: int | np.ndarray) -> np.ndarray:
        """Return the value of each question's event `back` events ago, or NaN if it has too few."""
        found = np.full(len(self._event_counts), np.nan)
        has_one = (self._event_counts >= back) & (self._event_counts > 0)
        found[has_one] = values[(self.stop - back)[has_one]]
        return found

    @cached_property
    def _bounds(self) -> dict[str, np.ndarray]:
        """The position at which each `_LAST_FEW` window begins, and under "now" the position of the cutoff."""
        return {name: self._start_of_last(back) for name, back in _LAST_FEW.items()} | {"now": self.stop}

    @cached_property
    def _runs(self) -> Runs:
        return Runs(self._events.starts, list(self._bounds.values()))

    @cached_property
    def _cells(self) -> dict[str, np.ndarray]:
        """The index in the running totals for each position in `_bounds`."""
        return dict(zip(self._bounds, self._runs.cells(self.first, list(self._bounds.values())), strict=True))


class ShardEvents:
    """The events of one shard, from which aggregates are computed. `link` is the column that holds their key.

    If a hot key makes the shard too large for memory, it is read in parts. Aggregates such as sums are then merged
    across the parts. The others need only each question's last few events, which are carried from part to part.
    """

    def __init__(self, piece: Piece, link: str) -> None:
        self._piece = piece
        self._link = link
        parts = list(islice(piece(), 2))
        self._single_part = [self._index_events(parts[0])] if len(parts) == 1 else None

    def figures(
        self, asked: np.ndarray, moments: np.ndarray, measure: Callable[[EventHistory], Mapping[Name, PartialAggregate]]
    ) -> dict[Name, np.ndarray]:
        """Return what `measure` would give for those keys and cutoffs if it saw all the events at once."""
        parts: Iterable[tuple[pa.Table, EventIndex]] = self._single_part or map(self._index_events, self._piece())
        merged = dict[Name, PartialAggregate]()
        latest = list[pa.Table]()
        for part in parts:
            history = EventHistory(*part, asked, moments)
            for name, (values, merge) in measure(history).items():
                merged[name] = PartialAggregate(
                    merge(merged[name].values, values) if merge and name in merged else values, merge
                )
            if not self._single_part:
                both = pa.concat_tables([*latest, history.latest_rows()], promote_options="permissive")
                history = EventHistory(*self._index_events(both), asked, moments)
                latest = [history.latest_rows()]
        if latest:
            merged |= {name: figure for name, figure in measure(history).items() if not figure.merge}
        return {name: figure.finished() for name, figure in merged.items()}

    def _index_events(self, rows: pa.Table) -> tuple[pa.Table, EventIndex]:
        rows = rows.filter(rows[self._link].is_valid()) if rows[self._link].null_count else rows
        return rows, EventIndex(rows[self._link].to_numpy(), times_of(rows), rows[ORDER].to_numpy())

"""Statistics of each key's events up to a cutoff, from one sort, running totals, and a search for each question.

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
from graphops.tables.sorting import Events, Runs

_LAST_FEW = {"mean of last 4": 4, "mean of last 16": 16}
_LATEST = max(_LAST_FEW.values())
_EXTREMES = {"min": np.fmin, "max": np.fmax}

Name = TypeVar("Name")  # of a figure


class Figure(NamedTuple):
    """One statistic for each question, computed from a part of the events so that parts can be merged."""

    values: np.ndarray  # a mean has two rows: the sums and the counts
    merge: np.ufunc | None = None  # combines two parts; None if only the latest events matter

    def finished(self) -> np.ndarray:
        """Return the final values, dividing a mean's sums by its counts."""
        return self.values if self.values.ndim == 1 else _mean(*self.values)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.where(counts > 0, counts, np.nan)


class History:
    """The events of each question's key up to its cutoff. An event exactly at the cutoff is included."""

    def __init__(self, rows: pa.Table, events: Events, asked: np.ndarray, moments: np.ndarray) -> None:
        self.rows = rows
        self._events = events
        self._moments = moments
        self.first, self._end = events.of(asked)
        self.stop = self.place_at(moments)
        self._seen = self.stop - self.first

    def place_at(self, moments: np.ndarray) -> np.ndarray:
        """Return the position after each question's last event up to another moment."""
        return self._events.until(self.first, self._end, moments)

    def count(self, span: float | None = None) -> Figure:
        """Return the number of events, or of those within `span` before the cutoff."""
        return Figure(self._seen if span is None else self.stop - self.place_at(self._moments - span), np.add)

    def since(self, back: int | None) -> Figure:
        """Return the time since the event `back` events ago, or since the first. It is NaN if there is none."""
        waited = self._moments - self._at(self._events.times, self._seen if back is None else back)
        return Figure(waited, np.fmax if back is None else None)

    def since_each(self, column: str, count: int) -> Iterator[Figure]:
        """Yield, for each of `count` codes, the time since the last event with that code, or infinity."""
        codes = self.sorted(column)
        coded = np.flatnonzero(codes >= 0)
        coded = coded[np.argsort(codes[coded], kind="stable")]
        for first, stop in pairwise(codes[coded].searchsorted(np.arange(count + 1))):
            places = np.append(-1, coded[first:stop])
            times = np.append(-np.inf, self._events.times[places[1:]])
            latest = places.searchsorted(self.stop) - 1
            yield Figure(self._moments - np.where(places[latest] >= self.first, times[latest], -np.inf), np.fmin)

    def statistics(self, column: str, names: Sequence[str]) -> Iterator[Figure]:
        """Yield the named statistics of a column. Missing values are skipped, and no values give NaN."""
        values = self.sorted(column)
        runs = self._runs
        is_known = np.isfinite(values)
        is_whole = is_known.all()
        sums = runs.running(values if is_whole else np.where(is_known, values, 0), np.add, 0)
        counts = runs.lengths if is_whole else runs.running(is_known, np.add, 0)
        values = values if is_whole else np.where(is_known, values, np.nan)
        now = self._cells["now"]
        sum_now = sums[now]
        count_now = counts[now]
        for name in names:
            if name == "last":
                yield Figure(self._at(values, 1))
            elif name in _EXTREMES:
                yield Figure(runs.running(values, _EXTREMES[name], np.nan)[now], _EXTREMES[name])
            elif name in _LAST_FEW:
                yield Figure(_mean(sum_now - sums[self._cells[name]], count_now - counts[self._cells[name]]))
            else:
                yield Figure(np.stack([sum_now, count_now]) if name == "mean" else sum_now, np.add)

    def category_statistics(self, codes: pa.Array, count: int, names: Sequence[str]) -> list[list[Figure]]:
        """Return the `statistics` of the one-hot column of each of `count` categories, by statistic and then category.

        The code `count` stands for any other value, and a null for a missing one.
        """
        missing = count + 1
        ordered = codes.fill_null(missing).to_numpy()[self._events.order]
        bounds = {"all": self.first} | {name: self._bounds[name] for name in names if name in _LAST_FEW}
        now, *earlier = self._runs.code_counts(ordered, missing + 1, [self.stop, *bounds.values()])
        tallies = {name: now - before for name, before in zip(bounds, earlier, strict=True)}
        sums = tallies["all"][:count]
        known = tallies["all"][:missing].sum(axis=0)

        def figures_of(name: str) -> list[Figure]:
            if name == "last":
                last = self._at(ordered, 1)
                return list(map(Figure, np.where(last < missing, last == np.arange(count)[:, None], np.nan)))
            if name in _EXTREMES:
                extremes = np.where(known > 0, sums > 0 if name == "max" else sums == known, np.nan)
                return [Figure(each, _EXTREMES[name]) for each in extremes]
            if name in _LAST_FEW:
                return list(map(Figure, _mean(tallies[name][:count], tallies[name][:missing].sum(axis=0))))
            return [Figure(np.stack([each, known]) if name == "mean" else each, np.add) for each in sums]

        return [figures_of(name) for name in names]

    def between(self, first: np.ndarray, stop: np.ndarray, column: str, statistic: str) -> Figure:
        """Return a statistic of the events between two positions.

        As in SQL, missing values are skipped. Unlike in SQL, the sum of no values is 0.
        """
        if statistic == "count":
            return Figure((stop - first).astype(np.float64), np.add)
        # Between pairs in order, the stretches that `reduceat` also reduces add up to one pass.
        values = np.append(self.sorted(column), np.nan)
        order = np.argsort(first, kind="stable")
        pairs = np.column_stack([first[order], stop[order]]).ravel()
        found = np.empty(len(first))

        def reduced(combine: np.ufunc, padded: np.ndarray, of_none: float) -> np.ndarray:
            found[order] = combine.reduceat(padded, pairs)[::2] if len(pairs) else ()
            return np.where(stop > first, found, of_none)

        if statistic in _EXTREMES:
            return Figure(reduced(_EXTREMES[statistic], values, np.nan), _EXTREMES[statistic])
        is_known = ~np.isnan(values)
        sums = reduced(np.add, np.where(is_known, values, 0), 0)
        counts = np.append(0, np.cumsum(is_known))
        return Figure(sums if statistic == "sum" else np.stack([sums, counts[stop] - counts[first]]), np.add)

    def sorted(self, column: str) -> np.ndarray:
        """Return a column's values in the order of the events' keys and times."""
        return self.rows[column].to_numpy()[self._events.order]

    def latest_rows(self) -> pa.Table:
        """Return the events that are among the latest few of any question."""
        size = len(self.rows) + 1
        begun, ended = (np.bincount(each, minlength=size) for each in (self._before(_LATEST), self.stop))
        return self.rows.take(self._events.order[np.cumsum(begun - ended)[:-1] > 0])

    def _before(self, back: int) -> np.ndarray:
        return np.maximum(self.stop - back, self.first)

    def _at(self, values: np.ndarray, back: int | np.ndarray) -> np.ndarray:
        """Return the value of each question's event `back` events ago, or NaN if it has too few."""
        found = np.full(len(self._seen), np.nan)
        has_one = (self._seen >= back) & (self._seen > 0)
        found[has_one] = values[(self.stop - back)[has_one]]
        return found

    @cached_property
    def _bounds(self) -> dict[str, np.ndarray]:
        return {name: self._before(back) for name, back in _LAST_FEW.items()} | {"now": self.stop}

    @cached_property
    def _runs(self) -> Runs:
        return Runs(self._events.starts, list(self._bounds.values()))

    @cached_property
    def _cells(self) -> dict[str, np.ndarray]:
        return dict(zip(self._bounds, self._runs.cells(self.first, list(self._bounds.values())), strict=True))


class Timelines:
    """The events of one shard. If a key has too many for memory, they are read in parts."""

    def __init__(self, piece: Piece, link: str) -> None:
        self._piece = piece
        self._link = link
        parts = list(islice(piece(), 2))
        self._only = [self._sorted(parts[0])] if len(parts) == 1 else None

    def figures(
        self, asked: np.ndarray, moments: np.ndarray, measure: Callable[[History], Mapping[Name, Figure]]
    ) -> dict[Name, np.ndarray]:
        """Return what `measure` would give for those keys and cutoffs if it saw all the events at once."""
        parts: Iterable[tuple[pa.Table, Events]] = self._only or map(self._sorted, self._piece())
        merged = dict[Name, Figure]()
        latest = list[pa.Table]()
        for part in parts:
            history = History(*part, asked, moments)
            for name, (values, merge) in measure(history).items():
                merged[name] = Figure(merge(merged[name].values, values) if merge and name in merged else values, merge)
            if not self._only:
                both = pa.concat_tables([*latest, history.latest_rows()], promote_options="permissive")
                history = History(*self._sorted(both), asked, moments)
                latest = [history.latest_rows()]
        if latest:
            merged |= {name: figure for name, figure in measure(history).items() if not figure.merge}
        return {name: figure.finished() for name, figure in merged.items()}

    def _sorted(self, rows: pa.Table) -> tuple[pa.Table, Events]:
        rows = rows.filter(rows[self._link].is_valid()) if rows[self._link].null_count else rows
        return rows, Events(rows[self._link].to_numpy(), times_of(rows), rows[ORDER].to_numpy())

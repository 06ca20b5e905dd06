"""Sorting events by their keys and times, and computing running totals within each key.

These are the array routines behind `history.py`.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.graph import blocks

_SEARCHED_AT_ONCE = 1 << 13  # So few searches keep their events in the CPU cache from step to step.
_MOST_TIME_BITS = 40  # The most bits for a rounded time. This is well within the precision of a float64.


def _sorted_places(codes: np.ndarray, times: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `np.lexsort((order, times, codes))`, computed several times as fast.

    NumPy sorts plain integers fastest, so each event's code, rounded time and position are packed into one. Events
    whose rounded times tie are then put in their exact order.
    """
    # From the highest bits to the lowest, an int64 holds the key's code, the scaled time and the position.
    place_bits = len(codes).bit_length()
    is_finite = np.isfinite(times)
    time_bits = min(63 - place_bits - int(codes.max(initial=0)).bit_length(), _MOST_TIME_BITS)
    packed = codes.astype(np.int64) << time_bits
    first = times.min(where=is_finite, initial=np.inf)
    last = times.max(where=is_finite, initial=-np.inf)
    if last > first:
        packed |= ((times.clip(first, last) - first) / (last - first) * (2**time_bits - 1)).astype(np.int64)
    packed <<= place_bits
    packed |= np.arange(len(codes))
    packed.sort()
    places = packed & ((1 << place_bits) - 1)
    packed >>= place_bits

    # Each group of ties that has a pair of neighbours in the wrong order is sorted again, exactly.
    is_tied = packed[1:] == packed[:-1]
    ties = np.flatnonzero(is_tied)
    left = places[ties]
    right = places[ties + 1]
    is_misordered = (times[left] > times[right]) | ((times[left] == times[right]) & (order[left] > order[right]))
    if is_misordered.any():
        groups = np.append(0, np.cumsum(~is_tied))
        to_resort = np.flatnonzero(np.isin(groups, groups[ties[is_misordered]], kind="table"))
        tied_places = places[to_resort]
        places[to_resort] = tied_places[np.lexsort((order[tied_places], times[tied_places], groups[to_resort]))]
    return places


class EventIndex:
    """An index of events, sorted by key and then by time. The argument `order` breaks ties.

    Attributes:
        order: The permutation that sorts the events.
        times: The times in that order.
        starts: The position of each key's first event, followed by the number of events.
    """

    def __init__(self, keys: np.ndarray, times: np.ndarray, order: np.ndarray) -> None:
        coded = pa.array(keys).dictionary_encode()
        codes = coded.indices.to_numpy()
        self._keys = coded.dictionary
        self.order = _sorted_places(codes, times, order)
        self.times = times[self.order]
        self.starts = np.append(0, np.cumsum(np.bincount(codes, minlength=len(self._keys))))

    def of(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions at which each key's events begin and end."""
        codes = pc.index_in(pa.array(keys, self._keys.type), self._keys).fill_null(-1).to_numpy()
        # An unknown key has the code -1, and gets the empty range from 0 to 0.
        return np.where(codes >= 0, self.starts[codes], 0), self.starts[codes + 1]

    def until(self, first: np.ndarray, end: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Return the position after the last event at or before each moment, searching from `first` to `end`.

        This is a binary search for all ranges at once. It tries steps of 2^k, ..., 2, 1, and takes each that fits.
        """
        stops = first.copy()
        moments = np.broadcast_to(moments, stops.shape)
        for some in blocks(0, len(stops), _SEARCHED_AT_ONCE):
            block = stops[some]
            for bit in reversed(range(int((end[some] - block).max()).bit_length())):
                last_passed = block + ((1 << bit) - 1)
                fits = (last_passed < end[some]) & (self.times.take(last_passed, mode="clip") <= moments[some])
                block += fits * (1 << bit)
        return stops


class Runs:
    """Segmented prefix sums: running totals of the sorted events, which start again at each key.

    Totals are needed only at the positions of cutoffs. So the events between two such positions, called a *run*, are
    first reduced to one value. Few cutoffs make few runs, however many events there are.

    Each key's runs are laid out in a row of *cells*, padded to a power of two. Rows of equal width form a matrix, which
    one NumPy call accumulates. A single total over all keys would be simpler, but would carry the rounding errors of
    other keys' events, including later ones, into each result.

    Args:
        starts: The position of each key's first event, followed by the number of events.
        places: Arrays of the positions at which totals will be read.
    """

    def __init__(self, starts: np.ndarray, places: Sequence[np.ndarray]) -> None:
        is_cut = np.zeros(starts[-1] + 1, bool)
        for some in (starts, *places):
            is_cut[some] = True
        self._cuts = np.flatnonzero(is_cut)  # the position at which each run begins
        self._run_at = np.cumsum(is_cut) - 1  # the run of each position
        first_runs = self._run_at[starts]  # the first run of each key
        counts = np.diff(first_runs)
        widths = 1 << np.ceil(np.log2(counts + 1)).astype(np.int64)  # The first cell stands for no event yet.
        by_width = np.argsort(widths, kind="stable")
        row_starts = np.zeros(len(counts), np.int64)  # the first cell of each key's row
        row_starts[by_width] = np.cumsum(widths[by_width]) - widths[by_width]
        self._run_cells = np.repeat(row_starts + 1 - first_runs[:-1], counts) + np.arange(counts.sum())
        self._widths, keys_per_width = np.unique(widths, return_counts=True)
        self._matrix_starts = np.append(0, np.cumsum(self._widths * keys_per_width))  # the first cell of each matrix

    def cells(self, first: np.ndarray, places: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return where `running` holds the total up to each position, for keys whose events begin at `first`."""
        first_runs = self._run_at[first]
        # A key's row has one cell for no events, and then one for each run. The 1 serves a table without events.
        offsets = np.append(self._run_cells, 1)[first_runs] - 1 - first_runs
        return [offsets + self._run_at[some] for some in places]

    def code_counts(self, codes: np.ndarray, size: int, places: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return how many events before each place have each of `size` codes, with shape (size, places).

        Counts are exact, so one running total over all keys serves.
        """
        width = len(self._cuts)
        # Each run's counts lie side by side, so that a look-up reads one cache line and not one for each code.
        counts = np.bincount((self._run_at[:-1] + 1) * size + codes, minlength=width * size).reshape(width, size)
        counts = np.cumsum(counts, axis=0, dtype=np.int32)
        return [counts.take(self._run_at[some], axis=0).T for some in places]

    def running(self, values: np.ndarray, combine: np.ufunc, empty: float) -> np.ndarray:
        """Accumulate the events' values within each key with `combine`, starting from `empty`."""
        if len(values) > len(self._run_cells):
            values = combine.reduceat(values, self._cuts[:-1], dtype=np.float64 if combine is np.add else None)
        return self._accumulate(values, combine, empty)

    def _accumulate(self, run_values: np.ndarray, combine: np.ufunc, empty: float) -> np.ndarray:
        """Place one value for each run in its cell, and accumulate along each key's row."""
        cells = np.full(self._matrix_starts[-1] + 1, empty, np.float64)
        cells[self._run_cells] = run_values
        for width, (start, stop) in zip(self._widths, pairwise(self._matrix_starts), strict=True):
            rows = cells[start:stop].reshape(-1, width)
            combine.accumulate(rows, axis=1, out=rows)
        return cells

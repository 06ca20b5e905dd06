"""Finds the earlier dates that were like today, for rows that come in cohorts.

Students register over some months for a course that starts on one day. Today they differ in age, yet all have had the
same weeks of teaching. A past student must therefore be asked about on the same day of an earlier course, and not at an
age that is drawn at random. That day shows in the rows' own times: the young rows then had the ages that they have now.

A row is young until the horizon, the age by which nearly all rows have their outcome.
"""

from collections.abc import Mapping

import numpy as np

from graphops.tables.clocks import DAY

# The values of these constants are judgements. A distance is the mean difference between two dates' quantiles of ages,
# as a share of the horizon.
_STEPS = 256  # The number of dates that are tried within one horizon.
_MOST_DATES = 20_000  # The most dates that are tried in all.
_QUANTILES = (np.arange(32) + 0.5) / 32
_LEAST_ROWS = 50  # With fewer young rows, chance alone makes a date unusual.
# Rows come in cohorts if the median date is this far from today. A steady stream of 50 rows gives about 0.07.
_UNUSUAL = 0.15
_ALIKE = 0.05  # A date is like today if its distance is below this.
LEAST_CLASS_ROWS = 30  # The least average size of a class (see `class_link`), so that its mean is steady.
_LEAST_COVERED = 0.4  # This share of the settled rows must be young on a chosen date, or too few are learnt from.


def dates_like_today(
    times: np.ndarray, weights: np.ndarray, is_label: np.ndarray, today: float, horizon: float, *, is_dated: bool
) -> list[float]:
    """Return the earlier dates on which the young rows had today's ages. A steady stream of rows has none.

    Args:
        times: The times of a sample of the rows, in ascending order.
        weights: The number of rows that each sampled row stands for.
        is_label: Whether each row has settled, and can be learnt from.
        today: The cutoff.
        horizon: The age up to which a row is young.
        is_dated: Whether the times are dates, and not plain numbers.
    """
    if horizon <= 0:
        return []
    step = np.ceil(horizon / _STEPS / DAY) * DAY if is_dated and horizon > DAY else horizon / _STEPS
    dates: np.ndarray = today - step * np.arange(min((today - times[0]) // step + 1, _MOST_DATES))
    anniversaries = _anniversaries(today, dates[-1]) if is_dated else np.empty(0)
    dates = np.append(dates, anniversaries)
    firsts = times.searchsorted(dates - horizon)
    stops = times.searchsorted(dates)
    has_rows = stops - firsts >= _LEAST_ROWS
    if not has_rows[:1].any():  # The first date is today.
        return []
    dates, firsts, stops = (each[has_rows] for each in (dates, firsts, stops))
    # `ages` has one row for each date, with the weighted quantiles of the ages of the rows that were young then.
    totals = np.append(0, np.cumsum(weights))
    ranks = totals[firsts, None] + _QUANTILES * (totals[stops] - totals[firsts])[:, None]
    ages = dates[:, None] - times[totals.searchsorted(ranks) - 1]
    distances = np.abs(ages - ages[0]).mean(axis=1) / horizon
    if np.median(distances) < _UNUSUAL:
        return []

    chosen = [0]  # Today comes first, so that no chosen date lies close to it.
    is_covered = np.zeros(len(times), bool)
    # The rows' times fix a date only to within some days, so the same day of an earlier year is preferred if it fits.
    for place in np.lexsort((distances, ~np.isin(dates, anniversaries))):
        if distances[place] < _ALIKE and np.abs(dates[chosen] - dates[place]).min() > horizon / 3:
            chosen.append(place)
            is_covered[firsts[place] : stops[place]] = True
    is_enough = np.average(is_covered[is_label], weights=weights[is_label]) >= _LEAST_COVERED
    return np.sort(dates[chosen[1:]]).tolist() if is_enough else []


def _anniversaries(today: float, earliest: float) -> np.ndarray:
    """Return the same moment in each earlier year, in microseconds since 1970."""
    now = np.datetime64(int(today), "us")
    month = now.astype("M8[M]")
    years = np.arange(1, (today - earliest) // (365 * DAY) + 1).astype("m8[Y]")
    return (month - years + (now - month)).astype(np.int64).astype(float)


def class_link(parents: Mapping[str, np.ndarray], is_open: np.ndarray, is_label: np.ndarray) -> str | None:
    """Return the foreign key that divides a cohort into classes, such as the courses of students, or None.

    Its parent rows must be new, in that most open rows share no parent with a labelled row, and must have many open
    rows each. `parents` has the rows' values of each foreign key. If several qualify, the one with the smallest classes
    is chosen.
    """
    counts = {
        link: len(np.unique(keys[is_open]))
        for link, keys in parents.items()
        if 2 * np.isin(keys[is_open], keys[is_label]).sum() < is_open.sum()
    }
    large = [link for link, count in counts.items() if count * LEAST_CLASS_ROWS <= is_open.sum()]
    return max(large, key=counts.__getitem__, default=None)

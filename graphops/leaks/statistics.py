"""Small statistical tools that several checks share."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from graphops.leaks.thresholds import DOUBT, SIGNIFICANCE
from graphops.scoring.leaks import ranks

BY_CHANCE = float(ndtr(-SIGNIFICANCE))  # `SIGNIFICANCE` as a probability
_QUANTILES = 8
BINS = 2 * _QUANTILES + 1  # One lies between each two quantiles, one on each, and the last holds missing values.
_PRIOR_ROWS = 5  # A bin's effect is shrunk as if so many more rows had none.


class Labels(NamedTuple):
    """The labels of answered questions.

    Attributes:
        outcomes: One number from 0 to 1 for each question, as `outcomes_of` makes them.
        periods: The period of each, numbered from 0 in order of time.
        entities: The entity of each, numbered from 0 in a random order.
    """

    outcomes: np.ndarray
    periods: np.ndarray
    entities: np.ndarray

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(*(each[rows] for each in self))

    def latest(self, count: int) -> np.ndarray:
        """Return whether each question is in the latest periods that have so many between them."""
        return self.periods >= np.sort(self.periods)[-count:][0]

    @property
    def surprises(self) -> np.ndarray:
        """The outcomes less their period's mean."""
        return self.outcomes - group_means(self.periods, self.outcomes)[self.periods]


def group_means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(groups, values) / np.bincount(groups).clip(1)


def binned(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return the bin of each value, by the quantiles of `like`. A common value, such as 0, gets a bin of its own."""
    known = np.sort(like[np.isfinite(like)])
    edges = np.unique(known[(len(known) - 1) * np.arange(1, _QUANTILES) // _QUANTILES]) if len(known) else known
    # With so few edges, comparing each value with all of them is several times as fast as a binary search.
    passed = (values > edges[:, None]).view(np.int8) + (values >= edges[:, None]).view(np.int8)
    return np.where(np.isfinite(values), passed.sum(axis=0, dtype=np.int8), BINS - 1).astype(np.intp)


def ranked(columns: np.ndarray) -> np.ndarray:
    """Return the ranks of each column, from 0 to 1. Missing values come last."""
    found = np.empty(columns.shape, np.float32)
    for place, column in enumerate(columns.T):
        found[:, place] = ranks(column)
    return found


def flexible(columns: np.ndarray) -> np.ndarray:
    """Return the columns so that a linear fit can follow any shape: their ranks, and the marks of their bins."""
    marks = [np.eye(BINS)[binned(column, column)] for column in columns.T if len(np.unique(column)) > 2]
    found = np.hstack([ranked(columns), *marks])
    return found[:, found.min(axis=0, initial=1) < found.max(axis=0, initial=0)]


def effects(bins: np.ndarray, surprises: np.ndarray) -> np.ndarray:
    """Return the mean surprise of each bin."""
    return np.bincount(bins, surprises, BINS) / (np.bincount(bins, minlength=BINS) + _PRIOR_ROWS)


def explained_share(bins: np.ndarray, labels: Labels) -> float:
    """Return the share of the labels' variance that the bins explain, or 0 if that could be chance.

    Each half of the entities is predicted from the other.
    """
    surprises = labels.surprises
    is_odd = labels.entities % 2 == 1
    predicted = np.empty(len(bins))
    for half in (is_odd, ~is_odd):
        predicted[half] = effects(bins[~half], surprises[~half])[bins[half]]
    products = predicted * surprises
    if not (products.sum() > SIGNIFICANCE * np.linalg.norm(products) and predicted.var()):
        return 0.0
    return float(np.corrcoef(predicted, surprises)[0, 1] ** 2)


def tolerated_chance(explained: float) -> float:
    """Return the p-value below which evidence counts against a column that explains that share of the labels."""
    return max(BY_CHANCE, DOUBT * explained)


def is_beyond_chance(explained: float, rows: int, columns: int) -> bool:
    """Return whether so many columns of noise would hardly ever explain that share of a variance."""
    return bool(columns and chdtrc(columns, max(explained, 0) * rows) < BY_CHANCE)


def residuals(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return what a linear fit to the controls, with an intercept, leaves of each column of `values`."""
    design = np.column_stack([np.ones(len(controls)), controls])
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]


def correlations(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation of each pair of centred columns, and its standard error, which allows for heavy tails."""
    scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    scale = np.where(scale > 1e-9, scale, np.inf)
    products = first * second
    return products.sum(axis=0) / scale, np.linalg.norm(products - products.mean(axis=0), axis=0) / scale

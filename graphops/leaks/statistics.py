"""Small statistical tools that several checks share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from graphops.leaks.thresholds import FALSE_ALARM_RATE, SIGNIFICANCE
from graphops.scoring.leaks import ranks

BY_CHANCE = float(ndtr(-SIGNIFICANCE))  # The one-sided p-value that corresponds to `SIGNIFICANCE`.
_QUANTILES = 8  # This is a judgement, as is `_PRIOR_ROWS`.
# There is a bin between each two quantiles, one on each quantile, and a last one for missing values.
BINS = 2 * _QUANTILES + 1
_PRIOR_ROWS = 5  # A bin's mean is shrunk towards zero as if the bin had this many more rows with no effect.
# A column's effects are measured on this many of the latest answered questions, or on a third of them if that is more.
# This is a judgement.
_RECENT_ROWS = 1500


@dataclass(frozen=True)
class Labels:
    """The labels of the answered questions, for one outcome.

    Attributes:
        outcomes: One number from 0 to 1 for each question, as `outcomes_of` computes them.
        periods: The period of each question, numbered from 0 in order of time.
        entities: The entity of each question, numbered from 0 in a random order.
    """

    outcomes: np.ndarray
    periods: np.ndarray
    entities: np.ndarray

    def take(self, rows: np.ndarray) -> "Labels":
        """Return the labels at some positions, or those that a boolean mask marks."""
        if rows.dtype == bool and rows.all():
            return self  # It keeps what has been computed, which hundreds of columns then share.
        return Labels(self.outcomes[rows], self.periods[rows], self.entities[rows])

    def latest(self, count: int) -> np.ndarray:
        """Return a mask of the fewest latest periods that together hold at least `count` questions."""
        return self.periods >= self._sorted_periods[-count:][0]

    @cached_property
    def recent(self) -> tuple[np.ndarray, "Labels"]:
        """A mask of the latest questions, on which a column's effects are measured, and their labels."""
        is_recent = self.latest(max(_RECENT_ROWS, len(self.periods) // 3))
        return is_recent, self.take(is_recent)

    @cached_property
    def centred_outcomes(self) -> np.ndarray:
        """The outcomes minus the mean of their period."""
        return self.outcomes - group_means(self.periods, self.outcomes)[self.periods]

    @cached_property
    def halves(self) -> np.ndarray:
        """0 or 1 for each question, which splits the entities into two halves."""
        return self.entities % 2

    @cached_property
    def _sorted_periods(self) -> np.ndarray:
        return np.sort(self.periods)


def group_means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of the values in each group, or 0 for an empty group."""
    return np.bincount(groups, values) / np.bincount(groups).clip(1)


def binned(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return the bin of each value, by the quantiles of `like`. A common value, such as 0, gets a bin of its own."""
    known = np.sort(like[np.isfinite(like)])
    edges = np.unique(known[(len(known) - 1) * np.arange(1, _QUANTILES) // _QUANTILES]) if len(known) else known
    # With so few edges, comparing each value with all of them is several times as fast as a binary search.
    edges_passed = (values > edges[:, None]).view(np.int8) + (values >= edges[:, None]).view(np.int8)
    return np.where(np.isfinite(values), edges_passed.sum(axis=0, dtype=np.int8), BINS - 1).astype(np.intp)


def ranked(columns: np.ndarray) -> np.ndarray:
    """Return the ranks of each column, from 0 to 1. Missing values come last."""
    result = np.empty(columns.shape, np.float32)
    for position, column in enumerate(columns.T):
        result[:, position] = ranks(column)
    return result


def encode_ranks_and_bins(columns: np.ndarray) -> np.ndarray:
    """Encode columns as ranks and one-hot quantile bins, so that a linear model can fit any function of each."""
    one_hot = [np.eye(BINS)[binned(column, column)] for column in columns.T if len(np.unique(column)) > 2]
    encoded = np.hstack([ranked(columns), *one_hot])
    return encoded[:, encoded.min(axis=0, initial=1) < encoded.max(axis=0, initial=0)]


def effects(bins: np.ndarray, centred_outcomes: np.ndarray, count: int = BINS) -> np.ndarray:
    """Return the shrunken mean of the centred outcomes in each of `count` bins."""
    return np.bincount(bins, centred_outcomes, count) / (np.bincount(bins, minlength=count) + _PRIOR_ROWS)


def explained_share(bins: np.ndarray, labels: Labels) -> float:
    """Return the share of the labels' variance that the bins explain (R²), or 0 if it is not significant.

    It is cross-validated: each half of the entities is predicted from the other half.
    """
    centred_outcomes = labels.centred_outcomes
    cells = bins + BINS * labels.halves  # Each half has bins of its own, and is predicted from the other half's.
    predicted = effects(cells, centred_outcomes, 2 * BINS).reshape(2, BINS)[::-1].ravel()[cells]
    products = predicted * centred_outcomes
    if not (products.sum() > SIGNIFICANCE * np.linalg.norm(products) and predicted.var()):
        return 0.0
    predicted -= predicted.mean()
    return float((predicted @ centred_outcomes) ** 2 / (predicted @ predicted) / (centred_outcomes @ centred_outcomes))


def tolerated_chance(explained: float) -> float:
    """Return the significance level for evidence against a column that explains that share of the labels' variance."""
    return max(BY_CHANCE, FALSE_ALARM_RATE * explained)


def is_beyond_chance(explained: float, rows: int, columns: int) -> bool:
    """Return whether an R² of `explained` is significant by a chi-squared test, for so many rows and columns."""
    return bool(columns and chdtrc(columns, max(explained, 0) * rows) < BY_CHANCE)


def residuals(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the residuals of each column of `values`, after a linear regression on the controls and an intercept."""
    design = np.column_stack([np.ones(len(controls)), controls])
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]


def correlations(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation of each pair of centred columns, and its standard error, which allows for heavy tails."""
    scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    scale = np.where(scale > 1e-9, scale, np.inf)
    products = first * second
    return products.sum(axis=0) / scale, np.linalg.norm(products - products.mean(axis=0), axis=0) / scale

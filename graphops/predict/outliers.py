"""Robustness to a few extreme amounts, which must decide neither the level of the predictions nor the verdict."""

import numpy as np

from graphops.scoring.leaks import ranks

# An amount is large above this quantile of the positive amounts, and an outlier at this many times that. Both are
# judgements, and so is the number of positive amounts that such a quantile needs.
_LARGE_QUANTILE = 0.99
_OUTLIER_FACTOR = 5.0
_MIN_AMOUNTS = 100
_Z_SCORE = 3.0  # stricter than the usual 1.96, since these tests are a second attempt after the plain one has failed


def winsorize_targets(y: np.ndarray, entities: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Cap each amount that is far above both the other entities' large amounts and its own entity's at other times.

    `starts` and `ends` bound each label's window. One event falls in every window that overlaps its own, so only
    windows that do not overlap can show that an entity's large amounts recur.
    """
    if y.shape[1] > 1 or y.min() < 0 or (y > 0).sum() < _MIN_AMOUNTS:
        return y
    capped = y.copy()
    large = np.quantile(y[y > 0], _LARGE_QUANTILE, method="lower")
    for row in np.flatnonzero(y[:, 0] > _OUTLIER_FACTOR * large):
        others = y[(entities == entities[row]) & ((ends <= starts[row]) | (starts >= ends[row]))]
        if len(others):
            capped[row] = np.minimum(y[row], _OUTLIER_FACTOR * max(others.max(), large))
    return capped


def agrees_in_rank(y: np.ndarray, output: np.ndarray, entities: np.ndarray, periods: np.ndarray) -> bool:
    """Return whether predictions and labels have a significantly positive rank correlation within the periods."""
    products = np.empty(y.shape)
    for rows in (periods == period for period in np.unique(periods)):
        real, predicted = (np.apply_along_axis(ranks, 0, each[rows]) - 0.5 for each in (y, output))
        products[rows] = real * predicted
    return _is_significantly_positive(products, entities)


def is_closer_when_capped(
    y: np.ndarray, output: np.ndarray, baseline: np.ndarray, entities: np.ndarray, periods: np.ndarray
) -> bool:
    """Return whether the predictions have a significantly lower squared error than a baseline, with amounts capped.

    Each period is centred first, since capping alone would favour whichever forecast is lower.
    """
    if y.min() < 0 or not y.any():
        return False
    capped = np.minimum([y, output, baseline], np.quantile(y[y > 0], _LARGE_QUANTILE), dtype=np.float64)
    for rows in (periods == period for period in np.unique(periods)):
        capped[:, rows] -= capped[:, rows].mean(axis=1, keepdims=True)
    y, output, baseline = capped
    return _is_significantly_positive(np.square(y - baseline) - np.square(y - output), entities)


def _is_significantly_positive(terms: np.ndarray, entities: np.ndarray) -> bool:
    """Test whether the sum of the terms is above zero, with a standard error that is clustered by entity."""
    by_entity = np.bincount(np.unique(entities, return_inverse=True)[1], terms.sum(axis=1))
    return bool(by_entity.sum() > _Z_SCORE * np.linalg.norm(by_entity))

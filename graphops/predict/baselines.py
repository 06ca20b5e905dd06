"""Baselines that a user could apply without a model, by going by one column such as the last window's value."""

from typing import NamedTuple

import numpy as np

from graphops.predict.heads import BlendingHead
from graphops.scoring.leaks import ranks


class Baseline(NamedTuple):
    """A baseline that reads one feature column."""

    column: str
    # Whether the column's value is itself the prediction. If it is not, the label is taken to rise or to fall with that
    # value.
    is_the_prediction: bool


def predict_by_baseline(
    baseline: Baseline, head: BlendingHead, past_values: np.ndarray, past_labels: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Predict the labels from the column's `values`, by isotonic regression on past questions."""
    from scipy.optimize import isotonic_regression

    if head.target.kind == "classes" and head.target.columns > 2:
        return _shares_after_each_class(head.target.columns, past_values, past_labels, values)
    y = past_labels.astype(np.float64)
    if baseline.is_the_prediction:
        return np.where(np.isfinite(values), values, y.mean())[:, None]
    never = float(np.finfo(np.float32).max)  # An event that never happened is longer ago than any other.
    past_values = np.nan_to_num(past_values, nan=never)
    values = np.nan_to_num(values, nan=never)
    knots, knot_of_row, counts = np.unique(past_values, return_inverse=True, return_counts=True)
    direction = np.sign(((ranks(past_values) - 0.5) * (y - y.mean())).sum()) or 1
    levels = isotonic_regression(np.bincount(knot_of_row, y) / counts, weights=counts, increasing=direction > 0).x
    return head.baseline_output(np.interp(values, knots, levels), direction * ranks(values))


def _shares_after_each_class(
    classes: int, past_values: np.ndarray, past_labels: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Predict one of many classes from a column of class codes, by how often each label has followed each code."""
    past_codes, codes = (np.fmin(each, classes).astype(int) for each in (past_values, values))
    counts = np.full((classes + 1, classes), 1 / classes)
    np.add.at(counts, (past_codes, past_labels.astype(int)), 1)
    return (counts / counts.sum(axis=1, keepdims=True))[codes]

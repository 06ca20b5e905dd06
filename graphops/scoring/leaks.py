"""Converts labels and columns to ranks, which the leakage checks, the folds and the baselines compare."""

import numpy as np

_MOST_OUTCOMES = 4  # the most classes or targets that are examined


def outcomes_of(labels: np.ndarray) -> list[np.ndarray]:
    """Return the labels as a few columns with values from 0 to 1.

    Class codes give an indicator for each of the commonest classes, or just one if there are two classes. Numeric
    labels give the ranks of their first few columns.
    """
    if labels.ndim == 2:
        return [ranks(column) for column in labels.T[:_MOST_OUTCOMES]]
    commonest = np.argsort(-np.bincount(labels), kind="stable")[: len(np.unique(labels))]
    return [(labels == code).astype(float) for code in commonest[: 1 if len(commonest) == 2 else _MOST_OUTCOMES]]


def ranks(values: np.ndarray) -> np.ndarray:
    """Return the rank of each value, from 0 to 1. Equal values share their middle rank, and missing ones come last."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[places]

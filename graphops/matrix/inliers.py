"""Weights that keep a few far-away rows from deciding a mean or a fit."""

from graphops.matrix.arrays import Array, cast, namespace

_MEDIAN_ROWS = 512  # The median only has to lie among the typical rows, so a few hundred rows locate it well enough.
_INLIER_RADIUS = 3.0  # In median distances from the median row. Rows of unit length rarely lie further out.


def distances_from(centre: Array, rows: Array) -> Array:
    """Return each row's Euclidean distance from `centre`."""
    return ((rows - centre) ** 2).sum(axis=1) ** 0.5


def inlier_weights(rows: Array) -> Array:
    """Return a weight of 1 for each typical row, and a weight that falls with the squared distance for the others.

    After many layers the nodes of a graph's largest component lie close together, while isolated nodes and small
    components can lie thousands of times further away. The rows must be in random order.
    """
    xp = namespace(rows)
    distances = distances_from(xp.quantile(rows[:_MEDIAN_ROWS], 0.5, axis=0), rows)
    radius = (_INLIER_RADIUS * xp.quantile(distances, 0.5)).clip(1e-30)
    return cast((radius / xp.maximum(distances, radius)) ** 2, "float64")


def inlier_mean(rows: Array) -> Array:
    """Return the mean row in float64, with the weights of `inlier_weights`."""
    weights = inlier_weights(rows)
    return weights @ cast(rows, "float64") / weights.sum()

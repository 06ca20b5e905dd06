"""Detects a column that was computed from the events up to the export, such as a total or a balance of points.

The events up to the export explain nearly all of such a column, and those up to an earlier date explain far less.
"""

from collections.abc import Iterator

import numpy as np

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import ranked
from graphops.leaks.thresholds import BETTER_EXPLAINED, LEAST_ROWS, MAX_UNEXPLAINED_SHARE, ROUNDING
from graphops.scoring.ridge import Ridge
from graphops.tables.features import COUNT, RECENCY, TOTAL


def summaries_of_events(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that the events explain far better on the final date than on an earlier one."""
    dated = evidence.dated
    # The ridge regression uses only the main features. Every other feature is still tried on its own.
    main_features = [
        column
        for column in dated
        if column not in evidence.suspects or evidence.features[column].statistic in (COUNT, RECENCY, TOTAL)
    ]
    for panel in evidence.panels if evidence.undated and main_features else ():
        final, earlier = (rows[evidence.has_events(rows)] for rows in (panel.final, panel.earlier[-1]))
        if min(len(final), len(earlier)) < 5 * LEAST_ROWS:
            continue
        final_residual, earlier_residual = (
            unexplained(rows[:, evidence.undated], rows[:, main_features], rows[:, dated]) for rows in (final, earlier)
        )
        # A legitimate rate is also better explained at the end, but only in proportion to the number of events.
        growth = _mean_events(evidence, final) / max(_mean_events(evidence, earlier), 1e-9)
        is_summary = (final_residual < MAX_UNEXPLAINED_SHARE) & (
            earlier_residual > max(BETTER_EXPLAINED, 2 * growth) * (final_residual + ROUNDING)
        )
        for position in np.flatnonzero(is_summary):
            yield Finding(
                evidence.suspects[evidence.undated[position]],
                f"it seems to be computed from the events. Those up to the end of the data explain "
                f"{1 - final_residual[position]:.0%} of it, and those up to an earlier date "
                f"{max(1 - earlier_residual[position], 0):.0%}",
            )


def unexplained(columns: np.ndarray, together: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Return the share of each column's rank variance that the events leave unexplained, or NaN if it hardly varies.

    The result is the lowest error of two kinds of model: a leave-one-out ridge regression on all the features in
    `together`, and a nearest-neighbour regression on each single feature in `alone`.
    """
    y = ranked(np.nan_to_num(columns, nan=-np.inf))
    x = ranked(together)
    error = np.square(Ridge((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6), y).left_out() - y).mean(axis=0)
    shuffled = np.random.default_rng(0).permutation(len(y))  # The rows' order must not break ties.
    for feature in alone[shuffled].T:
        # Half the mean squared difference between neighbours estimates the variance that the feature leaves.
        squared_differences = np.square(np.diff(y[shuffled][np.argsort(feature, kind="stable")], axis=0))
        error = np.minimum(error, squared_differences.mean(axis=0) / 2)
    mode_counts = np.array([np.unique(column, return_counts=True)[1].max() for column in y.T])
    return error / np.where(len(y) - mode_counts >= LEAST_ROWS, y.var(axis=0), np.nan)


def _mean_events(evidence: Evidence, rows: np.ndarray) -> float:
    """Return the mean number of events for each entity."""
    return float(np.nansum(np.expm1(rows[:, evidence.counts]))) / len(rows)

"""The check for a column that was computed from the events up to the export, such as a total or a balance of points.

The events up to the export explain nearly all of it, and those up to an earlier date explain far less.
"""

from collections.abc import Iterator

import numpy as np

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import ranked
from graphops.leaks.thresholds import BETTER_EXPLAINED, LEAST_ROWS, MOST_UNEXPLAINED, ROUNDING
from graphops.scoring.ridge import Ridge
from graphops.tables.features import COUNT, RECENCY, TOTAL


def summaries_of_events(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that are such summaries."""
    dated = evidence.dated
    # Few enough for a ridge. Any other statistic can still match a column by itself.
    main = [
        column
        for column in dated
        if column not in evidence.suspects or evidence.features[column].statistic in (COUNT, RECENCY, TOTAL)
    ]
    for panel in evidence.panels if evidence.undated and main else ():
        final, earlier = (rows[evidence.has_events(rows)] for rows in (panel.final, panel.earlier[-1]))
        if min(len(final), len(earlier)) < 5 * LEAST_ROWS:
            continue
        now, before = (
            unexplained(rows[:, evidence.undated], rows[:, main], rows[:, dated]) for rows in (final, earlier)
        )
        # An honest rate is better known at the end too, but only by as much as there are more events.
        growth = _mean_events(evidence, final) / max(_mean_events(evidence, earlier), 1e-9)
        is_summary = (now < MOST_UNEXPLAINED) & (before > max(BETTER_EXPLAINED, 2 * growth) * (now + ROUNDING))
        for place in np.flatnonzero(is_summary):
            yield Finding(
                evidence.suspects[evidence.undated[place]],
                f"it seems to be computed from the events. Those up to the end of the data explain "
                f"{1 - now[place]:.0%} of it, and those up to an earlier date {max(1 - before[place], 0):.0%}",
            )


def unexplained(columns: np.ndarray, together: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance, in ranks, that the events leave. NaN if a column hardly varies.

    It is the least of what a ridge on the figures `together` leaves, and what any function of one figure `alone` does.
    """
    y = ranked(np.nan_to_num(columns, nan=-np.inf))
    x = ranked(together)
    left = np.square(Ridge((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6), y).left_out() - y).mean(axis=0)
    shuffled = np.random.default_rng(0).permutation(len(y))  # The rows' order must not break ties.
    for figure in alone[shuffled].T:
        steps = np.square(np.diff(y[shuffled][np.argsort(figure, kind="stable")], axis=0))
        left = np.minimum(left, steps.mean(axis=0) / 2)
    commonest = np.array([np.unique(column, return_counts=True)[1].max() for column in y.T])
    return left / np.where(len(y) - commonest >= LEAST_ROWS, y.var(axis=0), np.nan)


def _mean_events(evidence: Evidence, rows: np.ndarray) -> float:
    return float(np.nansum(np.expm1(rows[:, evidence.counts]))) / len(rows)

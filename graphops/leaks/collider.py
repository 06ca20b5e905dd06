"""Detects a column that is an effect of the events, such as a tier of total spending, even if it is coarse or noisy.

Among entities with the same total, more early events mean fewer late events. In causal inference such a column is
called a collider. Conditioning on a cause of the events, such as the type of contract, never makes early and late
events negatively correlated.

An undated column has one value for each entity, whatever the cutoff. A `Panel` holds the same entities' features on
several dates.
"""

from collections.abc import Iterator

import numpy as np

from graphops.leaks.evidence import Evidence, Panel
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import correlations, encode_ranks_and_bins, ranked, residuals
from graphops.leaks.thresholds import COLLIDER_CORRELATION, LEAST_ROWS, SIGNIFICANCE
from graphops.tables.features import TOTAL


def effects_of_events(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that are colliders of an entity's early and late event counts, totals or means."""
    columns = evidence.undated_by_origin
    for panel in evidence.panels if columns else ():
        for rows, early, late, controls in _early_and_late(evidence, panel):
            for origin, feature_columns in columns.items():
                encoded = encode_ranks_and_bins(panel.final[rows][:, feature_columns])
                if (correlation := collision(early, late, encoded, controls)) is not None:
                    yield Finding(
                        origin,
                        "it seems to be an effect of the events rather than a cause. Among entities with similar "
                        f"values of it, early and late events have a correlation of {correlation:.2f}",
                    )


def collision(early: np.ndarray, late: np.ndarray, given: np.ndarray, controls: np.ndarray) -> float | None:
    """Return the lowest partial correlation of early and late events, if conditioning on `given` makes it negative.

    Args:
        early: Statistics of each entity's early events, with shape (entities, statistics).
        late: The same statistics of its late events.
        given: The column under test, as `encode_ranks_and_bins` encodes it.
        controls: Further variables that are always regressed out.

    Returns:
        The partial correlation, or None if no statistic's correlation falls significantly below zero.
    """
    if len(early) < LEAST_ROWS + 2 * (given.shape[1] + controls.shape[1]):
        return None
    both = np.hstack([early, late])
    baseline, _ = correlations(*np.hsplit(residuals(both, controls), 2))
    partial, error = correlations(*np.hsplit(residuals(both, np.hstack([controls, given])), 2))
    is_collider = partial < np.minimum(baseline, 0) + np.minimum(COLLIDER_CORRELATION, -SIGNIFICANCE * error)
    return float(partial[is_collider].min()) if is_collider.any() else None


def _early_and_late(evidence: Evidence, panel: Panel) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield a mask of entities, the ranks of their early and of their late event statistics, and control variables.

    Early events are those before the earliest reference date. The controls are the times since an entity's first and
    last events, which show whether it was new or had already left by that date.
    """
    then = panel.earlier[-1]
    now = panel.final
    numeric_features = {
        column: evidence.features[column] for column in evidence.dated if not evidence.features[column].is_category
    }
    for count_column, count_feature in numeric_features.items():
        if not count_feature.is_count_of_own_events:
            continue
        same_path = {
            column: feature for column, feature in numeric_features.items() if feature.path == count_feature.path
        }
        recency_columns = [column for column, feature in same_path.items() if feature.is_time_since_first_or_last_event]
        total_columns = [column for column, feature in same_path.items() if feature.statistic == TOTAL]
        early = np.column_stack([np.expm1(then[:, count_column]).round(), then[:, total_columns]])
        late = np.column_stack([np.expm1(now[:, count_column]).round(), now[:, total_columns]]) - early
        rows = early[:, 0] > 0
        yield _rank_selected(rows, early, late, then[:, recency_columns])
        if total_columns:
            with np.errstate(divide="ignore", invalid="ignore"):
                means = [each[:, 1:] / each[:, :1] for each in (early, late)]
            yield _rank_selected(rows & (late[:, 0] > 0), *means, then[:, []])


def _rank_selected(rows: np.ndarray, *matrices: np.ndarray) -> tuple[np.ndarray, ...]:
    return rows, *(ranked(each[rows]) for each in matrices)

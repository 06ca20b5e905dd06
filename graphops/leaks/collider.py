"""The check for a column that is an effect of the events, however coarse or noisy, such as a tier of the total spend.

Among entities with the same total, more events early mean fewer events late. Statistics calls such a column a collider.
An honest cause of the events, such as a type of contract, never makes early and late events go against each other.
"""

from collections.abc import Iterator

import numpy as np

from graphops.leaks.evidence import Evidence, Panel
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import correlations, flexible, ranked, residuals
from graphops.leaks.thresholds import COLLIDER, LEAST_ROWS, SIGNIFICANCE
from graphops.tables.features import RECENCY, TOTAL


def effects_of_events(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that are colliders of an entity's early and late counts, totals or means."""
    columns = evidence.undated_by_origin
    for panel in evidence.panels if columns else ():
        for rows, early, late, controls in _early_and_late(evidence, panel):
            for origin, own in columns.items():
                given = flexible(panel.final[rows][:, own])
                if (correlation := collision(early, late, given, controls)) is not None:
                    yield Finding(
                        origin,
                        "it seems to be an effect of the events, and no cause. Among entities that are alike in it, "
                        f"early and late events have a correlation of {correlation:.2f}",
                    )


def collision(early: np.ndarray, late: np.ndarray, given: np.ndarray, controls: np.ndarray) -> float | None:
    """Return the lowest correlation of a column of `early` with that of `late`, if `given` turns it negative."""
    if len(early) < LEAST_ROWS + 2 * (given.shape[1] + controls.shape[1]):
        return None
    both = np.hstack([early, late])
    plain, _ = correlations(*np.hsplit(residuals(both, controls), 2))
    partial, error = correlations(*np.hsplit(residuals(both, np.hstack([controls, given])), 2))
    is_collider = partial < np.minimum(plain, 0) + np.minimum(COLLIDER, -SIGNIFICANCE * error)
    return float(partial[is_collider].min()) if is_collider.any() else None


def _early_and_late(evidence: Evidence, panel: Panel) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield sets of entities, with the ranks of their figures before and after the earliest reference date.

    Each comes with controls: the times since their first and last events, which say who had left or was new by then.
    """
    then, now = panel.earlier[-1], panel.final
    by_meaning = {
        column: evidence.features[column] for column in evidence.dated if not evidence.features[column].is_category
    }
    for count, counted in by_meaning.items():
        if not counted.is_count_of_own_events:
            continue
        own = {column: feature for column, feature in by_meaning.items() if feature.path == counted.path}
        times = [
            column for column, feature in own.items() if feature.statistic == RECENCY and "back" not in feature.window
        ]
        totals = [column for column, feature in own.items() if feature.statistic == TOTAL]
        early = np.column_stack([np.expm1(then[:, count]).round(), then[:, totals]])
        late = np.column_stack([np.expm1(now[:, count]).round(), now[:, totals]]) - early
        rows = early[:, 0] > 0
        yield _ranked(rows, early, late, then[:, times])
        if totals:
            with np.errstate(divide="ignore", invalid="ignore"):
                means = [each[:, 1:] / each[:, :1] for each in (early, late)]
            yield _ranked(rows & (late[:, 0] > 0), *means, then[:, []])


def _ranked(rows: np.ndarray, *matrices: np.ndarray) -> tuple[np.ndarray, ...]:
    return rows, *(ranked(each[rows]) for each in matrices)

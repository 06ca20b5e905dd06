"""Drops an undated column that raises the score a lot, unless something shows that it is a cause of the events.

When events are rare, the other checks cannot tell a noisy total from a legitimate rate. But a total depends only on how
many events an entity has had. A cause also shows in how quickly they came or in whether they have stopped, and it
varies among entities with no events. A column with none of those signs is dropped if, as a leak, it would inflate the
score by much.

An undated column has one value for each entity, whatever the cutoff. Its *gain* is how much it raises the correlation
between the labels and a ridge regression on the entities' histories.
"""

from collections.abc import Iterator

import numpy as np

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import correlations, encode_ranks_and_bins, is_beyond_chance, ranked, residuals
from graphops.leaks.thresholds import LEAST_ROWS, MAX_UNPROVEN_GAIN, SIGNIFICANCE
from graphops.scoring.ridge import Ridge
from graphops.tables.describe import AGE
from graphops.tables.features import Origin


def unproven_gains(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that track the event count, show no sign of being a cause, and add much accuracy."""
    suspects = {
        origin: columns for origin, columns in evidence.undated_by_origin.items() if _may_be_a_total(evidence, columns)
    }
    # A cause is easiest to recognise when each entity's age is known, so the allowed gain is then halved.
    knows_ages = any(feature.statistic == AGE for feature in evidence.features)
    allowed_gain = MAX_UNPROVEN_GAIN / 2 if knows_ages else MAX_UNPROVEN_GAIN
    for origin, (score_without, score_with) in _gains(evidence, suspects).items() if suspects else ():
        if score_with - score_without > allowed_gain:
            yield Finding(
                origin,
                "it has no date, and nothing shows that it is a cause of the events rather than a summary of them. It "
                "raises the correlation of a linear forecast with the answers "
                f"from {score_without:.2f} to {score_with:.2f}",
            )


def _may_be_a_total(evidence: Evidence, columns: list[int]) -> bool:
    """Return whether the user's column that these matrix columns encode behaves like a total on some panel."""
    timing = [column for column in evidence.dated if _is_timing(evidence, column)]
    for panel in evidence.panels if evidence.counts else ():
        has_events = evidence.has_events(panel.final)
        rows = panel.final[has_events]
        if len(rows) < LEAST_ROWS or _are_diverse(panel.final[~has_events][:, columns]):
            continue
        if follows_the_count_alone(encode_ranks_and_bins(rows[:, columns]), rows[:, evidence.counts], rows[:, timing]):
            return True
    return False


def _are_diverse(rows: np.ndarray) -> bool:
    """Return whether every value is on fewer than half of the rows. A total is constant on entities without events."""
    value_counts = np.unique(np.nan_to_num(rows), axis=0, return_counts=True)[1]
    return len(rows) >= LEAST_ROWS and 2 * value_counts.max() < len(rows)


def follows_the_count_alone(column: np.ndarray, counts: np.ndarray, timing: np.ndarray) -> bool:
    """Return whether a column correlates with the entities' event counts, but not with their timing given the counts.

    Args:
        column: The column, as `encode_ranks_and_bins` encodes it.
        counts: The logarithm of each entity's lifetime count, for each kind of event.
        timing: The times since each entity's first and last events.
    """
    centred = residuals(ranked(counts), counts[:, :0])  # With no controls, this only subtracts the means.
    fitted = centred - residuals(centred, column)
    explained = np.square(fitted).sum(axis=0) / np.square(centred).sum(axis=0).clip(1e-9)
    if not is_beyond_chance(explained.max(), len(column), column.shape[1]):
        return False
    best_explained = [explained.argmax()]
    controls = np.hstack([encode_ranks_and_bins(counts[:, best_explained]), np.nan_to_num(counts), centred])
    correlation, error = correlations(
        residuals(fitted[:, best_explained], controls), residuals(ranked(timing), controls)
    )
    # Among entities with the same count, one with a higher true rate reached it sooner, or is still active.
    return not (np.abs(correlation) > SIGNIFICANCE * error).any()


def _is_timing(evidence: Evidence, column: int) -> bool:
    feature = evidence.features[column]
    return feature.statistic == AGE or feature.is_time_since_first_or_last_event


def _gains(evidence: Evidence, columns: dict[Origin, list[int]]) -> dict[Origin, tuple[float, float]]:
    """Return the correlation of the latest labels with a ridge regression on the history, without and with each column.

    Columns whose gain is not significant are omitted.
    """
    scores: dict[Origin, tuple[float, float]] = {}
    rows = evidence.labels[0].latest(len(evidence.answered) // 3)
    encoded = {
        origin: encode_ranks_and_bins(evidence.answered[:, matrix_columns][rows])
        for origin, matrix_columns in columns.items()
    }
    centred_outcomes = np.column_stack([labels.take(rows).centred_outcomes for labels in evidence.labels])
    targets = np.hstack([centred_outcomes, *encoded.values()]).astype(np.float32)
    all_residuals = targets - Ridge(ranked(evidence.answered[rows][:, evidence.dated]), targets).left_out()
    label_residuals, *column_residuals = np.hsplit(
        all_residuals, np.cumsum([centred_outcomes.shape[1], *(each.shape[1] for each in encoded.values())])[:-1]
    )
    total_squares = np.square(centred_outcomes).sum()
    if not total_squares:
        return scores
    baseline_r2 = max(1 - np.square(label_residuals).sum() / total_squares, 0)
    for origin, part in zip(encoded, column_residuals, strict=True):
        gain = (np.square(label_residuals).sum() - np.square(residuals(label_residuals, part)).sum()) / total_squares
        if is_beyond_chance(gain, len(label_residuals), part.shape[1]):
            scores[origin] = baseline_r2**0.5, (baseline_r2 + gain - part.shape[1] / len(label_residuals)) ** 0.5
    return scores

"""The check that an undated column which raises the score by much has earned its place.

Where events are few, a noisy total and an honest rate can look alike to every other check. But a total follows only
from how much an entity has done. A cause also shows in how quickly it did that, or in whether it has stopped, and
differs between entities that have done nothing. A column with none of those signs is left out if, as a leak, it would
overstate the score by much.
"""

from collections.abc import Iterator

import numpy as np

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import correlations, flexible, is_beyond_chance, ranked, residuals
from graphops.leaks.thresholds import LEAST_ROWS, MOST_UNPROVEN_GAIN, SIGNIFICANCE
from graphops.scoring.ridge import Ridge
from graphops.tables.describe import AGE
from graphops.tables.features import RECENCY, Origin


def unproven_gains(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that go with the amount of events, show no sign of causing them, and gain much."""
    doubtful = {origin: own for origin, own in evidence.undated_by_origin.items() if _may_be_a_total(evidence, own)}
    # Where each entity's age is known, a cause has the best chance to show itself, so its failing to says more.
    knows_ages = any(feature.statistic == AGE for feature in evidence.features)
    for origin, (without, with_it) in _gains(evidence, doubtful).items() if doubtful else ():
        if with_it - without > MOST_UNPROVEN_GAIN / (1 + knows_ages):
            yield Finding(
                origin,
                "it has no date, and nothing shows that it is a cause of the events and no summary of them. It raises "
                f"the correlation of a linear forecast with the answers from {without:.2f} to {with_it:.2f}",
            )


def _may_be_a_total(evidence: Evidence, own: list[int]) -> bool:
    timing = [column for column in evidence.dated if _is_timing(evidence, column)]
    for panel in evidence.panels if evidence.counts else ():
        has_events = evidence.has_events(panel.final)
        rows = panel.final[has_events]
        if len(rows) < LEAST_ROWS or _are_diverse(panel.final[~has_events][:, own]):
            continue
        if follows_the_count_alone(flexible(rows[:, own]), rows[:, evidence.counts], rows[:, timing]):
            return True
    return False


def _are_diverse(rows: np.ndarray) -> bool:
    """Return whether no value is on most of these entities. A total is the same for all who have no events."""
    copies = np.unique(np.nan_to_num(rows), axis=0, return_counts=True)[1]
    return len(rows) >= LEAST_ROWS and 2 * copies.max() < len(rows)


def follows_the_count_alone(column: np.ndarray, counts: np.ndarray, timing: np.ndarray) -> bool:
    """Return whether a column goes with the entities' numbers of events, and given those, not with their timing.

    Args:
        column: The column, as `flexible` encodes it.
        counts: The logarithm of each entity's lifetime count, for each kind of event.
        timing: The times since its first and last events.
    """
    centred = residuals(ranked(counts), counts[:, :0])
    fitted = centred - residuals(centred, column)
    explained = np.square(fitted).sum(axis=0) / np.square(centred).sum(axis=0).clip(1e-9)
    if not is_beyond_chance(explained.max(), len(column), column.shape[1]):
        return False
    closest = [explained.argmax()]
    controls = np.hstack([flexible(counts[:, closest]), np.nan_to_num(counts), centred])
    found, error = correlations(residuals(fitted[:, closest], controls), residuals(ranked(timing), controls))
    # At the same count, an entity with more of a cause got there sooner, or is still going.
    return not (np.abs(found) > SIGNIFICANCE * error).any()


def _is_timing(evidence: Evidence, column: int) -> bool:
    feature = evidence.features[column]
    return feature.statistic == AGE or (feature.statistic == RECENCY and "back" not in feature.window)


def _gains(evidence: Evidence, columns: dict[Origin, list[int]]) -> dict[Origin, tuple[float, float]]:
    """Return the correlation of the latest labels with a ridge on the history, without each column and with it."""
    found: dict[Origin, tuple[float, float]] = {}
    rows = evidence.labels[0].latest(len(evidence.answered) // 3)
    encoded = {origin: flexible(evidence.answered[rows][:, own]) for origin, own in columns.items()}
    surprises = np.column_stack([labels.take(rows).surprises for labels in evidence.labels])
    targets = np.hstack([surprises, *encoded.values()]).astype(np.float32)
    left = targets - Ridge(ranked(evidence.answered[rows][:, evidence.dated]), targets).left_out()
    errors, *parts = np.hsplit(
        left, np.cumsum([surprises.shape[1], *(each.shape[1] for each in encoded.values())])[:-1]
    )
    total = np.square(surprises).sum()
    if not total:
        return found
    without = max(1 - np.square(errors).sum() / total, 0)
    for origin, part in zip(encoded, parts, strict=True):
        gain = (np.square(errors).sum() - np.square(residuals(errors, part)).sum()) / total
        if is_beyond_chance(gain, len(errors), part.shape[1]):
            found[origin] = without**0.5, (without + gain - part.shape[1] / len(errors)) ** 0.5
    return found

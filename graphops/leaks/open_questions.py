"""The checks that the open questions look like the latest answered ones, in each column that predicts the labels.

An honest column has high and low values among the open questions, as it had among the answered ones. One that was
filled in after the answer is the same for all of them, or makes them all look as if nothing more had happened.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtr

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import BY_CHANCE, Labels, binned, effects, explained_share, group_means, ranked
from graphops.leaks.thresholds import (
    COLLAPSED,
    LEAP,
    LEAST_EXPLAINED,
    LEAST_ROWS,
    MOST_LIKE_ONE_OUTCOME,
    SIGNIFICANCE,
)
from graphops.scoring.leaks import ranks
from graphops.scoring.ridge import Ridge
from graphops.tables.features import COUNT, TOTAL, Feature

_STRATA = 3
_RECENT_ROWS = 1500  # or a third of the answered questions, on which a column's effects are measured


def unlike_the_answered(evidence: Evidence, *, is_same_population: bool) -> Iterator[Finding]:
    """Yield the columns that fail either check.

    Args:
        evidence: The questions.
        is_same_population: Whether one rule chose the entities of both kinds of question. A mean, for one, has an
            answer only for those who came, while everyone is asked.
    """
    for rows, open_rows, everyone in _comparisons(evidence, is_same_population=is_same_population):
        for column, origin in evidence.suspects.items():
            feature = evidence.features[column]
            values = evidence.answered[rows, column]
            open_values = evidence.open[open_rows, column]
            labels = everyone
            if feature.is_dated and not feature.is_date:  # A missing value mostly says that there was no event yet.
                labels = everyone.take(np.isfinite(values))
                values, open_values = (each[np.isfinite(each)] for each in (values, open_values))
            if not _is_comparable(feature, values, open_values):
                continue
            has_rhythm = column not in evidence.undated
            if is_constant_on_open(values, labels, open_values):
                yield Finding(
                    origin,
                    "it seems to be filled in after the answer. It predicts the answered questions, and is all but the "
                    "same for the open ones",
                )
            elif share := likeness_to_one_outcome(values, labels, open_values, evidence.times, has_rhythm=has_rhythm):
                yield Finding(
                    origin,
                    "it seems to be written after the answer. It predicts the answered questions, and moves the open "
                    f"ones {min(share, 1):.0%} of the way to looking like a single outcome",
                )


def _is_comparable(feature: Feature, values: np.ndarray, open_values: np.ndarray) -> bool:
    if not (len(values) and len(open_values)) or feature.statistic == TOTAL:
        return False  # An honest total outgrows its past, and a leak shows in its mean too.
    if feature.is_dated and feature.origin and feature.origin.column is None:
        # The rows of a table can come late, but a rise in their number is news.
        return feature.statistic == COUNT and open_values.mean() < values.mean()
    return True


def _effects(values: np.ndarray, labels: Labels, open_values: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Return what the column predicts for the answered and the open questions, and which of the former are recent."""
    if min(len(open_values), len(values)) < LEAST_ROWS:
        return None
    is_recent = labels.latest(max(_RECENT_ROWS, len(values) // 3))
    recent = labels.take(is_recent)
    bins = binned(values, values[is_recent])
    if explained_share(bins[is_recent], recent) < LEAST_EXPLAINED:
        return None
    effect_of = effects(bins[is_recent], recent.surprises)
    return effect_of[bins], effect_of[binned(open_values, values[is_recent])], is_recent


def is_constant_on_open(values: np.ndarray, labels: Labels, open_values: np.ndarray) -> bool:
    """Return whether a column predicts the labels, and predicts nearly the same for every open question."""
    if len(open_values) and np.unique(open_values, return_counts=True)[1].max() < len(open_values) / 2:
        return False
    if not (found := _effects(values, labels, open_values)):
        return False
    answered, now, is_recent = found
    if now.var() >= COLLAPSED * answered[is_recent].var():
        return False
    differed, differs = (np.abs(each - np.median(now)) > answered[is_recent].std() / 2 for each in (answered, now))
    # A category that went out of use long ago is missing from the latest answered questions too.
    usual = min(differed[rows].sum() / (rows.sum() + 1) for rows in (is_recent, labels.latest(len(now))))
    return bool(bdtr(differs.sum(), len(now), usual) < BY_CHANCE)


def likeness_to_one_outcome(
    values: np.ndarray, labels: Labels, open_values: np.ndarray, times: np.ndarray, *, has_rhythm: bool
) -> float:
    """Return how far a column moves the open questions towards the highest or the lowest outcome, if it is too far.

    At 1, they are just like those answered questions that had that outcome. Otherwise the result is 0.

    Args:
        values: The column for the answered questions.
        labels: Their labels.
        open_values: The column for the open questions.
        times: The cutoff of each period, and last that of the open questions.
        has_rhythm: Whether the column changes over time, so that only a leap beyond all earlier steps is suspect.
    """
    if not (found := _effects(values, labels, open_values)):
        return 0.0
    answered, now, is_recent = found
    is_latest = labels.latest(len(now) // 2 + 1)
    shift = now.mean() - answered[is_latest].mean()
    periods = np.unique(labels.periods)
    if has_rhythm and len(periods) == 1:
        return 0.0  # One date does not show how far the column usually moves.
    means = group_means(labels.periods, answered)[periods]
    if len(periods) > 1:  # A steady trend, such as a change in who joins, is expected to go on.
        spans = times[periods] - times[periods].mean()
        trend = spans @ means / (spans @ spans) * (times[-1] - times[labels.periods[is_latest]].mean())
        shift -= np.clip(trend, min(shift, 0), max(shift, 0))
    error = answered[is_latest].std() * (1 / is_latest.sum() + 1 / len(now)) ** 0.5
    usual_step = np.abs(np.diff(means)).max(initial=0) * has_rhythm
    if abs(shift) <= max(SIGNIFICANCE * error, LEAP * usual_step):
        return 0.0
    recent = labels.take(is_recent)
    slope = np.cov(answered[is_recent], recent.surprises)[0, 1] / recent.surprises.var()
    room = abs((recent.outcomes.max() if shift > 0 else recent.outcomes.min()) - recent.outcomes.mean())
    likeness = abs(shift) / (slope * room)
    return float(likeness) if likeness > MOST_LIKE_ONE_OUTCOME else 0.0


def _comparisons(evidence: Evidence, *, is_same_population: bool) -> Iterator[tuple[np.ndarray, np.ndarray, Labels]]:
    """Yield sets of answered and open questions that should be alike, with the labels of the former.

    After all of them come the thirds that the trusted features make alike. A `status` is the same for a customer
    whenever it is asked about. It shows among the recently active, of whom some were about to leave in each period.
    """
    rows, open_rows = np.arange(len(evidence.answered)), np.arange(len(evidence.open))
    if not is_same_population:
        rows, open_rows = _equally_active(evidence)
    if min(len(rows), len(open_rows)) < LEAST_ROWS:
        return
    trusted = [column for column in range(len(evidence.features)) if column not in evidence.suspects]
    for labels in (each.take(rows) for each in evidence.labels):
        yield rows, open_rows, labels
        if trusted and len(open_rows) >= _STRATA * LEAST_ROWS:
            # Ranks within each period are the same for a busy month and a quiet one.
            x = np.empty((len(rows), len(trusted)), np.float32)
            members = [labels.periods == period for period in np.unique(labels.periods)]
            for own in members:
                x[own] = ranked(evidence.answered[rows[own]][:, trusted])
            direction = Ridge(x, labels.surprises[:, None]).coefficients()[:, 0]
            strata = np.empty(len(rows), int)
            for own in members:
                strata[own] = _STRATA * ranks(x[own] @ direction)
            open_x = ranked(evidence.open[open_rows][:, trusted])
            open_strata = (_STRATA * ranks(open_x @ direction)).astype(int)
            for stratum in range(_STRATA):
                if (strata == stratum).any() and (open_strata == stratum).any():
                    yield rows[strata == stratum], open_rows[open_strata == stratum], labels.take(strata == stratum)


def _equally_active(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Return the answered and the open questions whose entities were idle no longer than most answered ones."""
    found = np.arange(len(evidence.answered)), np.arange(len(evidence.open))
    for column in evidence.waits:
        limit = np.sort(evidence.answered[:, column])[9 * len(evidence.answered) // 10]  # NaN if many have no event
        rows, open_rows = (np.flatnonzero(each[:, column] <= limit) for each in (evidence.answered, evidence.open))
        if np.isfinite(limit) and len(open_rows) < len(found[1]):
            found = rows, open_rows
    return found

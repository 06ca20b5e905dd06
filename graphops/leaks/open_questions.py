"""Checks that each predictive column is distributed on the open questions as on the latest answered ones.

A legitimate column has both high and low values among the open questions, as it had among the answered ones. A column
that is filled in after the label is constant on the open questions, or makes them all look like a single outcome.

A question is an entity at a cutoff. It is answered if its label is known, and open if it is still to be predicted.
Columns are compared by their *effects*, which are their target encodings: the mean label in each bin of values.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.special import bdtr

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import BY_CHANCE, Labels, binned, effects, explained_share, group_means, ranked
from graphops.leaks.thresholds import (
    LEAST_EXPLAINED,
    LEAST_ROWS,
    MAX_SHIFT_TO_ONE_OUTCOME,
    MAX_STEP_RATIO,
    MIN_VARIANCE_RATIO,
    SIGNIFICANCE,
)
from graphops.scoring.leaks import ranks
from graphops.scoring.ridge import Ridge
from graphops.tables.features import COUNT, TOTAL, Feature

_STRATA = 3  # Questions are also compared within thirds of a score from trusted features. This is a judgement.


def shifts_on_open_questions(evidence: Evidence, *, is_same_population: bool) -> Iterator[Finding]:
    """Yield the columns that are constant on the open questions, or that shift them towards a single outcome.

    Args:
        evidence: The features of the questions.
        is_same_population: Whether answered and open questions cover the same kind of entities. They do not for a mean,
            for example: only entities with events have a label, but every entity gets a prediction.
    """
    for rows, open_rows, all_labels in _comparisons(evidence, is_same_population=is_same_population):
        labels_where = cache(lambda mask, labels=all_labels: labels.take(np.frombuffer(mask, bool)))
        for column, origin in evidence.suspects.items():
            feature = evidence.features[column]
            values = evidence.answered[:, column].take(rows)
            open_values = evidence.open[:, column].take(open_rows)
            labels = all_labels
            if feature.is_dated and not feature.is_date:  # A missing value usually means that there was no event yet.
                labels = labels_where(np.isfinite(values).tobytes())  # One table's columns share their gaps.
                values, open_values = (each[np.isfinite(each)] for each in (values, open_values))
            if not _is_comparable(feature, values, open_values):
                continue
            varies_over_time = column not in evidence.undated
            if is_constant_on_open(values, labels, open_values):
                yield Finding(
                    origin,
                    "it seems to be filled in after the answer. It predicts the answered questions, but is nearly "
                    "constant on the open ones",
                )
            elif varies_over_time and evidence.is_single_cohort:
                continue  # Cohorts differ in their events, and a single one does not show by how much.
            elif share := likeness_to_one_outcome(
                values, labels, open_values, evidence.times, has_rhythm=varies_over_time
            ):
                yield Finding(
                    origin,
                    "it seems to be written after the answer. It predicts the answered questions, and moves the open "
                    f"ones {min(share, 1):.0%} of the way to looking like a single outcome",
                )


def _is_comparable(feature: Feature, values: np.ndarray, open_values: np.ndarray) -> bool:
    """Return whether a shift in this feature between answered and open questions could be evidence of leakage."""
    if not (len(values) and len(open_values)) or feature.statistic == TOTAL:
        return False  # A legitimate total grows over time, and a leaky one is also caught through its mean.
    if feature.is_dated and feature.origin and feature.origin.column is None:
        # A fall in a table's row count suggests rows that arrive late, whereas a rise is a real change.
        return feature.statistic == COUNT and open_values.mean() < values.mean()
    return True


def _target_encode(values: np.ndarray, labels: Labels, open_values: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Target-encode the column for the answered and the open questions, and mark the recent answered ones.

    The encoding is fitted on those recent questions. The result is None if the column is not predictive on them.
    """
    if min(len(open_values), len(values)) < LEAST_ROWS:
        return None
    is_recent, recent = labels.recent
    recent_values = values[is_recent]
    bins = binned(recent_values, recent_values)
    if explained_share(bins, recent) < LEAST_EXPLAINED:
        return None
    encoded = effects(bins, recent.centred_outcomes)[binned(np.append(values, open_values), recent_values)]
    return encoded[: len(values)], encoded[len(values) :], is_recent


def is_constant_on_open(values: np.ndarray, labels: Labels, open_values: np.ndarray) -> bool:
    """Return whether a column predicts the labels, and predicts nearly the same for every open question."""
    if len(open_values) and np.unique(open_values, return_counts=True)[1].max() < len(open_values) / 2:
        return False
    if not (encoded := _target_encode(values, labels, open_values)):
        return False
    answered_effects, open_effects, is_recent = encoded
    if open_effects.var() >= MIN_VARIANCE_RATIO * answered_effects[is_recent].var():
        return False
    # A binomial test asks whether too few open questions differ from their median for that to be chance.
    answered_differs, open_differs = (
        np.abs(each - np.median(open_effects)) > answered_effects[is_recent].std() / 2
        for each in (answered_effects, open_effects)
    )
    # A category that went out of use long ago is missing from the latest answered questions too.
    expected_rate = min(
        answered_differs[rows].sum() / (rows.sum() + 1) for rows in (is_recent, labels.latest(len(open_effects)))
    )
    return bool(bdtr(open_differs.sum(), len(open_effects), expected_rate) < BY_CHANCE)


def likeness_to_one_outcome(
    values: np.ndarray, labels: Labels, open_values: np.ndarray, times: np.ndarray, *, has_rhythm: bool
) -> float:
    """Return how far a column shifts the open questions towards the highest or the lowest outcome.

    At 1, they look just like the answered questions that had that outcome. A shift that is small, or that chance or a
    trend explains, gives 0.

    Args:
        values: The column's values on the answered questions.
        labels: The labels of the answered questions.
        open_values: The column's values on the open questions.
        times: The cutoff of each period, followed by that of the open questions.
        has_rhythm: Whether the column varies over time. If so, a shift counts only if it far exceeds all earlier ones.
    """
    if not (encoded := _target_encode(values, labels, open_values)):
        return 0.0
    answered_effects, open_effects, is_recent = encoded
    is_latest = labels.latest(len(open_effects) // 2 + 1)
    shift = open_effects.mean() - answered_effects[is_latest].mean()
    periods = np.unique(labels.periods)
    means = group_means(labels.periods, answered_effects)[periods]
    if len(periods) > 1:  # A steady trend, such as a change in who joins, is expected to go on.
        centred_times = times[periods] - times[periods].mean()
        trend = (
            centred_times
            @ means
            / (centred_times @ centred_times)
            * (times[-1] - times[labels.periods[is_latest]].mean())
        )
        shift -= np.clip(trend, min(shift, 0), max(shift, 0))
    standard_error = answered_effects[is_latest].std() * (1 / is_latest.sum() + 1 / len(open_effects)) ** 0.5
    largest_step = np.abs(np.diff(means)).max(initial=0) * has_rhythm
    if abs(shift) <= max(SIGNIFICANCE * standard_error, MAX_STEP_RATIO * largest_step):
        return 0.0
    _, recent = labels.recent
    slope = np.cov(answered_effects[is_recent], recent.centred_outcomes)[0, 1] / recent.centred_outcomes.var()
    distance_to_extreme = abs((recent.outcomes.max() if shift > 0 else recent.outcomes.min()) - recent.outcomes.mean())
    likeness = abs(shift) / (slope * distance_to_extreme)
    return float(likeness) if likeness > MAX_SHIFT_TO_ONE_OUTCOME else 0.0


def _comparisons(evidence: Evidence, *, is_same_population: bool) -> Iterator[tuple[np.ndarray, np.ndarray, Labels]]:
    """Yield sets of answered and open questions that should be alike, with the labels of the answered ones.

    The first set has all questions. The others are strata of a ridge regression's score on the trusted features. A
    leaky `status` is the same at every cutoff, and shows only within a stratum: among recently active customers, some
    were about to leave in every past period, but none is marked so among the open questions.
    """
    rows = np.arange(len(evidence.answered))
    open_rows = np.arange(len(evidence.open))
    if not is_same_population:
        rows, open_rows = _equally_active(evidence)
    if min(len(rows), len(open_rows)) < LEAST_ROWS:
        return
    trusted = [column for column in range(len(evidence.features)) if column not in evidence.suspects]
    for labels in (each.take(rows) for each in evidence.labels):
        yield rows, open_rows, labels
        if trusted and len(open_rows) >= _STRATA * LEAST_ROWS:
            # Ranks within each period are the same for a busy month and a quiet one.
            x = evidence.answered[:, trusted][rows]
            period_masks = [labels.periods == period for period in np.unique(labels.periods)]
            for in_period in period_masks:
                x[in_period] = ranked(x[in_period])
            coefficients = Ridge(x, labels.centred_outcomes[:, None]).coefficients()[:, 0]
            strata = np.empty(len(rows), int)
            for in_period in period_masks:
                strata[in_period] = _STRATA * ranks(x[in_period] @ coefficients)
            open_x = ranked(evidence.open[:, trusted][open_rows])
            open_strata = (_STRATA * ranks(open_x @ coefficients)).astype(int)
            for stratum in range(_STRATA):
                if (strata == stratum).any() and (open_strata == stratum).any():
                    yield rows[strata == stratum], open_rows[open_strata == stratum], labels.take(strata == stratum)


def _equally_active(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Return the answered and the open questions whose entities were idle no longer than 90% of the answered ones."""
    narrowest = np.arange(len(evidence.answered)), np.arange(len(evidence.open))
    for column in evidence.waits:
        # The limit is NaN if over 10% have no events.
        limit = np.sort(evidence.answered[:, column])[9 * len(evidence.answered) // 10]
        rows, open_rows = (np.flatnonzero(each[:, column] <= limit) for each in (evidence.answered, evidence.open))
        if np.isfinite(limit) and len(open_rows) < len(narrowest[1]):
            narrowest = rows, open_rows
    return narrowest

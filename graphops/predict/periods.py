"""Scores the backtest of timed questions period by period, with errors that allow for repeated entities and drift.

A timed question is an entity at a cutoff time, and an open question is one whose label is not known yet. The headline
score is the mean over the recent periods. Its error must tell the user what to expect of the open questions, so it has
three parts:

1. The sampling error of the backtest, from a jackknife over groups of entities, since one entity's rows are correlated.
2. The sampling error of the open questions themselves.
3. Drift, which is the variance between periods that sampling error does not explain.

A stream is a set of questions that have no cutoffs in common, such as the events of a log. A freak is a period whose R²
is an outlier. The baseline "shares" is the constant one.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, NotRequired

import numpy as np
from scipy.special import stdtrit

from graphops.graph import TargetKind
from graphops.hashing import node_hash
from graphops.metrics.classification import ROC_AUC
from graphops.predict.assessment import Assessment, Grades, Period, assess, measure
from graphops.predict.outliers import agrees_in_rank, is_closer_when_capped
from graphops.scoring.edges import auc
from graphops.scoring.estimate import Z95, Estimate, Measured
from graphops.scoring.grades import grade, grade_classes

# The values of these constants are judgements.
_GROUPS = 24  # The jackknife leaves out each of this many groups of entities in turn.
_LEAST_DATE_ROWS = 100  # Dates are periods of their own only if they have this many questions on average.
_MOST_DATES = 60  # Dates are periods of their own only if there are at most this many.
_STRETCHES = 8  # The later half of a stream of questions is cut into this many stretches, to measure its drift.
_EARLY_SHARE = 0.4  # A period that starts within this share of a stream had few labels, so its low score is no drift.
_MOST_OPEN_NOISE = 4.0  # The open questions add at most this many times the sampling variance of the scored ones.
_LEAST_PERIODS = 5  # With fewer periods, none is called a freak, which is an outlier that the headline leaves out.
_FREAK_DEVIATIONS = 7.5  # This many median absolute deviations are five standard deviations of a normal distribution.
_FREAK_FALL = 0.3  # A freak's R² is at least this far below the median. A smaller fall would change little.
_MOST_FREAK_SHARE = 0.7  # Freaks hold at most this share of the recent rows. One spoils its own period and the next.


class QuestionAssessment(Assessment):
    """An assessment with the keys that only timed questions have."""

    freak_periods: NotRequired[list[float]]  # the starts of the recent periods that the headline leaves out


class BacktestRows(NamedTuple):
    """Labelled questions, each with the prediction of a model that did not know its label.

    Attributes:
        y: The labels.
        output: The model's probabilities or predicted numbers.
        baselines: Each baseline's predictions, by its name.
        keys: Each question's entity, or the cluster of correlated rows that it belongs to.
        asked: Each question's cutoff.
        periods: The number of each question's period.
    """

    y: np.ndarray
    output: np.ndarray
    baselines: Mapping[str, np.ndarray]
    keys: np.ndarray
    asked: np.ndarray
    periods: np.ndarray

    def take(self, rows: np.ndarray) -> "BacktestRows":
        baselines = {name: each[rows] for name, each in self.baselines.items()}
        return BacktestRows(
            self.y[rows], self.output[rows], baselines, self.keys[rows], self.asked[rows], self.periods[rows]
        )


def periods_of(models: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Return each row's period: its date where dates have many rows, and otherwise its model.

    Scoring the periods together would also score the differences between their base rates.
    """
    return np.unique(asked, return_inverse=True)[1] if _have_common_dates(asked) else models


def _have_common_dates(asked: np.ndarray) -> bool:
    return len(np.unique(asked)) <= min(len(asked) / _LEAST_DATE_ROWS, _MOST_DATES)


def assess_periods(
    kind: TargetKind, scored: BacktestRows, is_recent: np.ndarray, open_rows: int, *, is_forecast: bool = False
) -> QuestionAssessment:
    """Return the scores of the recent rows. Their errors include the sampling error of `open_rows` new predictions.

    With `is_forecast`, the scores are what to expect of later questions, so the errors also allow for the drift between
    periods, whether or not any question is open.
    """
    is_freak = _in_freak_periods(scored, is_recent) if kind == "real" else np.zeros(len(is_recent), bool)
    is_recent = is_recent & ~is_freak
    recent = scored.take(is_recent)
    assessment = QuestionAssessment(**assess(kind, recent.y, recent.output, dict(recent.baselines)))
    if is_freak.any():
        assessment["freak_periods"] = [
            float(scored.asked[scored.periods == period].min()) for period in np.unique(scored.periods[is_freak])
        ]
    headline = assessment["headline"]
    outputs = {"": recent.output, **recent.baselines}  # The model's own output has the empty name.
    jackknifed = {name: _jackknife(kind, headline, recent, output) for name, output in outputs.items()}
    scores_by_output = {name: _score_by_period(kind, recent, output) for name, output in outputs.items()}
    for name, (mean, _) in scores_by_output.items():
        inflation = _jackknife_error(jackknifed[name]) / (mean[headline].estimate.stderr or np.inf)
        scores_by_output[name] = (
            {score: _scale_error(each, max(inflation, 1)) for score, each in mean.items()},
            scores_by_output[name][1],
        )
    scores, by_period = scores_by_output.pop("")
    # Under chance, the model's score and the baseline's each vary, which doubles the variance of the lead.
    chance_error = 2**0.5 * (chance.stderr or 0) if (chance := scores[headline].chance) else 0
    beats = {}
    for name, (mean, _) in scores_by_output.items():
        lead = (scores[headline].estimate.value or 0) - (mean[headline].estimate.value or 0)
        beats[name] = lead > Z95 * max(
            _jackknife_error(jackknifed[""] - jackknifed[name]), chance_error * (name == "shares")
        )
        if kind == "real" and lead > 0:
            beats[name] = _beats_baseline_in_regression(recent, name, scores[headline], is_clear=beats[name])
    if open_rows or is_forecast:
        drifts = _drifts_in_a_stream(kind, scored.take(~is_freak)) if is_forecast else {}
        rows_for_each_open = len(recent.y) / open_rows if open_rows else 0
        scores = {
            name: _widen_for_open_questions(each, by_period[name], rows_for_each_open, drifts.get(name, 0))
            for name, each in scores.items()
        }
    assessment["scores"] = _reported(scores)
    assessment["scored"] = len(recent.y)
    assessment["baseline"] = assessment["baselines"] = {
        name: _reported(mean) for name, (mean, _) in scores_by_output.items()
    }
    assessment["beats"] = beats
    assessment["beats_baseline"] = all(beats.values())
    assessment["periods"] = [
        _describe_period(
            kind, headline, scored.take(scored.periods == period), is_recent[scored.periods == period].any()
        )
        for period in np.unique(scored.periods)
    ]
    return assessment


def _in_freak_periods(scored: BacktestRows, is_recent: np.ndarray) -> np.ndarray:
    """Return which recent rows lie in a period whose R² is negative, and far below that of the others.

    R² has no lower bound, so one such period would outweigh all the rest. If the last two periods are both like that,
    or most of the recent ones, then things have changed, and the headline must say so.
    """
    periods = np.unique(scored.periods)
    members = [scored.periods == period for period in periods]
    values = np.array([grade("real", scored.output[rows], scored.y[rows]).estimate.value for rows in members], float)
    is_freak = np.zeros(len(periods), bool)
    if np.isfinite(values).sum() >= _LEAST_PERIODS:
        usual = np.nanmedian(values)
        is_freak = values < min(
            usual - _FREAK_DEVIATIONS * np.nanmedian(np.abs(values - usual)), usual - _FREAK_FALL, 0
        )
    is_in_freak = np.isin(scored.periods, periods[is_freak]) & is_recent
    has_changed = is_freak[-2:].all() or is_in_freak.sum() > _MOST_FREAK_SHARE * is_recent.sum()
    return is_in_freak & (not has_changed)


def _beats_baseline_in_regression(scored: BacktestRows, baseline: str, r_squared: Measured, *, is_clear: bool) -> bool:
    """Return whether predicted numbers beat a baseline, given whether the lead in R² `is_clear` by itself.

    A few huge amounts leave any R² in doubt, so a lead also counts if it shows in capped errors or in ranks.
    """
    y = scored.y
    output = scored.output
    entities = scored.keys
    periods = scored.periods
    if baseline != "shares":
        return is_clear or is_closer_when_capped(y, output, scored.baselines[baseline], entities, periods)
    # A constant that happens to lie nearer to the labels than their past mean does is no skill, so R² must be positive.
    return (is_clear and (r_squared.estimate.value or 0) > 0) or agrees_in_rank(y, output, entities, periods)


def _reported(scores: Mapping[str, Measured]) -> Grades:
    return {name: each.reported() for name, each in scores.items()}


def _score_by_period(
    kind: TargetKind, scored: BacktestRows, output: np.ndarray
) -> tuple[dict[str, Measured], dict[str, list[Estimate]]]:
    """Return each score's mean over the periods, weighted by their rows, and the periods' own scores."""
    members = [scored.periods == period for period in np.unique(scored.periods)]
    measured = [measure(kind, output[rows], scored.y[rows]) for rows in members]
    means = {}
    by_period = {}
    for name, first in measured[0].items():
        defined = [
            (each[name], rows.sum())
            for each, rows in zip(measured, members, strict=True)
            if each[name].estimate.value is not None
        ]
        means[name] = first
        by_period[name] = [each.estimate for each, _ in defined]
        if defined:
            weights = np.array([rows for _, rows in defined]) / sum(rows for _, rows in defined)
            chances = [each.chance for each, _ in defined if each.chance]
            chance = _weighted_mean(chances, weights) if len(chances) == len(defined) else None
            means[name] = Measured(
                _weighted_mean(by_period[name], weights), chance=chance, measure=defined[0][0].measure
            )
    return means, by_period


def _weighted_mean(estimates: list[Estimate], weights: np.ndarray) -> Estimate:
    values, errors = np.array([(each.value, each.stderr or 0) for each in estimates], float).T
    return Estimate(float(weights @ values), float(np.linalg.norm(weights * errors)))


def _measure_headline(kind: TargetKind, name: str, output: np.ndarray, y: np.ndarray) -> Estimate:
    """Return only the score `name`, which is faster than measuring all of them."""
    if not len(y):
        return Estimate(None)
    if name != ROC_AUC.name:
        return grade(kind, output, y).estimate
    if kind == "classes":
        return auc(output[y == 1, 1], output[y == 0, 1]).estimate
    return grade_classes(kind, output - 0.5, y).roc_auc.estimate


def _jackknife(kind: TargetKind, name: str, scored: BacktestRows, output: np.ndarray) -> np.ndarray:
    """Return the headline score with each group of entities left out in turn."""
    groups = node_hash(scored.keys, 0, "entities") % np.uint64(_GROUPS)
    scores = []
    for group in np.unique(groups):
        members = [(scored.periods == period) & (groups != group) for period in np.unique(scored.periods)]
        values = [(_measure_headline(kind, name, output[rows], scored.y[rows]).value, rows.sum()) for rows in members]
        defined = np.array([pair for pair in values if pair[0] is not None]).reshape(-1, 2)
        scores.append(np.average(defined[:, 0], weights=defined[:, 1]) if len(defined) else np.nan)
    return np.array(scores)


def _jackknife_error(left_out: np.ndarray) -> float:
    """Return the jackknife standard error, from the scores with each group left out."""
    left_out = left_out[np.isfinite(left_out)]
    return float(left_out.std() * (len(left_out) - 1) ** 0.5) if len(left_out) else 0.0


def _scale_error(score: Measured, factor: float) -> Measured:
    stderr = score.estimate.stderr
    return replace(score, estimate=replace(score.estimate, stderr=stderr and stderr * factor))


def _widen_for_open_questions(
    score: Measured, periods: list[Estimate], rows_for_each_open: float, least_drift: float
) -> Measured:
    """Widen a score's error by the sampling error of the open questions and by the drift between periods."""
    if not score.estimate.stderr:
        return score
    sampling_variance = np.square([each.stderr or 0 for each in periods]).mean() / len(periods)
    drift = max(_drift(periods), least_drift)
    variance = score.estimate.stderr**2 + sampling_variance * min(rows_for_each_open, _MOST_OPEN_NOISE) + drift
    return _scale_error(score, variance**0.5 / score.estimate.stderr)


def _drift(periods: list[Estimate]) -> float:
    """Return the variance of a score between periods, beyond what their sampling errors explain."""
    if len(periods) < 2:
        return 0.0
    values, errors = np.array([(each.value, each.stderr or 0) for each in periods], float).T
    return max(values.var(ddof=1) - np.square(errors).mean(), 0)


def _drifts_in_a_stream(kind: TargetKind, scored: BacktestRows) -> dict[str, float]:
    """Return the drift of each score, for questions that have no common dates, such as the events of a log.

    Their headline often rests on one period, which shows no drift. So the later periods are cut into shorter stretches.
    """
    if _have_common_dates(scored.asked):
        return {}
    order = np.argsort(scored.asked, kind="stable")
    periods = scored.periods[order]
    last_early = periods[int(len(order) * _EARLY_SHARE)]
    later_periods = np.unique(periods[periods >= min(last_early + 1, periods[-1])])
    length = max(np.isin(periods, later_periods).sum() / _STRETCHES, _LEAST_DATE_ROWS)
    members = [order[periods == period] for period in later_periods]
    stretches = [some for rows in members for some in np.array_split(rows, max(round(len(rows) / length), 1))]
    numbers = np.repeat(np.arange(len(stretches)), list(map(len, stretches)))
    later = scored.take(np.concatenate(stretches))._replace(periods=numbers)
    _, by_period = _score_by_period(kind, later, later.output)
    # The drift is itself estimated from a few stretches, which widens the interval as Student's t does.
    return {
        name: _drift(each) * (stdtrit(len(each) - 1, 0.975) / Z95) ** 2
        for name, each in by_period.items()
        if len(each) > 2
    }


def _describe_period(kind: TargetKind, headline: str, scored: BacktestRows, is_recent: np.bool_) -> Period:
    """Return one period's headline score and those of its baselines, as the results store them."""
    estimate = _measure_headline(kind, headline, scored.output, scored.y)
    return Period(
        start=float(scored.asked.min()),
        time="",
        rows=len(scored.y),
        value=estimate.value,
        stderr=estimate.stderr,
        baselines={
            name: _measure_headline(kind, headline, each, scored.y).value for name, each in scored.baselines.items()
        },
        is_in_headline=bool(is_recent),
    )

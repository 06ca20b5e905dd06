"""Evaluating recommended lists against every item that each entity went on to have, even one that was no candidate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphops.predict.assessment import Assessment, Grades, Period
from graphops.scoring.estimate import Z95, Estimate, EstimateJson

MAP = "map"
# The sampling variance allowed for the next period is at most this many times that of the backtest, so that a handful
# of open questions does not swamp the error. It is a judgement, and matches the limit for other kinds of question.
_MAX_NEXT_VARIANCE_RATIO = 4.0


class Graded(NamedTuple):
    """The scores of the backtest's lists. Every array has one entry for each question."""

    scores: Mapping[str, Mapping[str, np.ndarray]]  # by baseline name ("" for the model), and then by metric
    keys: np.ndarray  # the entity
    asked: np.ndarray  # the cutoff


def grade_lists(questions: np.ndarray, ranks: np.ndarray, truths: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """Return each question's average precision, recall and hit rate at k.

    `questions` and `ranks` give the question and the 0-based rank of every hit, sorted by both. `truths` is each
    question's number of relevant items.
    """
    earlier_hits = np.arange(len(questions)) - questions.searchsorted(questions)
    precisions = np.bincount(questions, (earlier_hits + 1) / (ranks + 1), len(truths))
    hits = np.bincount(questions, minlength=len(truths))
    return {MAP: precisions / np.minimum(truths, k), "recall": hits / truths, "hit_rate": (hits > 0).astype(float)}


def assess_lists(graded: Graded, is_recent: np.ndarray, open_rows: int, k: int) -> Assessment:
    """Summarise the backtest: the model's and the baselines' scores, and whether the model is significantly better.

    The headline scores use the questions where `is_recent` is True. `open_rows` is the number of questions whose
    outcome is still unknown.
    """
    keys = graded.keys[is_recent]
    asked = graded.asked[is_recent]
    model_scores = graded.scores[""]
    measures = {MAP: f"MAP@{k}", "recall": f"recall@{k}", "hit_rate": f"hit rate@{k}"}

    def reported(scores: Mapping[str, np.ndarray]) -> Grades:
        estimates = {name: _expected(values[is_recent], keys, asked, open_rows) for name, values in scores.items()}
        return {name: EstimateJson(**each.to_json(), measure=measures[name]) for name, each in estimates.items()}

    baseline_scores = {name: scores for name, scores in graded.scores.items() if name}
    leads = {
        name: _mean((model_scores[MAP] - scores[MAP])[is_recent], keys) for name, scores in baseline_scores.items()
    }
    beats = {name: (lead.value or 0) > Z95 * (lead.stderr or np.inf) for name, lead in leads.items()}
    baselines = {name: reported(scores) for name, scores in baseline_scores.items()}
    return Assessment(
        scores=reported(model_scores),
        headline=MAP,
        scored=len(keys),
        baseline=baselines,
        baselines=baselines,
        beats=beats,
        beats_baseline=all(beats.values()),
        periods=[_period(graded, graded.asked == date, date in asked, measures) for date in np.unique(graded.asked)],
    )


def _mean(values: np.ndarray, keys: np.ndarray) -> Estimate:
    """Return the mean, with a standard error that is clustered by entity."""
    entity_residuals = np.bincount(np.unique(keys, return_inverse=True)[1], values - values.mean())
    return Estimate(float(values.mean()), float(np.linalg.norm(entity_residuals) / len(values)))


def _expected(values: np.ndarray, keys: np.ndarray, asked: np.ndarray, open_rows: int) -> Estimate:
    """Estimate the next period's score, with an error that covers that period's own variation too.

    The added variance is the larger of the variance between past periods (`drift`) and the sampling variance of one
    period, up to the limit of `_MAX_NEXT_VARIANCE_RATIO`. `asked` holds each question's cutoff.
    """
    mean = _mean(values, keys)
    periods = np.unique(asked, return_inverse=True)[1]
    if not open_rows:
        return mean
    rows = np.bincount(periods)
    drift = (np.bincount(periods, values) / rows).var(ddof=1) if len(rows) > 1 else 0
    next_variance = min(
        max(drift, values.var() / rows.mean()), drift + _MAX_NEXT_VARIANCE_RATIO * values.var() / len(values)
    )
    return Estimate(mean.value, float(((mean.stderr or 0) ** 2 + next_variance) ** 0.5))


def _period(graded: Graded, rows: np.ndarray, is_recent: bool, measures: Mapping[str, str]) -> Period:
    """Return the scores of the questions at one cutoff, which `rows` selects."""
    model_scores = graded.scores[""]
    mean = _mean(model_scores[MAP][rows], graded.keys[rows])
    return Period(
        start=float(graded.asked[rows][0]),
        time="",
        rows=int(rows.sum()),
        value=mean.value,
        stderr=mean.stderr,
        baselines={name: float(scores[MAP][rows].mean()) for name, scores in graded.scores.items() if name},
        others={measures[name]: float(values[rows].mean()) for name, values in model_scores.items() if name != MAP},
        is_in_headline=is_recent,
    )

"""Scoring predictions against baselines, on labels that their models did not see.

The headline score is the one that is stated first, such as ROC AUC for two classes. The key "shares" names the constant
baseline, which predicts each class's share of the training labels, or their mean. A timed question is an entity at a
cutoff time, and a recipe is the saved model of an earlier run.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from graphops.graph import TargetKind
from graphops.metrics.classification import ROC_AUC
from graphops.predict.decisions import DecisionReport
from graphops.predict.reasons import Importance, RowReason
from graphops.scoring.calibration import calibration_error, losses, probabilities_and_outcomes, reliability
from graphops.scoring.estimate import Z95, Estimate, EstimateJson, Measured, paired_difference
from graphops.scoring.grades import grade, grade_classes, grade_ranking
from graphops.scoring.titles import MAIN_SCORES, score_title

_RARE_SHARE = 0.25  # a positive class below this share also gets a precision-recall curve; a judgement
_CURVE_POINTS = 40  # the most points of that curve
_SHOWN_COLUMNS = 8  # the most output columns whose quantiles are stored
_NO_KNOWN_CLASS = Estimate.undefined("no label is of a class that the predictor knows").to_json()

BASELINE_NAMES = {
    "shares": "the constant baseline",
    "last_window": "the last window alone",
    "last_value": "the last value alone",
    "waiting": "the waiting rows alone",
    "recency": "recency alone",
    "popularity": "recent popularity",
    "own_history": "own history",
    "own_columns": "the nodes' own columns alone",
}

Grades = dict[str, EstimateJson]


class Period(EstimateJson):
    """The headline score of the questions that were asked from `time` until the next period."""

    time: str
    start: float  # the same time as a number, in the tables' unit
    rows: int
    baselines: dict[str, float | None]
    others: NotRequired[dict[str, float]]  # the other scores of a list question
    is_in_headline: bool


class Confirmation(TypedDict):
    """The score that was estimated for some nodes before their labels arrived, and the score measured on them."""

    estimated: EstimateJson
    measured: EstimateJson


class TopRow(TypedDict):
    """A row of `predictions/`. Its `score` is the probability of the positive or the predicted class, or the number."""

    id: str
    prediction: Any
    score: float
    reasons: list[RowReason]


class Highlights(TypedDict):
    """A summary of the predictions for the rows that have no label."""

    rows: int
    total: float  # the sum of their scores, which for two classes is the expected number of positives
    top: list[TopRow]
    positives: NotRequired[int]  # the rows whose `prediction` is the positive class
    expected_profit: NotRequired[float]  # of acting on those rows


class Assessment(DecisionReport):
    """The scores and diagnostics of one output, as `metrics.json` stores them under `outputs`."""

    scores: Grades
    model: NotRequired[str]
    scored: NotRequired[int]
    headline: NotRequired[str]  # the name of the main score
    baseline: NotRequired[dict[str, Grades]]  # the constant `shares`, and `own_columns` if there are any
    baselines: NotRequired[dict[str, Grades]]  # the baselines' scores, for timed questions
    beats: NotRequired[dict[str, bool]]  # whether the model is significantly better than each baseline
    periods: NotRequired[list[Period]]
    candidate_recall: NotRequired[float]  # for lists, the share of the true items that were candidates
    coverage: NotRequired[float]  # for lists, the share of the catalogue that appears in any list
    beats_baseline: NotRequired[bool]
    is_from_saved_predictor: NotRequired[bool]  # on a graph, whether the predictor came from a recipe
    retested: NotRequired[EstimateJson]  # the headline score on this graph, out of fold, on the training labels
    estimated: NotRequired[EstimateJson]  # the headline score to expect on the nodes that have no label yet
    confirmed: NotRequired[Confirmation]
    importance: NotRequired[list[Importance]]
    predicts: NotRequired[TargetKind]
    highlights: NotRequired[Highlights]
    calibration: NotRequired[list[list[float]]]  # pairs of a predicted probability and the observed frequency
    precision_recall: NotRequired[list[list[float]]]  # pairs of recall and precision, for a rare class
    distribution: NotRequired[list[list[float]]]  # quantiles of the first output columns, for `check`


def measure(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> dict[str, Measured]:
    """Compute every score that applies to this kind of target, from probabilities or predicted values."""
    output = output.astype(np.float64)
    if kind == "real":
        errors = np.abs(output - y).mean(axis=1)
        return {MAIN_SCORES[kind]: grade(kind, output, y), "mae": Measured.of(errors.mean(), errors)}
    logits = np.log(output.clip(1e-30)) if kind == "classes" else output - 0.5
    scores = {MAIN_SCORES[kind]: grade(kind, logits, y), **grade_classes(kind, logits, y)._asdict()}
    row_losses = losses(output, y, kind) / (1 if kind == "classes" else y.shape[1])
    scores["log_loss"] = Measured.of(row_losses.mean(), row_losses)
    return scores | ({"calibration_error": calibration_error(output, y)} if kind == "classes" else {})


def with_new_classes(output: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Add a column of zero probabilities if the labels include a class that the saved predictor lacks."""
    return np.pad(output, ((0, 0), (0, 1))) if y.ndim == 1 and y.max(initial=0) >= output.shape[1] else output


def assess(kind: TargetKind, y: np.ndarray, output: np.ndarray, baselines: dict[str, np.ndarray]) -> Assessment:
    """Score the predictions and each baseline's, and test whether they beat the constant baseline, "shares"."""
    scores = measure(kind, output, y)
    baseline_scores = {name: measure(kind, each, y) for name, each in baselines.items()}
    is_ranked = kind == "classes" and output.shape[1] == 2 and scores[ROC_AUC.name].summaries is not None
    headline = ROC_AUC.name if is_ranked else MAIN_SCORES[kind]
    # Micro-F1 rewards any model that predicts a positive at all, so ROC AUC decides the comparison for multi-label.
    deciding = ROC_AUC.name if kind == "multilabel" else headline
    assessment = Assessment(
        scores=_reported(scores),
        headline=headline,
        baseline={name: _reported(each) for name, each in baseline_scores.items()},
        beats_baseline=_is_significantly_better(scores[deciding], baseline_scores["shares"][deciding]),
    )
    if kind == "classes":
        predicted, is_positive = probabilities_and_outcomes(output, y)
        curve = reliability(predicted, is_positive)
        assessment["calibration"] = np.column_stack([curve.stated, curve.observed]).round(4).tolist()
        if is_ranked and is_positive.mean() < _RARE_SHARE:
            assessment["precision_recall"] = _precision_recall(predicted, is_positive)
    return assessment


def headline_score(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> EstimateJson:
    """Return ROC AUC for two classes, and otherwise accuracy, micro-F1 or R², with the name of the measure."""
    if kind == "classes" and output.shape[1] == 2:
        return grade_ranking(kind, output[y < 2], y[y < 2]).reported() if (y < 2).any() else _NO_KNOWN_CLASS
    return grade(kind, output - 0.5 if kind == "multilabel" else output, y).reported()


def distribution(output: np.ndarray) -> list[list[float]]:
    """Return 20 evenly spaced quantiles of each of the first output columns, for detecting drift."""
    return np.quantile(output[:, :_SHOWN_COLUMNS].astype(float), (np.arange(20) + 0.5) / 20, axis=0).T.tolist()


def measure_of(assessment: Assessment) -> str:
    """Return the display name of the headline score, such as "ROC AUC" or "R²"."""
    name = assessment["headline"]
    return score_title(name, assessment["scores"][name])


def describe(assessment: Assessment, score_text: str | None = None) -> str:
    """Describe the headline score and the baselines' scores in one phrase. `score_text` replaces the former's value."""
    name = assessment["headline"]
    others = [
        f"{scores[name]['value']:.3f} for {BASELINE_NAMES[key]}"
        for key, scores in assessment["baseline"].items()
        if scores[name]["value"] is not None
    ]
    text = f"{measure_of(assessment)} {score_text or Estimate.from_json(assessment['scores'][name]).text_within()}"
    return text + (f", against {listed(others)}" if others else "")


def listed(items: Sequence[str]) -> str:
    """Join some items as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _reported(scores: dict[str, Measured]) -> Grades:
    return {name: measured.reported() for name, measured in scores.items()}


def _is_significantly_better(first: Measured, second: Measured) -> bool:
    """Return whether the first score is significantly higher than the second, by their paired difference."""
    if first.summaries is None or second.summaries is None:
        return False
    lead = paired_difference(first.summaries, second.summaries)
    # Each fold helps to predict the others, which doubles the variance of the score under chance.
    chance_stderr = 2**0.5 * ((first.chance.stderr if first.chance else lead.stderr) or 0)
    return (lead.value or 0) > Z95 * max(lead.stderr or 0, chance_stderr)


def _precision_recall(predicted: np.ndarray, is_positive: np.ndarray) -> list[list[float]]:
    """Return evenly spaced (recall, precision) points of the ranking by predicted probability."""
    ranks = np.flatnonzero(is_positive[np.argsort(-predicted, kind="stable")]) + 1
    hits = np.unique(np.linspace(1, len(ranks), _CURVE_POINTS).round().astype(int))
    return np.column_stack([hits / len(ranks), hits / ranks[hits - 1]]).round(4).tolist()

"""How good the predictions are, beside what knowing less would give, on labels that their models did not see."""

from typing import NotRequired, TypedDict

import numpy as np

from graphops.graph import TargetKind
from graphops.metrics.classification import ACCURACY, ROC_AUC, grade_all
from graphops.predict.reasons import Reason
from graphops.scoring.calibration import calibration_error, losses, reliability, stated_and_true
from graphops.scoring.estimate import Z95, Estimate, EstimateJson, Measured, paired_difference
from graphops.scoring.grades import grade, grade_ranking

_RARE = 0.25
_CURVE_POINTS = 40
_SHOWN_COLUMNS = 8
_NO_KNOWN_CLASS = Estimate.undefined("no label is of a class that the predictor knows").to_json()

BASELINE_NAMES = {
    "shares": "knowing nothing",
    "last_window": "from the last window alone",
    "recency": "from recency alone",
    "popularity": "from recent popularity",
    "own_history": "from own history",
}

Grades = dict[str, EstimateJson]


class Period(EstimateJson):
    """The headline score of the questions that were asked from `time` on, until the next period."""

    time: str
    start: float  # that time, on the tables' clock
    rows: int
    baselines: dict[str, float | None]
    others: NotRequired[dict[str, float]]  # the further scores of lists
    is_in_headline: bool


class Confirmation(TypedDict):
    """For nodes whose labels the predictor has not seen: the score estimated without those labels, and the real one."""

    estimated: EstimateJson
    measured: EstimateJson


class Assessment(TypedDict):
    scores: Grades
    model: NotRequired[str]
    scored: NotRequired[int]
    headline: NotRequired[str]  # which of the scores to go by
    baseline: NotRequired[dict[str, Grades]]  # `shares`, and `own_columns` where there are any
    baselines: NotRequired[dict[str, Grades]]  # of timed questions: the same
    beats: NotRequired[dict[str, bool]]  # each of those
    periods: NotRequired[list[Period]]
    top_tenth: NotRequired[dict[str, float]]  # what the likeliest tenth of the questions catches
    candidate_recall: NotRequired[float]  # of lists: the share of the true items that were among the candidates
    coverage: NotRequired[float]  # and the share of the catalogue that is in some list
    beats_baseline: NotRequired[bool]
    is_from_saved_predictor: NotRequired[bool]  # On a graph, it came from a recipe, and was not fitted tonight.
    retested: NotRequired[EstimateJson]  # The headline score tonight, out of fold, on the labels that it learnt from.
    estimated: NotRequired[EstimateJson]  # The headline score to expect on the nodes that have no label yet.
    confirmed: NotRequired[Confirmation]
    importance: NotRequired[list[Reason]]
    calibration: NotRequired[list[list[float]]]  # what was stated, and how often it came true
    precision_recall: NotRequired[list[list[float]]]  # recall and precision, for a rare class
    distribution: NotRequired[list[list[float]]]  # quantiles of the first output columns, for `check`


def measure(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> dict[str, Measured]:
    output = output.astype(np.float64)
    if kind == "real":
        errors = np.abs(output - y).mean(axis=1)
        return grade_all(kind, output, y) | {"mae": Measured.of(errors.mean(), errors)}
    found = grade_all(kind, np.log(output.clip(1e-30)) if kind == "classes" else output - 0.5, y)
    each = losses(output, y, kind) / (1 if kind == "classes" else y.shape[1])
    found["log_loss"] = Measured.of(each.mean(), each)
    return found | ({"calibration_error": calibration_error(output, y)} if kind == "classes" else {})


def with_new_classes(output: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A class that a saved predictor lacks has no chance."""
    return np.pad(output, ((0, 0), (0, 1))) if y.ndim == 1 and y.max(initial=0) >= output.shape[1] else output


def assess(kind: TargetKind, y: np.ndarray, output: np.ndarray, baselines: dict[str, np.ndarray]) -> Assessment:
    found, blind = measure(kind, output, y), {name: measure(kind, each, y) for name, each in baselines.items()}
    is_ranked = kind == "classes" and output.shape[1] == 2 and found[ROC_AUC.name].summaries is not None
    headline = ROC_AUC.name if is_ranked else ACCURACY.name
    # Micro-F1 rewards any model that dares a label, so only the ranking shows whether it knows something.
    telling = ROC_AUC.name if kind == "multilabel" else headline
    assessment = Assessment(
        scores=_reported(found),
        headline=headline,
        baseline={name: _reported(each) for name, each in blind.items()},
        beats_baseline=_leads(found[telling], blind["shares"][telling]),
    )
    if kind == "classes":
        stated, true = stated_and_true(output, y)
        curve = reliability(stated, true)
        assessment["calibration"] = np.column_stack([curve.stated, curve.observed]).round(4).tolist()
        if is_ranked and true.mean() < _RARE:
            assessment["precision_recall"] = _precision_recall(stated, true)
    return assessment


def headline_score(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> EstimateJson:
    """Return ROC AUC for two classes, and otherwise accuracy, micro-F1 or R², with the name of the measure."""
    if kind == "classes" and output.shape[1] == 2:
        return grade_ranking(kind, output[y < 2], y[y < 2]).reported() if (y < 2).any() else _NO_KNOWN_CLASS
    return grade(kind, output - 0.5 if kind == "multilabel" else output, y).reported()


def distribution(output: np.ndarray) -> list[list[float]]:
    return np.quantile(output[:, :_SHOWN_COLUMNS].astype(float), (np.arange(20) + 0.5) / 20, axis=0).T.tolist()


def measure_of(assessment: Assessment) -> str:
    name = assessment["headline"]
    return assessment["scores"][name].get("measure", "ROC AUC" if name == ROC_AUC.name else name)


def describe(assessment: Assessment) -> str:
    """The headline score under its own name, beside the baselines."""
    name = assessment["headline"]
    found = assessment["scores"][name]
    knowing = {"shares": "knowing nothing of the nodes", "own_columns": "from the nodes' own columns alone"}
    if "periods" in assessment:
        knowing = BASELINE_NAMES
    others = [
        f"{each[name]['value']:.3f} {knowing[key]}"
        for key, each in assessment["baseline"].items()
        if each[name]["value"] is not None
    ]
    text = f"{measure_of(assessment)} {Estimate.from_json(found).text()}"
    return text + (f", against {' and '.join(others)}" if others else "")


def _reported(found: dict[str, Measured]) -> Grades:
    return {name: measured.reported() for name, measured in found.items()}


def _leads(first: Measured, second: Measured) -> bool:
    if first.summaries is None or second.summaries is None:
        return False
    lead = paired_difference(first.summaries, second.summaries)
    # Folds predict each other, so luck counts twice.
    luck = 2**0.5 * ((first.chance.stderr if first.chance else lead.stderr) or 0)
    return (lead.value or 0) > Z95 * max(lead.stderr or 0, luck)


def _precision_recall(stated: np.ndarray, true: np.ndarray) -> list[list[float]]:
    ranks = np.flatnonzero(true[np.argsort(-stated, kind="stable")]) + 1
    hits = np.unique(np.linspace(1, len(ranks), _CURVE_POINTS).round().astype(int))
    return np.column_stack([hits / len(ranks), hits / ranks[hits - 1]]).round(4).tolist()

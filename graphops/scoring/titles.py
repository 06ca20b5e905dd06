"""The one name under which each score of an output is stored, and the one under which a person reads it."""

from graphops.graph import TargetKind
from graphops.scoring.estimate import EstimateJson

R2 = "r2"
MAIN_SCORES: dict[TargetKind, str] = {"classes": "accuracy", "multilabel": "micro_f1", "real": R2}

_TITLES = {
    "accuracy": "accuracy",
    "micro_f1": "micro-F1",
    R2: "R²",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "macro_f1": "macro-F1",
    "log_loss": "log loss",
    "calibration_error": "calibration error",
    "mae": "MAE",
}
# Earlier releases stored R² and micro-F1 under "accuracy". This maps a stored key and `measure` to the current key.
_RENAMED: dict[tuple[str, str | None], str] = {("accuracy", _TITLES[key]): key for key in MAIN_SCORES.values()}


def score_title(key: str, score: EstimateJson | None = None) -> str:
    """Return the name of a score for people. A `score` may bring its own, as one of lists does with "MAP@12"."""
    return (score.get("measure") if score else None) or _TITLES.get(key, key)


def current_key(key: str, score: EstimateJson | None) -> str:
    """Return the current key of a score that a run has stored under `key`."""
    return _RENAMED.get((key, score.get("measure") if score else None), key)

"""The LightGBM LambdaRank model that orders each question's candidates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphops.predict.predictors.trees import REPEATABLE, booster_of, import_lightgbm

# The ranker's settings were chosen with the three public logs of docs/lists.md in view.
_ROUNDS = 120
_HALVINGS = 3  # the times that an example's weight halves between the latest cutoff and the earliest
_SETTINGS = REPEATABLE | {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 15,
    "extra_trees": True,
    "learning_rate": 0.08,
    "num_leaves": 24,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.6,
    "lambda_l2": 10.0,
    "max_bin": 127,
}


class TrainingSet(NamedTuple):
    """Labelled candidates, grouped by question."""

    x: np.ndarray
    is_true: np.ndarray
    sizes: np.ndarray  # the number of candidates of each question


def fit_ranker(dates: Sequence[TrainingSet], directions: Sequence[int], seed: int) -> dict[str, np.ndarray]:
    """Fit the ranker, and return its model as text together with each feature's total gain.

    `dates` has one training set for each cutoff, oldest first, and later ones get more weight. `directions` holds the
    features' monotone constraints, which help when labels are few. If all labels are the same, the model is empty.
    """
    lightgbm = import_lightgbm()
    x, is_true, sizes = map(np.concatenate, zip(*dates, strict=True))
    if is_true.all() or not is_true.any():
        return {"text": np.empty(0, np.uint8), "gains": np.zeros(x.shape[1])}
    rows = [len(each.x) for each in dates if len(each.x)]
    weights = np.repeat(0.5 ** np.linspace(_HALVINGS, 0, len(rows)), rows)
    settings = _SETTINGS | {"seed": seed % 2**31, "monotone_constraints": list(directions)}
    examples = lightgbm.Dataset(x, is_true, weight=weights / weights.mean(), group=sizes, params=settings)
    booster = lightgbm.train(settings, examples, _ROUNDS)
    text = np.frombuffer(booster.model_to_string().encode(), np.uint8)
    return {"text": text, "gains": booster.feature_importance("gain")}


def ranker_scores(fitted: Mapping[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the ranker's score for each row of `x`. An empty model scores them all 0."""
    if not (len(fitted.get("text", ())) and len(x)):
        return np.zeros(len(x), np.float32)
    return booster_of(fitted["text"].tobytes()).predict(x, num_threads=1).astype(np.float32)


def best_of_each(
    questions: np.ndarray, scores: np.ndarray, popularity: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of each question's top k candidates, and their 0-based ranks.

    `questions` must be ascending. Ties go to the item with the lower `popularity` rank, which is the more popular.
    """
    order = np.lexsort((popularity, -scores, questions))
    ranks = np.arange(len(order)) - questions.searchsorted(questions)
    return order[ranks < k], ranks[ranks < k]

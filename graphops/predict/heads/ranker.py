"""The head (the kind of model) that ranks candidate items for top-k recommendation.

A *question* is one entity at one cutoff. In `known`, "keys" holds each candidate's entity, and "asked" its cutoff.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphops.io.labels import Target
from graphops.matrix.arrays import Array
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.heads.base import Head
from graphops.predict.heads.blending import MAIN
from graphops.predict.heads.classifier import Classifier
from graphops.predict.predictors import Arrays
from graphops.predict.predictors.trees import REPEATABLE, booster_of, import_lightgbm
from graphops.predict.stack import Stack, under

# The settings of LambdaRank were chosen with the three public logs of docs/lists.md in view.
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
_IS_RELEVANT = Target("classes", 2)
_TYPICAL_ROWS = 5000  # The median candidate, against which reasons are measured, is taken from this many; a judgement.
_POINTWISE_ROWS = 50_000  # the most candidates that a classifier learns from, which bounds its memory; a judgement


@dataclass(frozen=True)
class Ranker(Head):
    """Scores candidates, so that those of one question can be put in order.

    An example is a candidate, and its label is 1 if the entity went on to have the item. The candidates of one question
    are adjacent rows, and the questions are in the order of their cutoffs.

    "auto" and "trees" fit LightGBM's LambdaRank. Any other predictor is fitted as a classifier of single candidates,
    which are then ranked by their probability.

    Attributes:
        directions: Each feature's monotone constraint for LambdaRank: 1, -1, or 0 for none. They help with few labels.
    """

    directions: Sequence[int]

    def fit(self, x: np.ndarray, roles: np.ndarray, known: ExampleArrays, folds: Folds) -> Arrays:
        """Fit a ranker. If all labels are the same, return an empty model, which scores every candidate 0."""
        is_relevant = known["labels"] > 0
        if is_relevant.all() or not is_relevant.any():
            return {"text": np.empty(0, np.uint8)}
        # Sorting puts missing values last, so the typical candidate lacks a value if most candidates do.
        ordered = np.sort(x[:: -(-len(x) // _TYPICAL_ROWS)], axis=0)
        typical = {"typical": ordered[len(ordered) // 2]}
        if self.predictor in ("auto", "trees"):
            return {**self._fit_lambdarank(x, known, folds.seed), **typical}
        rows = slice(-_POINTWISE_ROWS, None)
        latest = {name: values[rows] for name, values in known.items()}
        return {**Classifier(self.predictor, _IS_RELEVANT).fit(_compressed(x[rows]), roles, latest, folds), **typical}

    def predict(self, model: Arrays, x: Array) -> np.ndarray:
        # Trees are stored under "text". A model is empty if it has no arrays at all, or an empty text.
        if not (len(x) and len(model.get("text", model))):
            return np.zeros((len(x), 1), np.float32)
        if "text" in model:
            return booster_of(model["text"].tobytes()).predict(x, num_threads=1).astype(np.float32)[:, None]
        return Classifier(self.predictor, _IS_RELEVANT).predict(model, _compressed(x))[:, 1:]

    def name_of(self, model: Arrays) -> str:
        """Return the name of the predictor that a fitted model uses."""
        return "trees" if "text" in model else Stack(under(MAIN, model), "classes").used[0]

    def _fit_lambdarank(self, x: np.ndarray, known: ExampleArrays, seed: int) -> Arrays:
        """Fit boosted trees, with more weight on later cutoffs, and return them as text."""
        lightgbm = import_lightgbm()
        cutoffs, cutoff_of_row = np.unique(known["asked"], return_inverse=True)
        weights = (0.5 ** np.linspace(_HALVINGS, 0, len(cutoffs)))[cutoff_of_row]
        starts_a_question = (np.diff(cutoff_of_row) != 0) | (known["keys"][1:] != known["keys"][:-1])
        sizes = np.diff([0, *np.flatnonzero(starts_a_question) + 1, len(x)])
        settings = _SETTINGS | {"seed": seed % 2**31, "monotone_constraints": list(self.directions)}
        examples = lightgbm.Dataset(x, known["labels"], weight=weights / weights.mean(), group=sizes, params=settings)
        booster = lightgbm.train(settings, examples, _ROUNDS)
        return {"text": np.frombuffer(booster.model_to_string().encode(), np.uint8)}


def _compressed(x: np.ndarray) -> np.ndarray:
    """Put counts and ages of any size on a logarithmic scale, with 0 for a missing value."""
    return np.arcsinh(np.nan_to_num(x))

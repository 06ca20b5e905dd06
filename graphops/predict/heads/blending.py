"""What the classifier and the regressor share: both tune a blend of predictors on held-out rows, and then refit it.

A predictor is one kind of model, such as boosted trees, and a `Stack` is a calibrated blend of several. A `Trial` holds
each predictor's outputs on held-out rows, from which the blend's weights are chosen. A fitted model is a mapping of
named arrays. Among them, `typical` is each feature's training mean, and `shares` is the mean label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from graphops.hashing import generator
from graphops.io.labels import Target
from graphops.matrix.arrays import Array, all_on_host
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.heads.base import Head
from graphops.predict.predictors import PREDICTORS, Arrays, Examples, Moments, Predictor
from graphops.predict.stack import Stack, Trial, blend_arrays, prefixed, under
from graphops.scoring.calibration import labels_as_matrix

MAIN = "main/"  # the prefix of the stack among a model's arrays
CALIBRATION_STEPS = 8  # the steps of the fixed-point iteration that matches the mean prediction to the mean label
# The mean prediction is calibrated on the latest quarter of the rows, but on at least this many. It is a judgement.
_CALIBRATION_ROWS = 2000


@dataclass(frozen=True)
class BlendingHead(Head):
    """A head whose model is a `Stack` of predictors.

    `fit` does everything for one model. On a graph, where a fit is costly, the folds' models are only `tune`d, and the
    final model is `refit` with their `trial`s.
    """

    target: Target

    predicts_amounts: ClassVar[bool] = False  # whether earlier values of the target are on the scale of its output

    def predict(self, model: Arrays, x: Array) -> Array:
        return Stack(under(MAIN, model), self.target.kind)(x)

    def fit(self, x: np.ndarray, roles: np.ndarray, known: ExampleArrays, folds: Folds) -> Arrays:
        """Tune on the latest rows, refit on all rows, and calibrate the mean prediction to the latest labels."""
        y = self.training_labels(known, folds)
        examples = replace(self.examples(x, roles, y, folds.seed), rows_repeat=True)
        is_held, is_earlier = folds.held_back(known)
        is_for_tuning = is_held | is_earlier
        tuned = self.tune(
            replace(examples, x=x[is_for_tuning], y=y[is_for_tuning], held=is_held[is_for_tuning]),
            self.predictors_for(examples),
        )
        distinct_share = len(np.unique(known["keys"][is_held])) / is_held.sum()
        stack = self.refit(examples, [self.trial(tuned, x[is_held], y[is_held])], distinct_share)
        latest = np.argsort(-known["asked"], kind="stable")[: max(len(y) // 4, _CALIBRATION_ROWS)]
        # The blend's bias corrected for any shift in the held-out rows. The refitted predictors have since been trained
        # on those rows, so keeping that bias would correct for it twice.
        stack = Stack({**stack.arrays, "bias": np.zeros_like(stack.arrays["bias"])}, stack.kind)
        return {
            **prefixed(MAIN, self.calibrate_mean(stack, x[latest], self.mean_label(y[latest])).arrays),
            **self.fit_intervals(tuned, x[is_held], y[is_held]),
            "typical": examples.moments.mean.astype(np.float32),
            "shares": self.mean_label(known["labels"]),
        }

    def examples(self, x: Array, roles: np.ndarray, y: np.ndarray, seed: int) -> Examples:
        """Return a training set in which no row is held out yet."""
        return Examples(x, Moments.of(x), roles, y, self.target.kind, self.target.columns, np.zeros(len(y), bool), seed)

    def mean_label(self, y: np.ndarray) -> np.ndarray:
        """Return each class's share, or each number's mean. That is what the constant baseline predicts."""
        return labels_as_matrix(y, self.target.columns).mean(axis=0, dtype=np.float64)

    def predictors_for(self, examples: Examples) -> list[Predictor]:
        """Return the predictor that the job names, or for "auto" every one that suits the training set."""
        if self.predictor != "auto":
            return [PREDICTORS[self.predictor]()]
        return [kind() for kind in PREDICTORS if kind().suits(examples)]

    def tune(self, examples: Examples, predictors: Sequence[Predictor]) -> Stack:
        """Fit and blend the predictors, holding out some of the given rows for early stopping and for the blend."""
        rows = len(examples.y)
        held = examples.held
        # Hold out a fifth of few rows and a tenth of many, with 300 in between.
        if not held.any():
            held = generator(examples.seed, "held").permutation(rows) < max(rows // 10, min(rows // 5, 300), 1)
        examples, arrays = self.standardise(replace(examples, held=held))
        fits = {each.name: each.fit(examples) for each in predictors}
        arrays |= blend_arrays({name: fit.held_logits for name, fit in fits.items()}, examples.y[held], examples.kind)
        for name, fit in fits.items():
            arrays |= prefixed(f"{name}/", {**fit.arrays, "iterations": np.array([fit.iterations])})
        return Stack(arrays, examples.kind)

    def trial(self, stack: Stack, x: Array, y: np.ndarray) -> Trial:
        """Run each member of a tuned stack on rows that it was not fitted on."""
        logits = all_on_host(stack.member_logits(name, x) for name in stack.members)
        iterations = {name: int(stack.arrays[f"{name}/iterations"][0]) for name in stack.members}
        return Trial(dict(zip(stack.members, logits, strict=True)), y, iterations)

    def refit(self, examples: Examples, trials: Sequence[Trial], distinct_share: float = 1.0) -> Stack:
        """Refit the predictors on every row, with the blend and the stopping points that did best in the `trials`.

        `distinct_share` is the number of entities in the trials' rows, as a share of those rows. Repeated rows add
        little evidence, so a lower share keeps the weights closer to even.
        """
        names = [name for name in trials[-1].logits if all(name in trial.logits for trial in trials)]
        logits = {name: np.concatenate([trial.logits[name] for trial in trials]) for name in names}
        trial_labels = np.concatenate([trial.y for trial in trials])
        blend = blend_arrays(logits, trial_labels, examples.kind, distinct_share)
        examples, arrays = self.standardise(replace(examples, held=np.zeros(len(examples.y), bool)))
        arrays["bias"] = blend["bias"]
        blended = sum((blend[f"{name}/weight"] * logits[name] for name in names), blend["bias"])
        arrays |= self.fit_thresholds(blended, trial_labels)
        for name in [name for name in names if blend[f"{name}/weight"][0]] or names[:1]:
            iterations = int(np.ceil(np.median([trial.iterations[name] for trial in trials])))
            fit = PREDICTORS[name]().fit(examples, max(iterations, 1))
            arrays |= prefixed(f"{name}/", {**fit.arrays, "weight": blend[f"{name}/weight"]})
        return Stack(arrays, examples.kind)

    # The methods below are where the classifier and the regressor differ.

    def training_labels(self, known: ExampleArrays, folds: Folds) -> np.ndarray:
        """Return the labels in the form in which they are learnt."""
        return known["labels"]

    def standardise(self, examples: Examples) -> tuple[Examples, dict[str, np.ndarray]]:
        """Return the examples with their labels on the predictors' scale, and the arrays that undo that scaling."""
        return examples, {"shift": np.zeros(1), "scale": np.ones(1)}

    def fit_thresholds(self, logits: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return any arrays that turn probabilities into decisions, from the blend's logits on held-out rows."""
        return {}

    def fit_intervals(self, tuned: Stack, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return any arrays of prediction intervals, from rows that `tuned` was not fitted on."""
        return {}

    def calibrate_mean(self, stack: Stack, x: np.ndarray, mean_label: np.ndarray) -> Stack:
        """Return the stack, adjusted so that its mean prediction for the rows `x` equals `mean_label`."""
        raise NotImplementedError

    def remove_seasons(self, known: ExampleArrays, factors: np.ndarray) -> tuple[ExampleArrays, dict[str, np.ndarray]]:
        """Prepare to learn from labels whose windows were `factors` times as busy as usual.

        Return the examples to learn from, and the arrays to add to the model. With only a December or two in the data,
        no predictor would reach December's level by itself.
        """
        raise NotImplementedError

    def apply_seasons(
        self, model: Arrays, output: np.ndarray, factors: np.ndarray, asks_for_none: np.ndarray
    ) -> np.ndarray:
        """Adjust predictions for windows that are expected to be `factors` times as busy as usual.

        `asks_for_none` marks the questions whose answer is yes if the window has no events.
        """
        raise NotImplementedError

    def baseline_output(self, expected_labels: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Turn a one-column baseline's expected labels into predictions. `order` ranks the rows as that column does."""
        raise NotImplementedError

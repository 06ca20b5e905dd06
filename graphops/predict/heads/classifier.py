"""The head for classes, for yes or no, and for several yes-or-no labels at once."""

from dataclasses import dataclass

import numpy as np

from graphops.predict.folds import ExampleArrays
from graphops.predict.heads.blending import CALIBRATION_STEPS, BlendingHead
from graphops.predict.predictors import Arrays
from graphops.predict.stack import Stack
from graphops.scoring.calibration import activate, thresholds_for_rare

_USUAL_SEASON = "usual season"  # the model's array that holds the season factor of its latest labels
# The shape of the gamma distribution of an entity's event rate, given its features. The rate is then known to about
# 60%.
_RATE_SHAPE = 3
_TIE_BREAK = 1e-3  # the most that is added to a baseline's probability to order rows that it would otherwise tie


@dataclass(frozen=True)
class Classifier(BlendingHead):
    """Predicts calibrated probabilities."""

    def fit_thresholds(self, logits: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        if self.target.kind == "multilabel":
            return {}
        return {"thresholds": thresholds_for_rare(activate(logits, self.target.kind), y)}

    def calibrate_mean(self, stack: Stack, x: np.ndarray, mean_label: np.ndarray) -> Stack:
        logits = stack.weighted_logits(x)
        bias = stack.arrays["bias"]
        for _ in range(CALIBRATION_STEPS):
            mean_output = activate(logits + bias, stack.kind).mean(axis=0, dtype=np.float64)
            step = self._as_logits(mean_label) - self._as_logits(mean_output)
            bias = (bias + step * (mean_label > 0)).astype(np.float32)
        return Stack({**stack.arrays, "bias": bias}, stack.kind)

    def _as_logits(self, probabilities: np.ndarray) -> np.ndarray:
        """Invert the softmax over classes, or the sigmoid of each separate label."""
        logits = np.log(probabilities.clip(1e-6))
        return logits - np.log((1 - probabilities).clip(1e-6)) if self.target.kind == "multilabel" else logits

    def remove_seasons(self, known: ExampleArrays, factors: np.ndarray) -> tuple[ExampleArrays, dict[str, np.ndarray]]:
        """A yes or no cannot be divided by a factor, so only record the factor to which the model is calibrated."""
        is_latest = known["asked"] >= np.quantile(known["asked"], 0.75, method="lower")
        return known, {_USUAL_SEASON: np.exp(np.log(factors[is_latest]).mean(keepdims=True))}

    def apply_seasons(
        self, model: Arrays, output: np.ndarray, factors: np.ndarray, asks_for_none: np.ndarray
    ) -> np.ndarray:
        """Treat the number of events as negative binomial, and multiply its mean by the factor.

        With mean μ and shape k, the probability of no event is (1 + μ/k)^−k. That is solved for μ/k, which is scaled
        and put back.
        """
        no_event = np.where(asks_for_none, output[:, 1], output[:, 0]).clip(1e-6)
        no_event = (1 + factors / model[_USUAL_SEASON] * (no_event ** (-1 / _RATE_SHAPE) - 1)) ** -_RATE_SHAPE
        yes = np.where(asks_for_none, no_event, 1 - no_event)
        return np.column_stack([1 - yes, yes])

    def baseline_output(self, expected_labels: np.ndarray, order: np.ndarray) -> np.ndarray:
        yes = expected_labels.clip(0.01, 0.99) + _TIE_BREAK * order
        return np.column_stack([1 - yes, yes])

"""The head for numbers."""

from dataclasses import dataclass, replace

import numpy as np

from graphops.matrix.arrays import Array
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.heads.blending import CALIBRATION_STEPS, BlendingHead
from graphops.predict.intervals import INTERVALS, fit_intervals
from graphops.predict.outliers import winsorize_targets
from graphops.predict.predictors import Arrays, Examples
from graphops.predict.stack import Stack, Trial, prefixed

_AMOUNT_SKEW = 1.0  # a non-negative target that is more skewed than this is treated as an amount; a judgement


@dataclass(frozen=True)
class Regressor(BlendingHead):
    """Predicts the expected value of one or several numbers, with a prediction interval for a single number."""

    predicts_amounts = True

    def training_labels(self, known: ExampleArrays, folds: Folds) -> np.ndarray:
        return winsorize_targets(known["labels"], known["keys"], known["asked"], folds.usable_from(known))

    def standardise(self, examples: Examples) -> tuple[Examples, dict[str, np.ndarray]]:
        """Give each target a mean of 0 and a standard deviation of 1, and record its range."""
        y = examples.y
        shift = y.mean(axis=0, dtype=np.float64)
        spread = y.std(axis=0, dtype=np.float64)
        scale = np.where(spread > 0, spread, 1)
        standard = ((y - shift) / scale).astype(np.float32)
        is_amount = y.shape[1] == 1 and y.min() >= 0 and (standard**3).mean() > _AMOUNT_SKEW
        is_amount = is_amount and bool(y[~examples.held].any())
        # `origin` is the standardised value of zero, from which predictors measure a non-negative, skewed amount.
        origin = float(-shift[0] / scale[0]) if is_amount else None
        arrays = {"shift": shift, "scale": scale, "least": y.min(axis=0), "most": y.max(axis=0)}
        return replace(examples, y=standard, origin=origin), arrays

    def trial(self, stack: Stack, x: Array, y: np.ndarray) -> Trial:
        return super().trial(stack, x, (y - stack.arrays["shift"]) / stack.arrays["scale"])

    def fit_intervals(self, tuned: Stack, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        return prefixed(INTERVALS, fit_intervals(tuned(x)[:, 0], y[:, 0])) if self.target.columns == 1 else {}

    def calibrate_mean(self, stack: Stack, x: np.ndarray, mean_label: np.ndarray) -> Stack:
        """Correct a non-negative target by a factor, and any other by a shift."""
        arrays = dict(stack.arrays)
        weights = {f"{name}/weight": arrays[f"{name}/weight"] for name in stack.members}
        if (total := sum(weight[0] for weight in weights.values())) > 1:
            arrays |= {name: weight / total for name, weight in weights.items()}
        standard = Stack(arrays, stack.kind).weighted_logits(x)
        for _ in range(CALIBRATION_STEPS):
            output = standard * arrays["scale"] + arrays["shift"]
            if (arrays["least"] >= 0).all():
                factor = mean_label / output.clip(arrays["least"], arrays["most"]).mean(axis=0).clip(1e-30)
                arrays |= {name: arrays[name] * factor for name in ("scale", "shift")}
            else:
                arrays["shift"] = arrays["shift"] + mean_label - output.mean(axis=0)
        return Stack(arrays, stack.kind)

    def remove_seasons(self, known: ExampleArrays, factors: np.ndarray) -> tuple[ExampleArrays, dict[str, np.ndarray]]:
        """Divide the amounts by their factors. The constant baseline knows no seasons, so it keeps the plain mean."""
        return {**known, "labels": known["labels"] / factors[:, None]}, {"shares": self.mean_label(known["labels"])}

    def apply_seasons(
        self, model: Arrays, output: np.ndarray, factors: np.ndarray, asks_for_none: np.ndarray
    ) -> np.ndarray:
        return output * factors[:, None]

    def baseline_output(self, expected_labels: np.ndarray, order: np.ndarray) -> np.ndarray:
        return expected_labels[:, None]

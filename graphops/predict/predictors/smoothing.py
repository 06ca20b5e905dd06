"""The `smoothing` predictor, which forecasts a number as a weighted average of its own history."""

from dataclasses import dataclass

import numpy as np

from graphops.errors import InputError
from graphops.matrix.arrays import Array, on_host, take_columns, take_rows, to_device_of
from graphops.predict.predictors.base import Arrays, Examples, Fit, Predictor, Role


@dataclass(frozen=True)
class Smoothing(Predictor):
    """A non-negative least-squares fit of a number on its entity's earlier values of that number.

    It complements the other predictors. Trees cannot extrapolate beyond the levels that they were trained on, and ridge
    regression on all features also learns the peculiarities of each past period.
    """

    name = "smoothing"
    order = 3

    def suits(self, examples: Examples) -> bool:
        is_one_number = examples.kind == "real" and examples.columns == 1
        return examples.rows_repeat and is_one_number and len(examples.having(Role.AROUND)) > 0

    def fit(self, examples: Examples, iterations: int | None = None) -> Fit:
        if not self.suits(examples):
            raise InputError("predict.model: smoothing needs timed questions about one number, with earlier values")
        used = examples.having(Role.AROUND)
        held = examples.held
        x = on_host(take_columns(examples.x, used))[~held]
        y = examples.y[~held, 0]
        shares, bias = _non_negative_fit(x, y, np.ones(len(y)))
        if examples.origin is not None:  # an amount's variance grows with it, and the largest must not decide alone
            amounts = (x @ shares + bias - examples.origin).clip(0)
            mean_amount = -examples.origin
            shares, bias = _non_negative_fit(x, y, 1 / (amounts + mean_amount))
        arrays = {"used": used, "shares": shares[:, None].astype(np.float32), "bias": np.array([bias], np.float32)}
        return Fit(arrays, on_host(self.logits(arrays, take_rows(examples.x, held))))

    def logits(self, fitted: Arrays, x: Array) -> Array:
        return take_columns(x, fitted["used"]) @ to_device_of(fitted["shares"], x) + to_device_of(fitted["bias"], x)


def _non_negative_fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the non-negative coefficients and the free intercept of a weighted least-squares fit."""
    from scipy.optimize import nnls

    x_mean = np.average(x, axis=0, weights=weights)
    y_mean = np.average(y, weights=weights)
    roots = np.sqrt(weights, dtype=np.float64)
    shares, _ = nnls((x - x_mean) * roots[:, None], (y - y_mean) * roots, maxiter=100 * x.shape[1])
    return shares, float(y_mean - x_mean @ shares)

"""The `linear` predictor."""

from dataclasses import dataclass, replace

import numpy as np

from graphops.hashing import generator
from graphops.matrix.arrays import Array, all_on_host, to_device_of
from graphops.predict.predictors.base import Arrays, Examples, Fit, Predictor, Role, scaled_columns
from graphops.scoring.calibration import Blend, fit_blend, labels_as_matrix, prior_logits
from graphops.scoring.ridge import MAX_COLUMNS, Ridge

_FEW_LABELS = 1500  # below this, scalings that favour the embedding are also tried; a judgement
# The norm of each block of features, which sets how much the ridge penalty shrinks it. The values are judgements.
_ALL_FEATURES = {Role.EMBEDDING: 1.0, Role.OWN: 1.0, Role.AROUND: 0.7}
_MOSTLY_EMBEDDING = {Role.EMBEDDING: 1.0, Role.OWN: 0.4, Role.AROUND: 0.4}


@dataclass(frozen=True)
class Linear(Predictor):
    """Ridge regression, whose penalty and calibration are chosen by leave-one-out cross-validation.

    With few labels, extra features can add more variance than signal, so the embedding alone is tried too.
    """

    name = "linear"
    order = 0

    def fit(self, examples: Examples, iterations: int | None = None) -> Fit:
        if examples.rows_repeat and (held := examples.held).any():
            without_held = self.fit(replace(examples, x=examples.x[~held], y=examples.y[~held], held=held[~held]))
            return Fit(without_held.arrays, self.logits(without_held.arrays, examples.x[held]))
        variants = [examples]
        if examples.can_memorise:
            variants = [examples.without(Role.LABELS), examples.without(Role.EMBEDDING)]
        scalings = [view.scaling(_ALL_FEATURES) for view in variants]
        if len(examples.y) < _FEW_LABELS and len(examples.having(Role.EMBEDDING)):
            embedding_only = examples.scaling({Role.EMBEDDING: 1.0}, with_copies=True)
            scalings = [embedding_only, variants[0].scaling(_MOSTLY_EMBEDDING), *scalings]
        y = labels_as_matrix(examples.y, examples.columns)
        fits = (_ridge(examples, y, scaling) for scaling in scalings)
        left_out, matrix, bias = min(fits, key=lambda found: np.square(found[0] - y).sum(dtype=np.float64))
        if examples.kind != "real":
            # Subtract the other rows' mean label, which is biased against each row's own class.
            mean = y.mean(axis=0)
            left_out -= (len(y) * mean - y).astype(np.float32) / (len(y) - 1)
            # Turn the ridge outputs into logits, with a slope and a shift that have wide priors (Platt scaling).
            prior = Blend(np.array([4.0]), prior_logits(examples.y, examples.kind, examples.columns))
            (slope,), shift = fit_blend(left_out[None], examples.y, examples.kind, prior, (20.0, 2.0))
            left_out = slope * left_out + shift
            matrix = slope * matrix
            bias = slope * (bias - mean) + shift
        return Fit({"matrix": matrix.astype(np.float32), "bias": bias.astype(np.float32)}, left_out[examples.held])

    def logits(self, fitted: Arrays, x: Array) -> Array:
        return x @ to_device_of(fitted["matrix"], x) + to_device_of(fitted["bias"], x)


def _ridge(examples: Examples, y: np.ndarray, scaling: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """Fit a ridge regression. Return its leave-one-out predictions, and its matrix and bias for unscaled rows."""
    used, mean, factors = scaling
    x = scaled_columns(examples.x, used, mean, factors)
    projection = None
    if min(x.shape) > 2 * MAX_COLUMNS:
        projection = generator(examples.seed, "ridge").standard_normal((len(used), MAX_COLUMNS), np.float32)
        x = x @ to_device_of(projection, x)
    ridge = Ridge(x, y)
    left_out, coefficients, intercept = all_on_host([ridge.left_out(), ridge.coefficients(), ridge.intercept])
    matrix = np.zeros((len(examples.roles), y.shape[1]))
    if len(used):
        matrix[used] = factors[:, None] * (coefficients if projection is None else projection @ coefficients)
    return left_out, matrix, intercept - mean @ matrix[used]

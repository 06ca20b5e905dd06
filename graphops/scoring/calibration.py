"""Blending models' logits into calibrated probabilities, and measuring calibration."""

from typing import NamedTuple

import numpy as np

from graphops.graph import TargetKind
from graphops.matrix.arrays import Array, is_on_host, namespace
from graphops.scoring.estimate import Measured

_BINS = 10  # in a reliability diagram; the customary number
# A class gets a threshold of its own if it has at least the first number of rows, is rarer than the second share (less
# with more classes), and is predicted under the third share as often as it occurs. All three are judgements.
_MIN_CLASS_ROWS = 5
_RARE_SHARE = 0.2
_UNDERPREDICTED_RATIO = 0.25
_FEW_CLASSES = 8  # Below this, NumPy adds up a row in the same order whatever its layout.
_MAX_BLEND_VALUES = 1 << 21  # limits rows × columns when fitting a blend, to bound its time; a judgement


def labels_as_matrix(y: np.ndarray, columns: int) -> np.ndarray:
    """Return class codes one-hot encoded, and any other targets unchanged."""
    return y[:, None] == np.arange(columns) if y.ndim == 1 else y


def prior_logits(y: np.ndarray, kind: TargetKind, columns: int) -> np.ndarray:
    """Return the output of a constant model: the logits of the smoothed label frequencies, or the targets' mean."""
    if kind == "real":
        return y.mean(axis=0, dtype=np.float64)
    counts = np.bincount(y.astype(int), minlength=columns) if kind == "classes" else y.sum(axis=0, dtype=np.float64)
    return np.log(counts + 0.5) - np.log((len(y) if kind == "classes" else len(y) - counts) + 0.5)


def activate(logits: Array, kind: TargetKind) -> Array:
    """Turn logits into probabilities, by softmax for classes or sigmoid for multi-label. Real targets pass through."""
    xp = namespace(logits)
    if kind == "classes":
        if is_on_host(logits) and logits.shape[1] < _FEW_CLASSES:
            logits = np.asfortranarray(logits)  # NumPy is ten times slower at reducing many short rows.
        shares = xp.exp(logits - xp.amax(logits, axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)
    return 1 / (1 + xp.exp(-logits.clip(-60, 60))) if kind == "multilabel" else logits


def losses(output: np.ndarray, y: np.ndarray, kind: TargetKind) -> np.ndarray:
    """Return each row's loss: the log loss of predicted probabilities, or half the squared error of values."""
    if kind == "classes":
        return -np.log(output[np.arange(len(y)), y].clip(1e-12))
    if kind == "multilabel":
        return -np.log(np.where(y > 0, output, 1 - output).clip(1e-12)).sum(axis=1)
    return np.square(output - y).sum(axis=1) / 2


class Blend(NamedTuple):
    """A linear combination of several models' logits: Σ_m weights_m·logits_m + bias."""

    weights: np.ndarray
    bias: np.ndarray


def fit_blend(
    logits: np.ndarray, y: np.ndarray, kind: TargetKind, expected: Blend, spreads: tuple[float, float]
) -> Blend:
    """Fit a blend with non-negative weights to out-of-fold `logits`, of shape (models, rows, columns).

    This is a maximum a posteriori fit. The weights and the bias have normal priors centred on `expected`, with the two
    standard deviations in `spreads`, so that a few rows cannot move them far.
    """
    from scipy.optimize import minimize

    models, _, columns = logits.shape
    rows = slice(max(_MAX_BLEND_VALUES // columns, 1000))
    by_column = np.ascontiguousarray(logits[:, rows].transpose(0, 2, 1), np.float64)  # Long rows reduce faster.
    y = y[rows]
    truth = np.asfortranarray(labels_as_matrix(y, columns))
    start = np.concatenate(expected)
    precisions = np.repeat(np.array(spreads) ** -2.0, [models, columns])

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        output = activate(np.tensordot(values[:models], by_column, 1).T + values[models:], kind)
        errors = output - truth
        from_prior = values - start
        gradient = np.append(np.tensordot(by_column, errors.T, 2), errors.sum(axis=0)) + precisions * from_prior
        return (losses(output, y, kind).sum() + precisions @ from_prior**2 / 2) / len(y), gradient / len(y)

    bounds = [(0, None)] * models + [(None, None)] * columns
    optimum = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 80}).x
    return Blend(optimum[:models], optimum[models:])


class Reliability(NamedTuple):
    """A reliability diagram: each bin's mean predicted probability, observed frequency, and share of the rows."""

    stated: np.ndarray
    observed: np.ndarray
    shares: np.ndarray


def probabilities_and_outcomes(output: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's predicted probability for one class, and whether the row is of that class.

    With two classes, the rarer class is used for every row. With more, each row's own predicted class is used.
    """
    chosen = np.full(len(y), int(y.mean() <= 0.5)) if output.shape[1] == 2 else output.argmax(axis=1)
    return output[np.arange(len(y)), chosen], y == chosen


def reliability(stated: np.ndarray, true: np.ndarray) -> Reliability:
    """Group predicted probabilities and their outcomes into bins of about equal size."""
    edges = np.unique(np.quantile(stated, np.arange(1, _BINS) / _BINS))
    bins = np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]
    counts = np.bincount(bins)
    return Reliability(np.bincount(bins, stated) / counts, np.bincount(bins, true) / counts, counts / len(stated))


def calibration_error(output: np.ndarray, y: np.ndarray) -> Measured:
    """Return the expected calibration error (ECE). Sampling noise alone makes it positive when rows are few."""
    stated, true = probabilities_and_outcomes(output, y)
    diagram = reliability(stated, true)
    return Measured.of(float(diagram.shares @ np.abs(diagram.stated - diagram.observed)), stated - true)


def thresholds_for_rare(output: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return, for each class, the probability above which it is predicted even if another class is likelier.

    A rare class can be ranked well and still never be the likeliest. It then gets the threshold with the best F1,
    provided that this finds clearly more of its rows than chance would. Every other class gets infinity.
    """
    thresholds = np.full(output.shape[1], np.inf, np.float32)
    predicted = output.argmax(axis=1)
    for code, count in enumerate(np.bincount(y, minlength=output.shape[1])):
        if (
            _MIN_CLASS_ROWS <= count < _RARE_SHARE * len(y) / (output.shape[1] - 1) ** 0.5
            and (predicted == code).sum() < _UNDERPREDICTED_RATIO * count
        ):
            # Try each cut of the ranking. F1 is 2 · hits / (taken + count).
            order = np.argsort(-output[:, code], kind="stable")[: 3 * count]
            hits = np.cumsum(y[order] == code)
            taken = np.arange(1, len(order) + 1)
            best = int((hits / (taken + count)).argmax())
            hits_by_chance = taken[best] * count / len(y)
            # Require twice the hits of a random ranking, and three of their Poisson standard deviations on top.
            if hits[best] > 2 * hits_by_chance + 3 * hits_by_chance**0.5 + 1:
                thresholds[code] = output[order[best], code]
    return thresholds

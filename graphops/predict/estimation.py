"""Estimating a predictor's score on nodes whose labels are not known yet.

Calibrated probabilities say how often the predictions will be right, so they imply a score. They are first
recalibrated on labelled nodes of the same degree, since a model is seldom equally well calibrated for a new node and
for a hub. The estimate follows a change in the mix of nodes. It cannot see a change in what the labels mean.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from graphops.graph import TargetKind
from graphops.hashing import generator
from graphops.scoring.edges import auc
from graphops.scoring.estimate import Estimate

_DEGREE_KNOTS = np.log1p([0, 1, 2, 4, 8, 16, 32, 128])  # The correction is piecewise linear in log(1 + degree).
# The prior standard deviation of each correction to the log odds. It is a judgement, and matters only with few labels.
_PRIOR_DEVIATION = 0.3
_NEWTON_STEPS = 12
_SIMULATIONS = 200
_MOST_VALUES = 1 << 16  # With several labels for each node, this many probabilities are used.
_ERROR_NEIGHBOURS = 50  # A numeric prediction borrows its error from one of this many similar labelled nodes.


class Predicted(NamedTuple):
    """The predictor's output for some nodes, with their degrees."""

    output: np.ndarray
    degrees: np.ndarray

    def first(self, count: int) -> "Predicted":
        return Predicted(self.output[:count], self.degrees[:count])


def estimate_score(kind: TargetKind, labelled: Predicted, labels: np.ndarray, asked: Predicted) -> Estimate:
    """Return the main score to expect for the `asked` nodes, which are those whose labels are not known.

    `labelled` holds predictions for nodes whose `labels` their model did not see. The score is the mean over
    simulated labels, and its standard error covers both their randomness and the doubt about the calibration.
    """
    random = generator(0, "estimate")
    if kind == "real":
        if len(labels) < _ERROR_NEIGHBOURS:
            return Estimate.undefined("too few nodes are labelled to estimate the errors")
        simulate = _numeric_simulator(labelled, labels, asked, random)
    else:
        simulate = _class_simulator(kind, labelled, labels, asked, random)
    scores = np.array([simulate() for _ in range(_SIMULATIONS)], float)
    scores = scores[np.isfinite(scores)]
    if len(scores) < _SIMULATIONS // 2:
        return Estimate.undefined("too few nodes are left to score")
    return Estimate(float(scores.mean()), float(scores.std()))


def _class_simulator(
    kind: TargetKind, labelled: Predicted, labels: np.ndarray, asked: Predicted, random: np.random.Generator
) -> Callable[[], float | None]:
    """Return a function that draws labels, and returns micro-F1, ROC AUC or accuracy on them."""
    columns = asked.output.shape[1]
    if kind == "multilabel":
        rows = max(_MOST_VALUES // columns, 100)
        labelled = labelled.first(rows)
        asked = asked.first(rows)
        labelled_probabilities = labelled.output.ravel()
        came_true = labels[:rows].ravel() > 0
        probabilities = asked.output.ravel()
    elif columns == 2:
        labelled_probabilities = labelled.output[:, 1]
        came_true = labels == 1
        probabilities = asked.output[:, 1]
    else:
        labelled_probabilities = labelled.output.max(axis=1)
        came_true = labelled.output.argmax(axis=1) == labels
        probabilities = asked.output.max(axis=1)
    repeats = columns if kind == "multilabel" else 1
    weights, covariance = _fit_recalibration(labelled_probabilities, labelled.degrees.repeat(repeats), came_true)
    log_odds, design = _recalibration_inputs(probabilities, asked.degrees.repeat(repeats))
    cholesky_factor = np.linalg.cholesky(covariance)

    def simulate() -> float | None:
        drawn_weights = weights + cholesky_factor @ random.standard_normal(len(weights))
        is_true = random.random(len(probabilities)) < expit(log_odds + design @ drawn_weights)
        if kind == "multilabel":
            is_predicted = probabilities > 0.5
            return 2 * (is_true & is_predicted).sum() / max(is_true.sum() + is_predicted.sum(), 1)
        return auc(probabilities[is_true], probabilities[~is_true]).estimate.value if columns == 2 else is_true.mean()

    return simulate


def _recalibration_inputs(probabilities: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds, and the columns of a correction to their intercept and slope: overall and by degree."""
    log_odds = logit(probabilities.astype(np.float64).clip(1e-4, 1 - 1e-4))
    by_degree = [np.interp(np.log1p(degrees), _DEGREE_KNOTS, peak) for peak in np.eye(len(_DEGREE_KNOTS))]
    intercepts = np.column_stack([np.ones(len(degrees)), *by_degree])
    return log_odds, np.hstack([intercepts, intercepts * log_odds[:, None] / 2])


def _fit_recalibration(
    probabilities: np.ndarray, degrees: np.ndarray, came_true: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the correction by Bayesian logistic regression, and return its weights and their covariance."""
    log_odds, design = _recalibration_inputs(probabilities, degrees)
    prior = np.eye(design.shape[1]) / _PRIOR_DEVIATION**2
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        fitted = expit(log_odds + design @ weights)
        covariance = np.linalg.inv(design.T @ (design * (fitted * (1 - fitted))[:, None]) + prior)
        step = covariance @ (design.T @ (came_true - fitted) - prior @ weights)
        weights += step / max(np.abs(step).max(), 1)  # A full step can overshoot where the model is far off.
    return weights, covariance


def _numeric_simulator(
    labelled: Predicted, labels: np.ndarray, asked: Predicted, random: np.random.Generator
) -> Callable[[], float | None]:
    """Return a function that gives each prediction the error of a similar labelled node, and returns the R²."""
    from scipy.spatial import KDTree

    asked = asked.first(max(_MOST_VALUES // asked.output.shape[1], 100))
    labelled_points, asked_points = (
        np.column_stack([each.output.mean(axis=1), np.log1p(each.degrees)]) for each in (labelled, asked)
    )
    scale = labelled_points.std(axis=0).clip(1e-12)
    jitter = 1e-6 * random.standard_normal(labelled_points.shape)  # Equal nodes must not all borrow from the same few.
    asked_points = asked_points / scale + 1e-6 * random.standard_normal(asked_points.shape)
    similar = KDTree(labelled_points / scale + jitter).query(asked_points, _ERROR_NEIGHBOURS)[1]
    errors = labels - labelled.output

    def simulate() -> float | None:
        # Drawing the labelled nodes' weights anew carries their own sampling error into the estimate.
        weights = random.exponential(size=len(errors))
        error_sources = similar[np.arange(len(similar)), random.integers(_ERROR_NEIGHBOURS, size=len(similar))]
        simulated = asked.output + errors[error_sources]
        variance = weights[error_sources] @ ((simulated - simulated.mean(axis=0)) ** 2).sum(axis=1)
        return 1 - weights[error_sources] @ (errors[error_sources] ** 2).sum(axis=1) / variance if variance else None

    return simulate

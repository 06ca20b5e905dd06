"""Evaluation metrics for classification and regression, with standard errors and chance levels.

A model's `output` has one column for each class or target. It holds logits or other scores, or predicted values.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphops.graph import TargetKind
from graphops.scoring.edges import auc
from graphops.scoring.estimate import GROUPS, Estimate, Measured, pool

_ONE_CLASS = "the test nodes have one class"


def grade(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> Measured:
    """Return accuracy for classes, micro-F1 for multi-label targets, and R² for real ones."""
    if kind == "classes":
        is_correct = (output.argmax(axis=1) == y).astype(np.float64)
        majority_share = np.bincount(y).max() / len(y)
        score = Measured.of(is_correct.mean(), is_correct).of_trials(len(y))
        return replace(score, chance=_binomial_estimate(majority_share, len(y)), measure="accuracy")
    if kind == "multilabel":
        numerators = 2.0 * ((output > 0) & (y > 0)).sum(axis=1)
        denominators = (output > 0).sum(axis=1) + (y > 0).sum(axis=1)
        # The chance level is the F1 of the same predictions, given to the nodes at random.
        shuffled_f1 = 2 * len(y) * (output > 0).mean(axis=0) @ (y > 0).mean(axis=0) / max(denominators.sum(), 1)
        chance = _binomial_estimate(shuffled_f1, int((y > 0).sum()))
    else:
        denominators = ((y - y.mean(axis=0)) ** 2).sum(axis=1, dtype=np.float64)
        numerators = denominators - ((y - output) ** 2).sum(axis=1, dtype=np.float64)
        chance = Estimate(0.0, 2 / len(y))
    if not denominators.any():
        return Measured.undefined("the test nodes' targets do not vary")
    ratio = numerators.sum() / denominators.sum()
    score = replace(Measured.of(ratio, (numerators - ratio * denominators) / denominators.mean()), chance=chance)
    return replace(score, measure="R²") if kind == "real" else replace(score.of_trials(len(y)), measure="micro-F1")


def _binomial_estimate(share: float, trials: int) -> Estimate:
    """Return a proportion with its binomial standard error."""
    return Estimate(float(share), float(np.sqrt(share * (1 - share) / max(trials, 1))))


class ClassGrades(NamedTuple):
    """Classification metrics that give rare classes as much weight as common ones."""

    roc_auc: Measured
    average_precision: Measured
    macro_f1: Measured


def grade_classes(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> ClassGrades:
    """Return metrics averaged over the classes in `y`. With two classes, the rarer one is the positive class."""
    truth = _one_hot(y, output.shape[1]) if kind == "classes" else y > 0
    predicted = _one_hot(output.argmax(axis=1), output.shape[1]) if kind == "classes" else output > 0
    f1 = _jackknife(lambda rows: _macro_f1(truth[rows], predicted[rows]), len(y))
    if kind == "classes" and output.shape[1] > 2:
        output = output - np.logaddexp.reduce(output, axis=1, keepdims=True)  # log-softmax, to compare across rows
    columns = np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))
    if not len(columns):
        return ClassGrades(Measured.undefined(_ONE_CLASS), Measured.undefined(_ONE_CLASS), f1)
    if kind == "classes" and output.shape[1] == 2:
        columns = np.array([int(truth[:, 1].mean() <= 0.5)])
        output = output - output[:, ::-1]
    aucs = [auc(output[truth[:, column], column], output[~truth[:, column], column]) for column in columns]
    precisions = [_average_precision(output[:, column], truth[:, column]) for column in columns]
    minority_rows = int(np.minimum(truth[:, columns].sum(axis=0), (~truth[:, columns]).sum(axis=0)).sum())
    mean_auc = aucs[0] if len(aucs) == 1 else _mean(aucs).of_trials(minority_rows)
    precision = replace(_mean(precisions).of_trials(minority_rows), chance=_chance_average_precision(truth[:, columns]))
    return ClassGrades(mean_auc, precision, f1.of_trials(len(y)))


def grade_ranking(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> Measured:
    """Score outputs that have no calibrated decision threshold, such as those of ridge regression.

    Two classes get ROC AUC. Multi-label targets get the micro-F1 of each row's top labels, taking as many as it truly
    has. Other targets are scored by `grade`.
    """
    if kind == "classes" and output.shape[1] == 2:
        margins = output[:, 1] - output[:, 0]
        if y.min() == y.max():
            return Measured.undefined(_ONE_CLASS)
        return replace(auc(margins[y == 1], margins[y == 0]), measure="ROC AUC")
    if kind != "multilabel":
        return grade(kind, output, y)
    score = grade(kind, _top_labels(output, y), y)
    by_frequency = grade(kind, _top_labels(np.broadcast_to(y.mean(axis=0), y.shape), y), y).estimate
    return replace(score, chance=_binomial_estimate(by_frequency.value or 0, int((y > 0).sum())))


def _top_labels(output: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return scores that are positive for each row's top k labels, where k is its true number of labels."""
    return (y > 0).sum(axis=1, keepdims=True) - np.argsort(np.argsort(-output, axis=1), axis=1)


def _chance_average_precision(truth: np.ndarray) -> Estimate:
    """Return the mean and spread of the average precision of a random ranking.

    The mean exceeds the base rate, as each positive counts itself. One positive at the top adds 1 / positives.
    """
    rows = len(truth)
    positives = truth.sum(axis=0)
    from_itself = (1 / np.arange(1, rows + 1)).mean()
    means = from_itself + (positives - 1) / (rows - 1) * (1 - from_itself)
    spreads = np.sqrt(means * (1 - means) / positives) + 0.5 / positives
    return Estimate(float(means.mean()), float(np.linalg.norm(spreads) / len(spreads)))


def _one_hot(classes: np.ndarray, columns: int) -> np.ndarray:
    return classes[:, None] == np.arange(columns)


def _macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    sizes = truth.sum(axis=0) + predicted.sum(axis=0)
    return float((2 * (truth & predicted).sum(axis=0)[sizes > 0] / sizes[sizes > 0]).mean()) if sizes.any() else 0.0


def _average_precision(scores: np.ndarray, truth: np.ndarray) -> Measured:
    """Return the average precision of ranking the rows by `scores`, with a jackknife standard error."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))  # equal scores share one threshold

    def among(rows: np.ndarray) -> float:
        hits = np.cumsum((truth & rows)[order])[ends]
        taken = np.cumsum(rows[order])[ends]
        return float(np.diff(hits, prepend=0) @ (hits / np.maximum(taken, 1)) / max(hits[-1], 1))

    return _jackknife(among, len(scores))


def _jackknife(measure: Callable[[np.ndarray], float], rows: int) -> Measured:
    """Estimate a metric's error by a grouped jackknife. `measure` takes a mask of the rows to use.

    The groups are those of `summarise`, so the result can be paired with any other.
    """
    groups = np.arange(rows) % GROUPS
    filled = min(GROUPS, rows)
    without = np.array([measure(groups != group) for group in range(filled)])
    summaries = np.zeros((1, 1 + GROUPS))
    summaries[0, 0] = measure(np.ones(rows, bool))
    summaries[0, 1 : 1 + filled] = (without.mean() - without) * np.sqrt((filled - 1) / filled)
    return Measured(pool(summaries), summaries)


def _mean(measured: list[Measured]) -> Measured:
    summaries = np.mean([each.summaries for each in measured if each.summaries is not None], axis=0)
    return Measured(pool(summaries), summaries)

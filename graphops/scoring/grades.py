"""Grades of a model's outputs against known targets. Outputs are scores for each column, the higher the likelier."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphops.graph import TargetKind
from graphops.scoring.edges import auc
from graphops.scoring.estimate import GROUPS, Estimate, Measured, pool

_ONE_CLASS = "the test nodes have one class"


def grade(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> Measured:
    """Accuracy for classes, micro-F1 for multi-label targets and R² for real ones."""
    if kind == "classes":
        right, commonest = (output.argmax(axis=1) == y).astype(np.float64), np.bincount(y).max() / len(y)
        found = Measured.of(right.mean(), right).of_trials(len(y))
        return replace(found, chance=_by_luck(commonest, len(y)), measure="accuracy")
    if kind == "multilabel":
        top, bottom = 2.0 * ((output > 0) & (y > 0)).sum(axis=1), (output > 0).sum(axis=1) + (y > 0).sum(axis=1)
        # As many labels for each node, drawn as the model's own are, but with no regard to the node.
        blind = 2 * len(y) * (output > 0).mean(axis=0) @ (y > 0).mean(axis=0) / max(bottom.sum(), 1)
        chance = _by_luck(blind, int((y > 0).sum()))
    else:
        bottom = ((y - y.mean(axis=0)) ** 2).sum(axis=1, dtype=np.float64)
        top, chance = bottom - ((y - output) ** 2).sum(axis=1, dtype=np.float64), Estimate(0.0, 2 / len(y))
    if not bottom.any():
        return Measured.undefined("the test nodes' targets do not vary")
    ratio = top.sum() / bottom.sum()
    found = replace(Measured.of(ratio, (top - ratio * bottom) / bottom.mean()), chance=chance)
    return replace(found, measure="R²") if kind == "real" else replace(found.of_trials(len(y)), measure="micro-F1")


def _by_luck(share: float, trials: int) -> Estimate:
    return Estimate(float(share), float(np.sqrt(share * (1 - share) / max(trials, 1))))


class ClassGrades(NamedTuple):
    roc_auc: Measured
    average_precision: Measured
    macro_f1: Measured


def grade_classes(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> ClassGrades:
    """Means over the classes that the test nodes have. Of two classes, the rarer is the positive one."""
    truth = _one_hot(y, output.shape[1]) if kind == "classes" else y > 0
    chosen = _one_hot(output.argmax(axis=1), output.shape[1]) if kind == "classes" else output > 0
    f1 = _jackknife(lambda rows: _macro_f1(truth[rows], chosen[rows]), len(y))
    if kind == "classes" and output.shape[1] > 2:
        output = output - np.logaddexp.reduce(output, axis=1, keepdims=True)  # logits compare only within a row
    columns = np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))
    if not len(columns):
        return ClassGrades(Measured.undefined(_ONE_CLASS), Measured.undefined(_ONE_CLASS), f1)
    if kind == "classes" and output.shape[1] == 2:
        columns = np.array([int(truth[:, 1].mean() <= 0.5)])
        output = output - output[:, ::-1]
    aucs = [auc(output[truth[:, column], column], output[~truth[:, column], column]) for column in columns]
    precisions = [_average_precision(output[:, column], truth[:, column]) for column in columns]
    rarest = int(np.minimum(truth[:, columns].sum(axis=0), (~truth[:, columns]).sum(axis=0)).sum())
    mean_auc = aucs[0] if len(aucs) == 1 else _mean(aucs).of_trials(rarest)
    precision = replace(_mean(precisions).of_trials(rarest), chance=_blind_precision(truth[:, columns]))
    return ClassGrades(mean_auc, precision, f1.of_trials(len(y)))


def grade_ranking(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> Measured:
    """For outputs that have no threshold: ROC AUC for two classes, and for several labels each node's top ones."""
    if kind == "classes" and output.shape[1] == 2:
        margins = output[:, 1] - output[:, 0]
        if y.min() == y.max():
            return Measured.undefined(_ONE_CLASS)
        return replace(auc(margins[y == 1], margins[y == 0]), measure="ROC AUC")
    if kind != "multilabel":
        return grade(kind, output, y)
    found = grade(kind, _top_labels(output, y), y)
    commonest = grade(kind, _top_labels(np.broadcast_to(y.mean(axis=0), y.shape), y), y).estimate
    return replace(found, chance=_by_luck(commonest.value or 0, int((y > 0).sum())))


def _top_labels(output: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Positive for as many labels as the node has."""
    return (y > 0).sum(axis=1, keepdims=True) - np.argsort(np.argsort(-output, axis=1), axis=1)


def _blind_precision(truth: np.ndarray) -> Estimate:
    """The mean over random orders, which exceeds the class's share. One lucky row at the top adds 1 / positives."""
    rows, positives = len(truth), truth.sum(axis=0)
    from_itself = (1 / np.arange(1, rows + 1)).mean()
    means = from_itself + (positives - 1) / (rows - 1) * (1 - from_itself)
    spreads = np.sqrt(means * (1 - means) / positives) + 0.5 / positives
    return Estimate(float(means.mean()), float(np.linalg.norm(spreads) / len(spreads)))


def _one_hot(classes: np.ndarray, columns: int) -> np.ndarray:
    return classes[:, None] == np.arange(columns)


def _macro_f1(truth: np.ndarray, chosen: np.ndarray) -> float:
    sizes = truth.sum(axis=0) + chosen.sum(axis=0)
    return float((2 * (truth & chosen).sum(axis=0)[sizes > 0] / sizes[sizes > 0]).mean()) if sizes.any() else 0.0


def _average_precision(scores: np.ndarray, truth: np.ndarray) -> Measured:
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))  # equal scores share one threshold

    def among(rows: np.ndarray) -> float:
        hits, taken = np.cumsum((truth & rows)[order])[ends], np.cumsum(rows[order])[ends]
        return float(np.diff(hits, prepend=0) @ (hits / np.maximum(taken, 1)) / max(hits[-1], 1))

    return _jackknife(among, len(scores))


def _jackknife(measure: Callable[[np.ndarray], float], rows: int) -> Measured:
    """Leaves out each of the fixed groups of rows in turn, so that its summaries pair like any others."""
    groups, filled = np.arange(rows) % GROUPS, min(GROUPS, rows)
    without = np.array([measure(groups != group) for group in range(filled)])
    summaries = np.zeros((1, 1 + GROUPS))
    summaries[0, 0] = measure(np.ones(rows, bool))
    summaries[0, 1 : 1 + filled] = (without.mean() - without) * np.sqrt((filled - 1) / filled)
    return Measured(pool(summaries), summaries)


def _mean(measured: list[Measured]) -> Measured:
    summaries = np.mean([each.summaries for each in measured if each.summaries is not None], axis=0)
    return Measured(pool(summaries), summaries)

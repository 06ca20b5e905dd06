"""Fitting the classifier of pairs, and measuring it beside a baseline on examples that it did not see.

The negatives are not all uniform, since few uniform pairs of a large graph have a neighbour in common, and the model
could not rank those that do. Each example therefore has an *offset*: the log of how much likelier the sampler is to
draw it than a uniform draw is. A score is the classifier's logit plus that offset, which is the "log Q correction". It
estimates the log of how much likelier the pair is to be linked than a uniformly drawn one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from graphops.graph import blocks
from graphops.io.labels import Target
from graphops.pairs.block import Features, stack_features
from graphops.predict.assessment import Assessment, Grades
from graphops.predict.heads import Classifier
from graphops.predict.predictors.base import Arrays, Examples, Role
from graphops.predict.predictors.mlp import Mlp
from graphops.predict.predictors.trees import Trees, booster_of
from graphops.predict.reasons import Importance
from graphops.predict.stack import Stack, add_arrays
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.scoring.estimate import Z95, Measured, paired_difference
from graphops.scoring.grades import grade_classes

MIN_POSITIVES = 40  # with fewer edges to learn from, no model is fitted; a judgement
HELD_SHARE = 1 / 6  # the share of examples held out for early stopping and for testing; a judgement
_MIN_TESTED = 10  # with fewer held-out edges, no score is stated; a judgement
# A ROC AUC counts as chance up to this value plus this many standard errors. The value is over 0.5 because even in a
# random log a pair hardly ever repeats, which a model can learn.
_CHANCE_AUC = 0.52
_CHANCE_STDERRS = 3.0
_MIN_LOSS_GAIN = 0.01  # the dropped parts together may raise the held-out log loss by this share; a judgement
_MLP_ROWS = 4096  # keeps the MLP's hidden layer in the CPU's cache
_SCALED_ROWS = 10_000  # about the most rows from which the columns' units are taken
_IS_EDGE = Target("classes", 2)

# The kinds of example: a true edge, a uniformly drawn negative, and a negative that is drawn to resemble an edge.
POSITIVE = 0
UNIFORM = 1
HARD = 2


class PairExamples(NamedTuple):
    """Training examples, one in each row: true edges that are missing from their snapshot, and sampled negatives."""

    x: np.ndarray
    kinds: np.ndarray  # POSITIVE, UNIFORM or HARD
    offsets: np.ndarray
    baseline: np.ndarray  # the score of the heuristic that the model is compared with
    is_fallback: np.ndarray  # whether an end had no edge to describe it
    order: np.ndarray  # the examples with the highest values are held out; equal values stay together


class ExamplesSummary(TypedDict):
    """The summary of a unit that wrote examples."""

    features: list[tuple[str, str]]
    positives: int


def write_examples(writer: BundleWriter, features: Features, examples: PairExamples) -> ExamplesSummary:
    add_arrays(writer, examples._asdict())
    return ExamplesSummary(features=list(features), positives=int((examples.kinds == POSITIVE).sum()))


class FittedPairModel(TypedDict):
    """The summary of a fitted model."""

    dropped: list[str]  # the parts of the block that it does not read
    assessment: Assessment


@dataclass(frozen=True)
class PairModel:
    """A fitted classifier. Without one, a pair's score is its offset, which grows with the usual heuristics."""

    ref: BundleRef | None = None

    def scores(self, features: Features, offsets: np.ndarray) -> np.ndarray:
        if self.ref is None:
            return offsets
        arrays = Bundle(self.ref, cache=True).arrays()
        return _log_odds(Stack(arrays, _IS_EDGE.kind), _compressed(stack_features(features), arrays)) + offsets


def _log_odds(stack: Stack, x: np.ndarray) -> np.ndarray:
    """Return the classifier's log odds that each pair is an edge.

    The rounding of a matrix product depends on a row's position in its batch. The MLP therefore runs in float64, so
    that a pair's float32 score does not depend on the other pairs.
    """
    logits = np.tile(stack.arrays["bias"].astype(np.float64), (len(x), 1))
    for name in stack.used:
        weight = float(stack.arrays[f"{name}/weight"][0])
        dtype, rows_at_once = (np.float64, _MLP_ROWS) if name == Mlp.name else (np.float32, len(x))
        for rows in blocks(0, len(x), rows_at_once):
            logits[rows] += weight * stack.member_logits(name, x[rows].astype(dtype, copy=False))
    return (logits[:, 1] - logits[:, 0]).astype(np.float32)


def _fit_compression(x: np.ndarray) -> dict[str, np.ndarray]:
    """Fit each column's unit for `_compressed`, and the value that replaces NaN in it.

    The unit is the lower quartile of the nonzero magnitudes. NaN is the time since an event that never happened, so it
    is replaced by a value well above the largest.
    """
    sizes = np.abs(np.nan_to_num(x[:: max(len(x) // _SCALED_ROWS, 1)])).T
    units = [np.quantile(each[each > 0], 0.25) if each.any() else 1 for each in sizes]
    return {"units": np.maximum(units, 1e-3 * sizes.mean(axis=1)).astype(np.float32), "missing": 4 * sizes.max(axis=1)}


def _compressed(x: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Put counts and times on a logarithmic scale for the MLP. A model of trees alone has no units, and skips this."""
    if "units" not in arrays:
        return x
    return np.arcsinh(np.where(np.isnan(x), arrays["missing"], x) / arrays["units"])


class _Tuned(NamedTuple):
    """A model of the examples that are not held out, with its logits and its log loss on those that are."""

    examples: Examples
    stack: Stack
    log_odds: np.ndarray
    loss: float


def fit_model(
    writer: BundleWriter,
    *,
    stored: Sequence[BundleRef],
    features: Sequence[tuple[str, str]],
    costly: Sequence[str],
    baseline: str,
    seed: int,
) -> FittedPairModel:
    """Measure a model on the held-out examples, and store one that is fitted on all of them.

    `costly` names the parts of the pair block that are worth dropping to save time, and is empty for a small graph,
    whose model blends trees and an MLP. A large graph gets trees alone, and each costly part is dropped in turn if the
    held-out log loss is nearly as low without it.
    """
    labelled = PairExamples(
        *(np.concatenate([Bundle(ref).array(name) for ref in stored]) for name in PairExamples._fields)
    )
    y = (labelled.kinds == POSITIVE).astype(int)
    is_held_out = labelled.order > np.quantile(labelled.order[y == 1], 1 - HELD_SHARE)
    parts = [part for part, _ in features]
    head = Classifier("auto", _IS_EDGE)
    compression = {} if costly else _fit_compression(labelled.x)

    def tune_without(dropped: Sequence[str]) -> _Tuned:
        x = _compressed(labelled.x.compress(~np.isin(parts, dropped), axis=1), compression)
        examples = head.examples(x, np.full(x.shape[1], Role.NARROW | Role.AROUND), y, seed)
        examples = replace(examples, held=is_held_out, rows_repeat=True)
        stack = head.tune(examples, [Trees()] if costly else [Mlp(), Trees()])
        log_odds = _log_odds(stack, x[is_held_out])
        return _Tuned(examples, stack, log_odds, float(np.logaddexp(0, log_odds * (1 - 2 * y[is_held_out])).mean()))

    dropped: list[str] = []
    tuned = tune_without(dropped)
    allowed_loss = (1 + _MIN_LOSS_GAIN) * tuned.loss
    for part in costly:
        without = tune_without([*dropped, part])
        if without.loss < allowed_loss:
            dropped.append(part)
            tuned = without
    final = head.refit(tuned.examples, [head.trial(tuned.stack, tuned.examples.x[is_held_out], y[is_held_out])])
    add_arrays(writer, {**final.arrays, **compression})

    tested = PairExamples(*(column[is_held_out] for column in labelled))
    assessment = _assess(tested, tuned.log_odds + tested.offsets, baseline)
    assessment["model"] = " + ".join(final.used)
    used = [part for part in parts if part not in dropped]
    assessment["importance"] = importance_of(shares_of_gain(tuned.stack.arrays[f"{Trees.name}/text0"], used))
    return FittedPairModel(dropped=dropped, assessment=assessment)


def shares_of_gain(trees: np.ndarray, parts: Sequence[str]) -> dict[str, float]:
    """Return each part's share of the gain of stored trees, given the part of each of their features."""
    gains = booster_of(trees.tobytes()).feature_importance("gain")
    return {part: float(gains[np.array(parts) == part].sum() / max(gains.sum(), 1e-30)) for part in parts}


def importance_of(shares: Mapping[str, float]) -> list[Importance]:
    return [Importance(name=part, effect=shares[part]) for part in sorted(shares, key=shares.__getitem__, reverse=True)]


def _assess(tested: PairExamples, scores: np.ndarray, baseline: str) -> Assessment:
    """Score held-out edges against as many uniform negatives, leaving out the pairs that would be fallbacks."""

    def distinct_rows(kind: int) -> np.ndarray:
        rows = np.flatnonzero((tested.kinds == kind) & ~tested.is_fallback)
        return rows[np.unique(tested.order[rows], return_index=True)[1]]

    positives = distinct_rows(POSITIVE)
    negatives = distinct_rows(UNIFORM)
    count = min(len(positives), len(negatives))
    if count < _MIN_TESTED:
        return Assessment(scores={})
    rows = np.concatenate([each[np.linspace(0, len(each) - 1, count).astype(int)] for each in (positives, negatives)])
    y = np.repeat([1, 0], count)

    def measure(values: np.ndarray) -> dict[str, Measured]:
        grades = grade_classes("classes", np.column_stack([np.zeros(len(rows)), values[rows]]), y)
        return {
            "roc_auc": replace(grades.roc_auc, measure="ROC AUC"),
            "average_precision": replace(grades.average_precision, measure="average precision"),
        }

    def reported(measured: dict[str, Measured]) -> Grades:
        return {name: each.reported() for name, each in measured.items()}

    model_scores = measure(scores)
    baseline_scores = measure(tested.baseline)
    auc = model_scores["roc_auc"]
    baseline_auc = baseline_scores["roc_auc"]
    assert auc.chance and auc.summaries is not None and baseline_auc.summaries is not None
    lead = paired_difference(auc.summaries, baseline_auc.summaries)
    return Assessment(
        scores=reported(model_scores),
        scored=count,
        headline="roc_auc",
        baseline={baseline: reported(baseline_scores)},
        beats={baseline: (lead.value or 0) > Z95 * (lead.stderr or 0)},
        beats_baseline=(auc.estimate.value or 0) > _CHANCE_AUC + _CHANCE_STDERRS * (auc.chance.stderr or 0),
    )

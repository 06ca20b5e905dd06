"""Choosing the folds of timed questions from their sample, for predictions and for lists alike.

A timed question is an entity at a cutoff time. `predict/folds.py` explains how the folds follow the cutoffs.
"""

from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple, TypedDict

from graphops.errors import InputError
from graphops.predict.folds import LEAST_LABELS, Folds, folds_over_time
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.joins import Joins, Piece
from graphops.tasks.base import Questions
from graphops.tasks.sample import OPEN, TO_TEST, TO_TRAIN, QuestionSample


class ValidationPlan(NamedTuple):
    """The folds of timed questions, and the span of the labels in them."""

    folds: Folds
    learnt_until: float  # No model knows a label that became known later.
    last_asked: float  # the cutoff of the last question that has had time to turn out either way


class _StoredValidation(TypedDict):
    folds: dict[str, Any]
    learnt_until: float
    last_asked: float


def plan_validation(joins: Joins, sample: Piece, questions: Questions, seed: int) -> Plan[ValidationPlan]:
    """Choose the folds on a worker. Refuse a sample with too few labels, or whose labels are all the same."""
    choose = partial(
        _choose_folds,
        sample=sample,
        end=questions.end,
        seed=seed,
        has_label_times=questions.has_label_times,
        is_backtest=questions.is_backtest,
        must_vary=questions.target is not None,
    )
    stored = (yield from joins.run([choose]))[0].info
    return ValidationPlan(Folds(**stored["folds"]), stored["learnt_until"], stored["last_asked"])


def _choose_folds(
    writer: BundleWriter,
    *,
    sample: Piece,
    end: float,
    seed: int,
    has_label_times: bool,
    is_backtest: bool,
    must_vary: bool,
) -> _StoredValidation:
    everything = QuestionSample.load(sample)
    known = everything.having(TO_TRAIN).known
    # Among an example's arrays, "asked" is its cutoff, and "known" is the time at which its label became known.
    others_asked = everything.having(TO_TEST, OPEN).known["asked"]
    labels = known["labels"]
    if len(labels) < LEAST_LABELS:
        raise InputError(
            f"predict needs at least {LEAST_LABELS} answered questions to learn from, and has {len(labels)}"
        )
    if must_vary and (labels == labels[0]).all():
        raise InputError(f"the target never varies: all {len(labels):,} past questions have the same answer")
    folds, is_mature = folds_over_time(
        known, others_asked, end, seed, has_label_times=has_label_times, is_backtest=is_backtest
    )
    return _StoredValidation(
        folds=asdict(folds),
        learnt_until=float(max([*folds.starts[-1:], known["known"].max()])),
        last_asked=float(known["asked"][is_mature].max()),
    )

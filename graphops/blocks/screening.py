"""Chooses which columns of the longer foreign-key paths to build in a wide database, by a trial on some entities.

This is feature selection, and it must not leak. The choice serves several folds' models, so it uses only labels that
were known when one of the folds began. The chosen columns are marked with that time, and no earlier model reads them.
So no label takes part in its own prediction.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from graphops.blocks.base import BlockContext
from graphops.predict.folds import Folds, folds_over_time
from graphops.predict.selection import forward_select, in_neutral_order, is_scalar
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.features import Feature
from graphops.tables.joins import Piece, Rows
from graphops.tables.paths import Source
from graphops.tables.rows import EntitySample, Tables
from graphops.tables.scan import ID
from graphops.tasks.sample import OPEN, ROLE, TO_TEST, TO_TRAIN, QuestionSample, in_sample, keys_labels_and_times

# These are judgements.
_LEAST_LABELS = 500  # Fewer cannot choose, and are quick to describe in full.
_TRIAL_LABELS = 4000
_CHOSEN_COLUMNS = 48
# The choice is made by the cutoff of this share of the examples, before the periods of the headline score.
_EARLIER_SHARE = 0.7


class _Trial(TypedDict):
    """The plan of a trial: the folds, the fold whose model's training labels make the choice, and their number."""

    folds: dict[str, Any]
    model: int
    labels: int


def source_of(feature: Feature) -> Source:
    """Return the path and the user's column that a feature is made from."""
    return Source(feature.path, feature.origin.column if feature.origin else None)


def is_screened(feature: Feature) -> bool:
    """Return whether a feature's path has several steps. Shorter ones are always built, for the leakage checks."""
    return len(feature.path) > 1


def screen_paths(
    context: BlockContext, tables: Tables, rows: Rows, describe: Callable[[Tables, Rows], Plan[Rows]]
) -> Plan[dict[str, Any]]:
    """Return the `sources` to build and the time that they were `chosen at`, or nothing if all must be built."""
    joins = tables.joins
    questions = context.questions
    assert questions.target
    plan = partial(
        _plan_trial, end=questions.end, seed=context.workspace.seed, has_label_times=questions.has_label_times
    )
    (planned,) = yield from joins.run([partial(plan, sample=(yield from joins.gather(rows.map(in_sample))))])
    if (trial := planned.info) is None:
        return {}
    folds = Folds(**trial["folds"])
    drawn = EntitySample(context.of, min(_TRIAL_LABELS / trial["labels"], 1))
    rows = drawn.among(rows, ID).map(partial(_known_to, folds, trial["model"]))
    described = yield from describe(replace(tables, drawn=drawn), rows)
    choose = partial(_choose_sources, outputs=questions.target.columns)
    (chosen,) = yield from joins.run([partial(choose, sample=(yield from joins.gather(described)))])
    return {"sources": chosen.info, "chosen at": folds.starts[trial["model"]]}


def _plan_trial(writer: BundleWriter, *, sample: Piece, end: float, seed: int, has_label_times: bool) -> _Trial | None:
    """Choose the fold whose labels make the choice. There is none unless the validation runs forward in time."""
    everything = QuestionSample.load(sample)
    known = everything.having(TO_TRAIN).known
    if len(known["labels"]) < _LEAST_LABELS:
        return None
    others_asked = everything.having(TO_TEST, OPEN).known["asked"]
    folds, _ = folds_over_time(known, others_asked, end, seed, has_label_times=has_label_times)
    model = int(np.searchsorted(folds.starts, np.quantile(known["asked"], _EARLIER_SHARE), "right")) - 1
    if model < 0 or (labels := int(folds.known_to(known, model).sum())) < _LEAST_LABELS:
        return None
    return _Trial(folds=asdict(folds), model=model, labels=labels)


def _known_to(folds: Folds, model: int, rows: pa.Table) -> pa.Table:
    return rows.filter((rows[ROLE].to_numpy() == TO_TRAIN) & folds.known_to(keys_labels_and_times(rows), model))


def _choose_sources(writer: BundleWriter, *, sample: Piece, outputs: int) -> list[Source]:
    """Return every source of the first step, and those of the longer paths that add to them.

    Undated columns are left out of the comparison. One may be a leak, which would make the honest ones look useless.
    """
    labelled = QuestionSample.load(sample)
    features = in_neutral_order(labelled, labelled.features)
    candidates = [
        name for name, each in features.items() if (each.is_dated or is_screened(each)) and is_scalar(labelled, name)
    ]
    every_row = np.ones(len(labelled), bool)
    chosen = forward_select(labelled, every_row, outputs, given=(), candidates=candidates, count=_CHOSEN_COLUMNS)
    kept = [feature for name, feature in labelled.features.items() if not is_screened(feature) or name in chosen]
    return list(dict.fromkeys(map(source_of, kept)))

"""Writing the answers to timed questions that ask for a class or a number, and summarising their final model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.blocks import BlockContext
from graphops.blocks.ranking import rank_sources
from graphops.io.location import Location
from graphops.metrics.base import ResultName
from graphops.model.answers import Answers
from graphops.model.question_features import QuestionFeatures
from graphops.outputs.parts import write_pieces
from graphops.predict.answerer import Answerer, Answerers
from graphops.predict.assessment import distribution
from graphops.predict.periods import QuestionAssessment
from graphops.predict.pipeline import Trained
from graphops.predict.reasons import MOST_REASONS, importance
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.scoring.estimate import Measured, MeasuredJson
from graphops.tables.features import group_name
from graphops.tables.joins import Piece, Rows, stacked
from graphops.tasks.sample import OPEN, TO_LEARN, TO_TEST, Sample
from graphops_workflows.job.questions import VECTORS, QuestionJob
from graphops_workflows.stages.timed_task import Answered

# Feature importance is measured on at most this many rows, and about this many rows × groups. Both are judgements.
_EXPLAINED_ROWS = 500
_EXPLAINED_VALUES = 15_000


def write_answers(
    job: QuestionJob,
    context: BlockContext,
    trained: Trained[QuestionFeatures],
    described: Rows,
    others: Rows,
    staging: Location,
) -> Plan[Answered]:
    """Write each of the job's output folders. `described` are the questions that have features, and `others` not."""
    joins = context.tables.joins
    questions = context.questions
    table = trained.table
    answerers = table.open(trained.models)
    works: list[Any] = [partial(_summarise, sample=table.sample, answerers=answerers)]
    if not job.model:
        works.append(partial(_rank_sources, sample=table.sample, answerers=answerers, seed=job.job.seed))
    summary, *ranked = yield from joins.run(works, holds=table.holds // 2)
    sources = {
        ResultName(name, 0): (width, Measured.from_json(gain))
        for each in ranked
        for name, (width, gain) in each.info.items()
    }
    most_important = [each["name"] for each in summary.info.get("importance", ())][:MOST_REASONS]
    groups = (job.model.reasons if job.model else ()) or most_important

    answers = Answers(answerers, questions.id_type, job.settings.reasons, groups)
    parts = {}
    for folder in job.folders:
        rows = stacked(described, others) if folder == "backtest" else described
        tables = {"backtest": answers.backtest, VECTORS: answers.vectors}.get(folder, answers.predictions)
        parts[folder] = yield from write_pieces(joins, rows, tables, staging)
    past = (yield from write_pieces(joins, questions.past.rows, _unchanged, staging)) if questions.past else []
    return Answered(parts, summary.info, groups, sources, past)


def _unchanged(piece: Piece) -> Iterator[pa.Table]:
    return piece()


def _summarise(writer: BundleWriter, sample: Piece, answerers: Answerers) -> QuestionAssessment:
    """Describe the final model without using labels: its members, its feature importance and its outputs' quantiles."""
    everything = Sample.load(sample)
    final = answerers[answerers.folds.count]
    open_questions = everything.having(OPEN)
    shown = open_questions if len(open_questions) else everything.having(TO_LEARN, TO_TEST)
    summary = QuestionAssessment(scores={}, model="+".join(final.stack.used))
    if answerers.target.kind == "classes" and answerers.target.columns == 2:
        summary["threshold"] = _threshold(final)
    if len(shown):
        names = list(final.scaler.groups)
        explained = shown.rows.slice(0, int(np.clip(_EXPLAINED_VALUES // max(len(names), 1), 50, _EXPLAINED_ROWS)))
        summary["importance"] = importance(final.effects(explained, names), names)
        summary["distribution"] = distribution(final(shown.rows.slice(0, 8 * _EXPLAINED_ROWS)))
    return summary


def _threshold(answerer: Answerer) -> float:
    """Return the probability of the second class from which `prediction` names it. It is lower for a rare class."""
    for_first, for_second = answerer.stack.arrays.get("thresholds", (np.inf, np.inf))
    return float(min(for_second, max(1 - for_first, 0.5)))


def _rank_sources(
    writer: BundleWriter, sample: Piece, answerers: Answerers, seed: int
) -> dict[str, tuple[int, MeasuredJson]]:
    """Return the width and the recoverability gain of the final model's features from each table."""
    labelled = Sample.load(sample).having(TO_LEARN)
    read = answerers[answerers.folds.count].scaler.groups
    names = [name for name in labelled.features if group_name(name) in read]
    found = rank_sources(labelled, names, answerers.target.columns, seed)
    return {name: (width, gain.to_json()) for name, (width, gain) in found.items()}

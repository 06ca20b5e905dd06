"""Writing the answers to timed questions that ask for a class or a number, and summarising their final model.

A timed question is an entity at a cutoff time, and its answer is the prediction for it. A `Piece` is one shard of the
questions. A source is the set of features from one table, and its gain says how well the labels can be recovered from
those features alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from graphops.blocks import BlockContext
from graphops.blocks.paths import sources_of
from graphops.blocks.ranking import rank_sources
from graphops.io.location import Location
from graphops.metrics.base import ResultName
from graphops.model.answers import Answers
from graphops.model.feature_names import FeatureNamer
from graphops.model.question_features import QuestionFeatures
from graphops.outputs.highlights import HighlightedPart, highlights_of_parts, write_with_highlights
from graphops.outputs.parts import FOR_ANSWERS, Part, is_staged, write_pieces, write_tables
from graphops.outputs.predictions import FEATURES, Predictions
from graphops.predict.assessment import Assessment, distribution
from graphops.predict.pipeline import Trained
from graphops.predict.question_predictor import FoldPredictors
from graphops.predict.reasons import sample_size
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.scoring.estimate import Measured, MeasuredJson
from graphops.tables.joins import Piece, Rows, stacked
from graphops.tables.paths import Source
from graphops.tasks.sample import OPEN, TO_TEST, TO_TRAIN, QuestionSample
from graphops_workflows.job.questions import VECTORS, QuestionJob
from graphops_workflows.stages.timed_task import StagedAnswers

_DISTRIBUTION_ROWS = 4000  # `check` compares the quantiles of this many predictions. It is a judgement.


def write_answers(
    job: QuestionJob,
    context: BlockContext,
    trained: Trained[QuestionFeatures],
    described: Rows,
    others: Rows,
    staging: Location,
) -> Plan[StagedAnswers]:
    """Write each of the job's output folders. `described` are the questions that have features, and `others` not."""
    joins = context.tables.joins
    questions = context.questions
    table = trained.table
    predictors = table.open(trained.models)
    namer = FeatureNamer.of_table(context.tables.dataset, context.of, questions)
    # Models of earlier releases saved only the names of their groups, so their importance is measured again.
    saved = [group for group in job.model.reasons if isinstance(group, dict)] if job.model else []
    answers = Answers(predictors, questions.id_type, namer, job.settings.payoff, job.settings.reasons, saved)
    works: list[Any] = [partial(_summarise, sample=table.sample, answers=answers)]
    if not job.model:
        works.append(partial(_rank_sources, sample=table.sample, predictors=predictors, seed=job.job.seed))
    summarised, *ranked = yield from joins.run(works, holds=table.holds // 2)
    summary = summarised.info
    gains, sources_read = ranked[0].info if ranked else ({}, None)
    sources = {ResultName(name, 0): (width, Measured.from_json(gain)) for name, (width, gain) in gains.items()}
    answers = replace(answers, importance=summary.get("importance", []))

    write = partial(_write_predictions, answers=answers, staging=staging)
    written = yield from joins.each(described, write, intact=partial(is_staged, staging=staging))
    parts = {Predictions.folder: [staging / part["name"] for part in written]}
    if highlights := highlights_of_parts(written):
        summary["highlights"] = highlights
    other_outputs = {
        "backtest": (stacked(described, others), answers.backtest),
        FEATURES: (described, answers.features),
        VECTORS: (described, answers.vectors),
    }
    for folder, (rows, tables) in other_outputs.items():
        if folder in job.folders:
            parts[folder] = yield from write_pieces(joins, rows, tables, staging)
    past = (yield from write_pieces(joins, questions.past.rows, _unchanged, staging)) if questions.past else []
    return StagedAnswers(parts, summary, answers.importance, sources, past, sources_read)


def _unchanged(piece: Piece) -> Iterator[pa.Table]:
    return piece()


def _write_predictions(writer: BundleWriter, piece: Piece, answers: Answers, staging: Location) -> HighlightedPart:
    def write(tables: Iterator[pa.Table]) -> Part:
        return write_tables(writer, tables, staging, **FOR_ANSWERS)

    return write_with_highlights(answers.predictions(piece), answers.rule, write)


def _summarise(writer: BundleWriter, sample: Piece, answers: Answers) -> Assessment:
    """Describe the final model without using labels: its members, its feature importance and its outputs' quantiles."""
    everything = QuestionSample.load(sample)
    final = answers.final
    summary = Assessment(scores={}, model="+".join(final.stack.used), predicts=final.target.kind)
    if answers.rule:
        summary.update(answers.rule.describe())
    questions = everything.having(OPEN, TO_TRAIN, TO_TEST).rows
    if not len(questions):
        return summary
    explained = questions[: sample_size(len(final.scaler.groups))]
    summary["importance"] = (
        list(answers.importance) or answers.explainer(final, explained, final.scaler(explained)).importance()
    )
    open_questions = everything.having(OPEN).rows
    shown = open_questions if len(open_questions) else questions
    summary["distribution"] = distribution(final(shown[:_DISTRIBUTION_ROWS]))
    return summary


def _rank_sources(
    writer: BundleWriter, sample: Piece, predictors: FoldPredictors, seed: int
) -> tuple[dict[str, tuple[int, MeasuredJson]], list[Source] | None]:
    """Return the width and the gain of the final model's features from each table, and what any model reads."""
    labelled = QuestionSample.load(sample, lambda stored: stored.has_role(TO_TRAIN) & ~stored.is_extra)
    columns_by_model = [
        sorted(name for name, _ in predictors[model].scaler.columns) for model in predictors.folds.models
    ]
    ranked_sources = rank_sources(labelled, columns_by_model[-1], predictors.target.columns, seed)
    gains = {name: (width, gain.to_json()) for name, (width, gain) in ranked_sources.items()}
    return gains, sources_of({name: labelled.features[name] for names in columns_by_model for name in names})

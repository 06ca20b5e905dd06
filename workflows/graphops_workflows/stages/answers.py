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
from graphops.runtime.units import Plan, done
from graphops.scoring.estimate import Measured, MeasuredJson
from graphops.tables.joins import Joins, Piece, Rows, stacked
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
    answers = Answers(
        predictors, questions.id_type, namer, job.settings.payoff, job.settings.reasons, job.saved_reasons
    )
    other_outputs = {
        "backtest": (stacked(described, others), answers.backtest),
        FEATURES: (described, answers.features),
        VECTORS: (described, answers.vectors),
    }
    folders = [folder for folder in other_outputs if folder in job.folders]

    def summarise_and_predict(joins: Joins) -> Plan[tuple[Assessment, list[Location]]]:
        summarise = partial(_summarise, sample=table.sample, answers=answers)
        (summarised,) = yield from joins.run([summarise], holds=table.holds // 2)
        summary = summarised.info
        explained = replace(answers, importance=summary.get("importance", []))
        write = partial(_write_predictions, answers=explained, staging=staging)
        written = yield from joins.each(described, write, intact=partial(is_staged, staging=staging))
        if highlights := highlights_of_parts(written):
            summary["highlights"] = highlights
        return summary, [staging / part["name"] for part in written]

    def rank(joins: Joins) -> Plan[tuple[dict[ResultName, tuple[int, Measured]], list[Source] | None]]:
        if job.model:
            return {}, None
        work = partial(_rank_sources, sample=table.sample, predictors=predictors, seed=job.job.seed)
        (ranked,) = yield from joins.run([work], holds=table.holds // 2)
        gains, read = ranked.info
        return {ResultName(name, 0): (width, Measured.from_json(gain)) for name, (width, gain) in gains.items()}, read

    def write_past_labels(joins: Joins) -> Plan[list[Location]]:
        return write_pieces(joins, questions.past.rows, _unchanged, staging) if questions.past else done([])

    def write_folder(folder: str, joins: Joins) -> Plan[list[Location]]:
        return write_pieces(joins, *other_outputs[folder], staging)

    branches: list[Any] = [summarise_and_predict, rank, write_past_labels]
    branches += [partial(write_folder, folder) for folder in folders]
    (summary, predictions), (sources, sources_read), past, *other_parts = yield from joins.side_by_side(branches)
    parts = {Predictions.folder: predictions} | dict(zip(folders, other_parts, strict=True))
    return StagedAnswers(parts, summary, summary.get("importance", []), sources, past, sources_read)


def _unchanged(piece: Piece) -> Iterator[pa.Table]:
    return piece()


def _write_predictions(writer: BundleWriter, piece: Piece, answers: Answers, staging: Location) -> HighlightedPart:
    def write(tables: Iterator[pa.Table]) -> Part:
        return write_tables(writer, tables, staging, **FOR_ANSWERS)

    return write_with_highlights(answers.predictions(piece), answers.rule, write)


def _summarise(writer: BundleWriter, sample: Piece, answers: Answers) -> Assessment:
    """Describe the final model without using labels: its members, its feature importance and its outputs' quantiles."""
    everything = QuestionSample.load(answers.predictors.narrowed(sample))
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
    labelled = QuestionSample.load(predictors.narrowed(sample)).having(TO_TRAIN)
    final_columns = sorted(name for name, _ in predictors[predictors.folds.count].scaler.columns)
    ranked_sources = rank_sources(labelled, final_columns, predictors.target.columns, seed)
    gains = {name: (width, gain.to_json()) for name, (width, gain) in ranked_sources.items()}
    return gains, sources_of(labelled.features)

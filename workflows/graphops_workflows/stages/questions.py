"""Timed questions: ask them, describe them block by block, guard against the future, fit, score and answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks import BlockContext
from graphops.blocks.ranking import rank_sources
from graphops.errors import InputError
from graphops.io.location import Location
from graphops.leaks.changed import changed_columns, checksums
from graphops.leaks.fixed import fixed_origins
from graphops.leaks.guard import Guard, LeftOut
from graphops.metrics.base import ResultName
from graphops.model.answers import Answers
from graphops.model.fitting import (
    Answerers,
    assess_answerers,
    fit_answerers,
    restore_answerers,
    score_with_every_column,
)
from graphops.model.questions import QuestionModel
from graphops.outputs.parts import write_pieces
from graphops.predict.assessment import Assessment
from graphops.predict.reasons import MOST_REASONS
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.units import Plan
from graphops.scoring.estimate import Measured, MeasuredJson
from graphops.tables.coverage import side_coverage
from graphops.tables.dataset import Checksums, Dataset, SavedTables
from graphops.tables.features import Origin, group_name, with_distinct_groups, with_origins
from graphops.tables.flatten import start_joins
from graphops.tables.inspection import QUESTION_COLUMNS
from graphops.tables.joins import Piece, Rows, stacked
from graphops.tables.keys import check_keys
from graphops.tables.rows import Tables
from graphops.tables.survey import TableProfile, survey
from graphops.tables.timeline import Timeline, profile_tables
from graphops.tasks.base import IS_OUTPUT, Questions
from graphops.tasks.completeness import Completeness
from graphops.tasks.sample import NOT_SAMPLED, ROLE, TO_LEARN, Counts, Sample, choose_sample, in_sample
from graphops_workflows.job.questions import VECTORS, QuestionJob


class Asked(NamedTuple):
    context: BlockContext
    profiles: dict[str, TableProfile]
    warnings: list[str]
    history: SavedTables  # what a saved model needs to recognise tables that were cut short or overwritten


class Described(NamedTuple):
    rows: Rows  # those that are answered or sampled, with their columns
    others: Rows  # past questions that are only listed
    sample: Piece
    counts: Counts
    blocks: dict[str, dict[str, Any]]  # what each has fitted
    unused: list[str]  # blocks that added nothing


@dataclass(frozen=True)
class Answered:
    """All that the results and the recipe are made from."""

    model: QuestionModel
    arrays: tuple[BundleRef, ...]  # of each fold's model
    assessment: Assessment
    parts: dict[str, list[Location]]  # by their folder in the output
    counts: Counts
    sources: Mapping[ResultName, tuple[int, Measured]]  # the width and the gain of each
    answers: list[Location]  # that the saved model's inputs read
    unused: list[str]
    score_with_left_out: float | None = None  # the headline, had the suspected leaks been kept


def ask_questions(job: QuestionJob, scratch: Location) -> Plan[Asked]:
    """Profile the tables, and make the past questions with their labels and the open questions."""
    dataset = job.linked.dataset
    task = job.task
    model = job.model
    expected = task.expected_questions(dataset)
    joins = start_joins(job.partition_folder(scratch), dataset, task.of, expected, job.job.resources.shards)
    tables = Tables(dataset, joins)
    timelines = yield from profile_tables(tables, task.window_length)
    fitted = model.for_its_task(job.kept) if model and job.kept else None
    questions = yield from task.questions(tables, timelines, fitted)
    tables = Tables(questions.dataset or dataset, joins)
    dataset, profiles = yield from survey(tables, task.of, questions.until, questions.end)
    completeness = _completeness(job, dataset, timelines, questions)
    if model:
        reads_last_year = "year" in model.blocks.get("recent", {}).get("cycles", ())
        completeness.require_history(model.tables, task.of, task.window_length, reads_last_year=reads_last_year)
    for name, profile in profiles.items():
        if summary := completeness.summary(name):
            profile["timeline"] = summary
    tables = Tables(completeness.dataset, joins)
    listed = questions.rows if questions.is_listed else None
    warnings = yield from check_keys(tables, profiles, task.of, listed, questions.until)
    cells, mutable = yield from _compare_exports(job, tables)
    warnings += [
        f"{name} is read by the saved model, and {evidence}. Its score may be too high. Set predict.refit to true"
        for column, evidence in mutable.items()
        if model and (name := str(Origin(task.of, column))) not in model.left_out
    ]
    dataset = tables.dataset.with_table(task.of, replace(tables.dataset.tables[task.of], mutable=mutable))
    return Asked(
        BlockContext(Tables(dataset, joins), task.of, questions, job.workspace(scratch)),
        profiles,
        [*questions.warnings, *completeness.warnings(), *warnings],
        SavedTables(
            histories=completeness.histories(), entities=dataset.tables[task.of].rows, checksums=cells, mutable=mutable
        ),
    )


def _compare_exports(job: QuestionJob, tables: Tables) -> Plan[tuple[Checksums | None, dict[str, str]]]:
    """Return checksums of the entities' cells, and the columns that changed since any earlier run of the recipe."""
    of = job.task.of
    saved: SavedTables = (job.kept.description["tables"] if job.kept else None) or SavedTables()
    fixed = fixed_origins(tables.dataset)
    mutable = {column: why for column, why in saved.get("mutable", {}).items() if Origin(of, column) not in fixed}
    before = saved.get("checksums")
    now = yield from checksums(tables, of)
    if before and now:
        mutable |= {str(origin.column): evidence for origin, evidence in changed_columns(before, now, of, fixed)}
    return now, mutable


def _completeness(
    job: QuestionJob, dataset: Dataset, timelines: Mapping[str, Timeline], questions: Questions
) -> Completeness:
    """Give each table of events its gaps and its lag."""
    window = questions.window
    now = window.at if window else float(np.nextafter(questions.until, np.inf))
    end = questions.end
    if not window:  # The user's own questions may lie long after all rows, which puts no table behind another.
        ends = [each.just_after(each.last) for name, each in timelines.items() if dataset.tables[name].links]
        end = max(ends, default=now)
        now = min(now, end)
    coverage = side_coverage(dataset, timelines, job.task.of, now, end, job.task.window_length)
    if job.model:  # It learnt what a table's rows mean at that age, so it is shown none that are newer.
        lags = job.model.tables.get("lags", {})
        coverage = {name: replace(each, lag=max(each.lag, lags.get(name, 0))) for name, each in coverage.items()}
    if window:
        coverage[window.column[0]] = window.coverage
        timelines = {window.column[0]: window.timeline, **timelines}
    if not job.model or "lags" in job.model.tables:
        for name, each in coverage.items():
            dataset = dataset.with_table(name, replace(dataset.tables[name], coverage=each))
    return Completeness(dataset, timelines, now)


def describe_questions(job: QuestionJob, context: BlockContext) -> Plan[Described]:
    joins, model = context.tables.joins, job.model
    everything, counts = yield from choose_sample(
        joins, context.questions, job.most_learnt, job.job.seed, model.learnt_until if model else None
    )
    require_open_questions(context, counts)
    is_described = pc.field(IS_OUTPUT) | (pc.field(ROLE) != NOT_SAMPLED)
    rows, is_stored, fits, unused = everything.where(is_described), False, {}, []
    for block in job.blocks:
        if block.reads_columns and not is_stored:
            rows, is_stored = (yield from joins.store(rows)), True
        fitted = model.blocks[block.name] if model else (yield from block.fit(context, rows))
        if fitted is None:
            unused.append(block.name)
        else:
            rows = yield from block.describe(context, rows, fitted)
            if origins := block.origins(context):
                rows = rows.map(partial(with_origins, origins=origins))
            is_stored = False
            fits[block.name] = fitted
    rows = rows if is_stored else (yield from joins.store(rows))
    if not model or model.has_distinct_groups:
        rows = rows.map(with_distinct_groups)
    sample = yield from joins.gather(rows.map(in_sample))
    return Described(rows, everything.where(~is_described), sample, counts, fits, unused)


def require_open_questions(context: BlockContext, counts: Counts) -> None:
    """Refuse to finish with empty predictions, which a nightly job would pass on as if they were an answer."""
    if not (counts.outputs or context.questions.is_backtest):
        raise InputError(
            f"there is nothing to predict: no entity fits the question ({context.questions.sentence}) "
            "Check that the tables hold rows from before that time, and any question.at or question.active"
        )


def _sample_bytes(job: QuestionJob, counts: Counts) -> int:
    return job.fit_bytes(max(counts.to_learn, counts.to_test, 1000))


def fit_model(
    job: QuestionJob, context: BlockContext, described: Described
) -> Plan[tuple[QuestionModel, Answerers, float]]:
    """Check for leakage and fit the models, or load the saved ones.

    Also return the cutoff of the last question whose label can be scored.
    """
    joins, questions, holds = context.tables.joins, context.questions, _sample_bytes(job, described.counts)
    if job.model and job.kept:
        return job.model, (yield from restore_answerers(joins, described.sample, job.model, job.kept)), questions.end
    guard = Guard(context.tables.dataset, context.of, questions.vouched, questions.window)
    (guarded,) = yield from joins.run([partial(_guard, described.sample, guard)], holds=holds // 2)
    settings = job.settings.model, job.job.seed
    answerers, validation = yield from fit_answerers(
        joins, described.sample, questions, guarded.info["columns"], settings, holds
    )
    tables = replace(context.tables.dataset, hops=described.blocks.get("paths", {}).get("hops"))
    if questions.own and questions.own.features.columns:
        tables = tables.with_table(QUESTION_COLUMNS, questions.own)
    model = QuestionModel(
        tables=tables.saved(),
        blocks=described.blocks,
        target=answerers.target,
        folds=answerers.folds,
        learnt_until=validation["learnt_until"],
        left_out=guarded.info["reasons"],
        has_distinct_groups=True,
        task_state=questions.state,
        past_labels=[column.name for column in questions.past.table.features.columns] if questions.past else [],
    )
    return model, answerers, validation["last_asked"]


def _guard(sample: Piece, guard: Guard, writer: BundleWriter) -> LeftOut:
    return guard.left_out(Sample.load(sample))


def answer_questions(
    job: QuestionJob,
    context: BlockContext,
    described: Described,
    fitted: tuple[QuestionModel, Answerers, float],
    staging: Location,
) -> Plan[Answered]:
    joins, questions, (model, answerers, last_asked) = context.tables.joins, context.questions, fitted
    assess = partial(
        assess_answerers,
        sample=described.sample,
        answerers=answerers,
        last_asked=last_asked,
        open_rows=described.counts.open,
    )
    rank = partial(_rank, sample=described.sample, answerers=answerers, seed=job.job.seed)
    works: list[Any] = [assess] if job.model else [assess, rank]
    assessed, *ranked = yield from joins.run(works, holds=_sample_bytes(job, described.counts) // 2)
    with_leaks = None
    if model.left_out and not job.model:
        score = partial(
            score_with_every_column,
            sample=described.sample,
            answerers=answerers,
            last_asked=last_asked,
            predictor=job.settings.model,
        )
        with_leaks = (yield from joins.run([score], holds=_sample_bytes(job, described.counts)))[0].info
    sources = {
        ResultName(name, 0): (width, Measured.from_json(gain))
        for each in ranked
        for name, (width, gain) in each.info.items()
    }
    groups = model.reasons or [each["name"] for each in assessed.info.get("importance", ())][:MOST_REASONS]

    answers, parts = Answers(answerers, questions.id_type, job.settings.reasons, groups), {}
    for folder in job.folders:
        rows = stacked(described.rows, described.others) if folder == "backtest" else described.rows
        tables = {"backtest": answers.backtest, VECTORS: answers.vectors}.get(folder, answers.predictions)
        parts[folder] = yield from write_pieces(joins, rows, tables, staging)
    past = (yield from write_pieces(joins, questions.past.rows, _as_they_are, staging)) if questions.past else []
    model = replace(model, reasons=groups)
    return Answered(
        model, answerers.refs, assessed.info, parts, described.counts, sources, past, described.unused, with_leaks
    )


def _as_they_are(piece: Piece) -> Iterator[pa.Table]:
    return piece()


def _rank(writer: BundleWriter, sample: Piece, answerers: Answerers, seed: int) -> dict[str, tuple[int, MeasuredJson]]:
    labelled, read = Sample.load(sample).having(TO_LEARN), answerers[answerers.folds.count].scaler.groups
    names = [name for name in labelled.features if group_name(name) in read]
    found = rank_sources(labelled, names, answerers.target.columns, seed)
    return {name: (width, gain.to_json()) for name, (width, gain) in found.items()}

"""The first stage of a job of timed questions: profiling the tables, and making the questions with their labels.

A timed question is an entity at a cutoff time. A past question has a known label, and an open one is to be predicted.
`task.of` is the name of the entities' table. A table's coverage consists of its gaps, which are stretches with
incomplete data, and its lag, which is how far its newest rows trail the cutoff.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphops.blocks import BlockContext
from graphops.io.location import Location
from graphops.leaks.changed import changed_columns, checksums
from graphops.leaks.fixed import fixed_origins
from graphops.runtime.units import Plan
from graphops.tables.coverage import event_table_coverage
from graphops.tables.dataset import Checksums, Dataset, SavedTables
from graphops.tables.features import Origin
from graphops.tables.flatten import start_joins
from graphops.tables.keys import check_keys
from graphops.tables.rows import Tables
from graphops.tables.survey import TableProfile, survey
from graphops.tables.timeline import Timeline, profile_tables
from graphops.tasks.base import Questions
from graphops.tasks.completeness import Completeness
from graphops_workflows.job.questions import QuestionJob


class PreparedQuestions(NamedTuple):
    """The questions, with what was learnt about the tables while they were made."""

    context: BlockContext
    profiles: dict[str, TableProfile]
    warnings: list[str]
    history: SavedTables  # what a saved model needs to recognise tables that were cut short or overwritten


def ask_questions(job: QuestionJob, scratch: Location) -> Plan[PreparedQuestions]:
    """Profile the tables, and make the past questions with their labels and the open questions."""
    dataset = job.linked.dataset
    task = job.task
    model = job.model
    expected = task.expected_questions(dataset)
    # A block that reads the others' columns is built only after a trial.
    widest = max((block.width(dataset, task) for block in job.blocks if not block.reads_columns), default=0)
    shards = job.job.resources.shards
    joins = start_joins(job.partition_folder(scratch), dataset, task.of, expected, shards, job.actors, widest)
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
    return PreparedQuestions(
        BlockContext(Tables(dataset, joins), task.of, questions, job.workspace(scratch)),
        profiles,
        [*questions.warnings, *completeness.warnings(), *warnings],
        SavedTables(
            histories=completeness.histories(), entities=dataset.tables[task.of].rows, checksums=cells, mutable=mutable
        ),
    )


def _compare_exports(job: QuestionJob, tables: Tables) -> Plan[tuple[Checksums | None, dict[str, str]]]:
    """Find the entities' columns that are overwritten in place, by comparing their cells with an earlier run's.

    Return the cells' checksums for the next run, and each column that any run of this recipe has seen change, with the
    evidence. Such a column may hold values from after a past cutoff.
    """
    of = job.task.of
    saved: SavedTables = (job.kept.manifest["tables"] if job.kept else None) or SavedTables()
    fixed = fixed_origins(tables.dataset)
    mutable = {column: why for column, why in saved.get("mutable", {}).items() if Origin(of, column) not in fixed}
    saved_checksums = saved.get("checksums")
    current_checksums = yield from checksums(tables, of)
    if saved_checksums and current_checksums:
        mutable |= {
            str(origin.column): evidence
            for origin, evidence in changed_columns(saved_checksums, current_checksums, of, fixed)
        }
    return current_checksums, mutable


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
    coverage = event_table_coverage(dataset, timelines, job.task.of, now, end, job.task.window_length)
    if job.model:  # A saved model was trained with these lags, so it is shown no rows that are newer.
        lags = job.model.tables.get("lags", {})
        coverage = {name: replace(each, lag=max(each.lag, lags.get(name, 0))) for name, each in coverage.items()}
    if window:
        coverage[window.column[0]] = window.coverage
        timelines = {window.column[0]: window.timeline, **timelines}
    if not job.model or "lags" in job.model.tables:
        for name, each in coverage.items():
            dataset = dataset.with_table(name, replace(dataset.tables[name], coverage=each))
    return Completeness(dataset, timelines, now)

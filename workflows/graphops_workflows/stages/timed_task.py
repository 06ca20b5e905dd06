"""What all timed questions share as tasks of the prediction pipeline: the sample, the blocks and the results.

A timed question is an entity at a cutoff time. Models are trained on a sample of the past questions, whose labels are
known, and predict the open ones. A block is a family of features that one piece of code makes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from graphops.blocks import BlockContext
from graphops.errors import InputError
from graphops.io.location import Location
from graphops.metrics.base import ResultName
from graphops.model.questions import QuestionModel
from graphops.model.validation import ValidationPlan, plan_validation
from graphops.predict.assessment import Assessment
from graphops.predict.pipeline import PredictionTask, Table, Trained
from graphops.predict.reasons import Importance
from graphops.runtime.units import Plan
from graphops.scoring.estimate import Measured
from graphops.tables.features import with_distinct_groups, with_origins
from graphops.tables.joins import Joins, Piece, Rows
from graphops.tables.paths import Source
from graphops.tasks.base import Questions
from graphops.tasks.sample import Counts, choose_sample
from graphops_workflows.job.questions import QuestionJob


class BlockFeatures(NamedTuple):
    """Questions with the columns of the feature blocks, and what the blocks decided."""

    rows: Rows
    fitted: dict[str, dict[str, Any]]  # what each block that is used has fitted
    unused: list[str]  # the blocks that added nothing


@dataclass(frozen=True)
class StagedAnswers:
    """What a task's writer has staged and found.

    Attributes:
        parts: The staged files, by their folder in the output.
        summary: What can be said of the final model without labels, such as the importance of its features.
        reasons: The groups of features that a row's reasons may name, the most important first.
        sources: The width and the recoverability gain of the features from each table.
        past_labels: The staged files of the earlier answers that the saved model's features read.
        sources_read: The paths and columns that the models read, or None if a saved model must build all.
    """

    parts: dict[str, list[Location]]
    summary: Assessment
    reasons: Sequence[Importance] = ()
    sources: Mapping[ResultName, tuple[int, Measured]] = field(default_factory=dict)
    past_labels: Sequence[Location] = ()
    sources_read: list[Source] | None = None


@dataclass(frozen=True)
class TimedTask(PredictionTask[Table]):
    """Timed questions, of which a sample has been chosen and described by the feature blocks."""

    job: QuestionJob
    context: BlockContext
    counts: Counts
    blocks: BlockFeatures
    sample: Piece
    validation: ValidationPlan

    @property
    def joins(self) -> Joins:
        return self.context.tables.joins

    def write(self, trained: Trained[Table], staging: Location) -> Plan[StagedAnswers]:
        """Write the answers and the backtest to `staging`."""
        raise NotImplementedError

    def model_to_save(self, trained: Trained[Table]) -> QuestionModel:
        """Return the description of the models that were just fitted."""
        raise NotImplementedError


def sample_questions(job: QuestionJob, joins: Joins, questions: Questions) -> Plan[tuple[Rows, Counts]]:
    """Give each question its role in the sample, and count them.

    Refuse a job without open questions, since a nightly job would pass on its empty predictions as an answer.
    """
    learnt_until = job.model.learnt_until if job.model else None
    rows, counts = yield from choose_sample(joins, questions, job.most_learnt, job.job.seed, learnt_until)
    if not (counts.outputs or questions.is_backtest):
        raise InputError(
            f"there is nothing to predict: no entity fits the question ({questions.sentence}) "
            "Check that the tables hold rows from before that time, and any question.at or question.active"
        )
    return rows, counts


def add_block_features(job: QuestionJob, context: BlockContext, rows: Rows) -> Plan[BlockFeatures]:
    """Fit each of the job's blocks, or take its fit from the saved model, and add its columns to the questions."""
    joins = context.tables.joins
    fits = {}
    unused = []
    is_stored = False
    for block in job.blocks:
        if block.reads_columns and not is_stored:
            rows = yield from joins.store(rows)
            is_stored = True
        fitted = job.model.blocks[block.name] if job.model else (yield from block.fit(context, rows))
        if fitted is None:
            unused.append(block.name)
            continue
        rows = yield from block.describe(context, rows, fitted)
        if origins := block.origins(context):
            rows = rows.map(partial(with_origins, origins=origins))
        is_stored = False
        fits[block.name] = fitted
    if fits and not is_stored:
        rows = yield from joins.store(rows)
    if not job.model or job.model.has_distinct_groups:
        rows = rows.map(with_distinct_groups)
    return BlockFeatures(rows, fits, unused)


def choose_validation(job: QuestionJob, context: BlockContext, sample: Piece) -> Plan[ValidationPlan]:
    """Return the saved model's folds, or choose them from the sample."""
    if job.model:
        return ValidationPlan(job.model.folds, job.model.learnt_until, context.questions.end)
    return (yield from plan_validation(context.tables.joins, sample, context.questions, job.job.seed))

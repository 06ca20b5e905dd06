"""Timed questions that ask for a class or a number, as a task of the prediction pipeline.

A timed question is an entity at a cutoff time. A probe is a copy of a question at another date, whose features the
leakage checks compare with the real ones.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import pyarrow.compute as pc

from graphops.blocks import BlockContext
from graphops.io.location import Location
from graphops.leaks.guard import LeakageChecks
from graphops.model.question_features import QuestionFeatures
from graphops.model.questions import QuestionModel
from graphops.predict.heads import head_for
from graphops.predict.pipeline import Trained
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, done
from graphops.tables.inspection import QUESTION_COLUMNS
from graphops.tables.joins import Piece, Rows, whole
from graphops.tasks.base import IS_OUTPUT
from graphops.tasks.sample import NOT_SAMPLED, PROBE, ROLE, QuestionSample, all_to_test, in_sample
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.stages.answers import write_answers
from graphops_workflows.stages.timed_task import (
    StagedAnswers,
    TimedTask,
    add_block_features,
    choose_validation,
    sample_questions,
)

_LEAST_COUNTED = 1000  # Memory is set aside for at least this many questions, since open ones are sampled too.


@dataclass(frozen=True)
class ValueTask(TimedTask[QuestionFeatures]):
    """A window question, a row's outcome, or a label table with times."""

    others: Rows  # the past questions outside the sample, which get no features
    probes: Piece  # the entities as of other dates, which only the leakage checks read

    @staticmethod
    def of(job: QuestionJob, context: BlockContext) -> Plan["ValueTask"]:
        """Choose the sample, and add the blocks' features to it and to the questions whose answers are wanted."""
        job.settings.require_applies(context.questions.target, is_timed=True)
        joins = context.tables.joins
        everything, counts = yield from sample_questions(job, joins, context.questions)
        is_backtest = context.questions.is_backtest
        needs_features = pc.field(IS_OUTPUT) | (pc.field(ROLE) != NOT_SAMPLED) | pc.scalar(is_backtest)
        blocks = yield from add_block_features(job, context, everything.where(needs_features))
        sampled = blocks.rows.map(in_sample)
        is_probe = pc.field(ROLE) == PROBE
        # Each unit reads a gathered piece whole, so the probes and the featureless sample are gathered apart.
        wanted = (sampled.where(~is_probe), sampled.where(is_probe), everything.map(in_sample))
        sample, probes, without_features = yield from joins.side_by_side(
            methodcaller("gather", rows) for rows in wanted
        )
        if is_backtest:
            blocks = blocks._replace(rows=blocks.rows.map(all_to_test))
        validation = yield from choose_validation(job, context, without_features)
        return ValueTask(job, context, counts, blocks, sample, validation, everything.where(~needs_features), probes)

    @property
    def _holds(self) -> int:
        return self.job.fit_bytes(max(self.counts.to_learn, self.counts.to_test, _LEAST_COUNTED))

    @property
    def _guard(self) -> LeakageChecks:
        questions = self.context.questions
        return LeakageChecks(
            self.context.tables.dataset, self.context.of, questions.vouched, questions.window, questions.narrowed
        )

    def find_leaks(self) -> Plan[dict[str, str]]:
        check = partial(_find_leaks, self._guard, self.sample, self.probes)
        (checked,) = yield from self.joins.run([check], holds=self._holds // 2)
        return checked.info

    def features(self, left_out: Collection[str]) -> Plan[QuestionFeatures]:
        target = self.job.model.target if self.job.model else self.context.questions.target
        assert target
        table = QuestionFeatures(
            folds=self.validation.folds,
            folder=self.joins.folder,
            head=head_for(target, self.job.settings.model),
            sample=self.sample,
            is_left_out=partial(self._guard.is_made_from, frozenset(left_out)),
            last_asked=self.validation.last_asked,
            open_questions=self.counts.open,
            holds=self._holds,
            payoff=self.job.settings.payoff,
        )
        return done(table)

    def write(self, trained: Trained[QuestionFeatures], staging: Location) -> Plan[StagedAnswers]:
        return write_answers(self.job, self.context, trained, self.blocks.rows, self.others, staging)

    def model_to_save(self, trained: Trained[QuestionFeatures]) -> QuestionModel:
        questions = self.context.questions
        tables = replace(self.context.tables.dataset, hops=self.blocks.fitted.get("paths", {}).get("hops"))
        if questions.own and questions.own.features.columns:
            tables = tables.with_table(QUESTION_COLUMNS, questions.own)
        return QuestionModel(
            tables=tables.saved(),
            blocks=self.blocks.fitted,
            target=questions.target,
            folds=self.validation.folds,
            learnt_until=self.validation.learnt_until,
            task_state=questions.state,
            past_labels=[column.name for column in questions.past.table.features.columns] if questions.past else [],
        )


def _find_leaks(guard: LeakageChecks, sample: Piece, probes: Piece, writer: BundleWriter) -> dict[str, str]:
    return guard.find_leaks(QuestionSample.load(sample), QuestionSample(whole(probes)))

"""Top-k recommendation as a task of the prediction pipeline.

A *question* is one entity at one cutoff, and its answer is a *list* of the k items that the entity is likeliest to have
in the following window. Past questions have known outcomes, and their candidate items are the training examples. Open
questions are the ones to predict. `graphops.recommend` generates the candidates, and a ranker orders them.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks import BlockContext
from graphops.errors import InputError
from graphops.io.location import Location
from graphops.model.list_features import ListFeatures
from graphops.model.lists import Lists
from graphops.model.questions import QuestionModel
from graphops.outputs.parts import FOR_ANSWERS, Part, is_staged, write_tables
from graphops.predict.assessment import Assessment
from graphops.predict.pipeline import Trained
from graphops.predict.reasons import Importance
from graphops.predict.scaler import Columns, columns_in
from graphops.recommend.catalogue import Sources, build_catalogues
from graphops.recommend.ends import Ends
from graphops.recommend.examples import ListSettings, write_examples
from graphops.recommend.log import Moment
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Receipt, refs
from graphops.tables.joins import Piece, extended, matches
from graphops.tables.scan import ID, is_feature
from graphops.tasks.base import CUTOFF, IS_OUTPUT, RAW_LABEL
from graphops.tasks.sample import ROLE, TO_TEST, TO_TRAIN, QuestionSample
from graphops_workflows.job.questions import ListJob
from graphops_workflows.stages.list_inputs import (
    columns_made_from_items,
    cutoffs_to_learn_from,
    ends_of,
    item_id_type,
    read_allowed_items,
    read_sources,
)
from graphops_workflows.stages.timed_task import (
    StagedAnswers,
    TimedTask,
    add_block_features,
    choose_validation,
    sample_questions,
)

_IS_LISTED = "is listed"  # the array in which a shard's unit marks the items of its lists
_HAS_LABEL = pc.field(ROLE).isin([TO_TRAIN, TO_TEST])

T = TypeVar("T")


@dataclass(frozen=True)
class ListTask(TimedTask[ListFeatures]):
    """Recommends to each entity the items that it is likeliest to have in the next window."""

    job: ListJob
    cutoffs: Sequence[float]  # the cutoffs of the training examples
    settings: ListSettings
    ends: Ends  # whether the items are entities too, as with people who write to people

    @staticmethod
    def of(job: ListJob, context: BlockContext) -> Plan["ListTask"]:
        """Sample the latest past questions that have any item, and add block features to them and the open ones."""
        joins = context.tables.joins
        question = job.task.question
        # `most_learnt` is the largest number of past questions to train on.
        cutoffs = yield from cutoffs_to_learn_from(context, job.most_learnt)
        if not (cutoffs or job.model):
            raise _nothing_to_learn(question.new)
        # The raw label is positive if the entity had any item in the window.
        is_past = (pc.field(RAW_LABEL) > 0) & pc.field(CUTOFF).isin(pa.array(cutoffs, pa.float64()))
        wanted = replace(context.questions, rows=context.questions.rows.where(pc.field(IS_OUTPUT) | is_past))
        rows, counts = yield from sample_questions(job, joins, wanted)
        blocks = yield from add_block_features(job, context, rows.where(pc.field(IS_OUTPUT) | _HAS_LABEL))
        sample = yield from joins.gather(blocks.rows.where(_HAS_LABEL))
        columns = job.model.block_columns if job.model else ()
        if blocks.fitted:  # A block may have moved the questions out of their entities' shards.
            blocks = blocks._replace(rows=(yield from joins.route(blocks.rows, ID)))
            columns = columns or (yield from joins.run([partial(_feature_columns, sample)]))[0].info
        validation = yield from choose_validation(job, context, sample)
        ends = yield from ends_of(job, context)
        settings = ListSettings(question.k, question.new, columns, ends.self_listing)
        return ListTask(job, context, counts, blocks, sample, validation, cutoffs, settings, ends)

    def find_leaks(self) -> Plan[dict[str, str]]:
        return columns_made_from_items(self.context)

    def features(self, left_out: Collection[str]) -> Plan[ListFeatures]:
        """Build a catalogue of the items for each cutoff, and find the candidates of the past questions."""
        questions = self.context.questions
        window = questions.window
        assert window
        sources = yield from read_sources(self.job, self.context, left_out, self.ends)
        moments = [Moment(each, window.length.usual_length, questions.is_dated) for each in (*self.cutoffs, window.at)]
        *past, today = yield from build_catalogues(self.joins, sources, moments, self.job.job.seed)
        write = partial(write_examples, catalogues=past, settings=self.settings)
        examples = yield from self._for_each_shard(write, _HAS_LABEL, sources)
        feature_names = next(chain.from_iterable(receipt.info for receipt in examples), [])
        if not (feature_names or self.job.model):
            raise _nothing_to_learn(self.settings.new)
        return ListFeatures(
            folds=self.validation.folds,
            folder=self.joins.folder,
            predictor=self.job.settings.model,
            settings=self.settings,
            sources=sources,
            catalogues=past,
            today=today,
            shards=refs(examples),
            figures=[(source, name) for source, name in feature_names],
            open_questions=self.counts.open,
            holds=self.job.fit_bytes(self.counts.to_learn),  # the memory for fitting one ranker
        )

    def write(self, trained: Trained[ListFeatures], staging: Location) -> Plan[StagedAnswers]:
        """Write the lists of the open questions and of the backtest to `staging`, and summarise them."""
        table = trained.table
        item_type = yield from item_id_type(self.job, self.context, table.sources)
        lists = Lists(table, trained.models, self.context.questions.id_type, item_type)
        importance = (
            self.job.saved_reasons or (yield from self.joins.run([partial(_measure_importance, lists)]))[0].info
        )
        # This `reasons` is the number of explanations to write beside each recommended item.
        lists = replace(lists, reasons=self.job.settings.reasons, importance=importance)
        among = yield from read_allowed_items(self.job, self.context)
        intact = partial(is_staged, staging=staging)
        write = partial(_write_lists, lists=lists, among=among, staging=staging)
        written = yield from self._for_each_shard(write, pc.field(IS_OUTPUT), table.sources, intact=intact)
        backtests = [partial(_write_backtest, lists, staging)] if table.figures else []
        backtest = yield from self.joins.run(backtests, intact=intact)
        (summary,) = yield from self.joins.run([partial(_summarise, lists, refs(written))])
        # The lists go to the same output folder as the nearest neighbours of a graph job do.
        parts = {
            folder: [staging / receipt.info["name"] for receipt in receipts]
            for folder, receipts in (("neighbours", written), ("backtest", backtest))
        }
        return StagedAnswers(parts, summary.info, importance)

    def model_to_save(self, trained: Trained[ListFeatures]) -> QuestionModel:
        return QuestionModel(
            tables=self.context.tables.dataset.saved(),
            blocks=self.blocks.fitted,
            target=None,
            folds=self.validation.folds,
            learnt_until=self.validation.learnt_until,
            reads_reverse_pairs=self.ends.reads_reverse_pairs,
            self_listing=self.ends.self_listing,
            block_columns=self.settings.block_columns,
        )

    def _for_each_shard(
        self, work: Callable[..., T], is_wanted: pc.Expression, sources: Sources, **declared: Any
    ) -> Plan[list[Receipt[T]]]:
        """Run `work` on each shard's wanted questions, with their entities' columns, and on that shard's events."""
        questions = self.blocks.rows.where(is_wanted)
        if sources.entities:
            questions = yield from self.joins.join(questions, ID, sources.entities, ID, _with_entity_columns)
        reversed_events = sources.received.pieces if sources.received else [None] * len(questions.pieces)
        works = (
            partial(work, questions=shard_questions, events=events, received=received)
            for shard_questions, events, received in zip(
                questions.pieces, sources.events.pieces, reversed_events, strict=True
            )
        )
        return (yield from self.joins.run(works, **declared))


def _nothing_to_learn(only_new: bool) -> InputError:
    return InputError(f"no past window has {'a new' if only_new else 'any'} item to learn from")


def _feature_columns(sample: Piece, writer: BundleWriter) -> Columns:
    described = QuestionSample.load(sample)
    return columns_in(described.rows, list(described.features))


def _with_entity_columns(rows: pa.Table, entities: pa.Table) -> pa.Table:
    matched = entities.take(matches(rows[ID], entities[ID]))
    return extended(rows, {name: matched[name] for name in matched.column_names if is_feature(name)})


def _measure_importance(lists: Lists, writer: BundleWriter) -> list[Importance]:
    return lists.measure_importance()


def _write_lists(
    writer: BundleWriter,
    *,
    questions: Piece,
    events: Piece,
    received: Piece | None,
    lists: Lists,
    among: Piece | None,
    staging: Location,
) -> Part:
    is_listed = np.zeros(len(lists.table.today), bool)
    part = write_tables(writer, lists.answer(questions, events, received, among, is_listed), staging, **FOR_ANSWERS)
    writer.add(_IS_LISTED, is_listed)
    return part


def _write_backtest(lists: Lists, staging: Location, writer: BundleWriter) -> Part:
    return write_tables(writer, lists.backtest(), staging, **FOR_ANSWERS)


def _summarise(lists: Lists, written: Sequence[BundleRef], writer: BundleWriter) -> Assessment:
    """Describe the lists without labels: the share of the catalogue that they cover, and what the ranker reads."""
    is_listed = np.any([Bundle(ref).array(_IS_LISTED) for ref in written], axis=0)
    summary = Assessment(scores={}, model=lists.predictor, coverage=float(is_listed.mean()))
    if lists.importance:
        summary["importance"] = list(lists.importance)
    return summary

"""Timed questions whose answer is a list: catalogues, examples, a ranker for each fold, and the lists."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks import BlockContext
from graphops.errors import InputError
from graphops.io.location import Location
from graphops.io.tables import Batch
from graphops.leaks.fixed import fixed_origins
from graphops.leaks.guard import known_to_change, reasons_for
from graphops.leaks.items import made_from_items
from graphops.model.fitting import headline_of, plan_folds
from graphops.model.lists import IS_LISTED, Lists, PastLists
from graphops.model.questions import QuestionModel
from graphops.outputs.parts import FOR_ANSWERS, Part, is_staged, write_tables
from graphops.predict.folds import Folds
from graphops.predict.stack import add_arrays
from graphops.recommend.catalogue import Catalogue, Sources, build_catalogues
from graphops.recommend.examples import ListSettings, write_examples
from graphops.recommend.log import Moment
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, refs
from graphops.tables.dataset import Dataset
from graphops.tables.describe import with_records
from graphops.tables.features import Origin
from graphops.tables.joins import ORDER, Piece, Rows, extended, matches, stacked, whole
from graphops.tables.labels import settled_id_type
from graphops.tables.paths import attributes
from graphops.tables.rows import Draw
from graphops.tables.scan import ID, TIME, is_feature, key_columns, scan, spelling_of
from graphops.tasks.asked import AskedTask
from graphops.tasks.base import ANSWER, ASKED, ENTITY, IS_OUTPUT, ITEM
from graphops.tasks.sample import ROLE, TO_LEARN, TO_TEST, Counts, choose_sample
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.stages.questions import Answered, require_open_questions

_LEAST_DATES, _MOST_DATES = 5, 60
_CHECKED_ENTITIES = 10_000  # at most, in the sample for the leakage checks
_CHECKED_EVENTS = 500_000
T = TypeVar("T")


class _Learnt(NamedTuple):
    lists: Lists
    model: QuestionModel
    rows: Rows  # the questions
    counts: Counts
    today: Catalogue


def answer_with_lists(job: QuestionJob, context: BlockContext, staging: Location) -> Plan[Answered]:
    joins = context.tables.joins
    dates = yield from _dates_to_learn_from(context, job.most_learnt)
    left_out = job.model.left_out if job.model else (yield from _leaking_columns(context))
    sources = yield from _sources(job, context, left_out)
    lists, model, rows, counts, today = yield from _learn(job, context, dates, sources)
    figures = lists.past.figures
    among = (yield from joins.gather(_ids_of_among(job))) if job.among else None
    answer = partial(_write_lists, lists=lists, today=today, among=among, staging=staging)
    intact = partial(is_staged, staging=staging)
    written = yield from joins.run(_by_shard(answer, rows.where(pc.field(IS_OUTPUT)), sources), intact=intact)
    backtest = yield from joins.run([partial(_write_backtest, lists, staging)] * bool(figures), intact=intact)
    (assessed,) = yield from joins.run([partial(lists.assess, open_rows=counts.open, answered=refs(written))])
    parts = {
        folder: [staging / receipt.info["name"] for receipt in receipts]
        for folder, receipts in (("neighbours", written), ("backtest", backtest))
    }
    with_leaks = None
    if left_out and not job.model:
        leaky = yield from _learn(job, context, dates, (yield from _sources(job, context, ())))
        with_leaks = headline_of(
            (yield from joins.run([partial(leaky.lists.assess, open_rows=0, answered=())]))[0].info
        )
    model = replace(model, left_out=left_out, reads_reverse_pairs=sources.received is not None)
    return Answered(model, tuple(lists.rankers), assessed.info, parts, counts, {}, [], [], with_leaks)


def _learn(job: QuestionJob, context: BlockContext, dates: list[float], sources: Sources) -> Plan[_Learnt]:
    """Build a catalogue for each date, find the candidates of the past questions, and fit or load the rankers."""
    joins = context.tables.joins
    questions = context.questions
    window = questions.window
    task = job.task
    assert window
    assert isinstance(task, AskedTask)
    rows, counts = yield from _questions(job, context, dates, sources)
    moments = [Moment(date, window.length.usual_length, questions.is_dated) for date in (*dates, window.at)]
    *earlier, today = yield from build_catalogues(joins, sources, moments, job.job.seed)

    sampled = rows.where(pc.field(ROLE).isin([TO_LEARN, TO_TEST]))
    settings = ListSettings(task.question.k, task.question.new)
    examples = yield from joins.run(
        _by_shard(partial(write_examples, catalogues=earlier, settings=settings), sampled, sources)
    )
    figures = next(chain.from_iterable(receipt.info for receipt in examples), [])
    past = PastLists(refs(examples), earlier, [(source, name) for source, name in figures], settings)
    model, rankers = yield from _fit_rankers(job, context, past, sampled, counts)

    items = Rows((sources.items,) if sources.items else (), 0).map(_as_items)
    item_type = yield from settled_id_type(
        joins, stacked(sources.events, items), ITEM, task.item_types(context.tables.dataset)
    )
    return _Learnt(Lists(past, model.folds, rankers, questions.id_type, item_type), model, rows, counts, today)


def _leaking_columns(context: BlockContext) -> Plan[dict[str, str]]:
    """Return the entities' columns that were made from their items, each with the evidence, judged on a sample."""
    tables = context.tables
    dataset = tables.dataset
    window = context.questions.window
    assert window
    if not (dataset.tables[context.of].files and (own := attributes(dataset, context.of))):
        return {}
    events = dataset.tables[window.column[0]].rows
    share = min(_CHECKED_ENTITIES / max(dataset.tables[context.of].rows, 1), _CHECKED_EVENTS / events, 1)
    drawn = Draw(context.of, share)
    entities = drawn.among((yield from tables.keyed(context.of, own, only=[ID])), ID)
    check = partial(
        _check_columns,
        entities=(yield from tables.joins.gather(entities.map(partial(with_records, table=context.of, columns=own)))),
        events=(yield from tables.joins.gather(drawn.among(window.events.where(pc.field(ITEM).is_valid()), ENTITY))),
        at=window.at,
        dataset=dataset,
    )
    return reasons_for(known_to_change(dataset, context.of), dataset) | (yield from tables.joins.run([check]))[0].info


def _check_columns(writer: BundleWriter, entities: Piece, events: Piece, at: float, dataset: Dataset) -> dict[str, str]:
    findings = made_from_items(whole(entities).sort_by(ID), whole(events), at, fixed_origins(dataset))
    return reasons_for(list(findings), dataset)


def _by_shard(work: Callable[..., T], questions: Rows, sources: Sources) -> Iterator[Callable[[BundleWriter], T]]:
    reverse = sources.received.pieces if sources.received else [None] * len(questions.pieces)
    for own, events, received in zip(questions.pieces, sources.events.pieces, reverse, strict=True):
        yield partial(work, questions=own, events=events, received=received)


def _questions(
    job: QuestionJob, context: BlockContext, dates: list[float], sources: Sources
) -> Plan[tuple[Rows, Counts]]:
    """Return the open questions and the past ones that have any item, with their entities' columns."""
    is_wanted = pc.field(IS_OUTPUT) | ((pc.field(ANSWER) > 0) & pc.field(ASKED).isin(pa.array(dates, pa.float64())))
    joins, wanted = context.tables.joins, replace(context.questions, rows=context.questions.rows.where(is_wanted))
    learnt_until = job.model.learnt_until if job.model else None
    rows, counts = yield from choose_sample(joins, wanted, job.most_learnt, job.job.seed, learnt_until)
    require_open_questions(context, counts)
    if sources.entities:
        rows = yield from joins.join(rows, ID, sources.entities, ID, _with_columns)
    return rows, counts


def _fit_rankers(
    job: QuestionJob, context: BlockContext, past: PastLists, sampled: Rows, counts: Counts
) -> Plan[tuple[QuestionModel, tuple[BundleRef, ...]]]:
    """Fit one ranker for each fold, or load them from the saved model."""
    joins = context.tables.joins
    if job.model and job.kept:
        restoring = (partial(_restore, kept=job.kept, model=each) for each in job.model.folds.models)
        return job.model, refs((yield from joins.run(restoring)))
    if not past.figures:
        raise InputError(f"no past window has {'a new' if past.settings.new else 'any'} item to learn from")
    validation = yield from plan_folds(joins, (yield from joins.gather(sampled)), context.questions, job.job.seed)
    folds = Folds(**validation["folds"])
    fitting = (partial(past.fit, folds=folds, model=each) for each in folds.models[::-1])  # the slowest first
    rankers = yield from joins.run(fitting, holds=job.fit_bytes(counts.to_learn), advice="lower predict.rows")
    return QuestionModel(context.tables.dataset.saved(), {}, None, folds, validation["learnt_until"]), refs(rankers)[
        ::-1
    ]


def _dates_to_learn_from(context: BlockContext, most: int) -> Plan[list[float]]:
    """Return the fewest latest dates that give enough answered questions, since each needs a catalogue."""
    parts = yield from context.tables.joins.each(context.questions.rows, _answered_dates)
    counts = sum((Counter(dict(part)) for part in parts), Counter[float]())
    dates = sorted(counts, reverse=True)[:_MOST_DATES]
    enough = np.cumsum([counts[date] for date in dates]).searchsorted(most) + 1
    return sorted(dates[: max(int(enough), _LEAST_DATES)])


def _answered_dates(writer: BundleWriter, piece: Piece) -> list[tuple[float, int]]:
    asked = np.concatenate([rows.filter(pc.field(ANSWER) > 0)[ASKED].to_numpy() for rows in piece()])
    return list(zip(*(each.tolist() for each in np.unique(asked, return_counts=True)), strict=True))


def _sources(job: QuestionJob, context: BlockContext, left_out: Collection[str]) -> Plan[Sources]:
    task = job.task
    assert isinstance(task, AskedTask)
    tables, window, entities, items = context.tables, context.questions.window, None, None
    assert window
    own = attributes(tables.dataset, context.of, is_own=True)
    own = [column for column in own if str(Origin(context.of, column.name)) not in left_out]
    if tables.dataset.tables[context.of].files and own:
        entities = yield from tables.joins.route((yield from tables.keyed(context.of, own, only=[ID])), ID)
    if (name := task.item_table(tables.dataset)) and tables.dataset.tables[name].files:
        columns = attributes(tables.dataset, name, is_own=True)
        items = yield from tables.joins.gather((yield from tables.keyed(name, columns, only=[ID], spelled=[ID])))
    events = window.events.where(pc.field(ITEM).is_valid())
    received = None
    if name == context.of and (not job.model or job.model.reads_reverse_pairs):
        received = yield from tables.joins.route(replace(events.map(_reversed), by=None), ENTITY)
    return Sources(events, entities, items, received)


def _reversed(events: pa.Table) -> pa.Table:
    return events.select([ORDER, TIME, ITEM, ENTITY]).rename_columns([ORDER, TIME, ENTITY, ITEM])


def _as_items(rows: pa.Table) -> pa.Table:
    return pa.table({spelling_of(ITEM): rows[spelling_of(ID)]})


def _with_columns(rows: pa.Table, entities: pa.Table) -> pa.Table:
    found = entities.take(matches(rows[ID], entities[ID]))
    return extended(rows, {name: found[name] for name in found.column_names if is_feature(name)})


def _ids_of_among(job: QuestionJob) -> Rows:
    assert job.among
    table, column = job.among
    return scan(table, [column], [column], 16, partial(_read_ids, column))


def _read_ids(column: str, batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table({ORDER: order} | key_columns(batch, (column,), ID))


def _restore(writer: BundleWriter, kept: FittedModel, model: int) -> None:
    add_arrays(writer, kept.arrays(f"predictor/{model}/"))


def _write_lists(
    writer: BundleWriter,
    *,
    questions: Piece,
    events: Piece,
    received: Piece | None,
    lists: Lists,
    today: Catalogue,
    among: Piece | None,
    staging: Location,
) -> Part:
    is_listed = np.zeros(len(today), bool)
    part = write_tables(
        writer, lists.answer(questions, events, received, today, among, is_listed), staging, **FOR_ANSWERS
    )
    writer.add(IS_LISTED, is_listed)
    return part


def _write_backtest(lists: Lists, staging: Location, writer: BundleWriter) -> Part:
    return write_tables(writer, lists.backtest(), staging, **FOR_ANSWERS)

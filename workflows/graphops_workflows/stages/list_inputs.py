"""Reads the inputs of a top-k recommendation task: the events, the columns of entities and items, and the cutoffs.

An event says that an entity, such as a customer, had an item at some time. A *question* is one entity at one cutoff,
and `context.of` is the name of the entity table. In some logs the items are entities too, as when people write to
people. `Ends` says whether that is so, and whether an entity may be recommended to itself (`self_listing`).
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks import BlockContext
from graphops.hashing import CANONICAL_INTEGER
from graphops.io.ids import plain
from graphops.io.tables import Batch
from graphops.leaks.fixed import fixed_origins
from graphops.leaks.guard import known_to_change, reasons_for
from graphops.leaks.items import made_from_items
from graphops.recommend.catalogue import Sources
from graphops.recommend.ends import ONE_KIND, TWO_KINDS, Ends, judge_ends
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.describe import with_records
from graphops.tables.features import Origin
from graphops.tables.joins import ORDER, Piece, Rows, stacked, whole
from graphops.tables.labels import settled_id_type
from graphops.tables.paths import attributes
from graphops.tables.rows import EntitySample
from graphops.tables.scan import ID, TIME, key_columns, scan, spelling_of
from graphops.tasks.base import CUTOFF, ENTITY, ITEM, RAW_LABEL
from graphops.tasks.entities import read_entities
from graphops_workflows.job.questions import ListJob

# The fewest and the most past cutoffs to learn from. Each needs a catalogue of its own. Both are judgements.
_LEAST_CUTOFFS = 5
_MOST_CUTOFFS = 60
# The most entities and events in the sample for the leakage checks. Both are judgements.
_CHECKED_ENTITIES = 10_000
_CHECKED_EVENTS = 500_000
_ID_ROW_BYTES = 16  # a row number and a hashed id


def cutoffs_to_learn_from(context: BlockContext, wanted_questions: int) -> Plan[list[float]]:
    """Return the latest cutoffs, going back until `wanted_questions` of their questions have at least one item."""
    parts = yield from context.tables.joins.each(context.questions.rows, _count_by_cutoff)
    counts = sum((Counter(dict(part)) for part in parts), Counter[float]())
    cutoffs = sorted(counts, reverse=True)[:_MOST_CUTOFFS]
    enough = np.cumsum([counts[cutoff] for cutoff in cutoffs]).searchsorted(wanted_questions) + 1
    return sorted(cutoffs[: max(int(enough), _LEAST_CUTOFFS)])


def _count_by_cutoff(writer: BundleWriter, piece: Piece) -> list[tuple[float, int]]:
    question_cutoffs = np.concatenate([rows.filter(pc.field(RAW_LABEL) > 0)[CUTOFF].to_numpy() for rows in piece()])
    cutoffs, counts = np.unique(question_cutoffs, return_counts=True)
    return list(zip(cutoffs.tolist(), counts.tolist(), strict=True))


def columns_made_from_items(context: BlockContext) -> Plan[dict[str, str]]:
    """Return the entities' columns that give their items away, each with the evidence, judged on a sample."""
    tables = context.tables
    dataset = tables.dataset
    window = context.questions.window
    assert window
    if not (dataset.tables[context.of].files and (entity_columns := attributes(dataset, context.of))):
        return {}
    event_table, _ = window.column
    events = dataset.tables[event_table].rows
    share = min(_CHECKED_ENTITIES / max(dataset.tables[context.of].rows, 1), _CHECKED_EVENTS / events, 1)
    sample = EntitySample(context.of, share)
    entities = sample.among((yield from tables.keyed(context.of, entity_columns, only=[ID])), ID)
    check = partial(
        _check_columns,
        entities=(
            yield from tables.joins.gather(
                entities.map(partial(with_records, table=context.of, columns=entity_columns))
            )
        ),
        events=(yield from tables.joins.gather(sample.among(window.events.where(pc.field(ITEM).is_valid()), ENTITY))),
        at=window.at,
        dataset=dataset,
    )
    return reasons_for(known_to_change(dataset, context.of), dataset) | (yield from tables.joins.run([check]))[0].info


def _check_columns(writer: BundleWriter, entities: Piece, events: Piece, at: float, dataset: Dataset) -> dict[str, str]:
    findings = made_from_items(whole(entities).sort_by(ID), whole(events), at, fixed_origins(dataset))
    return reasons_for(list(findings), dataset)


def ends_of(job: ListJob, context: BlockContext) -> Plan[Ends]:
    """Decide whether the items are entities too: by the saved model, by the links, or else by sampled events."""
    if job.model:
        return Ends(job.model.reads_reverse_pairs, job.model.self_listing)
    dataset = context.tables.dataset
    if item_table := job.task.item_table(dataset):
        return ONE_KIND if item_table == context.of else TWO_KINDS
    window = context.questions.window
    assert window
    event_table, _ = window.column
    # An event is kept only if both its entity and its item are sampled, so each is sampled at the root of the share.
    sample = EntitySample(context.of, min(_CHECKED_EVENTS / dataset.tables[event_table].rows, 1) ** 0.5)
    earlier = window.events.where(pc.field(ITEM).is_valid() & (pc.field(TIME) < window.at))
    events = yield from context.tables.joins.gather(sample.among(sample.among(earlier, ENTITY), ITEM))
    return Ends(*(yield from context.tables.joins.run([partial(_judge_ends, events=events)]))[0].info)


def _judge_ends(writer: BundleWriter, events: Piece) -> Ends:
    rows = whole(events)
    is_number = pc.match_substring_regex(plain(rows[spelling_of(ITEM)]), CANONICAL_INTEGER)
    return judge_ends(rows[ENTITY].to_numpy(), rows[ITEM].to_numpy(), are_numbered=not is_number.false_count)


def read_sources(job: ListJob, context: BlockContext, left_out: Collection[str], ends: Ends) -> Plan[Sources]:
    """Return the events, and the columns of the entities and the items, without the user's columns `left_out`."""
    tables = context.tables
    dataset = tables.dataset
    window = context.questions.window
    assert window
    entity_columns = attributes(dataset, context.of, is_own=True)
    entity_columns = [column for column in entity_columns if str(Origin(context.of, column.name)) not in left_out]
    entities = None
    if dataset.tables[context.of].files and entity_columns:
        entities = yield from tables.joins.route((yield from tables.keyed(context.of, entity_columns, only=[ID])), ID)
    items = None
    if (item_table := job.task.item_table(dataset)) and dataset.tables[item_table].files:
        columns = attributes(dataset, item_table, is_own=True)
        items = yield from tables.joins.gather((yield from tables.keyed(item_table, columns, only=[ID], spelled=[ID])))
    elif ends.self_listing == "never":
        # The items are entities, so every entity is a possible item, even one that no event has yet named as an item.
        all_entities = yield from read_entities(tables, context.of, job.task.rows.routes[0], window.events)
        items = yield from tables.joins.gather(all_entities)
    events = window.events.where(pc.field(ITEM).is_valid())
    if ends.self_listing == "never":
        events = events.where(pc.field(ITEM) != pc.field(ENTITY))
    reversed_events = None
    if ends.reads_reverse_pairs:
        # With the two ends swapped, the events say who has had each entity as an item.
        reversed_events = yield from tables.joins.route(replace(events.map(_reversed), by=None), ENTITY)
    # How active an item is as an entity is a feature too, except for older saved models ("by habit"), which were fitted
    # without it.
    return Sources(
        events,
        entities,
        items,
        reversed_events,
        counts_own_events=bool(reversed_events) and ends.self_listing != "by habit",
    )


def _reversed(events: pa.Table) -> pa.Table:
    return events.select([ORDER, TIME, ITEM, ENTITY]).rename_columns([ORDER, TIME, ENTITY, ITEM])


def item_id_type(job: ListJob, context: BlockContext, sources: Sources) -> Plan[pa.DataType]:
    """Return the type in which the items' ids are written."""
    items = Rows((sources.items,) if sources.items else (), 0).map(_as_items)
    declared = job.task.item_types(context.tables.dataset)
    return (yield from settled_id_type(context.tables.joins, stacked(sources.events, items), ITEM, declared))


def _as_items(rows: pa.Table) -> pa.Table:
    return pa.table({spelling_of(ITEM): rows[spelling_of(ID)]})


def read_allowed_items(job: ListJob, context: BlockContext) -> Plan[Piece | None]:
    """Return the ids of the only items that may be listed, or None if the job allows all."""
    if not job.among:
        return None
    table, column = job.among
    return (
        yield from context.tables.joins.gather(
            scan(table, [column], [column], _ID_ROW_BYTES, partial(_read_ids, column))
        )
    )


def _read_ids(column: str, batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table({ORDER: order} | key_columns(batch, (column,), ID))

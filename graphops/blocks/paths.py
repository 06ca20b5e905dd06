"""Features from an entity's own columns, and aggregates along its foreign keys and of its earlier labels.

A path is a chain of foreign keys from the entity. A step down to child rows and up again to a parent is one hop. A view
is the tree of the paths to follow. A returning path comes back to a table that it has passed, as from a customer's
orders to other orders of the same products. A source is a path with one column at its end.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks.base import Block, BlockContext
from graphops.blocks.ranking import judge_paths
from graphops.blocks.screening import is_screened, screen_paths, source_of
from graphops.runtime.units import Plan
from graphops.tables.dataset import PAST_LABELS, Dataset
from graphops.tables.describe import Describer
from graphops.tables.features import Column, Feature, features_in, group_name, with_features
from graphops.tables.joins import Rows
from graphops.tables.paths import (
    MIN_ROWS_FOR_TRIAL,
    Source,
    View,
    choose_view,
    is_wide,
    paths_in,
    restrict_view,
    returning_rows,
    width_of,
    without_returns,
)
from graphops.tables.rows import EntitySample, Tables
from graphops.tables.scan import ID, group_of, key_of
from graphops.tasks.base import CUTOFF, Task
from graphops.tasks.sample import ROLE, TO_TRAIN, with_roles

_WINDOWS = (1, 3)  # Events are also counted over these multiples of the question's window length.
_TRIAL_ENTITIES = 3000  # the most entities on which the returning paths are tried; a judgement


@dataclass(frozen=True)
class Paths(Block):
    """Describes each question by the rows that foreign keys lead to from its entity."""

    name = "paths"
    order = 0
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        return max(width_of(dataset, choose_view(dataset, task.of)[0], is_own=True), 1)

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        """Choose the hops, and which of the longer paths and their columns to build.

        On large tables the paths that return to a table take most of a job's time, and in a wide database so do the
        columns beyond the first step. Both are therefore tried on some entities first.
        """
        tables = _with_past_labels(context)
        view, hops = choose_view(tables.dataset, context.of)
        is_expensive = returning_rows(tables.dataset, view) > MIN_ROWS_FOR_TRIAL
        fitted = {
            "hops": hops,
            "returns": not is_expensive or (yield from _do_returning_paths_help(context, tables, view)),
        }
        view = view if fitted["returns"] else without_returns(view)
        if not is_wide(tables.dataset, view) or all(len(path) == 1 for path in paths_in(view)):
            return fitted
        return fitted | (
            yield from screen_paths(context, tables, rows, partial(_add_path_features, context, view=view))
        )

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        tables = _with_past_labels(context)
        view, _ = choose_view(replace(tables.dataset, hops=fitted["hops"]), context.of)
        view = view if fitted["returns"] else without_returns(view)
        if "sources" in fitted:
            view = restrict_view(view, [Source(tuple(path), column) for path, column in fitted["sources"]])
        rows = yield from _add_path_features(context, tables, rows, view)
        return rows.map(partial(_mark_choice_time, fitted["chosen at"])) if "chosen at" in fitted else rows


def sources_of(features: Mapping[str, Feature]) -> list[Source] | None:
    """Return what must be built to get these features again, or None if that takes everything."""
    for name, feature in features.items():
        if feature.origin and feature.origin.column and not group_name(name).endswith(group_of(feature.origin.column)):
            return None  # It was renamed for being spelled like another feature, which must therefore be built too.
    return list(dict.fromkeys(map(source_of, features.values())))


def building_only(blocks: Mapping[str, dict[str, Any]], sources: list[Source] | None) -> Mapping[str, dict[str, Any]]:
    """Return the blocks' fits for a saved model, which then follows only the paths to the `sources` that it reads."""
    if sources is None or Paths.name not in blocks:
        return blocks
    return {**blocks, Paths.name: blocks[Paths.name] | {"sources": sources}}


def _mark_choice_time(time: float, rows: pa.Table) -> pa.Table:
    """Record on each screened feature the time by which the labels that chose it were known."""
    chosen = {
        Column(name, replace(feature, chosen_at=time)): rows[name]
        for name, feature in features_in(rows).items()
        if is_screened(feature)
    }
    return with_features(rows.drop_columns([column.name for column in chosen]), chosen)


def _add_path_features(context: BlockContext, tables: Tables, rows: Rows, view: View) -> Plan[Rows]:
    window = context.questions.window
    spans = {f"{count} windows": count * window.length.usual_length for count in _WINDOWS} if window else {}
    describer = Describer(tables, context.questions.is_dated, spans, is_for_questions=True)
    describer = yield from describer.with_stored_tables(view)
    return (yield from describer.describe(rows, view))


def _do_returning_paths_help(context: BlockContext, tables: Tables, view: View) -> Plan[bool]:
    """Return whether the returning paths tell more about the labels than the others do, on a sample of the entities."""
    dataset = tables.dataset
    joins = tables.joins
    target = context.questions.target
    seed = context.workspace.seed
    assert target
    drawn = EntitySample(context.of, MIN_ROWS_FOR_TRIAL / returning_rows(dataset, view))
    asked = EntitySample(context.of, min(drawn.share, _TRIAL_ENTITIES / max(dataset.tables[context.of].seen, 1)))
    rows = asked.among(context.questions.rows, ID).map(partial(with_roles, seed=seed, learnt_until=None))
    rows = yield from _add_path_features(
        context, replace(tables, drawn=drawn), rows.where(pc.field(ROLE) == TO_TRAIN), view
    )
    paths = set(paths_in(view)) - set(paths_in(without_returns(view)))
    judge = partial(judge_paths, paths=paths, columns=target.columns, seed=seed)
    (judged,) = yield from joins.run([partial(judge, sample=(yield from joins.gather(rows)))])
    return judged.info


def _with_past_labels(context: BlockContext) -> Tables:
    """Return the tables with the entities' earlier labels as one more table of events."""
    tables = context.tables
    past = context.questions.past
    if past is None:
        return tables
    rows = replace(past.rows.map(partial(_as_child, past.link)), by=key_of(past.link))
    return Tables(tables.dataset.with_table(PAST_LABELS, past.table), tables.joins, {PAST_LABELS: rows})


def _as_child(link: str, answers: pa.Table) -> pa.Table:
    return answers.drop_columns(CUTOFF).rename_columns({ID: key_of(link)})

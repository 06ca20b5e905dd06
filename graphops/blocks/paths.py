"""An entity's own columns, and statistics along the paths of its keys, its earlier answers among them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks.base import Block, BlockContext
from graphops.blocks.ranking import judge_paths
from graphops.runtime.units import Plan
from graphops.tables.dataset import PAST_LABELS, Dataset
from graphops.tables.describe import Describer
from graphops.tables.joins import Rows
from graphops.tables.paths import (
    TRIED_FROM,
    View,
    choose_view,
    paths_in,
    returning_rows,
    width_of,
    without_returns,
)
from graphops.tables.rows import Draw, Tables
from graphops.tables.scan import ID, key_of
from graphops.tasks.base import ASKED, Task
from graphops.tasks.sample import ROLE, TO_LEARN, with_roles

_WINDOWS = (1, 3)
_TRIAL_ENTITIES = 3000


@dataclass(frozen=True)
class Paths(Block):
    name = "paths"
    order = 0
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        return max(width_of(dataset, choose_view(dataset, task.of)[0], is_own=True), 1)

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        """Choose the hops, and whether to build the paths that return to a table.

        On large tables those take most of a job's time, so they are tried on some entities first.
        """
        tables = _with_past_labels(context)
        view, hops = choose_view(tables.dataset, context.of)
        is_dear = returning_rows(tables.dataset, view) > TRIED_FROM
        return {"hops": hops, "returns": not is_dear or (yield from _returns_add(context, tables, view))}

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        tables = _with_past_labels(context)
        view, _ = choose_view(replace(tables.dataset, hops=fitted["hops"]), context.of)
        return _described(context, tables, rows, view if fitted["returns"] else without_returns(view))


def _described(context: BlockContext, tables: Tables, rows: Rows, view: View) -> Plan[Rows]:
    window = context.questions.window
    spans = {f"{count} windows": count * window.length.usual_length for count in _WINDOWS} if window else {}
    describer = Describer(tables, context.questions.is_dated, spans, is_for_questions=True)
    return describer.describe(rows, view)


def _returns_add(context: BlockContext, tables: Tables, view: View) -> Plan[bool]:
    dataset, joins, target, seed = tables.dataset, tables.joins, context.questions.target, context.workspace.seed
    assert target
    drawn = Draw(context.of, TRIED_FROM / returning_rows(dataset, view))
    asked = Draw(context.of, min(drawn.share, _TRIAL_ENTITIES / max(dataset.tables[context.of].seen, 1)))
    rows = asked.among(context.questions.rows, ID).map(partial(with_roles, seed=seed, learnt_until=None))
    rows = yield from _described(context, replace(tables, drawn=drawn), rows.where(pc.field(ROLE) == TO_LEARN), view)
    paths = set(paths_in(view)) - set(paths_in(without_returns(view)))
    judge = partial(judge_paths, paths=paths, columns=target.columns, seed=seed)
    (judged,) = yield from joins.run([partial(judge, sample=(yield from joins.gather(rows)))])
    return judged.info


def _with_past_labels(context: BlockContext) -> Tables:
    tables, past = context.tables, context.questions.past
    if past is None:
        return tables
    rows = replace(past.rows.map(partial(_as_child, past.link)), by=key_of(past.link))
    return Tables(tables.dataset.with_table(PAST_LABELS, past.table), tables.joins, {PAST_LABELS: rows})


def _as_child(link: str, answers: pa.Table) -> pa.Table:
    return answers.drop_columns(ASKED).rename_columns({ID: key_of(link)})

"""Features for a question with `when`: each entity's rows that exist but do not count yet, such as unpaid invoices."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.blocks.base import Block, BlockContext
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.features import TOTAL, Column, Feature, with_features
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import Rows
from graphops.tables.scan import DETAIL, ID, times_of
from graphops.tasks.base import ENTITY, Task
from graphops.tasks.when import AMOUNT_OF, DUE, RECENT_WINDOWS, RECENTLY_WAITING, WAITING
from graphops.tasks.window_task import WindowTask

_WORDS = {
    WAITING: "that do not count yet",
    RECENTLY_WAITING: f"of the last {RECENT_WINDOWS} windows that do not count yet",
    DUE: "that are already set for the window",
}
_STATISTIC = "waiting"
_BEST_GUIDES = (AMOUNT_OF + DUE, DUE, AMOUNT_OF + RECENTLY_WAITING, RECENTLY_WAITING)  # for a baseline, the best first


def baseline_column(features: Mapping[str, Feature]) -> str | None:
    """Return the name of this block's column that makes the best baseline, or None if `features` has none of them."""
    columns = {feature.window: name for name, feature in features.items() if feature.statistic == _STATISTIC}
    return next((columns[name] for name in _BEST_GUIDES if name in columns), None)


@dataclass(frozen=True)
class Waiting(Block):
    """Adds the number and the amount of the rows that were waiting at each cutoff."""

    name = "waiting"
    order = 20
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        return 2 * len(_WORDS) * (isinstance(task, WindowTask) and task.rows.when is not None)

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        window = context.questions.window
        assert window and window.waiting
        lag = context.tables.dataset.tables[window.column[0]].coverage.lag
        combine = partial(_with_waiting, table=window.column[0], lag=lag)
        read = partial(ShardEvents, link=ENTITY)
        return context.tables.joins.join(rows, ID, window.waiting, ENTITY, combine, read)


def _with_waiting(rows: pa.Table, changes: ShardEvents, *, table: str, lag: float) -> pa.Table:
    totals = changes.figures(rows[ID].to_numpy(), times_of(rows) - lag, _totals)
    has_amounts = any(name.startswith(AMOUNT_OF) for name in totals)
    columns = {}
    for name, total in totals.items():
        kind = name.removeprefix(AMOUNT_OF)
        words = f"{'number' if kind == name else 'total value'} of {table} {_WORDS[kind]}"
        # What waits is on the scale of the label, so models may predict in proportion to it.
        is_like_the_label = name.startswith(AMOUNT_OF) or not has_amounts
        feature = Feature(None, ("the rows that wait",), _STATISTIC, name, is_dated=True, is_target=is_like_the_label)
        # Amounts that were added and taken away again leave a rounding error.
        columns[Column(words + DETAIL, feature)] = np.where(totals[kind] > 0, total, 0).astype(np.float32)
    return with_features(rows, columns)


def _totals(history: EventHistory) -> dict[str, PartialAggregate]:
    names = [name for name in history.rows.column_names if name.removeprefix(AMOUNT_OF) in _WORDS]
    return {name: next(history.statistics(name, [TOTAL])) for name in names}

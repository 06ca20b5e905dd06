"""Features for a `next` question: the values of each entity's latest rows that meet the question's `where`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.blocks.base import Block, BlockContext
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.features import LAST, Column, Feature, with_features
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import Rows
from graphops.tables.scan import DETAIL, ID, times_of
from graphops.tasks.base import CUTOFF, ENTITY, VALUE, Task, just_before
from graphops.tasks.window_task import WindowTask
from graphops.tasks.windows import NO_TIME, Duration

# The statistics for a numeric target and for a target of classes, each with the name of its feature.
_OF_NUMBERS = {
    LAST: "the latest value",
    "mean of last 4": "the mean of the latest 4 values",
    "mean of last 16": "the mean of the latest 16 values",
}
_OF_CLASSES = {
    LAST: "the latest value is {}",
    "mean of last 4": "the share of the latest 4 values that are {}",
    "mean": "the share of all values that are {}",
}
_USUAL_CLASSES = 4  # A guess at the number of classes, for the estimate in `plan`.


def _column(words: str, statistic: str) -> Column:
    return Column(words + DETAIL, Feature(None, ("the latest values",), statistic, is_dated=True))


LAST_VALUE = _column(_OF_NUMBERS[LAST], LAST)  # A baseline goes by this column. For classes it holds the code.


@dataclass(frozen=True)
class Latest(Block):
    """Adds the last value of the target, and its means or the shares of its classes over the latest rows."""

    name = "latest"
    order = 20
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        return len(_OF_CLASSES) * _USUAL_CLASSES * (isinstance(task, WindowTask) and task.question.kind == "next")

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        window = context.questions.window
        target = context.questions.target
        assert window and target
        dataset = context.tables.dataset
        combine = partial(
            _with_latest,
            classes=() if target.numeric else target.classes,
            settles=window.settles or NO_TIME,
            lag=dataset.tables[window.column[0]].coverage.lag,
            zone=dataset.zone,
        )
        return context.tables.joins.join(rows, ID, window.events, ENTITY, combine, partial(ShardEvents, link=ENTITY))


def _with_latest(
    rows: pa.Table, events: ShardEvents, *, classes: Sequence[str], settles: Duration, lag: float, zone: str | None
) -> pa.Table:
    """Add the columns, from the events that were final and complete at each cutoff."""
    moments = np.minimum(times_of(rows), just_before(settles.after(rows[CUTOFF].to_numpy(), -1, zone) - lag))
    figures = events.figures(rows[ID].to_numpy(), moments, partial(_measure, classes=classes))
    return with_features(rows, {column: values.astype(np.float32) for column, values in figures.items()})


def _measure(history: EventHistory, *, classes: Sequence[str]) -> dict[Column, PartialAggregate]:
    names = [LAST] if classes else list(_OF_NUMBERS)
    columns = (_column(_OF_NUMBERS[name], name) for name in names)
    figures = dict(zip(columns, history.statistics(VALUE, names), strict=True))
    if classes:  # A class that a saved model does not know has the code of "any other".
        codes = pa.array(history.rows[VALUE].to_numpy().clip(max=len(classes)).astype(np.int32))
        by_name = history.category_statistics(codes, len(classes), list(_OF_CLASSES))
        for (name, words), by_class in zip(_OF_CLASSES.items(), by_name, strict=True):
            figures |= {
                _column(words.format(each), name): figure for each, figure in zip(classes, by_class, strict=True)
            }
    return figures

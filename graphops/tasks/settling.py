"""Infers `settles`, the time until a row's columns are final, for a window question with a `where` condition.

The condition may read a column that is filled in later, such as `days_late`. The newest rows still lack it, and are
called open here. Labels from windows with such rows would be wrong, so those windows must not be learnt from.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY
from graphops.tables.joins import Piece
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, WEIGHT
from graphops.tables.timeline import Timeline
from graphops.tasks.base import Questions, SavedTaskState
from graphops.tasks.row_ages import oldest_wait
from graphops.tasks.row_groups import MISSING, value_codes
from graphops.tasks.row_sample import IS_OPEN, gather_sample, newest_first, sample_shares
from graphops.tasks.window_task import WindowTask

_NEARLY_ALL = 0.9
_LEAST_OPEN_ROWS = 20  # Fewer cannot show how long rows take. It is a judgement.


@dataclass(frozen=True)
class SettlingTask(WindowTask):
    """A window question that sets its own `settles`, if the rows clearly show how long they take.

    The rows show it if nearly all old rows have the columns of `where`, nearly all of the newest lack them, and rows
    in between get them one by one. A column that stopped on one day may be a broken feed, and is left to other checks.
    """

    def questions(
        self, tables: Tables, timelines: Mapping[str, Timeline], fitted: SavedTaskState | None
    ) -> Plan[Questions]:
        """Make the window question's examples, with the saved or the newly found `settles`."""
        settles = (fitted.state or {}).get("settles") if fitted else (yield from self._find_settles(tables))
        task = WindowTask(replace(self.question, settles=settles), self.rows, self.most_labels)
        questions = yield from task.questions(tables, timelines, fitted)
        if settles is None:
            return questions
        warning = (
            f"the newest rows of {self.rows.table} still lack what question.where reads, for up to "
            f"{task.question.delay}. Only older rows make past answers. Set question.settles to change that"
        )
        return replace(
            questions, warnings=[*questions.warnings, warning], state={**questions.state, "settles": settles}
        )

    def _find_settles(self, tables: Tables) -> Plan[str | None]:
        """Return `settles` as the job would spell it, such as 30d, or None if the rows do not show it."""
        columns = list(self.rows.condition.columns) if self.rows.condition else []
        if self.rows.when or not columns:  # With `when`, a row is final once it counts.
            return None
        rows = yield from tables.timed(self.rows.table, only=[], more=(columns, partial(_read, columns)))
        sample = yield from gather_sample(tables.joins, rows, (yield from sample_shares(tables.joins, rows)))
        (wait,) = yield from tables.joins.run([partial(_wait, sample=sample)])
        if wait.info is None:
            return None
        return f"{math.ceil(wait.info / DAY)}d" if tables.dataset.is_dated else str(math.ceil(wait.info))


def _read(columns: Sequence[str], batch: Batch, order: np.ndarray) -> pa.Table:
    is_open = np.zeros(len(order), bool)
    for column in columns:
        is_open |= value_codes(batch, column) == MISSING
    return pa.table({ID: order, IS_OPEN: is_open})


def _wait(writer: BundleWriter, sample: Piece) -> float | None:
    """Return how long rows take to get their columns, or None if the sample does not show that clearly."""
    rows = newest_first(sample)
    times, is_open, weights = (rows[name].to_numpy() for name in (TIME, IS_OPEN, WEIGHT))
    if is_open.sum() < _LEAST_OPEN_ROWS or not (wait := oldest_wait(times[0] - times, is_open, weights)):
        return None
    relative_ages = (times[0] - times) / wait
    if (relative_ages <= 1).all():
        return None
    open_in_newest, open_in_late, open_in_old = (
        np.average(is_open[some], weights=weights[some])
        for some in (relative_ages <= 0.05, (relative_ages > 0.5) & (relative_ages <= 1), relative_ages > 1)
    )
    return wait if open_in_newest >= _NEARLY_ALL > open_in_late and open_in_old <= 1 - _NEARLY_ALL else None

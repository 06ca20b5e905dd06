"""For a row question: the outcomes of earlier rows with the same customer or category, once they were known."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.blocks.base import Block, BlockContext
from graphops.runtime.units import Plan, done
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset
from graphops.tables.features import Column, Feature, features_in, with_features
from graphops.tables.history import Figure, History, Timelines
from graphops.tables.joins import Rows
from graphops.tables.scan import DETAIL, times_of
from graphops.tasks.base import Task
from graphops.tasks.row_groups import GROUP, choose_groups
from graphops.tasks.row_task import RowTask

_STATISTICS = ("last", "mean of last 4", "mean of last 16", "mean")
_RECENT_DAYS = 7
OUTCOME_COUNT = "count of outcomes"
OUTCOME_WAIT = "time since an outcome"
_USUAL_COLUMNS = 2 * len(_STATISTICS) + 3  # of one group


@dataclass(frozen=True)
class EarlierOutcomes(Block):
    name = "outcomes"
    order = 10
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        if not isinstance(task, RowTask):
            return 0
        return _USUAL_COLUMNS * len(choose_groups(dataset.tables[task.of])["matches"])

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        if context.questions.outcomes is None:
            return done(None)
        matches = context.questions.state["columns"]["groups"]["matches"]
        return done({"matches": matches} if matches else None)

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        outcomes = context.questions.outcomes
        assert outcomes
        day = DAY if context.questions.is_dated else 1
        for mine, theirs in fitted["matches"]:
            path = f"same {mine}" if mine == theirs else f"{mine} as {theirs}"
            combine = partial(_with_outcomes, key=GROUP + mine, path=path, day=day)
            read = partial(Timelines, link=GROUP + theirs)
            rows = yield from context.tables.joins.join(rows, GROUP + mine, outcomes, GROUP + theirs, combine, read)
        return rows


def _with_outcomes(rows: pa.Table, outcomes: Timelines, *, key: str, path: str, day: float) -> pa.Table:
    moments = np.where(rows[key].is_valid().to_numpy(), times_of(rows), np.nan)
    figures = outcomes.figures(rows[key].fill_null(0).to_numpy(), moments, partial(_measure, day=day))
    columns = {}
    for (name, feature), values in figures.items():
        if feature.statistic in (OUTCOME_COUNT, OUTCOME_WAIT):
            values = np.log1p(values / (day if feature.statistic == OUTCOME_WAIT else 1))
        columns[Column(f"{path}: {name}", replace(feature, path=(path,), is_dated=True))] = values.astype(np.float32)
    return with_features(rows, columns)


def _measure(history: History, *, day: float) -> dict[Column, Figure]:
    recent = Feature(None, statistic=OUTCOME_COUNT, window=f"{_RECENT_DAYS} days")
    figures = {
        Column(f"{OUTCOME_COUNT}{DETAIL}", Feature(None, statistic=OUTCOME_COUNT)): history.count(),
        Column(f"{OUTCOME_COUNT}{DETAIL}{recent.window}", recent): history.count(_RECENT_DAYS * day),
        Column(f"{OUTCOME_WAIT}{DETAIL}", Feature(None, statistic=OUTCOME_WAIT)): history.since(1),
    }
    for name, feature in features_in(history.rows).items():
        for statistic, figure in zip(_STATISTICS, history.statistics(name, _STATISTICS), strict=True):
            figures[Column(f"{name}{DETAIL}{statistic}", replace(feature, statistic=statistic))] = figure
    return figures

"""Compares each row's events with those of its class, such as a student's marks with those of the course.

It applies to row questions whose rows come in cohorts. A class here is the rows that share a parent row, and not a kind
of label. One course is marked harder than another, and sets its first test earlier. The rows to predict are in new
courses, and a few past ones cannot teach a model what such differences mean. So the class's own statistics are left
out, and each statistic of a row's events is replaced by its difference from the class's mean on the same date.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks.base import Block, BlockContext
from graphops.hashing import GOLDEN, mix
from graphops.runtime.units import Plan, done
from graphops.tables.dataset import Dataset
from graphops.tables.features import Column, Feature, features_in, group_name, with_features
from graphops.tables.joins import ORDER, Rows, extended, matches
from graphops.tables.scan import DETAIL, ID
from graphops.tasks.base import CUTOFF, Task
from graphops.tasks.row_cohorts import LEAST_CLASS_ROWS
from graphops.tasks.row_groups import GROUP
from graphops.tasks.row_task import RowTask
from graphops.tasks.sample import CLUSTER, PROBE, ROLE

_CLASS = "@class"  # the hash of a group and a date
_VALUE_COUNT = "@known values/"  # The prefix of the columns that count a feature's non-missing values.


@dataclass(frozen=True)
class Classmates(Block):
    """The block that measures each row's events against those of its class."""

    name = "classmates"
    order = 20
    needs_target = True
    reads_columns = True

    def width(self, dataset: Dataset, task: Task) -> int:
        """Return 1 for linked rows that are asked about at the cutoff, since the block only replaces columns."""
        return int(isinstance(task, RowTask) and task.question.age is None and bool(dataset.tables[task.of].links))

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        link = context.questions.state["class_link"]
        return done({"link": link} if link else None)

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        link = fitted["link"]
        links = list(context.tables.dataset.tables[context.of].links)
        rows = rows.map(partial(_with_class, link))
        totals = replace(rows.map(partial(_class_totals, links)), size=rows.size // LEAST_CLASS_ROWS, by=None)
        compared = yield from context.tables.joins.join(
            rows, _CLASS, totals, _CLASS, partial(_subtract_class_means, link, links)
        )
        return replace(compared, by=None)


def _with_class(link: str, rows: pa.Table) -> pa.Table:
    """Add the key of each row's class and date. The rows that are added for the leakage checks (probes) get none."""
    keys = rows[GROUP + link]
    hashes = mix(keys.fill_null(0).to_numpy().view(np.uint64) * GOLDEN + rows[CUTOFF].to_numpy().view(np.uint64))
    is_null = keys.is_null().to_numpy() | (rows[ROLE].to_numpy() == PROBE)
    return extended(rows, {_CLASS: pa.array(hashes.view(np.int64), mask=is_null)})


def _own_event_features(rows: pa.Table, links: Sequence[str]) -> dict[str, Feature]:
    """Return the statistics of the events that point to the row itself."""
    return {
        name: feature
        for name, feature in features_in(rows).items()
        if feature.is_dated and feature.origin and len(feature.path) == 1 and feature.path[0] not in links
    }


def _class_totals(links: Sequence[str], rows: pa.Table) -> pa.Table:
    """Return the sum and the count of each feature's known values in each class."""
    columns = {_CLASS: rows[_CLASS]}
    for name in _own_event_features(rows, links):
        values = rows[name].to_numpy().astype(np.float64)
        columns |= {name: np.nan_to_num(values), _VALUE_COUNT + name: np.isfinite(values).astype(np.int64)}
    totals = _sum_by_class(pa.table(columns).drop_null())
    return extended(totals, {ORDER: totals[_CLASS]})


def _sum_by_class(rows: pa.Table) -> pa.Table:
    names = [name for name in rows.column_names if name not in (_CLASS, ORDER)]
    sums = rows.group_by(_CLASS, use_threads=False).aggregate([(name, "sum") for name in names])
    return sums.rename_columns({f"{name}_sum": name for name in names})


def _subtract_class_means(link: str, links: Sequence[str], rows: pa.Table, totals: pa.Table) -> pa.Table:
    """Replace the statistics of each row's events by their distances from its class's means."""
    totals = _sum_by_class(totals)
    totals = totals.take(matches(rows[_CLASS], totals[_CLASS]))
    columns = {}
    for name, feature in _own_event_features(rows, links).items():
        means = totals[name].to_numpy() / totals[_VALUE_COUNT + name].to_numpy().clip(1)
        compared = f"{group_name(name)} against the same {link}{DETAIL}{name.partition(DETAIL)[2]}"
        differences = (rows[name].to_numpy() - means).astype(np.float32)
        columns[Column(compared, replace(feature, relative_to=link))] = differences
    own_group = ((link,), (f"same {link}",))
    of_the_group = [name for name, each in features_in(rows).items() if each.path[:1] in own_group and each.is_dated]
    rows = extended(rows, {CLUSTER: pc.coalesce(rows[GROUP + link], rows[ID])})
    return with_features(rows.drop_columns([_CLASS, *of_the_group, *_own_event_features(rows, links)]), columns)

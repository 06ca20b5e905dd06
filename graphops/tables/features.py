"""What each generated column means, as a record that travels with the column in its Arrow field.

A column's name is only a key, by which a saved model finds it again. Names contain the user's own words, so no decision
may depend on how one is spelled. Code that needs to know what a column holds asks `features_in`.

The columns that come from one source, such as the one-hot columns of a category, form a *group*. A *reason* is a group
that is named in the explanation of a prediction.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from graphops.tables.joins import extended
from graphops.tables.scan import DETAIL, is_feature

# The statistics that other modules look for. The rest are listed in `paths.py`.
VALUE = "value"  # read from one row as it is
COUNT = "count"
RECENCY = "recency"  # the time since an event
LAST = "last"
TOTAL = "total"

FIRST_EVENT = "the first event"  # the `window` of the time since an entity's first event

# The `window` of the days until a date that is set in advance, such as a contract's end.
SCHEDULED = "scheduled"

_METADATA_KEY = b"graphops.feature"


class Origin(NamedTuple):
    """The user's column that a feature is made from, or a whole table for the count and the times of its rows."""

    table: str
    column: str | None

    def __str__(self) -> str:
        return f"the table {self.table}" if self.column is None else f"{self.table}.{self.column}"


@dataclass(frozen=True)
class Feature:
    """The meaning of one column of the feature table.

    Attributes:
        origin: What must be left out if this feature leaks. None if the feature is made only from the target's own
            events or from past labels, which cannot be rewritten after the cutoff.
        path: The links and child tables that lead from the entity to the rows that are read.
        statistic: How those rows are summarised, such as `COUNT` or "mean of last 4".
        window: Which of the rows are summarised, such as "30 days". It is empty for all rows before the cutoff.
        is_dated: Whether the rows have a time, so that each cutoff sees only the earlier ones.
        is_date: Whether the value is the age of a date. It is missing until that date has passed.
        is_category: Whether the value marks one category of a column.
        is_target: Whether it is an earlier value of the quantity that is predicted.
        category: The category that it marks or counts, if there is one.
        subject: What is measured, in words, if there is no `origin` to say so.
        relative_to: The link or the column that the rows behind it share with the row that is asked about. With an
            `origin`, the value is the distance from their mean.
        chosen_at: If labels chose to build it, the time by which they were all known. No earlier model may read it.
    """

    origin: Origin | None
    path: tuple[str, ...] = ()
    statistic: str = VALUE
    window: str = ""
    is_dated: bool = field(default=False, kw_only=True)
    is_date: bool = field(default=False, kw_only=True)
    is_category: bool = field(default=False, kw_only=True)
    is_target: bool = field(default=False, kw_only=True)
    category: str | None = field(default=None, kw_only=True)
    subject: str = field(default="", kw_only=True)
    relative_to: str = field(default="", kw_only=True)
    chosen_at: float | None = field(default=None, kw_only=True)

    @property
    def is_time_since_last_event(self) -> bool:
        return self.statistic == RECENCY and not self.window

    @property
    def is_time_since_first_or_last_event(self) -> bool:
        return self.statistic == RECENCY and self.window in ("", FIRST_EVENT)

    @property
    def is_count_of_own_events(self) -> bool:
        """Whether it counts all rows so far of a timed table that points to the entity. It holds log(1 + count)."""
        return self.is_dated and (self.statistic, self.window, len(self.path)) == (COUNT, "", 1)


class Column(NamedTuple):
    """The name of a column of the feature table, and its meaning."""

    name: str
    feature: Feature


def group_name(name: str) -> str:
    """Return the key of a column's group. The columns of a group share a missing-value flag and a reason."""
    return name.partition(DETAIL)[0]


def category_columns(group: str, categories: Iterable[str], *, beside_number: bool = False) -> dict[str, str]:
    """Return the category that each one-hot column of a group marks, by the column's name.

    Past labels that are numbered classes are also given as a number, and their one-hot columns are named apart from it.
    """
    return {f"{group}{DETAIL}{'is ' if beside_number else '='}{category}": category for category in categories}


def features_in(rows: pa.Table) -> dict[str, Feature]:
    """Return the record of each feature column, by its name.

    A block from another package need not describe its columns. Each of their groups is then its own origin.
    """
    found = {}
    for each in rows.schema:
        if stored := (each.metadata or {}).get(_METADATA_KEY):
            found[each.name] = _decoded(stored)
        elif is_feature(each.name):
            group = group_name(each.name)
            found[each.name] = Feature(Origin(group, None), (group,), is_dated=True)
    return found


def stored_records(rows: pa.Table) -> dict[str, str]:
    """Return the record of each feature column as text, which `restored_records` reads."""
    return {name: _encoded(feature).decode() for name, feature in features_in(rows).items()}


def restored_records(stored: Mapping[str, str]) -> dict[str, Feature]:
    """Return the records that `stored_records` wrote as text."""
    return {name: _decoded(record.encode()) for name, record in stored.items()}


def with_features(rows: pa.Table, columns: Mapping[Column, Any]) -> pa.Table:
    """Return the rows with those columns added, each with its record."""
    records = {column.name: _encoded(column.feature) for column in columns}
    # A user's column may be spelled exactly like a generated one. It then moves to a longer name, and is not lost.
    displaced = {
        name: name + DETAIL
        for name in records
        if rows.schema.get_field_index(name) >= 0
        and (rows.field(name).metadata or {}).get(_METADATA_KEY, records[name]) != records[name]
    }
    added = {column.name: values for column, values in columns.items()}
    return extended(_renamed(rows, displaced), added, {name: {_METADATA_KEY: each} for name, each in records.items()})


def with_origins(rows: pa.Table, origins: Mapping[str, Origin | None]) -> pa.Table:
    """Return the rows with the origin of each named group replaced."""
    changed = {
        Column(name, replace(feature, origin=origins[group_name(name)])): rows[name]
        for name, feature in features_in(rows).items()
        if group_name(name) in origins
    }
    return with_features(rows.drop_columns([column.name for column in changed]), changed)


def with_distinct_groups(rows: pa.Table) -> pa.Table:
    """Rename any of the user's columns that is spelled like a generated group, such as `orders count`.

    Models treat the columns of a group together, so two meanings must never share a group's name.
    """
    features = features_in(rows)
    meanings = defaultdict(set)
    for name, feature in features.items():
        meanings[group_name(name)].add((feature.origin, feature.path))
    names = {
        name: f"{group_name(name)} (of {feature.origin.table}){name.removeprefix(group_name(name))}"
        for name, feature in features.items()
        if feature.origin and feature.origin.column and len(meanings[group_name(name)]) > 1
    }
    return _renamed(rows, names)


def _renamed(rows: pa.Table, names: Mapping[str, str]) -> pa.Table:
    if not names:
        return rows
    schema = pa.schema(each.with_name(names.get(each.name, each.name)) for each in rows.schema)
    return pa.Table.from_arrays(rows.columns, schema=schema)


@lru_cache(maxsize=1 << 14)
def _encoded(feature: Feature) -> bytes:
    changed = {each.name: value for each in fields(feature) if (value := getattr(feature, each.name)) != each.default}
    return json.dumps(changed).encode()


@lru_cache(maxsize=1 << 14)
def _decoded(stored: bytes) -> Feature:
    given = json.loads(stored)
    origin = given["origin"] and Origin(*given["origin"])
    return Feature(**given | {"origin": origin, "path": tuple(given.get("path", ()))})

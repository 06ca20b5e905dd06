"""Profiles the tables' columns in one pass, called the survey, and settles how they are encoded.

The survey chooses the values of each categorical column that get a one-hot column, and finds the date columns that are
set in advance. In this module a *word* is one value of a categorical column, `of` is the name of the entity table, and
`is_own` says that a table is that one. The *last question* is the latest cutoff.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.features import MAX_CATEGORIES, FeatureColumn, column_words, count_words, require_known_words
from graphops.io.ids import is_text, plain
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.inspection import is_identifier_name
from graphops.tables.joins import Joins, Piece
from graphops.tables.paths import choose_view, is_wide
from graphops.tables.rows import Tables
from graphops.tables.scan import TIME, dates_of, is_date, numbers_of, scan, times_in
from graphops.tables.text_fit import OTHER_COMPONENTS, with_fitted_text
from graphops.tables.timeline import profile_tables

# All of these limits are judgements.
_OWN_CATEGORIES = 512  # the most one-hot columns for a categorical column of the entity table
_EVENT_CATEGORIES = 12  # the same in other tables, where each value has several statistics along each path
_RARE_WORDS = 244  # Further values get one column of recency each, if there are at most this many of them.
_LEAST_RARE = 5  # A rare value needs this many rows to get its column of recency.
_SHOWN_WORDS = 64  # The profile counts the values of a category that has at most this many.
_SHOWN_DAYS = 400  # the days for which the profile counts the rows
_MIN_FUTURE_SHARE = 0.02  # A column holds scheduled dates if this share of them lies past the end of the data.
# A date this far past the end of the data, such as 9999-12-31, is a placeholder.
_PLACEHOLDER_DISTANCE = 50 * 365 * DAY


class Extent(NamedTuple):
    """The first and the last time of a table's rows."""

    first: float
    last: float


class ColumnProfile(TypedDict):
    """The counts of one column's missing values, zeros and common values."""

    missing: int
    words: dict[str, int]  # the count of each value, if the column has at most `_SHOWN_WORDS` values
    zeros: NotRequired[int]  # the number of zeros, for a column of numbers


class GapSummary(TypedDict):
    """A stretch of time in which a table's data are incomplete."""

    start: float  # on the tables' clock
    end: float
    cause: str  # rows, values or repeats
    text: str


class Bar(TypedDict):
    """The number of a table's rows in one period of the report's chart."""

    start: str
    rows: int
    is_incomplete: bool


class TimelineSummary(TypedDict):
    """A table over time, as the report draws it."""

    first: str
    last: str
    strays: int  # rows whose dates lie long before or after all others
    lag: str | None
    gaps: list[GapSummary]
    bar_length: str
    bars: list[Bar]


class TableProfile(TypedDict):
    """A summary of a table's rows up to the last question, which `check` compares from night to night."""

    rows: int
    latest: float | None
    days: dict[str, int]  # the rows of each recent day, by its number since 1970
    untimed: int  # rows that lack their time
    columns: dict[str, ColumnProfile]
    dangling: dict[str, int]  # for each foreign key, the number of rows that point to no row
    stored: NotRequired[int]  # all the rows in its files, whatever their time
    timeline: NotRequired[TimelineSummary]


class _Counts(TypedDict):
    """The counts of one piece of a table, which are added up into a `TableProfile`."""

    stored: int
    rows: int
    untimed: int
    latest: float | None
    days: dict[str, int]
    missing: dict[str, int]
    zeros: dict[str, int]
    words: dict[str, dict[str, int]]
    dates: dict[str, int]  # the filled cells of each date column, in all rows whatever their time
    scheduled: dict[str, int]  # those of them that lie after the end of the data


def extents(tables: Tables) -> Plan[dict[str, Extent]]:
    """Return the first and the last time of each table that has a clock and rows, without its stray dates."""
    timelines = yield from profile_tables(tables)
    return {name: Extent(timeline.first, timeline.last) for name, timeline in timelines.items()}


def limit_event_encodings(dataset: Dataset, of: str) -> Dataset:
    """Return the data set with fewer categories and text components for the tables other than `of`.

    The survey chooses the categories later. Limiting their number now lets the number of features be estimated.
    """
    for name, table in dataset.tables.items():
        if name != of and not table.features.is_fixed:
            columns = tuple(
                replace(each, width=OTHER_COMPONENTS)
                if each.kind == "text"
                else replace(each, categories=each.categories[:_EVENT_CATEGORIES])
                for each in table.features.columns
            )
            dataset = dataset.with_table(name, replace(table, features=replace(table.features, columns=columns)))
    return dataset


def survey(tables: Tables, of: str, until: float, end: float) -> Plan[tuple[Dataset, dict[str, TableProfile]]]:
    """Return the data set with its categories and schedules, and a profile of each table's columns.

    Only rows up to `until` are counted, so that no later one can choose a column. The data ends at `end`.
    """
    dataset = tables.dataset
    names = [name for name, table in dataset.tables.items() if table.files]
    has_wide_paths = is_wide(dataset, choose_view(dataset, of)[0])

    def survey_of(name: str, joins: Joins) -> Plan[tuple[LinkedTable, TableProfile]]:
        table = tables.dataset.tables[name]
        return survey_table(
            replace(tables, joins=joins), table, until, end, is_own=name == of, has_wide_paths=has_wide_paths
        )

    surveyed = yield from tables.joins.side_by_side(partial(survey_of, name) for name in names)
    profiles = {}
    for name, (table, profile) in zip(names, surveyed, strict=True):
        profiles[name] = profile
        dataset = dataset.with_table(name, replace(table, surveyed_rows=profiles[name]["rows"]))
        if (untimed := profiles[name]["untimed"]) > table.rows / 2 and table.clock and table.links:
            raise InputError(f"{table.key}: {untimed:,} rows have no {table.clock.column!r}. Set another time for it")
    return dataset, profiles


def survey_table(
    tables: Tables, table: LinkedTable, until: float, end: float, *, is_own: bool, has_wide_paths: bool = False
) -> Plan[tuple[LinkedTable, TableProfile]]:
    """Return one table with its categories and scheduled dates chosen, and its profile.

    `is_own` says that it holds the entities. A saved model's table keeps its encoding, and is only checked against it.
    """
    columns = [each for each in table.features.columns if each.kind != "vector"]
    links = [link.columns[0] for link in table.links.values()]
    names = [*(each.name for each in columns), *links, *([table.clock.column] if table.clock else [])]
    read = partial(_read_for_survey, table=table, columns=columns, links=links, zone=tables.dataset.zone)
    count = partial(_count, until=until, end=end, is_dated=tables.dataset.is_dated)
    parts: list[_Counts] = yield from tables.joins.each(scan(table, names, links, 32 * len(names) + 8, read), count)

    def total(key: str) -> Counter[str]:
        return sum((Counter(part[key]) for part in parts), Counter[str]())  # type: ignore[literal-required]

    words = {
        each.name: sum((Counter(part["words"][each.name]) for part in parts), Counter[str]())
        for each in table.features.categorical
    }
    if table.features.is_fixed:
        for each in table.features.categorical:
            if is_own or len(each.categories) < _EVENT_CATEGORIES:
                counts = words[each.name]
                require_known_words(each, counts, counts.total(), table.key, _least_rows(counts, is_own=is_own))
    else:
        dates = total("dates")
        scheduled = total("scheduled")
        schedules = tuple(name for name in dates if scheduled[name] > max(_MIN_FUTURE_SHARE * dates[name], 2))
        table = replace(
            _choose_categories(table, words, is_own=is_own, has_wide_paths=has_wide_paths), schedules=schedules
        )
        table = yield from with_fitted_text(tables.joins, table, until)
    missing = total("missing")
    shown = {name: dict(counts) for name, counts in words.items() if len(counts) <= _SHOWN_WORDS}
    profiles = {
        name: ColumnProfile(missing=missing[name], words=shown.get(name, {}))
        for name in (*(each.name for each in columns), *links)
    }
    zeros = total("zeros")
    for each in (each for each in columns if each.kind == "number"):
        profiles[each.name]["zeros"] = zeros[each.name]
    return table, TableProfile(
        rows=sum(part["rows"] for part in parts),
        latest=max((part["latest"] for part in parts if part["latest"] is not None), default=None),
        days=dict(sorted(total("days").items(), key=lambda item: int(item[0]))[-_SHOWN_DAYS:]),
        untimed=sum(part["untimed"] for part in parts),
        columns=profiles,
        dangling={},
        stored=sum(part["stored"] for part in parts),
    )


def _least_rows(counts: Counter[str], *, is_own: bool) -> int:
    """Return the number of rows that a value needs in order to be a category."""
    return 2 if is_own else max(2, counts.total() // 1000)


def _choose_categories(
    table: LinkedTable, words: dict[str, Counter[str]], *, is_own: bool, has_wide_paths: bool
) -> LinkedTable:
    """Return the table with the values of each category that get a column, and the rare ones that get a recency."""
    columns = {each.name: each for each in table.features.columns}
    rare = {}
    high_cardinality_columns = sum(len(counts) > MAX_CATEGORIES for counts in words.values())
    # If several columns have many values, as names and towns do, the higher limit would give too many features.
    entity_limit = _OWN_CATEGORIES if high_cardinality_columns <= 2 else MAX_CATEGORIES
    if has_wide_paths and high_cardinality_columns > 2:
        # A model then learns from too few rows to use their rarer values.
        entity_limit = max(MAX_CATEGORIES // high_cardinality_columns, _EVENT_CATEGORIES)
    limit = entity_limit if is_own else _EVENT_CATEGORIES
    for name, counts in words.items():
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        min_rows = _least_rows(counts, is_own=is_own)
        common = [word for word in ranked if counts[word] >= min_rows][:limit]
        columns[name] = replace(columns[name], categories=tuple(sorted(common)))
        rare_values = [word for word in ranked[len(common) :] if counts[word] >= _LEAST_RARE]
        gets_recencies = (
            columns[name].kind == "category" and not is_identifier_name(name) and len(rare_values) <= _RARE_WORDS
        )
        if rare_values and gets_recencies and not is_own:
            rare[name] = tuple(sorted(rare_values))
    return replace(table, features=replace(table.features, columns=tuple(columns.values())), rare_words=rare)


def _read_for_survey(
    batch: Batch,
    order: np.ndarray,
    *,
    table: LinkedTable,
    columns: Sequence[FeatureColumn],
    links: Sequence[str],
    zone: str | None,
) -> pa.Table:
    """Reduce a batch to what is counted: each column's missing values, zeros, categories and dates."""
    marks = {TIME: times_in(batch, table)}
    for name in (*(each.name for each in columns), *links):
        values = plain(batch.table[name])
        is_missing = values.is_null(nan_is_null=True)
        marks[f"missing/{name}"] = (
            pc.or_kleene(is_missing, pc.equal(values, "")) if is_text(values.type) else is_missing
        )
    for each in (each for each in columns if each.kind == "number"):
        marks[f"zeros/{each.name}"] = numbers_of(batch, each, table.key) == 0
    marks |= {f"words/{each.name}": column_words(batch, each) for each in columns if not each.width}
    marks |= {f"dates/{each.name}": dates_of(batch, each, zone) for each in columns if is_date(batch, each)}
    return pa.table(marks)


def _count(writer: BundleWriter, piece: Piece, until: float, end: float, is_dated: bool) -> _Counts:
    """Count the rows of one piece up to `until`, and the dates that lie after the data's `end`."""
    rows = 0
    untimed = 0
    latest = -np.inf
    counts = {key: Counter[str]() for key in ("days", "missing", "zeros", "dates", "scheduled")}
    words: dict[str, Counter[str]] = {}
    stored = 0
    for table in piece():
        stored += len(table)
        times = table[TIME].to_numpy()
        is_seen = (times <= until) & (times < np.inf)
        seen = table if is_seen.all() else table.filter(is_seen)
        times_seen = times[is_seen & (times > -np.inf)]
        rows = rows + len(seen)
        untimed = untimed + int((times == np.inf).sum())
        latest = max(latest, times_seen.max(initial=-np.inf))
        for day in pa.array(np.floor(times_seen / DAY).astype(np.int64)).value_counts().to_pylist() if is_dated else ():
            counts["days"][str(day["values"])] += day["counts"]
        for kind, _, name in (column.partition("/") for column in table.column_names):
            if kind in ("missing", "zeros"):
                counts[kind][name] += pc.sum(seen[f"{kind}/{name}"]).as_py() or 0
            elif kind == "words":
                words.setdefault(name, Counter()).update(count_words(plain(seen[f"words/{name}"])))
            elif kind == "dates":
                dates = table[f"dates/{name}"].to_numpy()
                counts[kind][name] += int(np.isfinite(dates).sum())
                counts["scheduled"][name] += int(((dates > end + DAY) & (dates < end + _PLACEHOLDER_DISTANCE)).sum())
    return _Counts(
        stored=stored,
        rows=rows,
        untimed=untimed,
        latest=float(latest) if np.isfinite(latest) else None,
        words={name: dict(some) for name, some in words.items()},
        **counts,  # type: ignore[typeddict-item]
    )

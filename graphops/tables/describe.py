"""Computes the features along the paths of foreign keys.

Each timed row is described once, as of its own time. A question then reads statistics of the rows before its cutoff.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.features import FeatureColumn
from graphops.runtime.units import Plan
from graphops.tables.categories import decode, is_coded, read_codes, with_one_hot_columns
from graphops.tables.clocks import DAY
from graphops.tables.dataset import PAST_LABELS
from graphops.tables.features import (
    COUNT,
    LAST,
    RECENCY,
    SCHEDULED,
    TOTAL,
    Column,
    Feature,
    Origin,
    category_columns,
    features_in,
    group_name,
    with_features,
)
from graphops.tables.history import Figure, History, Timelines
from graphops.tables.joins import SHARD_BYTES, Joins, Rows, extended, matches
from graphops.tables.observed import Coverage
from graphops.tables.paths import BACK, DAYS, OWN_AGE, Children, View, columns_read, width_of
from graphops.tables.rows import Tables
from graphops.tables.scan import DATE, DETAIL, ID, TIME, group_of, is_feature, key_of, rare_word_of, times_of

AGE = "age"  # the statistic of the time since the entity's own row was created
DAYS_LEFT = "days left"  # the statistic of the time until a scheduled date
IS_SCHEDULED = "@is scheduled"  # A question about a row that is listed ahead of its time may read that row.

_OWN_TIME = "@own time"  # A question may be asked at the very time of its own row.
RARE_RECENCY = "recency of a rare category"
FADING_DAYS = 30

# An event's dates are also kept as they are, so that each question can count from its own cutoff. The `window` of
# such a feature is `SCHEDULED`, or this.
_ONCE_PASSED = "once it has passed"


@dataclass(frozen=True)
class _Reading:
    """How one table's rows are read."""

    name: str
    is_dated: bool  # The times are dates, and not plain numbers.
    has_clock: bool
    is_timed: bool  # by its own clock, or by that of a parent
    lag: float  # see `Clock.lag`
    schedules: frozenset[str]
    rare_words: Mapping[str, Sequence[str]]
    coverage: Coverage

    @property
    def day(self) -> float:
        return DAY if self.is_dated else 1

    def origin(self, column: str | None) -> Origin | None:
        return None if self.name == PAST_LABELS else Origin(self.name, column)

    def is_scheduled(self, feature: Feature) -> bool:
        return not feature.path and feature.origin is not None and feature.origin.column in self.schedules


@dataclass(frozen=True)
class Describer:
    """Adds the features of a `View` to rows that each have a key and a time.

    Attributes:
        tables: The data set.
        is_dated: Whether its times are dates, and not plain numbers.
        spans: Further windows in which to count events, by their names.
        is_for_questions: Whether each row has a cutoff of its own, unlike the nodes of a graph.
    """

    tables: Tables
    is_dated: bool
    spans: Mapping[str, float] = field(default_factory=dict)
    is_for_questions: bool = False

    def describe(self, rows: Rows, view: View) -> Plan[Rows]:
        """Add all that `view` reads about each row's entity."""
        width = width_of(self.tables.dataset, view, is_own=True)
        # Each table of rows costs a pass over its shard's events, and some work for every column.
        rows = rows.coalesced(SHARD_BYTES // (4 * max(width, 1)))
        return (yield from self._look_up(rows, ID, view, (), is_own=True)).map(with_one_hot_columns)

    def _look_up(self, rows: Rows, key: str, view: View, links: tuple[str, ...], *, is_own: bool = False) -> Plan[Rows]:
        """Add all that `view` reads about the row that `key` points to, which was reached by following `links`."""
        if self.tables.dataset.tables[view.table].files:
            parents = yield from self._rows(view, is_own=is_own)
            combine = partial(_look_up, key=key, links=links, reading=self._reading(view.table), is_own=is_own)
            rows = yield from self.tables.joins.join(rows, key, parents, ID, combine)
        return (yield from self._follow(rows, key, view, links))

    def _rows(self, view: View, *, is_own: bool = False, by: str | None = None) -> Plan[Rows]:
        keys = [ID] if by is None or view.children else []
        keys += [key_of(link) for link in (by, *(link for link, _ in view.parents)) if link]
        table = self.tables.dataset.tables[view.table]
        columns = columns_read(self.tables.dataset, view, is_own=is_own)
        coded = [each for each in columns if each.kind == "category"]
        codes = [each.name for each in coded], partial(read_codes, columns=coded, rare_words=table.rare_words)
        others = [each for each in columns if each not in coded]
        rows = yield from self.tables.timed(view.table, others, only=keys, more=codes)
        return rows.map(partial(with_records, table=view.table, columns=table.features.columns))

    def _reading(self, name: str) -> _Reading:
        table = self.tables.dataset.tables[name]
        return _Reading(
            name=name,
            is_dated=self.is_dated,
            has_clock=bool(table.clock),
            is_timed=name in self.tables.dataset.timed,
            lag=table.clock.lag if table.clock else 0.0,
            schedules=frozenset(table.schedules),
            rare_words=table.rare_words,
            coverage=table.coverage,
        )

    def _follow(self, rows: Rows, key: str, view: View, links: tuple[str, ...]) -> Plan[Rows]:
        """Add the statistics of the view's children, and then what it reads about its parents."""
        dataset = self.tables.dataset
        joins = self.tables.joins
        described = yield from joins.side_by_side(partial(self._children, each) for each in view.children)
        for each, children in zip(view.children, described, strict=True):
            child = dataset.tables[each.view.table]
            reading = self._reading(each.view.table)
            link = key_of(each.link)
            others = {other.parent for name, other in child.links.items() if name != each.link}
            combine = partial(
                _aggregate,
                key=key,
                each=each,
                reading=reading,
                links=links,
                spans=self.spans,
                are_parts=key == ID and not child.clock,
                have_own_times=bool(child.clock or others & dataset.timed),
            )
            rows = yield from joins.join(rows, key, children, link, combine, partial(Timelines, link=link))
        for link, parent in view.parents:
            rows = yield from self._look_up(rows, key_of(_prefix(links) + link), parent, (*links, link))
        return rows

    def _children(self, each: Children, joins: Joins) -> Plan[Rows]:
        """Return the rows of one table of children, each described as of its own time."""
        describer = replace(self, tables=replace(self.tables, joins=joins))
        dataset = self.tables.dataset
        reading = self._reading(each.view.table)
        with_ages = partial(_with_ages, reading=reading, keeps_dates=self.is_for_questions and each.with_pace)
        children = (yield from describer._rows(each.view, by=each.link)).map(with_ages)
        if not _has_children(each.view):  # Then its parents' columns are added on arrival, and never travel.
            children = yield from joins.route(children, key_of(each.link))
        size = children.size + 4 * dataset.tables[each.view.table].rows * width_of(dataset, each.view)
        children = yield from describer._follow(replace(children, size=size), ID, each.view, ())
        return children.map(partial(on_observed_clock, reading.coverage)) if reading.coverage else children


def _has_children(view: View) -> bool:
    return bool(view.children) or any(_has_children(parent) for _, parent in view.parents)


def _prefix(links: tuple[str, ...]) -> str:
    return "".join(f"{link}." for link in links)


def with_records(rows: pa.Table, *, table: str, columns: Sequence[FeatureColumn]) -> pa.Table:
    """Describe the encoded columns of one table. Within a table, each of the user's columns is one group."""
    by_group = {group_of(column.name): column for column in columns}
    categories: dict[str, str] = {}
    for group, column in by_group.items():
        categories |= category_columns(group, column.categories, beside_number=column.width > 0)
    described = {}
    for name in filter(is_feature, rows.column_names):
        column = by_group[group_name(name)]
        feature = Feature(
            None if table == PAST_LABELS else Origin(table, column.name),
            is_date=name == group_name(name) + DATE,
            is_category=not column.width,
            is_target=table == PAST_LABELS,
            category=categories.get(name),
        )
        described[Column(name, feature)] = rows[name]
    return with_features(rows, described)


def on_observed_clock(coverage: Coverage, rows: pa.Table) -> pa.Table:
    """Return the rows with their times on a clock that stops during their table's gaps."""
    return extended(rows, {TIME: coverage.row_times(times_of(rows))})


def age(dates: np.ndarray, moments: np.ndarray, *, is_dated: bool, lag: float = 0.0) -> pa.Array:
    """Return the days from each date to its moment. A date that is yet to come is hidden like any later row."""
    if not (is_dated and np.isfinite(moments).any()):
        return pa.array((dates / DAY).astype(np.float32))
    with np.errstate(invalid="ignore"):
        is_over = dates + (DAY - 1) * (dates % DAY == 0) <= moments
        return pa.array(np.where(is_over, (moments - lag - dates) / DAY, np.nan).astype(np.float32))


def _with_ages(rows: pa.Table, *, reading: _Reading, keeps_dates: bool) -> pa.Table:
    """Turn the dates of events into ages, as of each event's own time.

    A scheduled date is also kept as it is. With `keeps_dates` so is any other, such as that of a payment, which the
    event itself came too early to see.
    """
    columns = {}
    for name, feature in features_in(rows).items():
        if not feature.is_date:
            continue
        dates = rows[name].to_numpy()
        columns[Column(name, feature)] = age(dates, times_of(rows), is_dated=reading.is_dated, lag=reading.lag)
        if reading.is_scheduled(feature):
            scheduled = replace(feature, window=SCHEDULED, is_date=False)
            columns[Column(f"{group_name(name)}{DETAIL}due", scheduled)] = pa.array(dates / DAY)
        elif keeps_dates and reading.is_dated:
            columns[Column(f"{group_name(name)}{DETAIL}last row", replace(feature, window=_ONCE_PASSED))] = rows[name]
    return with_features(rows, columns) if columns else rows


def _look_up(
    rows: pa.Table, parents: pa.Table, *, key: str, links: tuple[str, ...], reading: _Reading, is_own: bool
) -> pa.Table:
    """Add the columns of each row's parent, unless that was created after the row's time."""
    places = matches(rows[key], parents[ID])
    moments = times_of(rows)
    created = parents[TIME].take(places).fill_null(-np.inf).to_numpy()
    is_hidden = created > moments
    columns = {}
    others = {}
    if is_own:
        is_hidden = created - reading.lag > np.nextafter(moments, np.inf)
        others[_OWN_TIME] = pa.array(np.where(is_hidden, moments, np.maximum(moments, created)))
        if reading.has_clock:
            waited = np.where(is_hidden | np.isinf(created), np.nan, moments - created) / reading.day
            columns[Column(OWN_AGE + DETAIL, Feature(None, statistic=AGE))] = waited.clip(0).astype(np.float32)
        if IS_SCHEDULED in rows.column_names:
            is_hidden &= ~rows[IS_SCHEDULED].to_numpy()
    found = parents.take(pc.if_else(is_hidden, None, places))
    prefix = _prefix(links)
    for name in found.column_names:
        if name.startswith(key_of("")):
            others[key_of(prefix + name.removeprefix(key_of("")))] = found[name]
    for name, feature in features_in(parents).items():
        column = Column(prefix + name, replace(feature, path=links))
        if not feature.is_date:
            columns[column] = found[name]
            continue
        dates = found[name].to_numpy()
        columns[column] = age(dates, moments, is_dated=reading.is_dated)
        if reading.is_scheduled(feature) and reading.is_dated:
            left = replace(column.feature, statistic=DAYS_LEFT, window=SCHEDULED, is_date=False)
            days = ((dates - moments) / DAY).astype(np.float32)
            columns[Column(f"{prefix}{group_name(name)}{DETAIL}{DAYS_LEFT}", left)] = days
    return with_features(extended(rows, others), columns)


def _aggregate(
    rows: pa.Table,
    children: Timelines,
    *,
    key: str,
    each: Children,
    reading: _Reading,
    links: tuple[str, ...],
    spans: Mapping[str, float],
    are_parts: bool,
    have_own_times: bool,
) -> pa.Table:
    """Add statistics of each row's children. Those that `are_parts` of it, as lines are of an order, exist with it.

    Children that do not `have_own_times` have at most their parent's. Every cutoff sees all of them, whenever they were
    really written, so only their ages count as dated.
    """
    moments = rows[_OWN_TIME if are_parts and _OWN_TIME in rows.column_names else TIME].to_numpy()
    cutoffs = np.where(rows[key].is_valid().to_numpy(), moments, np.nan)
    if reading.coverage:
        cutoffs = (replace(reading.coverage, lag=0) if are_parts else reading.coverage).cutoffs(cutoffs)
    measure = partial(_measure, each=each, reading=reading, spans=spans)
    columns = {}
    on_path = cache(partial(_on_path, (*links, each.name), reading=reading, have_own_times=have_own_times))
    for (suffix, feature), values in children.figures(rows[key].fill_null(0).to_numpy(), cutoffs, measure).items():
        if feature.statistic == COUNT:
            values = np.log1p(values)
        elif feature.statistic == RECENCY:
            values = np.log1p((values + reading.lag) / reading.day)
        elif feature.statistic == RARE_RECENCY:
            values = 1 / (1 + values / reading.day / FADING_DAYS)
        elif feature.window == SCHEDULED:
            values = values - moments / DAY
        elif feature.window == _ONCE_PASSED:
            values = age(values, moments, is_dated=True).to_numpy()
        columns[Column(_prefix(links) + each.name + suffix, on_path(feature))] = values.astype(np.float32)
    return with_features(rows, columns)


def _on_path(path: tuple[str, ...], feature: Feature, *, reading: _Reading, have_own_times: bool) -> Feature:
    """Return the record of a statistic of the children at the end of `path`."""
    is_an_age = feature.statistic in (RECENCY, RARE_RECENCY) or bool(feature.window)
    is_dated = feature.is_dated or have_own_times or (reading.is_timed and is_an_age)
    return replace(feature, path=(*path, *feature.path), is_dated=is_dated)


def _measure(
    history: History, *, each: Children, reading: _Reading, spans: Mapping[str, float]
) -> dict[Column, Figure]:
    """Return the statistics of the children. Each name is what follows the path in the column's full name."""
    count = Feature(reading.origin(None), statistic=COUNT)
    figures = {Column(f" count{DETAIL}", count): history.count()}
    if each.with_pace:
        figures |= dict(_pace(history, reading, spans))
    for name, feature in features_in(history.rows).items():
        is_own = not feature.path
        if is_own and feature.window == _ONCE_PASSED:
            column = Column(f".{name}{DATE}", replace(feature, statistic=LAST))
            (figures[column],) = history.statistics(name, [LAST])
            continue
        wanted = each.own if is_own else each.further
        window = feature.window if is_own else ""
        if window == SCHEDULED:
            wanted = tuple(statistic for statistic in wanted if statistic not in ("sum", TOTAL))
        categories: Sequence[str | None]
        if is_coded(history.rows.schema.field(name)):
            categories, codes = decode(history.rows[name])
            found = history.category_statistics(codes, len(categories), wanted)
        else:
            categories = [None]
            found = [[figure] for figure in history.statistics(name, wanted)]
        for statistic, by_category in zip(wanted, found, strict=True):
            summary = replace(feature, statistic=statistic, window=window, is_date=False)
            for category, figure in zip(categories, by_category, strict=True):
                marked = summary if category is None else replace(summary, category=category)
                figures[Column(f".{name}{category or ''}{DETAIL}{statistic}", marked)] = figure
    return figures


def _pace(history: History, reading: _Reading, spans: Mapping[str, float]) -> Iterator[tuple[Column, Figure]]:
    """Yield the counts of recent events, and the times since some of them."""
    origin = reading.origin(None)
    for window, span in ({f"{days} days": days * reading.day for days in DAYS} | dict(spans)).items():
        yield Column(f" count{DETAIL}{window}", Feature(origin, (), COUNT, window)), history.count(span - reading.lag)
    for back in (*BACK, None):
        window = "" if back == 1 else f"{back} events back" if back else "the first event"
        yield Column(f" recency{DETAIL}{back or 'first'}", Feature(origin, (), RECENCY, window)), history.since(back)
    for column, words in reading.rare_words.items():
        if rare_word_of(column) not in history.rows.column_names:  # The view does not read this column.
            continue
        feature = Feature(reading.origin(column), statistic=RARE_RECENCY)
        for word, wait in zip(words, history.since_each(rare_word_of(column), len(words)), strict=True):
            yield Column(f".{group_of(column)}{DETAIL}lately {word}", replace(feature, category=word)), wait

"""Computes point-in-time features by following foreign keys, in the manner of deep feature synthesis.

To *describe* a row is to add its features. A `View` from `paths.py` says which joins to make. A step up to a parent
copies the parent's columns, and a step down to children aggregates those that came before the row's time.

The work is recursive. For "the mean price of the products that a customer ordered", each order first gets its product's
price, as of the order's own time. A question, which is a customer at a cutoff, then averages over the orders before
that cutoff. So each order is described only once, however many cutoffs read it.
"""

from collections import Counter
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
    FIRST_EVENT,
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
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import SHARD_BYTES, Joins, Rows, extended, matches
from graphops.tables.observed import Coverage
from graphops.tables.paths import BACK, DAYS, OWN_AGE, Children, View, columns_read, tables_below, width_of
from graphops.tables.rows import Tables
from graphops.tables.scan import DATE, DETAIL, ID, TIME, group_of, is_feature, key_of, keys_of, rare_word_of, times_of

AGE = "age"  # the statistic of the time since the entity's own row was created
DAYS_LEFT = "days left"  # the statistic of the time until a scheduled date
# A column that marks the questions whose own row is listed ahead of its time. They may read that row nonetheless.
IS_SCHEDULED = "@is scheduled"

# A column with the time as of which a question reads the parts of its own row, such as an order's lines. It is just
# after the cutoff if the question is asked at the very time at which that row is created.
_OWN_TIME = "@own time"
RARE_RECENCY = "recency of a rare category"  # the statistic 1 / (1 + days since the value occurred / FADING_DAYS)
FADING_DAYS = 30

# An event's date columns are turned into ages, and are also kept as dates so that each question can count from its own
# cutoff. Such a copy has the `window` `SCHEDULED` if the date is set in advance, and this one otherwise.
_ONCE_PASSED = "once it has passed"


@dataclass(frozen=True)
class _Reading:
    """The facts about one table that workers need. `LinkedTable` explains the last three fields."""

    name: str
    is_dated: bool  # The times are dates, and not plain numbers.
    has_clock: bool
    is_timed: bool  # Its rows have a time, from a time column of its own or from a parent.
    lag: float  # see `Clock.lag`
    schedules: frozenset[str]
    rare_words: Mapping[str, Sequence[str]]
    coverage: Coverage

    @property
    def day(self) -> float:
        """The length of a day on the tables' time scale. Where times are plain numbers, it is 1."""
        return DAY if self.is_dated else 1

    def origin(self, column: str | None) -> Origin | None:
        return None if self.name == PAST_LABELS else Origin(self.name, column)

    def is_scheduled(self, feature: Feature) -> bool:
        """Return whether the feature is one of this table's own dates that are set in advance."""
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
        """Return the rows with all the features that `view` gives for each row's entity."""
        width = width_of(self.tables.dataset, view, is_own=True)
        # Each batch costs a pass over its shard's events, so batches are made as large as fits, at 4 bytes a feature.
        rows = rows.coalesced(SHARD_BYTES // (4 * max(width, 1)))
        return (yield from self._look_up(rows, ID, view, (), is_own=True)).map(with_one_hot_columns)

    def with_stored_tables(self, view: View) -> Plan["Describer"]:
        """Return a describer that reads a stored copy of each table which several of the view's paths step down to.

        That pays in a trial, where the copy holds only the rows of a few entities. The view must read all columns.
        """
        supplied = dict(self.tables.supplied)
        for name, steps in Counter(tables_below(view)).items():
            table = self.tables.dataset.tables[name]
            is_sampled = self.tables.drawn and self.tables.drawn.key_in(self.tables.dataset, name) not in (None, ID)
            if steps > 1 and is_sampled and name not in supplied:
                rows = yield from self._scan_columns(View(name, (), ()), list(keys_of(table)))
                supplied[name] = yield from self.tables.joins.store(rows)
        return replace(self, tables=replace(self.tables, supplied=supplied))

    def _look_up(self, rows: Rows, key: str, view: View, links: tuple[str, ...], *, is_own: bool = False) -> Plan[Rows]:
        """Add the features of the row that the column `key` points to.

        `links` is the path that led to that row. `is_own` says that it is the entity's own row, and not a parent.
        """
        if self.tables.dataset.tables[view.table].files:
            parents = yield from self._scan_rows(view, is_own=is_own)
            combine = partial(
                _add_parent_columns, key=key, links=links, reading=self._reading(view.table), is_own=is_own
            )
            rows = yield from self.tables.joins.join(rows, key, parents, ID, combine)
        return (yield from self._follow(rows, key, view, links))

    def _scan_rows(self, view: View, *, is_own: bool = False, by: str | None = None) -> Plan[Rows]:
        """Scan the columns and keys that the view needs of its table. `by` is the foreign key to the table above."""
        keys = [ID] if by is None or view.children else []
        keys += [key_of(link) for link in (by, *(link for link, _ in view.parents)) if link]
        return self._scan_columns(view, keys, is_own=is_own)

    def _scan_columns(self, view: View, keys: Sequence[str], *, is_own: bool = False) -> Plan[Rows]:
        table = self.tables.dataset.tables[view.table]
        columns = columns_read(self.tables.dataset, view, is_own=is_own)
        categorical = [each for each in columns if each.kind == "category"]
        codes = (
            [each.name for each in categorical],
            partial(read_codes, columns=categorical, rare_words=table.rare_words),
        )
        other_columns = [each for each in columns if each not in categorical]
        rows = yield from self.tables.timed(view.table, other_columns, only=keys, more=codes)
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
        """Add the aggregates of the view's children, and then the features of its parents."""
        dataset = self.tables.dataset
        joins = self.tables.joins
        described = yield from joins.side_by_side(partial(self._describe_children, each) for each in view.children)
        for each, children in zip(view.children, described, strict=True):
            child = dataset.tables[each.view.table]
            reading = self._reading(each.view.table)
            link = key_of(each.link)
            other_parents = {other.parent for name, other in child.links.items() if name != each.link}
            combine = partial(
                _aggregate,
                key=key,
                each=each,
                reading=reading,
                links=links,
                spans=self.spans,
                are_parts=key == ID and not child.clock,
                have_own_times=bool(child.clock or other_parents & dataset.timed),
            )
            rows = yield from joins.join(rows, key, children, link, combine, partial(ShardEvents, link=link))
        for link, parent in view.parents:
            rows = yield from self._look_up(rows, key_of(_prefix(links) + link), parent, (*links, link))
        return rows

    def _describe_children(self, each: Children, joins: Joins) -> Plan[Rows]:
        """Return the rows of one table of children, each described as of its own time."""
        describer = replace(self, tables=replace(self.tables, joins=joins))
        dataset = self.tables.dataset
        reading = self._reading(each.view.table)
        with_ages = partial(_with_ages, reading=reading, keeps_dates=self.is_for_questions and each.with_pace)
        children = (yield from describer._scan_rows(each.view, by=each.link)).map(with_ages)
        if not _has_children(each.view):  # Shuffle first, so that the parents' columns need not be shuffled too.
            children = yield from joins.route(children, key_of(each.link))
        size = children.size + 4 * dataset.tables[each.view.table].rows * width_of(dataset, each.view)
        children = yield from describer._follow(replace(children, size=size), ID, each.view, ())
        return children.map(partial(on_observed_clock, reading.coverage)) if reading.coverage else children


def _has_children(view: View) -> bool:
    """Return whether any path of the view steps down to a table of children."""
    return bool(view.children) or any(_has_children(parent) for _, parent in view.parents)


def _prefix(links: tuple[str, ...]) -> str:
    return "".join(f"{link}." for link in links)


def with_records(rows: pa.Table, *, table: str, columns: Sequence[FeatureColumn]) -> pa.Table:
    """Attach a `Feature` record to each encoded column of one table. Each of the user's columns is one group."""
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
    """Return the days from each date to its moment, or NaN for a date that has not passed by then.

    A date at midnight has passed only at the end of its day. If the moments are not dates, or none is finite, there is
    nothing to count from, and the result is the days since 1970.
    """
    if not (is_dated and np.isfinite(moments).any()):
        return pa.array((dates / DAY).astype(np.float32))
    with np.errstate(invalid="ignore"):
        is_over = dates + (DAY - 1) * (dates % DAY == 0) <= moments
        return pa.array(np.where(is_over, (moments - lag - dates) / DAY, np.nan).astype(np.float32))


def _with_ages(rows: pa.Table, *, reading: _Reading, keeps_dates: bool) -> pa.Table:
    """Turn the date columns of events into ages, as of each event's own time.

    A scheduled date is also kept as a date. With `keeps_dates`, so is every other date. An invoice's payment date, for
    example, has no age at the invoice's own time, but a later cutoff may see it.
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


def _add_parent_columns(
    rows: pa.Table, parents: pa.Table, *, key: str, links: tuple[str, ...], reading: _Reading, is_own: bool
) -> pa.Table:
    """Add the columns of each row's parent. They are null if the parent was created after the row's time.

    With `is_own`, the rows are questions and each parent is the entity's own row. That row is visible from its very
    time on, and its age becomes a feature.
    """
    parent_positions = matches(rows[key], parents[ID])
    moments = times_of(rows)
    created = parents[TIME].take(parent_positions).fill_null(-np.inf).to_numpy()
    is_hidden = created > moments
    features = {}
    helper_columns = {}
    if is_own:
        is_hidden = created - reading.lag > np.nextafter(moments, np.inf)
        helper_columns[_OWN_TIME] = pa.array(np.where(is_hidden, moments, np.maximum(moments, created)))
        if reading.has_clock:
            ages = np.where(is_hidden | np.isinf(created), np.nan, moments - created) / reading.day
            features[Column(OWN_AGE + DETAIL, Feature(None, statistic=AGE))] = ages.clip(0).astype(np.float32)
        if IS_SCHEDULED in rows.column_names:
            is_hidden &= ~rows[IS_SCHEDULED].to_numpy()
    matched = parents.take(pc.if_else(is_hidden, None, parent_positions))
    prefix = _prefix(links)
    for name in matched.column_names:
        if name.startswith(key_of("")):
            helper_columns[key_of(prefix + name.removeprefix(key_of("")))] = matched[name]
    for name, feature in features_in(parents).items():
        column = Column(prefix + name, replace(feature, path=links))
        if not feature.is_date:
            features[column] = matched[name]
            continue
        dates = matched[name].to_numpy()
        features[column] = age(dates, moments, is_dated=reading.is_dated)
        if reading.is_scheduled(feature) and reading.is_dated:
            days_left = replace(column.feature, statistic=DAYS_LEFT, window=SCHEDULED, is_date=False)
            days = ((dates - moments) / DAY).astype(np.float32)
            features[Column(f"{prefix}{group_name(name)}{DETAIL}{DAYS_LEFT}", days_left)] = days
    return with_features(extended(rows, helper_columns), features)


def _aggregate(
    rows: pa.Table,
    children: ShardEvents,
    *,
    key: str,
    each: Children,
    reading: _Reading,
    links: tuple[str, ...],
    spans: Mapping[str, float],
    are_parts: bool,
    have_own_times: bool,
) -> pa.Table:
    """Add the aggregates of each row's children up to that row's time.

    Args:
        rows: The rows to describe.
        children: The rows of the child table, indexed by key and time.
        key: The column of `rows` that the children point to.
        each: The step down to the children, with the statistics to compute.
        reading: The facts about the child table.
        links: The path that led to the table which the children point to.
        spans: Further windows in which to count events, by their names.
        are_parts: Whether the children are created together with their parent, as the lines of an order are.
        have_own_times: Whether the children have a time other than their parent's. If not, every cutoff sees all of
            them, whenever they were really written. Only their ages are then marked `is_dated`.
    """
    moments = rows[_OWN_TIME if are_parts and _OWN_TIME in rows.column_names else TIME].to_numpy()
    cutoffs = np.where(rows[key].is_valid().to_numpy(), moments, np.nan)
    if reading.coverage:
        cutoffs = (replace(reading.coverage, lag=0) if are_parts else reading.coverage).cutoffs(cutoffs)
    measure = partial(_child_statistics, each=each, reading=reading, spans=spans)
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


def _child_statistics(
    history: EventHistory, *, each: Children, reading: _Reading, spans: Mapping[str, float]
) -> dict[Column, PartialAggregate]:
    """Return the aggregates of the children. Each name is what follows the path in the column's full name."""
    count = Feature(reading.origin(None), statistic=COUNT)
    figures = {Column(f" count{DETAIL}", count): history.count()}
    if each.with_pace:
        figures |= dict(_recency_and_frequency(history, reading, spans))
    for name, feature in features_in(history.rows).items():
        is_own = not feature.path
        if is_own and feature.window == _ONCE_PASSED:
            column = Column(f".{name}{DATE}", replace(feature, statistic=LAST))
            (figures[column],) = history.statistics(name, [LAST])
            continue
        statistics = each.own if is_own else each.further
        window = feature.window if is_own else ""
        if window == SCHEDULED:
            statistics = tuple(statistic for statistic in statistics if statistic not in ("sum", TOTAL))
        categories: Sequence[str | None]
        if is_coded(history.rows.schema.field(name)):
            categories, codes = decode(history.rows[name])
            by_statistic = history.category_statistics(codes, len(categories), statistics)
        else:
            categories = [None]
            by_statistic = [[figure] for figure in history.statistics(name, statistics)]
        for statistic, by_category in zip(statistics, by_statistic, strict=True):
            summary = replace(feature, statistic=statistic, window=window, is_date=False)
            for category, figure in zip(categories, by_category, strict=True):
                marked = summary if category is None else replace(summary, category=category)
                figures[Column(f".{name}{category or ''}{DETAIL}{statistic}", marked)] = figure
    return figures


def _recency_and_frequency(
    history: EventHistory, reading: _Reading, spans: Mapping[str, float]
) -> Iterator[tuple[Column, PartialAggregate]]:
    """Yield the recency and frequency features: the counts of recent events, and the times since earlier ones."""
    origin = reading.origin(None)
    for window, span in ({f"{days} days": days * reading.day for days in DAYS} | dict(spans)).items():
        yield Column(f" count{DETAIL}{window}", Feature(origin, (), COUNT, window)), history.count(span - reading.lag)
    for back in (*BACK, None):
        window = "" if back == 1 else f"{back} events back" if back else FIRST_EVENT
        yield Column(f" recency{DETAIL}{back or 'first'}", Feature(origin, (), RECENCY, window)), history.since(back)
    for column, words in reading.rare_words.items():
        if rare_word_of(column) not in history.rows.column_names:  # The view does not read this column.
            continue
        feature = Feature(reading.origin(column), statistic=RARE_RECENCY)
        for word, wait in zip(words, history.since_each(rare_word_of(column), len(words)), strict=True):
            yield Column(f".{group_of(column)}{DETAIL}lately {word}", replace(feature, category=word)), wait

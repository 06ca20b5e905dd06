"""A name that a person can read for each feature of linked tables, and its values in the user's own units.

Names are composed from the `Feature` records and the schema. They hold none of the punctuation that LightGBM and
XGBoost refuse in column names, and they differ by more than their case, as SQL requires.

Most features are a statistic of the rows at the end of a path of foreign keys. A step up the path goes to the one row
that a key points to, and a step down goes to the many rows that point back. For example, the mean of `price` one step
down from customers is named "mean price in orders". A block is a family of features that one piece of code makes, and a
question is an entity at a cutoff time.
"""

import calendar
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from graphops.blocks import outcomes, recent
from graphops.io.features import FeatureColumn
from graphops.predict.readable import ReadableFeature, ReadableSubject, is_flag
from graphops.predict.reasons import FeatureSource
from graphops.tables import describe
from graphops.tables.as_graph import subject_of
from graphops.tables.clocks import DAY
from graphops.tables.dataset import PAST_LABELS, Dataset, LinkedTable
from graphops.tables.features import COUNT, LAST, RECENCY, SCHEDULED, TOTAL, VALUE, Feature, Origin, group_name
from graphops.tables.inspection import QUESTION_COLUMNS
from graphops.tables.steps import Step, Steps, follow, path_down_to, steps_of
from graphops.tasks.base import Questions
from graphops.tasks.windows import Duration
from graphops.tasks.wording import ADJECTIVES, singular

_REFUSED_BY_OTHER_LIBRARIES = re.compile(r'[\s\x00-\x1f",:<\[\]{}]+')
_TAKEN_NAMES = ("id", "time", "label")
_ADJECTIVES = ADJECTIVES | {TOTAL: "total", "distinct": "number of distinct"}
_LAST_FEW = {"mean of last 4": "the last 4", "mean of last 16": "the last 16"}
_UNADJUSTED = "unadjusted"  # the statistic of the last window's amount, which only a target with seasons has

ColumnKind = Literal["number", "flag", "date", "schedule", "text", "vector"]


def _count(logarithms: np.ndarray) -> np.ndarray:
    return np.expm1(logarithms.astype(np.float64)).round()


def _days_from_fading(fading: np.ndarray) -> np.ndarray:
    """Undo the fading recency of a rare category, which is 0 if the category has never occurred."""
    return (1 / np.where(fading > 0, fading, np.nan) - 1) * describe.FADING_DAYS


@dataclass(frozen=True)
class _Events:
    """A phrase for some rows, such as the `table` "orders" with the `qualifier` " of the same products"."""

    table: str
    qualifier: str = ""

    def __str__(self) -> str:
        return self.table + self.qualifier

    def one(self, which: str) -> str:
        """Return the phrase for one of the rows, such as "the latest order" if `which` is "the latest"."""
        return f"{which} {singular(self.table)}{self.qualifier}"


@dataclass(frozen=True)
class _WindowTarget:
    """What a window question measures, from which the `recent` block's features are named."""

    events: _Events
    statistic: str
    column: str | None
    length: Duration
    source: FeatureSource | None
    has_seasons: bool = False  # whether the target's earlier amounts were divided by their season factors

    def span(self, windows: int) -> str:
        """Return the length of this many windows in words, such as "60 days", or "month" for a single month."""
        return str(replace(self.length, count=windows * self.length.count)).removeprefix("1 ")


@dataclass(frozen=True)
class FeatureNamer:
    """Names the features of questions about the table `of`. It is small enough to send to every worker."""

    of: str
    steps: Steps
    kinds: Mapping[Origin, ColumnKind]
    is_dated: bool
    target: _WindowTarget | None
    is_yes_or_no: bool = False  # whether the labels are booleans, which their features call 0 and 1

    @staticmethod
    def of_table(dataset: Dataset, of: str, questions: Questions | None = None) -> "FeatureNamer":
        """Return the namer for the rows of a table, or for timed `questions` about them."""
        tables = {**dataset.tables, **({QUESTION_COLUMNS: questions.own} if questions and questions.own else {})}
        kinds = {
            Origin(name, column.name): _kind_of(table, column)
            for name, table in tables.items()
            for column in table.features.columns
        }
        steps = steps_of(dataset)
        target = None
        if questions and (window := questions.window):
            table, column = window.column
            # An expression's columns are among the deciding ones too, so only a plain target shows a `where`.
            is_plain = bool(column) or window.statistic == COUNT
            is_filtered = is_plain and bool({*window.deciding, *window.parent_columns} - {column})
            path = path_down_to(steps, of, table)
            source = FeatureSource(path=list(path), table=table, column=column) if path else None
            events = _Events(f"matching {table}" if is_filtered else table)
            target = _WindowTarget(events, window.statistic, column, window.length, source)
        if not questions:
            return FeatureNamer(of, steps, kinds, dataset.is_dated, None)
        is_yes_or_no = questions.target is not None and questions.target.declared == pa.bool_()
        return FeatureNamer(of, steps, kinds, questions.is_dated, target, is_yes_or_no)

    def __call__(self, features: Mapping[str, Feature]) -> dict[str, ReadableFeature]:
        """Return the readable form of each column, with distinct names.

        Where the `recent` block repeats a quantity of the paths, its group joins theirs, so that one fact never gives
        two reasons.
        """
        namer = self
        if self.target and any(feature.statistic == _UNADJUSTED for feature in features.values()):
            namer = replace(self, target=replace(self.target, has_seasons=True))
        drafts = {key: namer._draft(key, feature) for key, feature in sorted(features.items())}
        first_with_name: dict[str, str] = {}
        joined_groups: dict[str, str] = {}
        names = DistinctNames()
        readable: dict[str, ReadableFeature] = {}
        for key, draft in sorted(drafts.items(), key=lambda item: item[1].may_repeat):
            first = first_with_name.setdefault(draft.name, key)
            is_repeat = draft.may_repeat and first != key and features[first].statistic != VALUE
            if is_repeat and (group_name(key) not in joined_groups or features[key].statistic == RECENCY):
                joined_groups[group_name(key)] = group_name(first)
            name = readable[first].name if is_repeat else names.add(draft.name)
            readable[key] = replace(draft, name=name, topic=draft.topic or name, is_repeat=is_repeat)
        return {
            key: replace(each, group=joined_groups.get(group_name(key), group_name(key)))
            for key, each in readable.items()
        }

    @property
    def _days(self) -> str:
        return "days" if self.is_dated else "time"

    def _draft(self, key: str, feature: Feature) -> ReadableFeature:
        """Name one feature, without regard to whether another feature has the same name."""
        if feature.origin:
            is_of_label_table = feature.origin.table == QUESTION_COLUMNS and QUESTION_COLUMNS not in self.steps
            path = () if is_of_label_table else feature.path
            if (steps := follow(self.steps, self.of, path)) is not None:
                source = FeatureSource(path=list(path), table=feature.origin.table, column=feature.origin.column)
                named = replace(self._name_along_path(feature, feature.origin, steps), source=source)
                return _name_relative_to_group(named, feature.relative_to) if feature.relative_to else named
        elif feature.path == (PAST_LABELS,):
            return self._name_earlier_labels(feature)
        elif self.target and feature.path in {(recent.AMOUNT,), (recent.PACE,), (recent.SAME_WINDOW,)}:
            return replace(self._name_target_history(feature, self.target), source=self.target.source, may_repeat=True)
        elif feature.path == (recent.CALENDAR,):
            return _name_calendar_feature(feature)
        elif feature.path and (feature.subject or feature.statistic in (outcomes.OUTCOME_COUNT, outcomes.OUTCOME_WAIT)):
            # It has no source: a path would also lead to the row itself, and to rows whose outcome was not yet known.
            return self._name_earlier_outcomes(feature)
        elif feature.statistic == describe.AGE:
            return ReadableFeature(f"{self._days} since the {singular(self.of)} was created")
        elif not feature.path and feature.statistic != VALUE:
            return ReadableFeature(feature.statistic)
        # Vectors, and the columns of another package's block, go by the name of their group.
        return ReadableFeature(group_name(key), group_name(key))

    def _name_along_path(self, feature: Feature, origin: Origin, steps: Sequence[Step]) -> ReadableFeature:
        """Name a column of one row, or a statistic of the rows at the end of a path."""
        downs = [number for number, step in enumerate(steps) if not step.is_up]
        owner = "".join(f"{_role_of(step)} " for step in steps[downs[-1] + 1 if downs else 0 :])
        kind = self.kinds.get(origin, "number")
        quantity = self._quantity(feature, f"{owner}{origin.column}", kind)
        role: Literal["number", "component"] = "component" if kind in ("text", "vector") else "number"
        if not downs:
            topic = quantity if role == "component" else f"{owner}{origin.column}"
            if feature.category is not None:
                return ReadableFeature(quantity, topic, role="category")
            return ReadableFeature(quantity, topic, role=role, format="flag" if kind == "flag" else "number")
        events = self._events(steps[: downs[-1] + 1])
        if len(downs) > 1 and feature.statistic in _LAST_FEW:  # The latest rows are those of the first step down.
            latest = f" (for {_LAST_FEW[feature.statistic]} {steps[downs[0]].table})"
            events = replace(events, qualifier=events.qualifier + latest)
            feature = replace(feature, statistic="mean")
        if origin.column is None:
            return self._name_count_or_recency(feature, events)
        topic = f"{quantity if role == 'component' else owner + origin.column} in {events}"
        if feature.statistic == describe.RARE_RECENCY:
            name = f"{self._days} since {events.one('the latest')} where {quantity}"
            return ReadableFeature(name, topic, _days_from_fading)
        if feature.window == SCHEDULED and (which := {"min": "earliest", "max": "latest"}.get(feature.statistic)):
            name = f"days until the {which} {owner}{origin.column} in {events} (negative if past)"
            return ReadableFeature(name, topic)
        if feature.category is not None or kind == "flag":
            condition = f"{quantity} is true" if feature.category is None else quantity
            return replace(_name_condition(feature.statistic, condition, events), topic=topic)
        return ReadableFeature(_statistic_of_number(feature.statistic, quantity, events), topic, role=role)

    def _quantity(self, feature: Feature, column: str, kind: ColumnKind) -> str:
        """Say what a feature reads from a single row."""
        if feature.category is not None:
            return f"{column} is {feature.category}"
        if feature.window == SCHEDULED:
            return f"days until {column}"
        if kind == "schedule" and self.is_dated and feature.is_date:
            return f"days past {column}"
        if kind in ("date", "schedule") and not self.is_dated:
            return f"{column} in days from 1970"
        if kind in ("date", "schedule"):
            return f"days since {column}" if feature.is_date else f"age of {column} in days"
        return f"text of {column}" if kind == "text" else column

    def _events(self, steps: Sequence[Step]) -> _Events:
        """Describe the rows that a path reaches with its last step, which goes down.

        From customers, the path down to orders gives "orders". Going on up to products and down to orders again gives
        "orders of the same products".
        """
        *before, last = steps
        through = f" as {last.link}" if last.needs_link else ""
        # `earlier` is the path up to its previous step down.
        earlier = list(before)
        while earlier and earlier[-1].is_up:
            earlier.pop()
        if not before:
            return _Events(last.table, through)
        if not earlier:
            return _Events(last.table, f" of the same {' '.join(map(_role_of, before))}{through}")
        if not before[-1].is_up:
            return _Events(last.table, f" of {self._events(earlier)}{through}")
        parents = before[-1].table
        if parents == self.of and len(earlier) > 1 and earlier[-2].is_up:
            return _Events(last.table, f" of {parents} with the same {earlier[-2].table}{through}")
        if last.table == earlier[-1].table and not last.needs_link:
            return _Events(last.table, f" of the same {parents}")
        return _Events(last.table, f" of the {parents} in {self._events(earlier)}{through}")

    def _name_count_or_recency(self, feature: Feature, events: _Events) -> ReadableFeature:
        """Name a count of rows, or the time since one of them."""
        if feature.statistic == RECENCY:
            return ReadableFeature(self._time_since(feature.window, events), in_units=np.expm1)
        if feature.statistic != COUNT:  # It is a mean of the logarithms of counts.
            return ReadableFeature(f"typical number of {events}", in_units=np.expm1)
        if not feature.window:
            return ReadableFeature(f"number of {events}", in_units=_count)
        count, _, unit = feature.window.partition(" ")
        if unit == "windows" and self.target:
            name = f"number of {events} in the last {self.target.span(int(count))}"
            return ReadableFeature(name, in_units=_count, may_repeat=True)
        span = feature.window if self.is_dated else f"{count} units"
        return ReadableFeature(f"number of {events} in the last {span}", in_units=_count)

    def _time_since(self, window: str, events: _Events) -> str:
        """Name a `RECENCY` feature.

        Its `window` is empty for the latest event, starts with n for the nth latest, and otherwise means the first.
        """
        back = window.partition(" ")[0]
        which = "latest" if not window else f"{_ordinal(int(back))} latest" if back.isdigit() else "first"
        return f"{self._days} since {events.one(f'the {which}')}"

    def _name_target_history(self, feature: Feature, target: _WindowTarget) -> ReadableFeature:
        """Name a feature of the `recent` block, which measures the question's own target before the cutoff."""
        events = target.events
        if feature.statistic == RECENCY:
            days = target.length.usual_length / (DAY if self.is_dated else 1)
            return ReadableFeature(self._time_since(feature.window, events), in_units=lambda windows: windows * days)
        if feature.path == (recent.PACE,) and feature.statistic != "rate":
            return ReadableFeature(f"number of {events} that would usually have come since the latest one")
        statistic = COUNT if feature.path == (recent.PACE,) else target.statistic
        quantity = f"number of {events}"
        if statistic != COUNT:
            quantity = f"{_ADJECTIVES.get(statistic, statistic)} {target.column or 'value'} in {events}"
        adjusted = " (seasonally adjusted)" if target.has_seasons and feature.is_target and feature.window else ""
        if feature.path == (recent.SAME_WINDOW,):
            return ReadableFeature(f"{quantity} in the same window {feature.window}{adjusted}")
        if feature.statistic == _UNADJUSTED:
            return ReadableFeature(f"{quantity} in the last {target.span(1)}")
        per_window = f" per {target.span(1)}" if statistic in (COUNT, "sum") else ""
        period = f"{per_window} over all time"
        if feature.window:
            newest, oldest = map(int, feature.window.split(" to "))
            period = f"{per_window if oldest > 1 else ''} in the last {target.span(oldest)}"
            if newest:
                period = f" {newest * target.length.count} to {target.span(oldest)} ago"
        return ReadableFeature(quantity + period + adjusted)

    def _name_earlier_labels(self, feature: Feature) -> ReadableFeature:
        events = _Events("earlier answers")
        if not feature.is_target:
            return self._name_count_or_recency(feature, events)
        category = "yes" if self.is_yes_or_no else feature.category
        if category is None:
            return ReadableFeature(_statistic_of_number(feature.statistic, "label", events))
        return _name_condition(feature.statistic, f"the label is {category}", events)

    def _name_earlier_outcomes(self, feature: Feature) -> ReadableFeature:
        """Name a feature of the `outcomes` block, whose path says what the earlier rows share with this one."""
        events = _Events(self.of, f" with the {feature.path[0]}")
        fading = f" (half-life {feature.window})" if feature.window else ""
        if fading and feature.subject:
            events = replace(events, qualifier=events.qualifier + fading)
        if feature.statistic == outcomes.OUTCOME_COUNT:
            in_units = np.expm1 if feature.window else _count
            return ReadableFeature(f"number of known outcomes of {events}{fading}", in_units=in_units)
        if feature.statistic == outcomes.OUTCOME_WAIT:
            return ReadableFeature(f"{self._days} since the latest outcome of {events}", in_units=np.expm1)
        if feature.category is None:
            return ReadableFeature(_statistic_of_number(feature.statistic, feature.subject, events))
        category = "yes" if self.is_yes_or_no else feature.category
        return _name_condition(feature.statistic, f"the {feature.subject} is {category}", events)


def readable_subject(dataset: Dataset, of: str, features: Mapping[str, Feature]) -> ReadableSubject:
    """Describe the labelled table of a graph of linked tables, whose nodes hold each group of features as a vector."""
    groups = defaultdict(list)
    for _, feature in sorted(FeatureNamer.of_table(dataset, of)(features).items()):
        groups[feature.group].append(feature)
    return ReadableSubject(of, subject_of(dataset, of).id_type, dict(groups))


def _name_relative_to_group(named: ReadableFeature, link: str) -> ReadableFeature:
    """Name a feature's difference from its mean over the rows that share `link`. A logarithm stays a logarithm."""
    quantity = named.name if named.in_units is np.asarray else f"log {named.name}"
    ending = f" less the mean for the same {link}"
    return ReadableFeature(quantity + ending, named.topic and named.topic + ending, source=named.source)


class DistinctNames:
    """Makes column names that other libraries accept, and that differ from each other by more than their case."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(map(_folded, [*_TAKEN_NAMES, *taken]))

    def add(self, wanted: str) -> str:
        """Return the wanted name without refused punctuation, and with a number if it is taken already."""
        name = wanted = _REFUSED_BY_OTHER_LIBRARIES.sub(" ", wanted).strip()
        number = 1
        while _folded(name) in self._taken:
            number += 1
            name = f"{wanted} ({number})"
        self._taken.add(_folded(name))
        return name


def _folded(name: str) -> str:
    """Return the form in which two names must differ: SQL ignores case, and LightGBM turns spaces into underscores."""
    return name.casefold().replace(" ", "_")


def _kind_of(table: LinkedTable, column: FeatureColumn) -> ColumnKind:
    if column.kind == "time":
        file = table.files[0]
        stored = file.types.get(file.column(column.name) or "", pa.null())
        if pa.types.is_duration(stored) or pa.types.is_time(stored):
            return "number"
        return "schedule" if column.name in table.schedules else "date"
    if column.kind == "text":
        return "text"
    if column.width > 1:
        return "vector"
    return "flag" if is_flag(column) else "number"


def _role_of(step: Step) -> str:
    """Return what a row calls the row that one of its foreign keys points to."""
    return step.link if step.needs_link else singular(step.table)


def _ordinal(number: int) -> str:
    return f"{number}{ {2: 'nd', 3: 'rd'}.get(number, 'th') }"


def _statistic_of_number(statistic: str, quantity: str, events: _Events) -> str:
    if statistic == LAST:
        return f"{quantity} in {events.one('the latest')}"
    if statistic in _LAST_FEW:
        return f"mean {quantity} in {_LAST_FEW[statistic]} {events}"
    return f"{_ADJECTIVES.get(statistic, statistic)} {quantity} in {events}"


def _name_condition(statistic: str, condition: str, events: _Events) -> ReadableFeature:
    """Name a statistic of a column that is 1 in the rows where the condition holds."""
    single = {LAST: "the latest", "min": "every", "max": "any"}
    if statistic in single:
        return ReadableFeature(f"{condition} in {events.one(single[statistic])}", format="flag")
    if statistic in ("sum", TOTAL):
        return ReadableFeature(f"number of {events} where {condition}")
    rows = f"{_LAST_FEW[statistic]} {events}" if statistic in _LAST_FEW else events
    return ReadableFeature(f"share of {rows} where {condition}", format="share")


def _name_calendar_feature(feature: Feature) -> ReadableFeature:
    topic = "the calendar"
    if feature.statistic == "weekday":
        day = calendar.day_name[int(feature.window)]
        return ReadableFeature(f"the window falls on a {day}", topic, format="flag")
    if feature.statistic == "hour":
        return ReadableFeature(f"{feature.window} of the window's time of day", topic, role="component")
    if feature.statistic == "last season":
        return ReadableFeature("season factor of the previous window", topic, np.exp)
    return ReadableFeature(feature.statistic, topic)

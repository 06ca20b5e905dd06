"""The rules that propose a table's time column, which says from when each of its rows exists."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.cells import MONTH_FORMS, month_form
from graphops.io.ids import is_text, plain
from graphops.tables.clocks import DAY, Clock, on_one_clock
from graphops.tables.dataset import Key
from graphops.tables.finding.candidates import ACCEPTED, RoleCandidate
from graphops.tables.finding.names import nouns_of, words_of
from graphops.tables.finding.sample import NEARLY_ALL, SAMPLE_ROWS, TableSample
from graphops.tables.period_keys import MONTH_KEY, WEEK_KEY

# A candidate's score, on the scale of `candidates.py`. The examples are for a table called `orders`. Of two columns
# with names of the same kind, the one with the earlier times gets a further point.
_PLAIN_NAME = 7  # date, created_at, order_date
_BEGINNING_NAME = 5  # placed_at, signup_date
_OTHER_NAME = ACCEPTED  # shipped_at
_COMES_FIRST = 1
_OF_AN_ENTITY = -1  # a customer's only date may be any milestone, so its name must say that the customer began then

_TIME_WORDS = {"time", "timestamp", "date", "datetime", "ts", "at", "on", "dt", "dat", "day", "when", "key", "utc"}
_PERIODS = {"year", "season", "month", "week", "period", "step"}
_PERIOD_KEY = re.compile(r"month|week|period|yyyy|^ym$")
_BEGINNING = re.compile(
    r"creat|insert|placed|order|purchas|book|sent|open|occur|event|start|sign|regist|join|hire|post|issu|since|added"
    r"|launch|releas|publish|transact"
)
_NEVER_A_ROW_TIME = re.compile(
    r"birth|\bdob\b|\bbday\b|born|updat|modif|\bedited|\bsynced|\bexported|\blast|latest"
    r"|\bends?\b|expir|\bdue\b|until|renew|valid to|requir|estimat|\bnext\b"
)

# A time column must be filled in this share of the rows. An emptier one, such as `paid_at`, marks a later step that
# many rows never take.
_MIN_FILLED_SHARE = 0.8
# This share of events may precede their parent row, as orders placed as a guest precede the account.
_MAX_EARLY_SHARE = 0.25
_GRACE = 7 * DAY  # An event may precede its parent row by this long, to allow for time zones and late entry.


def is_never_a_row_time(column: str) -> bool:
    """Return whether the name is that of a birth, a change or a deadline, which is not when a row was created."""
    return _NEVER_A_ROW_TIME.search(" ".join(words_of(column))) is not None


def is_period(column: str) -> bool:
    """Return whether the column is called `year`, `weekID` or the like."""
    words = words_of(column.removesuffix("id"))
    return bool(words) and words[0] in _PERIODS and {*words[1:]} <= {"id"}


def time_columns(table: TableSample, taken: set[str], *, numbers_too: bool) -> dict[str, Clock]:
    """Return the columns that hold times, each with the clock that reads it.

    Args:
        table: The table to search.
        taken: The columns to which the job gives another kind.
        numbers_too: Accept plain numbers under a name such as `day`, and not only those that spell dates.
    """
    clocks = {}
    for column in table.columns if table.rows else ():
        if column in taken or is_never_a_row_time(column):
            continue
        words = set(words_of(column))
        is_counter = numbers_too and (is_period(column) or words <= _TIME_WORDS)
        has_time_name = is_counter or bool(words & (_TIME_WORDS - {"key"}) or _PERIOD_KEY.search(column.casefold()))
        kind = _kind_of(table, column, is_named=has_time_name)
        if kind == "time" or (kind == "number" and has_time_name and words != {"key"}):
            clock = table.clock(column)
            if kind == "time" or is_counter or clock.could_be:
                clocks[column] = on_one_clock([clock], None, wants_dates=True)[clock]
    # A column of months or weeks is used only if no column has exact dates.
    finer = {column: clock for column, clock in clocks.items() if clock.form not in (*MONTH_FORMS, MONTH_KEY, WEEK_KEY)}
    return finer if any(clock.is_dated for clock in finer.values()) else clocks


def _kind_of(table: TableSample, column: str, *, is_named: bool) -> str:
    """Return "time" or "number" for a column that holds such values, whether they are typed or written as text."""
    kind = table.type_of(column)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "time"
    if not is_text(kind):
        return "number" if pa.types.is_integer(kind) or pa.types.is_floating(kind) else "other"
    if is_named and table.holds_words(column):
        values = plain(table.batches((column,), 1)[0].table[column]).unique()
        return "time" if month_form(values) else "other"
    return table.kind_of(column)


def propose_times(table: TableSample, clocks: Mapping[str, Clock], *, is_entity: bool) -> Iterator[RoleCandidate[str]]:
    """Yield those of `clocks` that could be the table's time. `is_entity` says that its rows are not events."""
    times = {column: table.moments(clock) for column, clock in clocks.items()}
    points = {
        column: _name_points(column, table.name)
        for column, values in times.items()
        if np.isfinite(values).mean() >= _MIN_FILLED_SHARE
    }
    for column, score in points.items():
        peers = [other for other in points if other != column and points[other] == score]
        if score == _OTHER_NAME:
            yield RoleCandidate(column, score + _OF_AN_ENTITY * is_entity, "its only time")
        elif peers and all(_comes_first(column, other, times, clocks) for other in peers):
            yield RoleCandidate(column, score + _COMES_FIRST, "the earliest of its times")
        else:
            yield RoleCandidate(column, score, "by its name" if len(points) > 1 else "its only time")


def without_later_time(table: TableSample, clocks: Mapping[str, Clock], name: str) -> dict[str, Clock]:
    """Return the clocks without the column `name`, if another of them could be the table's time and comes before it."""
    column = table.files[0].column(name) or name
    times = {each: table.moments(clock) for each, clock in clocks.items()}
    others = (each for each in clocks if each != column and np.isfinite(times[each]).mean() >= _MIN_FILLED_SHARE)
    is_later = column in clocks and any(_comes_first(each, column, times, clocks) for each in others)
    return {each: clock for each, clock in clocks.items() if not (is_later and each == column)}


def _name_points(column: str, table: str) -> int:
    subject = "".join(word for word in words_of(column) if word not in _TIME_WORDS)
    if subject in ("", "created", "creation", "create", *nouns_of(table)):
        return _PLAIN_NAME
    return _BEGINNING_NAME if _BEGINNING.search(subject) else _OTHER_NAME


def _comes_first(column: str, other: str, times: Mapping[str, np.ndarray], clocks: Mapping[str, Clock]) -> bool:
    """Return whether one time precedes another. A timestamp is preferred to the date of the same moment."""
    gaps = times[other] - times[column]
    if clocks[column].is_daily and not clocks[other].is_daily and not (gaps >= DAY).any():
        return False
    if not np.nan_to_num(gaps).any():  # Equal columns give the same answers, so their order decides.
        return list(times).index(column) < list(times).index(other)
    # The comparison is negated so that a missing time, which gives NaN, counts as being in order.
    return bool((~(gaps + clocks[other].lag < 0)).mean() >= NEARLY_ALL)


def refuse_dates_in_parts(table: TableSample, clocks: Mapping[str, Clock]) -> None:
    """Refuse a table whose `day` is the day of its `month`, since that number would be taken for a running count."""
    if "month" not in map(str.casefold, table.columns):
        return
    for column, clock in clocks.items():
        if column.casefold() == "day" and not (table.moments(clock) > 31).any():
            raise InputError(
                f"{table.setting}: its dates are in parts, such as month and day. Add a column with the whole date"
            )


def precedes_its_events(
    table: TableSample, key: Key, clock: Clock, children: Sequence[tuple[TableSample, Key, Clock]]
) -> bool:
    """Return whether the table's rows exist before the events that point to them.

    A `created_at` fails this test if it is the day on which old rows were loaded. `children` holds each table of
    events with its foreign key and its clock.
    """
    times = table.moments(clock)
    early = 0
    total = 0
    for child, link, their_clock in children:
        keys = child.comparable_keys(link, table, key, SAMPLE_ROWS)
        if keys is None or their_clock.is_dated != clock.is_dated:
            continue
        theirs, own = keys
        moments = child.moments(their_clock)
        if not len(own.values) or (len(theirs.values), len(own.values)) != (len(moments), len(times)):
            continue
        is_matched = theirs.is_valid & own.contain(theirs.values)
        order = np.argsort(own.values)
        parents = order[own.values[order].searchsorted(theirs.values[is_matched])]
        early += int((moments[is_matched] + _GRACE * clock.is_dated < times[parents]).sum())
        total += len(parents)
    return early <= _MAX_EARLY_SHARE * total

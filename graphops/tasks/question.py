"""The keys of a job's `question`, and the checks on them that need no data.

A window question aggregates each entity's rows in a window of time after a cutoff. A row question predicts one value of
each row. The target is the key that says what to predict, such as `count` or `outcome`.
"""

import builtins
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from graphops.errors import InputError, did_you_mean
from graphops.settings import Settings, require_range
from graphops.tasks.windows import NO_TIME, Duration

TARGETS = ("any", "none", "count", "sum", "mean", "min", "max", "next", "distinct", "list", "column", "outcome")
OF_A_ROW = ("column", "outcome")  # These have no window.
OF_A_TABLE = ("any", "none", "count")  # These name a table, and the other targets name a column.
OF_A_VALUE = ("sum", "mean", "min", "max", "next", "distinct")  # These take a column or an expression.
SQL_KEYS = ("where", "only", "outcome", *OF_A_VALUE)
_MOST_LISTED = 1000  # The largest `k`, which is the length of a list.
_USUAL_LISTED = 12  # The default `k`.

# The keys that only a window question takes, each with the advice for a row question that uses it.
_IN_A_ROW_QUESTION = {
    "within": "To ask about a window of time, use a target such as `any` or `count`",
    "after": "To ask about each row some time after its own, use `age`",
    "where": "To ask about some of the rows, use `only`",
    "active": "To ask about some of the rows, use `only`",
    "when": "To say when an outcome became known, use `known`",
    "via": "It follows every link of the row",
}


@dataclass(frozen=True)
class Age:
    """A time after a row's own time, or before it if `sign` is -1."""

    length: Duration
    sign: int

    @staticmethod
    def parse(given: str | int) -> "Age":
        text = str(given).strip()
        length = Duration.parse_or_zero(text.removeprefix("-"), "age")
        return Age(length, -1 if text.startswith("-") and length.count else 1)

    def __str__(self) -> str:
        return f"{self.length} {'after' if self.sign > 0 else 'before'}" if self.length.count else "at"

    @property
    def usual_length(self) -> float:
        return self.sign * self.length.usual_length

    def after(self, moments: np.ndarray, zone: str | None) -> np.ndarray:
        return self.length.after(moments, self.sign, zone)


@dataclass(frozen=True)
class Question(Settings):
    """A question about each entity's rows in a window of time, or about the outcome of each row.

    docs/questions.md and docs/rows.md explain each key.
    """

    for_each: str
    any: str | None = None
    none: str | None = None
    count: str | None = None
    sum: str | None = None
    mean: str | None = None
    min: str | None = None
    max: str | None = None
    list: str | None = None
    column: str | None = None
    within: str | int | None = None
    where: str | None = None
    active: str | int | None = None
    at: str | float | None = None
    via: str | None = None
    k: int = _USUAL_LISTED
    new: bool = False
    settles: str | int | None = None
    outcome: str | None = None
    known: str | None = None
    age: str | int | None = None
    next: str | None = None
    distinct: str | None = None
    above: float | None = None
    only: str | None = None
    when: str | None = None
    after: str | int | None = None

    def __post_init__(self) -> None:
        if len(given := self._given(TARGETS)) != 1:
            found = f"has {' and '.join(given)}" if given else "has none"
            raise InputError(f"a question takes one of {', '.join(TARGETS)}, and this one {found}")
        for name in self._given(("for_each", "where", "only", "when", "known", *TARGETS)):
            if not getattr(self, name).strip():
                raise InputError(f"`{name}` is empty. Give it a value, or leave it out")
        for name in self._given(("within", "active")):
            Duration.parse(getattr(self, name), name)
        for name in self._given(("settles", "after")):
            Duration.parse_or_zero(getattr(self, name), name)
        if self.age is not None:
            Age.parse(self.age)
        if self.above is not None and not math.isfinite(self.above):
            raise InputError(f"`above` is {self.above}; it must be a finite number")
        require_range("k", self.k, 1, _MOST_LISTED)
        if self.list is None and (self.new or self.k != _USUAL_LISTED):
            raise InputError(f"`{'new' if self.new else 'k'}` is for a question with `list`")
        if self.kind in OF_A_ROW:
            self._check_row_question()
        else:
            self._check_window_question()

    def _given(self, names: Collection[str]) -> builtins.list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _check_row_question(self) -> None:
        for name in self._given(_IN_A_ROW_QUESTION):
            raise InputError(
                f"`{self.kind}` asks about each row itself, so it takes no `{name}`. {_IN_A_ROW_QUESTION[name]}"
            )

    def _check_window_question(self) -> None:
        if self.known is not None:
            raise InputError(
                "`known` is for a question with `outcome`. To count each row at a later time of its own, use `when`"
            )
        if self.within is None:
            raise InputError(f"`{self.kind}` needs `within`, which is the length of the window, such as 30d")
        if self.row_age and self.row_age.sign < 0:
            raise InputError("a window cannot start before its entity exists, so `age` must be 0 or more")
        if self.above is not None and self.kind in ("any", "none", "list"):
            nearest = "distinct" if self.list else "count"
            raise InputError(
                f"`above` needs a target that is a number, and `{self.kind}` is none. "
                f"The nearest question is `{nearest}: {self.target}` with the same `above`"
            )
        if self.list is not None and self.delay.count:
            raise InputError("a list is made of rows that are final at once, so it takes no `settles`")
        if self.list is not None and self.age is not None:
            raise InputError(
                "lists are made for all entities at one cutoff, so a question with `list` takes no `age`. "
                "To ask about new entities, choose them by their own time with `only`"
            )

    @property
    def kind(self) -> str:
        """The key that holds the question's target, such as `count`."""
        return self._given(TARGETS)[0]

    @property
    def length(self) -> Duration:
        """The length of a window question's window."""
        return Duration.parse(self.within or "", "within")

    @property
    def gap(self) -> Duration:
        """The `after` key: the time from the cutoff to the start of the window."""
        return NO_TIME if self.after is None else Duration.parse_or_zero(self.after, "after")

    @property
    def delay(self) -> Duration:
        """The `settles` key: the time after a row's own until the columns that decide the label are final."""
        return NO_TIME if self.settles is None else Duration.parse_or_zero(self.settles, "settles")

    @property
    def row_age(self) -> Age | None:
        return None if self.age is None else Age.parse(self.age)

    @property
    def target(self) -> str:
        """What the answer is made from: a table, `table.column` or an expression."""
        return self.for_each if self.outcome is not None else getattr(self, self.kind)


def split_name(name: str, tables: Collection[str]) -> tuple[str, str | None] | None:
    """Split `orders` or `orders.price` into its table and any column, or return None if it names no table.

    Either part may hold dots, and case does not matter.
    """
    for spelled in (str, str.casefold):
        for table in sorted(tables, key=len, reverse=True):
            if spelled(name) == spelled(table) or spelled(name).startswith(spelled(table) + "."):
                return table, name[len(table) + 1 :] or None
    return None


def table_and_column(name: str, tables: Collection[str], setting: str) -> tuple[str, str | None]:
    """Split a name as `split_name` does, and refuse one that names no table. `setting` starts the message."""
    if found := split_name(name, tables):
        return found
    table = name.partition(".")[0]
    raise InputError(f"{setting}: there is no table {table!r}. {did_you_mean(table, tables)}")

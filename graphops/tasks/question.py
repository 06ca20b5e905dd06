"""A job's `question`, and the route of links from its target to its entities."""

import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from graphops.errors import InputError, did_you_mean
from graphops.settings import Settings, require_range
from graphops.tables.dataset import Dataset
from graphops.tasks.windows import Duration

TARGETS = ("any", "none", "count", "sum", "mean", "min", "max", "list", "column", "outcome")
OF_A_ROW = ("column", "outcome")  # These have no window.
OF_A_TABLE = ("any", "none", "count")  # the others name a column
_MOST_LISTED = 1000
_MOST_LINKS = 6  # on a route
_MOST_STEPS = 10_000  # of the search for routes

Route = tuple[tuple[str, str], ...]  # each table on the way, and the foreign key by which it is left


@dataclass(frozen=True)
class Age:
    """A time after a row's own time, or before it if `sign` is -1."""

    length: Duration
    sign: int

    @staticmethod
    def parse(given: str | int) -> "Age":
        text = str(given).strip()
        if re.fullmatch(r"-?0+\s*(h|d|w|mo|y|)", text):
            return Age(Duration(0, ""), 1)
        return Age(Duration.parse(text.removeprefix("-"), "age"), -1 if text.startswith("-") else 1)

    def __str__(self) -> str:
        return f"{self.length} {'after' if self.sign > 0 else 'before'}" if self.length.count else "at"

    @property
    def usual_length(self) -> float:
        return self.sign * self.length.usual_length

    def after(self, moments: np.ndarray, zone: str | None) -> np.ndarray:
        return self.length.after(moments, self.sign, zone)


@dataclass(frozen=True)
class Question(Settings):
    """Something about each entity's rows in the next window, or the outcome of each row.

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
    k: int = 12
    new: bool = False
    settles: str | int | None = None
    outcome: str | None = None
    known: str | None = None
    age: str | int | None = None

    def __post_init__(self) -> None:
        if len(given := [name for name in TARGETS if getattr(self, name) is not None]) != 1:
            found = f"has {' and '.join(given)}" if given else "has none"
            raise InputError(f"a question takes one of {', '.join(TARGETS)}, and this {found}")
        require_range("k", self.k, 1, _MOST_LISTED)
        if self.kind in OF_A_ROW:
            for name in (name for name in ("within", "where", "active", "via") if getattr(self, name) is not None):
                raise InputError(f"`{self.kind}` fills in what is missing today, so it takes no `{name}`")
        elif self.known is not None or self.age is not None:
            raise InputError(f"`known` and `age` are for a question with `outcome`, and not for one with `{self.kind}`")
        elif self.within is None:
            raise InputError(f"`{self.kind}` needs `within`, such as 30d")
        for name in (name for name in ("within", "active") if getattr(self, name) is not None):
            Duration.parse(getattr(self, name), name)
        if self.delay.count and self.list is not None:
            raise InputError("`settles` is not for a question with `list`")
        if self.age is not None:
            Age.parse(self.age)
        if self.new and self.list is None:
            raise InputError("`new` is for a question with `list`")

    @property
    def kind(self) -> str:
        return next(name for name in TARGETS if getattr(self, name) is not None)

    @property
    def delay(self) -> Duration:
        """After a row's time, until the columns that decide the answer are final."""
        return Duration.parse(self.settles or "", "settles") if self.settles not in (None, 0, "0") else Duration(0, "")

    @property
    def row_age(self) -> Age | None:
        return None if self.age is None else Age.parse(self.age)

    @property
    def target(self) -> str:
        """The table that the answer is made from, followed by any column."""
        return self.for_each if self.outcome is not None else getattr(self, self.kind)


def table_and_column(name: str, tables: builtins.list[str], setting: str) -> tuple[str, str | None]:
    """`orders` or `orders.price`. Either part may hold dots, and case does not matter."""
    for spelled in (str, str.casefold):
        for table in sorted(tables, key=len, reverse=True):
            if spelled(name) == spelled(table) or spelled(name).startswith(spelled(table) + "."):
                return table, name[len(table) + 1 :] or None
    table = name.partition(".")[0]
    raise InputError(f"{setting}: there is no table {table!r}. {did_you_mean(table, tables)}")


def describe_route(route: Route) -> str:
    return " → ".join(f"{table}.{link}" for table, link in route)


def routes(dataset: Dataset, target: str, of: str, via: str | None) -> list[Route]:
    """The shortest first. Several of that length are refused, since they are different questions."""

    def from_table(table: str, so_far: Route) -> Iterator[Route | None]:
        for key, link in dataset.tables[table].links.items():
            route = (*so_far, (table, key))
            yield route if link.parent == of else None
            if link.parent not in (of, *(passed for passed, _ in route)) and len(route) < _MOST_LINKS:
                yield from from_table(link.parent, route)

    found = sorted(filter(None, islice(from_table(target, ()), _MOST_STEPS)), key=len)
    if not found:
        raise InputError(
            f"there is no route of links from {target!r} to {of!r}. Ask about a table that points to {of!r}, or "
            f"set graph.tables.{target}.links"
        )
    if via is not None:
        named = {f"{table}.{link}".casefold(): None for route in found for table, link in route}
        wanted = via.casefold() if via.casefold() in named else f"{target}.{via}".casefold()
        if wanted not in named:
            raise InputError(
                f"question.via: {via!r} is on no route from {target!r} to {of!r}. {did_you_mean(via, named)}"
            )
        found = [route for route in found if any(f"{table}.{link}".casefold() == wanted for table, link in route)]
        found = [route for route in found if len(route) == len(found[0])]
    if len(found) > 1 and len(found[0]) == len(found[1]):
        raise two_routes(found[0], found[1], of)
    return found


def two_routes(first: Route, second: Route, of: str) -> InputError:
    table, link = next(step for step in first if step not in second)
    return InputError(
        f"two routes lead to {of!r}: {describe_route(first)}, and {describe_route(second)}. "
        f"Set question.via to a link of the one that you mean, such as {table}.{link}"
    )

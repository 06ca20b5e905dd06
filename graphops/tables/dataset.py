"""A data set of linked tables, as far as their footers and first rows show it. It knows nothing of any question."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, TypedDict

from graphops.io.features import Features
from graphops.io.inputs import Table
from graphops.io.settings import GraphSource
from graphops.tables.clocks import Clock
from graphops.tables.observed import Coverage

MAX_TABLES = 64
PAST_LABELS = "past labels"  # a table without files, whose rows a task supplies

Key = tuple[str, ...]  # its columns


@dataclass(frozen=True)
class Link:
    """A foreign key."""

    columns: Key
    parent: str
    to: Key = ()  # the parent's columns, if they are not its primary key


@dataclass(frozen=True)
class LinkedTable(Table):
    """A table with its roles: its primary key, the clock that dates its rows, its foreign keys and its features."""

    id: Key
    clock: Clock | None
    links: Mapping[str, Link]  # by the name that the job gives each
    features: Features
    is_open: bool = False  # it has every id that a link mentions, listed or not, as a graph has its nodes
    weight: str | None = None
    rare_words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # past a column's `categories`
    schedules: tuple[str, ...] = ()  # columns whose dates are set in advance, such as a contract's end
    surveyed_rows: int | None = None  # up to the last question
    coverage: Coverage = field(default_factory=Coverage)  # its gaps and its lag, once it has been profiled
    mutable: Mapping[str, str] = field(default_factory=dict)  # columns that changed between exports, with the evidence

    @property
    def seen(self) -> int:
        """The number of its rows. Once the table is surveyed, those after the last question are not counted."""
        return self.rows if self.surveyed_rows is None else self.surveyed_rows

    def without(self, columns: Iterable[str]) -> "LinkedTable":
        """Return the table without those columns as features, and without the links that they are part of."""
        spelled = self.files[0].column
        hidden = set(map(spelled, columns))
        features = tuple(each for each in self.features.columns if spelled(each.name) not in hidden)
        links = {key: link for key, link in self.links.items() if hidden.isdisjoint(map(spelled, link.columns))}
        return replace(self, features=replace(self.features, columns=features), links=links)


class Checksums(TypedDict):
    """Some entities' cells, by which a later export shows the columns that have been overwritten."""

    keys: list[int]
    cells: dict[str, str]  # For each column, a byte for each key, in hexadecimal.


class SavedTables(TypedDict, total=False):
    """How a saved model reads its tables."""

    hops: int | None
    features: dict[str, Any]
    rare_words: dict[str, dict[str, list[str]]]
    schedules: dict[str, list[str]]
    # The rest is absent from models of earlier releases, which see every table as complete.
    lags: dict[str, float]
    histories: dict[str, list[float]]  # the first and the last time of each table of events
    entities: int  # rows of their table
    checksums: Checksums | None
    mutable: dict[str, str]  # see `LinkedTable.mutable`, for the entities' table


@dataclass(frozen=True)
class Dataset:
    """The tables of a job by name, with the notes and the warnings from reading them."""

    source: GraphSource
    tables: Mapping[str, LinkedTable]
    notes: tuple[str, ...] = ()
    hops: int | None = None  # of its paths, once they are fixed
    warnings: tuple[str, ...] = ()  # about the tables of its source that it lacks

    @property
    def inputs(self) -> list[Table]:
        return [table for table in self.tables.values() if table.files]

    @property
    def clocks(self) -> list[Clock]:
        return [table.clock for table in self.tables.values() if table.clock and table.rows]

    @property
    def is_dated(self) -> bool:
        return all(clock.is_dated for clock in self.clocks)

    @property
    def zone(self) -> str | None:
        """The time zone in which days and months are counted."""
        zones = (clock.zone or clock.assumed_zone for clock in self.clocks)
        return self.source.timezone or next(filter(None, zones), None)

    @cached_property
    def timed(self) -> frozenset[str]:
        """The tables whose rows have a time. The lines of an order have none of their own, and take the order's."""
        found = {name for name, table in self.tables.items() if table.clock}
        while more := {child for parent in found for child, _ in self.children(parent)} - found:
            found |= more
        return frozenset(found)

    def children(self, parent: str) -> Iterator[tuple[str, str]]:
        """Yield each table that points to `parent`, with its foreign key."""
        for name, table in self.tables.items():
            yield from ((name, key) for key, link in table.links.items() if link.parent == parent)

    def with_table(self, name: str, table: LinkedTable) -> "Dataset":
        return replace(self, tables={**self.tables, name: table})

    def identity(self) -> Any:
        """Return a value that changes whenever what is read from the tables could change."""
        encodings = {name: table.features for name, table in self.tables.items()}
        return self.source, self.hops, encodings, [table.fingerprints() for table in self.inputs]

    def saved(self) -> SavedTables:
        """Return what a saved model needs in order to read later tables in the same way."""
        tables = {name: table for name, table in self.tables.items() if table.files}
        return SavedTables(
            hops=self.hops,
            features={name: asdict(table.features) for name, table in tables.items()},
            rare_words={
                name: {column: list(words) for column, words in table.rare_words.items()}
                for name, table in tables.items()
            },
            schedules={name: list(table.schedules) for name, table in tables.items()},
            lags={name: table.coverage.lag for name, table in tables.items() if table.coverage.lag},
        )

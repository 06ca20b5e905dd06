"""The schema of a set of linked tables: their keys, time columns and feature columns.

It is built from the files' metadata and first rows, and holds no data. Later passes add to it: `survey.py` adds
categories and row counts, and `coverage.py` the periods in which data are missing. It does not depend on what is
predicted. A *clock* is a table's time column, and a *question* is one example: an entity at a cutoff time.
"""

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
# The name of a virtual table of each entity's earlier labels. It has no files, and a task supplies its rows.
PAST_LABELS = "past labels"

Key = tuple[str, ...]  # The names of the columns that make up a primary or a foreign key.


@dataclass(frozen=True)
class Link:
    """A foreign key."""

    columns: Key
    parent: str
    to: Key = ()  # the parent's columns, if they are not its primary key


@dataclass(frozen=True)
class LinkedTable(Table):
    """One table, with its primary key, its time column, its foreign keys and its features.

    Attributes:
        id: The primary key, which is empty if there is none.
        clock: The time column that says from when each row exists, if there is one.
        links: The foreign keys, by the name that the job gives each.
        features: The other columns, and how each is encoded.
        is_open: Whether every id that a foreign key mentions counts as a row, even if the table's files do not list it.
            The nodes of a graph are such a table.
        weight: The column that holds edge weights, if there is one.
        rare_words: For each categorical column, the values that are too rare for a one-hot column. Each gets only one
            feature, which is the time since it last occurred.
        schedules: The columns whose dates are set in advance, such as a contract's end, and so may be read before they
            have passed.
        surveyed_rows: The number of rows up to the last cutoff, or None until `survey` has counted them.
        coverage: The periods in which its data are incomplete. It is empty until the table has been profiled.
        mutable: The columns whose values changed between two exports, each with a message that gives the evidence.
    """

    id: Key
    clock: Clock | None
    links: Mapping[str, Link]
    features: Features
    is_open: bool = False
    weight: str | None = None
    rare_words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    schedules: tuple[str, ...] = ()
    surveyed_rows: int | None = None
    coverage: Coverage = field(default_factory=Coverage)
    mutable: Mapping[str, str] = field(default_factory=dict)

    @property
    def seen(self) -> int:
        """The number of rows up to the last cutoff, or of all rows if the table has not been surveyed yet."""
        return self.rows if self.surveyed_rows is None else self.surveyed_rows

    def without(self, columns: Iterable[str]) -> "LinkedTable":
        """Return the table without those columns as features, and without the links that they are part of."""
        name_in_file = self.files[0].column
        hidden = set(map(name_in_file, columns))
        features = tuple(each for each in self.features.columns if name_in_file(each.name) not in hidden)
        links = {key: link for key, link in self.links.items() if hidden.isdisjoint(map(name_in_file, link.columns))}
        return replace(self, features=replace(self.features, columns=features), links=links)


class Checksums(TypedDict):
    """Checksums of a sample of the entity table's cells. Comparing two exports shows which columns are overwritten."""

    keys: list[int]  # The hashed primary keys of the sampled entities.
    cells: dict[str, str]  # For each column, a byte for each key, in hexadecimal.


class SavedTables(TypedDict, total=False):
    """The part of a saved model that says how its tables are read. Each mapping but `mutable` is by table name.

    The first four keys are the fields of the same names in `Dataset` and `LinkedTable`.
    """

    hops: int | None
    features: dict[str, Any]
    rare_words: dict[str, dict[str, list[str]]]
    schedules: dict[str, list[str]]
    # The rest is absent from models of earlier releases, which see every table as complete.
    lags: dict[str, float]  # each table's `Coverage.lag`
    histories: dict[str, list[float]]  # the first and the last time of each table of events
    entities: int  # the number of rows in the entity table
    checksums: Checksums | None
    mutable: dict[str, str]  # see `LinkedTable.mutable`, for the entities' table


@dataclass(frozen=True)
class Dataset:
    """The linked tables of a job.

    Attributes:
        source: The job's `graph` section.
        tables: The tables by name.
        notes: Messages that tell the user how the tables were read.
        hops: The largest number of hops in a join path, as `paths.py` counts them. With None, `choose_view` chooses it.
        warnings: Warnings about tables that the source has, but that are not read.
    """

    source: GraphSource
    tables: Mapping[str, LinkedTable]
    notes: tuple[str, ...] = ()
    hops: int | None = None
    warnings: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[Table]:
        """The tables that are read from files."""
        return [table for table in self.tables.values() if table.files]

    @property
    def clocks(self) -> list[Clock]:
        """The time columns of the tables that have any rows."""
        return [table.clock for table in self.tables.values() if table.clock and table.rows]

    @property
    def is_dated(self) -> bool:
        """Whether times are calendar dates or timestamps, and not plain numbers such as a day counter.

        It is also true if there are no time columns. `timed` says which tables have a time at all.
        """
        return all(clock.is_dated for clock in self.clocks)

    @property
    def zone(self) -> str | None:
        """The time zone in which days and months are counted."""
        zones = (clock.zone or clock.assumed_zone for clock in self.clocks)
        return self.source.timezone or next(filter(None, zones), None)

    @cached_property
    def timed(self) -> frozenset[str]:
        """The names of the tables whose rows have a time, in a column of their own or through a parent.

        The lines of an order, for example, have no time column and take the time of their order.
        """
        names = {name for name, table in self.tables.items() if table.clock}
        while inheriting := {child for parent in names for child, _ in self.children(parent)} - names:
            names |= inheriting
        return frozenset(names)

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
        """Return what a saved model needs in order to read later tables in the same way.

        This covers the encodings and the lags. The keys `histories`, `entities`, `checksums` and `mutable` describe the
        data of one run, and are left for the caller to add.
        """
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

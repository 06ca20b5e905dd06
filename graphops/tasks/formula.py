"""Evaluates SQL on a table's rows that may also read their parent rows, such as `quantity * products.price`.

A parent is a row that a foreign key points to, and a route is a chain of foreign keys. The columns that the SQL needs
are read from each table, and carried to the rows by left joins. DuckDB then evaluates it on each batch. The caller may
give each row a deadline. A parent that was created after it is treated as missing, so that it cannot leak.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError, did_you_mean
from graphops.io.databases.catalog import first_line, quoted
from graphops.io.ids import plain
from graphops.io.inputs import first_batches
from graphops.io.kinds import Decision
from graphops.io.tables import Batch
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.features import Origin
from graphops.tables.joins import Rows
from graphops.tables.rows import Tables
from graphops.tables.scan import key_of
from graphops.tasks.routes import Route, describe_route, end_of, read_along, routes_from, since_of
from graphops.tasks.where import (
    TRIAL_ROWS,
    first_that_works,
    kept_words_of,
    missing_column,
    normalise_accents,
    parse_for_duckdb,
    read_column,
    readings_of,
    text_with_types,
)
from graphops.tasks.where_syntax import column_references, connect_sandboxed


class ColumnSource(NamedTuple):
    """A column as seen from a row: the route to its table, which is empty for the row's own, and the column."""

    route: Route
    table: str
    column: str

    @property
    def origin(self) -> Origin:
        return Origin(self.table, self.column)


def names_table(qualifier: str, table: str) -> bool:
    """Return whether a column's qualifier is the table's name, with or without its schema."""
    return qualifier.casefold() in (table.casefold(), table.rpartition(".")[2].casefold())


def find_source(dataset: Dataset, table: str, qualifier: str, name: str, setting: str) -> ColumnSource:
    """Return the column that a name stands for in SQL on the rows of `table`.

    A name means the row's own column, or else that of the nearest table which the row points to. Its `qualifier` may
    be one of those tables, or a link, as in `sender_id.country`.
    """
    reachable = {(): table} | {route: end_of(dataset, route) for route in routes_from(dataset, table)}
    reachable = {route: each for route, each in reachable.items() if dataset.tables[each].files}
    if qualifier and not names_table(qualifier, table):
        table_names = dict.fromkeys(reachable.values())
        reachable = {
            route: each
            for route, each in reachable.items()
            if route and (names_table(qualifier, each) or qualifier.casefold() == route[-1][1].casefold())
        }
        if not reachable:
            unreached = [each for each in dataset.tables if names_table(qualifier, each)]
            advice = _rephrasing_advice(setting, unreached[0]) if unreached else did_you_mean(qualifier, table_names)
            raise InputError(
                f"{setting} can read {table!r} and the tables that it points to, and {qualifier!r} is none of them. "
                + advice
            )
    candidates = [
        ColumnSource(route, each, column)
        for route, each in reachable.items()
        if (column := dataset.tables[each].files[0].column(name))
    ]
    if not candidates:
        nearest_table = next(iter(reachable.values()))
        for child, _ in () if qualifier else dataset.children(table):
            if dataset.tables[child].files[0].column(name):
                advice = _rephrasing_advice(setting, child)
                raise InputError(f"{setting}: {table!r} has no column {name!r}, but {child!r} has. {advice}")
        raise missing_column(setting, nearest_table, name, dataset.tables[nearest_table].files[0].types)
    first, *others = candidates
    if others and len(others[0].route) == len(first.route) and others[0].route[-1] != first.route[-1]:
        qualifiers = [each.route[-1][1] if first.table == others[0].table else each.table for each in candidates[:2]]
        raise InputError(
            f"{setting}: {name!r} could be read through {describe_route(first.route)} or through "
            f"{describe_route(others[0].route)}. Write {qualifiers[0]}.{name} or {qualifiers[1]}.{name}"
        )
    return first


def _rephrasing_advice(setting: str, table: str) -> str:
    """Return the advice for SQL that reads a table which no foreign key leads to from its rows."""
    if setting == "question.only":
        return "To count only some rows, use question.where. To choose entities with recent rows, use question.active"
    return f"To go by the rows of {table!r}, make that table the question's target"


@dataclass(frozen=True)
class Formula:
    """A checked SQL expression on the rows of one table and on their parents.

    To evaluate it, scan the table with `columns`, `keys` and `read_own`, then call `with_parents` and `evaluate`.

    Attributes:
        sql: The expression.
        setting: The job's key that gave it, for messages.
        sources: The column behind each reference, which is a pair of a qualifier and a name.
        decisions: How to parse the text of each column that holds numbers or times.
        zone: The time zone in which it takes the hours and days of zoned timestamps.
        kept_words: Words such as NA that would mean a missing value in a text file, but are values here.
        type: The type of its values on the first rows.
    """

    sql: str
    setting: str
    sources: Mapping[tuple[str, str], ColumnSource]
    decisions: Mapping[ColumnSource, Decision]
    zone: str | None
    kept_words: tuple[str, ...]
    type: pa.DataType

    @staticmethod
    def on(dataset: Dataset, table: str, sql: str, setting: str, *, parses_text: bool = True) -> "Formula":
        """Check an expression by the rules of `where`, and try it on the first rows of its tables.

        Text columns may be read in several ways, as text or as the numbers and times that they spell. The first way in
        which the expression runs is kept.
        """
        parsed = parse_for_duckdb(sql, setting)
        sources = {each: find_source(dataset, table, *each, setting) for each in column_references(sql, setting)}
        if not sources:
            raise InputError(f"{setting} reads no column of {table!r}")
        as_stored = Formula(
            normalise_accents(sql), setting, sources, {}, dataset.zone, kept_words_of(parsed), pa.null()
        )
        batches = {}
        readings = {}
        for source in sources.values():
            stored = dataset.tables[source.table]
            batches[source] = next(first_batches(stored.key, stored.files, [source.column], (), TRIAL_ROWS))
            typed = text_with_types(stored, [source.column], dataset.source.text) if parses_text else {}
            readings[source] = [each.get(source.column) for each in readings_of(typed, stored.files[0])]
        rows = min(len(batch.table) for batch in batches.values())

        def try_out(formula: Formula) -> pa.Array:
            columns = {formula._name_of(source): formula._read(source, batch) for source, batch in batches.items()}
            return formula.evaluate(pa.table({name: values[:rows] for name, values in columns.items()}))

        variants = (
            replace(as_stored, decisions={source: each for source, each in zip(readings, reading, strict=True) if each})
            for reading in zip(*readings.values(), strict=True)
        )
        formula = first_that_works(variants, try_out)
        return replace(formula, type=try_out(formula).type)

    @staticmethod
    def condition(dataset: Dataset, table: str, sql: str, setting: str) -> "Formula":
        """Check an expression that must be true or false."""
        formula = Formula.on(dataset, table, sql, setting)
        if not pa.types.is_boolean(formula.type):
            raise InputError(f"{setting} must be true or false for a row, but it gives {formula.type}")
        return formula

    @property
    def columns(self) -> list[str]:
        """The columns that the expression reads from the rows' own table."""
        return self._columns_along(())

    @property
    def routes(self) -> list[Route]:
        """The routes to the other tables that the expression reads."""
        return list(dict.fromkeys(source.route for source in self.sources.values() if source.route))

    @property
    def keys(self) -> list[str]:
        """The foreign keys with which the `routes` start."""
        return [key_of(route[0][1]) for route in self.routes]

    def read_own(self, batch: Batch) -> dict[str, pa.Array]:
        """Return the columns that `evaluate` needs of the rows themselves."""
        return self._read_all((), batch)

    def with_parents(self, tables: Tables, rows: Rows, of: str) -> Plan[Rows]:
        """Add the columns that `evaluate` needs of other tables. `of` is the table of the entities."""
        for route in self.routes:
            more = self._columns_along(route), partial(self._read_parents, route)
            rows = yield from read_along(tables, rows, route, more, of)
        return rows

    def evaluate(self, rows: pa.Table, until: np.ndarray | None = None) -> pa.Array:
        """Return its value for each row. A row sees no parent that was created after its moment in `until`."""
        import duckdb

        by_qualifier: dict[str, dict[str, pa.ChunkedArray]] = defaultdict(dict)
        for (qualifier, name), source in self.sources.items():
            values = rows[self._name_of(source)]
            if (
                source.route
                and until is not None
                and (is_later := rows[since_of(source.route)].to_numpy() > until).any()
            ):
                values = values.take(pa.array(np.arange(len(rows)), mask=is_later))
            # A column that is written both with and without a qualifier is offered once, or SQL would find it twice.
            others = (each for (each, _), same in self.sources.items() if same == source and each)
            by_qualifier[(qualifier or next(others, "@row")).casefold()][name.casefold()] = values
        with connect_sandboxed(self.zone) as connection:
            for qualifier, columns in by_qualifier.items():
                connection.register(qualifier, pa.table(columns))
            joined = " positional join ".join(map(quoted, by_qualifier))
            try:  # The line break ends any comment at the end of the expression.
                return plain(pa.table(connection.sql(f"select {self.sql}\nfrom {joined}")).column(0))
            except (duckdb.Error, OSError) as error:
                raise InputError(f"{self.setting}: {first_line(error)}") from None

    def holds(self, rows: pa.Table, until: np.ndarray | None = None) -> np.ndarray:
        """Return whether each row meets a condition. As in SQL, a row for which it is NULL does not."""
        return pc.fill_null(self.evaluate(rows, until), False).to_numpy(zero_copy_only=False)

    def origins(self, dataset: Dataset) -> Sequence[Origin]:
        """Return the columns that it reads, and those of the links that it follows."""
        links = [
            Origin(table, dataset.tables[table].files[0].column(column))
            for route in self.routes
            for table, link in route
            for column in dataset.tables[table].links[link].columns
        ]
        return list(dict.fromkeys([*(source.origin for source in self.sources.values()), *links]))

    def _columns_along(self, route: Route) -> list[str]:
        return list(dict.fromkeys(source.column for source in self.sources.values() if source.route == route))

    def _name_of(self, source: ColumnSource) -> str:
        return f"@{self.setting}/{describe_route(source.route)}/{source.column}"

    def _read(self, source: ColumnSource, batch: Batch) -> pa.Array:
        return read_column(batch, source.column, self.decisions.get(source), self.kept_words)

    def _read_all(self, route: Route, batch: Batch) -> dict[str, pa.Array]:
        return {self._name_of(each): self._read(each, batch) for each in self.sources.values() if each.route == route}

    def _read_parents(self, route: Route, batch: Batch, order: np.ndarray) -> pa.Table:
        """Read a batch of a parent table. `order` is unused, but every `Read` callback is passed it."""
        return pa.table(self._read_all(route, batch))

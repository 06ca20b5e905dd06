"""Reads a DuckDB file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.databases.catalog import (
    EXPORT_MARK,
    CopiedColumn,
    CopiedColumns,
    Database,
    DatabaseRelation,
    Key,
    Place,
    first_line,
    quoted,
)

_RELATIONS = f"""select table_schema, table_name,
  case when table_type = 'VIEW' then 'view' when table_comment ^@ '{EXPORT_MARK}' then 'export' else 'table' end
from information_schema.tables where table_catalog = current_database()"""
_KEYS = """select schema_name, table_name, constraint_column_names, referenced_table, referenced_column_names
from duckdb_constraints()
where database_name = current_database() and constraint_type in ('PRIMARY KEY', 'FOREIGN KEY')"""
# Within one process DuckDB opens a file only once, and only with the settings of the connection that came first. So the
# preferred settings are followed by the two with which a notebook is likely to hold the file open.
_WAYS_TO_OPEN: tuple[dict[str, Any], ...] = (
    {"read_only": True, "config": {"autoinstall_known_extensions": False}},
    {"read_only": True},
    {},
)
_BEGIN = "begin transaction read only"


@contextmanager
def connect(path: str, timezone: str | None) -> Iterator[Database]:
    """Open a read-only transaction on the file. A file has no time zone of its own, so the default is UTC."""
    with open_file(path, _WAYS_TO_OPEN) as connection:
        connection.execute("set session timezone = ?", [timezone or "UTC"])
        connection.execute(_BEGIN)
        yield DuckDB(connection, f"the DuckDB file {path}", [timezone or "UTC", "UTC"])


def open_file(path: str, ways: tuple[dict[str, Any], ...]) -> Any:
    """Connect with the first of the settings that agree with the other connections of this process."""
    import duckdb

    advice = "Close any other connection to it, or work on a copy of the file"
    try:
        for settings in ways:
            with suppress(duckdb.ConnectionException):
                return duckdb.connect(path, **settings)
    except duckdb.Error as error:
        hint = f". {advice}" if "lock" in str(error) else ""
        raise InputError(f"cannot open the DuckDB file {path}: {first_line(error)}{hint}") from None
    raise InputError(f"this process has the DuckDB file {path} open with other settings. {advice}")


class DuckDB(Database):
    """A read-only transaction on a DuckDB file."""

    product = "DuckDB"

    def __init__(self, connection: Any, description: str, zones: list[str]) -> None:
        import duckdb

        self.connection = connection
        self.description = description
        self.zones = zones
        self.errors = (duckdb.Error, OSError)  # Arrow reports a failure in the middle of a stream as OSError
        (self.catalog,) = connection.execute("select current_database()").fetchone()

    def full_name(self, relation: DatabaseRelation) -> str:
        # Without the catalog, the name is ambiguous when a schema is called the same as the file.
        return f"{quoted(self.catalog)}.{super().full_name(relation)}"

    def relations(self) -> list[DatabaseRelation]:
        primary_keys: dict[Place, Key] = {}
        foreign_keys: dict[Place, dict[Key, tuple[Place, Key]]] = defaultdict(dict)
        for schema, table, child_columns, parent, parent_columns in self.connection.execute(_KEYS).fetchall():
            if parent:  # DuckDB has no foreign keys between schemas
                foreign_keys[schema, table][tuple(child_columns)] = (schema, parent), tuple(parent_columns)
            else:
                primary_keys[schema, table] = tuple(child_columns)
        return [
            DatabaseRelation(
                schema,
                name,
                kind,
                is_on_search_path=schema == "main",
                primary_key=primary_keys.get((schema, name), ()),
                foreign_keys=foreign_keys[schema, name],
            )
            for schema, name, kind in self.connection.execute(_RELATIONS).fetchall()
        ]

    def columns(self, relation: DatabaseRelation, limit: int | None) -> CopiedColumns:
        empty = self.connection.sql(f"from {self.full_name(relation)} limit 0")
        columns = CopiedColumns([])
        for declared, field in zip(empty.types, pa.table(empty).schema, strict=True):
            name = quoted(field.name)
            if field.type == pa.month_day_nano_interval():  # a month counts as 30 days, as in DuckDB's comparisons
                columns.read.append(CopiedColumn(field.name, f"epoch_us({name})", pa.duration("us")))
            elif pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
                columns.read.append(CopiedColumn(field.name, f"case when isfinite({name}) then {name} end", field.type))
            elif _fits_parquet(field):
                columns.read.append(CopiedColumn(field.name, name, field.type))
            else:
                columns.unread[field.name] = f"its type is {declared}"
        return columns

    def batches(self, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for batch in pa.RecordBatchReader.from_stream(self.connection.sql(query)):
            yield batch.cast(schema)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Return a context for queries that may fail. After a failure, a new transaction replaces the aborted one."""
        try:
            yield
        except self.errors:
            # DuckDB has no savepoints. No other process can write while the file is open, so the rows stay the same.
            self.connection.execute(f"rollback; {_BEGIN}")
            raise


def _fits_parquet(field: pa.Field) -> bool:
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
    except pa.ArrowNotImplementedError:
        return False
    return True

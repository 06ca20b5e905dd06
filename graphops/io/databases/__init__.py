"""Opens a source of several tables: a folder, a RelBench folder, a DuckDB or SQLite file, or PostgreSQL.

Files are read where they are. The tables of a database are first copied, in one read-only transaction, to Parquet files
that every worker can see.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

from pyarrow import fs

from graphops.errors import InputError
from graphops.io.databases import connection_strings, duckdb_file, folder, postgres, sqlite_file
from graphops.io.databases.catalog import Database
from graphops.io.databases.snapshot import StoredTable
from graphops.io.location import Location

__all__ = ["Connector", "StoredTable", "database_connector", "file_format", "list_files"]


class Connector(Protocol):
    """Opens a read-only transaction. `timezone` is the job's, and takes the place of the database's own."""

    def __call__(self, timezone: str | None) -> AbstractContextManager[Database]: ...


def database_connector(source: str) -> Connector | None:
    """Return the function that connects to `source`, or None if it is a folder or the file of a single table."""
    if connection_strings.is_connection_string(source):
        return partial(postgres.connect, source)
    location = Location.of(source)
    info = location.info()
    if info.type == fs.FileType.NotFound:
        raise InputError(f"graph.tables: {source} does not exist")
    if not info.is_file or not (name := file_format(location)):
        return None
    if not location.is_local:
        raise InputError(f"graph.tables: a database file must be on this machine, unlike {source}")
    return partial(sqlite_file.connect if name == "SQLite" else duckdb_file.connect, location.path)


def file_format(file: Location) -> str | None:
    """Return "SQLite" or "DuckDB" if the file starts with the signature of that database."""
    with file.open() as stream:
        head = stream.read(16)
    if head.startswith(b"SQLite format"):
        return "SQLite"
    return "DuckDB" if head[8:12] == b"DUCK" else None


def list_files(source: str, named: Collection[str] = ()) -> dict[str, StoredTable]:
    """Return the tables of a folder, a workbook or a file. `named` holds the job's table names, in lower case."""
    location = Location.of(source)
    is_file = location.info().is_file
    tables = folder.read_file(location) if is_file else folder.read(location)
    if not tables:
        raise InputError(f"graph.tables: {source} holds no tables")
    return dict(sorted(folder.with_periods_joined(tables, named).items()))

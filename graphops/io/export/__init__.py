"""Writes a stream of rows to a CSV or Parquet file, or to a table in SQLite, DuckDB or PostgreSQL.

Every writer is atomic: if it fails or is killed, the destination keeps its earlier content.
"""

import os

from graphops.errors import InputError
from graphops.io.databases import connection_strings, file_format
from graphops.io.export import duckdb_table, files, postgres_table, sqlite_table
from graphops.io.export.rows import ExportRows
from graphops.io.location import Location

__all__ = ["ExportRows", "write_rows"]

_FILE_WRITERS = {".csv": files.write_csv, ".parquet": files.write_parquet}
_DATABASE_WRITERS = {"SQLite": sqlite_table.write, "DuckDB": duckdb_table.write}
_DATABASE_SUFFIXES = {".sqlite": "SQLite", ".sqlite3": "SQLite", ".db": "SQLite", ".duckdb": "DuckDB", ".ddb": "DuckDB"}


def write_rows(rows: ExportRows, destination: str, table: str | None, default_table: str) -> str:
    """Write the rows, and return a description of where they went that holds no password.

    Args:
        rows: What to write.
        destination: A file's path or URI, or a PostgreSQL connection string.
        table: The table that the user asked for, if any.
        default_table: The table to write in a database otherwise.
    """
    if connection_strings.is_connection_string(destination):
        return postgres_table.write(rows, destination, table or default_table)
    location = Location.of(destination)
    exists = location.info().is_file
    suffix = os.path.splitext(location.name)[1].lower()
    if suffix in _FILE_WRITERS:
        if table is not None:
            raise InputError(f"--table is for a database, and {location} is a {suffix} file")
        _FILE_WRITERS[suffix](rows, location)
        return str(location)
    product = (exists and file_format(location)) or _DATABASE_SUFFIXES.get(suffix)
    if not product:
        raise InputError(
            f"cannot tell in which format to write {location}. "
            "Give a file that ends in .csv, .parquet, .sqlite or .duckdb, or a postgresql:// URL"
        )
    if not location.is_local:
        raise InputError(f"a database file must be on this machine, unlike {location}")
    os.makedirs(location.parent.path, exist_ok=True)
    return _DATABASE_WRITERS[product](rows, location.path, table or default_table)

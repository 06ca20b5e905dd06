"""Exports to a table in a SQLite file."""

import sqlite3
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.databases.catalog import quoted
from graphops.io.databases.sqlite_file import BUSY_SECONDS
from graphops.io.export.replacing import Definition, Existing
from graphops.io.export.rows import ExportRows, as_scalars
from graphops.io.ids import TEXT

_ROWS_AS_OBJECTS = 1 << 14  # at a time, since Python's objects take ten times the memory of Arrow's values


def write(rows: ExportRows, path: str, table: str) -> str:
    """Write the rows in one transaction, and return a description of the table."""
    rows = rows.converted(_stored)
    definition = Definition(
        quoted(table), rows.schema.names, [_declared(each) for each in rows.schema.types], rows.upsert_on
    )
    description = f"the table {table!r} of the SQLite file {path}"
    insert = f"insert into {definition.load_into} values ({', '.join('?' * len(rows.schema))})"
    try:
        with closing(sqlite3.connect(path, BUSY_SECONDS, isolation_level=None)) as connection:
            connection.execute("begin immediate")
            # SQLite has no COMMENT ON, but keeps the text of CREATE TABLE.
            create = definition.create(f"/* {definition.comment} */ ")
            for statement in definition.statements(_existing(connection, table), [create], "delete from"):
                connection.execute(statement)
            for batch in rows.batches:
                for part in batch.to_batches(_ROWS_AS_OBJECTS):
                    connection.executemany(insert, zip(*map(_as_objects, part.columns), strict=True))
            for statement in definition.after_loading():
                connection.execute(statement)
            connection.execute("commit")
    except sqlite3.Error as error:
        raise InputError(f"cannot write {description}: {error}") from None
    return description


def _existing(connection: sqlite3.Connection, table: str) -> Existing | None:
    query = "select sql from sqlite_master where name = ? collate nocase and type in ('table', 'view')"
    if not (found := connection.execute(query, [table]).fetchone()):
        return None
    return Existing(
        found[0], [name for (name,) in connection.execute("select name from pragma_table_xinfo(?)", [table])]
    )


def _stored(values: pa.Array) -> pa.Array:
    """Convert to one of SQLite's integers, reals and text. Times become the ISO text that its functions take."""
    values = as_scalars(values)
    if pa.types.is_floating(values.type):
        return values.cast(pa.float64())
    if pa.types.is_boolean(values.type) or (pa.types.is_integer(values.type) and values.type != pa.uint64()):
        return values.cast(pa.int64())
    if pa.types.is_timestamp(values.type):  # a zoned time is written in UTC, which SQLite assumes
        distinct = values.cast(pa.timestamp("us"), safe=False).dictionary_encode()
        text = pc.replace_substring_regex(distinct.dictionary.cast(TEXT), r"\.000000$", "")
        return text.take(distinct.indices)
    return values.cast(TEXT)


def _declared(arrow_type: pa.DataType) -> str:
    return {pa.int64(): "integer", pa.float64(): "real"}.get(arrow_type, "text")


def _as_objects(values: pa.Array) -> list[Any]:
    """Convert values to Python objects. NumPy is faster, but would turn integers with nulls into floats."""
    return values.to_pylist() if values.null_count else values.to_numpy(zero_copy_only=False).tolist()

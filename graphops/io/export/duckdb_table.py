"""Exports to a table in a DuckDB file."""

from typing import Any

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.databases.catalog import first_line, quoted
from graphops.io.databases.duckdb_file import open_file
from graphops.io.export.replacing import Definition, Existing, schema_and_name
from graphops.io.export.rows import ExportRows

# Without a limit, DuckDB keeps what it has written in memory. The second way is how a notebook in the same process is
# likely to have the file open.
_WAYS_TO_OPEN: tuple[dict[str, Any], ...] = (
    {"config": {"autoinstall_known_extensions": False, "memory_limit": "256MiB"}},
    {},
)
_EXISTING = """select table_comment, list(column_name order by ordinal_position)
from information_schema.tables join information_schema.columns using (table_catalog, table_schema, table_name)
where table_catalog = current_database() and lower(table_schema) = lower(?) and lower(table_name) = lower(?)
group by 1"""


def write(rows: ExportRows, path: str, table: str) -> str:
    """Write the rows in one transaction, and return a description of the table."""
    import duckdb

    description = f"the table {table!r} of the DuckDB file {path}"
    schema, name = schema_and_name(table)
    try:
        with open_file(path, _WAYS_TO_OPEN) as connection:
            (catalog,) = connection.execute("select current_database()").fetchone()
            full_name = ".".join(map(quoted, (catalog, schema or "main", name)))
            types = [str(each) for each in connection.from_arrow(rows.schema.empty_table()).types]
            definition = Definition(full_name, rows.schema.names, types, rows.upsert_on)
            connection.execute("begin")
            found = connection.execute(_EXISTING, [schema or "main", name]).fetchone()
            existing = Existing(found[0] or "", found[1]) if found else None
            for statement in definition.statements(existing, definition.create_with_comment(), "delete from"):
                connection.execute(statement)
            for batch in rows.batches:
                # A registered table would stay in memory until the transaction ends. A stream lets go of its rows.
                connection.register("exported_rows", pa.RecordBatchReader.from_batches(rows.schema, batch.to_batches()))
                connection.execute(f"insert into {definition.load_into} from exported_rows")
            for statement in definition.after_loading():
                connection.execute(statement)
            connection.execute("commit")
    except duckdb.Error as error:
        raise InputError(f"cannot write {description}: {first_line(error)}") from None
    return description

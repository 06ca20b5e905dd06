"""Exports to a table in PostgreSQL."""

from contextlib import closing

from graphops.errors import InputError
from graphops.io.databases import postgres
from graphops.io.databases.catalog import first_line, quoted
from graphops.io.export import postgres_binary
from graphops.io.export.replacing import Definition, Existing, schema_and_name
from graphops.io.export.rows import ExportRows

LONGEST_NAME_BYTES = 63  # PostgreSQL silently cuts a longer identifier
_VECTOR_TYPE = """select pg_type.oid::regtype::text from pg_extension join pg_type on typnamespace = extnamespace
where extname = 'vector' and typname = 'vector'"""
_EXISTING = """select coalesce(obj_description(oid, 'pg_class'), ''),
  array(select attname::text from pg_attribute where attrelid = oid and attnum > 0 and not attisdropped order by attnum)
from pg_class where oid = to_regclass(%s)"""


def write(rows: ExportRows, source: str, table: str) -> str:
    """Write the rows in one transaction, and return a description of the table."""
    import psycopg

    parts = [part for part in schema_and_name(table) if part is not None]
    for name in (*parts, *rows.schema.names):
        if len(name.encode()) > LONGEST_NAME_BYTES:
            raise InputError(f"the name {name!r} is longer than the {LONGEST_NAME_BYTES} bytes that PostgreSQL allows")
    with closing(postgres.open_connection(source)) as connection:
        description = f"the table {table!r} of {postgres.describe(connection)}"
        try:
            postgres.set_locally(connection, postgres.NO_TIMEOUTS)
            (vector_type,) = connection.execute(_VECTOR_TYPE).fetchone() or (None,)
            encodings = [postgres_binary.encoding_for(field, vector_type) for field in rows.schema]
            definition = Definition(
                ".".join(map(quoted, parts)), rows.schema.names, [each.sql_type for each in encodings], rows.upsert_on
            )
            found = connection.execute(_EXISTING, [definition.name]).fetchone()
            for statement in definition.statements(
                found and Existing(*found), definition.create_with_comment(), "truncate"
            ):
                connection.execute(statement)
            # Without FREEZE, a transaction that began before this one would find the table empty.
            with connection.cursor().copy(f"copy {definition.load_into} from stdin (format binary, freeze)") as copy:
                copy.write(postgres_binary.HEADER)
                for batch in filter(len, rows.batches):
                    copy.write(postgres_binary.encode_rows(batch, encodings))
                copy.write(postgres_binary.TRAILER)
            for statement in definition.after_loading():
                connection.execute(statement)
            connection.commit()
        except psycopg.Error as error:
            raise InputError(f"cannot write {description}: {first_line(error)}") from None
    return description

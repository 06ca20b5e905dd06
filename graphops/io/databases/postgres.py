"""Reads PostgreSQL in one read-only, repeatable-read transaction."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyarrow import csv

from graphops.errors import InputError
from graphops.io.databases import connection_strings
from graphops.io.databases.catalog import (
    EXPORT_MARK,
    CopiedColumns,
    Database,
    DatabaseRelation,
    Key,
    Place,
    TableRewritten,
    first_line,
)
from graphops.io.databases.postgres_types import column_for

# pg_dump's settings. They last for the transaction only, so nothing is left behind on a pooled connection.
NO_TIMEOUTS = dict.fromkeys(
    ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout", "transaction_timeout"), "0"
)
_SETTINGS = NO_TIMEOUTS | {
    "DateStyle": "ISO",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    "synchronize_seqscans": "off",  # rows come in the same order each time, so an unchanged table resumes its run
    "row_security": "off",  # Raise an error instead of silently hiding rows.
}
# A trial reads a table that may not be needed, so it gives up before a user would suspect a hang. These are judgements.
_TRIAL_SETTINGS = {"lock_timeout": "2s", "statement_timeout": "15s"}
# Older servers lack some of the settings. A user who asks for row security in the connection string gets it.
_SET = """select set_config(name, value, true) from unnest(%s::text[], %s::text[]) as wanted (name, value)
join pg_settings using (name) where not (name = 'row_security' and source = 'client')"""
_ZONE = "select current_setting('TimeZone'), to_char(now(), 'TZH:TZM')"

_RELATIONS = f"""select class.oid, nspname, relname,
  case when exists (
    select from pg_inherits where inhrelid = class.oid and has_any_column_privilege(inhparent, 'select')
  ) then 'part' when starts_with(obj_description(class.oid, 'pg_class'), '{EXPORT_MARK}') then 'export'
    when relkind in ('r', 'p') then 'table' else 'view' end,
  pg_table_is_visible(class.oid),
  has_any_column_privilege(class.oid, 'select') and has_schema_privilege(relnamespace, 'usage')
from pg_class as class join pg_namespace on pg_namespace.oid = relnamespace
where relkind in ('r', 'p', 'v', 'm', 'f') and nspname <> 'information_schema' and nspname !~ '^pg_'
  and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = class.oid and deptype = 'e')"""
_KEY_COLUMNS = """array(select attname::text from unnest({numbers}) with ordinality as key (number, position)
  join pg_attribute on attrelid = {table} and attnum = number order by position)"""
# A foreign key to a partitioned table is repeated for each partition. The key to the whole table sorts first.
_KEYS = f"""select conrelid, {_KEY_COLUMNS.format(numbers="conkey", table="conrelid")},
  confrelid, {_KEY_COLUMNS.format(numbers="confkey", table="confrelid")}
from pg_constraint left join pg_class as parent on parent.oid = confrelid
where contype in ('p', 'f') order by parent.relispartition, conname"""
# The recursion follows domains down to their base type.
_COLUMNS = """with recursive columns (number, name, type, modifier) as (
  select attnum, attname, atttypid, atttypmod from pg_attribute
  where attrelid = %(table)s::oid and attnum > 0 and not attisdropped
  union all
  select number, name, typbasetype, greatest(modifier, typtypmod) from columns
  join pg_type on pg_type.oid = type where typtype = 'd')
select name, typname, typcategory, modifier, has_column_privilege(%(table)s::oid, number, 'select')
from columns join pg_type on pg_type.oid = type where typtype <> 'd' order by number"""
# TRUNCATE and some forms of ALTER TABLE give a table a new file, which looks empty to an older transaction. pg_class
# shows the file as of the transaction's start, and pg_relation_filenode the current one. The locks that are held
# include those on a view's tables and a table's partitions.
_REWRITTEN = """select relation::regclass::text from pg_locks left join pg_class as class on class.oid = relation
where pid = pg_backend_pid() and locktype = 'relation'
  and (class.oid is null or relkind in ('r', 'm') and relfilenode not in (0, pg_relation_filenode(relation)))
union all select %(name)s::text where to_regclass(%(name)s::text) <> %(table)s::oid"""
_IMMUTABLE_FUNCTIONS = """select proname from pg_proc where pronamespace = 'pg_catalog'::regnamespace
group by proname having bool_and(provolatile = 'i' and prokind = 'f' and not proretset)"""
# These are not marked immutable only because they use the session's time zone or locale.
_CONVERSION_FUNCTIONS = ("date", "to_char", "to_date", "to_number", "to_timestamp", "isfinite", "overlaps")

_INSUFFICIENT_PRIVILEGE = "42501"
_PRIVILEGE_ADVICE = (
    "Connect as a role that may read all of its rows. If row-level security is the cause, and only this role's own "
    "rows are wanted, add options=-crow_security%3Don to the URL's query"
)
_PASSWORD_ADVICE = ". A run never saves its password, so set the environment variable PGPASSWORD"
_BLOCK_BYTES = 32 << 20  # This is also the largest size of one row.


@contextmanager
def connect(source: str, timezone: str | None) -> Iterator[Database]:
    """Begin the transaction. Times are in `timezone` if it is given, and otherwise in the database's own zone."""
    import psycopg

    with closing(open_connection(source)) as connection:
        connection.read_only = True
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        database = Postgres(connection)
        with database.reading("the settings"):
            set_locally(connection, _SETTINGS)
            own_zone = _arrow_zone(*connection.execute(_ZONE).fetchone())
            set_locally(connection, {"TimeZone": timezone} if timezone else {})
        database.zones = [timezone or own_zone, own_zone, "UTC"]
        yield database
        # A pooler discards the server's connection if its client leaves in the middle of a transaction.
        with database.reading("the tables"):
            connection.rollback()


def open_connection(source: str) -> Any:
    """Connect without prepared statements, whose names would outlive the transaction behind a pooler."""
    import psycopg

    parameters: dict[str, Any] = connection_strings.parse(source) | {"client_encoding": "utf8"}
    parameters.setdefault("fallback_application_name", "graphops")
    try:
        return psycopg.connect(prepare_threshold=None, **parameters)
    except psycopg.Error as error:
        advice = _PASSWORD_ADVICE if "no password supplied" in str(error) else ""
        raise InputError(f"cannot connect to PostgreSQL: {first_line(error)}{advice}") from None


def set_locally(connection: Any, settings: dict[str, str]) -> None:
    """Change settings until the current transaction or savepoint ends."""
    connection.execute(_SET, [list(settings), list(settings.values())])


def describe(connection: Any) -> str:
    return f"the PostgreSQL database {connection.info.dbname!r} on {connection.info.host}"


def _arrow_zone(name: str, offset: str) -> str:
    """Return a name that Arrow knows for the session's zone. A POSIX rule such as UTC+3 becomes its current offset."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return offset
    return {"Etc/UTC": "UTC", "localtime": offset}.get(name, name)


class Postgres(Database):
    """A read-only transaction on a PostgreSQL server."""

    product = "PostgreSQL"
    differing_functions = frozenset({"regexp_full_match"})  # its ~ matches a part of the text, and DuckDB's the whole

    def __init__(self, connection: Any) -> None:
        import psycopg

        self.connection = connection
        self.description = describe(connection)
        self.errors = (psycopg.Error,)
        self._oids: dict[Place, int] = {}
        self._key_columns: dict[int, set[str]] = defaultdict(set)

    def relations(self) -> list[DatabaseRelation]:
        rows = self.connection.execute(_RELATIONS).fetchall()
        places = {oid: (schema, name) for oid, schema, name, *_ in rows}
        self._oids = {place: oid for oid, place in places.items()}
        primary_keys: dict[int, Key] = {}
        foreign_keys: dict[int, dict[Key, tuple[Place, Key]]] = defaultdict(dict)
        for oid, key_columns, parent, parent_columns in self.connection.execute(_KEYS):
            self._key_columns[oid].update(key_columns)
            self._key_columns[parent].update(parent_columns)
            if not parent:
                primary_keys[oid] = tuple(key_columns)
            elif parent in places:
                foreign_keys[oid].setdefault(tuple(key_columns), (places[parent], tuple(parent_columns)))
        return [
            DatabaseRelation(schema, name, kind, is_visible, is_readable, primary_keys.get(oid, ()), foreign_keys[oid])
            for oid, schema, name, kind, is_visible, is_readable in rows
        ]

    def columns(self, relation: DatabaseRelation, limit: int | None) -> CopiedColumns:
        oid = self._oids[relation.place]
        columns = CopiedColumns([])
        for name, type_name, category, modifier, is_granted in self.connection.execute(_COLUMNS, {"table": oid}):
            column = column_for(name, type_name, category, modifier, is_key=name in self._key_columns[oid])
            if column and is_granted:
                columns.read.append(column)
            else:
                columns.unread[name] = f"its type is {type_name}" if is_granted else "the role has no privilege on it"
        return columns

    def batches(self, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        written = pa.schema(each.with_type(_type_in_csv(each.type)) for each in schema)
        reading = csv.ReadOptions(column_names=schema.names, skip_rows_after_names=1, block_size=_BLOCK_BYTES)
        parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
        converting = csv.ConvertOptions(
            column_types=written,
            true_values=["t"],
            false_values=["f"],
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,  # COPY writes NULL as nothing, and the empty string as ""
        )
        with tempfile.TemporaryFile() as text:
            with self.connection.cursor().copy(f"copy ({query}) to stdout (format csv, header)".encode()) as rows:
                text.writelines(rows)
            text.seek(0)
            for batch in csv.open_csv(text, reading, parsing, converting):
                yield batch.cast(schema)

    @contextmanager
    def trial(self) -> Iterator[None]:
        with self.connection.transaction(force_rollback=True):  # the rollback also releases the trial's locks
            set_locally(self.connection, _TRIAL_SETTINGS)
            yield

    def lock(self, relation: DatabaseRelation) -> None:
        from psycopg.errors import DeadlockDetected

        name = self.full_name(relation)
        try:
            # This takes the same lock as LOCK TABLE, which refuses materialized views and tables granted by column.
            self.connection.execute(f"select from {name} limit 0")
        except DeadlockDetected:
            raise TableRewritten(relation.name) from None
        arguments = {"name": name, "table": self._oids[relation.place]}
        if rewritten := self.connection.execute(_REWRITTEN, arguments).fetchone():
            raise TableRewritten(rewritten[0])

    def pure_functions(self) -> Collection[str]:
        return [*(name for (name,) in self.connection.execute(_IMMUTABLE_FUNCTIONS)), *_CONVERSION_FUNCTIONS]

    def explain(self, error: Exception) -> str:
        is_denied = getattr(error, "sqlstate", None) == _INSUFFICIENT_PRIVILEGE
        return f"{first_line(error)}. {_PRIVILEGE_ADVICE}" if is_denied else first_line(error)


def _type_in_csv(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type in which a column is parsed from CSV: times in UTC without a zone, durations in microseconds."""
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us")
    return pa.int64() if pa.types.is_duration(arrow_type) else arrow_type

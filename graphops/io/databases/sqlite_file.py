"""Reads a SQLite file. Its columns have no fixed types, so each gets the narrowest type that holds its values."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.databases.catalog import (
    EXPORT_MARK,
    CopiedColumn,
    CopiedColumns,
    Database,
    DatabaseRelation,
    Key,
    Place,
    quoted,
)

_BATCH_ROWS = 1 << 17
# The time to wait for a writer's lock. The driver's default of 5 seconds is shorter than many nightly loads.
BUSY_SECONDS = 60
_SCHEMA = "main"
# SQLite's storage classes, the widest first.
_STORAGE_CLASSES = {"blob": pa.binary(), "text": pa.string(), "real": pa.float64(), "integer": pa.int64()}
_RELATIONS = f"""select name, case when type = 'view' or sql like 'CREATE VIRTUAL%' then 'view'
  when instr(sql, '{EXPORT_MARK}') then 'export' else 'table' end
from sqlite_master where type in ('table', 'view') and name not like 'sqlite!_%' escape '!'"""
# Unlike table_info, table_xinfo lists generated columns. Its `hidden` is 1 for the internal columns of a virtual table.
_COLUMNS = "select name from pragma_table_xinfo(?) where hidden <> 1"
_PRIMARY_KEY = "select name from pragma_table_info(?) where pk order by pk"
_FOREIGN_KEYS = 'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id, seq'
_HAS_COLLATION = "select count(*) from sqlite_master where name = ? and (type = 'view' or sql like '%collate%')"
_DETERMINISTIC = 0x800  # SQLITE_DETERMINISTIC


@contextmanager
def connect(path: str, timezone: str | None) -> Iterator[Database]:
    """Open the file read-only. SQLite has no zoned timestamps, so `timezone` changes nothing."""
    description = f"the SQLite file {path}"
    try:
        connection = sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", BUSY_SECONDS, isolation_level=None, uri=True)
    except sqlite3.Error as error:
        raise InputError(f"cannot open {description}: {error}") from None
    with closing(connection):
        connection.execute("begin")
        yield SQLite(connection, description)


class SQLite(Database):
    """A read-only transaction on a SQLite file."""

    product = "SQLite"
    has_typed_columns = False
    differing_functions = frozenset({"~~", "!~~", "like_escape", "not_like_escape"})  # its LIKE ignores case
    errors = (sqlite3.Error,)
    zones = ()

    def __init__(self, connection: sqlite3.Connection, description: str) -> None:
        self.connection = connection
        self.description = description

    def relations(self) -> list[DatabaseRelation]:
        kinds = dict(self.connection.execute(_RELATIONS))
        spellings = {name.casefold(): name for name in kinds}
        return [
            self._table(name, spellings) if kind == "table" else DatabaseRelation(_SCHEMA, name, kind)
            for name, kind in kinds.items()
        ]

    def _table(self, name: str, spellings: dict[str, str]) -> DatabaseRelation:
        """Return a table with its declared keys. `spellings` maps each lower-case table name to its real spelling."""
        primary_key = tuple(column for (column,) in self.connection.execute(_PRIMARY_KEY, [name]))
        foreign_keys: dict[Key, tuple[Place, Key]] = {}
        for _, rows in groupby(self.connection.execute(_FOREIGN_KEYS, [name]), lambda row: row[0]):
            _, parents, child_columns, parent_columns = zip(*rows, strict=True)
            parent = spellings.get(parents[0].casefold(), parents[0])
            foreign_keys[child_columns] = (_SCHEMA, parent), tuple(filter(None, parent_columns))
        return DatabaseRelation(_SCHEMA, name, "table", primary_key=primary_key, foreign_keys=foreign_keys)

    def columns(self, relation: DatabaseRelation, limit: int | None) -> CopiedColumns:
        names = [name for (name,) in self.connection.execute(_COLUMNS, [relation.name])]
        (has_collation,) = self.connection.execute(_HAS_COLLATION, [relation.name]).fetchone()
        # An import from CSV leaves '' for a missing number, so '' says nothing about the type.
        classes = ", ".join(f"group_concat(distinct typeof(nullif({quoted(name)}, '')))" for name in names)
        rows = f"select * from {self.full_name(relation)} limit {-1 if limit is None else limit}"
        found = self.connection.execute(f"select {classes} from ({rows})").fetchone()
        columns = []
        for name, present in zip(names, found, strict=True):
            widest = next((each for each in _STORAGE_CLASSES if each in (present or "")), "text")
            value = quoted(name) if widest == "text" else f"nullif({quoted(name)}, '')"
            is_collated = widest == "text" and bool(has_collation)
            columns.append(CopiedColumn(name, f"cast({value} as {widest})", _STORAGE_CLASSES[widest], is_collated))
        return CopiedColumns(columns)

    def batches(self, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        cursor = self.connection.execute(query)
        stored = pa.schema(each.with_type(pa.int8()) if each.type == pa.bool_() else each for each in schema)
        while rows := cursor.fetchmany(_BATCH_ROWS):
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=stored).cast(schema)

    def trial(self) -> AbstractContextManager[None]:
        return nullcontext()  # a failed query leaves the transaction open

    def pure_functions(self) -> Collection[str]:
        query = f"select name from pragma_function_list where builtin and type = 's' and flags & {_DETERMINISTIC}"
        return [name for (name,) in self.connection.execute(query)]

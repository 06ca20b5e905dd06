"""The rule by which an export may replace a table, which is the same in every database.

Each exported table carries a comment that marks it as such, with a digest of its columns. A table without that
comment, or whose columns someone has changed since, is never touched.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.databases.catalog import EXPORT_MARK, quoted

_UPSERTED = "graphops_upserted_rows"


@dataclass(frozen=True)
class Existing:
    """A table or view that already has the name to export to."""

    comment: str
    columns: Sequence[str]


@dataclass(frozen=True)
class Definition:
    """The table to write. `name` is quoted SQL, and `types` are the database's own."""

    name: str
    columns: Sequence[str]
    types: Sequence[str]
    upsert_on: Sequence[str] = ()

    @property
    def load_into(self) -> str:
        """The table that takes the rows. Those of an upsert go to a temporary table first."""
        return _UPSERTED if self.upsert_on else self.name

    @property
    def comment(self) -> str:
        """Return the mark. It holds no text of the user's, so it can be put into SQL as it is."""
        return f"{_mark_of(self.columns)}-{digest(self.types)}"

    def create(self, inline_comment: str = "", kind: str = "table") -> str:
        columns = (f"{quoted(name)} {kind}" for name, kind in zip(self.columns, self.types, strict=True))
        return f"create {kind} {self.name} ({inline_comment}{', '.join(columns)})"

    def create_with_comment(self) -> list[str]:
        return [self.create(), f"comment on table {self.name} is '{self.comment}'"]

    def statements(self, existing: Existing | None, create: Sequence[str], empty: str) -> list[str]:
        """Return the SQL that leaves `load_into` as an empty table of this definition.

        A table with the same columns is only emptied, so that its indexes, grants and dependent views remain.
        """
        temporary = [replace(self, name=_UPSERTED).create(kind="temporary table")] if self.upsert_on else []
        if existing is None:
            return [*create, *temporary]
        if EXPORT_MARK not in existing.comment:
            raise InputError(f"{self.name} exists, and graphops did not make it. Choose another --table")
        if _mark_of(existing.columns) not in existing.comment:
            raise InputError(
                f"the columns of {self.name} have been changed since graphops made it, and an export would lose "
                "those changes. Drop the table, or choose another --table"
            )
        if self.comment in existing.comment:
            return temporary or [f"{empty} {self.name}"]
        if self.upsert_on:
            raise InputError(
                f"the columns of {self.name} have other types than these changes. Export `embeddings` to it"
            )
        return [f"drop table {self.name}", *create]

    def after_loading(self) -> list[str]:
        """Return the SQL that moves an upsert's rows into the table. It needs no unique index there."""
        if not self.upsert_on:
            return []
        key = ", ".join(map(quoted, self.upsert_on))
        return [
            f"delete from {self.name} where ({key}) in (select {key} from {_UPSERTED})",
            f"insert into {self.name} select * from {_UPSERTED}",
            f"drop table {_UPSERTED}",
        ]


def schema_and_name(table: str) -> tuple[str | None, str]:
    """Split `--table` at its first dot, if it has one."""
    schema, dot, name = table.partition(".")
    return (schema, name) if dot else (None, table)


def _mark_of(columns: Sequence[str]) -> str:
    return f"{EXPORT_MARK} {digest(list(columns))}"

"""The rule by which an export may replace a table, which is the same in every database.

Each exported table carries a comment that marks it as such, with a digest of its columns. A table without that
comment, or whose columns someone has changed since, is never touched.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.databases.catalog import EXPORT_MARK, quoted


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

    @property
    def comment(self) -> str:
        """Return the mark. It holds no text of the user's, so it can be put into SQL as it is."""
        return f"{_mark_of(self.columns)}-{digest(self.types)}"

    def create(self, inline_comment: str = "") -> str:
        columns = (f"{quoted(name)} {kind}" for name, kind in zip(self.columns, self.types, strict=True))
        return f"create table {self.name} ({inline_comment}{', '.join(columns)})"

    def create_with_comment(self) -> list[str]:
        return [self.create(), f"comment on table {self.name} is '{self.comment}'"]

    def statements(self, existing: Existing | None, create: Sequence[str], empty: str) -> list[str]:
        """Return the SQL that leaves an empty table of this definition.

        A table with the same columns is only emptied, so that its indexes, grants and dependent views remain.
        """
        if existing is None:
            return [*create]
        if EXPORT_MARK not in existing.comment:
            raise InputError(f"{self.name} exists, and graphops did not make it. Choose another --table")
        if _mark_of(existing.columns) not in existing.comment:
            raise InputError(
                f"the columns of {self.name} have been changed since graphops made it, and an export would lose "
                "those changes. Drop the table, or choose another --table"
            )
        return [f"{empty} {self.name}"] if self.comment in existing.comment else [f"drop table {self.name}", *create]


def schema_and_name(table: str) -> tuple[str | None, str]:
    """Split `--table` at its first dot, if it has one."""
    schema, dot, name = table.partition(".")
    return (schema, name) if dot else (None, table)


def _mark_of(columns: Sequence[str]) -> str:
    return f"{EXPORT_MARK} {digest(list(columns))}"

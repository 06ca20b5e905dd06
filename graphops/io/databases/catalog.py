"""The interface of a database reader, which provides tables and views, their columns and keys, and their rows."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import pyarrow as pa

from graphops.errors import InputError

EXPORT_MARK = "Written by graphops export."  # The comment of each exported table starts with this.

Key = tuple[str, ...]  # The names of a key's columns.
Place = tuple[str, str]  # A schema, and the name of a table or view in it.


@dataclass(frozen=True)
class DatabaseRelation:
    """A table or a view, with the keys that the database declares for it.

    A "part" is a partition or an inheriting table, whose rows are already among those of its parent. An
    "export" is a table that graphops wrote. Neither is read unless the job names it.
    """

    schema: str
    name: str
    kind: Literal["table", "view", "part", "export"]
    is_on_search_path: bool = True  # Whether the database resolves its name, without a schema, to this relation.
    is_readable: bool = True
    primary_key: Key = ()
    foreign_keys: Mapping[Key, tuple[Place, Key]] = field(default_factory=dict, hash=False)

    @property
    def place(self) -> Place:
        return self.schema, self.name


@dataclass(frozen=True)
class CopiedColumn:
    """A column of a copy: the SQL expression that selects it, and the Arrow type of the result."""

    name: str
    sql: str
    type: pa.DataType
    compares_differently: bool = False  # Whether the copy loses the order or equality of its values, as for an enum.


@dataclass(frozen=True)
class CopiedColumns:
    """The columns of a relation that are copied, and the reason why each of the others is not."""

    read: list[CopiedColumn]
    unread: dict[str, str] = field(default_factory=dict)


class TableRewritten(Exception):
    """Another session replaced a table after the transaction began, so reading has to start again."""


class Database(ABC):
    """An open read-only transaction, in which all tables are seen as of one moment."""

    product: ClassVar[str]
    has_typed_columns: ClassVar[bool] = True
    # Operators that mean something else here than in DuckDB, under the names that DuckDB's parser gives them.
    differing_functions: ClassVar[frozenset[str]] = frozenset()

    description: str  # How messages name the database. It must not contain a secret.
    errors: tuple[type[Exception], ...]  # The exception types that the driver raises.
    zones: Sequence[str]  # The time zones in which timestamps may have been written, the likeliest first.

    @abstractmethod
    def relations(self) -> list[DatabaseRelation]:
        """List the user's tables and views."""

    @abstractmethod
    def columns(self, relation: DatabaseRelation, limit: int | None) -> CopiedColumns:
        """Describe how to select the relation's first `limit` rows, or all of them."""

    @abstractmethod
    def batches(self, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Stream the rows of a query whose columns have the given names and types."""

    @abstractmethod
    def trial(self) -> AbstractContextManager[None]:
        """Return a context for queries that may fail without ending the transaction."""

    def lock(self, relation: DatabaseRelation) -> None:  # noqa: B027
        """Keep other sessions from replacing the relation's rows. Raise `TableRewritten` if one already has."""

    def pure_functions(self) -> Collection[str]:
        """Return the names of built-in functions that depend only on their arguments, and that DuckDB may lack."""
        return ()

    def full_name(self, relation: DatabaseRelation) -> str:
        """Return the SQL that names the relation without ambiguity."""
        return f"{quoted(relation.schema)}.{quoted(relation.name)}"

    def explain(self, error: Exception) -> str:
        """Return one line that says what went wrong, and what to do about it where that is known."""
        return first_line(error)

    def select(self, relation: DatabaseRelation, columns: Iterable[CopiedColumn], limit: int | None) -> str:
        """Return the query for some columns of the relation's first `limit` rows, or of all its rows."""
        selected = ", ".join(f"{column.sql} as {quoted(column.name)}" for column in columns)
        return f"select {selected} from {self.full_name(relation)}" + ("" if limit is None else f" limit {limit}")

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Turn a failure of the driver into an error that says what was being read."""
        try:
            yield
        except (*self.errors, pa.ArrowInvalid) as error:
            raise InputError(f"cannot read {what} of {self.description}: {self.explain(error)}") from None


def quoted(name: str) -> str:
    """Quote an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def name_relations(relations: Iterable[DatabaseRelation], mentions: Collection[str]) -> dict[str, DatabaseRelation]:
    """Give each relation the name under which a job knows it.

    That is `schema.name` where the job spells it so, or where another relation has as good a claim to the bare name.

    Args:
        relations: All relations of the database.
        mentions: The job's references to tables, such as `orders`, `sales.orders` or `sales.orders.price`.
    """

    def rank(relation: DatabaseRelation) -> tuple[bool, ...]:
        return not relation.is_readable, not relation.is_on_search_path, relation.kind != "table"

    by_name = defaultdict(list)
    for relation in relations:
        by_name[relation.name].append(relation)
    spelled = [f"{mention.casefold()}." for mention in mentions]
    named = {}
    for group in by_name.values():
        best = min(map(rank, group))
        winners = [relation for relation in group if rank(relation) == best]
        for relation in group:
            qualified = f"{relation.schema}.{relation.name}"
            is_spelled_out = any(text.startswith(f"{qualified.casefold()}.") for text in spelled)
            named[relation.name if winners == [relation] and not is_spelled_out else qualified] = relation
    return dict(sorted(named.items()))

"""Lets the database evaluate a question's `where` condition while the target table is copied.

Only the database knows how its own values compare: enums, collations, intervals and LIKE all differ between products.
Its result for each row is kept as one bit, in a file beside the copy. The copy's footer records the condition.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphops.errors import InputError
from graphops.io.databases.catalog import CopiedColumn, CopiedColumns, Database, DatabaseRelation
from graphops.io.location import Location

MATCHES_SUFFIX = ".matches"
_FOOTER_KEY = "graphops.where"
# As times, these words make PostgreSQL and SQLite read the clock. "localtime" makes SQLite read the machine's zone.
_CLOCK_WORDS = {"now", "today", "tomorrow", "yesterday", "localtime"}


@dataclass(frozen=True)
class RowFilter:
    """One SQL condition on a table's own row, and the names that it uses."""

    sql: str
    columns: tuple[str, ...]
    functions: frozenset[str]
    unknown_functions: frozenset[str]  # The functions that DuckDB does not know to be deterministic.
    strings: tuple[str, ...]  # Its string literals.


@dataclass(frozen=True)
class Evaluation:
    """The record of whether a database evaluated a condition, which is stored in the footer of the copy."""

    sql: str
    product: str
    has_typed_columns: bool
    rejection: str | None  # The reason why it did not evaluate the condition, or None if it did.


@dataclass
class Recorder:
    """Adds the condition to a copy's query as an extra column, and collects that column from the result."""

    evaluation: Evaluation | None = None
    columns: list[CopiedColumn] = field(default_factory=list)
    _matches: list[pa.Array] = field(default_factory=list)

    @staticmethod
    def start(
        database: Database, relation: DatabaseRelation, columns: CopiedColumns, where: RowFilter | None
    ) -> "Recorder":
        """Test whether the database accepts the condition, with a query for no rows.

        If it does not, DuckDB evaluates the condition later. An error is raised if that could change its meaning.
        """
        if where is None:
            return Recorder()
        wanted = {name.casefold() for name in where.columns}
        for name, reason in columns.unread.items():
            if name.casefold() in wanted:
                raise InputError(
                    f"question.where uses the column {name!r}, which is not read ({reason}). "
                    "Ask about a view that has the value in a plain column"
                )
        used = [column for column in columns.read if column.name.casefold() in wanted]
        if len(used) < len(wanted):  # the question's own check names the missing column
            return Recorder()
        # The line break ends any comment at the end of the condition.
        matches = CopiedColumn("graphops: where", f"case when ({where.sql}\n) then true else false end", pa.bool_())
        rejection = _rejection(database, relation, matches, where)
        differs = any(column.compares_differently for column in used) or where.functions & database.differing_functions
        if rejection and differs:
            raise InputError(
                f"question.where must be in {database.product}'s own SQL, because only {database.product} knows how "
                f"these values compare, and it cannot evaluate this condition: {rejection}"
            )
        evaluation = Evaluation(where.sql, database.product, database.has_typed_columns, rejection)
        return Recorder(evaluation, [] if rejection else [matches])

    def take(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the batch without the condition's column."""
        if not self.columns:
            return batch
        self._matches.append(batch.column(batch.num_columns - 1))
        return batch.remove_column(batch.num_columns - 1)

    def finish(self, copy: Path) -> dict[str, str]:
        """Write the answers beside the copy, and return the metadata for its footer."""
        if self.evaluation is None:
            return {}
        bits = np.packbits(pa.chunked_array(self._matches, pa.bool_()).to_numpy()).tobytes()
        if self.columns:
            Path(f"{copy}{MATCHES_SUFFIX}").write_bytes(bits)
        # With the checksum, the copy's own name changes whenever the answers do.
        return {
            _FOOTER_KEY: json.dumps(asdict(self.evaluation)),
            f"{_FOOTER_KEY}.checksum": xxhash.xxh3_64_hexdigest(bits),
        }


def _rejection(database: Database, relation: DatabaseRelation, matches: CopiedColumn, where: RowFilter) -> str | None:
    """Return the reason why the database cannot or must not evaluate the condition, or None."""
    for word in where.strings:
        if word.strip().casefold() in _CLOCK_WORDS:
            return f"{word!r} could stand for the current time"
    if where.unknown_functions and (impure := where.unknown_functions - set(database.pure_functions())):
        return f"{min(impure)} is not a built-in function that depends on the row alone"
    try:
        with database.trial():
            list(database.batches(database.select(relation, [matches], 0), pa.schema([(matches.name, matches.type)])))
    except database.errors as error:
        return database.explain(error)
    return None


def read_evaluation(copy: Location, sql: str) -> Evaluation | None:
    """Return the record of how a database evaluated `sql`, or None if this Parquet file has none."""
    with copy.open() as stream:
        recorded = (pq.read_metadata(stream).metadata or {}).get(_FOOTER_KEY.encode())
    evaluation = Evaluation(**json.loads(recorded)) if recorded else None
    return evaluation if evaluation and evaluation.sql == sql else None


def read_matches(copy: Location, first_row: int, rows: int) -> np.ndarray:
    """Return whether each row in a range of the copy meets the condition."""
    first_byte, skipped = divmod(first_row, 8)
    with (copy.parent / f"{copy.name}{MATCHES_SUFFIX}").open() as stream:
        bits = stream.read_at((skipped + rows + 7) // 8, first_byte)
    return np.unpackbits(np.frombuffer(bits, np.uint8))[skipped : skipped + rows].astype(bool)

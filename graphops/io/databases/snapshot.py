"""Copies a database's tables to Parquet files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from graphops.errors import InputError
from graphops.io.databases import row_filter
from graphops.io.databases.catalog import CopiedColumns, Database, DatabaseRelation, Key
from graphops.io.databases.row_filter import RowFilter
from graphops.io.location import Location

__all__ = ["Key", "LocalCopy", "StoredTable", "copy_header", "copy_relation"]

_CHUNK_BYTES = 16 << 20
_LONGEST_NAME = 48  # A table's name is cut to this length, so that the file name fits in 255 bytes of UTF-8.


@dataclass(frozen=True)
class StoredTable:
    """Where a table's rows are, and the roles that its source declares for its columns."""

    path: str | tuple[str, ...]
    id: Key = ()
    # For each foreign key: the parent table, and the parent's columns, which may be empty if they are its id.
    links: Mapping[Key, tuple[str, Key]] = field(default_factory=dict)
    time: str | None = None
    states_time: bool = False  # Whether the source declares times, so that None means that the table has no time.
    is_other_format: bool = False  # Whether it is, for example, a workbook that may only describe the other tables.
    is_sample: bool = False  # Whether the file holds only the table's first rows, or none of them.


@dataclass(frozen=True)
class LocalCopy:
    """A table's rows in a temporary file on this machine."""

    file: Path
    columns: CopiedColumns
    is_complete: bool

    def publish(self, name: str, folder: Location) -> Location:
        """Upload the copy under a name made from its content, so that a run resumes while the table stays the same."""
        checksum = xxhash.xxh3_128()
        with self.file.open("rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                checksum.update(chunk)
        label = re.sub(r"\W", "_", name)[:_LONGEST_NAME]
        target = folder / f"table-{label}-{checksum.hexdigest()}.parquet"
        for suffix in ("", row_filter.MATCHES_SUFFIX):
            source = Path(f"{self.file}{suffix}")
            destination = folder / f"{target.name}{suffix}"
            if source.exists() and destination.info().size != source.stat().st_size:
                with source.open("rb") as stream, destination.create() as sink:
                    sink.upload(stream)
        return target


def copy_relation(
    database: Database,
    relation: DatabaseRelation,
    file: Path,
    *,
    limit: int | None = None,
    where: RowFilter | None = None,
) -> LocalCopy:
    """Write the relation's first `limit` rows, or all of them, to `file`.

    With `where`, the database also evaluates that condition for each row. No row is left out because of it.
    """
    columns = database.columns(relation, limit)
    if not columns.read:
        raise InputError(f"the table {relation.name!r} of {database.description} has no column that can be read")
    recorder = row_filter.Recorder.start(database, relation, columns, where)
    selected = [*columns.read, *recorder.columns]
    batches = database.batches(
        database.select(relation, selected, limit), pa.schema((column.name, column.type) for column in selected)
    )
    schema, batches = _in_local_zones(_schema_of(columns), map(recorder.take, batches), database.zones)
    rows = 0
    with pq.ParquetWriter(file, schema) as parquet:
        for batch in batches:
            parquet.write_batch(batch)
            rows += len(batch)
        parquet.add_key_value_metadata(recorder.finish(file))
    return LocalCopy(file, columns, is_complete=limit is None or rows < limit)


def copy_header(database: Database, relation: DatabaseRelation, file: Path) -> LocalCopy:
    """Write a file that has the relation's columns and none of its rows."""
    columns = database.columns(relation, 0)
    pq.write_table(_schema_of(columns).empty_table(), file)
    return LocalCopy(file, columns, is_complete=False)


def _schema_of(columns: CopiedColumns) -> pa.Schema:
    return pa.schema((column.name, column.type) for column in columns.read)


def _in_local_zones(
    schema: pa.Schema, batches: Iterator[pa.RecordBatch], zones: Sequence[str]
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Give each column of zoned timestamps a time zone. The instants do not change.

    Databases store no zone with a timestamp. It matters for dates that are stored as midnights: only in their own zone
    are they recognised as dates, whose rows must stay hidden until the day is over.
    """
    first = next(batches, None)
    if first is None:
        return schema, batches
    for position, column in enumerate(schema):
        if getattr(column.type, "tz", None):
            candidates = [first.column(position).drop_null().cast(pa.timestamp("us", zone)) for zone in zones]
            chosen = next(filter(_are_mostly_midnights, candidates), candidates[0])
            schema = schema.set(position, column.with_type(chosen.type))
    return schema, (batch.cast(schema) for batch in chain([first], batches))


def _are_mostly_midnights(times: pa.Array) -> bool:
    local = pc.local_timestamp(times)
    return 2 * pc.equal(local, pc.floor_temporal(local, unit="day")).true_count > len(times)

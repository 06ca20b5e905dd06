"""Writing outputs as Parquet parts, which wait in a staging folder until the whole run has finished."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NotRequired, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphops.errors import RunError
from graphops.graph import blocks
from graphops.io.ids import plain
from graphops.io.location import Location
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.gpu_turns import gpu_released, made_on_gpu
from graphops.runtime.units import Plan, Unit, run_units
from graphops.sampling.plan import Context
from graphops.tables.joins import Joins, Piece, Rows

_CHUNK_BYTES = 16 << 20
# Vectors neither compress nor repeat, and trying either would take most of the writing time.
_FOR_VECTORS = {"compression": "none", "use_dictionary": False, "write_statistics": ["id"], "write_batch_size": 1 << 14}
FOR_ANSWERS = {"compression": "zstd", "write_page_checksum": True}

# A function that yields the tables of one part, given a shard and a range of its rows.
Tables = Callable[[int, slice], Iterator[pa.Table]]


class Part(TypedDict):
    """A staged file, with the size and checksum that verify it."""

    name: str  # relative to the staging folder
    size: int
    checksum: str
    beside: NotRequired["Part"]  # a second file that was written from the same rows


def part_units(
    graph: StoredGraph,
    folder: Location,
    work: Callable[[BundleWriter, int, slice], Part],
    staging: Location,
    *,
    part_rows: int,
    row_bytes: int,
    holds: int,
) -> list[Unit[Part]]:
    """Return one unit for each part of at most `part_rows` rows, which calls `work(writer, shard, rows)`."""
    parts = [
        (shard, rows)
        for shard in range(graph.shards)
        for rows in blocks(graph.starts[shard], graph.starts[shard + 1], part_rows)
    ]
    empty = Part(name="", size=0, checksum="")
    return [
        Unit(
            folder / f"part-{number}.json",
            work,
            (shard, rows),
            on_actor=True,
            holds=holds,
            output=row_bytes * (rows.stop - rows.start),
            covers=f"rows {rows.start} to {rows.stop}",
            expected=Part(name="", size=0, checksum="", beside=empty),
            intact=partial(is_staged, staging=staging),
        )
        for number, (shard, rows) in enumerate(parts)
    ]


def write_parts(
    context: Context, folder: Location, tables: Tables, staging: Location, *, one_row_each: bool = True, **sizes: int
) -> Plan[list[Location]]:
    """Write the tables of all nodes in parts, and return their locations. `sizes` are passed to `part_units`."""
    work = partial(write_part, tables=tables, staging=staging, one_row_each=one_row_each)
    receipts = yield from run_units(part_units(context.graph, folder, work, staging, **sizes))
    return [staging / receipt.info["name"] for receipt in receipts]


def is_staged(part: Part, staging: Location) -> bool:
    """Return whether a part's files are in the staging folder, with the right sizes and checksums."""
    if (staging / part["name"]).info().size != part["size"]:
        return False
    checksum = xxhash.xxh3_64()
    with (staging / part["name"]).open() as source:
        while chunk := source.read(_CHUNK_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest() == part["checksum"] and ("beside" not in part or is_staged(part["beside"], staging))


class _Checksummed(io.RawIOBase):
    """A writable file that hashes all bytes on their way to `sink`."""

    def __init__(self, sink: pa.NativeFile) -> None:
        self._sink = sink
        self.checksum = xxhash.xxh3_64()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.checksum.update(data)
        return self._sink.write(data)


def write_part(
    writer: BundleWriter, shard: int, rows: slice, *, tables: Tables, staging: Location, one_row_each: bool = True
) -> Part:
    """Write one part. With `one_row_each`, check that it has exactly one row for each of its nodes."""
    ids = []
    count = rows.stop - rows.start

    def record_ids(table: pa.Table) -> pa.Table:
        ids.append(table.select([name for name in ("id", "space") if name in table.column_names]))
        return table

    part = write_tables(writer, map(record_ids, tables(shard, rows)), staging)
    with gpu_released():
        if one_row_each and not sum(map(len, ids)) == _count_distinct(pa.concat_tables(ids)) == count:
            raise RunError(f"a part of the output does not hold each of its {count:,} ids once")
    return part


def write_tables(writer: BundleWriter, tables: Iterator[pa.Table], staging: Location, **options: Any) -> Part:
    """Write one or more tables to a new Parquet file in `staging`. `options` are passed to the Parquet writer."""
    output = staging / f"{writer.attempt}.parquet"
    head = next(tables)
    if options:  # Floats and ids seldom repeat, and a dictionary of them takes half of the writing time.
        options = {"use_dictionary": _repeating_columns(head.schema)} | options
    with gpu_released(), output.create() as sink:
        checked = _Checksummed(sink)
        with pq.ParquetWriter(checked, head.schema, **options or _FOR_VECTORS) as parquet:
            for table in chain([head], made_on_gpu(tables)):
                parquet.write_table(table)
        return Part(name=output.name, size=sink.tell(), checksum=checked.checksum.hexdigest())


def _repeating_columns(schema: pa.Schema) -> list[str]:
    """Return the Parquet paths of the columns whose values repeat: times, classes and the names of reasons."""
    plain_columns = (each.name for each in schema if each.name != "id" and not pa.types.is_floating(each.type))
    return [*plain_columns, "reasons.list.element.name", "reasons.list.element.typical"]


def write_pieces(
    joins: Joins, rows: Rows, tables: Callable[[Piece], Iterator[pa.Table]], staging: Location, **declared: Any
) -> Plan[list[Location]]:
    """Write one part for each piece of a table's `rows`, and return the parts' locations."""
    parts = yield from joins.each(
        rows,
        partial(_write_piece, tables=tables, staging=staging),
        intact=partial(is_staged, staging=staging),
        **declared,
    )
    return [staging / part["name"] for part in parts]


def _write_piece(
    writer: BundleWriter, piece: Piece, tables: Callable[[Piece], Iterator[pa.Table]], staging: Location
) -> Part:
    return write_tables(writer, tables(piece), staging, **FOR_ANSWERS)


def _count_distinct(ids: pa.Table) -> int:
    columns = {name: plain(ids[name]) for name in ids.column_names}
    return len(pa.table(columns).group_by(ids.column_names, use_threads=False).aggregate([]))

"""Parquet parts. They wait in a staging folder until all of a run's are done."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.graph import blocks
from graphops.sampling.plan import Context
from graphops.store.bundle import BundleWriter
from graphops.store.location import Location
from graphops.store.units import Plan, Unit, run_units

# Given a shard and some of its rows, the tables of one part.
Tables = Callable[[int, slice], Iterator[pa.Table]]


class Part(TypedDict):
    name: str  # in the staging folder
    size: int


def write_parts(
    context: Context,
    folder: Location,
    tables: Tables,
    staging: Location,
    *,
    part_rows: int,
    row_bytes: int,
    memory: int,
) -> Plan[list[Location]]:
    graph = context.graph
    parts = [
        (shard, rows)
        for shard in range(graph.shards)
        for rows in blocks(graph.starts[shard], graph.starts[shard + 1], part_rows)
    ]
    receipts = yield from run_units(
        Unit(
            folder / f"part-{number}.json",
            partial(_write_part, tables=partial(tables, shard, rows), staging=staging),
            on_actor=True,
            memory=memory,
            output=row_bytes * (rows.stop - rows.start),
            covers=f"rows {rows.start} to {rows.stop}",
            expected=Part(name="", size=0),
            intact=partial(is_staged, staging=staging),
        )
        for number, (shard, rows) in enumerate(parts)
    )
    return [staging / receipt.info["name"] for receipt in receipts]


def is_staged(part: Part, staging: Location) -> bool:
    return (staging / part["name"]).info().size == part["size"]


def _write_part(writer: BundleWriter, tables: Callable[[], Iterator[pa.Table]], staging: Location) -> Part:
    output, remaining = staging / f"{writer.attempt}.parquet", tables()
    head = next(remaining)
    # Random floats neither compress nor repeat, and trying costs most of the time.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": ["id"], "write_batch_size": 1 << 14}
    with output.create() as sink:
        with pq.ParquetWriter(sink, head.schema, **options) as parquet:
            parquet.write_table(head)
            del head
            for table in remaining:
                parquet.write_table(table)
        return Part(name=output.name, size=sink.tell())

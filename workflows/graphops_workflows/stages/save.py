"""Writing whole embeddings as Parquet under the user's ids. Parts wait in a staging folder until all are done."""

from collections.abc import Iterator
from functools import partial
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.embedding.embedded import Embedded
from graphops.embedding.passes import block_rows
from graphops.graph import blocks
from graphops.io.vectors import as_lists
from graphops.metrics.base import ResultName
from graphops.partition.stored import StoredGraph
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.store.bundle import BundleWriter
from graphops.store.location import Location
from graphops.store.units import PROCESS_BYTES, Plan, Unit, run_units

_PART_VALUES = 1 << 26


class Part(TypedDict):
    name: str  # in the staging folder
    size: int


def save(context: Context, name: ResultName, result: Embedded, staging: Location) -> Plan[list[Location]]:
    graph, folder = context.graph, context.workspace.folder("save", result, name, staging)
    parts = [
        (shard, rows)
        for shard in range(graph.shards)
        for rows in blocks(graph.starts[shard], graph.starts[shard + 1], _PART_VALUES // result.read_width)
    ]
    receipts = yield from run_units(
        Unit(
            folder / f"part-{number}.json",
            partial(_save_part, graph=graph, result=result, shard=shard, part=rows, staging=staging),
            # CPU actors are already warm. A GPU is better released than kept for encoding Parquet.
            on_actor=context.workspace.device == "cpu",
            memory=PROCESS_BYTES + 16 * min(block_rows(result.read_width), graph.nodes) * result.read_width,
            disk=4 * result.width * (rows.stop - rows.start),
            covers=f"rows {rows.start} to {rows.stop}",
            expected=Part(name="", size=0),
            intact=partial(is_staged, staging=staging),
        )
        for number, (shard, rows) in enumerate(parts)
    )
    return [staging / receipt.info["name"] for receipt in receipts]


def is_staged(part: Part, staging: Location) -> bool:
    return (staging / part["name"]).info().size == part["size"]


def _save_part(
    writer: BundleWriter, graph: StoredGraph, result: Embedded, shard: int, part: slice, staging: Location
) -> Part:
    read, ids, first = result.open(ALL_ROWS), graph.stored_ids(shard), graph.starts[shard]

    def table(rows: slice) -> pa.Table:
        columns = graph.id_columns(ids[rows.start - first : rows.stop - first])
        return pa.table(columns | {"embedding": as_lists(read(rows).values)})

    return stage_tables(writer, map(table, blocks(part.start, part.stop, block_rows(result.read_width))), staging)


def stage_tables(writer: BundleWriter, tables: Iterator[pa.Table], staging: Location) -> Part:
    """One Parquet file with a row group for each table."""
    output, head = staging / f"{writer.attempt}.parquet", next(tables)
    # Random floats neither compress nor repeat, and trying costs most of the time.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": ["id"], "write_batch_size": 1 << 14}
    with output.create() as sink:
        with pq.ParquetWriter(sink, head.schema, **options) as parquet:
            parquet.write_table(head)
            del head
            for more in tables:
                parquet.write_table(more)
        return Part(name=output.name, size=sink.tell())

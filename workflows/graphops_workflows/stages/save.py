"""Writing whole embeddings as Parquet under the user's ids. Parts wait in a staging folder until all are done."""

from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.graph import ROW_BLOCK, blocks
from graphops.io.location import Location
from graphops.io.store import BundleWriter, Plan, stage_folder, units_for
from graphops.io.vectors import as_lists
from graphops.partition.stored import StoredGraph
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.embed import Embedded
from graphops_workflows.stages.slabs import ALL_ROWS

_PART_VALUES = 1 << 26
_GROUP_VALUES = 1 << 23


def save(context: Context, graph: StoredGraph, result: Embedded, staging: Location) -> Plan[list[Location]]:
    folder = stage_folder(context.scratch, "save", result.key, result.candidate.name, str(staging))
    width = sum(tiles.width for tiles in result.layers.values())
    parts = [
        (graph, result, shard, rows, min(ROW_BLOCK, _GROUP_VALUES // width), staging)
        for shard in range(graph.shards)
        for rows in blocks(graph.starts[shard], graph.starts[shard + 1], _PART_VALUES // width)
    ]
    # CPU actors are already warm. A GPU is better released than kept for encoding Parquet.
    receipts = yield units_for(folder, "part", _write_part, parts, on_actor=context.job.resources.device == "cpu")
    return [Location(**receipt.info["output"]) for receipt in receipts]


def _write_part(
    writer: BundleWriter,
    graph: StoredGraph,
    result: Embedded,
    shard: int,
    part: slice,
    group_rows: int,
    staging: Location,
) -> dict[str, Any]:
    readout, ids, first = result.readout(), graph.stored_ids(shard), graph.starts[shard]
    readers = {layer: tiles.matrix(ALL_ROWS).open() for layer, tiles in result.layers.items()}

    def table(rows: slice) -> pa.Table:
        vectors = readout(lambda layer: readers[layer].scaled(rows))
        return pa.table(
            graph.id_columns(ids[rows.start - first : rows.stop - first]) | {"embedding": as_lists(vectors)}
        )

    tables, output = map(table, blocks(part.start, part.stop, group_rows)), staging / f"{writer.attempt}.parquet"
    head = next(tables)
    with output.create() as sink:
        # Random floats neither compress nor repeat, and trying costs most of the time.
        options = {
            "compression": "none",
            "use_dictionary": False,
            "write_statistics": ["id"],
            "write_batch_size": 1 << 14,
        }
        with pq.ParquetWriter(sink, head.schema, **options) as parquet:
            parquet.write_table(head)
            del head
            for more in tables:
                parquet.write_table(more)
        size = sink.tell()
    return {"output": asdict(output), "bytes": size}

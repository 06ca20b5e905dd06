"""Whole embeddings."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.embedding.passes import block_rows
from graphops.graph import blocks
from graphops.io.vectors import as_lists
from graphops.metrics.base import ResultName
from graphops.outputs.parts import write_parts
from graphops.partition.stored import StoredGraph
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.store.location import Location
from graphops.store.units import PROCESS_BYTES, Plan

_PART_VALUES = 1 << 26


def reading_memory(result: Embedded, nodes: int) -> int:
    """Of a process that goes through a result block by block."""
    return PROCESS_BYTES + 16 * min(block_rows(result.read_width), nodes) * result.read_width


def rows_with_ids(
    graph: StoredGraph, result: Embedded, shard: int, part: slice
) -> Iterator[tuple[slice, dict[str, pa.Array], np.ndarray]]:
    """Block by block: the rows, their id columns and their vectors."""
    read, ids, first = result.open(ALL_ROWS), graph.stored_ids(shard), graph.starts[shard]
    for rows in blocks(part.start, part.stop, block_rows(result.read_width)):
        yield rows, graph.id_columns(ids[rows.start - first : rows.stop - first]), read(rows).values


def save(
    context: Context, name: ResultName, result: Embedded, staging: Location, similarity: str
) -> Plan[list[Location]]:
    return write_parts(
        context,
        context.workspace.folder("save", result, name, staging, similarity),
        partial(_tables, context.graph, result, similarity),
        staging,
        part_rows=_PART_VALUES // result.read_width,
        row_bytes=4 * result.width,
        memory=reading_memory(result, context.graph.nodes),
    )


def _tables(graph: StoredGraph, result: Embedded, similarity: str, shard: int, part: slice) -> Iterator[pa.Table]:
    for _, ids, vectors in rows_with_ids(graph, result, shard, part):
        yield pa.table(ids | {"embedding": as_lists(vectors)}, metadata={"similarity": similarity})

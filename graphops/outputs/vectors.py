"""Whole embeddings."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.embedding.passes import block_rows
from graphops.errors import InputError
from graphops.graph import blocks
from graphops.io.vectors import as_lists
from graphops.metrics.base import ResultName
from graphops.outputs.parts import write_parts
from graphops.partition.stored import StoredGraph
from graphops.run.units import Plan
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.store.location import Location

_PART_VALUES = 1 << 26
_FULL_WIDTH = 32  # fewer values may cancel by chance


def reading_memory(result: Embedded, nodes: int) -> int:
    """Of a process that goes through a result block by block."""
    return 16 * min(block_rows(result.read_width), nodes) * result.read_width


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
        holds=reading_memory(result, context.graph.nodes),
    )


def _tables(graph: StoredGraph, result: Embedded, similarity: str, shard: int, part: slice) -> Iterator[pa.Table]:
    # Random features that are only summed leave nothing empty. Features, gaps in outside vectors and a ReLU may.
    is_full = all(tiles.start.is_noise and tiles.width >= _FULL_WIDTH and not tiles.has_mlp for tiles in result.tiles())
    for _, ids, vectors in rows_with_ids(graph, result, shard, part):
        if is_full and len(vectors) >= _FULL_WIDTH:
            _require_full(vectors, ids["id"])
        yield pa.table(ids | {"embedding": as_lists(vectors)}, metadata={"similarity": similarity})


def _require_full(vectors: np.ndarray, ids: pa.Array) -> None:
    suspects = np.flatnonzero(vectors[:, 0] == 0)  # a glance settles nearly every row
    for row in suspects[~vectors[suspects].any(axis=1)][:1]:
        raise InputError(
            f"the vector of node {ids[row].as_py()!r} is all zeros: it is too small beside the others for float32. "
            "Use fewer layers, an aggregator that averages, or `renormalize: true`"
        )
    if not vectors[:, vectors[0] == 0].any(axis=0).all():
        raise InputError("a column of the embedding is all zeros, which its settings cannot explain")

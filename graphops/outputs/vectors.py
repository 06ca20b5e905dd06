"""Writing the vectors of all nodes as Parquet."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.embedding.passes import block_rows
from graphops.errors import InputError
from graphops.graph import blocks
from graphops.io.location import Location
from graphops.io.vectors import as_lists
from graphops.matrix.arrays import streamed_to_host
from graphops.metrics.base import ResultName
from graphops.outputs.monitoring import add_summaries
from graphops.outputs.node_rows import RowWriter, StagedRows
from graphops.outputs.parts import Part, part_units, write_part, write_parts
from graphops.partition.stored import StoredGraph
from graphops.predict.saved_rows import vector_fields, vector_values
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.gpu_turns import gpu_released
from graphops.runtime.units import Plan, refs, run_units
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context

_PART_VALUES = 1 << 26  # about the most values in one file: 256 MiB of float32; a judgement
_MIN_CHECKED_WIDTH = 32  # fewer random values than this may all cancel by chance; a judgement


class SavedVectors(NamedTuple):
    """The staged files of one embedding."""

    parts: list[Location]
    rows: StagedRows | None  # the saved model's copy, in which a node can be looked up
    summaries: tuple[BundleRef, ...]  # if the result is monitored, these hold what `add_summaries` stored


def save(
    context: Context,
    name: ResultName,
    result: Embedded,
    staging: Location,
    similarity: str,
    *,
    with_rows: bool,
    is_watched: bool,
) -> Plan[SavedVectors]:
    """Write a result as Parquet. The same pass can write the saved model's copy, and the summaries for `check`."""
    graph = context.graph
    fields = vector_fields(result.width)
    options: dict[str, Any] = {"similarity": similarity, "with_rows": with_rows, "is_watched": is_watched}
    units = part_units(
        graph,
        context.workspace.folder("save", result, name, staging, options),
        partial(_write, graph=graph, result=result, staging=staging, **options),
        staging,
        part_rows=_PART_VALUES // result.read_width,
        row_bytes=4 * result.width + with_rows * (2 * result.width + 32),
        holds=16 * min(block_rows(result.read_width), graph.nodes) * result.read_width,
    )
    receipts = yield from run_units(units)
    rows = StagedRows(fields, [receipt.info["beside"] for receipt in receipts], receipts) if with_rows else None
    return SavedVectors([staging / receipt.info["name"] for receipt in receipts], rows, refs(receipts))


def save_ids(context: Context, staging: Location, read_width: int) -> Plan[list[Location]]:
    """Write the ids in the same parts as `save` does, so that a saved model can name the nodes that it lists."""
    folder = context.workspace.folder("ids", context.graph, staging, read_width)
    tables = partial(_ids, context.graph)
    return write_parts(
        context, folder, tables, staging, part_rows=_PART_VALUES // read_width, row_bytes=16, holds=1 << 27
    )


def _ids(graph: StoredGraph, shard: int, part: slice) -> Iterator[pa.Table]:
    first = graph.starts[shard]
    with gpu_released():
        ids = graph.stored_ids(shard)[part.start - first : part.stop - first]
    yield pa.table(graph.id_columns(ids))


def _write(
    writer: BundleWriter,
    shard: int,
    part: slice,
    *,
    graph: StoredGraph,
    result: Embedded,
    staging: Location,
    similarity: str,
    with_rows: bool,
    is_watched: bool,
) -> Part:
    """Write one part of the vectors, and if asked also its records for the saved model and its summaries."""
    model_rows = RowWriter(writer, vector_fields(result.width), staging) if with_rows else None
    # Sums of random features are never all zero, so zeros there mean underflow. Zeros can be genuine with node
    # features, missing external vectors, a ReLU, or layers over only one group of edge types.
    must_be_non_zero = all(
        tiles.start.is_noise and tiles.width >= _MIN_CHECKED_WIDTH and not (tiles.has_mlp or tiles.is_of_group)
        for tiles in result.tiles()
    )

    def tables(shard: int, part: slice) -> Iterator[pa.Table]:
        read = result.open_on(result.device, ALL_ROWS)
        ids = graph.stored_ids(shard)
        first = graph.starts[shard]
        keys = graph.column("keys", shard)
        degrees = np.diff(graph.adjacency().row_starts(shard))
        sides = graph.column("sides", shard)
        computed = ((rows, read(rows).values) for rows in blocks(part.start, part.stop, block_rows(result.read_width)))
        for rows, vectors in streamed_to_host(computed):
            shard_rows = slice(rows.start - first, rows.stop - first)
            columns = graph.id_columns(ids[shard_rows])
            with gpu_released():
                if must_be_non_zero and len(vectors) >= _MIN_CHECKED_WIDTH:
                    _require_non_zero(vectors, columns["id"])
                if is_watched:
                    add_summaries(writer, graph, rows, vectors)
                if model_rows:
                    node_values = {"degree": degrees[shard_rows], "side": sides[shard_rows]}
                    model_rows.add(keys[shard_rows], vector_values(vectors) | node_values)
            yield pa.table(columns | {"embedding": as_lists(vectors)}, metadata={"similarity": similarity})

    written = write_part(writer, shard, part, tables=tables, staging=staging)
    if model_rows:
        with gpu_released():
            written["beside"] = model_rows.close()
    return written


def _require_non_zero(vectors: np.ndarray, ids: pa.Array) -> None:
    """Refuse vectors with a row or a column of zeros, as underflow would cause."""
    suspects = np.flatnonzero(vectors[:, 0] == 0)  # the first column rules out nearly every row
    for row in suspects[~vectors[suspects].any(axis=1)][:1]:
        raise InputError(
            f"the vector of node {ids[row].as_py()!r} is all zeros: it is too small beside the others for float32. "
            "Use fewer layers, an aggregator that averages, or `renormalize: true`"
        )
    if not vectors[:, vectors[0] == 0].any(axis=0).all():
        raise InputError("a column of the embedding is all zeros, which its settings cannot explain")

"""What a run records about single nodes, so that `check` can compare each with itself on an earlier night.

Nodes are numbered in the order of their keys, which are hashes of their ids. The first `MONITORED_NODES` are
therefore a uniform sample, and the same sample from night to night.

A *sketch* is a short random projection of a vector, and a *probe* is a linear model that `check` fits to the vectors.
*Outside* vectors are those that the user made elsewhere.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.embedding.passes import block_rows
from graphops.graph import blocks
from graphops.io.location import Location
from graphops.io.vectors import as_lists
from graphops.matrix.tiled import Matrix
from graphops.outputs.parts import Part, is_staged, write_tables
from graphops.outputs.sketches import SKETCH_WIDTH, projection, sketch_rows
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_units, units_for
from graphops.sampling.plan import Context

MONITORED_NODES = 1 << 20  # It keeps `check` within a few seconds and about 1 GiB, on a graph of any size.
NODES_FILE = "nodes.pq"
IDS_FILE = "ids.pq"
_NEIGHBOURS = 4  # This many neighbours of each node are stored, to judge whether a new node's vector is plausible.
PROBE_ROWS = 4096
_PROBE_WIDTH = 256
PARQUET_OPTIONS = {
    "compression": "none",
    "use_dictionary": False,
    "write_statistics": False,
    "write_page_checksum": True,
}


class NodeScores(NamedTuple):
    """A bundle with the `scores` of the predictions for some labelled `nodes`, and the name of their mean."""

    ref: BundleRef
    measure: str


def sketches_file(number: int) -> str:
    return f"sketches-{number}.pq"


def probe_file(number: int) -> str:
    return f"probe-{number}.pq"


def add_summaries(writer: BundleWriter, graph: StoredGraph, rows: slice, vectors: np.ndarray) -> None:
    """Store each monitored row's sketch and length, and the whole of the first rows, on which `check` fits a probe."""
    position = rows.start - graph.starts[0]
    if not len(vectors := vectors[: max(MONITORED_NODES - position, 0)]):
        return
    writer.add(f"sketches/{position}", sketches_with_lengths(vectors))
    if len(whole := vectors[: max(PROBE_ROWS - position, 0)]):
        writer.add(f"probe/{position}", probe_rows(whole))


def sketches_with_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.column_stack([sketch_rows(vectors), np.sqrt(np.einsum("ij,ij->i", vectors, vectors))])


def probe_rows(vectors: np.ndarray) -> np.ndarray:
    width = vectors.shape[1]
    return vectors @ projection(width, _PROBE_WIDTH) if width > _PROBE_WIDTH else vectors


def summarise_outside_vectors(context: Context, key: str, matrix: Matrix) -> Plan[tuple[BundleRef, ...]]:
    """Store the summaries of vectors made elsewhere, as their owner wrote them and before any scaling."""
    graph = context.graph
    work = [partial(_summarise, graph=graph, matrix=matrix, rows=rows) for _, rows in _monitored_rows(graph)]
    size = 4 * (SKETCH_WIDTH + 1) * min(graph.nodes, MONITORED_NODES) // len(work)
    return refs((yield from run_units(units_for(context.workspace.folder("summaries", key), "shard", work, disk=size))))


def _summarise(writer: BundleWriter, graph: StoredGraph, matrix: Matrix, rows: slice) -> None:
    reader = matrix.open()
    for block in blocks(rows.start, rows.stop, block_rows(matrix.shape[1])):
        add_summaries(writer, graph, block, reader.rows(block))


def write_monitoring_files(
    context: Context, summaries: Sequence[Sequence[BundleRef]], scores: NodeScores | None, staging: Location
) -> Plan[dict[str, Location]]:
    """Stage the files that `check` reads, and return them by name. `summaries` has one item per embedding."""
    graph = context.graph
    count = min(graph.nodes, MONITORED_NODES)
    files: dict[str, tuple[Callable[[], Iterator[pa.Table]], int]] = {
        NODES_FILE: (partial(_node_tables, graph, scores), 36 * count),
        IDS_FILE: (partial(_id_tables, graph), 8 * count),
    }
    for number, bundles in enumerate(summaries):
        files[sketches_file(number)] = partial(_row_tables, bundles, "sketches/"), 4 * (SKETCH_WIDTH + 1) * count
        files[probe_file(number)] = partial(_row_tables, bundles, "probe/"), 4 * _PROBE_WIDTH * min(count, PROBE_ROWS)
    sources = [[ref.receipt for ref in bundles] for bundles in summaries], scores and scores.ref.receipt
    folder = context.workspace.folder("monitor", graph, sources, staging)
    receipts = yield from run_units(
        Unit(
            folder / f"{name.removesuffix('.pq')}.json",
            partial(_write_file, tables=tables, staging=staging),
            output=size,
            expected=Part(name="", size=0, checksum=""),
            intact=partial(is_staged, staging=staging),
        )
        for name, (tables, size) in files.items()
    )
    return {name: staging / receipt.info["name"] for name, receipt in zip(files, receipts, strict=True)}


def _write_file(writer: BundleWriter, tables: Callable[[], Iterator[pa.Table]], staging: Location) -> Part:
    return write_tables(writer, tables(), staging, **PARQUET_OPTIONS)


def _monitored_rows(graph: StoredGraph) -> list[tuple[int, slice]]:
    """Return each shard that has monitored nodes, with their numbers."""
    stop = graph.starts[0] + MONITORED_NODES
    spans = [slice(rows.start, min(rows.stop, stop)) for rows in map(graph.rows_of, range(graph.shards))]
    return [(shard, rows) for shard, rows in enumerate(spans) if rows.start < rows.stop]


def _row_tables(bundles: Sequence[BundleRef], prefix: str) -> Iterator[pa.Table]:
    for ref in bundles:
        for rows in Bundle(ref).arrays(prefix).values():
            yield pa.table({"row": as_lists(rows)})


def _id_tables(graph: StoredGraph) -> Iterator[pa.Table]:
    for shard, rows in _monitored_rows(graph):
        yield pa.table(graph.id_columns(graph.stored_ids(shard)[: rows.stop - rows.start]))


def _node_tables(graph: StoredGraph, scores: NodeScores | None) -> Iterator[pa.Table]:
    """Yield each node's key, degree and first neighbours, and any class, segments and score of its prediction."""
    scored = Bundle(scores.ref).arrays() if scores else None
    for shard, rows in _monitored_rows(graph):
        count = rows.stop - rows.start
        edges = graph.adjacency()[shard]
        degrees = edges.degrees[:count]
        # A node's neighbours are stored in the order of their keys, so the first ones are a random sample.
        exists = np.arange(_NEIGHBOURS) < degrees[:, None]
        neighbours = np.full(exists.shape, MONITORED_NODES, np.int64)
        neighbours[exists] = edges.indices[(edges.indptr[:count, None] + np.arange(_NEIGHBOURS))[exists]]
        neighbours[exists] -= graph.starts[0]
        columns = {
            "key": graph.column("keys", shard)[:count],
            "degree": degrees.astype(np.int64),
            "neighbours": as_lists(np.where(neighbours < MONITORED_NODES, neighbours, -1).astype(np.int32)),
        }
        if graph.target and graph.target.kind == "classes":
            columns["class"] = graph.column("labels", shard)[:count]
        if scored:
            is_here = (scored["nodes"] >= rows.start) & (scored["nodes"] < rows.stop)
            columns["score"] = np.full(count, np.nan, np.float32)
            columns["score"][scored["nodes"][is_here] - rows.start] = scored["scores"][is_here]
        yield pa.table(columns | {name: values[:count] for name, values in graph.segment_columns(shard).items()})

"""A saved model's index of its edges, by which an update tells a new edge from a repeated one.

An edge's key is the upper half of its target's key, followed by the upper half of its source's. Shards are ranges of
that upper half, so each shard's edges are one range of the index. A new edge of a node with d edges is mistaken for an
old one with a probability of about d / 2³², and the next full run corrects that.
"""

from functools import partial

import numpy as np

from graphops.graph import ByNode, Shard
from graphops.io.location import Location
from graphops.outputs.node_rows import RowWriter, StagedRows
from graphops.outputs.parts import Part, part_units
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import Bundle, BundleWriter
from graphops.runtime.keyed_rows import Fields, row_type
from graphops.runtime.units import Plan, run_units
from graphops.sampling.plan import Context

EDGES = "edges"
_HALF = np.uint64(32)
_WORKING_BYTES = 40  # for each edge of the shard that is being indexed


def _edge_fields(graph: StoredGraph) -> Fields:
    """Return the index's fields. It needs an edge's weight only if that decides what a repeat of it changes."""
    has_weights = "weights" in Bundle(graph.edges.refs[0]).index
    return [("weight", "<f4", 1)] if has_weights and graph.duplicate_edges in ("max", "mean") else []


def distinct_edges(edges: Shard, *, directed: bool) -> Shard:
    """Keep each edge once. An undirected one stays with its end of the larger key, which has the larger number."""
    return edges if directed else edges.keep(edges.indices < edges.targets())


def edge_keys(edges: Shard, node_keys: ByNode) -> np.ndarray:
    sources, targets = edges.ends_in(node_keys)
    return targets >> _HALF << _HALF | sources >> _HALF


def add_edges(index: RowWriter, keys: np.ndarray, weights: np.ndarray | None) -> None:
    """Write one shard's edges to a part of the index."""
    order = np.argsort(keys, kind="stable")  # they are almost in order already, which makes this sort the fastest
    index.add(keys[order], {} if weights is None else {"weight": weights[order]})


def write_edge_index(context: Context, staging: Location) -> Plan[StagedRows]:
    """Write the index of all edges of a graph, with one part for each shard."""
    graph = context.graph
    fields = _edge_fields(graph)
    edges = graph.edges.count // (1 if graph.directed else 2)
    units = part_units(
        graph,
        context.workspace.folder("rows", EDGES, graph, staging),
        partial(_write_part, graph=graph, fields=fields, staging=staging),
        staging,
        part_rows=graph.nodes,
        row_bytes=(8 + row_type(fields).itemsize) * edges // graph.nodes,
        holds=8 * graph.held_nodes + _WORKING_BYTES * edges // graph.shards,
    )
    receipts = yield from run_units(units)
    return StagedRows(fields, [receipt.info for receipt in receipts], receipts)


def _write_part(
    writer: BundleWriter, shard: int, rows: slice, *, graph: StoredGraph, fields: Fields, staging: Location
) -> Part:
    node_keys = graph.by_node("keys")
    pieces = [distinct_edges(piece, directed=graph.directed) for piece in graph.adjacency()[shard].in_pieces()]
    keys = np.concatenate([edge_keys(piece, node_keys) for piece in pieces])
    weights = np.concatenate([piece.weights for piece in pieces if piece.weights is not None]) if fields else None
    index = RowWriter(writer, fields, staging)
    add_edges(index, keys, weights)
    return index.close()

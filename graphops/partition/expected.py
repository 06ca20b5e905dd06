"""Estimating the partition's result from file metadata, so that later stages can be sized before it runs.

A *census* is an estimate of the graph's size from a sample of its edge table, and a *recipe* is a saved model.
"""

import math
from collections import Counter

import numpy as np
import pyarrow as pa

from graphops.edge_types import TypeGroups
from graphops.graph import GraphSize
from graphops.io.features import Features
from graphops.io.inputs import GraphInputs
from graphops.io.location import IN_MEMORY, Location
from graphops.partition.census import Census
from graphops.partition.passes import LEAST_RELEASED_BYTES
from graphops.partition.scan import edge_piece_rows
from graphops.partition.stored import Edges, Sides, StoredGraph, feature_matrix
from graphops.partition.typed_edges import TypedEdges
from graphops.runtime.bundle import BundleRef
from graphops.runtime.exchange import relay_levels

_ASSUMED_EDGES_PER_NODE = 10  # a guess, used only when nothing else gives the number of nodes


def expected_size(inputs: GraphInputs, census: Census | None = None) -> GraphSize:
    """Estimate the graph's size. The largest degree is a lower bound.

    Without a census or a node table, the number of nodes is a guess.
    """
    edge_rows = inputs.edges.rows if inputs.edges else 0
    nodes = census.nodes if census else max(edge_rows // _ASSUMED_EDGES_PER_NODE, 2)
    nodes = inputs.nodes.rows if inputs.nodes else nodes
    max_degree = max(census.max_degree if census else 0, -(-edge_rows // nodes))
    width = inputs.nodes.width if inputs.nodes else 0
    return GraphSize(
        nodes, max_degree, width, 2 * edge_rows / nodes, inputs.source.directed, expected_types(inputs, census)
    )


def may_have_types(inputs: GraphInputs) -> bool:
    """Return whether the edges seem to be of several types or signs, before all of them have been read."""
    types = expected_types(inputs)
    return types.is_split or types.has_names


def implies_types(inputs: GraphInputs) -> bool:
    """Return whether the edges seem to have no types or signs of their own, but those of their nodes."""
    source = inputs.source
    return bool(source.columns.source_type) and not source.columns.type and not expected_types(inputs).has_negative


def expected_types(inputs: GraphInputs, census: Census | None = None) -> TypeGroups:
    """Return a recipe's groups of edge types, or else the groups of the types in the census or the first rows."""
    if inputs.saved_types is not None:
        return inputs.saved_types
    return TypeGroups.of(census.types if census else inputs.edges.first_types if inputs.edges else {})


def expected_graph(inputs: GraphInputs, size: GraphSize, shards: int) -> StoredGraph:
    """Return a graph of that size that holds no data, for a dry run of the plans."""
    empty = (BundleRef(IN_MEMORY),) * shards
    edges = (inputs.edges.rows if inputs.edges else 0) * (1 if inputs.source.directed else 2)
    # One node gets the largest degree, and the other nodes divide the remaining edges evenly.
    hub = min(size.max_degree, edges)
    usual, with_one_more = divmod(edges - hub, max(size.nodes - 1, 1))
    degrees = Counter({usual: max(size.nodes - 1, 1) - with_one_more, usual + 1: with_one_more}) + Counter([hub])
    starts = tuple(np.linspace(0, size.nodes, shards + 1).astype(int).tolist())
    encoding = inputs.nodes.features if inputs.nodes else Features()
    spaces = inputs.source.id_spaces
    return StoredGraph(
        key="expected",
        starts=starts,
        node_refs=empty,
        edges=Edges(empty, dict(sorted(degrees.items())), edges),
        directed=inputs.source.directed,
        features=feature_matrix(encoding, empty, starts),
        encoding=encoding,
        target=inputs.nodes.target if inputs.nodes else None,
        has_split=bool(inputs.nodes and inputs.nodes.columns.split),
        id_type=pa.null(),
        sides=Sides(
            (spaces.source, spaces.target) if spaces else ("source", "target"), size.nodes // 2, size.nodes // 2
        ),
        has_times=bool(inputs.edges and inputs.edges.columns.time),
        id_spaces=inputs.source.id_spaces is not None,
        types=size.types,
        typed=TypedEdges(empty, starts, (), inputs.source.duplicate_edges, edges * (1 + inputs.source.directed))
        if size.types
        else None,
    )


def partition_disk(inputs: GraphInputs, graph: StoredGraph, features: int, scratch: Location) -> tuple[int, int]:
    """Estimate the partition's scratch bytes: at its peak, and after it has finished.

    `features` is the number of feature values that are stored for a node. The small factors are bytes for each value.
    """
    edge_rows = inputs.edges.rows if inputs.edges else 0
    nodes = graph.nodes
    # Each piece of edges stores its own distinct ids, among which a hub counts once.
    ends = 2 * edge_piece_rows(inputs.id_bytes)
    non_hub_ends = max(2 * edge_rows - graph.size.max_degree, 1)
    ends_per_piece = min(ends * non_hub_ends / max(2 * edge_rows, 1), non_hub_ends)
    # The expected number of (piece, id) pairs. Of n nodes, a piece with k random ends names n·(1 − exp(−k/n)).
    mentions = max(
        nodes * non_hub_ends / ends_per_piece * -math.expm1(-ends_per_piece / nodes), min(nodes, non_hub_ends)
    )
    # An id takes one more byte for its side, and four fewer if it fits in 32 bits.
    id_lists = mentions * (inputs.id_bytes + 1 - 4 * inputs.has_short_ids)
    typed = graph.typed if graph.types.is_split else None
    buckets = 10 * typed.count if typed else 8 * graph.edges.count
    scans = (
        (10 if typed else 8) * edge_rows + id_lists + nodes * (inputs.id_bytes + 4 + 4 * features) * bool(inputs.nodes)
    )
    relayed = relay_levels(scratch, math.ceil(2 * edge_rows / ends), graph.shards) * (id_lists + 4 * mentions + buckets)
    numbered = nodes * (inputs.id_bytes + 13 + 4 * features) + 4 * mentions + relayed
    built = numbered + 4 * graph.edges.count + 8 * nodes + (typed.size if typed else 0)
    # The output of a pass stays on disk only if it is too small to be worth deleting.
    kept_scans, kept_buckets = (size * (size < LEAST_RELEASED_BYTES) for size in (scans, buckets))
    return int(buckets + max(scans + numbered, kept_scans + built)), int(built + kept_scans + kept_buckets)

"""What the partition will make, judged from the files' footers, so that later stages can be sized before it runs."""

import math

import numpy as np
import pyarrow as pa

from graphops.graph import GraphSize
from graphops.io.features import Features
from graphops.io.inputs import GraphInputs
from graphops.partition.scan import edge_piece_rows
from graphops.partition.stored import Edges, Sides, StoredGraph, feature_matrix
from graphops.run.exchange import relay_levels
from graphops.store.bundle import BundleRef
from graphops.store.location import IN_MEMORY, Location

_ASSUMED_EDGES_PER_NODE = 10


def expected_size(inputs: GraphInputs) -> GraphSize:
    """Without a node table the number of nodes is a guess. The largest degree is a lower bound."""
    edge_rows = inputs.edges.rows if inputs.edges else 0
    nodes = inputs.nodes.rows if inputs.nodes else max(edge_rows // _ASSUMED_EDGES_PER_NODE, 2)
    return GraphSize(nodes, -(-edge_rows // nodes), inputs.nodes.width if inputs.nodes else 0, 2 * edge_rows / nodes)


def expected_graph(inputs: GraphInputs, size: GraphSize, shards: int) -> StoredGraph:
    """A graph of that size without any data, on which plans can be rehearsed."""
    empty = (BundleRef(IN_MEMORY),) * shards
    degree = size.max_degree * (1 if inputs.source.directed else 2)
    starts = tuple(np.linspace(0, size.nodes, shards + 1).astype(int).tolist())
    encoding = inputs.nodes.features if inputs.nodes else Features()
    spaces = inputs.source.id_spaces
    return StoredGraph(
        key="expected",
        starts=starts,
        node_refs=empty,
        edges=Edges(empty, {degree: size.nodes}, degree * size.nodes),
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
    )


def partition_disk(inputs: GraphInputs, graph: StoredGraph, features: int, scratch: Location) -> int:
    edge_rows, nodes = inputs.edges.rows if inputs.edges else 0, graph.nodes
    directed_edges = edge_rows * (1 if inputs.source.directed else 2)
    # Edge pieces repeat their distinct ids.
    ends = 2 * edge_piece_rows(inputs.id_bytes)
    mentions = 2 * edge_rows * nodes / ends * -math.expm1(-ends / nodes)
    exchanged = 8 * directed_edges + mentions * (inputs.id_bytes + 5 - 4 * inputs.has_short_ids)
    copies = 1 + relay_levels(scratch, math.ceil(2 * edge_rows / ends), graph.shards)
    of_nodes = nodes * (2 * inputs.id_bytes + 36 + 8 * features)
    return int(8 * edge_rows + 4 * directed_edges + copies * exchanged + of_nodes)

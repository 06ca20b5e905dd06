"""Views of a directed graph in which a node aggregates over its outgoing edges, or over both directions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa

from graphops.graph import NODE_BITS, Shard
from graphops.partition.edges import merge_weights, shard_memory
from graphops.partition.stored import ShardSummary, StoredGraph, add_shard
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.exchange import Inbox, Outbox, add_outbox, deliver
from graphops.runtime.units import USUAL_HOLDINGS, Plan, run_units, units_for
from graphops.runtime.workspace import Workspace

Direction = Literal["incoming", "outgoing", "undirected"]


def in_direction(workspace: Workspace, graph: StoredGraph, direction: Direction) -> Plan[StoredGraph]:
    """Return the graph whose incoming edges are the edges of `graph` in that direction."""
    if direction == "incoming" or not graph.directed:
        return graph
    outgoing = yield from transposed(workspace, graph)
    if direction == "outgoing":
        return outgoing
    folder = workspace.folder("undirected", graph)
    edges = 2 * graph.edges.count // graph.shards
    degrees = [[2 * degree, nodes // graph.shards] for degree, nodes in graph.edges.degree_counts.items()]
    units = units_for(
        folder,
        "shard",
        (partial(_merge_shard, graph=graph, outgoing=outgoing, number=number) for number in range(graph.shards)),
        holds=max(USUAL_HOLDINGS, shard_memory(edges, 1)),
        disk=4 * edges,
        expected=ShardSummary(degrees=degrees, weight=2 * graph.edges.weight / graph.shards),
    )
    return replace(graph.with_edges(folder.name, (yield from run_units(units))), directed=False, typed=None)


def _merge_shard(writer: BundleWriter, graph: StoredGraph, outgoing: StoredGraph, number: int) -> ShardSummary:
    return add_shard(
        writer, both_directions(graph.adjacency()[number], outgoing.adjacency()[number], graph.duplicate_edges)
    )


def both_directions(incoming: Shard, outgoing: Shard, duplicate_edges: str) -> Shard:
    """Return the same nodes' edges in either direction. An edge that has both is merged like a repeated one."""
    sources = np.concatenate([incoming.indices, outgoing.indices])
    rows = np.concatenate([each.targets() - each.start for each in (incoming, outgoing)])
    _, firsts, copies = np.unique(rows.astype(np.int64) << NODE_BITS | sources, return_index=True, return_inverse=True)
    weights = None
    if incoming.weights is not None and outgoing.weights is not None and len(sources):
        order = np.argsort(copies, kind="stable")
        starts = np.searchsorted(copies[order], np.arange(len(firsts)))
        weights = merge_weights(np.concatenate([incoming.weights, outgoing.weights])[order], starts, duplicate_edges)
    return Shard(incoming.start, np.searchsorted(rows[firsts], np.arange(incoming.size + 1)), sources[firsts], weights)


def transposed(workspace: Workspace, graph: StoredGraph) -> Plan[StoredGraph]:
    """Return the graph with every edge reversed, by shuffling each edge to the shard of its source."""
    folder = workspace.folder("transpose", graph)
    edges = graph.edges.count // graph.shards
    holds = max(USUAL_HOLDINGS, shard_memory(edges, 1))
    sending = (partial(_send, graph=graph, number=number) for number in range(graph.shards))
    sent = yield from run_units(units_for(folder, "send", sending, holds=holds, disk=8 * edges, expected=0))
    inboxes = yield from deliver(folder, "edges", [Outbox(each.ref, each.info) for each in sent], graph.shards)
    building = (partial(_build, inbox=inbox, starts=graph.starts, number=i) for i, inbox in enumerate(inboxes))
    degrees = [[degree, nodes // graph.shards] for degree, nodes in graph.edges.degree_counts.items()]
    expected = ShardSummary(degrees=degrees, weight=graph.edges.weight / graph.shards)
    built = yield from run_units(units_for(folder, "shard", building, holds=holds, disk=4 * edges, expected=expected))
    return replace(graph.with_edges(folder.name, built), typed=None)


def _send(writer: BundleWriter, graph: StoredGraph, number: int) -> int:
    """Reverse one shard's edges, and put them in an outbox by their new target's shard."""
    shard = graph.adjacency()[number]
    order = np.argsort(shard.indices, kind="stable")
    columns = {"target": shard.indices[order], "source": shard.targets()[order]}
    table = pa.table(columns | ({} if shard.weights is None else {"weight": shard.weights[order]}))
    cuts = np.searchsorted(columns["target"], graph.starts).tolist()
    return add_outbox(writer, (table[first:stop] for first, stop in pairwise(cuts)))


def _build(writer: BundleWriter, inbox: Inbox, starts: Sequence[int], number: int) -> ShardSummary:
    table = pa.concat_tables(inbox.tables())
    start = starts[number]
    weights = table["weight"].to_numpy() if "weight" in table.column_names else None
    sources = table["source"].to_numpy()
    targets = table["target"].to_numpy() - start
    return add_shard(writer, Shard.from_edges(starts[number + 1] - start, sources, targets, weights))

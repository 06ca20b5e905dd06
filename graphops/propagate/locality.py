"""Reordering the nodes by reverse Cuthill–McKee, so that a node's neighbours tend to be in the CPU cache.

Only the slabs (the columns that are being propagated) use the new order. Each row keeps the order of its edges, so
every sum is bit-for-bit the same.

The thresholds here are judgements; docs/performance.md has the measured cost and gain of reordering.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from graphops.graph import Adjacency, Shard, edges_into
from graphops.partition.stored import StoredGraph, add_shard
from graphops.propagate.operator import Operator
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.runtime.workspace import Workspace

LEAST_NODES = 1 << 16  # a smaller graph's slab fits the cache in any order
REPAYING_WORK = 1024  # the columns × layers from which reordering saves more time than it costs
_HUB_DEGREE = 512  # nodes of a higher degree are ignored when looking for locality
_SAMPLED_NEIGHBOURHOODS = 8  # the neighbourhoods that `has_locality` samples
_NEIGHBOURHOOD_NODES = 2048  # the nodes in each of them


def with_locality(workspace: Workspace, graph: StoredGraph, work: int) -> Plan[StoredGraph]:
    """Return the graph with a cache-friendly node order attached, if that is likely to pay, or else unchanged.

    `work` is the columns × layers that are about to be computed.
    """
    holds = 24 * graph.edges.count + 48 * graph.nodes
    if workspace.device != "cpu" or graph.nodes < LEAST_NODES or work < REPAYING_WORK or holds > workspace.room:
        return graph
    unit = Unit(
        workspace.folder("reorder", graph) / "order.json",
        partial(_reorder, graph=graph),
        on_actor=True,
        holds=holds,
        disk=4 * graph.edges.count + 12 * graph.nodes,
        expected=True,
    )
    receipt = yield from run_unit(unit)
    return replace(graph, edges=replace(graph.edges, reordered=receipt.ref)) if receipt.info else graph


def renumbered(operator: Operator, reordered: BundleRef) -> Operator:
    """Return the operator in the node order that `with_locality` stored."""
    bundle = Bundle(reordered, cache=True)
    edges = Shard(0, bundle.array("indptr"), bundle.array("indices"), bundle.optional("weights"))
    places = bundle.array("places")
    own = np.empty_like(operator.own)
    factor = np.empty_like(operator.factor)
    own[places] = operator.own
    factor[places] = operator.factor
    return replace(operator, adjacency=[edges], own=own, factor=factor, places=places)


def has_locality(adjacency: Adjacency) -> bool:
    """Estimate whether reordering can help, by checking whether nearby nodes share their neighbours.

    It grows a few neighbourhoods by breadth-first search, and requires that over a third of their edges repeat a
    source. In a random graph few do, and no order of the nodes would help.
    """
    degrees = np.concatenate([shard.degrees for shard in adjacency])
    starts = np.searchsorted(
        np.cumsum(degrees), np.linspace(0, degrees.sum(), _SAMPLED_NEIGHBOURHOODS, endpoint=False), "right"
    )
    edges_read = distinct_sources = 0
    for start in starts[starts < len(degrees)]:
        ball = np.array([start])
        previous_size = 0
        while previous_size < len(ball) < _NEIGHBOURHOOD_NODES:
            previous_size = len(ball)
            frontier = np.setdiff1d(edges_into(adjacency, ball).indices, ball)
            ball = np.union1d(ball, frontier[degrees[frontier] <= _HUB_DEGREE][: _NEIGHBOURHOOD_NODES - len(ball)])
        sources = edges_into(adjacency, ball).indices
        edges_read = edges_read + len(sources)
        distinct_sources = distinct_sources + len(np.unique(sources))
    return 3 * distinct_sources < 2 * edges_read


def _reorder(writer: BundleWriter, graph: StoredGraph) -> bool:
    """Store the reordered graph and each node's new row. Return False, and store nothing, if it would not help."""
    shards = list(graph.adjacency())
    if not has_locality(shards):
        return False
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    def as_matrix(edges: Shard) -> csr_array:
        values = np.ones(len(edges.indices), np.int8) if edges.weights is None else edges.weights
        indptr = edges.indptr.astype(np.int32 if len(values) < 2**31 else np.int64)
        return csr_array((values, edges.indices, indptr), shape=(graph.nodes, graph.nodes))

    # Hubs are left out: they join distant parts of the graph, and SciPy sorts their neighbours in quadratic time.
    without_hubs = (shard.keep(np.repeat(shard.degrees <= _HUB_DEGREE, shard.degrees)) for shard in shards)
    order = reverse_cuthill_mckee(as_matrix(Shard.stack(list(without_hubs))), symmetric_mode=True)
    places = np.argsort(order).astype(np.int32)
    permuted = as_matrix(Shard.stack(shards))[order]
    weights = None if shards[0].weights is None else permuted.data
    add_shard(writer, Shard(0, permuted.indptr.astype(np.int64), places[permuted.indices], weights))
    writer.add("places", places, lasting=True)
    return True

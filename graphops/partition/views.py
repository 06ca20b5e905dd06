"""Views of a graph with fewer edges, which are dropped by a hash of their ends: for sparsifying, or as a holdout.

A *view* is a stored copy of a graph that has the same nodes and other edges.
"""

from collections.abc import Callable
from functools import partial
from typing import NotRequired, TypedDict

import numpy as np

from graphops.graph import ByNode, Shard
from graphops.hashing import edge_hash, to_unit
from graphops.partition.stored import ShardSummary, StoredGraph, add_shard
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, run_units, units_for
from graphops.runtime.workspace import Workspace
from graphops.settings import Sparsify


class Sparsified(TypedDict):
    """What a sparsifier did, for `metrics.json`: the fraction of edges `kept`, and for `max_d` the degree cap `d`."""

    method: str
    kept: float
    d: NotRequired[int]
    note: NotRequired[str]


def held_out(shard: Shard, keys: ByNode, share: float, seed: int) -> np.ndarray:
    """Mark a shard's held-out edges. Both directions of a pair are held out together, even in a directed graph."""
    return to_unit(edge_hash(*shard.ends_in(keys), seed, "holdout", ordered=False)) < share


def degree_cap(counts: dict[int, int], keep: float) -> tuple[int, bool]:
    """Return the largest d ≥ 1 with Σ min(d, degree) ≤ keep·|E|, and whether it meets that budget, as 1 may not.

    `counts` holds the number of nodes with each in-degree.
    """
    degrees = np.array(list(counts))
    nodes = np.array(list(counts.values()))
    budget = keep * int(degrees @ nodes)
    low = 0
    high = int(degrees.max(initial=0))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if np.minimum(degrees, middle) @ nodes <= budget else (low, middle - 1)
    return max(low, 1), low >= 1 or not degrees.any()


def sparsify(shard: Shard, keys: ByNode, how: Sparsify, *, cap: int, directed: bool, seed: int) -> Shard:
    """Drop edges from one shard.

    `random` keeps or drops both directions of an undirected edge together. `max_d` keeps up to `cap` incoming edges of
    each node.
    """
    targets = shard.targets()
    hashes = edge_hash(*shard.ends_in(keys), seed, how.method, ordered=directed or how.method == "max_d")
    if how.method == "random":
        return shard.keep(to_unit(hashes) < how.keep)
    rank = np.empty(len(hashes), np.int64)
    rank[np.lexsort((hashes, targets))] = np.arange(len(hashes)) - np.repeat(shard.indptr[:-1], shard.degrees)
    return shard.keep(rank < cap)


def view(workspace: Workspace, graph: StoredGraph, thin: Callable[..., Shard], **settings: object) -> Plan[StoredGraph]:
    """Store and return the graph whose shards are `thin(graph, shard number, seed=seed, **settings)`.

    Its degrees are counted again, so nothing leaks from the dropped edges. The name of `thin` is part of the cache key.
    """
    folder = workspace.folder("view", graph, thin.__name__, settings)
    work = partial(_thin_shard, graph=graph, thin=partial(thin, seed=workspace.seed, **settings))
    degrees = [[degree, nodes // graph.shards] for degree, nodes in graph.edges.degree_counts.items()]
    units = units_for(
        folder,
        "shard",
        (partial(work, number=number) for number in range(graph.shards)),
        holds=graph.edge_task_holdings,
        disk=(4 * graph.edges.count + 8 * graph.nodes) // graph.shards,
        expected=ShardSummary(degrees=degrees, weight=graph.edges.weight / graph.shards),
    )
    return graph.with_edges(folder.name, (yield from run_units(units)))


def _thin_shard(writer: BundleWriter, graph: StoredGraph, number: int, thin: Callable[..., Shard]) -> ShardSummary:
    return add_shard(writer, thin(graph, number))


def drop_held_out(graph: StoredGraph, number: int, share: float, seed: int) -> Shard:
    """Return one shard without the random `share` of its edges that is held out."""
    shard = graph.timed_shard(number) if graph.has_times else graph.adjacency()[number]
    return shard.keep(~held_out(shard, graph.by_node("keys"), share, seed))


def _sparsify_shard(graph: StoredGraph, number: int, how: Sparsify, cap: int, seed: int) -> Shard:
    return sparsify(graph.adjacency()[number], graph.by_node("keys"), how, cap=cap, directed=graph.directed, seed=seed)


def sparsified(workspace: Workspace, graph: StoredGraph, how: Sparsify) -> Plan[StoredGraph]:
    """Store and return the graph after the sparsifier `how`."""
    cap, _ = degree_cap(graph.edges.degree_counts, how.keep)
    return view(workspace, graph, _sparsify_shard, how=how, cap=cap)


def describe_sparsifier(graph: StoredGraph, kept_edges: int, how: Sparsify) -> Sparsified:
    described = Sparsified(method=how.method, kept=kept_edges / max(graph.edges.count, 1))
    if how.method == "max_d":
        described["d"], within_budget = degree_cap(graph.edges.degree_counts, how.keep)
        if not within_budget:
            described["note"] = f"even d = 1 keeps {described['kept']:.0%} of the edges, more than {how.keep:.0%}"
    return described

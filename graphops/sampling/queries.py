"""Samples the query nodes on which retrieval is scored.

Retrieval lists the likeliest new neighbours, called *targets*, of a query node. Each sampled query comes with its test
edges, which its list should find, and its training edges, which are `known` and so are excluded from the list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np

from graphops.graph import SOURCE, TARGET, Shard
from graphops.hashing import smallest
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Receipt, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.draws import draw_nodes
from graphops.sampling.plan import Context


class EdgeCounts(TypedDict):
    """The numbers of sampled queries and of test edges, including those that cannot be scored."""

    queries: int
    tests: int  # the test edges of all nodes, not only of the sampled ones
    new: int  # those that are left out because an end has no training edge
    known: int  # those that are left out because they are also training edges


@dataclass(frozen=True)
class Queries:
    """Query nodes, with one CSR row each of their test edges (`tests`) and training edges (`known`)."""

    nodes: np.ndarray
    tests: Shard
    known: Shard
    unlistable: np.ndarray  # for each node, the number of its test edges to new targets, which count as misses

    @staticmethod
    def load(ref: BundleRef) -> "Queries":
        bundle = Bundle(ref)
        tests, known = (Shard(0, **bundle.arrays(f"{name}/")) for name in ("tests", "known"))
        return Queries(bundle.array("nodes"), tests, known, bundle.array("unlistable"))

    def take(self, rows: np.ndarray) -> "Queries":
        return Queries(self.nodes[rows], self.tests.take(rows), self.known.take(rows), self.unlistable[rows])

    def store(self, writer: BundleWriter) -> None:
        writer.add("nodes", self.nodes)
        writer.add("unlistable", self.unlistable)
        for name, edges in (("tests", self.tests), ("known", self.known)):
            writer.add(f"{name}/indptr", edges.indptr)
            writer.add(f"{name}/indices", edges.indices)


def draw_queries(context: Context, count: int, *, from_table: bool) -> Plan[Receipt[EdgeCounts]]:
    """Sample up to `count` nodes that have test edges, and store them as `Queries`.

    The test edges are those of the user's table, or else those of the whole graph that `context.graph` lacks.
    """
    graph = context.graph
    folder = context.workspace.folder("queries", graph, count, graph.test if from_table else None)
    draws = (partial(_draw, context=context, number=i, count=count, from_table=from_table) for i in range(graph.shards))
    empty = EdgeCounts(queries=count, tests=0, new=0, known=0)
    shard_draws = yield from run_units(
        units_for(
            folder,
            "shard",
            draws,
            holds=graph.edge_task_holdings + 8 * min(graph.test.nodes if graph.test else 0, graph.held_nodes),
            expected=empty,
        )
    )
    merge = partial(
        _merge, shard_draws=refs(shard_draws), counts=[receipt.info for receipt in shard_draws], count=count
    )
    return (yield from run_unit(Unit(folder / "merged.json", merge, expected=empty)))


def _test_edges_from_table(graph: StoredGraph, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the queries and targets of one shard of the test table, as node numbers of `graph`, or −1 if absent.

    Both graphs shard and order their nodes by key, so a node is in the same shard of each.
    """
    assert graph.test
    test = graph.test
    edges = graph.test.adjacency()[number]

    def in_graph(shard: int) -> np.ndarray:
        keys = graph.column("keys", shard)
        wanted = test.column("keys", shard)
        return np.where(np.isin(wanted, keys), graph.starts[shard] + np.searchsorted(keys, wanted), -1)

    targets, queries = edges.ends_in(replace(test, is_vast=graph.is_vast).by_node(f"numbers in {graph.key}", in_graph))
    return queries, targets


def _roles(graph: StoredGraph, shard: int) -> np.ndarray:
    """Return each node's role as bit flags.

    It is 0 for a node without a training edge. Any other node has `SOURCE`, plus `TARGET` if it may be listed.
    """
    is_linked = np.diff(graph.adjacency().row_starts(shard)) > 0
    return (is_linked * (SOURCE + TARGET * graph.on_side(TARGET, shard))).astype(np.int8)


def _draw(writer: BundleWriter, context: Context, number: int, count: int, from_table: bool) -> EdgeCounts:
    """Sample one shard's query nodes, store them with their edges, and count the test edges that are left out."""
    graph = context.graph
    known = context.graph.adjacency()[number]
    if from_table:
        queries, targets = _test_edges_from_table(graph, number)
    else:
        all_edges = context.whole.adjacency()[number]
        queries = all_edges.targets()
        targets = all_edges.indices
        is_held_out = ~known.has_edges(targets, queries) & graph.on_side(SOURCE, number)[queries - known.start]
        queries = queries[is_held_out]
        targets = targets[is_held_out]
    roles = graph.by_node(f"roles in {graph.key}", partial(_roles, graph))
    # A test edge is new if its query has no training edge, or if its target cannot be listed. An end that the graph
    # lacks is -1, and is clipped only to keep the look-up in range.
    has_new_query = (queries < 0) | (roles[queries.clip(known.start)] == 0)
    is_new = has_new_query | (targets < 0) | (roles[targets.clip(graph.starts[0])] < TARGET)
    # A target that lost all its edges to a random holdout is skipped. One that is new in time counts as a miss.
    is_missed = is_new & ~has_new_query & context.whole.has_times
    unlistable = np.bincount(queries[is_missed] - known.start, minlength=known.size)
    is_known = ~is_new & known.has_edges(targets, queries)
    usable = ~is_new & ~is_known
    tests = Shard.from_edges(known.size, targets[usable], queries[usable] - known.start)
    has_tests = tests.degrees + unlistable > 0
    draw = draw_nodes(graph.column("keys", number), 0, count, context.workspace.seed, "queries", has_tests)
    writer.add("hashes", draw.hashes)
    Queries(known.start + np.arange(known.size), tests, known, unlistable).take(draw.items).store(writer)
    return EdgeCounts(
        queries=len(draw.items), tests=len(queries), new=int((is_new & ~is_missed).sum()), known=int(is_known.sum())
    )


def _merge(
    writer: BundleWriter, shard_draws: Sequence[BundleRef], counts: Sequence[EdgeCounts], count: int
) -> EdgeCounts:
    """Merge the shards' draws, and store the `count` queries with the smallest hashes."""
    hashes = [Bundle(ref).array("hashes") for ref in shard_draws]
    all_hashes = np.concatenate(hashes)
    largest_hash = all_hashes[smallest(all_hashes, count)].max(initial=0)
    parts = [
        Queries.load(ref).take(np.flatnonzero(shard_hashes <= largest_hash))
        for ref, shard_hashes in zip(shard_draws, hashes, strict=True)
    ]
    order = np.argsort(all_hashes[all_hashes <= largest_hash])
    tests = Shard.stack([part.tests for part in parts])
    known = Shard.stack([part.known for part in parts])
    nodes, unlistable = (np.concatenate([getattr(part, name) for part in parts]) for name in ("nodes", "unlistable"))
    Queries(nodes, tests, known, unlistable).take(order).store(writer)
    return EdgeCounts(
        queries=len(order),
        tests=sum(each["tests"] for each in counts),
        new=sum(each["new"] for each in counts),
        known=sum(each["known"] for each in counts),
    )

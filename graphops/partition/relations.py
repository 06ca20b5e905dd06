"""Relations: the views of a graph that have the edges of one group of types, or of all types, in one direction.

Each is an ordinary graph on the same nodes, so anything that propagates over a graph can propagate over a relation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from graphops.edge_types import TypeGroups, decode
from graphops.graph import Shard, TypedShard
from graphops.partition.by_node import ShardedColumn
from graphops.partition.edges import merge_weights, shard_memory
from graphops.partition.stored import ShardSummary, StoredGraph, TimedShard, add_shard
from graphops.partition.transpose import Direction, in_direction
from graphops.partition.typed_edges import TypedEdges, add_typed_rows
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import USUAL_HOLDINGS, Plan, refs, run_units, side_by_side, units_for
from graphops.runtime.workspace import Workspace


class Relation(NamedTuple):
    """The edges of one group of types, or of all types if `group` is None, that a node has in one direction."""

    group: int | None = None
    direction: Direction = "incoming"


def directions_of(directed: bool) -> tuple[Direction, ...]:
    """Return the directions in which a node's edges differ."""
    return ("incoming", "outgoing") if directed else ("incoming",)


def relations_of(graph: StoredGraph) -> list[Relation]:
    """Return the whole graph in each direction, and then each group of types in each direction, if it has several."""
    groups = [None, *(range(graph.types.count) if graph.types.is_split else ())]
    return [Relation(group, direction) for group in groups for direction in directions_of(graph.directed)]


def relations_within(graph: StoredGraph, limit: int) -> list[Relation]:
    """Return at most `limit` of the relations, without the rarer groups. Those of the whole graph always stay."""
    directions = len(directions_of(graph.directed))
    return relations_of(graph)[: max(limit // directions, 1) * directions]


def relation_graphs(workspace: Workspace, graph: StoredGraph, relations: Sequence[Relation]) -> Plan[list[StoredGraph]]:
    """Store and return the graph of each relation. `graph` may itself be a view with fewer edges."""
    graphs = {}
    for relation in dict.fromkeys(each for each in relations if each.group is None):
        graphs[relation] = yield from in_direction(workspace, graph, relation.direction)
    if of_groups := [each for each in dict.fromkeys(relations) if each.group is not None]:
        rows = yield from typed_edges(workspace, graph)
        made = yield from side_by_side(_group_graph(workspace, graph, rows, each) for each in of_groups)
        graphs |= dict(zip(of_groups, made, strict=True))
    return [graphs[relation] for relation in relations]


def typed_edges(workspace: Workspace, graph: StoredGraph) -> Plan[TypedEdges]:
    """Return a graph's typed edges.

    A view with fewer edges inherits all typed edges of its original. Those that remain in the view are then stored
    first.
    """
    rows = graph.typed
    assert rows, "the graph has no types, or its edges were reversed"
    if not rows.is_stale:
        return rows
    outgoing = yield from in_direction(workspace, graph, "outgoing")
    work = (
        partial(_store_remaining_typed_edges, graph=graph, outgoing=outgoing, number=number)
        for number in range(graph.shards)
    )
    units = units_for(
        workspace.folder("typed", graph), "shard", work, holds=_working_bytes(rows), disk=rows.size // graph.shards
    )
    return replace(rows, refs=refs((yield from run_units(units))), is_stale=False)


def edges_of_relation(rows: TypedShard, types: TypeGroups, relation: Relation) -> Shard:
    """Cut one group's edges from a typed shard, and merge the repeats. An edge keeps the earliest of its times."""
    groups, _ = types.by_code(rows.names)
    _, _, is_outgoing = decode(np.arange(len(groups)))
    is_wanted = groups == relation.group
    if relation.direction != "undirected":
        is_wanted &= is_outgoing == (relation.direction == "outgoing")
    chosen = rows.keep(is_wanted.take(rows.codes))
    is_first = chosen.starts_pair()
    distinct = chosen.keep(is_first)
    weights = chosen.weights
    if weights is not None and not is_first.all():
        weights = merge_weights(weights, np.flatnonzero(is_first), rows.duplicate_edges)
    shard = Shard(rows.start, distinct.indptr, distinct.indices, weights)
    return shard if distinct.times is None else TimedShard(**vars(shard), times=distinct.times)


def has_edge_of_new_type(graph: StoredGraph, nodes: np.ndarray) -> np.ndarray:
    """Mark those of `nodes` that have an edge of a type whose name the saved model does not know."""
    rows = graph.typed
    known = {each.name for each in graph.types.placements}
    if rows is None or known.issuperset(rows.names):
        return np.zeros(len(nodes), bool)
    is_new = np.array([name not in known for name in rows.names])

    def of_shard(number: int) -> np.ndarray:
        shard = rows.shard(number)
        return shard.reduce_rows(np.logical_or, is_new[decode(shard.codes)[0]])

    return ShardedColumn(graph.starts, of_shard).take(nodes)


def _working_bytes(rows: TypedEdges) -> int:
    return max(USUAL_HOLDINGS, shard_memory(rows.count // len(rows.refs), 1))


def _group_graph(workspace: Workspace, graph: StoredGraph, rows: TypedEdges, relation: Relation) -> Plan[StoredGraph]:
    if not graph.directed:
        relation = relation._replace(direction="undirected")
    folder = workspace.folder("relation", graph, relation)
    # These estimates of the relation's size assume that all groups have equally many edges.
    share = (2 if graph.directed and relation.direction == "undirected" else 1) / graph.types.count
    degrees = [[round(share * degree), nodes // graph.shards] for degree, nodes in graph.edges.degree_counts.items()]
    units = units_for(
        folder,
        "shard",
        (partial(_add_group, graph=graph, rows=rows, relation=relation, number=i) for i in range(graph.shards)),
        holds=_working_bytes(rows),
        disk=round(4 * share * graph.edges.count + 8 * graph.nodes) // graph.shards,
        expected=ShardSummary(degrees=degrees, weight=share * graph.edges.weight / graph.shards),
    )
    made = graph.with_edges(folder.name, (yield from run_units(units)))
    return replace(made, directed=relation.direction != "undirected", types=TypeGroups(), typed=None)


def _add_group(
    writer: BundleWriter, graph: StoredGraph, rows: TypedEdges, relation: Relation, number: int
) -> ShardSummary:
    return add_shard(writer, edges_of_relation(rows.shard(number), graph.types, relation))


def _store_remaining_typed_edges(writer: BundleWriter, graph: StoredGraph, outgoing: StoredGraph, number: int) -> None:
    """Store those of one shard's typed edges whose pair is in the view `graph`, and which precede its cutoff."""
    assert graph.typed
    rows = graph.typed.shard(number)

    def is_in(view: StoredGraph) -> np.ndarray:
        shard = view.adjacency()[number]
        return np.concatenate([shard.has_edges(piece.indices, piece.targets()) for piece in rows.in_pieces()])

    is_kept = np.where(decode(rows.codes)[2], is_in(outgoing), is_in(graph)) if graph.directed else is_in(graph)
    kept = rows.keep(is_kept if rows.times is None else is_kept & (rows.times < graph.typed.cutoff))
    add_typed_rows(writer, kept, kept.codes, kept.times)

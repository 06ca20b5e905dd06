"""Finding what tonight's edges add to the old ones, under the job's rule for duplicates.

*Tonight's* edges are those that this update reads, and the *chain* is the last full run with the updates since. An edge
is *first seen* if the chain lacks it, and *repeated* otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphops.errors import InputError
from graphops.graph import Shard
from graphops.io.location import Location
from graphops.model.fragment import Fragment
from graphops.outputs.node_rows import RowWriter
from graphops.outputs.parts import Part, is_staged
from graphops.partition.stored import ShardSummary, StoredGraph, add_shard
from graphops.partition.transpose import Direction, in_direction
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.chain import ModelChain
from graphops.runtime.units import Plan, run_units, units_for
from graphops.runtime.workspace import Workspace
from graphops.update.edge_index import EDGES, add_edges, distinct_edges, edge_keys
from graphops.update.estimator import NewEdges


class _Compared(ShardSummary):
    """The summary of a unit that compared one shard's edges with the old ones."""

    index: Part  # the shard's additions to the index of edges
    first_seen: int
    repeated: int


@dataclass(frozen=True)
class Gains:
    """The edges that add weight to the graph. The weight that a repeated edge adds is stored with a minus sign."""

    relations: Sequence[StoredGraph]  # the incoming edges, and in a directed graph also the outgoing ones

    def of_shard(self, shard: int, rows: np.ndarray, direction: Direction) -> tuple[NewEdges, list[NewEdges]]:
        """Return the gains of some rows of a shard in the embedding's direction, and in each relation."""
        edges = []
        first_seen = []
        for graph in self.relations:
            signed = graph.adjacency()[shard].take(rows)
            weights = np.empty(0, np.float32) if signed.weights is None else signed.weights
            edges.append(replace(signed, weights=np.abs(weights)))
            first_seen.append(replace(signed, weights=None).keep(weights > 0))
        aggregated = NewEdges(*(Fragment(self.relations[0], each).edges_in(direction) for each in (edges, first_seen)))
        return aggregated, list(map(NewEdges, edges, first_seen))


@dataclass(frozen=True)
class ComparedEdges:
    """Tonight's edges, after they were compared with the old ones."""

    gains: Gains
    index: list[tuple[Part, BundleRef]]  # the additions to the index of edges, with the bundles of their fences
    first_seen: int
    repeated: int


def compare_edges(
    workspace: Workspace, chain: ModelChain, graph: StoredGraph, staging: Location
) -> Plan[ComparedEdges]:
    """Look up each edge of `graph`, which holds tonight's rows, among the chain's edges."""
    folder = workspace.folder("gains", graph, chain.identity, staging)
    work = (partial(_compare_edges, chain=chain, graph=graph, shard=i, staging=staging) for i in range(graph.shards))
    is_intact = partial(_is_intact, staging=staging)
    compared = yield from run_units(units_for(folder, "shard", work, holds=graph.edge_task_holdings, intact=is_intact))
    # Each edge was looked up and stored at one end only. Treating those as directed and transposing them gives the
    # other ends their copies.
    once = replace(graph.with_edges(folder.name, compared), directed=True)  # type: ignore[arg-type]
    other = yield from in_direction(workspace, once, "outgoing" if graph.directed else "undirected")
    return ComparedEdges(
        gains=Gains([once, other] if graph.directed else [other]),
        index=[(receipt.info["index"], receipt.ref) for receipt in compared],
        first_seen=sum(receipt.info["first_seen"] for receipt in compared),
        repeated=sum(receipt.info["repeated"] for receipt in compared),
    )


def _is_intact(compared: _Compared, staging: Location) -> bool:
    return is_staged(compared["index"], staging)


def _compare_edges(
    writer: BundleWriter, chain: ModelChain, graph: StoredGraph, shard: int, staging: Location
) -> _Compared:
    edges = distinct_edges(graph.adjacency()[shard], directed=graph.directed)
    keys = edge_keys(edges, graph.by_node("keys"))
    weights = np.ones(len(keys), np.float32) if edges.weights is None else edges.weights
    fields = chain.base.manifest["rows"][EDGES]["fields"]
    old_edges = chain.rows(EDGES)
    assert old_edges
    if fields:
        is_repeat, rows = old_edges.find(keys)
        old_weights = rows["weight"][:, 0]
    else:
        is_repeat = old_edges.contains(keys)
        old_weights = weights[is_repeat]
    signed = weights.copy()
    signed[is_repeat] = -_added_weights(old_weights, weights[is_repeat], graph.duplicate_edges)

    index = RowWriter(writer, fields, staging, prefix=f"{EDGES}-")
    is_indexed = signed != 0 if fields else ~is_repeat
    add_edges(index, keys[is_indexed], weights[is_indexed] if fields else None)
    summary = add_shard(writer, Shard(edges.start, edges.indptr, edges.indices, signed).keep(signed != 0))
    return _Compared(**summary, index=index.close(), first_seen=int((~is_repeat).sum()), repeated=int(is_repeat.sum()))


def _added_weights(old: np.ndarray, new: np.ndarray, rule: str) -> np.ndarray:
    """Return the weight that each repeat adds to its edge. Raise `InputError` where only a full run can tell."""
    if rule == "sum":
        return new
    if rule == "stop" and len(new):
        raise InputError("a new edge repeats an old one, and graph.duplicate_edges is stop")
    if rule == "mean" and (old != new).any():
        raise InputError("a new edge repeats an old one with another weight, and their mean needs all the old rows")
    return (new - old).clip(0)

"""An input that says how many edges of each type a node has."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np

from graphops.edge_types import TypeGroups, decode
from graphops.embedding.passes import RowPass
from graphops.embedding.source import Input, Stored
from graphops.graph import GraphSize, TypedShard
from graphops.partition.edges import merge_weights, shard_memory
from graphops.partition.relations import directions_of, typed_edges
from graphops.partition.stored import StoredGraph
from graphops.partition.typed_edges import TypedEdges
from graphops.runtime.units import Plan
from graphops.sampling.plan import Context


@dataclass(frozen=True)
class TypeCounts(Input):
    """Two columns for each type, sign and direction: log(1 + such neighbours), and their share of the node's weight.

    It tells many more types apart than can be propagated apart; see `edge_types.MAX_COUNTERS`.
    """

    name = "type_counts"
    reads_types = True
    counters: int = 0  # the number of separately counted types, times the number of directions

    @property
    def width(self) -> int:
        return 2 * self.counters

    def on(self, size: GraphSize) -> Self:
        return replace(self, counters=size.types.counters * len(directions_of(size.directed)))

    def prepare(self, context: Context) -> Plan[Stored]:
        graph = context.graph
        rows = yield from typed_edges(context.workspace, graph)
        held = shard_memory(rows.count // graph.shards, 1)
        counting = RowPass(context, partial(_open_counts, graph, rows), self.width, 2 * self.width, held)
        return (yield from counting.stored_in(context.workspace.folder("type counts", graph)))


def type_count_columns(rows: TypedShard, types: TypeGroups, *, directed: bool) -> np.ndarray:
    """Return the columns of `TypeCounts` for the nodes of a typed shard. Types that have no counter are left out.

    A counter is the column in which one type, or several rare ones, are counted. A neighbour counts once in each
    column.
    """
    _, counters = types.by_code(rows.names)
    rows = rows.keep(counters.take(rows.codes) >= 0)
    width = types.counters * len(directions_of(directed))
    # The columns of outgoing edges follow those of incoming ones.
    columns = counters.take(rows.codes) + types.counters * decode(rows.codes)[2]
    # Rows that repeat a pair of nodes in the same column get the same key, and are merged.
    edge_keys = np.cumsum(rows.starts_pair()) * width + columns
    order = np.argsort(edge_keys, kind="stable")
    firsts = np.flatnonzero(np.diff(edge_keys[order], prepend=-1))
    # Each merged edge's position in the flattened matrix of nodes × columns.
    cells = (np.repeat(np.arange(rows.size) * width, rows.degrees) + columns)[order[firsts]]
    amounts = counts = np.bincount(cells, minlength=rows.size * width).reshape(-1, width)
    if rows.weights is not None and len(cells):
        weights = merge_weights(rows.weights[order], firsts, rows.duplicate_edges)
        amounts = np.bincount(cells, weights, minlength=counts.size).reshape(-1, width)
    totals = amounts.sum(axis=1, keepdims=True)
    return np.hstack([np.log1p(counts), amounts / np.where(totals > 0, totals, 1)], dtype=np.float32)


def _open_counts(graph: StoredGraph, typed: TypedEdges) -> Callable[[slice], np.ndarray]:
    shard_of = lru_cache(maxsize=1)(typed.shard)

    def make(nodes: slice) -> np.ndarray:
        rows = shard_of(bisect_right(graph.starts, nodes.start) - 1).within(nodes)
        return type_count_columns(rows, graph.types, directed=graph.directed)

    return make

"""The pair block: the features of any pair of nodes in a snapshot of the graph.

A *snapshot* is the graph without some of its edges: those that are hidden for training, or those from some time on.
The features come in named parts, and a part that is not asked for is not computed.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.embedding.evaluate import Evaluator
from graphops.embedding.source import Stored
from graphops.matrix.residency import Residency
from graphops.pairs.neighbourhoods import UNKNOWN, Neighbourhoods, with_hubs_capped
from graphops.pairs.types import groups_with_edges, relations_for, type_features
from graphops.pairs.walks import (
    LONG_DEPTHS,
    Products,
    Walks,
    column_similarities,
    open_products,
    scaled_columns,
)
from graphops.partition.relations import Relation, relation_graphs
from graphops.partition.stored import StoredGraph
from graphops.runtime.units import Plan
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context

# The parts of the block, by the names that the report shows. The first is always computed.
NEIGHBOURS = "common neighbours and degrees"
SHORT_WALKS = "short walks"
LONG_WALKS = "long walks of {} layers"
DIRECTIONS = "the edges' directions"
COLUMNS = "the nodes' columns"
TYPES = "the edges' types"

RESOURCE_ALLOCATION = NEIGHBOURS, "resource allocation"
SOURCE_DEGREE = NEIGHBOURS, "source's degree"
TARGET_DEGREE = NEIGHBOURS, "target's degree"
HAS_REVERSE = NEIGHBOURS, "has the reverse edge"

PAIRS_AT_ONCE = 1 << 16  # the pairs whose features are held at once; a judgement
BLOCK_BYTES = 200 << 20  # the working set for that many pairs: their features, neighbours and vectors
_RELATION_BYTES = 8 << 20  # what each relation adds to that

Features = dict[tuple[str, str], np.ndarray]  # one value for each pair, by part and name
T = TypeVar("T")


def stack_features(features: Features) -> np.ndarray:
    """Return the features as a float32 matrix with one row for each pair."""
    return np.ascontiguousarray(np.array(list(features.values()), np.float32).T)


@dataclass(frozen=True)
class GraphSnapshot:
    """Handles to a snapshot's edges and propagated vectors. Its readers open on the worker that first uses them."""

    graph: StoredGraph
    undirected: StoredGraph  # the same edges, each in both directions
    capped: StoredGraph  # `undirected` with its hubs capped
    products: Mapping[str, tuple[Products, Mapping[str, Embedded]]]  # for each part, its products and their vectors
    relations: Mapping[Relation, StoredGraph]  # the edges of each group of types, if they are told apart

    @property
    def holds(self) -> int:
        """The memory in bytes for computing features: that of one block of pairs, and the lookups by node."""
        return BLOCK_BYTES + _RELATION_BYTES * len(self.relations) + 10 * self.graph.held_nodes

    def open(self) -> "PairReader":
        return PairReader(self)


class PairReader:
    """Computes the features of pairs in one snapshot.

    `edges` reads the edges in their own direction, `links` reads them as undirected, and `capped` is like `links` with
    a limit on each node's neighbours.
    """

    def __init__(self, snapshot: GraphSnapshot) -> None:
        self.edges = Neighbourhoods(snapshot.graph)
        self.links = Neighbourhoods(snapshot.undirected)
        self.capped = Neighbourhoods(snapshot.capped)
        self._relations = {relation: Neighbourhoods(graph) for relation, graph in snapshot.relations.items()}
        self._snapshot = snapshot

    @cached_property
    def _products(self) -> dict[str, Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]]:
        return {part: open_products(*each) for part, each in self._snapshot.products.items()}

    def is_listed(self, nodes: np.ndarray) -> np.ndarray:
        """Mark the nodes that the node table has."""
        graph = self._snapshot.graph
        listed = graph.by_node("in the node table", graph.in_node_table)
        return (nodes != UNKNOWN) & listed.take(nodes.clip(0))

    def describe(self, ends: np.ndarray, groups: np.ndarray) -> Features:
        """Return the features of at least one pair, given their node numbers and their groups of edge types.

        A node that has no edge in the snapshot and no row in the node table is read exactly like an `UNKNOWN` one.
        """
        sources, targets = ends
        degrees = self.links.degrees(ends.ravel()).reshape(2, -1).astype(float)
        common = self.links.common_neighbours(ends, degrees, self.capped)
        features = {
            SOURCE_DEGREE: degrees[0],
            TARGET_DEGREE: degrees[1],
            RESOURCE_ALLOCATION: common.resource_allocation,
            (NEIGHBOURS, "product of the degrees"): degrees.prod(axis=0),
            (NEIGHBOURS, "common neighbours"): common.number,
            (NEIGHBOURS, "Jaccard index"): common.number / (degrees.sum(axis=0) - common.number).clip(1),
            (NEIGHBOURS, "overlap"): common.number / degrees.min(axis=0).clip(1),
        }
        if self._snapshot.graph.directed:
            incoming = self.edges.degrees(ends.ravel()).reshape(2, -1)
            features[HAS_REVERSE] = self.edges.has_edges(targets, sources)
            for name, in_degrees, total in zip(("source", "target"), incoming, degrees, strict=True):
                features[NEIGHBOURS, f"{name}'s in-degree"] = in_degrees
                features[NEIGHBOURS, f"{name}'s neighbours that do not link to it"] = total - in_degrees
        features |= {(TYPES, name): values for name, values in type_features(self._relations, ends, groups).items()}
        for part, read in self._products.items():
            is_seen = degrees > 0
            factors = np.sqrt(degrees.prod(axis=0))  # undoes the symmetric layer's scaling at the two ends
            if part == COLUMNS:
                is_seen |= self.is_listed(ends.ravel()).reshape(2, -1)
                factors = np.ones_like(factors)
            products = read(np.where(is_seen, ends, UNKNOWN), factors)
            features |= {(part, name): values for name, values in products.items()}
        return features


@dataclass(frozen=True)
class PairBlock:
    """Builds snapshots of one graph. It runs on the driver, and holds only handles."""

    context: Context
    walks: Walks
    columns: Stored | None
    residency: Residency
    groups: tuple[int, ...] = ()  # the groups of types that are told apart

    @staticmethod
    def on(context: Context, walks: Walks, residency: Residency | None = None) -> Plan["PairBlock"]:
        """Return the block of the context's graph, after scaling any columns of its nodes."""
        context = replace(context, fits={})
        columns = (yield from scaled_columns(context)) if context.graph.features else None
        return PairBlock(context, walks, columns, residency or Residency(context.workspace))

    def with_types_of(self, graph: StoredGraph) -> Plan["PairBlock"]:
        """Return a copy of the block with separate features for each group of edge types that `graph` has."""
        return replace(self, groups=(yield from groups_with_edges(self.context.workspace, graph)))

    @property
    def parts(self) -> list[str]:
        """The parts that can be left out, in the order in which that is tried."""
        return list(self._products())

    def _products(self) -> dict[str, Products]:
        is_directed = self.context.graph.directed
        both_ways = Relation(direction="undirected" if is_directed else "incoming")
        products = {SHORT_WALKS: self.walks.short(both_ways)}
        products |= {LONG_WALKS.format(depth): self.walks.long(both_ways, depth) for depth in LONG_DEPTHS}
        if self.columns:
            products[COLUMNS] = column_similarities(self.columns, both_ways)
        if is_directed:
            products[DIRECTIONS] = self.walks.directed()
        if self.groups:
            products[TYPES] = self.walks.typed([both_ways._replace(group=group) for group in self.groups])
        return products

    def with_snapshot(
        self, graph: StoredGraph, parts: Collection[str], use: Callable[[GraphSnapshot], Plan[T]]
    ) -> Plan[T]:
        """Propagate the vectors of `parts` over the edges of `graph`, run the plan `use`, and free them again."""
        evaluator = Evaluator(replace(self.context, graph=graph), self.residency)
        undirected = (yield from evaluator.graph_in("undirected")) if graph.directed else graph
        capped = yield from with_hubs_capped(self.context.workspace, undirected)
        wanted = {part: products for part, products in self._products().items() if part in parts}
        exprs = [expr for products in wanted.values() for expr in products.exprs.values()]
        embedded = yield from evaluator.evaluate(exprs, [ALL_ROWS])
        by_part = {
            part: (products, {name: embedded[expr] for name, expr in products.exprs.items()})
            for part, products in wanted.items()
        }
        relations = relations_for(self.groups if TYPES in parts else (), directed=graph.directed)
        graphs = yield from relation_graphs(self.context.workspace, graph, relations)
        result = yield from use(
            GraphSnapshot(graph, undirected, capped, by_part, dict(zip(relations, graphs, strict=True)))
        )
        yield from evaluator.retain([])
        return result

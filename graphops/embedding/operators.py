"""A propagation's aggregator on one graph, as the kernels take it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from graphops.embedding.expression import Propagation
from graphops.graph import Adjacency, Shard
from graphops.partition.stored import StoredGraph
from graphops.propagate.locality import renumbered
from graphops.propagate.operator import Operator


@dataclass(frozen=True)
class GraphOperator:
    propagation: Propagation
    graph: StoredGraph

    def __call__(self) -> Operator:
        return graph_operator(self.propagation, self.graph)

    def of_range(self, nodes: slice) -> Operator:
        """The coefficients of those nodes alone, without the edges."""
        pieces = (replace(piece, start=piece.start - nodes.start) for piece in self.graph.adjacency().within(nodes))
        return _coefficients(self.propagation, pieces, nodes.stop - nodes.start)


def graph_operator(propagation: Propagation, graph: StoredGraph) -> Operator:
    operator = operator_for(propagation, graph.adjacency(), graph.nodes)
    return renumbered(operator, graph.edges.reordered) if graph.edges.reordered else operator


def operator_for(propagation: Propagation, adjacency: Adjacency, nodes: int) -> Operator:
    return replace(_coefficients(propagation, adjacency, nodes), adjacency=adjacency)


def _coefficients(propagation: Propagation, shards: Iterable[Shard], nodes: int) -> Operator:
    """With a root matrix, the node's own term is left to the MLP."""
    reduce = propagation.aggregator.traits.reduce
    own, factor = np.zeros(nodes, np.float32), np.empty(nodes, np.float32)
    conjugate = None
    growth = 1.0
    for shard in shards:
        found, rows = propagation.aggregator.coefficients(shard), shard.nodes
        factor[rows] = found.factor
        if not propagation.has_root:
            own[rows] = found.own
        if found.conjugate is not None:
            conjugate = np.empty(nodes, np.float32) if conjugate is None else conjugate
            conjugate[rows] = found.conjugate
        total = shard.weight_sums() if reduce == "sum" else 1
        growth = max(growth, float((np.abs(own[rows]) + np.abs(factor[rows]) * total).max(initial=0)))
    return Operator((), own, factor, growth, reduce, conjugate)

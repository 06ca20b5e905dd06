"""A propagation's aggregator on one graph, as the kernels take it."""

import numpy as np

from graphops.embedding.expression import Propagation
from graphops.graph import Adjacency
from graphops.partition.stored import StoredGraph
from graphops.propagate.locality import renumbered
from graphops.propagate.operator import Operator


def graph_operator(propagation: Propagation, graph: StoredGraph) -> Operator:
    operator = operator_for(propagation, graph.adjacency(), graph.nodes)
    return renumbered(operator, graph.edges.reordered) if graph.edges.reordered else operator


def operator_for(propagation: Propagation, adjacency: Adjacency, nodes: int) -> Operator:
    """With a root matrix, the node's own term is left to the MLP."""
    reduce = propagation.aggregator.traits.reduce
    own, factor = np.zeros(nodes, np.float32), np.empty(nodes, np.float32)
    conjugate = None
    growth = 1.0
    for shard in adjacency:
        found, rows = propagation.aggregator.coefficients(shard), shard.nodes
        factor[rows] = found.factor
        if not propagation.has_root:
            own[rows] = found.own
        if found.conjugate is not None:
            conjugate = np.empty(nodes, np.float32) if conjugate is None else conjugate
            conjugate[rows] = found.conjugate
        total = shard.weight_sums() if reduce == "sum" else 1
        growth = max(growth, float((np.abs(own[rows]) + np.abs(factor[rows]) * total).max(initial=0)))
    return Operator(adjacency, own, factor, growth, reduce, conjugate)

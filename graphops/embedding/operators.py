"""Converting a propagation's aggregator and a graph to the `Operator` that the kernels apply."""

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
    """A picklable factory of the `Operator` for a propagation on a graph. Workers call it to load the operator."""

    propagation: Propagation
    graph: StoredGraph

    def __call__(self) -> Operator:
        return graph_operator(self.propagation, self.graph)

    def of_range(self, nodes: slice) -> Operator:
        """Return the operator's coefficients for one range of nodes, without its edges."""
        pieces = (replace(piece, start=piece.start - nodes.start) for piece in self.graph.adjacency().within(nodes))
        return _coefficients(self.propagation, pieces, nodes.stop - nodes.start)


def graph_operator(propagation: Propagation, graph: StoredGraph) -> Operator:
    """Return the operator on a stored graph, using its cache-friendly node order if it has one."""
    operator = operator_for(propagation, graph.adjacency(), graph.nodes)
    return renumbered(operator, graph.edges.reordered) if graph.edges.reordered else operator


def operator_for(propagation: Propagation, adjacency: Adjacency, nodes: int) -> Operator:
    """Return the operator on the given shards, in their own order of the nodes."""
    return replace(_coefficients(propagation, adjacency, nodes), adjacency=adjacency)


def _coefficients(propagation: Propagation, shards: Iterable[Shard], nodes: int) -> Operator:
    """Collect the aggregator's coefficients from the shards, and bound how much one layer can grow a value.

    If the MLP has a separate matrix for the node's own vector, `own` stays 0, since the MLP adds that term.
    """
    reduce = propagation.aggregator.traits.reduce
    own = np.zeros(nodes, np.float32)
    factor = np.empty(nodes, np.float32)
    conjugate = None
    growth = 1.0
    for shard in shards:
        coefficients = propagation.aggregator.coefficients(shard)
        rows = shard.nodes
        factor[rows] = coefficients.factor
        if not propagation.has_root:
            own[rows] = coefficients.own
        if propagation.relation.group is not None:  # Most nodes lack most types, and their inputs would be noise here.
            own[rows] *= shard.degrees > 0
        if coefficients.conjugate is not None:
            conjugate = np.empty(nodes, np.float32) if conjugate is None else conjugate
            conjugate[rows] = coefficients.conjugate
        total = shard.weight_sums() if reduce == "sum" else 1
        growth = max(growth, float((np.abs(own[rows]) + np.abs(factor[rows]) * total).max(initial=0)))
    return Operator((), own, factor, growth, reduce, conjugate)

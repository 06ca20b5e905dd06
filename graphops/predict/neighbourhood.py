"""Computes one-hop and two-hop means, and statistics of the neighbours' degrees, for every node of a stored graph.

A *relation* is the edges of all types, or of one group of types, in one direction. Each gets its own means.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Coefficients, inverse
from graphops.embedding.expression import Propagation
from graphops.embedding.layered import write_layers
from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import ColumnPass, RowPass
from graphops.embedding.source import Stored
from graphops.graph import ByNode, Rows, Shard
from graphops.matrix.arrays import Array, empty, is_on_host, namespace, to_device_of
from graphops.matrix.tiled import Matrix
from graphops.partition.relations import relation_graphs, relations_within
from graphops.partition.stored import StoredGraph
from graphops.predict.layout import DegreeStatistics, Hops
from graphops.propagate.layout import USUAL_COLUMNS, cut_if_needed
from graphops.runtime.units import Plan, side_by_side
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context

_ALWAYS_RETURNS = 0.999  # If a walk of two steps returns with this probability or more, the node has no second hop.


@dataclass(frozen=True)
class NeighbourMean(Aggregator):
    """The weighted mean over the neighbours. Unlike `walk`, it gives an isolated node 0, and never its own label."""

    def coefficients(self, shard: Shard) -> Coefficients:
        return Coefficients(0.0, inverse(shard.weight_sums()))


@dataclass(frozen=True)
class EdgeRelation:
    """The graph of one relation, with the `DegreeStatistics` of every node."""

    graph: StoredGraph
    degrees: Matrix


def relations_of(context: Context, limit: int) -> Plan[list[EdgeRelation]]:
    """Return all edges in each direction, and then each group of types in each direction, up to `limit` relations."""
    whole = context.graph
    graphs = yield from relation_graphs(
        context.workspace, whole, relations_within(whole, limit) if whole.edges.count else []
    )
    # In a directed graph the two directions of a relation are adjacent, so flipping the lowest bit gives the reverse.
    reversed_graphs = [graphs[number ^ 1] for number in range(len(graphs))] if whole.directed else graphs

    def relation(graph: StoredGraph, back: StoredGraph) -> Plan[EdgeRelation]:
        graph = yield from cut_if_needed(context.workspace, graph, [(USUAL_COLUMNS, "float32")])
        held_bytes = 12 * graph.held_nodes + 48 * graph.edges.count // graph.shards
        rows = RowPass(
            context, partial(_open_degrees, graph, back, graphs), len(DegreeStatistics._fields), 1, held_bytes
        )
        return EdgeRelation(
            graph, (yield from rows.stored_in(context.workspace.folder("degrees", graph, len(graphs)))).matrix
        )

    return (yield from side_by_side(map(relation, graphs, reversed_graphs)))


def as_sparse(edges: Shard, columns: int) -> Any:
    """Return a shard's edges as a SciPy CSR matrix with the given number of columns."""
    from scipy.sparse import csr_array

    weights = np.ones(len(edges.indices)) if edges.weights is None else edges.weights.astype(np.float64)
    return csr_array((weights, edges.indices, edges.indptr), shape=(edges.size, columns))


def neighbour_means(edges: Shard, rows: Array) -> Array:
    """Return the weighted mean of `rows` over each node's neighbours, or 0 for a node without edges."""
    inverse_sums = inverse(edges.weight_sums()).astype(np.float32)
    if is_on_host(rows):
        return as_sparse(edges, len(rows)).astype(np.float32) @ rows * inverse_sums[:, None]
    from torch.nn.functional import embedding_bag

    weights = np.repeat(inverse_sums, edges.degrees) * (1 if edges.weights is None else edges.weights)
    indices, offsets, weights = (
        to_device_of(each, rows) for each in (edges.indices.astype(int), edges.indptr, weights)
    )
    return embedding_bag(indices, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)


def degree_statistics(edges: Shard, log_degrees: ByNode, returning: np.ndarray) -> DegreeStatistics:
    """Summarise each node's degree and its neighbours' log degrees."""
    values = log_degrees[edges.indices].astype(np.float64)
    count = edges.degrees
    mean = edges.reduce_rows(np.add, values) / count.clip(1)
    deviation = np.sqrt((edges.reduce_rows(np.add, values**2) / count.clip(1) - mean**2).clip(0)).round(4)
    extremes = (edges.reduce_rows(extreme, values) for extreme in (np.minimum, np.maximum))
    return DegreeStatistics(*(each.astype(np.float32) for each in (count, returning, mean, deviation, *extremes)))


def _open_degrees(graph: StoredGraph, back: StoredGraph, every: Sequence[StoredGraph]) -> Callable[[slice], np.ndarray]:
    """Return a function that computes the degree statistics of a range of rows.

    `back` has the reversed edges. A neighbour's degree is summed over `every` relation.
    """
    forwards = graph.adjacency()
    backwards = back.adjacency()

    def log_degrees(shard: int) -> np.ndarray:
        total = sum(np.diff(each.adjacency().row_starts(shard)) for each in every)
        return np.log1p(total).astype(np.float32)

    log_degree_of = graph.by_node(f"log degrees in {len(every)} relations of {every[0].key}", log_degrees)
    inverse_sums = graph.by_node(f"shares in {graph.key}", lambda shard: inverse(forwards[shard].weight_sums()))

    def of_rows(rows: slice) -> np.ndarray:
        shard = int(np.searchsorted(graph.starts, rows.start, "right")) - 1
        shard_rows = np.arange(rows.start, rows.stop) - graph.starts[shard]
        edges = forwards[shard].take(shard_rows)
        forward_weights = as_sparse(edges, graph.nodes)
        round_trip_weights = (
            forward_weights.multiply(as_sparse(backwards[shard].take(shard_rows), graph.nodes))
            if graph.directed
            else forward_weights.power(2)
        )
        returning = Shard(0, round_trip_weights.indptr, round_trip_weights.indices).reduce_rows(
            np.add, round_trip_weights.data * inverse_sums[round_trip_weights.indices]
        )
        return np.column_stack(degree_statistics(edges, log_degree_of, returning * inverse_sums[rows]))

    return of_rows


@dataclass(frozen=True)
class NeighbourhoodMeans:
    """A matrix (`own`), and for each relation its means over one hop and over two hops."""

    own: Matrix | None
    relations: tuple[EdgeRelation, ...]
    means: tuple[tuple[Matrix, Matrix], ...]

    def open(self, device: str) -> Callable[..., list[Hops]]:
        """Return a reader of each relation's `Hops`, which removes a node's own value from its two-hop mean."""
        own = self.own.open(device=device) if self.own else None
        degrees = [relation.degrees.open(device=device) for relation in self.relations]
        means = [(near.open(device=device), two_hop.open(device=device)) for near, two_hop in self.means]

        def read(rows: Rows, columns: slice = slice(None)) -> list[Hops]:
            statistics = [DegreeStatistics(*reader.rows(rows).T) for reader in degrees]
            if own is None:
                return [Hops(each, *[empty((len(each.count), 0), "float32", device)] * 2) for each in statistics]
            own_values = own[rows, columns]
            hops = []
            for each, (near, two_hop) in zip(statistics, means, strict=True):
                returning = each.returning[:, None]
                # The share `returning` of the two-hop mean is the node's own value. It is subtracted, and the rest is
                # rescaled to a mean.
                far = namespace(returning).where(
                    returning < _ALWAYS_RETURNS,
                    (two_hop[rows, columns] - returning * own_values) / (1 - returning).clip(1e-3),
                    0,
                )
                hops.append(Hops(each, near[rows, columns], far))
            return hops

        return read


def spread(context: Context, rows: Stored | None, relations: Sequence[EdgeRelation]) -> Plan[NeighbourhoodMeans]:
    """Average a stored matrix over one hop and over two hops, in each relation."""

    def along(relation: EdgeRelation) -> Plan[tuple[Matrix, Matrix]]:
        assert rows
        operator = GraphOperator(Propagation(rows, NeighbourMean()), relation.graph)
        layers = ColumnPass(context, rows, {1: [ALL_ROWS], 2: [ALL_ROWS]}, operator)
        folder = context.workspace.folder("spread", rows, relation.graph)
        parts = yield from write_layers(layers, folder)
        return Matrix(f"1/{ALL_ROWS}", rows.matrix.shape, parts), Matrix(f"2/{ALL_ROWS}", rows.matrix.shape, parts)

    means = yield from side_by_side(map(along, relations if rows else ()))
    return NeighbourhoodMeans(rows.matrix if rows else None, tuple(relations), tuple(means))

"""Reading a stored graph at arbitrary nodes: degrees, common neighbours, and random neighbours and edges.

Shards are memory-mapped and visited one at a time, so a reader holds little more than the rows that it is asked for.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.graph import Shard, node_type
from graphops.hashing import shard_of
from graphops.partition.stored import StoredGraph
from graphops.partition.views import view
from graphops.runtime.units import Plan
from graphops.runtime.workspace import Workspace

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UNKNOWN = -1  # the number of a node that the graph lacks
MAX_NEIGHBOURS = 1000  # the most neighbours of a hub that are compared; a judgement
_ENTRIES_AT_ONCE = 1 << 21  # bounds the neighbours that are gathered for one block of pairs


def positions_by_group(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value of `groups`, which must be below 2¹⁵, with the positions at which it occurs."""
    order = np.argsort(groups.astype(np.int16), kind="stable")  # NumPy sorts 16-bit integers in linear time
    if len(order):
        for positions in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            yield int(groups[positions[0]]), positions


def node_numbers(graph: StoredGraph, keys: np.ndarray) -> np.ndarray:
    """Return the number of the node with each key, or `UNKNOWN`."""
    numbers = np.empty(len(keys), np.int64)
    for shard, positions in positions_by_group(shard_of(keys, graph.shards)):
        rows = pc.index_in(pa.array(keys[positions]), pa.array(graph.column("keys", shard))).fill_null(-1).to_numpy()
        numbers[positions] = np.where(rows < 0, UNKNOWN, graph.starts[shard] + rows.astype(np.int64))
    return numbers


def with_hubs_capped(workspace: Workspace, graph: StoredGraph) -> Plan[StoredGraph]:
    """Return the graph in which each node keeps only its first `MAX_NEIGHBOURS` neighbours."""
    if graph.size.max_degree <= MAX_NEIGHBOURS:
        return graph
    return (yield from view(workspace, graph, _first_neighbours, count=MAX_NEIGHBOURS))


def _first_neighbours(graph: StoredGraph, number: int, count: int, seed: int) -> Shard:
    shard = graph.adjacency()[number]
    return shard.keep(np.arange(len(shard.indices)) - np.repeat(shard.indptr[:-1], shard.degrees) < count)


class CommonNeighbours(NamedTuple):
    """For each pair, the number of neighbours that its ends share, and the sum of 1 / degree over them."""

    number: np.ndarray
    resource_allocation: np.ndarray


class Neighbourhoods:
    """A reader of a graph's incoming edges. An `UNKNOWN` node is read as one that has none."""

    def __init__(self, graph: StoredGraph) -> None:
        self.graph = graph
        self._shards = graph.adjacency()

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        degrees = np.zeros(len(nodes), np.int64)
        for shard, positions in self._by_shard(nodes):
            rows = nodes[positions] - shard.start
            degrees[positions] = shard.indptr[rows + 1] - shard.indptr[rows]
        return degrees

    def has_edges(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        is_edge = np.zeros(len(sources), bool)
        for shard, positions in self._by_shard(targets):
            is_edge[positions] = shard.has_edges(sources[positions], targets[positions])
        return is_edge

    def random_neighbours(self, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return a uniformly drawn neighbour of each node, or `UNKNOWN` if it has none."""
        degrees = self.degrees(nodes)
        places = (random.random(len(nodes)) * degrees).astype(np.int64)
        neighbours = np.full(len(nodes), UNKNOWN)
        for shard, positions in self._by_shard(np.where(degrees > 0, nodes, UNKNOWN)):
            neighbours[positions] = shard.indices[shard.indptr[nodes[positions] - shard.start] + places[positions]]
        return neighbours

    def edges_at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sources and targets of the edges at these positions among all edges, in the order of targets."""
        firsts = np.cumsum([0, *(self._shards.row_starts(number)[-1] for number in range(self.graph.shards))])
        sources = np.empty(len(places), np.int64)
        targets = np.empty(len(places), np.int64)
        for number, positions in positions_by_group(firsts.searchsorted(places, "right") - 1):
            shard = self._shards[number]
            edges = places[positions] - firsts[number]
            sources[positions] = shard.indices[edges]
            targets[positions] = shard.start + shard.indptr.searchsorted(edges, "right") - 1
        return sources, targets

    def common_neighbours(self, ends: np.ndarray, degrees: np.ndarray, capped: "Neighbourhoods") -> CommonNeighbours:
        """Compare the neighbours of each pair's `ends`, which are two rows like their `degrees`.

        `capped` reads this graph after `with_hubs_capped`. Nodes are numbered in the order of a hash, so a hub's first
        neighbours are a uniform sample of them, and all hubs sample the same range of hashes. Dividing by the share
        that was compared then estimates the whole sum.
        """
        first, second = ends
        with_edges = np.flatnonzero(degrees.all(axis=0))
        entries = np.cumsum(degrees[:, with_edges].clip(max=MAX_NEIGHBOURS).sum(axis=0))
        cuts = np.flatnonzero(np.diff(entries // _ENTRIES_AT_ONCE)) + 1
        sums = np.zeros((2, len(first)))
        for start, stop in pairwise([0, *cuts, len(with_edges)] if len(with_edges) else []):
            pairs = with_edges[start:stop]
            shared = capped.rows(first[pairs]).multiply(capped.rows(second[pairs]))
            counts = np.diff(shared.indptr)
            pair_of_entry = np.repeat(np.arange(len(pairs)), counts)
            sums[:, pairs] = counts, np.bincount(pair_of_entry, 1 / self.degrees(shared.indices), len(pairs))
        return CommonNeighbours(*sums * (degrees.max(axis=0) / MAX_NEIGHBOURS).clip(1))

    def rows(self, nodes: np.ndarray) -> "csr_array":
        """Return the adjacency matrix's rows of nodes that are known, in their order."""
        from scipy import sparse

        parts = []
        order = []
        for shard, positions in self._by_shard(nodes):
            indptr = shard.indptr.astype(node_type(len(shard.indices)))  # or SciPy would widen every index to match
            rows = sparse.csr_array(
                (np.empty(len(shard.indices), bool), shard.indices, indptr), (shard.size, self.graph.nodes)
            )
            parts.append(rows[nodes[positions] - shard.start])
            order.append(positions)
        gathered = parts[0]
        if len(parts) > 1:
            inverse = np.empty(len(nodes), np.int64)
            inverse[np.concatenate(order)] = np.arange(len(nodes))
            gathered = sparse.vstack(parts, format="csr")[inverse]
        gathered.data[:] = True
        return gathered

    def _by_shard(self, nodes: np.ndarray) -> Iterator[tuple[Shard, np.ndarray]]:
        """Yield each shard with the positions of the nodes that are in it."""
        for number, positions in positions_by_group(np.searchsorted(self.graph.starts, nodes, "right") - 1):
            if number >= 0:
                yield self._shards[number], positions

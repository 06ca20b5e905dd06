"""Samples of edges, and of the non-edges that serve as their negative examples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphops.graph import Adjacency
from graphops.hashing import generator
from graphops.partition.stored import StoredGraph
from graphops.partition.views import held_out
from graphops.sampling.base import Group, Sample
from graphops.sampling.draws import Draw, draw_edges

_ENUMERATE_NODES = 2048  # up to this many nodes, all pairs (about 2M) can be listed; a judgement
_DRAW_ROUNDS = 6  # the most rounds of rejection sampling; a judgement


@dataclass(frozen=True)
class Pairs(Sample):
    """A sample of edges and non-edges. Its group holds a `PairSample`, and the `degrees` of the edges' targets."""

    name = "pairs"
    reads_edges = True
    pairs: int

    def count(self, graph: StoredGraph) -> int:
        return self.pairs

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        return draw_edges(graph.adjacency()[shard], graph.by_node("keys"), self.pairs, seed, directed=graph.directed)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        # Non-edges are checked against the whole graph, so that a held-out edge is never a negative example.
        rows, sample = sample_pairs(graph.adjacency(), items, pool, self.pairs, seed).compact()
        return {self.name: Group(rows, vars(sample) | {"degrees": graph.degrees_of(items[:, 1])})}

    def expected_sizes(self, graph: StoredGraph) -> dict[str, int]:
        return {self.name: min(4 * self.pairs, graph.nodes)}


@dataclass(frozen=True)
class HeldOutPairs(Pairs):
    """A sample of the held-out edges, which are the latest ones or else a random `share`, and of non-edges."""

    name = "links"
    share: float

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        edges = graph.adjacency()[shard]
        keys = graph.by_node("keys")
        if graph.held_out_from is None:
            hidden = edges.keep(held_out(edges, keys, self.share, seed))
        else:
            hidden = edges.keep(graph.timed_shard(shard).times >= graph.held_out_from)
        return draw_edges(hidden, keys, self.pairs, seed, directed=graph.directed)


@dataclass(frozen=True)
class PairSample:
    """Edges and non-edges, each of shape (count, 2), and (node, neighbour, non-neighbour) triples."""

    edges: np.ndarray
    uniform: np.ndarray  # non-edges whose ends are drawn uniformly
    matched: np.ndarray  # non-edges whose ends are drawn in proportion to their degrees
    triples: np.ndarray

    @staticmethod
    def of(known: Mapping[str, np.ndarray]) -> "PairSample":
        """Rebuild the sample from the arrays that are stored with its group."""
        return PairSample(known["edges"], known["uniform"], known["matched"], known["triples"])

    def compact(self) -> tuple[np.ndarray, "PairSample"]:
        """Return the distinct nodes, and the sample with each node replaced by its position among them."""
        parts = vars(self)
        nodes = np.unique(np.concatenate([part.ravel() for part in parts.values()]))
        return nodes, PairSample(**{name: np.searchsorted(nodes, part) for name, part in parts.items()})


def sample_pairs(adjacency: Adjacency, edges: np.ndarray, pool: np.ndarray, count: int, seed: int) -> PairSample:
    """Sample non-edges as negative examples for `edges`. `pool` is a uniform sample of the nodes, or all of them.

    A pair that is linked in either direction is rejected. The search is bounded, so it may find no non-edge.
    """
    if not len(edges):
        return PairSample(edges, edges, edges, np.empty((0, 3), np.int64))
    random = generator(seed, "non-edges")
    uniform = np.empty((0, 2), np.int64)
    matched = np.empty((0, 2), np.int64)
    non_neighbours = np.full(len(edges), -1)
    for _ in range(_DRAW_ROUNDS):
        lacking = np.flatnonzero(non_neighbours < 0)
        if min(len(uniform), len(matched)) >= count and not len(lacking):
            break
        # Each round proposes uniform pairs, degree-matched pairs, and a non-neighbour for each edge that lacks one.
        trial_count = count + count // 8  # Some proposals will be rejected.
        trials = [
            random.choice(pool, (trial_count, 2)),
            np.stack([random.choice(edges[:, 0], trial_count), random.choice(edges[:, 1], trial_count)], 1),
            np.stack([edges[lacking, 1], random.choice(pool, len(lacking))], 1),
        ]
        is_non_edge = np.split(_are_non_edges(adjacency, np.concatenate(trials)), [trial_count, 2 * trial_count])
        uniform = np.concatenate([uniform, trials[0][is_non_edge[0]]])
        matched = np.concatenate([matched, trials[1][is_non_edge[1]]])
        non_neighbours[lacking[is_non_edge[2]]] = trials[2][is_non_edge[2], 1]
    if len(uniform) < count // 10 and len(pool) <= _ENUMERATE_NODES:  # a nearly complete graph
        every_pair = pool[np.stack(np.triu_indices(len(pool), 1), 1)]
        uniform = random.permutation(every_pair[_are_non_edges(adjacency, every_pair)])
    triples = np.column_stack([edges[:, ::-1], non_neighbours])[non_neighbours >= 0]
    return PairSample(edges, uniform[:count], matched[:count], triples)


def _are_non_edges(adjacency: Adjacency, pairs: np.ndarray) -> np.ndarray:
    """Mark the pairs of two different nodes that have no edge in either direction."""
    both_ways = np.concatenate([pairs, pairs[:, ::-1]])
    order = np.argsort(both_ways[:, 1])
    sources, targets = np.ascontiguousarray(both_ways[order].T)
    is_edge = np.zeros(len(both_ways), bool)
    for shard in adjacency:
        in_shard = slice(*np.searchsorted(targets, [shard.nodes.start, shard.nodes.stop]))
        is_edge[order[in_shard]] = shard.has_edges(sources[in_shard], targets[in_shard])
    return (pairs[:, 0] != pairs[:, 1]) & ~is_edge.reshape(2, -1).any(axis=0)

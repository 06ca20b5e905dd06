"""Edges, and the non-edges that they are set against."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphops.graph import Adjacency
from graphops.hashing import generator
from graphops.partition.stored import StoredGraph
from graphops.partition.views import held_out
from graphops.sampling.base import Group, Sample
from graphops.sampling.draws import Draw, draw_edges

_ENUMERATE_NODES = 2048
_DRAW_ROUNDS = 6


@dataclass(frozen=True)
class Pairs(Sample):
    """What is known of the group is a `PairSample`, and the `degrees` of its edges' targets."""

    name = "pairs"
    reads_edges = True
    pairs: int

    def count(self, graph: StoredGraph) -> int:
        return self.pairs

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        return draw_edges(graph.adjacency()[shard], graph.by_node("keys"), self.pairs, seed, directed=graph.directed)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        # Non-edges are checked against the whole graph, so that a held-out edge is never taken for one.
        rows, sample = sample_pairs(graph.adjacency(), items, pool, self.pairs, seed).compact()
        return {self.name: Group(rows, vars(sample) | {"degrees": graph.degrees_of(items[:, 1])})}

    def expected_sizes(self, graph: StoredGraph) -> dict[str, int]:
        return {self.name: min(4 * self.pairs, graph.nodes)}


@dataclass(frozen=True)
class HeldOutPairs(Pairs):
    name = "links"
    share: float

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        edges, keys = graph.adjacency()[shard], graph.by_node("keys")
        if graph.held_out_from is None:
            hidden = edges.keep(held_out(edges, keys, self.share, seed))
        else:
            hidden = edges.keep(graph.timed_shard(shard).times >= graph.held_out_from)
        return draw_edges(hidden, keys, self.pairs, seed, directed=graph.directed)


@dataclass(frozen=True)
class PairSample:
    """Node pairs, each of shape (count, 2), and (node, neighbour, non-neighbour) triples."""

    edges: np.ndarray
    uniform: np.ndarray
    matched: np.ndarray  # non-edges whose ends are drawn in proportion to their degrees
    triples: np.ndarray

    @staticmethod
    def of(known: Mapping[str, np.ndarray]) -> "PairSample":
        return PairSample(known["edges"], known["uniform"], known["matched"], known["triples"])

    def compact(self) -> tuple[np.ndarray, "PairSample"]:
        """The distinct nodes, and the sample with positions among them in place of node indices."""
        parts = vars(self)
        nodes = np.unique(np.concatenate([part.ravel() for part in parts.values()]))
        return nodes, PairSample(**{name: np.searchsorted(nodes, part) for name, part in parts.items()})


def sample_pairs(adjacency: Adjacency, edges: np.ndarray, pool: np.ndarray, count: int, seed: int) -> PairSample:
    """Non-edges to set against `edges`. `pool` is a uniform sample of nodes, or all of them.

    A pair that is linked in either direction is no non-edge. The search is bounded, so it may find none.
    """
    if not len(edges):
        return PairSample(edges, edges, edges, np.empty((0, 3), np.int64))
    random = generator(seed, "non-edges")
    uniform, matched, strangers = np.empty((0, 2), np.int64), np.empty((0, 2), np.int64), np.full(len(edges), -1)
    for _ in range(_DRAW_ROUNDS):
        lacking = np.flatnonzero(strangers < 0)
        if min(len(uniform), len(matched)) >= count and not len(lacking):
            break
        spare = count + count // 8
        trials = [
            random.choice(pool, (spare, 2)),
            np.stack([random.choice(edges[:, 0], spare), random.choice(edges[:, 1], spare)], 1),
            np.stack([edges[lacking, 1], random.choice(pool, len(lacking))], 1),
        ]
        free = np.split(_unlinked(adjacency, np.concatenate(trials)), [spare, 2 * spare])
        uniform, matched = np.concatenate([uniform, trials[0][free[0]]]), np.concatenate([matched, trials[1][free[1]]])
        strangers[lacking[free[2]]] = trials[2][free[2], 1]
    if len(uniform) < count // 10 and len(pool) <= _ENUMERATE_NODES:  # a nearly complete graph
        every_pair = pool[np.stack(np.triu_indices(len(pool), 1), 1)]
        uniform = random.permutation(every_pair[_unlinked(adjacency, every_pair)])
    triples = np.column_stack([edges[:, ::-1], strangers])[strangers >= 0]
    return PairSample(edges, uniform[:count], matched[:count], triples)


def _unlinked(adjacency: Adjacency, pairs: np.ndarray) -> np.ndarray:
    both_ways = np.concatenate([pairs, pairs[:, ::-1]])
    order = np.argsort(both_ways[:, 1])
    sources, targets = np.ascontiguousarray(both_ways[order].T)
    is_edge = np.zeros(len(both_ways), bool)
    for shard in adjacency:
        own = slice(*np.searchsorted(targets, [shard.nodes.start, shard.nodes.stop]))
        is_edge[order[own]] = shard.has_edges(sources[own], targets[own])
    return (pairs[:, 0] != pairs[:, 1]) & ~is_edge.reshape(2, -1).any(axis=0)

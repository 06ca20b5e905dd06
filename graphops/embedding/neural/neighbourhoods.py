"""Sampling edges and multi-hop neighbourhoods straight from the shards."""

from dataclasses import dataclass

import numpy as np

from graphops.graph import Adjacency

_EDGE_BUDGET = 200_000  # for one hop; the fan-out shrinks to keep deep models in bounded memory


@dataclass(frozen=True)
class Hop:
    """Sampled edges into `targets`. Positions refer to `sources`, which include the targets."""

    targets: np.ndarray
    sources: np.ndarray
    own_position: np.ndarray  # of each target
    edge_position: np.ndarray  # of each edge's source
    edge_target: np.ndarray  # a position in `targets`
    edge_weight: np.ndarray  # times degree ÷ edges sampled, so that sums are unbiased


class NeighbourSampler:
    def __init__(self, adjacency: Adjacency) -> None:
        self._adjacency = adjacency
        sizes = np.array([(shard.start, len(shard.indices)) for shard in adjacency])
        self._starts, self._edges_before = sizes[:, 0], np.concatenate([[0], np.cumsum(sizes[:, 1])])
        self.edge_count = int(self._edges_before[-1])

    def edges(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Uniform edges, shape (2, count)."""
        chosen = np.sort(random.integers(self.edge_count, size=count))
        homes = np.searchsorted(self._edges_before, chosen, "right") - 1
        found = []
        for home in np.unique(homes):
            shard, local = self._adjacency[home], chosen[homes == home] - self._edges_before[home]
            found.append([shard.indices[local], shard.start + np.searchsorted(shard.indptr, local, "right") - 1])
        return np.concatenate(found, axis=1)

    def hops(self, nodes: np.ndarray, depth: int, fanout: int, random: np.random.Generator) -> list[Hop]:
        """From the outermost hop in. `nodes` are distinct and ascend."""
        hops: list[Hop] = []
        for _ in range(depth):
            hops.insert(0, self._hop(nodes, min(fanout, max(1, _EDGE_BUDGET // len(nodes))), random))
            nodes = hops[0].sources
        return hops

    def _hop(self, targets: np.ndarray, fanout: int, random: np.random.Generator) -> Hop:
        """Takes every edge of a node that has at most `fanout`, and otherwise draws with replacement."""
        homes = np.searchsorted(self._starts, targets, "right") - 1
        sources, owners, weights = [], [], []
        for home in np.unique(homes):
            shard, mine = self._adjacency[home], np.flatnonzero(homes == home)
            first = shard.indptr[targets[mine] - shard.start]
            degrees = shard.indptr[targets[mine] - shard.start + 1] - first
            taken = np.minimum(degrees, fanout)
            owner = np.repeat(np.arange(len(mine)), taken)
            drawn = (random.random(len(owner)) * degrees[owner]).astype(np.int64)
            edges = first[owner] + np.where(
                degrees[owner] > fanout, drawn, np.arange(len(owner)) - (taken.cumsum() - taken)[owner]
            )
            sources.append(shard.indices[edges])
            owners.append(mine[owner])
            weights.append(degrees[owner] / taken[owner] * (1 if shard.weights is None else shard.weights[edges]))
        needed, positions = np.unique(np.concatenate([targets, *sources]), return_inverse=True)
        own, of_edges = np.split(positions, [len(targets)])
        return Hop(targets, needed, own, of_edges, np.concatenate(owners), np.concatenate(weights).astype(np.float32))

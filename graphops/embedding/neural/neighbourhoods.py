"""Sampling edges and multi-hop neighbourhoods directly from the graph's shards, for minibatch training."""

from dataclasses import dataclass

import numpy as np

from graphops.graph import Adjacency

# The fan-out shrinks so that one hop has about this many edges at most, which bounds the memory of deep models. The
# number is a judgement.
_EDGE_BUDGET = 200_000


@dataclass(frozen=True)
class Hop:
    """The sampled edges into `targets` for one layer. `sources` lists every node that it reads, targets included."""

    targets: np.ndarray
    sources: np.ndarray
    own_position: np.ndarray  # each target's position in `sources`
    edge_position: np.ndarray  # the position of each edge's source in `sources`
    edge_target: np.ndarray  # the position of each edge's target in `targets`
    edge_weight: np.ndarray  # multiplied by degree ÷ edges sampled, so that sums are unbiased


class NeighbourSampler:
    """Draws the edges and the neighbourhoods of minibatches, in the manner of GraphSAGE."""

    def __init__(self, adjacency: Adjacency) -> None:
        self._adjacency = adjacency
        sizes = np.array([(shard.start, len(shard.indices)) for shard in adjacency])
        self._starts = sizes[:, 0]
        self._edges_before = np.concatenate([[0], np.cumsum(sizes[:, 1])])
        self.edge_count = int(self._edges_before[-1])

    def edges(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Sample edges uniformly with replacement, and return their sources and targets, of shape (2, count)."""
        chosen = np.sort(random.integers(self.edge_count, size=count))
        shard_numbers = np.searchsorted(self._edges_before, chosen, "right") - 1
        sampled = []
        for number in np.unique(shard_numbers):
            shard = self._adjacency[number]
            local = chosen[shard_numbers == number] - self._edges_before[number]
            sampled.append([shard.indices[local], shard.start + np.searchsorted(shard.indptr, local, "right") - 1])
        return np.concatenate(sampled, axis=1)

    def hops(self, nodes: np.ndarray, depth: int, fanout: int, random: np.random.Generator) -> list[Hop]:
        """Sample `depth` hops around `nodes`, which must be distinct and ascending. The outermost hop comes first."""
        hops: list[Hop] = []
        for _ in range(depth):
            hops.insert(0, self._hop(nodes, min(fanout, max(1, _EDGE_BUDGET // len(nodes))), random))
            nodes = hops[0].sources
        return hops

    def _hop(self, targets: np.ndarray, fanout: int, random: np.random.Generator) -> Hop:
        """Sample one hop: all edges of a node that has at most `fanout`, and otherwise that many with replacement."""
        shard_numbers = np.searchsorted(self._starts, targets, "right") - 1
        sources = []
        owners = []
        weights = []
        for number in np.unique(shard_numbers):
            shard = self._adjacency[number]
            in_shard = np.flatnonzero(shard_numbers == number)
            first = shard.indptr[targets[in_shard] - shard.start]
            degrees = shard.indptr[targets[in_shard] - shard.start + 1] - first
            sample_sizes = np.minimum(degrees, fanout)
            # For each sampled edge, the position of its target among this shard's targets.
            owner = np.repeat(np.arange(len(in_shard)), sample_sizes)
            random_offsets = (random.random(len(owner)) * degrees[owner]).astype(np.int64)
            edges = first[owner] + np.where(
                degrees[owner] > fanout,
                random_offsets,
                np.arange(len(owner)) - (sample_sizes.cumsum() - sample_sizes)[owner],
            )
            sources.append(shard.indices[edges])
            owners.append(in_shard[owner])
            weights.append(
                degrees[owner] / sample_sizes[owner] * (1 if shard.weights is None else shard.weights[edges])
            )
        needed, positions = np.unique(np.concatenate([targets, *sources]), return_inverse=True)
        target_positions, source_positions = np.split(positions, [len(targets)])
        return Hop(
            targets,
            needed,
            target_positions,
            source_positions,
            np.concatenate(owners),
            np.concatenate(weights).astype(np.float32),
        )

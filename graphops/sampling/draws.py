"""Bottom-k sampling: each node or edge is hashed, and the sample is the k items with the smallest hashes.

The result is a uniform sample that does not depend on how the graph is sharded. Each shard is sampled on its own, and
the smallest hashes of those samples are the smallest of the whole graph.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphops.graph import TEST, TRAIN, ByNode, Shard
from graphops.hashing import edge_hash, node_hash, smallest, to_unit

SAMPLER = 1  # the version of the sampling; scores from different versions are not comparable
CALIBRATION_ROWS = 16384  # The size of the sample on which steps such as whitening are fitted. It is a judgement.


@dataclass(frozen=True)
class Draw:
    """Sampled items with their hashes. Keeping the smallest hashes of all shards' draws samples the whole graph."""

    hashes: np.ndarray
    items: np.ndarray

    def smallest(self, count: int) -> "Draw":
        """Return the `count` items with the smallest hashes, in ascending order of hash."""
        chosen = smallest(self.hashes, count)
        return Draw(self.hashes[chosen], self.items[chosen])

    @staticmethod
    def merge(draws: Iterable["Draw"], count: int) -> "Draw":
        """Return the `count` smallest items of all draws, pruning along the way to bound the memory."""
        remaining = iter(draws)
        held = [next(remaining)]
        for draw in remaining:
            held.append(draw)
            if sum(len(draw.hashes) for draw in held) > 2 * count:
                held = [Draw.join(held).smallest(count)]
        return Draw.join(held).smallest(count)

    @staticmethod
    def join(draws: list["Draw"]) -> "Draw":
        return Draw(np.concatenate([draw.hashes for draw in draws]), np.concatenate([draw.items for draw in draws]))


def draw_nodes(
    keys: np.ndarray, first: int, count: int, seed: int, purpose: str, eligible: np.ndarray | None = None
) -> Draw:
    """Sample up to `count` of the `eligible` nodes. The nodes with `keys` are numbered from `first`."""
    rows = np.arange(len(keys)) if eligible is None else np.flatnonzero(eligible)
    return Draw(node_hash(keys[rows], seed, purpose), first + rows).smallest(count)


def calibration_rows(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return the positions of the nodes that readouts and communities are fitted on, given the keys of all nodes."""
    return draw_nodes(keys, 0, CALIBRATION_ROWS, seed, "nodes").items


def draw_edges(shard: Shard, keys: ByNode, count: int, seed: int, *, directed: bool) -> Draw:
    """Sample up to `count` of a shard's edges as (source, target) pairs.

    An undirected edge is drawn at most once, in a random direction.
    """
    # Small pieces save memory, but if the keys are sharded, each piece's look-up would read all shards.
    pieces = shard.in_pieces() if isinstance(keys, np.ndarray) else [shard]
    draw = Draw(np.empty(0, np.uint64), np.empty((0, 2), np.int64))
    limit = np.iinfo(np.uint64).max  # An edge with a larger hash can no longer enter the sample.
    for piece in pieces:
        sources, targets = piece.ends_in(keys)
        hashes = edge_hash(sources, targets, seed, "edges", ordered=True)
        # An undirected edge is stored in both directions, and only one of them is eligible.
        edges = np.flatnonzero((hashes <= limit) & (directed or sources < targets))
        ends = np.stack([piece.indices[edges], piece.start + np.searchsorted(piece.indptr, edges, "right") - 1], 1)
        draw = Draw.join([draw, Draw(hashes[edges], ends)])
        if len(draw.hashes) > 2 * count:
            draw = draw.smallest(count)
            limit = draw.hashes[-1]
    draw = draw.smallest(count)
    pairs = draw.items
    if not directed:  # The hash's lowest bit chooses the direction.
        pairs = np.where(draw.hashes[:, None] & np.uint64(1), pairs[:, ::-1], pairs)
    return Draw(draw.hashes, pairs)


def default_split(keys: np.ndarray, seed: int) -> np.ndarray:
    """Assign a random 80% of the nodes to the training split, and the rest to the test split."""
    return np.where(to_unit(node_hash(keys, seed, "split")) < 0.8, TRAIN, TEST).astype(np.int8)

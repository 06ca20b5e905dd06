"""Drawing nodes and edges by hash, so that a draw is the same for all candidates and for any sharding."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphops.graph import TEST, TRAIN, ByNode, Shard
from graphops.hashing import edge_hash, node_hash, smallest, to_unit

SAMPLER = 1  # scores from different samplers are not comparable
CALIBRATION_ROWS = 16384


@dataclass(frozen=True)
class Draw:
    """The items with the smallest hashes, in order. Draws from shards merge into the draw from the whole graph."""

    hashes: np.ndarray
    items: np.ndarray

    def smallest(self, count: int) -> "Draw":
        chosen = smallest(self.hashes, count)
        return Draw(self.hashes[chosen], self.items[chosen])

    @staticmethod
    def merge(draws: Iterable["Draw"], count: int) -> "Draw":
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
    """From the nodes `first`, `first + 1`, … with these keys."""
    rows = np.arange(len(keys)) if eligible is None else np.flatnonzero(eligible)
    return Draw(node_hash(keys[rows], seed, purpose), first + rows).smallest(count)


def calibration_rows(keys: np.ndarray, seed: int) -> np.ndarray:
    """The rows that whitening and communities are fitted on."""
    return draw_nodes(keys, 0, CALIBRATION_ROWS, seed, "nodes").items


def draw_edges(shard: Shard, keys: ByNode, count: int, seed: int, *, directed: bool) -> Draw:
    """Items are (source, target). An undirected edge is drawn at most once, in a random direction."""
    pieces = shard.in_pieces() if isinstance(keys, np.ndarray) else [shard]  # else each look-up reads all shards
    draw, limit = Draw(np.empty(0, np.uint64), np.empty((0, 2), np.int64)), np.iinfo(np.uint64).max
    for piece in pieces:
        sources, targets = piece.ends_in(keys)
        hashes = edge_hash(sources, targets, seed, "edges", ordered=True)
        edges = np.flatnonzero((hashes <= limit) & (directed or sources < targets))
        ends = np.stack([piece.indices[edges], piece.start + np.searchsorted(piece.indptr, edges, "right") - 1], 1)
        draw = Draw.join([draw, Draw(hashes[edges], ends)])
        if len(draw.hashes) > 2 * count:
            draw = draw.smallest(count)
            limit = draw.hashes[-1]
    draw = draw.smallest(count)
    pairs = draw.items
    if not directed:
        pairs = np.where(draw.hashes[:, None] & np.uint64(1), pairs[:, ::-1], pairs)
    return Draw(draw.hashes, pairs)


def default_split(keys: np.ndarray, seed: int) -> np.ndarray:
    """80% of the nodes for training and the rest for testing."""
    return np.where(to_unit(node_hash(keys, seed, "split")) < 0.8, TRAIN, TEST).astype(np.int8)

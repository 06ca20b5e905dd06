"""Which nodes and pairs the metrics look at. Every choice is by hash, so it is the same for all candidates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphops.graph import TEST, TRAIN, Adjacency, Shard
from graphops.hashing import edge_hash, generator, node_hash, smallest, to_unit
from graphops.spec import Recoverability

SAMPLER = 1  # scores from different samplers are not comparable
CALIBRATION_ROWS = 16384
_ENUMERATE_NODES = 2048
_DRAW_ROUNDS = 6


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
                held = [Draw._join(held).smallest(count)]
        return Draw._join(held).smallest(count)

    @staticmethod
    def _join(draws: list["Draw"]) -> "Draw":
        return Draw(np.concatenate([draw.hashes for draw in draws]), np.concatenate([draw.items for draw in draws]))


def draw_nodes(nodes: np.ndarray, keys: np.ndarray, count: int, seed: int, purpose: str) -> Draw:
    return Draw(node_hash(keys[nodes], seed, purpose), nodes).smallest(count)


def calibration_rows(keys: np.ndarray, seed: int) -> np.ndarray:
    """The rows that whitening and communities are fitted on."""
    return draw_nodes(np.arange(len(keys)), keys, CALIBRATION_ROWS, seed, "nodes").items


def draw_edges(shard: Shard, keys: np.ndarray, count: int, seed: int, *, directed: bool) -> Draw:
    """Items are (source, target). An undirected edge is drawn at most once, in a random direction."""
    sources, targets = keys[shard.indices], np.repeat(keys[shard.nodes], shard.degrees)
    eligible = np.arange(len(sources)) if directed else np.flatnonzero(sources < targets)
    draw = Draw(edge_hash(sources[eligible], targets[eligible], seed, "edges", ordered=True), eligible).smallest(count)
    pairs = np.stack(
        [shard.indices[draw.items], shard.start + np.searchsorted(shard.indptr, draw.items, "right") - 1], 1
    )
    if not directed:
        pairs = np.where(draw.hashes[:, None] & np.uint64(1), pairs[:, ::-1], pairs)
    return Draw(draw.hashes, pairs)


def default_split(keys: np.ndarray, seed: int) -> np.ndarray:
    """80% of the nodes for training and the rest for testing."""
    return np.where(to_unit(node_hash(keys, seed, "split")) < 0.8, TRAIN, TEST).astype(np.int8)


def why_unscorable(labels: np.ndarray) -> str | None:
    """Given the labelled rows of a sample."""
    if len(labels) < 2:
        return "fewer than two nodes are labelled"
    return "all labelled nodes have the same label" if (labels == labels[0]).all() else None


def rows_for_batches(settings: Recoverability, labelled: int) -> int:
    if settings.batches == "all" or labelled <= settings.batch_size:
        return labelled
    return min(settings.batches, labelled // settings.batch_size) * settings.batch_size


def batch_positions(settings: Recoverability, rows: int) -> np.ndarray:
    """Equal batches over `rows` sampled nodes, shape (batches, m). A short last batch is filled from the first."""
    size = min(settings.batch_size, rows)
    return np.arange(-(-rows // size) * size).reshape(-1, size) % rows


@dataclass(frozen=True)
class PairSample:
    """Node pairs, each of shape (count, 2), and (node, neighbour, non-neighbour) triples."""

    edges: np.ndarray
    uniform: np.ndarray
    matched: np.ndarray  # non-edges whose ends are drawn in proportion to their degrees
    triples: np.ndarray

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
    first, second = pairs.T
    free = first != second
    for shard in adjacency:
        free &= ~(shard.has_edges(first, second) | shard.has_edges(second, first))
    return free

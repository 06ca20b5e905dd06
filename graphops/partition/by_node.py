"""Looking up per-node values in a graph whose nodes may be too many for one process."""

from collections.abc import Callable, Sequence

import numpy as np

from graphops.graph import Rows


class ShardedColumn:
    """A column with a value for each node. It is indexed like an array, but loads one shard at a time."""

    def __init__(self, starts: Sequence[int], of_shard: Callable[[int], np.ndarray]) -> None:
        self._starts = np.array(starts)
        self._of_shard = of_shard
        self._cached: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.take(rows)
        first, stop, _ = rows.indices(len(self))
        shards = range(self._shard_of(first), self._shard_of(max(stop - 1, first)) + 1)
        return np.concatenate(
            [self._load_shard(each)[max(first - self._starts[each], 0) : stop - self._starts[each]] for each in shards]
        )

    def take(self, nodes: np.ndarray) -> np.ndarray:
        node_shards = self._shards_of(nodes).astype(np.uint16)  # NumPy sorts 16-bit integers in linear time
        order = np.argsort(node_shards, kind="stable")
        counts = np.bincount(node_shards, minlength=1)
        first_values = self._load_shard(int(node_shards[order[0]]) if len(nodes) else 0)
        values = np.empty((len(nodes), *first_values.shape[1:]), first_values.dtype)
        ends = np.cumsum(counts)
        for shard in np.flatnonzero(counts).tolist():
            positions = order[ends[shard] - counts[shard] : ends[shard]]
            values[positions] = self._load_shard(shard)[nodes[positions] - self._starts[shard]]
        return values

    def _shards_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts[1:-1], nodes, "right")

    def _shard_of(self, node: int) -> int:
        return int(self._shards_of(np.array(node)))

    def _load_shard(self, number: int) -> np.ndarray:
        if self._cached is None or self._cached[0] != number:
            self._cached = number, self._of_shard(number)
        return self._cached[1]

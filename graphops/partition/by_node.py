"""A value for every node, of a graph whose nodes may be too many for one process."""

from collections.abc import Callable, Sequence

import numpy as np

from graphops.graph import Rows


class ShardedColumn:
    """Indexed as an array is, but it holds one shard's values at a time."""

    def __init__(self, starts: Sequence[int], of_shard: Callable[[int], np.ndarray]) -> None:
        self._starts, self._of_shard = np.array(starts), of_shard
        self._latest: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.take(rows)
        first, stop, _ = rows.indices(len(self))
        shards = range(self._home(first), self._home(max(stop - 1, first)) + 1)
        return np.concatenate(
            [self._shard(each)[max(first - self._starts[each], 0) : stop - self._starts[each]] for each in shards]
        )

    def take(self, nodes: np.ndarray) -> np.ndarray:
        homes = self._homes(nodes).astype(np.uint16)  # so narrow a type is sorted in linear time
        order, counts = np.argsort(homes, kind="stable"), np.bincount(homes, minlength=1)
        some = self._shard(int(homes[order[0]]) if len(nodes) else 0)
        values, ends = np.empty((len(nodes), *some.shape[1:]), some.dtype), np.cumsum(counts)
        for shard in np.flatnonzero(counts).tolist():
            places = order[ends[shard] - counts[shard] : ends[shard]]
            values[places] = self._shard(shard)[nodes[places] - self._starts[shard]]
        return values

    def _homes(self, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts[1:-1], nodes, "right")

    def _home(self, node: int) -> int:
        return int(self._homes(np.array(node)))

    def _shard(self, number: int) -> np.ndarray:
        if self._latest is None or self._latest[0] != number:
            self._latest = number, self._of_shard(number)
        return self._latest[1]

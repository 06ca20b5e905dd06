"""Per-process caches, so that a value is loaded once by each worker rather than once by each unit."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_MAX_ARRAYS = 3  # a judgement: each has a value for every node, so only a few are kept
_caches: list["LruCache"] = []


class LruCache:
    """A thread-safe LRU cache, which `forget` empties."""

    def __init__(self) -> None:
        self._values: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.RLock()
        _caches.append(self)

    def get(self, key: Hashable, load: Callable[[], T], size: int, capacity: Callable[[], int]) -> T:
        """Return the cached value for `key`, calling `load` on a miss.

        `size` and `capacity()` are in any one unit, such as bytes. A value larger than the capacity is not kept.
        """
        with self._lock:
            if key in self._values:
                self._values[key] = self._values.pop(key)  # This moves it to the end, as the most recently used.
                return self._values[key][0]
            room = capacity() - size
            while self._values and sum(each for _, each in self._values.values()) > room:
                del self._values[next(iter(self._values))]
            value = load()
            if room >= 0:
                self._values[key] = value, size
            return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()


_arrays = LruCache()


def remembered(key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
    """Cache an array that takes a pass over all nodes to build, and return it read-only."""
    values = _arrays.get(key, load, 1, lambda: _MAX_ARRAYS)
    values.flags.writeable = False
    return values


def forget() -> None:
    """Empty every `LruCache` in this process."""
    for shelf in _caches:
        shelf.clear()

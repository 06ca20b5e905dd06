"""Arrays with a value for every node, loaded once by each process rather than once by each unit."""

import threading
from collections.abc import Callable, Hashable

import numpy as np

_MOST_ARRAYS = 3
_arrays: dict[Hashable, np.ndarray] = {}
_lock = threading.RLock()


def remembered(key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
    """Read-only."""
    with _lock:
        if key not in _arrays:
            while len(_arrays) >= _MOST_ARRAYS:
                del _arrays[next(iter(_arrays))]
            _arrays[key] = load()
            _arrays[key].flags.writeable = False
        return _arrays[key]


def forget() -> None:
    with _lock:
        _arrays.clear()

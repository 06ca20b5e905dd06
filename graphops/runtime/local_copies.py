"""A disk cache of remote bundle sections.

Each copy is a memory-mapped temporary file that is already unlinked, so it disappears however the process ends.
"""

import random
import tempfile
import threading
from collections.abc import Callable, Hashable

import pyarrow as pa

_MAX_COPIES = 30_000  # under half of the 65,530 memory mappings that Linux allows a process by default


class _LocalCopies:
    def __init__(self) -> None:
        self.limit = 8 << 30  # in bytes; the executor replaces it with resources.cache
        self.held: dict[Hashable, pa.Buffer] = {}
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, fetch: Callable[[], pa.Buffer]) -> pa.Buffer:
        """Return the cached copy for `key`, calling `fetch` on a miss. Data over the limit is returned uncached."""
        if (copy := self.held.get(key)) is not None:
            return copy
        data = fetch()
        if len(data) > self.limit:
            return data
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
                copy = mapped.read_buffer()
        with self._lock:
            if key not in self.held:
                self._make_room(len(copy))
                self.held[key] = copy
                self._size += len(copy)
        return copy

    def _make_room(self, size: int) -> None:
        """Evict random copies until `size` more bytes fit. Layers read shards in a cycle, so LRU would always miss."""
        while self._size + size > self.limit or len(self.held) >= _MAX_COPIES:
            self._size -= len(self.held.pop(random.choice(list(self.held))))


local_copies = _LocalCopies()

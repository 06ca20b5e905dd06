"""Disk caches of what a process has downloaded from an object store.

Each copy is a memory-mapped temporary file that is already unlinked, so it disappears however the process ends.
"""

import io
import random
import tempfile
import threading
from collections.abc import Callable, Hashable
from functools import partial

import pyarrow as pa

# The share of the limit that goes to ranges which may never be read again, and the smallest range that is worth a
# file. Both are judgements.
_RANGES_SHARE = 16
_LEAST_RANGE_BYTES = 16 << 10


class _LocalCopies:
    def __init__(self, most_copies: int) -> None:
        self.limit = 0  # in bytes
        self.held: dict[Hashable, pa.Buffer] = {}
        self._most_copies = most_copies
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, fetch: Callable[[], pa.Buffer]) -> pa.Buffer:
        """Return the cached copy for `key`, calling `fetch` on a miss. Data over the limit is returned uncached."""
        if (copy := self.held.get(key)) is not None:
            return copy
        data = fetch()
        if not 0 < len(data) <= self.limit:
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
        while self._size + size > self.limit or len(self.held) >= self._most_copies:
            self._size -= len(self.held.pop(random.choice(list(self.held))))


# Together, these take about half of the 65,530 memory mappings that Linux allows a process by default.
local_copies = _LocalCopies(30_000)  # of a graph's shards, which every layer reads again
_ranges = _LocalCopies(3000)  # of the users' tables and of shuffled rows, which several steps read


def limit_local_copies(total: int) -> None:
    """Set the bytes that this process may keep on its disk."""
    _ranges.limit = total // _RANGES_SHARE
    local_copies.limit = total - _ranges.limit


limit_local_copies(8 << 30)  # until an executor replaces it with resources.cache


def cached_range(identity: Hashable, at: int, size: int, fetch: Callable[[], pa.Buffer]) -> pa.Buffer:
    """Return a range of a remote file, calling `fetch` unless it is cached. `identity` changes with the content."""
    return fetch() if size < _LEAST_RANGE_BYTES else _ranges.get((identity, at, size), fetch)


class CachedFile(io.RawIOBase):
    """An open remote file whose reads go through `cached_range`. Arrow reads a Parquet column in the same ranges."""

    def __init__(self, source: pa.NativeFile, identity: Hashable) -> None:
        self._source = source
        self._identity = identity

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._source.seek(offset, whence)

    def tell(self) -> int:
        return self._source.tell()

    def read(self, size: int = -1) -> pa.Buffer:
        at = self.tell()
        size = self._source.size() - at if size < 0 else size
        data = cached_range(self._identity, at, size, partial(self._source.read_buffer, size))
        self.seek(at + len(data))
        return data

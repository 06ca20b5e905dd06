"""The file format in which units, the idempotent tasks of a job, store their results.

A bundle is a sequence of named sections, each a NumPy array or an Arrow table, followed by a JSON index. Every section
has its own checksum, so a reader verifies only what it reads. A bundle may also hold *cells*: numbered byte strings
with a compact offset table, for data that is cut into thousands of small parts.

A unit's *receipt* is the small file beside its bundle which records that it finished. A *tile* is a section that holds
one block of a larger matrix.
"""

import contextlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import xxhash

from graphops.errors import GraphopsError
from graphops.io.local_copies import cached_range, local_copies
from graphops.io.location import IN_MEMORY, Location

_ALIGNMENT = 64  # sections start on a cache line, so that memory-mapped arrays are aligned
# Local files are read and hashed in chunks of this size, because a chunk that is still in the CPU cache is hashed five
# times as fast.
_HASH_CHUNK_BYTES = 1 << 19
_LARGE_CELLS_BYTES = 1 << 18  # From this size on, cells are memory-mapped or cached. It is a judgement.
_SMALL_ARRAY_BYTES = 1 << 20  # A larger remote array is usually read once, so it is not cached. It is a judgement.
_SMALL_BUNDLE_BYTES = 1 << 19  # A remote bundle up to this size is downloaded whole. It is a judgement.
_CELL_ENTRY = np.dtype([("at", "<u8"), ("size", "<u8"), ("checksum", "<u8")])  # one row of the cells' offset table


class CorruptUnit(GraphopsError):
    """A unit's stored data no longer matches its receipt, so the unit must be redone."""

    def __init__(self, receipt: Location) -> None:
        super().__init__(receipt)
        self.receipt = receipt

    def __str__(self) -> str:
        return f"the data behind {self.receipt} is missing or damaged"


class Tile(TypedDict):
    """The position of a section within a matrix. The true values are the stored ones · 2^exponent."""

    matrix: str
    row: int
    column: int
    exponent: int
    device: NotRequired[str]  # set only for a tile that stays in GPU memory


class Section(TypedDict):
    """One entry of a bundle's index. Arrays have a `dtype` and a `shape`, and tables have neither."""

    at: int  # the byte offset in the file
    size: int
    checksum: str
    dtype: NotRequired[str]
    shape: NotRequired[tuple[int, ...]]
    tile: NotRequired[Tile]


@dataclass(frozen=True)
class BundleRef:
    """A small handle to a finished bundle, which is passed between processes in place of the data."""

    receipt: Location
    name: str = ""  # the name of the data file, which is in the same folder as the receipt
    size: int = 0
    index_at: int = 0  # the byte offset of the index
    checksum: str = ""  # the checksum of the index
    # The index and the values of a bundle that is kept in memory and has no file.
    held: tuple[dict[str, Section], Mapping[str, Any]] | None = field(default=None, compare=False, repr=False)

    @property
    def location(self) -> Location:
        return self.receipt.parent / self.name


class BundleWriter:
    """Writes the sections of one bundle.

    The file name is unique to the attempt, so a retry cannot collide with an earlier attempt that is still running. If
    the receipt's location is under `IN_MEMORY`, the values are kept in memory and no file is written.
    """

    def __init__(self, receipt: Location) -> None:
        self._receipt = receipt
        self.attempt = uuid.uuid4().hex[:12]
        self._location = receipt.parent / f"{receipt.name.removesuffix('.json')}.{self.attempt}.bundle"
        self._sink: pa.NativeFile | None = None
        self.saves_disk = False  # whether tables are compressed on a local disk too
        self._size = 0
        self._index: dict[str, Section] = {}
        self._in_memory: dict[str, Any] | None = {} if receipt.root == IN_MEMORY.root else None

    @property
    def is_in_memory(self) -> bool:
        return self._in_memory is not None

    def encode(self, table: pa.Table) -> pa.Buffer:
        """Serialise a table as an Arrow IPC stream. For an object store it is compressed, which saves transfers."""
        is_compressed = not (self._location.is_local or self.is_in_memory)
        codec = "zstd" if is_compressed else "lz4" if self.saves_disk else None
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, table.schema, options=options) as stream:
            stream.write_table(table)
        return buffer.getvalue()

    def add(self, name: str, value: np.ndarray | pa.Table, tile: Tile | None = None, *, lasting: bool = False) -> None:
        """Add an array or a table as a named section. A bundle in memory also accepts tensors.

        Pass `lasting=True` if the caller will never modify the value, so that a bundle in memory need not copy it.
        """
        section = self._index[name] = Section(at=0, size=0, checksum="")
        if tile:
            section["tile"] = tile
        if isinstance(value, np.ndarray):
            section["dtype"] = value.dtype.str
        if not isinstance(value, pa.Table):
            section["shape"] = tuple(value.shape)
        if self._in_memory is not None:
            self._in_memory[name] = value.copy() if isinstance(value, np.ndarray) and not lasting else value
            return
        data = self.encode(value) if isinstance(value, pa.Table) else _raw_bytes(value)
        self._append(bytes(-self._size % _ALIGNMENT))
        section.update({"at": self._size, "size": len(data), "checksum": xxhash.xxh3_64_hexdigest(data)})
        self._append(data)

    def add_cells(self, cells: Iterable[bytes | pa.Buffer]) -> int:
        """Add numbered cells, and return the offset of their table, which `Bundle.cells` needs to read them."""
        if self._in_memory is not None:
            at = len(self._in_memory)
            self._in_memory[f"cells@{at}"] = list(cells)
            return at
        entries = []
        for number, cell in enumerate(cells):
            entries.append((self._size, len(cell), xxhash.xxh3_64_intdigest(cell, number)))
            self._append(cell)
        at = self._size
        self._append(np.array(entries, _CELL_ENTRY).tobytes())
        return at

    def close(self) -> BundleRef:
        """Write the index, and return the handle with which the bundle is read."""
        if self._in_memory is not None:
            return BundleRef(self._receipt, held=(self._index, self._in_memory))
        index = json.dumps(self._index).encode()
        index_at = self._size
        if self._sink is not None:
            self._append(index)
            self._sink.close()
        return BundleRef(self._receipt, self._location.name, self._size, index_at, xxhash.xxh3_64_hexdigest(index))

    def discard(self) -> None:
        """Delete everything that was added, leaving the writer ready to start again."""
        if self._sink is not None:
            with contextlib.suppress(OSError):
                self._sink.close()
            with contextlib.suppress(OSError):
                self._location.delete()
        self._sink = None
        self._size = 0
        self._index = {}
        if self._in_memory:
            self._in_memory.clear()

    def _append(self, data: bytes | pa.Buffer) -> None:
        if self._sink is None:
            self._sink = self._location.create()
        self._sink.write(data)
        self._size += len(data)


def _raw_bytes(values: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.ascontiguousarray(values).reshape(-1).view(np.uint8))


@lru_cache(maxsize=1024)
def _remote_file(ref: BundleRef) -> pa.NativeFile:
    """Open a remote bundle. The handle is cached, since opening costs a request and bundles never change."""
    return ref.location.open()


def _read(ref: BundleRef, at: int, size: int) -> pa.Buffer:
    """Read a byte range. A local file stays memory-mapped while the buffer lives, but holds no file descriptor."""
    with _open_bundle(ref, pa.memory_map) as file:
        return _read_range(file, ref, at, size)


def _read_cached(ref: BundleRef, at: int, size: int) -> pa.Buffer:
    """Read a range that several steps may want, such as a table or a model. A remote one is cached."""
    if ref.location.is_local:
        return _read(ref, at, size)
    if ref.size <= _SMALL_BUNDLE_BYTES:  # A model has a hundred small arrays, and each read is a request.
        return cached_range(ref, 0, ref.size, partial(_read, ref, 0, ref.size)).slice(at, size)
    return cached_range(ref, at, size, partial(_read, ref, at, size))


def _read_range(file: pa.NativeFile, ref: BundleRef, at: int, size: int) -> pa.Buffer:
    if not 0 <= size <= ref.size - at:
        raise CorruptUnit(ref.receipt)
    return file.get_stream(at, size).read_buffer(size) if size else pa.py_buffer(b"")


@contextlib.contextmanager
def _open_bundle(ref: BundleRef, open_local: Callable[[str], pa.NativeFile]) -> Iterator[pa.NativeFile]:
    """Open a bundle's file, raising `CorruptUnit` if it is missing or has the wrong size."""
    location = ref.location
    try:
        with open_local(location.path) if location.is_local else contextlib.nullcontext(_remote_file(ref)) as file:
            if file.size() != ref.size:
                raise CorruptUnit(ref.receipt)
            yield file
    except FileNotFoundError:
        raise CorruptUnit(ref.receipt) from None
    except OSError:
        if ref.location.info().size != ref.size:  # the file was deleted or truncated after it was opened
            raise CorruptUnit(ref.receipt) from None
        raise


def _verify(ref: BundleRef, data: pa.Buffer, checksum: str) -> pa.Buffer:
    if xxhash.xxh3_64_hexdigest(data) != checksum:
        raise CorruptUnit(ref.receipt)
    return data


@lru_cache(maxsize=1024)
def _index(ref: BundleRef) -> dict[str, Section]:
    return json.loads(bytes(_verify(ref, _read(ref, ref.index_at, ref.size - ref.index_at), ref.checksum)))


class Bundle:
    """Reads and verifies the sections of a bundle.

    Local files are memory-mapped. With `cache=True`, remote sections are copied to local disk once and mapped from
    there. Missing or damaged data raises `CorruptUnit`.
    """

    def __init__(self, ref: BundleRef, *, cache: bool = False) -> None:
        self._ref = ref
        self._cache = cache
        self._verified: set[int] = set()  # the offsets of the local sections whose checksums have been verified

    @cached_property
    def index(self) -> dict[str, Section]:
        ref = self._ref
        if ref.held:
            return ref.held[0]
        return _index(ref) if ref.size else {}

    def array(self, name: str, *, cache: bool = False) -> np.ndarray:
        """Return a section as an array, which the caller must not modify."""
        if self._ref.held:
            return self._ref.held[1][name]
        entry = self.index[name]
        return np.frombuffer(self._section(entry, cache=cache), entry["dtype"]).reshape(entry["shape"])

    def read_into(self, name: str, values: np.ndarray) -> None:
        """Copy a section into the contiguous array `values`. The bundle must be in a file, not in memory."""
        ref = self._ref
        entry = self.index[name]
        data = values.reshape(-1).view(np.uint8)
        assert len(data) == entry["size"]
        checksum = xxhash.xxh3_64()
        step = _HASH_CHUNK_BYTES if ref.location.is_local else len(data)
        with _open_bundle(ref, pa.OSFile) as file:
            stream = file.get_stream(entry["at"], len(data))
            for first in range(0, len(data), step):
                stream.readinto(chunk := data[first : first + step])
                checksum.update(chunk.data)
        if checksum.hexdigest() != entry["checksum"]:
            raise CorruptUnit(ref.receipt)

    def read_ahead(self) -> None:
        """Ask the operating system to load a local bundle into the page cache in the background."""
        if not self._ref.held and self._ref.location.is_local and hasattr(os, "posix_fadvise"):
            with contextlib.suppress(OSError), open(self._ref.location.path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the arrays whose names start with `prefix`, keyed by the rest of the name."""
        return {name.removeprefix(prefix): self.array(name) for name in self.index if name.startswith(prefix)}

    def optional(self, name: str) -> np.ndarray | None:
        """Return a section as an array, or None if the bundle does not have it."""
        return self.array(name) if name in self.index else None

    def table(self, name: str) -> pa.Table:
        if self._ref.held:
            return self._ref.held[1][name]
        return pa.ipc.open_stream(self._section(self.index[name], cache=False)).read_all()

    def cells(self, at: int, wanted: slice) -> list[pa.Buffer]:
        """Read a consecutive range of cells, in two reads. `at` is the offset that `add_cells` returned."""
        ref = self._ref
        entry_bytes = _CELL_ENTRY.itemsize
        if ref.held:
            return ref.held[1][f"cells@{at}"][wanted]
        with _open_bundle(ref, pa.OSFile) as file:
            table = _read_range(file, ref, at + wanted.start * entry_bytes, (wanted.stop - wanted.start) * entry_bytes)
            entries = np.frombuffer(table, _CELL_ENTRY).tolist()
            first = entries[0][0]
            total = sum(size for _, size, _ in entries)
            # Memory-mapping saves a copy, but would read far more than one small cell.
            is_large = total >= _LARGE_CELLS_BYTES
            data = _read_cached(ref, first, total) if is_large else _read_range(file, ref, first, total)
        cells = []
        start = 0
        for number, (_, size, checksum) in enumerate(entries, wanted.start):
            cells.append(data.slice(start, size))
            start += size
            if xxhash.xxh3_64_intdigest(cells[-1], number) != checksum:
                raise CorruptUnit(ref.receipt)
        return cells

    def _section(self, entry: Section, *, cache: bool) -> pa.Buffer:
        """Return a section's verified bytes.

        A remote section is copied to local disk if the caller asks for a cache. Otherwise, tables and small arrays go
        through the cache of recent downloads. A local section is verified only the first time that it is read.
        """
        ref = self._ref
        at = entry["at"]
        is_large_array = "dtype" in entry and entry["size"] > _SMALL_ARRAY_BYTES
        read = _read if is_large_array or cache or self._cache else _read_cached

        def fetch() -> pa.Buffer:
            return _verify(ref, read(ref, at, entry["size"]), entry["checksum"])

        if not entry["size"]:
            return pa.py_buffer(b"")
        if not ref.location.is_local:
            return local_copies.get((ref, at), fetch) if cache or self._cache else fetch()
        data = _read(ref, at, entry["size"]) if at in self._verified else fetch()
        self._verified.add(at)
        return data

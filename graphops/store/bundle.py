"""Bundles: files of named sections, each with a checksum, so that a reader verifies just what it reads."""

import contextlib
import json
import mmap
import random
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import xxhash

from graphops.errors import CorruptUnit
from graphops.store.location import IN_MEMORY, Location

_ALIGNMENT = 64


class Tile(TypedDict):
    """Where a section lies in a matrix. The true values are the stored ones · 2^exponent."""

    matrix: str
    row: int
    column: int
    exponent: int


class Section(TypedDict):
    at: int
    size: int
    checksum: str
    dtype: NotRequired[str]
    shape: NotRequired[tuple[int, ...]]
    tile: NotRequired[Tile]


@dataclass(frozen=True)
class BundleRef:
    receipt: Location
    name: str = ""
    size: int = 0
    index_at: int = 0
    checksum: str = ""  # of the index
    held: tuple[dict[str, Section], Mapping[str, Any]] | None = field(default=None, compare=False, repr=False)

    @property
    def location(self) -> Location:
        return self.receipt.parent / self.name


class BundleWriter:
    """Writes under a name that is unique to the attempt. A bundle whose receipt is `IN_MEMORY` holds its values."""

    def __init__(self, receipt: Location) -> None:
        self._receipt = receipt
        self.attempt = uuid.uuid4().hex[:12]
        self._location = receipt.parent / f"{receipt.name.removesuffix('.json')}.{self.attempt}.bundle"
        self._sink: pa.NativeFile | None = None
        self._size = 0
        self._index: dict[str, Section] = {}
        self._held: dict[str, Any] | None = {} if receipt.root == IN_MEMORY.root else None

    def add(self, name: str, value: np.ndarray | pa.Table, tile: Tile | None = None, *, lasting: bool = False) -> None:
        """A `lasting` value is never overwritten, so a bundle in memory need not copy it."""
        section = self._index[name] = Section(at=0, size=0, checksum="")
        if tile:
            section["tile"] = tile
        if isinstance(value, np.ndarray):
            section["dtype"] = value.dtype.str
            section["shape"] = value.shape
        if self._held is not None:
            self._held[name] = value.copy() if isinstance(value, np.ndarray) and not lasting else value
            return
        data = _as_buffer(value)
        self._append(bytes(-self._size % _ALIGNMENT))
        section.update({"at": self._size, "size": len(data), "checksum": xxhash.xxh3_64_hexdigest(data)})
        self._append(data)

    def close(self) -> BundleRef:
        if self._held is not None:
            return BundleRef(self._receipt, held=(self._index, self._held))
        index = json.dumps(self._index).encode()
        index_at = self._size
        if self._sink is not None:
            self._append(index)
            self._sink.close()
        return BundleRef(self._receipt, self._location.name, self._size, index_at, xxhash.xxh3_64_hexdigest(index))

    def discard(self) -> None:
        """Drops what was added. The writer can start again."""
        if self._sink is not None:
            with contextlib.suppress(OSError):
                self._sink.close()
            with contextlib.suppress(OSError):
                self._location.delete()
        self._sink, self._size, self._index = None, 0, {}
        if self._held:
            self._held.clear()

    def _append(self, data: bytes | pa.Buffer) -> None:
        if self._sink is None:
            self._sink = self._location.create()
        self._sink.write(data)
        self._size += len(data)


def _as_buffer(value: np.ndarray | pa.Table) -> pa.Buffer:
    if isinstance(value, np.ndarray):
        return pa.py_buffer(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, value.schema) as stream:
        stream.write_table(value)
    return buffer.getvalue()


class _LocalCopies:
    """Remote sections mapped from unlinked temporary files, which vanish with the process however it ends."""

    def __init__(self) -> None:
        self.limit = 8 << 30
        self.held: dict[tuple[str, int], mmap.mmap] = {}

    def get(self, key: tuple[str, int], fetch: Callable[[], pa.Buffer]) -> Any:
        if key in self.held:
            return self.held[key]
        data = fetch()
        if not 0 < len(data) <= self.limit:
            return data
        while sum(map(len, self.held.values())) + len(data) > self.limit:
            del self.held[random.choice(list(self.held))]  # layers sweep in a cycle, which defeats LRU
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            self.held[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self.held[key]


local_copies = _LocalCopies()


class Bundle:
    """Reads sections. Local ones are memory-mapped; with `cache`, remote ones are too."""

    def __init__(self, ref: BundleRef, *, cache: bool = False) -> None:
        self._ref, self._cache = ref, cache and not ref.location.is_local
        self._verified: set[int] = set()

    @cached_property
    def index(self) -> dict[str, Section]:
        ref = self._ref
        if ref.held:
            return ref.held[0]
        return json.loads(bytes(self._read(ref.index_at, ref.size - ref.index_at, ref.checksum))) if ref.size else {}

    def array(self, name: str) -> np.ndarray:
        """Read-only."""
        if self._ref.held:
            return self._ref.held[1][name]
        entry = self.index[name]
        return np.frombuffer(self._section(entry), entry["dtype"]).reshape(entry["shape"])

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): self.array(name) for name in self.index if name.startswith(prefix)}

    def optional(self, name: str) -> np.ndarray | None:
        return self.array(name) if name in self.index else None

    def table(self, name: str) -> pa.Table:
        if self._ref.held:
            return self._ref.held[1][name]
        return pa.ipc.open_stream(pa.py_buffer(self._section(self.index[name]))).read_all()

    def _section(self, entry: Section) -> Any:
        def fetch() -> Any:
            return self._read(entry["at"], entry["size"], entry["checksum"])

        if not entry["size"]:
            return b""
        return local_copies.get((str(self._ref.location), entry["at"]), fetch) if self._cache else fetch()

    def _read(self, at: int, size: int, checksum: str) -> Any:
        location, damaged = self._ref.location, CorruptUnit(self._ref.receipt)
        try:
            if location.is_local:
                skip = at % mmap.ALLOCATIONGRANULARITY
                with open(location.path, "rb") as file:
                    data = memoryview(mmap.mmap(file.fileno(), skip + size, offset=at - skip, access=mmap.ACCESS_READ))
                data = data[skip:]
            else:
                system, path = location.resolve()
                with system.open_input_file(path) as source:
                    if source.size() != self._ref.size:
                        raise damaged
                    data = source.read_at(size, at)
        except (FileNotFoundError, ValueError):  # mmap raises ValueError past the end of a truncated file
            raise damaged from None
        if at not in self._verified and xxhash.xxh3_64_hexdigest(data) != checksum:
            raise damaged
        if location.is_local:
            self._verified.add(at)
        return data

"""Units of work and what they store.

A unit writes one bundle, a file of named sections, under a name unique to the attempt, and then a receipt. A file
proves nothing without its receipt. The receipt holds the checksum of the bundle's index and the index holds one
for each section, so a reader verifies just what it reads.
"""

import contextlib
import json
import mmap
import random
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from graphops import __version__
from graphops.errors import CorruptUnit
from graphops.hashing import digest
from graphops.io.location import Location

# Part of every stage's name. Raise it when stored data or an algorithm changes, and old scratch data is ignored.
SCRATCH_VERSION = 1
_ALIGNMENT = 64

T = TypeVar("T")


def stage_folder(scratch: Location, kind: str, *inputs: Any) -> Location:
    return scratch / f"{kind}-{digest(__version__, SCRATCH_VERSION, *inputs)}"


def write_checked(location: Location, content: dict[str, Any]) -> dict[str, Any]:
    """Returns the content as a later read gives it."""
    content = json.loads(json.dumps(content, allow_nan=False))
    location.write(json.dumps({"content": content, "checksum": digest(content)}).encode())
    return content


def read_checked(location: Location) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    try:
        stored = json.loads(location.read() or b"")
        return stored["content"] if stored["checksum"] == digest(stored["content"]) else None
    except (ValueError, KeyError, TypeError):
        return None


def fixed_layout(folder: Location, proposal: dict[str, Any]) -> dict[str, Any]:
    """How a stage is cut into units. The first run fixes it, so that any other resources can resume it."""
    manifest = folder / "manifest.json"
    if (layout := read_checked(manifest)) is not None:
        return layout
    if manifest.exists():  # damaged, so the receipts beside it cannot be interpreted
        folder.delete_tree()
    return write_checked(manifest, proposal)


@dataclass(frozen=True)
class BundleRef:
    receipt: Location
    name: str
    size: int
    index_at: int
    checksum: str

    @property
    def location(self) -> Location:
        return self.receipt.parent / self.name


@dataclass(frozen=True)
class Receipt:
    info: dict[str, Any]
    ref: BundleRef

    @staticmethod
    def load(location: Location) -> "Receipt | None":
        """The receipt of a finished unit whose bundle is still in place."""
        if (stored := read_checked(location)) is None:
            return None
        ref = BundleRef(location, **stored["bundle"])
        return Receipt(stored["info"], ref) if not ref.size or ref.location.info().size == ref.size else None


class BundleWriter:
    def __init__(self, receipt: Location) -> None:
        self._receipt = receipt
        self.attempt = uuid.uuid4().hex[:12]
        self._location = receipt.parent / f"{receipt.name.removesuffix('.json')}.{self.attempt}.bundle"
        self._sink: pa.NativeFile | None = None
        self._size = 0
        self._index: dict[str, dict[str, Any]] = {}

    def add(self, name: str, value: np.ndarray | pa.Table, **notes: Any) -> None:
        if isinstance(value, np.ndarray):
            notes |= {"dtype": value.dtype.str, "shape": value.shape}
            data = pa.py_buffer(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        else:
            buffer = pa.BufferOutputStream()
            with pa.ipc.new_stream(buffer, value.schema) as stream:
                stream.write_table(value)
            data = buffer.getvalue()
        self._append(bytes(-self._size % _ALIGNMENT))
        self._index[name] = notes | {"at": self._size, "size": len(data), "checksum": xxhash.xxh3_64_hexdigest(data)}
        self._append(data)

    def commit(self, info: dict[str, Any]) -> Receipt:
        index, index_at = json.dumps(self._index).encode(), self._size
        if self._sink is not None:
            self._append(index)
            self._sink.close()
        ref = BundleRef(self._receipt, self._location.name, self._size, index_at, xxhash.xxh3_64_hexdigest(index))
        bundle = {name: value for name, value in asdict(ref).items() if name != "receipt"}
        return Receipt(write_checked(self._receipt, {"bundle": bundle, "info": info})["info"], ref)

    def discard(self) -> None:
        """Drops what was added. The writer can start again."""
        if self._sink is not None:
            with contextlib.suppress(OSError):
                self._sink.close()
            with contextlib.suppress(OSError):
                self._location.delete()
        self._sink, self._size, self._index = None, 0, {}

    def _append(self, data: bytes | pa.Buffer) -> None:
        if self._sink is None:
            self._sink = self._location.create()
        self._sink.write(data)
        self._size += len(data)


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
    def index(self) -> dict[str, dict[str, Any]]:
        ref = self._ref
        return json.loads(bytes(self._read(ref.index_at, ref.size - ref.index_at, ref.checksum))) if ref.size else {}

    def array(self, name: str) -> np.ndarray:
        """Read-only."""
        entry = self.index[name]
        return np.frombuffer(self._section(entry), entry["dtype"]).reshape(entry["shape"])

    def optional(self, name: str) -> np.ndarray | None:
        return self.array(name) if name in self.index else None

    def table(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(pa.py_buffer(self._section(self.index[name]))).read_all()

    def _section(self, entry: dict[str, Any]) -> Any:
        def fetch() -> Any:
            return self._read(entry["at"], entry["size"], entry["checksum"])

        if not entry["size"]:
            return b""
        return local_copies.get((str(self._ref.location), entry["at"]), fetch) if self._cache else fetch()

    def _read(self, at: int, size: int, checksum: str) -> Any:
        location, damaged = self._ref.location, CorruptUnit(str(self._ref.receipt))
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


@dataclass(frozen=True)
class Unit:
    """`function(writer, *arguments)` adds sections and returns a small JSON summary. It is safe to run twice."""

    receipt: Location
    function: Callable[..., dict[str, Any]]
    arguments: tuple[Any, ...]
    on_actor: bool = False

    def finished(self) -> Receipt | None:
        """Its receipt, if the bundle is in place, and so is any file that the summary names as its `output`."""
        receipt = Receipt.load(self.receipt)
        if receipt and "output" in receipt.info:
            return receipt if Location(**receipt.info["output"]).info().size == receipt.info["bytes"] else None
        return receipt

    def run(self) -> Receipt:
        writer = BundleWriter(self.receipt)
        try:
            info = self.function(writer, *self.arguments)
        except BaseException:
            writer.discard()
            raise
        return writer.commit(info)


def units_for(
    folder: Location,
    name: str,
    function: Callable[..., dict[str, Any]],
    arguments: Iterable[tuple[Any, ...]],
    *,
    on_actor: bool = False,
) -> list[Unit]:
    return [Unit(folder / f"{name}-{i}.json", function, given, on_actor) for i, given in enumerate(arguments)]


def refs(receipts: Iterable[Receipt]) -> tuple[BundleRef, ...]:
    return tuple(receipt.ref for receipt in receipts)


# A plan yields units that can run side by side, and is sent their receipts in the same order.
Plan = Generator[list[Unit], list[Receipt], T]


def run_plan(plan: Plan[T]) -> T:
    """Runs every unit here and now."""
    try:
        units = next(plan)
        while True:
            units = plan.send([unit.run() for unit in units])
    except StopIteration as finished:
        return finished.value

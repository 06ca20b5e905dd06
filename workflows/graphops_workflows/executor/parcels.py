"""Pickling units for Ray, with their long tuples sent separately.

Many units refer to the same long list of shards. It is put in Ray's object store once, and each worker fetches it once,
instead of receiving it again with every unit.
"""

import io
import pickle
from functools import lru_cache
from typing import Any, NamedTuple

import ray
from ray.cloudpickle import CloudPickler

from graphops.runtime.units import Unit

_MIN_SHARED_LENGTH = 64  # a tuple with at least this many items is sent separately; a judgement


class Parcel(NamedTuple):
    """A pickled unit, and the object references of the tuples that were left out of the pickle."""

    data: bytes
    shared: list[Any]  # kept outside the pickle, because Ray frees an object whose references it cannot see

    def open(self) -> Unit:
        """Unpickle the unit, fetching any of its shared tuples that this worker has not cached."""
        shared = self.shared

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, position: int) -> tuple[Any, ...]:
                return _fetch(shared[position])

        return Unpickler(io.BytesIO(self.data)).load()


@lru_cache(maxsize=64)
def _fetch(ref: Any) -> tuple[Any, ...]:
    return ray.get(ref)


class _Pickler(CloudPickler):
    def __init__(self, sink: io.BytesIO, sent: dict[int, tuple[object, Any]]) -> None:
        self._sent = sent
        self.shared = list[Any]()
        super().__init__(sink)

    def persistent_id(self, value: object) -> int | None:
        if type(value) is not tuple or len(value) < _MIN_SHARED_LENGTH:
            return None
        if id(value) not in self._sent:
            self._sent[id(value)] = value, ray.put(value)  # holding the value keeps its id from being used again
        self.shared.append(self._sent[id(value)][1])
        return len(self.shared) - 1


class Packer:
    """Turns units into parcels, remembering which tuples are already in the object store."""

    def __init__(self) -> None:
        self._sent: dict[int, tuple[object, Any]] = {}

    def pack(self, unit: Unit) -> Parcel:
        sink = io.BytesIO()
        pickler = _Pickler(sink, self._sent)
        pickler.dump(unit)
        return Parcel(sink.getvalue(), pickler.shared)

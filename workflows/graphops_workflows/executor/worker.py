"""The code that runs around each unit in a Ray worker. It imports little, so that workers start quickly."""

import gc
import os
import socket
import threading
import time
import traceback
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from graphops import __version__
from graphops.errors import PROGRAMMING_ERRORS, GraphopsError, InputError, internal_error
from graphops.io.local_copies import limit_local_copies
from graphops.io.location import Location
from graphops.runtime.remembered import forget
from graphops.runtime.units import Receipt, Unit

if TYPE_CHECKING:
    from graphops_workflows.executor.parcels import Parcel

_IDLE_SECONDS = 1  # after this long without a unit, a worker empties its caches; a judgement
_cache_timer: threading.Timer | None = None


@dataclass(frozen=True)
class WorkerSetup:
    """The settings that the driver sends with every unit."""

    version: str  # the driver's version of graphops
    must_see: tuple[Location, ...]  # inputs and files just written by the driver, to check for shared storage
    cache_bytes: int  # the limit on local copies of remote files
    home: str | None = None  # the user's real HOME, since a private Ray starts under a temporary one
    beat_seconds: float = 450  # between heartbeats; the driver sends a quarter of resources.deadline


class WorkerWarning(NamedTuple):
    """A warning that a unit raised, in a form that the driver can raise again."""

    message: str
    category: type[Warning]  # the nearest built-in class, so that the driver need not import the original's module


class Reply(NamedTuple):
    """What a worker sends back for one unit."""

    outcome: Receipt | Exception
    warnings: list[WorkerWarning]


@cache
def _set_up_worker(setup: WorkerSetup) -> None:
    """Check this worker's version and storage, and apply the settings. It runs once, before the first unit."""
    if setup.home:
        os.environ["HOME"] = setup.home
    if setup.version != __version__:
        raise InputError(f"the worker on {socket.gethostname()} has graphops {__version__}, the driver {setup.version}")
    for location in setup.must_see:
        if not location.exists():
            raise InputError(
                f"the worker on {socket.gethostname()} cannot see {location}. "
                "On a cluster, inputs, scratch and output must be on shared storage, such as s3://"
            )
    limit_local_copies(setup.cache_bytes)


def heartbeat_of(unit: Unit[Any]) -> Location:
    """Return the file that a worker keeps rewriting while it is making progress on the unit."""
    return unit.receipt.parent / f"{unit.receipt.name}.beat"


@contextmanager
def _heartbeat(unit: Unit[Any], seconds: float) -> Iterator[None]:
    """Write heartbeats for as long as this thread uses CPU time, so that a long unit is not taken for a hung one."""
    ended = threading.Event()
    clock = time.pthread_getcpuclockid(threading.get_ident())

    def beat() -> None:
        used = time.clock_gettime(clock)
        while not ended.wait(seconds):
            before = used
            used = time.clock_gettime(clock)
            if used > before:
                with suppress(OSError):
                    heartbeat_of(unit).write(uuid.uuid4().bytes)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextmanager
def _clear_caches_when_idle() -> Iterator[None]:
    """Empty the caches if no other unit follows soon. Ray keeps idle workers alive, and they would hold that memory."""
    global _cache_timer
    if _cache_timer:
        _cache_timer.cancel()
    try:
        yield
    finally:
        _cache_timer = threading.Timer(_IDLE_SECONDS, forget)
        _cache_timer.daemon = True
        _cache_timer.start()


@contextmanager
def _collecting_warnings() -> Iterator[list[WorkerWarning]]:
    """Collect the warnings that this worker would print, since nobody sees a worker's output.

    `warnings.catch_warnings` is not used, because it would undo the filters of any library that a unit imports.
    """
    collected = []

    def collect(message: Warning | str, category: type[Warning], *_: Any) -> None:
        built_in = next(
            base for base in category.__mro__ if base.__module__ == "builtins" and issubclass(base, Warning)
        )
        collected.append(WorkerWarning(str(message), built_in))

    show = warnings.showwarning
    warnings.showwarning = collect  # type: ignore[assignment]
    try:
        yield collected
    finally:
        warnings.showwarning = show


def run_unit(parcel: "Parcel", setup: WorkerSetup) -> Reply:
    """Run one unit, and return its outcome together with the warnings that it raised."""
    with _collecting_warnings() as collected:
        return Reply(_outcome_of(parcel, setup), collected)


def _outcome_of(parcel: "Parcel", setup: WorkerSetup) -> Receipt | Exception:
    """Run one unit. An error is returned instead of raised, so that Ray's wrapping does not hide its type."""
    try:
        _set_up_worker(setup)
        unit = parcel.open()
        with _heartbeat(unit, setup.beat_seconds), _clear_caches_when_idle():
            return unit.run()
    except (GraphopsError, OSError) as error:
        return error
    except PROGRAMMING_ERRORS as error:
        return internal_error(error)
    except Exception as error:
        return RuntimeError(f"{type(error).__name__}: {error}\n{traceback.format_exc()}")
    finally:
        pa.default_memory_pool().release_unused()


class Actor:
    """A long-lived Ray worker, which imports torch once and then runs many units."""

    def start(self, threads: int) -> None:
        gc.disable()  # importing torch creates many objects and no garbage, so collecting would only waste time
        import torch

        gc.freeze()
        gc.enable()
        torch.set_num_threads(threads)

    def run(self, parcel: "Parcel", setup: WorkerSetup) -> Reply:
        return run_unit(parcel, setup)

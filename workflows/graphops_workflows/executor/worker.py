"""What runs in a Ray worker around each unit. It imports no more than the unit itself needs."""

import gc
import os
import socket
import traceback
from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from graphops import __version__
from graphops.errors import GraphopsError, InputError
from graphops.store.bundle import local_copies
from graphops.store.location import Location
from graphops.store.units import Receipt, Unit


@dataclass(frozen=True)
class WorkerSetup:
    version: str
    must_see: tuple[Location, ...]  # inputs, and files that the driver has just written
    cache_bytes: int
    home: str | None = None  # a local Ray starts under a scratch HOME


@cache
def _check(setup: WorkerSetup) -> None:
    """Every worker proves this before its first unit, also one that joins late."""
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
    local_copies.limit = setup.cache_bytes


def run_unit(unit: Unit, setup: WorkerSetup) -> Receipt | Exception:
    """Returns a failure rather than raising it, so that Ray's wrapping does not hide its type."""
    try:
        _check(setup)
        return unit.run()
    except (GraphopsError, OSError) as error:
        return error
    except Exception as error:
        return RuntimeError(f"{type(error).__name__}: {error}\n{traceback.format_exc()}")
    finally:
        pa.default_memory_pool().release_unused()


class Actor:
    def start(self, threads: int) -> None:
        gc.disable()  # the import makes many objects and no garbage
        import torch

        gc.freeze()
        gc.enable()
        torch.set_num_threads(threads)

    def run(self, unit: Unit, setup: WorkerSetup) -> Receipt | Exception:
        return run_unit(unit, setup)

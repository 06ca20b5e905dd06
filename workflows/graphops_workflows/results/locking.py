"""Allowing only one run at a time in an output folder, and telling whether one is alive there."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from graphops.errors import RunError
from graphops.io.location import Location
from graphops_workflows.progress import log

HEARTBEAT_SECONDS = 5.0
_MISSED_HEARTBEATS = 8  # a lease that is unchanged for this many heartbeats is dead; a judgement


@contextmanager
def exclusive(folder: Location) -> Iterator[Callable[[], None]]:
    """Lock `folder`, and yield a function to call before publishing, which raises if the lock has been lost."""
    busy = RunError(f"another run is using {folder.parent}. Wait for it, or choose another output folder")
    if not folder.is_local:
        with _lease(folder / "leases", busy) as still_held:
            yield still_held
        return
    os.makedirs(folder.path, exist_ok=True)
    # The system releases both locks however the process ends. `is_locked` tries the second one, so that it can never
    # make a starting run believe that the folder is busy.
    with open((folder / "lock").path, "a") as file, open((folder / "alive").path, "a") as alive:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        fcntl.flock(alive, fcntl.LOCK_EX)
        yield lambda: None


def is_locked(folder: Location) -> bool:
    """Return whether a live run holds `folder`. On an object store, that means waiting for its next heartbeat."""
    if not folder.is_local:
        return _watch_leases(folder / "leases") is None
    try:
        with open((folder / "alive").path) as alive:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except BlockingIOError:
        return True
    return False


def _watch_leases(leases: Location, own_name: str = "") -> list[str] | None:
    """Watch the leases of other runs. Return None once one shows a heartbeat, or else the names of the dead ones."""

    def beats() -> dict[str, bytes]:
        names = [name for name in leases.files() if name != own_name and name[0] != "."]
        return {name: beat for name in names if (beat := (leases / name).read()) is not None}

    if watched := beats():
        log.info("waiting to see whether the run that holds %s is alive", leases.parent.parent)
    for _ in range(_MISSED_HEARTBEATS):
        if not watched:
            break
        time.sleep(HEARTBEAT_SECONDS)
        now = {name: beat for name, beat in beats().items() if name in watched}
        if any(beat != watched[name] for name, beat in now.items()):
            return None
        watched = now
    return list(watched)


@contextmanager
def _lease(leases: Location, busy: RunError) -> Iterator[Callable[[], None]]:
    """Hold a lease, which stands in for a lock on an object store.

    A run writes its lease and then lists all leases, so of two runs at least one sees the other. A lease that stops
    changing belongs to a dead run, so no clocks are compared.
    """
    own_lease = leases / uuid.uuid4().hex
    stopping = threading.Event()
    lost = threading.Event()

    def keep_alive() -> None:
        while not stopping.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                if not own_lease.exists():
                    lost.set()
                    return
                own_lease.write(uuid.uuid4().bytes)

    def still_held() -> None:
        if lost.is_set() or not own_lease.exists():
            raise RunError(f"another run has taken over {leases.parent.parent} while this one was unresponsive")

    own_lease.write(uuid.uuid4().bytes)
    heartbeat = threading.Thread(target=keep_alive, daemon=True)
    heartbeat.start()
    try:
        if (dead := _watch_leases(leases, own_lease.name)) is None:
            raise busy
        for name in dead:
            (leases / name).delete()
        yield still_held
    finally:
        stopping.set()
        heartbeat.join()
        with suppress(OSError):
            own_lease.delete()

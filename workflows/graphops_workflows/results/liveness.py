"""Telling from outside whether an unfinished run is still alive, and how far it has come."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

from graphops.runtime.checked import read_checked, write_checked
from graphops_workflows.progress import Position, describe_position
from graphops_workflows.results.locking import is_locked
from graphops_workflows.results.output import OutputFolder

_WRITE_EVERY_SECONDS = 1.0  # a judgement: prompt for a person, and few requests for an object store


class RunState(TypedDict):
    """The state of a run that has begun and not finished."""

    is_running: bool
    position: Position | None  # the last that it recorded, or None before its first stage


@contextmanager
def recording_progress(folder: OutputFolder, position: Callable[[], Position | None]) -> Iterator[None]:
    """Keep the run's latest position in its output folder, for the duration of the context."""
    stopping = threading.Event()

    def record() -> None:
        written = None
        while not stopping.wait(_WRITE_EVERY_SECONDS):
            if (latest := position()) != written:
                with suppress(OSError):  # The run itself reports storage that stays broken.
                    written = write_checked(folder.progress, latest)

    recorder = threading.Thread(target=record, daemon=True)
    recorder.start()
    try:
        yield
    finally:
        stopping.set()
        recorder.join()


def run_state(folder: OutputFolder) -> RunState | None:
    """Return the state of the folder's unfinished run, or None if no run is alive and none has begun there."""
    is_running = is_locked(folder.private)
    if not (is_running or folder.is_unfinished()):
        return None
    return RunState(is_running=is_running, position=read_checked(folder.progress))


def describe_state(folder: OutputFolder, state: RunState | None) -> str:
    """Say in one line why the folder holds no finished run."""
    if state is None:
        return f"no finished run in {folder.root}: it never started"
    where = describe_position(state["position"]) if state["position"] else "before its first stage"
    if state["is_running"]:
        return f"the run in {folder.root} is still running, {where}"
    return f"the run in {folder.root} is dead: it was stopped or killed {where}. Run the job again to resume it"

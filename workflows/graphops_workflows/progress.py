"""Progress bars on a terminal, and plain log lines elsewhere."""

import logging
import sys
import time
from typing import TypedDict

from tqdm import tqdm

log = logging.getLogger("graphops")
progress_log = logging.getLogger("graphops.progress")  # the command shows these messages even when it is quiet
_LOG_EVERY_SECONDS = 15


class Position(TypedDict):
    """How far a run has come: its stage, the step of that stage, and the units of that step."""

    stage: str
    step: int
    done: int
    total: int


def describe_position(position: Position) -> str:
    return "in the stage {stage}, at {done:,} of the {total:,} units of step {step}".format_map(position)


class Progress:
    """Reports the progress of one stage.

    A stage's later units depend on the results of its earlier ones, so their number is not known at its start. Progress
    is therefore shown in steps. A step has as many units as were waiting when it began, and that total never changes.
    """

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self.total = 0
        self.done = 0
        self.reused = 0
        self.position = Position(stage=stage, step=0, done=0, total=0)  # It is replaced whole, for other threads.
        self._started = time.monotonic()
        self._step_started = self._started
        self._logged = self._started
        self._bar: tqdm | None = None

    def add(self, units: int, *, reused: int) -> None:
        """Count new units, of which an earlier run has finished `reused`."""
        self.total += units
        self.done += reused
        self.reused += reused

    def begin_next_step(self) -> None:
        """Make the waiting units the next step, unless the present step still has some to finish."""
        if self.position["done"] < self.position["total"]:
            return
        step = self.position["step"] + 1
        self.position = Position(stage=self.stage, step=step, done=0, total=self.total - self.done)
        self._step_started = time.monotonic()
        self._close_bar()
        if sys.stderr.isatty() and progress_log.isEnabledFor(logging.INFO):
            self._bar = tqdm(desc=f"{self.stage}, step {step}", unit="unit", leave=False, total=self.position["total"])

    def advance(self) -> None:
        """Count one finished unit."""
        self.begin_next_step()
        self.done += 1
        done = self.position["done"] + 1
        self.position = self.position | {"done": done}
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() - self._logged > _LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            left = (self._logged - self._step_started) / done * (self.position["total"] - done)
            progress_log.info("%s; about %s left of it", describe_position(self.position), tqdm.format_interval(left))

    def close(self, *, finished: bool) -> float:
        """End the report, and return the stage's duration in seconds."""
        self._close_bar()
        seconds = time.monotonic() - self._started
        if finished and self.total:
            log.info(
                "%s: %d units in %.1f s%s",
                self.stage,
                self.total,
                seconds,
                f", {self.reused} reused" * bool(self.reused),
            )
        return seconds

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

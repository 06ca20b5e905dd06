"""Progress bars on a terminal, and plain log lines elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

log = logging.getLogger("graphops")
progress_log = logging.getLogger("graphops.progress")  # the command shows these messages even when it is quiet
_LOG_EVERY_SECONDS = 15


class Progress:
    """Reports the progress of one stage's units. The total grows as the plans yield more of them."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._started = time.monotonic()
        self._logged = self._started
        self.total = 0
        self.done = 0
        self.reused = 0
        visible = sys.stderr.isatty() and progress_log.isEnabledFor(logging.INFO)
        self._bar = tqdm(desc=stage, unit="unit", leave=False, total=0) if visible else None

    def add(self, units: int) -> None:
        self.total += units
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.refresh()

    def advance(self, *, reused: bool) -> None:
        self.done += 1
        self.reused += reused
        if self._bar is not None:
            self._bar.update()
        elif self.done < self.total and time.monotonic() - self._logged > _LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            seconds_per_unit = (self._logged - self._started) / max(self.done - self.reused, 1)
            left = tqdm.format_interval(seconds_per_unit * (self.total - self.done))
            progress_log.info(
                "%s: %d of %d units; about %s for the rest of those", self._stage, self.done, self.total, left
            )

    def close(self, *, finished: bool) -> float:
        """End the report, and return the stage's duration in seconds."""
        if self._bar is not None:
            self._bar.close()
        seconds = time.monotonic() - self._started
        if finished and self.total:
            log.info(
                "%s: %d units in %.1f s%s",
                self._stage,
                self.total,
                seconds,
                f", {self.reused} reused" * bool(self.reused),
            )
        return seconds

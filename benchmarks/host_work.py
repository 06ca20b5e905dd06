"""The host's work during which a GPU would stand idle, measured under the tests' stand-in device."""

import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import ROOT, files_of, main, table
from benchmarks.speed import generated
from graphops.runtime import gpu_turns
from graphops.runtime.units import Receipt, Unit
from graphops_workflows import run


class _TurnClock:
    """Adds up the host's seconds, by kind of unit, while this thread has its turn on the GPU. It serves as the lock."""

    def __init__(self, clocks: Counter[str]) -> None:
        self._clocks = clocks
        self._since: float | None = None
        self.kind = ""
        self.seconds = Counter[str]()

    def _host_seconds(self) -> float:
        """Return this thread's time, less what the stand-in spent on the GPU's operations and on its own checks."""
        return time.thread_time() - self._clocks["torch"] + self._clocks["host"]

    def acquire(self) -> None:
        self._since = self._host_seconds()

    def release(self) -> None:
        if self._since is not None:
            self.seconds[self.kind] += self._host_seconds() - self._since
        self._since = None


def _run_on(device: str, job: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as out:
        run(job | {"resources": {"executor": "inline", "actors": 1, "device": device}}, out=out)


def host_work() -> str:
    sys.path.append(str(ROOT / "tests"))
    from standin import standin

    job = {"graph": files_of(generated())}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        started = time.thread_time()
        _run_on("cpu", job)
        on_one_core = time.thread_time() - started
        with standin() as ledger:
            clock: Any = _TurnClock(ledger.clocks)
            run_unit = Unit.run

            def run_in_turn(unit: Unit[Any]) -> Receipt[Any]:
                clock.kind = unit.kind
                with gpu_turns.sharing_gpu(clock) if unit.on_actor else nullcontext():
                    return run_unit(unit)

            with mock.patch.object(Unit, "run", run_in_turn):
                _run_on("cuda", job)
    held = clock.seconds.total()
    longest = "; ".join(f"{kind}, {seconds:.1f} s" for kind, seconds in clock.seconds.most_common(3))
    row = [f"{on_one_core:.1f} s", f"{held:.1f} s", f"**{held / on_one_core:.1%}**", longest]
    return table(["The job on one core", "Host work during a turn", "Share", "Most of it"], [row])


SECTIONS = {"host_work": host_work}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

"""What an operator sees of a run: its timings, its progress, and whether it is alive."""

import time
from functools import partial

import pytest
from pyarrow.fs import LocalFileSystem

from graphops.io.location import Location
from graphops.runtime.units import run_units, side_by_side, units_for
from graphops_workflows import lifecycle
from graphops_workflows.check import check
from graphops_workflows.executor.start import open_executor
from graphops_workflows.job.config import Resources
from graphops_workflows.results import liveness, locking
from graphops_workflows.results.output import OutputFolder
from support import run


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a test adds seconds to it."""
    passed = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(passed))
    return passed


def test_the_critical_path_is_the_longest_chain(tmp_path, clock):
    def pass_time(seconds, writer):
        clock.append(seconds)

    def step(name, *seconds):
        return run_units(units_for(Location.of(tmp_path), name, [partial(pass_time, each) for each in seconds]))

    def many_short_steps():
        yield from step("a", 1, 2)
        clock.append(4)
        yield from step("b", 3, 3, 3)

    def timings():
        started = time.monotonic()
        with open_executor(Resources(executor="inline"), 1, ()) as executor:
            with executor.stage("first"):
                executor.run(side_by_side([step("c", 8, 8), many_short_steps()]))
            clock.append(0.5)
            with executor.stage("second"):
                executor.run(step("d", 10, 20))
            return executor.timings(started)

    found = timings()
    assert (found["total"], found["work"], found["critical_path"]) == (62.5, 58, 2 + 4 + 3 + 0.5 + 20)
    assert [tuple(wait.values()) for wait in found["waited_for"][:3]] == [
        ("second", "pass time", 20),
        ("first", "pass time", 5),
        ("first", "driver", 4),
    ]
    resumed = timings()
    assert (resumed["work"], resumed["critical_path"]) == (0, 4.5)


def test_the_total_of_a_step_never_grows(tmp_path):
    seen = []
    with open_executor(Resources(executor="inline"), 1, ()) as executor:

        def branch(name, sizes):
            for number, size in enumerate(sizes):
                works = [lambda writer: seen.append(executor.position())] * size
                yield units_for(Location.of(tmp_path), f"{name}{number}", works)

        with executor.stage("work"):
            executor.run(side_by_side([branch("a", [1, 4, 1]), branch("b", [2, 2])]))
    steps = [(1, 3), (2, 6), (3, 1)]
    assert seen == [
        {"stage": "work", "step": step, "done": done, "total": total} for step, total in steps for done in range(total)
    ]


def test_check_tells_a_live_run_from_a_dead_one(tmp_path, small_files, monkeypatch):
    assert "never started" in check(tmp_path).summary
    live = []
    folder = OutputFolder(str(tmp_path))

    def stopped_in_its_first_unit(executor, *_):
        def wait_and_stop(writer):
            while not folder.progress.exists():
                time.sleep(0.01)
            live.append(check(tmp_path))
            raise KeyboardInterrupt

        with executor.stage("embed"):
            executor.run(run_units(units_for(folder.scratch, "unit", [wait_and_stop] * 3)))

    with monkeypatch.context() as patched:
        patched.setattr(liveness, "_WRITE_EVERY_SECONDS", 0.05)
        patched.setattr(lifecycle, "_with_repairs", stopped_in_its_first_unit)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, small_files, [{"name": "a", "dim": 8}])
    dead = check(tmp_path)
    assert live[0].status == dead.status == "unfinished"
    assert "still running, in the stage embed, at 0 of the 3 units" in live[0].summary and live[0].run["is_running"]
    assert "is dead" in dead.summary and dead.run == live[0].run | {"is_running": False}

    timings = run(tmp_path, small_files, [{"name": "a", "dim": 8}])["timings"]
    assert check(tmp_path).status == "fine" and not folder.progress.exists()
    assert 0 < timings["work"] < timings["total"] and 0 < timings["critical_path"] <= timings["total"]
    assert "What the run waited for" in (tmp_path / "report.html").read_text()


def test_a_lease_shows_whether_its_run_is_alive(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(Location, "is_local", False)
    monkeypatch.setattr(Location, "resolve", lambda location: (LocalFileSystem(), location.path))
    monkeypatch.setattr(Location, "_make_parent", lambda location: None)
    (tmp_path / "leases").mkdir()
    folder = Location.of(tmp_path)
    with locking.exclusive(folder):
        assert locking.is_locked(folder)
    assert not locking.is_locked(folder)
    (folder / "leases/left by a killed run").write(b"")
    assert not locking.is_locked(folder)

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphops import InputError
from graphops.errors import RunError
from graphops.io.location import Location
from graphops.matrix import residency
from graphops.outputs.parts import write_part, write_tables
from graphops.runtime.units import run_units, units_for
from graphops_workflows.executor.start import open_executor
from graphops_workflows.job import machine
from graphops_workflows.job.config import Resources
from graphops_workflows.job.placement import settle_executor
from support import assert_same_scores, run, saved

CANDIDATES = [{"name": "a", "dim": 64, "layers": 3}]


def run_on_threads(folder, works):
    with open_executor(Resources(executor="inline", retries=1), 2, ()) as executor:
        return [receipt.info for receipt in executor.run(run_units(units_for(Location.of(folder), "unit", works)))]


def test_units_run_side_by_side(tmp_path):
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(run_on_threads(tmp_path, [lambda writer: meeting.wait()] * 2)) == [0, 1]


def test_a_failure_stops_the_other_threads_and_drops_their_files(tmp_path):
    started = threading.Event()

    def endless(writer):
        writer.add("half", np.zeros(3))
        started.set()
        while True:
            pass

    def failing(writer):
        started.wait(60)
        raise InputError("a bad row")

    with pytest.raises(InputError, match="a bad row"):
        run_on_threads(tmp_path, [endless, failing])
    assert not list(tmp_path.iterdir())


def test_a_lone_result_is_written_once(tmp_path, small_files, monkeypatch):
    created, create = [], Location.create
    monkeypatch.setattr(Location, "create", lambda location: created.append(str(location)) or create(location))
    plain = run(tmp_path / "plain", small_files, CANDIDATES)
    assert any("/slab-" in name for name in created)
    created.clear()
    monkeypatch.setattr(residency, "LEAST_RESIDENT_BYTES", 0)
    assert_same_scores(plain, run(tmp_path / "held", small_files, CANDIDATES, {"actors": 2, "shards": 3}))
    np.testing.assert_array_equal(saved(tmp_path / "plain", "a-3")[1], saved(tmp_path / "held", "a-3")[1])
    assert not any("/slab-" in name for name in created)


def test_threads_take_turns_on_a_gpu(tmp_path):
    meeting = threading.Barrier(2, timeout=0.5)

    def meet(writer):
        with suppress(threading.BrokenBarrierError):
            meeting.wait()
        return meeting.broken

    with open_executor(Resources(executor="inline", device="cuda"), 2, ()) as executor:
        for on_actor in (False, True):
            units = units_for(Location.of(tmp_path), f"unit {on_actor}", [meet] * 2, on_actor=on_actor)
            assert [receipt.info for receipt in executor.run(run_units(units))] == [on_actor] * 2


def test_parts_are_written_side_by_side_and_made_in_turns(tmp_path, monkeypatch):
    meeting = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(pq.ParquetWriter, "write_table", lambda parquet, table: meeting.wait())
    on_the_gpu = threading.Lock()

    def tables():
        for _ in range(3):
            assert on_the_gpu.acquire(blocking=False)
            time.sleep(0.02)
            on_the_gpu.release()
            yield pa.table({"id": [1]})

    folder = Location.of(tmp_path)
    units = units_for(folder, "part", [lambda writer: write_tables(writer, tables(), folder)] * 2, on_actor=True)
    with open_executor(Resources(executor="inline", device="cuda", retries=0), 2, ()) as executor:
        assert len(executor.run(run_units(units))) == 2


def test_parts_check_their_ids_side_by_side(tmp_path, monkeypatch):
    meeting = threading.Barrier(2, timeout=10)

    def count_together(ids):
        meeting.wait()
        return len(ids)

    monkeypatch.setattr("graphops.outputs.parts._count_distinct", count_together)
    folder = Location.of(tmp_path)

    def write(writer):
        return write_part(writer, 0, slice(0, 1), tables=lambda *_: iter([pa.table({"id": [1]})]), staging=folder)

    with open_executor(Resources(executor="inline", device="cuda", retries=0), 2, ()) as executor:
        assert len(executor.run(run_units(units_for(folder, "part", [write] * 2, on_actor=True)))) == 2


def test_a_task_does_not_queue_behind_units_that_wait_for_the_gpu(tmp_path):
    task_ran = threading.Event()
    folder = Location.of(tmp_path)
    units = units_for(folder, "on the gpu", [lambda writer: task_ran.wait(10)] * 3, on_actor=True)
    units += units_for(folder, "task", [lambda writer: task_ran.set()])
    with open_executor(Resources(executor="inline", device="cuda"), 2, ()) as executor:
        assert [receipt.info for receipt in executor.run(run_units(units))] == [True, True, True, None]


@pytest.mark.parametrize(("gpus", "size", "executor"), [(1, 100, "inline"), (4, 2, "inline"), (4, 100, "ray")])
def test_a_large_local_job_has_an_actor_on_each_gpu(monkeypatch, gpus, size, executor):
    monkeypatch.setattr(machine, "local_gpus", lambda: gpus)
    monkeypatch.setattr(machine, "local_memory", lambda: 1 << 40)
    settled = settle_executor(Resources(device="cuda"), size)
    assert settled.executor == executor
    assert executor == "inline" or machine.actor_count(settled, local=True) == gpus


def test_a_programming_error_is_not_retried_and_is_called_internal(tmp_path):
    attempts = []

    def mistaken(writer):
        attempts.append(1)
        return writer.no_such_attribute

    with pytest.raises(RunError, match=r"internal error of graphops.*AttributeError.*no_such_attribute") as raised:
        run_on_threads(tmp_path, [mistaken])
    assert len(attempts) == 1
    assert "in mistaken" in pickle.loads(pickle.dumps(raised.value)).__notes__[0]  # as it comes back from a worker


def test_torch_is_limited_in_the_workers_without_being_imported_for_them():
    script = """
import sys
from concurrent.futures import ThreadPoolExecutor
from graphops_workflows.executor.threads import on_threads
from graphops_workflows.job.machine import local_cores
with on_threads(2, 1), ThreadPoolExecutor(1) as pool:
    assert "torch" not in sys.modules
    assert pool.submit(lambda: __import__("torch").get_num_threads()).result() == 1
assert sys.modules["torch"].get_num_threads() == local_cores()
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})

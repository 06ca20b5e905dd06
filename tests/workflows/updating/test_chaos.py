"""An update under the faults of `chaos`, at points that are spread over all of its writes.

CHAOS_STEP=1 strikes at every one of them.
"""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from growing import Growing, contents

import chaos
from graphops import GraphopsError
from graphops_workflows.check import check

FAULTS = ["kill", "kill", "failed write", "short write", "full disk"]


@pytest.mark.parametrize("falls_back", [False, True], ids=["update", "full run after all"])
def test_a_fault_at_any_point_and_a_rerun_give_the_clean_result(tmp_path, falls_back):
    graph = Growing(tmp_path, nodes=90, edges=400)
    graph.run()
    graph.grow()
    graph.update("0", "1")
    graph.grow(3, 300 if falls_back else 20)
    runs = tmp_path / "runs"
    earlier = contents(runs)

    def attempt(out):
        assert graph.update("1", out, overrides={"resources.shards": 2})["update"]["is_full"] == falls_back
        return [graph.current(out, output) for output in ("embeddings", "predictions")]

    def assert_clean(found):
        for frame, expected in zip(found, clean, strict=True):
            pd.testing.assert_frame_equal(frame, expected, atol=1e-4)
        assert check(runs / "out").status == "fine"

    clean = attempt("clean")
    with (counter := chaos.Saboteur("none", -1)).at_work():
        graph.update("1", "counted", overrides={"resources.shards": 2})
    changes = next(counter.changes)
    random = np.random.default_rng(0)
    step = int(os.environ.get("CHAOS_STEP", changes // (3 if falls_back else 12)))
    failures = 0
    for at in range(changes - 8, 0, -step):
        shutil.rmtree(runs / "out", ignore_errors=True)
        try:
            with chaos.Saboteur(random.choice(FAULTS), at).at_work():
                graph.update("1", "out", overrides={"resources.shards": 2})
        except (GraphopsError, chaos.Killed):
            failures += 1
        if check(runs / "out").status == "fine":
            assert_clean([graph.current("out", output) for output in ("embeddings", "predictions")])
        chaos.spoil(runs / "out", random.choice(chaos.AFTERMATHS), random)
        assert_clean(attempt("out"))
    assert failures and contents(runs).items() >= earlier.items()


def test_a_killed_update_reuses_its_finished_units(tmp_path, monkeypatch):
    graph = Growing(tmp_path)
    graph.run()
    graph.grow()

    def kill(*_):
        raise chaos.Killed

    with monkeypatch.context() as patch, pytest.raises(chaos.Killed):
        patch.setattr("graphops.update.plan.measure_error", kill)
        graph.update("0", "1")
    stages = graph.update("0", "1")["timings"]["stages"]
    assert [stage["units"] - stage["reused"] for stage in stages.values()] == [0, 1]

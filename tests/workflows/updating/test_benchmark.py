"""The benchmark of updates passes its narrow candidate and its resources on to the commands that it times."""

import json
import resource
from types import SimpleNamespace

from benchmarks import updates
from graphops_workflows.cli import main


def test_the_narrow_benchmark_times_one_candidate_in_one_process(monkeypatch):
    jobs = []

    def run_here(command, **_):
        assert main(command[3:]) == 0
        with open(f"{command[-1]}/metrics.json") as file:
            jobs.append(json.load(file)["job"])

    monkeypatch.setattr(updates, "NARROW_SIZES", [20_000])
    monkeypatch.setattr(updates, "subprocess", SimpleNamespace(run=run_here))
    monkeypatch.setattr(
        updates, "resource", SimpleNamespace(RUSAGE_CHILDREN=resource.RUSAGE_SELF, getrusage=resource.getrusage)
    )
    rows = updates.narrow_costs().splitlines()[2:]
    assert [row.split(" | ")[1] for row in rows] == ["Full", "1% new edges", "0.01% new edges"]
    assert [[each["dim"] for each in job["candidates"]] for job in jobs] == [[32]] * 4
    assert {job["resources"]["executor"] for job in jobs} == {"inline"}

"""`graphops plan --update` says what `update` would do, and does none of it."""

import json

import pytest
from growing import JOB, Growing, contents

from graphops_workflows.cli import main
from graphops_workflows.results.chain import bytes_written
from graphops_workflows.updating import preview


def test_the_plan_names_the_kind_of_night_and_writes_nothing(tmp_path, capsys):
    graph = Growing(tmp_path)
    runs = tmp_path / "runs"
    (tmp_path / "job.yaml").write_text(json.dumps(JOB | {"graph": graph.graph, "out": str(runs / "{date}")}))

    def plan(*arguments, code=0):
        before = contents(tmp_path)
        assert main(["plan", "--update", *map(str, arguments)]) == code
        assert contents(tmp_path) == before
        return capsys.readouterr().out

    first = plan(runs, "--job", tmp_path / "job.yaml", "--date", "2026-03-01")
    assert f"tonight: a full run, because {runs} holds no earlier run" in first and "disk: " in first
    graph.run()
    assert "because there is no new file" in plan(runs)
    edges = graph.grow()
    text = plan(runs)
    assert f"tonight: an update of {runs / '0'}" in text and "memory: " in text and "a full run needs" in text
    assert f"graph.edges: 1 file with {len(edges)} rows" in text and "graph.nodes: 1 file with 3 rows" in text
    graph.update("0", "1")
    assert "already done: everything" in plan(runs, "--out", runs / "1")
    plan(runs, "--out", runs / "1", "--set", "no_such_key=1", code=2)
    graph.grow(0, 900)
    assert "expect a full run after all" in plan(runs)
    (tmp_path / "edges/part-004.parquet").unlink()
    text = plan(runs)
    assert f"tonight: a full run, because {graph.update('1', '2')['update']['reason']}" in text


@pytest.mark.parametrize("new_nodes", [0, 100])
def test_the_planned_disk_is_close_to_what_an_update_writes(tmp_path, monkeypatch, new_nodes):
    graph = Growing(tmp_path, nodes=6000, edges=30_000)
    graph.run(predict=False)
    graph.grow(new_nodes, 1500)
    planned = []
    monkeypatch.setattr(preview, "describe_needs", lambda needs: planned.append(needs) or ())
    assert main(["plan", "--update", str(tmp_path / "runs/0")]) == 0
    results = graph.update("0", "1", overrides={"keep": "all"})
    scratch = sum(len(data) for data, _ in contents(tmp_path / "runs/1/_graphops/scratch").values())
    assert not results["update"]["is_full"]
    assert planned[0].output_disk == pytest.approx(bytes_written(results), rel=0.2)
    assert planned[0].scratch_disk == pytest.approx(scratch, rel=0.3)

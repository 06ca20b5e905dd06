"""The folder `changes/` of a night that recomputes everything."""

import errno
import sqlite3

import pandas as pd
import pyarrow as pa
import pytest
from growing import JOB, Growing

import chaos
import graphops_workflows
from graphops.io.location import Location
from graphops_workflows.export import export
from graphops_workflows.results.document import name_of


def test_changes_are_links_to_the_recommended_vectors_and_replace_a_table(tmp_path):
    graph = Growing(tmp_path)
    runs = tmp_path / "runs"
    store = tmp_path / "store.sqlite"
    candidates = [{"name": "noise", "dim": 2, "layers": 1}, *JOB["candidates"]]
    job = JOB | {"graph": graph.graph, "candidates": candidates, "save": "all"}
    graph.grow()
    results = graphops_workflows.update(runs, job=job, out=runs / "0")
    recommended = runs / "0/embeddings" / str(name_of(results["recommended"]))
    assert recommended.name == "a-2" and len(graph.read("0", "changes")) == 243
    assert all(part.samefile(recommended / part.name) for part in (runs / "0/changes").iterdir())
    export(str(runs / "0"), "changes", str(store), "vectors")

    for file in ("nodes/part-003.parquet", "edges/part-004.parquet"):
        (tmp_path / file).unlink()
    assert graph.update("0", "1")["update"]["is_full"]
    export(str(runs / "1"), "changes", str(store), "vectors")
    assert sqlite3.connect(store).execute("select count(*), max(id) from vectors").fetchone() == (240, 239)


def test_a_kill_while_publishing_and_a_rerun_on_storage_without_links(tmp_path, monkeypatch):
    graph = Growing(tmp_path)
    runs = tmp_path / "runs"
    job = JOB | {"graph": graph.graph, "resources": {"executor": "inline", "shards": 2}}
    move = Location.move

    def move_or_die(source, target):
        if target.path.endswith("changes/part-00001.parquet"):
            raise chaos.Killed
        move(source, target)

    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    with monkeypatch.context() as patch, pytest.raises(chaos.Killed):
        patch.setattr(Location, "move", move_or_die)
        graphops_workflows.update(runs, job=job, out=runs / "0")
    with pytest.raises(pa.ArrowInvalid):
        graph.read("0", "changes")
    monkeypatch.setattr("os.link", refuse_link)
    graphops_workflows.update(runs, job=job, out=runs / "0")
    changes = graph.read("0", "changes")
    assert len(changes) == graph.nodes
    pd.testing.assert_frame_equal(changes, graph.read("0", "embeddings/a-2"))

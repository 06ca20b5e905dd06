"""When `update` recomputes, what it leaves alone, and how the other commands see a chain."""

import json
import shutil
import sqlite3

import deltalake
import duckdb
import numpy as np
import pandas as pd
import pytest
from growing import JOB, Growing, contents

import graphops_workflows
from graphops import InputError
from graphops.io import tables
from graphops.io.location import Location
from graphops.outputs.sketches import sketch_rows
from graphops.partition.scan import SEGMENT_PREFIX
from graphops.runtime.chain import ModelChain
from graphops_workflows import load
from graphops_workflows.check import check
from graphops_workflows.cli import main
from graphops_workflows.export import export
from graphops_workflows.nightly.snapshots import Snapshot
from graphops_workflows.nightly.updated_snapshot import UpdatedSnapshot
from graphops_workflows.results.output import MONITORING
from graphops_workflows.updating import reasons
from support import ROOT


@pytest.fixture
def graph(tmp_path):
    graph = Growing(tmp_path)
    graph.run(segments=["country"])
    return graph


def assert_recomputed(graph, previous, reason, **flags):
    """The update must say why it was a full run, and give what the recipe gives."""
    update = graph.update(previous, "updated", **flags)["update"]
    assert update["is_full"] and reason in update["reason"] and update["needs"] == []
    graph.recompute("0", "expected")
    updated, expected = (np.stack(graph.current(run, "embeddings").embedding) for run in ("updated", "expected"))
    np.testing.assert_allclose(updated, expected, atol=1e-5)
    np.testing.assert_array_equal(np.stack(graph.read("updated", "changes").embedding), updated)


def test_only_new_files_are_scanned_and_the_same_input_twice_changes_nothing(graph, monkeypatch, capsys):
    runs = graph.folder / "runs"
    before = contents(runs / "0")
    added = graph.grow()
    scanned = set()
    group_spans = tables.group_spans
    monkeypatch.setattr(
        "graphops.partition.passes.group_spans",
        lambda files, *more, **options: (
            scanned.update(file.found.location.name for file in files) or group_spans(files, *more, **options)
        ),
    )
    assert main(["update", str(runs / "0"), "--out", str(runs / "1")]) == 0
    assert "3 of them new" in capsys.readouterr().out and scanned == {"part-003.parquet", "part-004.parquet"}
    written = contents(runs / "1")
    graph.update("0", "1")
    assert contents(runs / "0") == before
    assert {path: each for path, each in contents(runs / "1").items() if path.name != "lock"}.items() <= written.items()

    assert graph.update("1", "2")["update"]["reason"] == "there is no new file"
    graph.add("edges", added)
    update = graph.update("2", "3")["update"]
    assert (update["is_full"], update["changed_nodes"]) == (False, 0) and update["repeated_edges"] > 0
    assert update["needs"] == [str(runs / "0"), str(runs / "1")]  # a night without changes is no link
    for run in "23":
        assert graph.read(run, "changes").empty and graph.read(run, "predictions").empty
    shutil.rmtree(runs / "2")
    pd.testing.assert_frame_equal(graph.current("3", "embeddings"), graph.current("1", "embeddings"))


def test_check_stays_fine_and_counts_the_nights_without_new_data(graph):
    runs = graph.folder / "runs"
    history = graph.folder / "history"
    for night, ending in [(1, "no new file"), (2, "(2 nights running)")]:
        graph.update(str(night - 1), str(night), date=f"2099-01-0{night}")
        verdict = check(runs / str(night), history)
        assert verdict.status == "fine" and verdict.changes[0].endswith(ending)
    assert "no new data arrived" in check(runs / "2").text()
    graph.grow()
    graph.update("2", "3", date="2099-01-03")
    verdict = check(runs / "3", history).text()
    assert "no new data arrived" not in verdict and "Its accuracy was not measured" in verdict


def test_a_rewritten_or_deleted_file_recomputes(graph):
    graph.grow(0)
    graph.update("0", "1")
    file = graph.folder / "edges/part-003.parquet"
    pd.read_parquet(file)[5:].to_parquet(file)
    assert_recomputed(graph, "1", "part-003.parquet has changed")
    file.unlink()
    assert_recomputed(graph, "1", "part-003.parquet is no longer in graph.edges")


def test_a_large_error_or_a_long_chain_recomputes_and_starts_a_new_chain(graph, monkeypatch):
    graph.grow()
    graph.update("0", "1")
    graph.grow(0)
    with monkeypatch.context() as patch:
        patch.setattr(reasons, "LONGEST_CHAIN", 1)
        assert_recomputed(graph, "1", "greatest length")
    graph.add("edges", pd.DataFrame({"src": np.arange(500) % 240, "dst": 7}).query("src != dst"))
    graph.add("edges", pd.DataFrame({"src": np.arange(1000, 1200), "dst": 7}))
    assert_recomputed(graph, "1", "past the bound")
    graph.grow(0)
    assert graph.update("updated", "next")["update"]["needs"] == [str(graph.folder / "runs/updated")]


def test_repeats_that_only_the_old_rows_can_settle_go_to_a_full_run(tmp_path):
    graph = Growing(tmp_path, weighted=True)
    graph.run(graph={"duplicate_edges": "mean"})
    graph.add("edges", pd.read_parquet(tmp_path / "edges")[:1].assign(weight=9.0))
    assert_recomputed(graph, "0", "with another weight")
    graph.add("nodes", graph.node_rows(np.array([4])))
    with pytest.raises(InputError, match="more than one row for the id 4"):
        graph.update("updated", "refused")
    assert check(tmp_path / "runs/refused").status == "bad_input"


def test_lists_and_runs_of_an_earlier_release_are_recomputed(tmp_path):
    graph = Growing(tmp_path)
    graph.run(neighbours={"k": 2}, predict=False)
    assert_recomputed(graph, "0", "writes neighbours/")
    released = ROOT / "tests/released/908db47"
    files = {name: released / f"graph/{name}.parquet" for name in ("edges", "nodes")}
    update = graphops_workflows.update(released / "deep", out=tmp_path / "next", **files)["update"]
    assert update["is_full"] and "release" in update["reason"]


def test_a_missing_link_is_named(graph):
    runs = graph.folder / "runs"
    for night in (1, 2):
        graph.grow()
        graph.update(str(night - 1), str(night))
    for earlier in "01":
        with pytest.raises(InputError, match="Choose another --out"):
            graph.update("2", earlier)
        assert check(runs / earlier).status == "fine"
    shutil.rmtree(runs / "1")
    missing = f"builds on the run {runs / '1'}, which is missing"
    verdict = check(runs / "2")
    assert verdict.status == "unfinished" and missing in verdict.summary
    for use in (lambda: load(runs / "2"), lambda: graph.current("2", "embeddings")):
        with pytest.raises(InputError, match=missing):
            use()
    assert_recomputed(graph, "2", missing)
    shutil.rmtree(runs / "0")
    with pytest.raises(InputError, match=f"builds on the run {runs / '0'}"):
        graph.update("2", "3")


def test_check_sees_the_current_nodes_and_records_each_nights_cost(graph):
    runs, history = graph.folder / "runs", graph.folder / "history"
    assert check(runs / "0", history).status == "fine"
    for night in (1, 2):
        graph.grow(10, 50)
        graph.update(str(night - 1), str(night))
        verdict = check(runs / str(night), history)
        sizes = {(segment["by"], segment["value"]): segment["nodes"] for segment in verdict.segments}
        assert verdict.status == "fine", verdict.text()
        assert (sizes["all", "all"], sizes["country", "de"]) == (graph.nodes, graph.nodes // 5)
    report = (runs / "2/report.html").read_text()
    assert "Cost: seconds" in report and "10 of them new" in report
    graph.recompute("2", "3")
    assert check(runs / "3", history).status == "fine"
    nights = pd.read_parquet(history).drop_duplicates("run").sort_values("finished")
    assert nights.is_full.tolist() == [True, False, False, True] and nights.nodes.tolist() == [240, 250, 260, 260]
    assert nights.bytes_written.iloc[1] < nights.bytes_written.iloc[0] and (nights.seconds > 0).all()


def test_the_monitored_nodes_of_a_chain_are_those_of_its_current_table(graph):
    for night in (1, 2):
        graph.grow(10, 50)
        results = graph.update(str(night - 1), str(night))
    graph.recompute("0", "full")
    runs = Location.of(graph.folder / "runs")
    merged = UpdatedSnapshot(runs / "0" / MONITORING, results["monitoring"], "", ModelChain.open(runs / "2"))
    full = Snapshot(runs / "full" / MONITORING, results["monitoring"], "")
    same = ["key", "degree", f"{SEGMENT_PREFIX}country"]
    assert merged.nodes.select(same) == full.nodes.select(same) and merged.ids() == full.ids()
    vectors = np.stack(graph.current("2", "embeddings").embedding[merged.ids()["id"].to_numpy()])
    (watched,) = results["monitoring"]["vectors"]
    np.testing.assert_allclose(merged.probe_rows(watched), vectors, atol=1e-3)
    np.testing.assert_allclose(merged.sketches_and_lengths(watched)[0], sketch_rows(vectors), atol=1e-3)


@pytest.mark.parametrize(("name", "connect"), [("store.sqlite", sqlite3.connect), ("store.duckdb", duckdb.connect)])
def test_upserting_each_nights_changes_keeps_a_table_current(graph, name, connect):
    runs, store = graph.folder / "runs", str(graph.folder / name)
    export(str(runs / "0"), "changes", store, "vectors")  # after a full run, that is every vector
    for night in (1, 2):
        graph.grow()
        changed = graph.update(str(night - 1), str(night))["update"]["changed_nodes"]
        assert export(str(runs / str(night)), "changes", store, "vectors").rows == changed < graph.nodes
    rows = connect(store).execute("select id, embedding from vectors order by id").fetchall()
    current = graph.current("2", "embeddings")
    assert [row[0] for row in rows] == current.index.tolist() == list(range(graph.nodes))
    vectors = [json.loads(vector) if isinstance(vector, str) else vector for _, vector in rows]
    np.testing.assert_allclose(vectors, np.stack(current.embedding), rtol=1e-6)


def test_a_folder_of_runs_with_a_job_that_starts_skips_a_night_and_is_edited(tmp_path):
    graph = Growing(tmp_path)
    job = JOB | {"graph": graph.graph, "out": str(tmp_path / "runs/{date}")}

    def night(day, **changes):
        return graphops_workflows.update(tmp_path / "runs", job=job | changes, date=f"2026-03-0{day}")["update"]

    assert "holds no earlier run" in night(1)["reason"]
    (tmp_path / "runs/2026-03-02/_graphops").mkdir(parents=True)  # a night that failed
    graph.grow()
    for day, previous in ((3, 1), (4, 3), (3, 1)):
        update = night(day)
        assert not update["is_full"] and update["previous"].endswith(f"2026-03-0{previous}")
    assert "not the one" in night(5, seed=1)["reason"] and not night(6, seed=1)["is_full"]


def test_a_new_version_of_a_delta_table(tmp_path):
    graph = Growing(tmp_path)
    table = tmp_path / "delta"
    deltalake.write_deltalake(table, pd.read_parquet(tmp_path / "edges"))
    graph.run(graph={"edges": str(table)})
    deltalake.write_deltalake(table, graph.grow().reset_index(drop=True), mode="append")
    assert graph.update("0", "1")["update"]["new_nodes"] == 3
    deltalake.DeltaTable(table).delete("src = 5")
    assert_recomputed(graph, "1", "the old file")

"""What an update computes, against a full run on the same files."""

import numpy as np
import pandas as pd
import pytest
from growing import JOB, Growing

from graphops.io.location import Location
from graphops.outputs import node_task
from graphops.predict.saved_rows import PASSED_ON, VECTORS
from graphops.runtime.chain import ModelChain
from graphops.update.running_rows import RUNNING
from graphops_workflows import load


def stored(graph, run, table):
    rows = ModelChain.open(Location.of(graph.folder / "runs" / run)).rows(table)
    return rows.find(rows.keys_up_to(2**64 - 1))[1]


def matrix(frame, column="embedding"):
    return np.stack(frame[column])


@pytest.mark.parametrize(
    ("weighted", "settings", "direction"),
    [
        (False, {}, "incoming"),
        (True, {"duplicate_edges": "max"}, "incoming"),
        (True, {"duplicate_edges": "sum", "directed": True}, "outgoing"),
        (False, {"duplicate_edges": "sum"}, "incoming"),
    ],
)
def test_degrees_weights_and_neighbour_means_are_those_of_a_full_run(tmp_path, weighted, settings, direction):
    graph = Growing(tmp_path, weighted=weighted)
    graph.run(graph=settings, candidates=[JOB["candidates"][0] | {"direction": direction}])
    first = pd.read_parquet(tmp_path / "edges")
    for night, shards in ((1, 3), (2, 1)):
        added = graph.grow()
        repeats = pd.concat([first.sample(15, random_state=0), added[:3].rename(columns={"src": "dst", "dst": "src"})])
        graph.add("edges", repeats.assign(weight=2.0 * night) if weighted else repeats)
        results = graph.update(str(night - 1), str(night), overrides={"resources.shards": shards})
        assert not results["update"]["is_full"] and results["update"]["repeated_edges"] >= 15
    full = graph.recompute("2", "full")

    for name in ("nodes", "edges", "isolated"):
        assert results["graph"][name] == full["graph"][name]
    np.testing.assert_array_equal(stored(graph, "2", VECTORS)["degree"], stored(graph, "full", VECTORS)["degree"])
    updated, expected = (stored(graph, run, RUNNING) for run in ("2", "full"))
    for name in ("key", "aggregated_degree", "aggregated_weight", "relation_weights", "is_listed", "features"):
        np.testing.assert_allclose(updated[name], expected[name], rtol=1e-5, atol=1e-3 * (name == "features"))
    updated, expected = (stored(graph, run, PASSED_ON) for run in ("2", "full"))
    np.testing.assert_allclose(updated["log_degree"], expected["log_degree"], rtol=1e-5)
    np.testing.assert_allclose(updated["near"][:, :5], expected["near"][:, :5], atol=5e-3)  # the mean features


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    graph = Growing(tmp_path_factory.mktemp("grown"))
    graph.run(predict={"model": "linear", "reasons": 2})
    graph.added = graph.grow(12, 150)
    graph.results = graph.update("0", "1")
    graph.recompute("0", "full")
    return graph


def test_the_ends_of_new_edges_move_towards_their_recomputed_vectors_and_no_other_node_moves(grown):
    before, after, full = (grown.current(run, "embeddings") for run in ("0", "1", "full"))
    changes = grown.read("1", "changes")
    old_edges = pd.read_parquet(grown.folder / "edges/part-002.parquet")
    new_pairs = {*map(frozenset, grown.added.to_numpy())} - {*map(frozenset, old_edges.to_numpy())}
    assert set(changes.index) == set().union(*new_pairs) and after.index.equals(full.index)
    untouched = before.index.difference(changes.index)
    np.testing.assert_array_equal(matrix(after.loc[untouched]), matrix(before.loc[untouched]))
    np.testing.assert_array_equal(matrix(after.loc[changes.index]), matrix(changes))

    def distance(frame, ids):
        return np.sqrt(np.square(matrix(frame.loc[ids]) - matrix(full.loc[ids])).sum(axis=1).mean())

    touched = before.index.intersection(changes.index)
    assert distance(after, touched) < 0.9 * distance(before, touched)
    spread = np.linalg.norm(matrix(full) - matrix(full).mean(axis=0), axis=1).mean()
    assert distance(after, changes.index.difference(touched)) < 0.7 * spread
    assert 0.5 < grown.results["update"]["error"] / (distance(after, after.index) / spread) < 2


def test_predictions_have_a_full_runs_columns_and_nearly_its_values(grown):
    changed = grown.read("1", "predictions")
    full = grown.read("full", "predictions")
    assert changed.index.equals(grown.read("1", "changes").index) and changed.dtypes.equals(full.dtypes)
    gaps = np.abs(matrix(changed, "probabilities") - matrix(full.loc[changed.index], "probabilities"))
    assert gaps.mean() < 0.02 and set(changed.reasons.map(len)) == {2}
    assert grown.current("1", "predictions").index.equals(full.index)


def test_a_new_node_gets_the_vector_that_apply_gives_it_and_apply_then_knows_it(tmp_path):
    graph = Growing(tmp_path)
    graph.run()
    edges = graph.add("edges", pd.DataFrame({"src": [900, 900, 900], "dst": [3, 6, 7]}))
    nodes = graph.add("nodes", graph.node_rows(np.array([900, 901])))
    graph.update("0", "1")
    applied = load(tmp_path / "runs/0").transform(edges, nodes).to_pandas().set_index("id").sort_index()
    np.testing.assert_allclose(matrix(graph.read("1", "changes").loc[[900, 901]]), matrix(applied), atol=2e-3)

    later = pd.DataFrame({"src": [902], "dst": [900]}), graph.node_rows(np.array([902]))
    load(tmp_path / "runs/1").save(tmp_path / "copy")
    expected = load(tmp_path / "runs/1").predict(*later)
    assert expected.select(["id", "fallback"]).to_pylist() == [{"id": 902, "fallback": False}]
    (tmp_path / "runs").rename(tmp_path / "moved")
    assert load(tmp_path / "copy").predict(*later) == load(tmp_path / "moved/1").predict(*later) == expected


def test_no_label_reaches_its_own_prediction(tmp_path):
    probabilities = []
    for label in (0, 1):
        graph = Growing(tmp_path / str(label))
        file = graph.folder / "nodes/part-001.parquet"
        nodes = pd.read_parquet(file)
        nodes.loc[6, "label"] = label
        nodes.to_parquet(file)
        graph.run()
        for night in (1, 2):  # on the second night, the new neighbours' means hold the label
            graph.add("edges", pd.DataFrame({"src": [6, 6, 9 * night], "dst": [9 * night, 100 + night, 101]}))
            graph.update(str(night - 1), str(night))
        probabilities.append(matrix(graph.read("2", "predictions").loc[[6, 101]], "probabilities"))
    np.testing.assert_allclose(probabilities[0][0], probabilities[1][0], atol=1e-5)
    assert np.abs(probabilities[0][1] - probabilities[1][1]).max() > 1e-4  # a neighbour does see it


def test_a_node_whose_row_comes_after_its_edges_gets_its_features_then(tmp_path):
    graph = Growing(tmp_path)
    graph.run()
    graph.add("edges", pd.DataFrame({"src": [900, 900], "dst": [3, 4]}))
    graph.update("0", "1")
    graph.recompute("0", "without")
    graph.add("nodes", graph.node_rows(np.array([900])))
    assert graph.update("1", "2")["update"]["changed_nodes"] == 1
    graph.recompute("0", "with")
    for run, full in (("1", "without"), ("2", "with")):
        updated, expected = (stored(graph, each, RUNNING) for each in (run, full))
        features = (rows["features"] * rows["feature_scale"] for rows in (updated, expected))
        np.testing.assert_allclose(*features, atol=1e-2)
    assert not np.allclose(*(matrix(graph.read(run, "changes").loc[[900]]) for run in "12"), atol=1e-2)


def test_text_files_and_id_spaces_without_a_node_table(tmp_path):
    graph = Growing(tmp_path / "source")
    edges = pd.read_parquet(graph.folder / "edges").rename(columns={"src": "user", "dst": "item"})
    graph.graph = {"edges": str(tmp_path / "log"), "columns": {"source": "user", "target": "item"}}
    (tmp_path / "log").mkdir()
    edges.assign(user="u" + edges.user.astype(str)).to_csv(tmp_path / "log/a.csv", index=False)
    job = {"candidates": ["paper"], "metrics": ["reconstruction"], "predict": False}
    graph.run(graph={"id_spaces": {"source": "user", "target": "item"}}, **job)
    (tmp_path / "log/b.csv").write_text("user,item\n5,5\n5,7000\n")
    assert graph.update("0", "1")["update"]["new_nodes"] == 2
    assert sorted(graph.read("1", "changes").space.items()) == [("5", "item"), ("5", "user"), ("7000", "item")]
    assert len(graph.current("1", "embeddings")) == len(graph.current("0", "embeddings")) + 2


@pytest.mark.parametrize(
    "case", ["categories and text ids", "wide features", "no relations", "directed, read both ways", "a real target"]
)
def test_other_kinds_of_graph_stay_close_to_a_full_run(tmp_path, monkeypatch, case):
    if case == "no relations":  # as when the nodes' own columns settle their labels
        inputs = node_task.label_free_inputs
        monkeypatch.setattr(node_task, "label_free_inputs", lambda *given, **_: inputs(*given, with_neighbours=False))

    class Other(Growing):
        def add(self, table, frame):
            if case == "categories and text ids":
                frame = frame.assign(
                    **{name: "n" + frame[name].astype(str) for name in {"id", "src", "dst"} & {*frame}}
                )
            elif table == "nodes" and case == "wide features":
                frame = frame.assign(features=[np.tile(row, 90) for row in frame.features])
            elif table == "nodes" and case == "a real target":
                frame = frame.assign(label=frame.label * 0.5 + 0.25)
            return super().add(table, frame)

    graph = Other(tmp_path)
    job = {
        "categories and text ids": {"graph": {"columns": {"features": ["features", "country"]}}},
        "directed, read both ways": {"graph": {"directed": True}, "candidates": ["narrow_undirected"]},
    }
    graph.run(**job.get(case, {}))
    graph.add("edges", pd.DataFrame({"src": [900, 900], "dst": [3, 6]}))  # a node without a row
    assert not graph.update("0", "1")["update"]["is_full"]
    graph.grow()
    assert not graph.update("1", "2")["update"]["is_full"]
    graph.recompute("2", "full")
    updated, full = (graph.current(run, "predictions") for run in ("2", "full"))
    column = "prediction" if case == "a real target" else "probabilities"
    assert updated.index.equals(full.index) and np.abs(matrix(updated, column) - matrix(full, column)).mean() < 0.02


def test_the_number_of_shards_changes_nothing_even_where_some_are_empty(tmp_path):
    graph = Growing(tmp_path)
    graph.run()
    graph.add("edges", pd.DataFrame({"src": [900, 901, 902, 903], "dst": [3, 900, 901, 904]}))
    for shards in (1, 12):
        assert not graph.update("0", f"in {shards}", overrides={"resources.shards": shards})["update"]["is_full"]
    for output in ("changes", "predictions"):
        pd.testing.assert_frame_equal(graph.read("in 1", output), graph.read("in 12", output), atol=1e-4)

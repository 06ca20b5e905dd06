"""Whole jobs on graphs whose edges have types or signs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifierCV

import graphops_workflows
from benchmarks.typed_graphs import types_follow_pairs, types_follow_sources
from graphops import InputError
from graphops_workflows import load, rank
from graphops_workflows.cli import main
from support import assert_same_scores, read_results, run, write_graph

BY_TYPE = {"columns": {"type": "type"}}
LINEAR = {"model": "linear"}
SMALL = {
    "name": "small",
    "normalize": False,
    "parts": [
        {"features": "type_counts", "layers": 0, "normalize": False},
        {"features": "rounds", "dim": 16, "layers": 1, "apart": ["types"], "direction": "undirected"},
        {"dim": 32, "layers": 1, "apart": ["types", "directions"]},
    ],
}


def guesses(predictions):
    return predictions.sort_values("id").prediction.to_numpy()


def next_night(first, out, edges):
    edges.to_parquet(path := out.with_suffix(".parquet"))
    return graphops_workflows.run(first / "recipe.yaml", edges=path, out=out)


def test_the_default_job_comes_close_to_the_best_possible_where_only_types_carry_the_label():
    graph = types_follow_sources(3000, 3)
    ranked = rank(graph.edges, graph.nodes, graph=BY_TYPE | {"directed": True}, predict=True, save="none")
    best = graph.accuracy(graph.best_guesses)
    assert best > 0.75
    assert graph.accuracy(guesses(ranked.predictions.to_pandas())) > best - 0.02


def test_types_beyond_the_groups_are_still_counted_apart():
    graph = types_follow_sources(9000, 30)
    ranked = rank(
        graph.edges, graph.nodes, graph=BY_TYPE | {"directed": True}, candidates=["type_counts"], predict=LINEAR
    )
    assert len(ranked.metrics["graph"]["edge_types"]) == 16
    assert graph.accuracy(guesses(ranked.predictions.to_pandas())) > graph.accuracy(graph.best_guesses) - 0.02


def test_a_late_negative_weight_brings_the_typed_candidates_and_the_scores_of_each_sign(tmp_path, monkeypatch):
    monkeypatch.setattr("graphops.io.inputs._INSPECTED_ROWS", 100)
    graph = types_follow_pairs(600, truthful=0.95)
    edges = graph.edges.sort_values("type")
    edges = edges.assign(weight=np.where(edges.pop("type") == "agrees", 1, -1))
    results = run(tmp_path / "out", write_graph(tmp_path, edges, dict(graph.nodes)), predict=LINEAR)
    assert {group["name"] for group in results["graph"]["edge_types"]} == {"positive", "negative"}
    assert results["recommended"]["candidate"] == "typed"
    assert graph.accuracy(guesses(pd.read_parquet(tmp_path / "out/predictions"))) > 0.9


def test_without_labels_the_default_vectors_still_hold_the_types():
    graph = types_follow_sources(600, 3)
    ranked = rank(graph.edges, graph=BY_TYPE | {"directed": True})
    vectors = np.stack(ranked.vectors().to_pandas().sort_values("id").embedding)
    probe = RidgeClassifierCV().fit(vectors[~graph.is_test], graph.labels[~graph.is_test])
    assert graph.accuracy(probe.predict(vectors)) > 0.7
    assert ranked.recommended["expected"]["value"] > 0.9


def test_the_type_that_carries_the_label_is_the_one_that_matters(tmp_path):
    graph = types_follow_pairs(1000, truthful=0.999)
    noise = types_follow_pairs(1000, seed=1).edges.assign(type="<b>visits")
    edges = pd.concat([graph.edges.query("type == 'agrees'"), noise])
    results = run(tmp_path / "out", write_graph(tmp_path, edges, dict(graph.nodes)) | BY_TYPE, [SMALL])
    scores = {group["name"]: group["scores"] for group in results["graph"]["edge_types"]}
    assert scores["agrees"]["loss_without"]["value"] > 0.1 > abs(scores["<b>visits"]["loss_without"]["value"])
    assert scores["agrees"]["alone"]["value"] > 0.65 > scores["<b>visits"]["alone"]["value"]
    report = (tmp_path / "out/report.html").read_text()
    assert "The labels depend on: agrees." in report and "&lt;b&gt;visits" in report and "<b>visits" not in report


def test_a_node_without_edges_of_any_type_may_be_saved_as_zeros():
    graph = types_follow_pairs(100)
    ranked = rank(graph.edges, pd.DataFrame({"id": range(101)}), graph=BY_TYPE, candidates=[{"apart": ["types"]}])
    assert not ranked.vectors().to_pandas().set_index("id").embedding[100].any()


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A first night on a directed graph with three telling types and the idle type 7, and two types of node."""
    folder = tmp_path_factory.mktemp("typed")
    graph = types_follow_sources(400, 3)
    edges = pd.concat([graph.edges, types_follow_sources(400, 3, seed=1).edges[::6].assign(type=7)], ignore_index=True)
    edges = edges.assign(src_type="user", dst_type=np.where(edges.dst % 2, "user", "page"))
    files = write_graph(folder, edges, dict(graph.nodes.assign(type="user")))
    job = {"graph": files | BY_TYPE | {"directed": True}, "candidates": [SMALL], "predict": LINEAR}
    job["metrics"] = ["recoverability", "link_prediction"]
    run(folder / "first", **job)
    return folder / "first", edges, job


def typed_vectors(out):
    rows = pd.read_parquet(out / "embeddings/small-1").sort_values(["space", "id"])
    return np.stack(rows.embedding)


@pytest.mark.parametrize("resources", [{"shards": 3}, {"shards": 2, "ranges": 2}])
def test_any_sharding_gives_the_same_result(night, tmp_path, resources):
    first, _, job = night
    assert_same_scores(run(tmp_path, resources=resources, **job), read_results(first))
    np.testing.assert_allclose(typed_vectors(tmp_path), typed_vectors(first), atol=1e-3)


def test_a_stopped_run_resumes_with_its_relations(night, tmp_path):
    first, _, job = night
    run(tmp_path, keep="all", **job)
    (tmp_path / "metrics.json").unlink()
    resumed = run(tmp_path, keep="all", resources={"shards": 2}, **job)
    stages = resumed["timings"]["stages"]
    assert all(stages[name]["reused"] == stages[name]["units"] > 0 for name in ("partition", "embed", "score"))
    assert_same_scores(resumed, read_results(first))


def test_a_recipe_keeps_its_groups_and_columns_when_types_come_and_go(night, tmp_path):
    first, edges, _ = night
    before = read_results(first)
    next_night(first, tmp_path / "same", edges)
    np.testing.assert_allclose(typed_vectors(tmp_path / "same"), typed_vectors(first), atol=1e-3)

    after = next_night(first, tmp_path / "later", edges.replace({"type": {7: 9}}))
    assert [group["name"] for group in after["graph"]["edge_types"]] == [
        each["name"] for each in before["graph"]["edge_types"]
    ]
    assert after["graph"]["edge_types"][-1]["edges"] == 0
    assert "does not know: '9'" in after["graph"]["warnings"][0]
    assert "no edge has the recipe's type '7'" in after["graph"]["warnings"][1]
    assert typed_vectors(tmp_path / "later").shape == typed_vectors(first).shape
    earlier, later = (pd.read_parquet(out / "predictions") for out in (first, tmp_path / "later"))
    assert set(later.space) == {"user", "page"}
    assert (guesses(earlier.query("space == 'user'")) == guesses(later.query("space == 'user'"))).mean() > 0.85


def test_a_recipe_without_signs_refuses_a_negative_weight(night, tmp_path):
    first, edges, _ = night
    with pytest.raises(InputError, match=r"negative weights.*fitted without"):
        next_night(first, tmp_path / "later", edges.assign(weight=-1.0))


def test_plan_names_the_groups_and_the_typed_candidates(night, capsys):
    _, _, job = night
    assert main(["plan", "--edges", job["graph"]["edges"], "--set", "graph.columns.type=type"]) == 0
    printed = capsys.readouterr().out
    assert "edge types: 4 seen" in printed and "type_counts" in printed


def test_new_nodes_are_refused_by_vectors_that_read_types(night):
    with pytest.raises(InputError, match=r"tell the types of edges apart.*Run its recipe"):
        load(night[0])


def test_a_predictor_reads_the_types_of_a_new_nodes_edges(tmp_path):
    graph = types_follow_pairs(900, truthful=0.95)
    is_new = (graph.edges.src >= 800) | (graph.edges.dst >= 800)
    files = write_graph(tmp_path, graph.edges[~is_new], dict(graph.nodes[:800]))
    run(tmp_path / "out", files | BY_TYPE, [{"name": "blind", "dim": 8}], predict=LINEAR)
    predicted = load(tmp_path / "out").predict(graph.edges[is_new]).to_pandas().query("id >= 800")
    assert (predicted.prediction == graph.labels[predicted.id]).mean() > 0.85

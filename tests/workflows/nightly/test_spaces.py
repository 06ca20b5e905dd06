"""Vectors keep their space from night to night, and a night that has lost it publishes nothing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphops_workflows
from benchmarks.growing import GrowingGraph
from graphops.embedding.alignment import fit_rotation
from graphops.errors import RunError
from graphops_workflows.check import check
from support import run, saved, write_graph

GRAPH = GrowingGraph(3000, homophily=0.4, labelled_share=0.3)
UNCENTRED = {"name": "deep", "dim": 32, "weights": "mean", "epsilon": -0.7, "layers": 16}


def accuracy_on_old_nodes(out):
    predicted = pd.read_parquet(out / "predictions").set_index("id")["prediction"]
    nodes = GRAPH.all_nodes[: GRAPH.first_nodes].query("not is_labelled")
    return (predicted[nodes["id"]] == nodes["label"]).mean()


def next_night(first, out, graph, **overrides):
    return graphops_workflows.run(first / "recipe.yaml", out=out, date="2026-01-02", overrides=overrides, **graph)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Beside the well-mixed graph there are isolated nodes, whose vectors lie thousands of times further out."""
    folder = tmp_path_factory.mktemp("first")
    graph = write_graph(folder, GRAPH.edges(0), with_isolated_nodes(0).to_dict("series"))
    run(folder / "out", graph, [UNCENTRED], predict={"model": "linear"}, date="2026-01-01")
    return folder / "out"


def with_isolated_nodes(night):
    return pd.concat([GRAPH.nodes(night), pd.DataFrame({"id": np.arange(-160, -100)})], ignore_index=True)


def test_a_saved_predictor_holds_and_the_run_states_its_score(first, tmp_path):
    nodes = with_isolated_nodes(6).drop(columns="label")
    results = next_night(first, tmp_path / "out", write_graph(tmp_path, GRAPH.edges(6), nodes.to_dict("series")))
    assert accuracy_on_old_nodes(tmp_path / "out") > accuracy_on_old_nodes(first) - 0.01 > 0.8
    assert results["recommended"]["expected"] == results["outputs"]["predictions"]["retested"]
    assert results["recommended"]["expected"]["value"] == pytest.approx(accuracy_on_old_nodes(first), abs=0.05)


@pytest.mark.parametrize(("overrides", "cause"), [({}, "predictor has collapsed"), ({"predict": False}, "left the")])
def test_a_night_whose_unchanged_nodes_collapse_publishes_nothing(first, tmp_path, overrides, cause):
    edges = GRAPH.edges(0)
    rewired = edges.assign(dst=np.random.default_rng(0).permutation(edges["dst"]))  # Every degree stays.
    graph = write_graph(tmp_path, rewired, with_isolated_nodes(0).to_dict("series"))
    with pytest.raises(RunError, match=cause):
        next_night(first, tmp_path / "out", graph, **overrides)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["_graphops"]
    assert cause in check(tmp_path / "out").summary


def test_no_default_vectors_are_dominated_by_one_direction(tmp_path):
    dense = GrowingGraph(500, homophily=0.4, edges_per_node=150, features=4)
    run(tmp_path / "out", dense.write(0, tmp_path), save="all", metrics=["reconstruction"])
    for folder in (tmp_path / "out/embeddings").iterdir():
        vectors = saved(tmp_path / "out", folder.name)[1]
        directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        assert (directions.mean(axis=0) ** 2).sum() < 0.5, folder.name


@pytest.mark.parametrize(("readout", "status"), [([], "regressed"), (["centre"], "fine")])
def test_without_a_recipe_check_sees_the_shared_direction_move(tmp_path, readout, status):
    for night in (0, 2):
        job = {"metrics": ["reconstruction"], "date": f"2026-01-0{night + 1}"}
        run(tmp_path / "out", GRAPH.write(night, tmp_path), [UNCENTRED | {"readout": readout}], **job)
        verdict = check(tmp_path / "out", tmp_path / "history")
    assert verdict.status == status
    assert status == "fine" or "one shared direction. Add the readout `centre`" in verdict.regressions[0]


@given(st.integers(0, 1000), st.sampled_from([1.0, 1e-3]))
def test_the_rotation_of_the_inliers_is_found_whatever_the_outliers_do(seed, spread):
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.normal(size=(8, 8)))[0]
    rows = random.normal(size=8) + spread * random.normal(size=(400, 8))
    targets = rows @ rotation
    rows[::40] = targets[::40] = 1000 * spread * random.normal(size=(10, 8))
    errors = np.linalg.norm(rows @ fit_rotation(rows, targets) - targets, axis=1)
    assert np.median(errors) < 0.5 * spread * 8**0.5

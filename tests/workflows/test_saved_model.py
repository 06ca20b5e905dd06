"""A run's model answers later nights without labels, and new nodes without a run."""

import gc
import shutil

import numpy as np
import pandas as pd
import pytest

import graphops_workflows
from graphops import InputError
from graphops.io.location import Location
from graphops.runtime.checked import read_checked, write_checked
from graphops.runtime.manifest import FORMAT
from graphops_workflows import load, rank
from graphops_workflows.apply import later_job
from graphops_workflows.check import check
from graphops_workflows.cli import main
from support import random_tables, run, saved, write_graph

_EDGES, _NODES = random_tables(nodes=900, edges=3600, weighted=True)
EDGES, X = pd.DataFrame(_EDGES), np.array(_NODES["features"])
TRUTH = pd.Series(np.array(["pear", "apple", "fig"])[_NODES["label"]], _NODES["id"])
NODES = pd.DataFrame({"id": _NODES["id"], "size": X[:, 0], "vector": list(X[:, 1:]), "fruit": TRUTH.to_numpy()})
NEW = NODES["id"][800:]
IS_NEW = EDGES["src"].isin(NEW) | EDGES["dst"].isin(NEW)
NEW_EDGES, NEW_NODES = EDGES[IS_NEW], NODES[800:].drop(columns="fruit")
OLD_NODES = NODES[:800].assign(fruit=NODES["fruit"][:500])
COLUMNS = {"columns": {"label": "fruit", "features": "*"}}
CANDIDATE = {
    "name": "both",
    "parts": [
        {"features": "scaled", "aggregator": "walk", "layers": [0, 1], "normalize": False},
        {"features": "rounds", "dim": 16, "aggregator": "walk", "layers": 1},
    ],
}


def files(folder, edges, nodes):
    folder.mkdir(parents=True)
    edges.to_parquet(folder / "edges", index=False)
    nodes.to_parquet(folder / "nodes", index=False)
    return {"edges": str(folder / "edges"), "nodes": str(folder / "nodes")}


def predictions(out):
    return pd.read_parquet(out / "predictions").set_index("id").sort_index()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    graph = files(folder / "graph", EDGES[~IS_NEW], OLD_NODES) | COLUMNS
    run(folder / "out", graph, [CANDIDATE], {"shards": 3}, predict={"reasons": 2}, neighbours=True, date="2026-01-01")
    return folder / "out"


def night(first, folder, edges, nodes, day=2, **overrides):
    tables = files(folder / "graph", edges, nodes)
    job = {"out": folder / "out", "overrides": overrides, "date": f"2026-01-0{day}"}
    return graphops_workflows.run(first / "recipe.yaml", **tables, **job)


def test_a_night_without_labels_writes_what_the_first_run_wrote(first, tmp_path):
    results = night(first, tmp_path, EDGES[~IS_NEW], OLD_NODES.drop(columns="fruit"))
    night(tmp_path / "out", tmp_path / "third", EDGES[~IS_NEW], OLD_NODES.assign(fruit=None), day=3)
    before = predictions(first)
    for after in map(predictions, (tmp_path / "out", tmp_path / "third/out")):
        assert (after["prediction"] == before["prediction"]).all() and "reasons" in after
        np.testing.assert_allclose(np.stack(after["probabilities"]), np.stack(before["probabilities"]), atol=5e-3)
    assert (tmp_path / "out/neighbours").is_dir() and "not scored" in results["outputs"]["predictions"]["statement"]
    verdicts = [check(out, tmp_path / "history") for out in (first, tmp_path / "out", tmp_path / "third/out")]
    assert [(verdict.status, verdict.changes) for verdict in verdicts] == [("fine", [])] * 3


def test_new_labels_score_the_saved_predictor_and_refit_learns_them(first, tmp_path):
    later = NODES.assign(fruit=NODES["fruit"].where(NODES["fruit"] != "apple"))  # so the classes have other codes
    found = night(first, tmp_path / "saved", EDGES, later)["outputs"]["predictions"]
    unseen = later[500:].dropna()["id"]
    right = predictions(tmp_path / "saved/out")["prediction"][unseen] == TRUTH[unseen]
    assert found["scores"]["accuracy"]["value"] == pytest.approx(right.mean()) and right.mean() > 0.9
    night(first, tmp_path / "refit", EDGES, later, **{"predict.refit": True})
    assert set(predictions(tmp_path / "refit/out")["prediction"]) == {"pear", "fig"}


def test_a_class_that_is_new_tonight_counts_as_missed(first, tmp_path):
    later = NODES.assign(fruit=NODES["fruit"].where(NODES.index < 700, "plum"))
    found = night(first, tmp_path, EDGES, later)["outputs"]["predictions"]
    right = predictions(tmp_path / "out")["prediction"][later.id[500:]].to_numpy() == later.fruit[500:]
    assert found["scores"]["accuracy"]["value"] == pytest.approx(right.mean()) and right.mean() <= 0.5


def test_a_later_job_does_not_read_the_first_nights_files(tmp_path):
    (recipe := tmp_path / "recipe.yaml").write_text("{date: 2026-01-01, predict: true, graph: {edges: 'day={date}'}}")
    with pytest.raises(InputError, match="give --date"):
        later_job(str(recipe), None, None, None, ())
    job = later_job(str(recipe), None, None, "2026-01-02", ["predict.model=linear"])
    assert job.graph.edges.endswith("day=2026-01-02") and job.predict.model == "linear"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("lost", "predictions/ was not written"), ("shift", "distribution of predictions/"), ("score", "accuracy of")],
)
def test_check_watches_the_predictions(first, tmp_path, change, complaint):
    nodes, overrides = OLD_NODES.drop(columns="fruit"), {"predict": False} if change == "lost" else {}
    if change == "shift":
        nodes = nodes.assign(size=nodes["size"] + 5, vector=list(0 * X[:800, 1:]))
    elif change == "score":
        nodes = nodes.assign(fruit=np.roll(NODES["fruit"][:800], 1))
    night(first, tmp_path, EDGES[~IS_NEW], nodes, **overrides)
    check(shutil.copytree(first, tmp_path / "first"), tmp_path / "history")
    assert any(complaint in line for line in check(tmp_path / "out", tmp_path / "history").regressions)


def test_new_nodes_get_nearly_what_a_whole_run_gives_them(first, tmp_path):
    night(first, tmp_path, EDGES, NODES.assign(fruit=OLD_NODES["fruit"]))
    model, (ids, whole) = load(first), saved(tmp_path / "out", "both-1")
    vectors = model.transform(NEW_EDGES, NEW_NODES).to_pandas().set_index("id").sort_index()
    assert list(vectors.index) == sorted(NEW)
    cosines = (np.stack(vectors["embedding"]) * whole[np.isin(ids, NEW)]).sum(axis=1)
    of_old_nodes = (saved(first, "both-1")[1] * whole[~np.isin(ids, NEW)]).sum(axis=1)  # which a rerun moves too
    assert np.median(cosines) > np.median(of_old_nodes) - 0.04
    assert cosines[~vectors["fallback"]].min() > of_old_nodes.min()  # without edges, `rounds` is a node's own noise
    found = model.predict(NEW_EDGES, NEW_NODES).to_pandas().set_index("id")
    assert (found["prediction"] == predictions(tmp_path / "out")["prediction"][found.index]).mean() > 0.96
    assert (found["fallback"] == ~found.index.isin([*EDGES["src"], *EDGES["dst"]])).all() and found["fallback"].any()


def test_a_chain_of_new_nodes_is_reached_and_a_lone_pair_gets_the_prior(tmp_path):
    edges, nodes = random_tables(nodes=300, edges=900)
    ranked = rank(pd.DataFrame(edges), pd.DataFrame(nodes)[["id", "label"]], candidates=["paper"], predict=True)
    new = pd.DataFrame({"src": [-1, -2, -8], "dst": [nodes["id"][5], -1, -9]})
    found = ranked.model.predict(new).to_pandas().set_index("id")
    assert found["fallback"].to_dict() == {-1: False, -2: False, -8: True, -9: True}
    np.testing.assert_allclose(found["probabilities"][-8], 1 / 3, atol=1e-6)

    ranked.model.save(tmp_path / "kept")
    expected, folder = ranked.model.transform(new), ranked.model._root
    del ranked
    gc.collect()
    assert load(tmp_path / "kept").transform(new) == expected and not folder.exists()


def test_apply_writes_the_same_folders_from_a_moved_model(first, tmp_path):
    flags = [f"--{name}={path}" for name, path in files(tmp_path / "new", NEW_EDGES, NEW_NODES).items()]
    load(first).save(tmp_path / "moved")
    assert main(["apply", str(tmp_path / "moved"), *flags, "--out", str(tmp_path / "out")]) == 0
    expected = load(first).predict(NEW_EDGES, NEW_NODES).to_pandas().set_index("id").sort_index()
    pd.testing.assert_frame_equal(predictions(tmp_path / "out"), expected)

    lists, (ids, old) = pd.read_parquet(tmp_path / "out/neighbours"), saved(first, "both-1")
    for node, vector in pd.read_parquet(tmp_path / "out/embeddings/both-1")[["id", "embedding"]].to_numpy():
        own = lists[lists["id"] == node]
        np.testing.assert_allclose(own["score"], -np.sort(-old @ vector)[:10], atol=2e-3)
        np.testing.assert_allclose(own["score"], old[np.searchsorted(ids, own["neighbour"])] @ vector, atol=2e-3)
    assert main(["apply", str(first), *flags, "--out", str(first)]) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("column", "no column 'size'"),
        ("weight", "no column 'weight'"),
        ("ids", "ids are integers, and the new ones are strings"),
        ("rows", "vectors-00001.rows is missing or damaged"),
        ("arrays", "arrays.npz is missing or damaged"),
        ("newer", "Upgrade"),
        ("nothing", "holds no saved model"),
    ],
)
def test_bad_input_to_apply_is_named_and_writes_nothing(first, tmp_path, capsys, fault, message):
    model, edges, nodes = shutil.copytree(first, tmp_path / "model"), NEW_EDGES, NEW_NODES
    if fault in ("column", "weight"):
        edges, nodes = (edges, nodes.drop(columns="size")) if fault == "column" else (edges[["src", "dst"]], nodes)
    elif fault == "ids":
        edges = edges.assign(src="n" + edges["src"].astype(str), dst="n" + edges["dst"].astype(str))
        nodes = nodes.assign(id="n" + nodes["id"].astype(str))
    elif fault in ("rows", "arrays"):
        path = model / "recipe" / message.split()[0]
        path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    elif fault == "newer":
        description = Location.of(model / "recipe/recipe.json")
        write_checked(description, read_checked(description) | {"format": FORMAT + 1})
    else:
        shutil.rmtree(model / "recipe")
    flags = [f"--{name}={path}" for name, path in files(tmp_path / "new", edges, nodes).items()]
    assert main(["apply", str(model), *flags, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_new_user_gets_items_that_it_lacks(tmp_path):
    users = np.repeat(np.arange(200), 6)
    edges = {"src": users, "dst": users % 5 + 5 * np.random.default_rng(0).integers(10, size=1200)}
    graph = write_graph(tmp_path, edges) | {"id_spaces": {"source": "user", "target": "item"}}
    factors = {"name": "f", "features": "factors", "dim": 8, "aggregator": "history", "layers": 1, "normalize": False}
    run(tmp_path / "out", graph, [factors], metrics=["retrieval"], neighbours={"k": 7})
    lists = load(tmp_path / "out").neighbours(pd.DataFrame({"src": 999, "dst": [2, 7, 12]})).to_pandas()
    assert set(lists["neighbour"]) == set(range(17, 50, 5)) and set(lists["neighbour_space"]) == {"item"}
    with pytest.raises(InputError, match="no predictor"):
        load(tmp_path / "out").predict(pd.DataFrame({"src": [999], "dst": [2]}))

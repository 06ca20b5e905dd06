import shutil

import numpy as np
import pyarrow as pa
import pytest

import graphops_workflows
from graphops.io.location import Location
from graphops.runtime.manifest import FORMAT
from graphops_workflows.cli import main
from support import random_tables, run, saved, write, write_graph

EDGES, NODES = random_tables(nodes=500, edges=2000)
X = np.array(NODES["features"])
TABLE = {
    "id": NODES["id"],
    "label": NODES["label"],
    "size": np.exp(X[:, 0]),
    "vector": list(X),
    "town": np.array(["a", "b", "1e3"])[NODES["label"]],
}
EVERYTHING = {"columns": {"features": "*"}, "bad_features": "impute"}
ROUNDS = {"features": "rounds", "dim": 24, "aggregator": "walk", "layers": 1}
FITTED = {
    "name": "007",
    "parts": [{"features": "scaled", "dim": 8, "layers": [0, 1]}, ROUNDS],
    "readout": [{"name": "components", "width": 30}],
}


def again(recipe, out, **tables):
    return graphops_workflows.run(recipe / "recipe.yaml", out=out, **tables)


@pytest.mark.parametrize(
    "candidate",
    ["joined", "whitened", FITTED, {"name": "t", "dim": "auto", "hidden": 8, "train": {"steps": 5}}],
    ids=["joined", "whitened", "fitted", "trained"],
)
def test_a_moved_recipe_makes_the_same_vectors(tmp_path, candidate):
    graph = write_graph(tmp_path, EDGES, TABLE) | EVERYTHING
    first = run(tmp_path / "first", graph, [candidate, "noise"], metrics=["recoverability"], seed=5)
    label = "{candidate}-{layers}".format(**first["recommended"])
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    second = again(moved, tmp_path / "second")
    assert [path.name for path in (tmp_path / "second/embeddings").iterdir()] == [label] and len(second["results"]) == 1
    assert abs(saved(tmp_path / "second", label)[1] - saved(moved, label)[1]).max() < 1e-4


def test_new_nodes_and_categories_land_in_the_old_space(tmp_path):
    old = np.isin(EDGES["src"], NODES["id"][20:]) & np.isin(EDGES["dst"], NODES["id"][20:])
    graph = write_graph(tmp_path / "old", pa.table(EDGES).filter(old), pa.table(TABLE)[20:]) | EVERYTHING
    run(tmp_path / "first", graph, [FITTED])
    tonight = TABLE | {"town": np.where(np.arange(500) < 5, "new", TABLE["town"]), "more": X[:, 1]}
    again(tmp_path / "first", tmp_path / "second", **write_graph(tmp_path / "new", EDGES, tonight))
    (old_ids, before), (ids, after) = (saved(tmp_path / name, "007-1") for name in ("first", "second"))
    assert len(ids) == 500 and np.median((after[np.isin(ids, old_ids)] * before).sum(axis=1)) > 0.95
    anchors = [np.load(tmp_path / name / "recipe/arrays.npz") for name in ("first", "second")]
    np.testing.assert_array_equal(anchors[1]["anchors/vectors"][:480], anchors[0]["anchors/vectors"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("column", "no column 'town'"),
        ("width", "fitted on 'vector' as a vector of width 11"),
        ("nodes", "only 0 of the recipe's 500 anchor nodes"),
        ("arrays", "arrays.npz is missing or damaged"),
        ("format", "Upgrade"),
    ],
)
def test_a_recipe_that_cannot_work_says_why(tmp_path, capsys, fault, message):
    from graphops.runtime.checked import read_checked, write_checked

    run(tmp_path / "first", write_graph(tmp_path, EDGES, TABLE) | EVERYTHING, [FITTED], save="none")
    edges, nodes = EDGES, dict(TABLE)
    if fault == "column":
        del nodes["town"]
    elif fault == "width":
        nodes["vector"] = list(X[:, 1:])
    elif fault == "nodes":
        edges, nodes["id"] = {end: -1 - ids for end, ids in EDGES.items()}, -1 - nodes["id"]
    elif fault == "arrays":
        (tmp_path / "first/recipe/arrays.npz").write_bytes(b"")
    else:
        description = Location.of(tmp_path / "first/recipe/recipe.json")
        write_checked(description, read_checked(description) | {"format": FORMAT + 1})
    flags = [f"--{name}={path}" for name, path in write_graph(tmp_path / "new", edges, nodes).items()]
    assert main(["run", str(tmp_path / "first/recipe.yaml"), *flags, "--out", str(tmp_path / "second")]) == 2
    assert message in capsys.readouterr().err


def test_a_dated_job_gives_a_recipe_that_takes_a_date(tmp_path):
    for day, edges in (("2026-01-01", 1900), ("2026-01-02", 2000)):
        write(tmp_path / f"edges/day={day}/part", pa.table(EDGES)[:edges])
    graph = {"edges": tmp_path / "edges", "partitions": {"day": "{date}"}}
    run(tmp_path / "first", graph, ["paper"], date="2026-01-01")
    assert again(tmp_path / "first", tmp_path / "second", date="2026-01-02")["graph"]["edges"] == 2000


def test_a_recipe_keeps_its_scales_when_the_features_move(tmp_path):
    moved = np.where(np.arange(500)[:, None] < 250, X, 3 * X + 4)
    run(tmp_path / "first", write_graph(tmp_path / "old", EDGES, NODES), ["table"])
    again(
        tmp_path / "first",
        tmp_path / "second",
        **write_graph(tmp_path / "new", EDGES, NODES | {"features": list(moved)}),
    )
    (ids, before), (_, after) = (saved(tmp_path / name, "table-0") for name in ("first", "second"))
    is_same = np.isin(ids, NODES["id"][:250])
    np.testing.assert_allclose(after[is_same], before[is_same], atol=1e-5)
    assert abs(after - before)[~is_same].max(axis=1).min() > 1


def test_a_known_rotation_is_undone(tmp_path):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(11, 11)))[0]
    candidate = {"name": "w", "features": "contextual", "layers": 1, "whiten": True}
    run(tmp_path / "first", write_graph(tmp_path / "old", EDGES, NODES), [candidate])
    rotated = write_graph(tmp_path / "new", EDGES, NODES | {"features": list(X @ rotation)})
    again(tmp_path / "first", tmp_path / "second", **rotated)
    np.testing.assert_allclose(saved(tmp_path / "second", "w-1")[1], saved(tmp_path / "first", "w-1")[1], atol=1e-3)

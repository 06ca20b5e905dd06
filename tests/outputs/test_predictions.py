import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markupsafe import escape
from sklearn import metrics

from graphops import InputError
from graphops.predict.predictors import PREDICTORS
from support import random_labels, random_tables, run, write, write_graph

EDGES, NODES = random_tables(nodes=600, edges=1200)
X = np.array(NODES["features"])
SPLIT = np.where(np.arange(600) < 400, "train", "test")


def predict(folder, nodes, candidates=("table", "context"), resources=None, **graph):
    files = write_graph(folder, EDGES, {"id": NODES["id"]} | nodes) | graph
    results = run(folder / "out", files, list(candidates), resources, predict=True, metrics=["recoverability"])
    table = pq.read_table(folder / "out/predictions")
    assert sorted(table["id"].to_pylist()) == sorted(NODES["id"])
    return results, table.take(pa.compute.index_in(NODES["id"], table["id"]))


def test_classes_come_back_in_the_users_words(tmp_path):
    words = np.array(["pear", "apple", "fig"])[NODES["label"]]
    results, table = predict(
        tmp_path, {"label": pa.array(words, mask=SPLIT == "test"), "x": list(X)}, resources={"shards": 3}
    )
    classes, probabilities = json.loads(table.schema.metadata[b"classes"]), np.stack(table["probabilities"].to_numpy())
    assert classes == ["apple", "fig", "pear"] and table["prediction"].to_pylist() == [
        classes[i] for i in probabilities.argmax(1)
    ]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    right, reported = table["prediction"].to_numpy() == words, results["outputs"]["predictions"]
    assert right[400:].mean() > 0.9 and reported["scores"]["accuracy"]["value"] == pytest.approx(right[:400].mean())
    assert escape(reported["statement"]) in (tmp_path / "out/report.html").read_text()


def test_other_targets(tmp_path):
    real = 5e4 + 1e3 * X[:, 0]
    assert metrics.r2_score(real, predict(tmp_path / "real", {"label": real, "x": list(X)})[1]["prediction"]) > 0.9
    tags = [[name for name, value in zip("ab", row, strict=False) if value > 0.3] for row in X]
    found = predict(tmp_path / "tags", {"labels": tags, "x": list(X)})[1]["prediction"].to_pylist()
    assert np.mean([a == b for a, b in zip(found, tags, strict=True)]) > 0.85
    flags = predict(tmp_path / "flags", {"label": X[:, 0] > 0.3, "x": list(X)})[1]["prediction"]
    assert flags.type == pa.bool_() and (flags.to_numpy() == (X[:, 0] > 0.3)).mean() > 0.9


def test_no_label_reaches_its_own_prediction_and_no_test_label_reaches_any(tmp_path):
    def with_labels(name, labels):
        nodes = {"label": labels, "x": list(X), "part": SPLIT}
        results, table = predict(tmp_path / name, nodes, columns={"split": "part"})
        return results["recommended"], np.stack(table["probabilities"].to_numpy())

    recommended, before = with_labels("before", NODES["label"])
    same, after = with_labels("test", (NODES["label"] + (SPLIT == "test")) % 3)
    assert same == recommended
    np.testing.assert_array_equal(after, before)
    after = with_labels("one", (NODES["label"] + (np.arange(600) == 7)) % 3)[1]
    np.testing.assert_array_equal(after[7], before[7])
    assert not np.allclose(after[400:], before[400:])


def test_units_noise_and_spelling_hardly_move_the_score(tmp_path):
    random = np.random.default_rng(0)
    colour = np.where(random.random(600) < 0.5, NODES["label"], random.integers(3, size=600))
    numbers = {"label": NODES["label"], "a": X[:, 0], "b": X[:, 1]}
    plain = numbers | {f"is{i}": colour == i for i in range(3)}
    variants = {
        "plain": plain,
        "million": plain | {"a": 1e6 * X[:, 0]},
        "noise": plain | {"junk": random.normal(0, 1e9, 600)},
        "word": numbers | {"colour": np.array(["red", "green", "blue"])[colour]},
    }
    scores = [
        predict(tmp_path / name, nodes, ["context"], columns={"features": "*"})[0]["outputs"]["predictions"]["scores"]
        for name, nodes in variants.items()
    ]
    assert np.ptp([found["roc_auc"]["value"] for found in scores]) < 0.01


@pytest.mark.parametrize("count", [40, 300, 600])
@pytest.mark.parametrize("model", ["auto", *(kind.name for kind in PREDICTORS if kind.name != "smoothing")])
def test_every_predictor_is_at_chance_on_random_labels(tmp_path, model, count):
    kinds = ["classes", "rare", "multilabel", "real"]
    for kind in kinds if model == "auto" else [kinds[(count + len(model)) % 4], "classes"]:
        labels = pa.array(random_labels(kind, count, count)).take(pa.array(range(600), mask=np.arange(600) >= count))
        graph = write_graph(tmp_path / kind, EDGES, NODES | {"label": labels}) | {"directed": count == 300}
        job = {"predict": {"model": model}, "metrics": ["recoverability"], "save": "none"}
        found = run(tmp_path / kind / "out", graph, [{"name": "a", "dim": 48}], **job)["outputs"]["predictions"]
        name = found["headline"]
        luck = (3.2 if kind == "rare" else 1.6) / count**0.5
        chance = {"classes": 0.25, "rare": 0.5, "multilabel": 0.3, "real": 0}[kind]
        assert found["scores"][name]["value"] <= chance + luck, kind
        if kind != "multilabel":  # answering no throughout has an F1 of 0, which any guess beats
            assert not found["beats_baseline"] and "no better than the constant baseline" in found["statement"]


def test_a_supervised_embedding_does_not_hand_nodes_their_own_labels(tmp_path):
    labels, train = random_labels("classes", 600, 0), {"objective": "supervised", "steps": 300, "learning_rate": 0.02}
    results, table = predict(tmp_path, {"label": labels}, [{"name": "s", "dim": 64, "layers": 1, "train": train}])
    assert (table["prediction"].to_numpy() == labels).mean() < 0.32
    assert "does not read them" in results["outputs"]["predictions"]["statement"]


def test_the_neighbours_labels_and_the_direction_of_edges_are_used(tmp_path):
    """A node copies the label of the one that it points to, and half of those labels are known."""
    random = np.random.default_rng(0)
    labels = np.tile(random.integers(3, size=400), 2)
    edges, hidden = {"src": range(400, 800), "dst": range(400)}, np.arange(800) >= 650
    graph = write_graph(tmp_path, edges, {"id": range(800), "label": pa.array(labels, mask=hidden)})
    found = run(tmp_path / "out", graph | {"directed": True}, ["noise"], {"shards": 3}, predict=True)
    table = pq.read_table(tmp_path / "out/predictions").sort_by("id")
    assert (table["prediction"].to_numpy() == labels)[hidden].all()
    assert found["outputs"]["predictions"]["importance"][0]["name"] == "neighbours' labels"


@pytest.mark.parametrize("candidate", ["table", "joined"])
def test_the_column_that_decides_is_the_first_reason(tmp_path, candidate):
    random = np.random.default_rng(0)
    columns = {name: random.normal(size=600) for name in ("age", "spend", "visits")}
    nodes = {"id": NODES["id"], "label": columns["spend"] + 0.2 * random.normal(size=600) > 1} | columns
    graph = write_graph(tmp_path, EDGES, nodes) | {"columns": {"features": "*"}}
    found = run(tmp_path / "out", graph, [candidate], predict={"reasons": 2})["outputs"]["predictions"]
    table = pq.read_table(tmp_path / "out/predictions")
    reasons = table.filter(table["prediction"])["reasons"].to_pylist()
    assert found["importance"][0]["name"] == "spend" and {len(row) for row in reasons} == {2}
    assert all(row[0]["name"] == "spend" and row[0]["effect"] > 0 for row in reasons)
    assert found["baseline"]["own_columns"]["roc_auc"]["value"] > 0.95 > found["baseline"]["shares"]["roc_auc"]["value"]
    report = (tmp_path / "out/report.html").read_text()
    assert "Calibration" in report and "Precision against recall" in report and "ROC AUC 0.9" in found["statement"]


def test_probabilities_are_near_the_true_ones(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 3))
    true = 1 / (1 + np.exp(2.5 - 1.5 * x[:, 0]))
    labels, hidden = random.random(6000) < true, np.arange(6000) >= 4000
    nodes = write(tmp_path / "nodes", {"id": range(6000), "label": pa.array(labels, mask=hidden), "x": list(x)})
    found = run(tmp_path / "out", {"nodes": nodes}, ["table"], predict=True)["outputs"]["predictions"]["scores"]
    stated = np.stack(pq.read_table(tmp_path / "out/predictions").sort_by("id")["probabilities"].to_numpy())[:, 1]
    assert abs(stated - true)[hidden].mean() < 0.02 and stated[hidden].mean() == pytest.approx(true.mean(), rel=0.1)
    assert found["log_loss"]["value"] == pytest.approx(metrics.log_loss(labels[~hidden], stated[~hidden]), rel=1e-4)
    assert found["calibration_error"]["value"] < 0.02


def test_shards_and_threads_change_no_prediction(tmp_path):
    nodes = {"label": pa.array(NODES["label"], mask=SPLIT == "test"), "x": list(X)}
    first, second = (
        np.stack(predict(tmp_path / str(i), nodes, ["context"], resources)[1]["probabilities"].to_numpy())
        for i, resources in enumerate([{"shards": 1}, {"shards": 4, "slab_width": 8, "actors": 2}])
    )
    np.testing.assert_allclose(first, second, atol=2e-3)


def test_an_unknown_model_is_refused(tmp_path, small_files):
    with pytest.raises(InputError, match="Did you mean 'trees'"):
        run(tmp_path, small_files, predict={"model": "tree"})

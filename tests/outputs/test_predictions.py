import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from support import random_tables, run, write_graph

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
    assert reported["statement"] in (tmp_path / "out/report.html").read_text()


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

"""Vectors made elsewhere are scored only on labels and edges that they were not trained on."""

import numpy as np
import pandas as pd
import pytest

import graphops_workflows
from graphops import InputError
from graphops_workflows import rank
from support import run, values, write, write_graph

COUNT = 3000
_RANDOM = np.random.default_rng(0)
LABELS = _RANDOM.integers(4, size=COUNT)
SPLIT = _RANDOM.choice(["train", "valid", "test"], COUNT, p=[0.6, 0.2, 0.2])
NODES = pd.DataFrame({"id": np.arange(COUNT), "label": LABELS, "split": SPLIT})
# A random graph, in which no link can be predicted, with an edge each hour.
EDGES = pd.DataFrame(_RANDOM.integers(COUNT, size=(9000, 2)), columns=["src", "dst"])
EDGES["at"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(len(EDGES)), "h")


def as_frame(vectors):
    return pd.DataFrame({"id": np.arange(COUNT), "embedding": list(vectors.astype(np.float32))})


def of_labels(seen, elsewhere=1.0):
    signal = np.where(seen, 8.0, elsewhere)
    return as_frame(np.eye(16)[LABELS] * signal[:, None] + np.random.default_rng(1).normal(size=(COUNT, 16)))


def of_edges(edges):
    own = np.random.default_rng(2).normal(size=(COUNT, 128))
    vectors = 2 * own
    np.add.at(vectors, edges["src"], own[edges["dst"]])
    np.add.at(vectors, edges["dst"], own[edges["src"]])
    return as_frame(vectors)


HONEST = {"name": "honest", "embeddings": of_labels(np.zeros(COUNT, bool), elsewhere=2.0)}


@pytest.mark.parametrize(
    ("seen", "stated", "splits"),
    [
        (["train"], None, SPLIT),
        (["train"], None, np.where(SPLIT == "valid", "test", SPLIT)),
        (["train", "valid"], {"labels": ["train", "valid"]}, SPLIT),
    ],
    ids=["assumed", "no validation labels", "stated"],
)
def test_a_memoriser_is_scored_on_the_labels_that_it_did_not_see(seen, stated, splits):
    memoriser = {"name": "memoriser", "embeddings": of_labels(np.isin(SPLIT, seen)), "trained_on": stated}
    job = {"graph": {"columns": {"split": "split"}}, "metrics": ["recoverability", "classification"]}
    results = rank(nodes=NODES.assign(split=splits), candidates=[memoriser, HONEST], **job).metrics
    assert {winner["candidate"] for winner in results["best"].values()} == {"honest"}
    assert values(results)["memoriser", 0, "held_back"] == pytest.approx(0.55, abs=0.06)


def test_a_predictor_learns_from_every_label_that_its_own_vectors_did_not_see(tmp_path):
    nodes = NODES.assign(split=np.where(SPLIT == "test", "valid", SPLIT))
    graph = write_graph(tmp_path, EDGES, nodes.to_dict("series")) | {"columns": {"split": "split"}}
    for name, vectors, labels in (
        ("memoriser", of_labels(SPLIT == "train"), 1200),
        ("honest", HONEST["embeddings"], 3000),
    ):
        candidate = {"name": name, "embeddings": str(write(tmp_path / f"{name}.parquet", vectors))}
        found = run(tmp_path / name, graph, [candidate], predict={"model": "linear"})["outputs"]["predictions"]
        assert found["scored"] == pytest.approx(labels, rel=0.1) and found["scores"]["accuracy"]["value"] < 0.86
    again = graphops_workflows.run(tmp_path / "memoriser/recipe.yaml", out=tmp_path / "again")
    assert again["recommended"]["expected"]["value"] < 0.6 and not again["outputs"]["predictions"]["scores"]


@pytest.mark.parametrize("labelled", [SPLIT == "train", SPLIT != ""], ids=["all labels seen", "some labels seen"])
def test_memorised_labels_without_a_split_stop_the_run(labelled):
    nodes = NODES[["id", "label"]].assign(label=NODES["label"].astype("Int64").where(labelled))
    memoriser = {"name": "memoriser", "embeddings": of_labels(SPLIT == "train")}
    with pytest.raises(InputError, match=r"'memoriser' seem to have been trained on the labels.*trained_on.labels"):
        rank(nodes=nodes, candidates=[HONEST, memoriser])
    perfect = {"name": "perfect", "embeddings": of_labels(np.ones(COUNT, bool))}
    assert rank(nodes=nodes, candidates=[HONEST, perfect, memoriser | {"trained_on": {"labels": "none"}}]).recommended


@pytest.mark.parametrize("metric", ["link_prediction", "retrieval"])
def test_memorised_edges_are_never_the_test(metric):
    score, chance = {"link_prediction": ("link_auc", 0.5), "retrieval": ("recall", 20 / COUNT)}[metric]
    ours = {"name": "ours", "embeddings": of_edges(EDGES[EDGES["at"] < "2025-11-02"])}
    job = {"metrics": [metric], "graph": {"columns": {"time": "at"}}}
    with pytest.raises(InputError, match=r"trained on the edges.*trained_on.edges_until"):
        rank(EDGES, candidates=[ours], **job)
    later = rank(EDGES, candidates=[ours | {"trained_on": {"edges_until": "2025-11-01"}}, "paper"], **job).metrics
    for name, layers in (("ours", 0), ("paper", 2)):
        assert values(later)[name, layers, score] == pytest.approx(chance, abs=0.04 if chance == 0.5 else 0.008)
    unscored = rank(EDGES, candidates=[ours | {"trained_on": {"edges_until": "all"}}, "paper"], **job).metrics
    assert values(unscored)["ours", 0, score] is None and unscored["recommended"]["candidate"] != "ours"


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (HONEST | {"trained_on": {"labels": "train"}}, "set graph.columns.split"),
        (HONEST | {"trained_on": {"labels": "trian"}}, "labels cannot be 'trian'"),
        (HONEST | {"trained_on": {"edges_until": "2025-06-01"}}, "set graph.columns.time"),
        ({"name": "own", "trained_on": {"labels": "none"}}, "only to a candidate with `embeddings`"),
    ],
)
def test_a_trained_on_that_cannot_apply_is_refused(candidate, message):
    with pytest.raises(InputError, match=message):
        rank(EDGES, NODES, candidates=[candidate])


def test_long_rows_are_not_taken_for_memorised_ones():
    vectors = np.stack(HONEST["embeddings"]["embedding"]) * np.where(np.arange(COUNT) % 10, 1, 100)[:, None]
    assert rank(
        nodes=NODES[["id", "label"]], candidates=[{"name": "long", "embeddings": as_frame(vectors)}]
    ).recommended

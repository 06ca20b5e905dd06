from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import graphops
from graphops.io.location import Location
from graphops.metrics.communities import modularity, nmi
from graphops.metrics.edges import auc
from graphops.metrics.estimate import Measured
from graphops.metrics.probe import grade
from graphops.metrics.sampling import draw_edges, sample_pairs
from graphops.synthetic import BlockModel
from graphops_workflows.generate import generate
from graphops_workflows.ranking import rank
from support import public_graph, random_tables, run, values, write_graph

scores = st.lists(st.integers(0, 6), min_size=1, max_size=40).map(np.array)


@given(scores, scores)
def test_auc_matches_scikit_learn(positive, negative):
    truth = np.r_[np.ones(len(positive)), np.zeros(len(negative))]
    assert auc(positive, negative).estimate.value == pytest.approx(
        metrics.roc_auc_score(truth, np.r_[positive, negative])
    )


@given(st.integers(0, 99))
def test_grades_and_nmi_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    output, real, (a, b) = random.normal(size=(60, 4)), random.normal(size=(60, 4)), random.integers(4, size=(2, 60))
    for found, expected in (
        (nmi(a, b), metrics.normalized_mutual_info_score(a, b)),
        (grade("classes", output, a), metrics.accuracy_score(a, output.argmax(1))),
        (grade("multilabel", output, real > 0), metrics.f1_score(real > 0, output > 0, average="micro")),
        (grade("real", output, real), metrics.r2_score(real, output, multioutput="variance_weighted")),
    ):
        assert found.estimate.value == pytest.approx(expected)


def test_modularity_matches_networkx(small_graph):
    import networkx

    source, target = small_graph.edge_index[:, small_graph.edge_index[0] < small_graph.edge_index[1]]
    reference, labels = networkx.Graph(zip(source, target, strict=True)), small_graph.labels
    expected = networkx.community.modularity(reference, [{n for n in reference if labels[n] == c} for c in range(3)])
    assert modularity(labels[source], labels[target], directed=False).estimate.value == pytest.approx(expected)


def test_sampled_reconstruction_agrees_with_all_pairs(small_graph):
    h = graphops.embed(small_graph, 12, 1).numpy()
    linked = np.zeros((90, 90), bool)
    linked[tuple(small_graph.edge_index)] = True
    products, upper = h @ h.T, np.triu_indices(90, 1)
    strangers = ~linked & ~np.eye(90, dtype=bool)
    wins = [(products[i, j] > products[i, strangers[i]]).mean() for i, j in small_graph.edge_index.T]
    found = graphops.reconstruction(small_graph, h)
    assert found["auc"].value == pytest.approx(metrics.roc_auc_score(linked[upper], products[upper]), abs=0.005)
    assert found["grr"].value == pytest.approx(np.mean(wins), abs=3 * found["grr"].stderr)


def test_matched_non_edges_give_degree_no_credit():
    graph = public_graph("actor")
    found = graphops.reconstruction(graph, graph.adjacency.degrees * 1.0, similarity="dot")
    assert found["auc"].value > 0.8
    assert found["auc_matched"].value == pytest.approx(0.5, abs=0.04)  # pairs of hubs are often linked, and so rejected


def test_non_edges_are_not_edges(small_graph):
    shard = small_graph.adjacency
    edges = draw_edges(shard, small_graph.keys, 1000, 0, directed=False).items
    sample, linked = sample_pairs([shard], edges, np.arange(90), 1000, 0), set(map(tuple, small_graph.edge_index.T))
    assert len(edges) == small_graph.num_edges
    assert {*map(tuple, edges), *map(tuple, sample.triples[:, :2])} <= linked
    for pairs in (sample.uniform, sample.matched, sample.triples[:, ::2]):
        assert len(pairs) and not linked & set(map(tuple, pairs)) and (pairs[:, 0] != pairs[:, 1]).all()


@pytest.mark.parametrize(("nodes", "missing"), [(2, 0), (40, 0), (300, 1)])
def test_complete_graphs(tmp_path, nodes, missing):
    source, target = np.array(list(combinations(range(nodes), 2))[missing:]).T
    results = run(tmp_path / "out", write_graph(tmp_path, {"src": source, "dst": target}), [{"name": "a", "dim": 8}])
    found = results["results"][0]["metrics"]["reconstruction_auc"]
    assert found["value"] is not None if missing else found["value"] is None and "complete" in found["reason"]


def test_planted_classes_are_found_by_every_metric(tmp_path):
    generate(BlockModel(1200, 16, 4, 0.9), Location.of(tmp_path))
    results = run(
        tmp_path / "out",
        {"edges": tmp_path / "edges", "nodes": tmp_path / "nodes"},
        [{"name": "a", "dim": 32, "weights": "mean", "epsilon": -0.7, "layers": [0, 10]}],
        metrics=["recoverability", "reconstruction", "link_prediction", "classification", "communities"],
    )
    found = values(results)
    for metric, least, chance in (
        ("gain", 0.7, 0),
        ("link_auc", 0.78, 0.5),
        ("accuracy", 0.97, 0.25),
        ("nmi", 0.9, 0),
        ("modularity", 0.6, 0),
    ):
        assert found["a", 10, metric] > least
        assert found["a", 0, metric] == pytest.approx(chance, abs=0.08)
    assert results["graph"]["homophily"] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("kind", ["multilabel", "real"])
def test_other_targets_are_scored(tmp_path, kind):
    edges, nodes = random_tables(nodes=400)
    x = np.array(nodes["features"])
    nodes["label"] = list((x[:, :3] > 0.3).astype(int)) if kind == "multilabel" else 500 + 100 * x[:, 0]
    candidates = [{"name": "x", "features": "contextual", "layers": 0}, {"name": "noise", "layers": 0}]
    results = run(
        tmp_path / "out", write_graph(tmp_path, edges, nodes), candidates, metrics=["recoverability", "classification"]
    )
    assert results["graph"]["target"]["kind"] == kind
    assert results["best"]["gain"]["candidate"] == "x" and results["ranking"]["gain"]["beats_noise"]
    assert values(results)["x", 0, "accuracy"] > 0.75


def test_ranking_pairs_results_and_calls_ties():
    random = np.random.default_rng(0)
    shared = random.normal(0.5, 1, 2000)  # noise that hides a small lead unless the results are paired
    wobble = random.normal(0, 0.1, 2000)
    rows = {"a": shared + 0.02, "b": shared + 0.019 + wobble - wobble.mean(), "c": shared}
    ranking = rank("gain", {(name, 1): Measured.of(row.mean(), row) for name, row in rows.items()}, [], 1)
    assert [(entry["candidate"], entry["tied"]) for entry in ranking["order"]] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]
    assert ranking["beats_noise"] and "tied with b-1" in ranking["statement"]


def test_a_certain_lead_too_small_to_print_is_a_tie():
    rows = {"a": np.full(100, 1.0), "b": np.full(100, 0.99998), "c": np.full(100, 0.9995)}
    ranking = rank("link_auc", {(name, 1): Measured.of(row.mean(), row) for name, row in rows.items()}, [], 1)
    assert [entry["tied"] for entry in ranking["order"]] == [False, True, False]

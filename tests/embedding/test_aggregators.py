import numpy as np
import pytest
import torch

import graphops
from references import assert_close, dense_layer, dense_links, pyg_model
from support import RAW, random_tables, write_graph

LINEAR = [
    {"weights": "mean"},
    {"weights": "sqrt"},
    {"weights": "mean", "epsilon": -1.0},
    {"aggregator": "sage"},
    {"aggregator": "gcn"},
    {"aggregator": "sgc"},
    {"aggregator": "graphconv"},
    {"aggregator": "gin", "epsilon": 3.0},
]


@pytest.mark.parametrize("settings", LINEAR, ids=str)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_aggregators_match_a_dense_formula_and_pyg(tmp_path, settings, directed, weighted):
    graph = graphops.read_graph(**write_graph(tmp_path, *random_tables(weighted=weighted)), directed=directed)
    h = graphops.embed(graph, layers=3, **RAW, **settings)
    assert_close(h, np.linalg.matrix_power(dense_layer(graph, **settings), 3) @ graph.features, 1e-5)
    if not (weighted and settings.get("aggregator") in ("sage", "gin")):  # these PyG layers take no weights
        assert_close(h, pyg_model(graph, torch.tensor(graph.features), settings, [{}] * 3), 1e-5)


@pytest.mark.parametrize("weights", ["max", "attention"])
def test_max_and_attention_match_a_loop_over_nodes(small_graph, weights):
    x, (source, target) = small_graph.features.astype(float), small_graph.edge_index
    expected = x.copy()
    for node in np.unique(target):
        neighbours = x[source[target == node]]
        shares = np.exp(neighbours @ x[node])
        expected[node] = 1.5 * x[node] + (neighbours.max(0) if weights == "max" else shares @ neighbours / shares.sum())
    assert_close(graphops.embed(small_graph, layers=1, weights=weights, **RAW), expected, 1e-5)


@pytest.mark.parametrize("exponent", [0.5, 0.25, 0.0, -1.0])
def test_history_matches_its_dense_formula(tmp_path, exponent):
    graph = graphops.read_graph(**write_graph(tmp_path, *random_tables(weighted=True)))
    links = dense_links(graph)
    powers = np.where(links.any(axis=1), links.sum(axis=1), 1) ** exponent
    layer = np.diag(powers * links.any(axis=1)) + links / powers
    h = graphops.embed(graph, layers=2, aggregator="history", options={"exponent": exponent}, **RAW)
    assert_close(h, layer @ layer @ graph.features, 1e-5)

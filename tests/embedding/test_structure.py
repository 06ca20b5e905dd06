import numpy as np
import pytest

import graphops
from graphops.matrix.norf import norf
from references import assert_close, dense_layer, dense_links, unit
from support import RAW, generated_graph, random_tables, run, saved, write_graph


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    return graphops.read_graph(**write_graph(tmp_path_factory.mktemp("weighted"), *random_tables(weighted=True)))


def regularised(graph, self_weight, damping):
    links = dense_links(graph)
    scale = (links.sum(axis=1) + damping * links.sum(axis=1).mean()) ** -0.5
    return self_weight * np.eye(len(links)) + scale[:, None] * links * scale


def test_the_added_aggregators_match_dense_formulas(weighted):
    x, links = weighted.features.astype(float), dense_links(weighted)
    walk = 0.3 * np.eye(90) + 0.7 * dense_layer(weighted, weights="mean", epsilon=-1)
    least = np.array([x[row > 0].min(axis=0) if row.any() else own for row, own in zip(links, x, strict=True)])
    for aggregator, options, expected in (
        ("walk", {"stay": 0.3}, walk @ x),
        ("regularised", {"self_weight": 0.2, "damping": 2}, regularised(weighted, 0.2, 2) @ x),
        ("minimum", {}, least),
    ):
        assert_close(graphops.embed(weighted, layers=1, aggregator=aggregator, options=options, **RAW), expected, 1e-5)


def test_rounds_match_a_dense_formula(weighted):
    h = norf(weighted.keys, 12, 0).astype(float)
    for _ in range(3):
        h = np.linalg.matrix_power(regularised(weighted, 0.1, 3), 4) @ h
        h -= h.mean(axis=0)
        variances, axes = np.linalg.eigh(h.T @ h / 90)
        h = h @ (axes / np.sqrt(variances + 1e-4 * variances.mean())) @ axes.T
    assert_close(graphops.embed(weighted, 12, 0, features="rounds", normalize=False), h, 1e-4)


def test_a_long_walk_brings_every_landmark_column_to_one():
    graph = generated_graph(3000, 12, 2, 0.6, power_law=2.5)
    start, end = (
        graphops.embed(graph, 4, depth, features="landmarks", aggregator="walk", normalize=False).numpy()
        for depth in (0, 60)
    )
    degrees = graph.adjacency.degrees
    assert (start > 0).sum(axis=0).tolist() == [3] * 4 and degrees[start.any(axis=1)].mean() > 1.5 * degrees.mean()
    np.testing.assert_allclose(end[degrees > 0], 1, atol=1e-3)


def test_parts_components_log_and_degree(weighted):
    parts = [{"features": "contextual", "layers": 0, "normalize": False, "share": 2}, {"dim": 9, "readout": ["log"]}]
    plain = graphops.embed(weighted, 9, normalize=False).numpy()
    blocks = [block - block.mean(axis=0) for block in (weighted.features, unit(np.sign(plain) * np.log1p(abs(plain))))]
    joined = np.hstack(
        [share * b / np.sqrt((b**2).sum(axis=1).mean()) for share, b in zip((2, 1), blocks, strict=True)]
    )
    assert_close(graphops.embed(weighted, parts=parts, normalize=False), joined, 1e-5)

    readout = [{"name": "components", "width": 5}, {"name": "degree", "scale": 2}]
    found = graphops.embed(weighted, parts=parts, readout=readout, normalize=False).numpy()
    left, values, _ = np.linalg.svd(joined, full_matrices=False)
    assert_close(found[:, :5] @ found[:, :5].T, left[:, :5] * values[:5] ** 2 @ left[:, :5].T, 1e-4)
    logs = np.log1p(weighted.adjacency.degrees)
    assert_close(found[:, 5], 2 * (logs - logs.mean()) / logs.std(), 1e-5)


def test_the_default_sweep_does_not_depend_on_the_sharding(tmp_path):
    graph = write_graph(tmp_path, *random_tables(nodes=700, edges=3000, weighted=True))
    whole = run(tmp_path / "whole", graph, save="all", resources={"shards": 1})
    cut = run(tmp_path / "cut", graph, save="all", resources={"shards": 5, "slab_width": 24})
    assert whole["recommended"] == cut["recommended"]
    for result in whole["results"]:
        label = f"{result['candidate']}-{result['layers']}"
        errors = saved(tmp_path / "cut", label)[1] - saved(tmp_path / "whole", label)[1]
        assert abs(errors).max() < (1e-3 if "whitened" in label else 1e-4), label  # whitening magnifies rounding

from dataclasses import replace

import numpy as np
import pytest

import graphops
from graphops.embedding.source import Stored
from graphops.partition.stored import StoredGraph
from graphops.predict.layout import label_columns
from graphops.predict.neighbourhood import relations_of, spread
from graphops.runtime.units import run_plan
from graphops.runtime.workspace import Workspace
from graphops.sampling.plan import draw_samples
from references import dense_links
from support import random_tables, write_graph


def hops_of(graph):
    stored = StoredGraph.of(graph, with_features=True)
    context = run_plan(draw_samples(Workspace(), stored, []))
    found = run_plan(spread(context, Stored("x", stored.features), run_plan(relations_of(context, 2))))
    return found.open("cpu")(slice(None))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_hops_and_degrees_match_dense_formulas(tmp_path, directed, weighted):
    edges, nodes = random_tables(weighted=weighted)
    back = {"src": edges["dst"][:60], "dst": edges["src"][:60]}
    edges = {name: np.append(values, back.get(name, values[-60:])) for name, values in edges.items()}
    graph = graphops.read_graph(**write_graph(tmp_path, edges, nodes), directed=directed)
    links, x = dense_links(graph), graph.features.astype(float)
    logs = np.log1p((links > 0).sum(axis=1) + directed * (links > 0).sum(axis=0))
    for hops, a in zip(hops_of(graph), [links, links.T][: 1 + directed], strict=True):
        walk = a / a.sum(axis=1, keepdims=True).clip(1e-30)
        twice = walk @ walk
        returning = twice.diagonal()[:, None]
        np.testing.assert_allclose(hops.near, walk @ x, atol=1e-5)
        np.testing.assert_allclose(hops.far, (twice @ x - returning * x) / (1 - returning).clip(1e-3), atol=1e-3)
        for name, reduce in (("mean", np.mean), ("spread", np.std), ("least", np.min), ("most", np.max)):
            expected = [reduce(logs[row > 0]) if row.any() else 0 for row in a]
            np.testing.assert_allclose(getattr(hops.degrees, name), expected, atol=1e-3)


def test_a_nodes_own_message_is_not_among_its_inputs(small_graph):
    random = np.random.default_rng(0)
    messages = np.column_stack([random.integers(2, size=90), np.ones(90), random.random(90)]).astype(np.float32)
    before = label_columns(hops_of(replace(small_graph, features=messages))[0])
    for node in range(0, 90, 7):
        changed = messages.copy()
        changed[node] = 1 - changed[node]
        after = label_columns(hops_of(replace(small_graph, features=changed))[0])
        np.testing.assert_array_equal(after[node], before[node])

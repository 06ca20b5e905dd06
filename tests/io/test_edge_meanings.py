"""Edge tables whose types, repeats, placeholders or directions say more than their two columns of ids."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphops
from graphops import InputError, read_graph
from graphops_workflows import rank
from support import edge_set, run, saved, write, write_graph

TYPED = pd.DataFrame(
    {"src": [7, 7, 8], "src_type": "user", "dst": [7, 7, 9], "dst_type": ["device", "merchant", "device"]}
)
BY_TYPE = {"source_type": "src_type", "target_type": "dst_type"}


def test_an_id_with_two_types_is_two_nodes_unless_the_job_says_otherwise():
    apart = read_graph(TYPED)
    assert "the id '7' has several types" in apart.summary["notes"][0]
    assert apart.types.names == ["device and user", "merchant and user"]
    assert edge_set(apart) == edge_set(read_graph(TYPED, columns=BY_TYPE))
    assert edge_set(apart) == {("device:7", "user:7"), ("merchant:7", "user:7"), ("device:9", "user:8")}
    assert read_graph(TYPED, columns={"source_type": False, "target_type": False}).num_nodes == 3
    assert read_graph(TYPED.assign(dst=[1, 2, 3])).ids.tolist() == [1, 2, 3, 7, 8]


def test_two_types_of_one_id_that_the_sample_misses_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("graphops.partition.passes.PIECE_ROWS", 1)
    for part, kind in enumerate(["device", "merchant"]):
        write(tmp_path / f"edges/{part}.parquet", {"src": [1], "src_type": ["user"], "dst": [7], "dst_type": [kind]})
    assert read_graph(tmp_path / "edges").num_nodes == 3
    monkeypatch.setattr("graphops.io.inputs._FILES_FOR_NODE_TYPES", 1)
    with pytest.raises(InputError, match=r"id 7 more than one type.*graph.columns.source_type"):
        read_graph(tmp_path / "edges")


def test_typed_nodes_keep_their_own_rows_and_come_back_with_their_types():
    nodes = pd.DataFrame({"id": [7, 7, 8], "type": ["user", "device", "user"], "x": [1.0, 2.0, 3.0]})
    candidates = [{"name": "own", "features": "contextual", "layers": 0, "normalize": False}]
    ranked = rank(TYPED, nodes, graph={"columns": BY_TYPE}, candidates=candidates)
    vectors = ranked.vectors().to_pandas().set_index(["space", "id"])["embedding"]
    assert (vectors["user", 7][0], vectors["device", 7][0], len(vectors)) == (1, 2, 5)
    new = pd.DataFrame({"src": [9], "src_type": "user", "dst": [9], "dst_type": "device"})
    placed = ranked.model.transform(new, pd.DataFrame({"id": [9], "type": "user", "x": [0.5]}))
    assert (placed["space"].to_pylist(), placed["fallback"].to_pylist()) == (["user"], [False])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(4, 6)), min_size=1, max_size=20))
def test_summed_repeats_without_a_weight_column_are_counted(pairs):
    log = pd.DataFrame(pairs, columns=["src", "dst"])
    graph = read_graph(log, directed=True, duplicate_edges="sum")
    weights = dict(zip(map(tuple, graph.ids[graph.edge_index].T), graph.adjacency.weights, strict=True))
    assert weights == log.value_counts().to_dict()


@pytest.mark.parametrize("placeholder", [-1, "unknown"])
def test_a_placeholder_that_links_everything_is_refused_or_dropped(placeholder):
    ids = np.arange(40).astype(type(placeholder))
    edges = pd.DataFrame({"src": [*ids[:-1], *ids], "dst": [*ids[1:], *[placeholder] * 40]})
    with pytest.raises(InputError, match=r"placeholder for a missing id.*graph.placeholder_ids"):
        read_graph(edges)
    assert read_graph(edges, placeholder_ids=[placeholder]).num_edges == 39
    assert read_graph(edges, placeholder_ids=[]).num_nodes == 41


def test_any_id_that_links_most_nodes_is_pointed_out():
    with pytest.warns(UserWarning, match="'0' is linked to 100% of the nodes"):
        read_graph(pd.DataFrame({"src": np.arange(1, 2000), "dst": 0}))


@pytest.mark.parametrize("settings", [{"weights": "mean"}, {"features": "rounds", "dim": 4, "readout": ["degree"]}])
def test_each_direction_gives_the_vectors_of_the_graph_that_it_stands_for(tmp_path, settings):
    random = np.random.default_rng(0)
    edges = pd.DataFrame({"src": random.integers(40, size=400), "dst": random.integers(40, size=400)})
    edges = edges.query("src != dst").assign(weight=lambda rows: random.uniform(1, 2, len(rows)))
    candidates = [{"name": name, "dim": 8, "direction": name} | settings for name in ("outgoing", "undirected")]
    run(tmp_path / "out", write_graph(tmp_path, edges) | {"directed": True}, candidates, {"shards": 3}, save="all")
    turned = read_graph(edges.rename(columns={"src": "dst", "dst": "src"}), directed=True)
    expected = {"outgoing": turned, "undirected": read_graph(edges)}
    for name, graph in expected.items():
        vectors = graphops.embed(graph, **{"dim": 8} | settings).numpy()
        np.testing.assert_allclose(saved(tmp_path / "out", f"{name}-2")[1], vectors, atol=2e-4)


def test_the_default_sweep_finds_a_label_that_shows_in_outgoing_edges():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=600)
    payers = np.repeat(np.arange(40, 600), 8)
    payees = 20 * np.where(random.random(len(payers)) < 0.85, labels[payers], 1 - labels[payers])
    edges = pd.DataFrame({"src": payers, "dst": payees + random.integers(20, size=len(payers))})
    ranked = rank(edges, pd.DataFrame({"id": np.arange(600), "label": labels}), graph={"directed": True})
    assert ranked.recommended["expected"]["value"] > 0.95
    assert ranked.model.transform(pd.DataFrame({"src": [900], "dst": [3]}))["fallback"].to_pylist() == [False]

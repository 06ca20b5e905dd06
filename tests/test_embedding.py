import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from references import assert_close, dense_layer, pyg_model

import graphops
from graphops.embedding.aggregators import Operator
from graphops.embedding.features import norf, norf_sphere
from graphops.embedding.kernels import CompiledKernel, TorchKernel, allocate
from graphops.embedding.propagate import narrowing_on_oom
from graphops.embedding.sparsify import degree_cap, held_out, sparsify
from graphops.embedding.theory import corollary_dim, resolve, theorem_status
from graphops.graph import Graph, GraphSize, Shard
from graphops.hashing import mix, node_keys
from graphops.spec import Candidate, Sparsify
from support import public_graph, random_tables, write_graph

CPU = torch.device("cpu")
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
RAW = {"features": "contextual", "normalize": False}


def star(leaves, **attributes):
    ids, hub = np.arange(leaves + 1), np.zeros(leaves, int)
    shard = Shard.from_edges(leaves + 1, np.r_[hub, ids[1:]], np.r_[ids[1:], hub])
    return Graph(ids, node_keys(pa.array(ids)), shard, **attributes)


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


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_readouts(small_graph):
    x, walk = small_graph.features, dense_layer(small_graph, weights="mean", epsilon=-1)
    hops = [unit(np.linalg.matrix_power(walk, k) @ x) for k in range(4)]
    fastrp = graphops.embed(small_graph, features="contextual", aggregator="fastrp")
    assert_close(fastrp, unit(hops[2] + hops[3]), 1e-5)
    side_by_side = graphops.embed(small_graph, layers=2, weights="mean", epsilon=-1, concat=True, **RAW)
    assert_close(side_by_side, np.hstack(hops[:3]), 1e-5)
    white = graphops.embed(small_graph, layers=2, whiten=True, **RAW).numpy()
    np.testing.assert_allclose(np.cov(white.T, bias=True), np.eye(11), atol=1e-3)
    both = graphops.embed(small_graph, 16, 0, features="norf+contextual", feature_scale=2, normalize=False)
    assert_close(both, np.hstack([norf(small_graph.keys, 16, 0), 2 * unit(x)]), 1e-6)
    identity = graphops.embed(small_graph, layers=0, features="identity")
    assert torch.equal(identity @ identity.T, torch.eye(90))


@given(st.integers(1, 70), st.booleans(), st.booleans(), st.integers(0, 99))
def test_compiled_kernel_equals_the_torch_kernel(width, weighted, half, seed):
    random, nodes = np.random.default_rng(seed), 40
    degrees = random.choice([0, 1, 7, 5000], nodes, p=[0.3, 0.3, 0.35, 0.05])
    indptr = np.r_[0, degrees.cumsum()]
    indices = random.integers(nodes, size=indptr[-1], dtype=np.int32)
    weights = random.random(indptr[-1], np.float32) if weighted else None
    shards = [
        Shard(a, indptr[a : b + 1] - indptr[a], indices[edges], None if weights is None else weights[edges])
        for a, b in [(0, 13), (13, 13), (13, nodes)]
        for edges in [slice(indptr[a], indptr[b])]
    ]
    operator = Operator(shards, random.random(nodes, np.float32), (1 / (1 + degrees)).astype(np.float32), 2)
    source, fast, plain = (
        allocate(nodes * width, torch.float16 if half else torch.float32, CPU).view(nodes, width) for _ in range(3)
    )
    source.copy_(torch.tensor(random.normal(size=(nodes, width))))
    CompiledKernel(operator)(source, fast, 0.5)
    TorchKernel(operator, CPU, resident=bool(seed % 2))(source, plain, 0.5)
    assert_close(fast.float(), plain.float().numpy(), 3e-3 if half else 1e-5)


def test_a_hub_is_averaged_without_drift():
    graph = star(1_000_000, features=np.full((1_000_001, 1), 0.1, np.float32))
    assert graphops.embed(graph, layers=1, aggregator="sage", **RAW)[0, 0] == pytest.approx(0.2, rel=5e-5)


def test_plain_sums_stay_in_range_or_fail_clearly(small_graph):
    deep = {"layers": 60, "aggregator": "graphconv", "dim": 70}
    x = norf(small_graph.keys, 70, 0)
    linked = small_graph.adjacency.degrees > 0
    expected = unit(np.linalg.matrix_power(dense_layer(small_graph, "graphconv"), 60) @ x)
    assert_close(graphops.embed(small_graph, **deep)[linked], expected[linked], 1e-4)
    with pytest.raises(graphops.InputError, match="too large"):
        graphops.embed(small_graph, normalize=False, **deep)


@pytest.mark.parametrize("settings", [{"weights": "sqrt"}, {"weights": "mean", "epsilon": -0.7}, {"aggregator": "gcn"}])
def test_float16_slabs_stay_close(settings):
    graph = public_graph("cora")
    half, full = (graphops.embed(graph, layers=16, precision=kind, **settings) for kind in ("float16", "float32"))
    assert (half - full).norm(dim=1).median() < 2e-3


@pytest.mark.parametrize("make", [norf, norf_sphere])
def test_random_features_are_nearly_orthogonal(make):
    x = make(node_keys(pa.array(range(600))), 512, 3).astype(float)
    products = (x @ x.T)[np.triu_indices(600, 1)]
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), 1, atol=1e-6)
    assert abs(products.mean()) < 1e-3
    assert products.std() == pytest.approx(512**-0.5, rel=0.02)
    assert (products > 0.1).mean() < np.exp(-512 * 0.1**2 / 2)
    assert (x**4).mean() * 512**2 == pytest.approx(1 if make is norf else 3, rel=0.03)


@given(st.sampled_from([norf, norf_sphere]), st.integers(0, 198), st.integers(1, 199))
def test_any_columns_of_random_features_agree(make, first, count):
    keys, columns = node_keys(pa.array([5, -1, 77])), slice(first, first + count)
    np.testing.assert_array_equal(make(keys, 199, 1, columns), make(keys, 199, 1)[:, columns])


def test_hashes_never_change():
    """Users' saved vectors depend on them. The first value is SplitMix64's published first output for seed 0."""
    assert mix(np.zeros(1, np.uint64))[0] == 0xE220A8397B1DCDAF
    signs = norf(node_keys(pa.array(["7", "node seven"])), 16, 0) > 0
    assert np.packbits(signs).tolist() == [59, 98, 168, 205]


@given(st.lists(st.text(max_size=30) | st.integers(-(2**64), 2**64).map(str), min_size=1, max_size=20, unique=True))
def test_a_key_depends_on_the_id_alone(ids):
    keys = node_keys(pa.array(ids))
    assert keys.tolist() == [node_keys(pa.array(["pad", text])[1:])[0] for text in ids]
    assert len(set(keys.tolist())) == len(ids)


def test_a_number_and_its_plain_spelling_share_a_key():
    numbers = [0, -5, 2**63 - 1, -(2**63)]
    assert node_keys(pa.array([*map(str, numbers), "x"]))[:4].tolist() == node_keys(pa.array(numbers)).tolist()
    assert node_keys(pa.array(["007"])) != node_keys(pa.array([7]))


def test_theory_settings():
    size = GraphSize(nodes=2708, max_degree=168, feature_width=0)
    assert corollary_dim(2708, 0.99) == 417  # 169/8 · (ln 3,665,278 + ln 100)
    paper = resolve(Candidate(weights="mean", dim="auto", epsilon="theory"), size, 0)
    assert (paper.random_width, paper.epsilon, theorem_status(paper, size)) == (448, 0.5, "met")
    assert resolve(Candidate(aggregator="gin", epsilon="theory"), size, 0).epsilon == 84
    assert "epsilon ≥ 6.481" in theorem_status(resolve(Candidate(), size, 0), size)
    with pytest.raises(graphops.InputError, match=r"3,725\.3 GiB"):
        resolve(Candidate(features="identity"), GraphSize(10**6, 1, 0), 0)


def test_sparsifiers_follow_their_definitions():
    graph = public_graph("actor")
    shard, degrees = graph.adjacency, graph.adjacency.degrees
    counts = dict(zip(*np.unique(degrees, return_counts=True), strict=True))
    cap, within = degree_cap(counts, 0.5)
    assert within and np.minimum(degrees, cap).sum() <= 0.5 * degrees.sum() < np.minimum(degrees, cap + 1).sum()
    assert degree_cap(counts, 0.1) == (1, False)
    capped = sparsify(shard, graph.keys, Sparsify("max_d", 0.5), cap=cap, directed=False, seed=0)
    np.testing.assert_array_equal(capped.degrees, np.minimum(degrees, cap))
    thinned = sparsify(shard, graph.keys, Sparsify("random", 0.3), cap=0, directed=False, seed=0)
    assert len(thinned.indices) / len(shard.indices) == pytest.approx(0.3, abs=0.01)
    for kept in (thinned, shard.keep(held_out(shard, graph.keys, 0.1, 0))):
        assert kept.has_edges(kept.targets(), kept.indices).all()
    assert shard.has_edges(capped.indices, capped.targets()).all()


def test_slabs_narrow_until_they_fit():
    tried = []

    def work(width):
        tried.append(width)
        if width > limit:
            raise torch.OutOfMemoryError

    limit = 40
    assert (narrowing_on_oom(work, 256), tried) == (32, [256, 128, 64, 32])
    limit = 4
    with pytest.raises(torch.OutOfMemoryError):
        narrowing_on_oom(work, 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aggregator": "gcnn"}, "Did you mean 'gcn'"),
        ({"agregator": "gcn"}, "Did you mean 'aggregator'"),
        ({"layers": -1}, "from 0 to 256"),
        ({"aggregator": "sage", "epsilon": 1}, "epsilon applies to"),
        ({"epsilon": float("nan")}, "epsilon is nan"),
    ],
)
def test_bad_settings_are_named(small_graph, settings, message):
    with pytest.raises(graphops.InputError, match=message):
        graphops.embed(small_graph, **settings)

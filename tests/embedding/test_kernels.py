import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphops
from graphops.graph import Shard
from graphops.matrix.devices import allocate
from graphops.matrix.norf import norf
from graphops.propagate.kernels import CompiledKernel, TorchKernel
from graphops.propagate.layers import narrowing_on_oom
from graphops.propagate.operator import Operator
from references import assert_close, dense_layer, unit
from support import RAW, generated_graph, public_graph, star

CPU = torch.device("cpu")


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


def test_threads_change_no_bit(monkeypatch):
    graph, results = generated_graph(20_000, 20, 5, 0.8, power_law=2.3), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(graphops.embed(graph, 16))
    assert torch.equal(*results)


def test_plain_sums_stay_in_range_or_fail_clearly(small_graph):
    deep = {"layers": 60, "aggregator": "graphconv", "dim": 70}
    x = norf(small_graph.keys, 70, 0)
    linked = small_graph.adjacency.degrees > 0
    expected = unit(np.linalg.matrix_power(dense_layer(small_graph, "graphconv"), 60) @ x)
    assert_close(graphops.embed(small_graph, **deep)[linked], expected[linked], 1e-4)
    with pytest.raises(graphops.InputError, match="too large"):
        graphops.embed(small_graph, normalize=False, **deep)


@pytest.mark.parametrize("settings", [{"weights": "sqrt"}, {"weights": "mean", "epsilon": -0.7}, {"aggregator": "gcn"}])
def test_float16_stays_close_in_its_worst_row(settings):
    graph = public_graph("cora")
    half, full = (graphops.embed(graph, layers=32, precision=kind, **settings) for kind in ("float16", "float32"))
    assert (half - full).norm(dim=1).max() < 5e-3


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

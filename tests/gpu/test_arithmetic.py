"""Embeddings and scores on a GPU equal those of a CPU."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphops
from graphops.embedding.candidate import Candidate
from graphops.embedding.operators import operator_for
from graphops.embedding.resolve import propagation_for
from graphops.matrix.devices import to_tensor
from graphops.matrix.norf import Signs, norf
from graphops.propagate.kernels import TorchKernel, kernel_for_sums
from graphops.scoring.search import top_scores
from references import KERNEL_CASES, assert_equals_the_formula
from support import ROOT, public_graph, star

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(graphops.InputError, match="no CUDA GPU"):
        graphops.embed(public_graph("cora"), device="cuda")


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 1e-5),
        ({"aggregator": "gcn", "features": "norf+contextual"}, 1e-5),
        ({"aggregator": "gin", "layers": 30}, 1e-4),
        ({"weights": "max"}, 1e-5),
        ({"aggregator": "gatv2", "mlp": True}, 1e-4),
        ({"precision": "float16", "layers": 8}, 5e-3),
        ({"train": {"steps": 3}}, 1e-2),
    ],
    ids=str,
)
def test_embeddings_equal_the_cpu(gpu, settings, tolerance):
    on_gpu, on_cpu = (graphops.embed(public_graph("cora"), device=device, **settings) for device in ("cuda", "cpu"))
    assert on_gpu.is_cuda
    np.testing.assert_allclose(on_gpu.cpu(), on_cpu, atol=tolerance)


@pytest.fixture(params=["triton", "embedding_bag"])
def kernel(request):
    if request.param == "embedding_bag":
        return TorchKernel
    return pytest.importorskip("graphops.propagate.kernels.gpu").TritonKernel


@needs_gpu
@pytest.mark.parametrize("case", KERNEL_CASES, ids=str)
def test_a_layer_equals_the_formula(kernel, case):
    assert_equals_the_formula(kernel, *case, device="cuda")


@needs_gpu
def test_a_streamed_graph_equals_a_resident_one_to_the_last_bit(kernel):
    graph, device = star(1_500_000), torch.device("cuda")
    operator = operator_for(propagation_for(Candidate(), graph.size), [graph.adjacency], graph.num_nodes)
    source, streamed, resident = torch.randn(3, graph.num_nodes, 64, device=device)
    kernel(operator, device, resident=False)(source, streamed, 1.0)
    kernel(operator, device, resident=True)(source, resident, 1.0)
    assert torch.equal(streamed, resident)


@given(st.integers(0, 199), st.integers(1, 200), st.integers(0, 2**31))
def test_norf_is_made_on_the_device(gpu, small_graph, first, width, seed):
    columns = slice(first, min(first + width, 200))
    found = Signs(small_graph.keys, 200, seed).read_on(gpu, slice(5, 60), columns)
    np.testing.assert_array_equal(found.cpu(), norf(small_graph.keys[5:60], 200, seed)[:, columns])


@given(st.integers(1, 700), st.integers(1, 6), st.integers(1, 400))
def test_the_top_scores_are_those_of_a_stable_sort(gpu, columns, k, levels):
    scores = np.random.default_rng(columns).integers(-levels, levels, (9, columns)).astype(np.float32)
    scores[scores == 1], scores[scores == 2] = -0.0, -np.inf
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    for device in (gpu, "cpu"):
        np.testing.assert_array_equal(top_scores(to_tensor(scores, device), k)[1].cpu(), expected)


def test_values_beyond_float32_are_an_error(gpu):
    with pytest.raises(graphops.InputError, match="too large"):
        graphops.embed(star(3000), dim=8, aggregator="gin", layers=40, normalize=False, device=gpu)


def test_without_a_working_triton_there_is_one_warning(gpu, small_graph, monkeypatch):
    from graphops.propagate.kernels.gpu import TritonKernel

    monkeypatch.setattr(TritonKernel, "__call__", mock.Mock(side_effect=RuntimeError("Failed to find C compiler")))
    kernel_for_sums.cache_clear()
    with pytest.warns(UserWarning, match="C compiler") as warned:
        found = [graphops.embed(small_graph, device=gpu) for _ in range(2)]
    kernel_for_sums.cache_clear()
    assert len(warned) == 1
    np.testing.assert_allclose(found[1].cpu(), graphops.embed(small_graph), atol=1e-5)


@pytest.mark.parametrize("solver", ["lanczos", "exact"])
def test_scores_equal_the_cpu(gpu, solver):
    graph = public_graph("cora")
    h = graphops.embed(graph)
    on_gpu, on_cpu = (graphops.recoverability(x, graph.labels, solver=solver) for x in (h.cuda(), h))
    assert (on_gpu.rho.value, on_gpu.gain.value) == pytest.approx((on_cpu.rho.value, on_cpu.gain.value), abs=1e-4)
    losses = [graphops.recoverability_loss(x[:500], graph.labels[:500]).item() for x in (h.cuda(), h)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_the_gpu_benchmark_needs_neither_ray_nor_pydantic():
    script = "import sys; sys.modules['ray'] = sys.modules['pydantic'] = None\n"
    script += "from benchmarks import gpu; print(*gpu.compare_layers('cpu', 20_000), sep='')"
    assert "PyG on CSR" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)

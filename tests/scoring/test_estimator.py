import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphops
from graphops.scoring.batches import EstimatorSettings
from graphops.scoring.estimator import score_batch, score_stack
from graphops.scoring.solvers import _Lanczos, lanczos_residuals, stacked_kernels
from references import dense_rho
from support import public_graph

# From the second paper's implementation in float64, on Citeseer's first 1,000 nodes, at bandwidths 1 and 0.1.
REFERENCE = [
    ({"layers": 0}, (0.134060, 0.011067)),
    ({"layers": 3, "aggregator": "sage"}, (0.149758, 0.076365)),
    ({"layers": 3, "aggregator": "gcn"}, (0.155204, 0.079914)),
    ({"layers": 3, "aggregator": "graphconv"}, (0.303570, 0.254362)),
    ({"layers": 3, "aggregator": "gin", "epsilon": 10}, (0.161011, 0.015808)),
]


@pytest.mark.parametrize(("settings", "expected"), REFERENCE, ids=str)
def test_reference_values(settings, expected):
    graph = public_graph("citeseer")
    h, y = graphops.embed(graph, features="contextual", normalize=False, **settings)[:1000], graph.labels[:1000]
    for bandwidth, rho in zip((1.0, 0.1), expected, strict=True):
        exact, fast = (graphops.recoverability(h, y, bandwidth=bandwidth, solver=s) for s in ("exact", "lanczos"))
        assert exact.rho.value == pytest.approx(rho, abs=1e-5)
        assert fast.rho.value == pytest.approx(rho, rel=1e-3)
        assert fast.gain.value == pytest.approx(exact.gain.value, abs=1e-3)


@given(st.sampled_from(["classes", "multilabel", "real"]), st.sampled_from([1, 1.5, 2, 3]), st.integers(0, 99))
def test_rho_matches_the_dense_formula(kind, p, seed):
    random = np.random.default_rng(seed)
    h = random.normal(size=(50, 4)).astype(np.float32) + 100
    y = {"classes": np.arange(50) % 3, "multilabel": h[:, :3] > 100, "real": 1e4 * random.normal(size=(50, 2))}[kind]
    expected = dense_rho(h, np.eye(3)[y] if kind == "classes" else y, 0.7, p)
    assert graphops.recoverability(h, y, bandwidth=0.7, p=p).rho.value == pytest.approx(expected, rel=1e-4)
    assert graphops.recoverability_loss(h, y, bandwidth=0.7, p=p).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "spectrum", [np.r_[300, np.geomspace(9, 0.01, 199)], np.r_[50, 3, np.zeros(198)], np.full(200, 0.5), [2, 0.3, 0]]
)
def test_lanczos_on_a_chosen_spectrum(spectrum):
    spectrum, size = torch.tensor(spectrum, dtype=torch.float32), len(spectrum)
    random = torch.Generator().manual_seed(0)
    basis = torch.linalg.qr(torch.randn(size, size, generator=random)).Q
    matrix, y = basis * spectrum @ basis.T, torch.cat([torch.randn(6, size, generator=random), torch.zeros(1, size)])
    lengths = lanczos_residuals(lambda vectors: vectors @ matrix, y, watched=7).norm(dim=1)
    expected = (y @ basis * (1 - spectrum).clamp(0, 1)).norm(dim=1)
    assert lengths.sum().item() == pytest.approx(expected.sum().item(), rel=1e-3)
    assert lengths[-1] == 0


@pytest.mark.parametrize(
    ("rows", "batch_size", "width", "classes"),
    [(250, 250, 64, 4), (120, 120, 256, 10), (120, 120, 8, 0), (200, 100, 32, 2), (600, 60, 32, 3)],
)
def test_the_interval_of_gain_covers_zero_on_noise(rows, batch_size, width, classes):
    random, gains = np.random.default_rng(0), []
    for _ in range(200):
        y = random.integers(classes, size=rows) if classes else random.normal(size=rows)
        gains.append(graphops.recoverability(random.normal(size=(rows, width)).astype("f4"), y, batch_size).gain)
    assert np.mean([gain.interval[0] <= 0 <= gain.interval[1] for gain in gains]) >= 0.9
    assert np.mean([gain.stderr for gain in gains]) < 2 * np.std([gain.value for gain in gains])  # and is not idle


def test_table_b1_of_the_paper():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    for h, y, published, spread in (
        (np.sign(draws) * draws**2, draws, 0.119, 0.004),
        (draws**2, draws, 0.974, 0.026),
        (draws, draws**2, 0.110, 0.019),
    ):
        rhos = [graphops.recoverability(a, b, shuffles=1).rho.value for a, b in zip(h, y, strict=True)]
        assert np.mean(rhos) == pytest.approx(published, abs=2 * spread)


def test_degenerate_inputs_give_reasons():
    y = np.arange(300) % 3
    for constant in (np.zeros((300, 5)), np.full((300, 5), 0.1, np.float32)):
        gain = graphops.recoverability(constant, y).gain
        assert gain.value == 0 and "collapsed" in gain.reason
    assert "same label" in graphops.recoverability(np.eye(5), np.ones(5, int)).gain.reason
    assert graphops.recoverability(np.eye(5), np.full(5, -1)).rho.value is None
    assert graphops.recoverability(np.eye(3)[y], y).gain.value == pytest.approx(1, abs=1e-3)
    with pytest.raises(graphops.InputError, match="NaN"):
        graphops.recoverability(np.full((3, 2), np.nan), [0, 1, 0])
    with pytest.raises(graphops.InputError, match="to match h"):
        graphops.recoverability(np.eye(3), [0, 1])


def test_batches():
    h, y = np.random.default_rng(0).normal(size=(250, 4)), np.arange(250) % 2
    assert [graphops.recoverability(h, y, 100, batches=count).batches for count in (1, 32, "all")] == [1, 2, 3]


@pytest.mark.parametrize("p", [1.0, 2.0, 3.0])
def test_gradcheck(p):
    h = torch.randn(14, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(1), requires_grad=True)
    assert torch.autograd.gradcheck(lambda h: graphops.recoverability_loss(h, torch.arange(14) % 3, p=p), [h])


def test_gradcheck_at_repeated_eigenvalues():
    simplex = torch.eye(8, dtype=torch.float64, requires_grad=True)  # its kernel has one eigenvalue seven times
    assert torch.autograd.gradcheck(lambda h: graphops.recoverability_loss(h, torch.arange(8) % 2), [simplex])


@pytest.mark.parametrize("start", [torch.eye(12), torch.eye(6).repeat(4, 1)], ids=["repeated", "duplicate rows"])
def test_descending_the_gradient_lowers_rho(start):
    h, y = start.clone().requires_grad_(), torch.arange(len(start)) // (len(start) // 3)
    optimiser, before = torch.optim.Adam([h], 0.03), graphops.recoverability(h, y).rho.value
    for _ in range(40):
        optimiser.zero_grad()
        graphops.recoverability_loss(h, y).backward()
        assert h.grad.isfinite().all()
        optimiser.step()
    assert graphops.recoverability(h, y).rho.value < before / 2


def test_a_constant_embedding_has_a_finite_gradient():
    h = torch.ones(6, 2, requires_grad=True)
    graphops.recoverability_loss(h, torch.arange(6) % 2).backward()
    assert h.grad.isfinite().all()


def test_a_stack_of_batches_equals_each_alone():
    """One batch lacks a class, and another has collapsed."""
    graph, settings = public_graph("cora"), EstimatorSettings()
    h, labels = graphops.embed(graph)[:1600].view(4, 400, -1).clone(), graph.labels[:1600].reshape(4, 400).copy()
    labels[1, labels[1] == 2], h[2] = 3, 1.0
    for batch, found in enumerate(score_stack(h, labels, 7, settings, 5, 10)):
        alone = score_batch(h[batch], labels[batch], 7, settings, 5, 10 + batch)
        assert found["collapsed"] == alone["collapsed"] == (batch == 2)
        for name in ("rho", "null", "advantage"):
            assert found[name] == pytest.approx(alone[name], abs=2e-5)


def test_lanczos_reads_nothing_back_from_the_device():
    """Tensors on the `meta` device have no values, so that any such read fails."""
    kernels, _ = stacked_kernels(torch.empty(3, 200, 8, device="meta"), 1.0)
    products = []
    lanczos = _Lanczos(lambda rows: products.append(1) or rows @ kernels, torch.empty(3, 10, 200, device="meta"))
    lanczos.advance_to(30)
    assert len(products) == 30

"""Lanczos on a GPU, when some problems take many more steps than others."""

import numpy as np
import torch

from graphops.scoring.solvers import exact_residuals, gaussian_kernel, stacked_residuals


def test_a_slow_problem_sends_no_large_matrices_to_the_gpus_eigh(gpu, monkeypatch):
    random = np.random.default_rng(0)
    h = torch.from_numpy(random.standard_normal((3, 400, 6), np.float32))
    h[0, :, 1:] = h[2, :, 1:] = 0  # one dimension gives few large eigenvalues, and converges early
    kernels = torch.stack([gaussian_kernel(each, 2.0)[0] for each in h])
    kernels[1] = torch.diag(torch.logspace(-2, 3, 400))
    y = torch.from_numpy(random.standard_normal((3, 2, 400), np.float32))
    calls, eigh = [], torch.linalg.eigh

    def recording(matrices):
        calls.append((matrices.is_cuda, *matrices.shape[:2]))
        return eigh(matrices)

    on_gpu = kernels.to(gpu)
    with monkeypatch.context() as patch:
        patch.setattr(torch.linalg, "eigh", recording)
        solved = stacked_residuals(lambda vectors: vectors @ on_gpu, y.to(gpu), watched=2)

    assert calls[0] == (True, 3 * 2 * 16, 28)  # problems × rows × steps
    assert calls[1] == (False, 1 * 2 * 16, 44)
    assert not any(is_cuda for is_cuda, _, _ in calls[1:])
    on_cpu = stacked_residuals(lambda vectors: vectors @ kernels, y, watched=2)
    assert solved.keys() == on_cpu.keys() == {0, 1, 2}
    for problem, residuals in solved.items():
        assert residuals.is_cuda
        np.testing.assert_allclose(residuals.cpu(), on_cpu[problem], atol=1e-3)
        exact = exact_residuals(kernels[problem].double(), y[problem].double())
        np.testing.assert_allclose(residuals.cpu().norm(dim=1), exact.norm(dim=1), rtol=0.02)

"""The linear algebra of recoverability, which measures how well labels can be predicted from an embedding.

No model is trained. For a batch of nodes, the Gaussian kernel matrix K says how similar their vectors are, and its
eigenvectors with large eigenvalues are the functions that vary smoothly over those vectors. The residuals R = f(K)·Y,
with f(λ) = clamp(1 − λ, 0, 1), are what remains of the labels Y once those smooth components are removed.
Recoverability ρ is the mean size of the residuals, so lower is better. docs/method.md has the definitions.

An eigendecomposition gives R exactly, in O(m³) time. The Lanczos method approximates it from a few dozen products with
K, in O(m²) time for each label column. In shapes, m is the number of rows in a batch and d is the embedding's width.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from graphops.graph import blocks
from graphops.matrix.devices import Download, to_tensor

# Lanczos is checked for convergence at this step, and then after every window of steps. Fewer steps would break the
# relative error bound of 1e-3 on the tests' reference cases. The window and the limit are judgements.
_FIRST_CHECK = 16
_WINDOW = 4
_MAX_STEPS = 96
_CHECKS_AT_ONCE = 4  # on a GPU, where each round of checks synchronises; a judgement
# The relative variation within a window that counts as converged. It was lowered to this value when a looser one
# stopped 1.8e-3 from a reference value.
_TOLERANCE = 1.5e-3
_KERNEL_BLOCK = 256  # the rows of K to compute at once on the CPU; a judgement
_EIGH_AT_ONCE = 4096  # limits the workspace of a batched `eigh` on a GPU; a judgement
# Up to torch 2.11, `eigh` on CUDA solves a batch in one call only if its matrices have at most this many rows. Larger
# ones are solved in a loop, which is slower than the CPU (pytorch/pytorch#175585).
_MAX_BATCHED_EIGH_ROWS = 32
_MIN_EXPONENT = -40  # A kernel's exponents are clamped here, since smaller ones lead to slow subnormal numbers.


def residual_filter(eigenvalues: Tensor) -> Tensor:
    """Return f(λ), the share of a target's component along each eigenvector that is left unexplained."""
    return (1 - eigenvalues).clamp(0, 1)


def gaussian_kernel(h: Tensor, bandwidth: float) -> tuple[Tensor, bool]:
    """Return K_ij = exp(−‖h_i − h_j‖² / (bandwidth · mean squared distance)), and whether `h` has collapsed.

    It has collapsed if its rows differ only by rounding. They then count as one point, whose kernel is all ones.
    """
    h = h / h.detach().abs().max().clamp_min(torch.finfo(h.dtype).tiny)
    centred = h - h[:1].detach()  # exact for equal rows, which subtracting the mean is not
    centred = centred - centred.mean(dim=0)
    squares = (centred * centred).sum(dim=1)
    mean_distance = 2 * squares.mean()
    if mean_distance <= (4 * torch.finfo(h.dtype).eps) ** 2 * (h[0] * h[0]).sum():
        # Adding zero keeps the kernel in the autograd graph of `h`, so that a loss on it can still be differentiated.
        return torch.ones(len(h), len(h), dtype=h.dtype, device=h.device) + 0 * mean_distance, True
    rate = 1 / (bandwidth * mean_distance)
    # With these two extra columns, one product gives −rate·‖h_i − h_j‖².
    ones = torch.ones_like(squares)[:, None]
    lengths = -rate * squares[:, None]
    left = torch.cat([2 * rate * centred, lengths, ones], 1)
    right = torch.cat([centred, ones, lengths], 1)
    if left.requires_grad or h.device.type != "cpu":
        return (left @ right.T).fill_diagonal_(0).clamp_min(_MIN_EXPONENT).exp(), False
    kernel = h.new_empty(len(h), len(h))
    for rows in blocks(0, len(h), _KERNEL_BLOCK):  # K is symmetric, so half of it is computed
        upper = (left[rows] @ right[rows.start :].T).clamp_(_MIN_EXPONENT, 0).exp_()
        kernel[rows.start :, rows] = upper.T
        kernel[rows, rows.start :] = upper
    return kernel.fill_diagonal_(1), False


def exact_residuals(kernel: Tensor, y: Tensor) -> Tensor:
    """Return f(K)·y for each row of `y`, of shape (columns, m), by a full eigendecomposition."""
    eigenvalues, vectors = torch.linalg.eigh(kernel)
    return ((y @ vectors) * residual_filter(eigenvalues)) @ vectors.T


def stacked_kernels(h: Tensor, bandwidth: float) -> tuple[Tensor, Tensor]:
    """Return `gaussian_kernel` of each batch in `h`, of shape (batches, m, d), without synchronising a GPU."""
    h = h / h.abs().amax(dim=(1, 2), keepdim=True).clamp_min(torch.finfo(h.dtype).tiny)
    centred = h - h[:, :1]
    centred = centred - centred.mean(dim=1, keepdim=True)
    squares = centred.square().sum(dim=2)
    mean_distance = 2 * squares.mean(dim=1)
    collapsed = mean_distance <= (4 * torch.finfo(h.dtype).eps) ** 2 * h[:, 0].square().sum(dim=1)
    distances = torch.baddbmm(squares[:, None] + squares[..., None], centred, centred.mT, alpha=-2)
    exponents = distances.mul_(-1 / (bandwidth * mean_distance.where(~collapsed, 1))[:, None, None])
    kernels = exponents.clamp_(_MIN_EXPONENT, 0).exp_()
    kernels.diagonal(dim1=1, dim2=2).fill_(1)
    return kernels, collapsed


class _Lanczos:
    """Lanczos iterations with full reorthogonalisation, one for each vector in `y`, of shape (problems, rows, m).

    A problem is one kernel matrix, and `multiply` multiplies each problem's vectors by its kernel.
    """

    def __init__(self, multiply: Callable[[Tensor], Tensor], y: Tensor) -> None:
        self._multiply = multiply
        self._lengths = y.norm(dim=2)
        self._basis = y.new_empty(_FIRST_CHECK + 2 * _WINDOW, *y.shape)
        self._basis[0] = y / self._lengths.clamp_min(1e-30)[..., None]
        self.last_step = min(_MAX_STEPS, y.shape[2])
        self._tridiagonal = y.new_zeros(*y.shape[:2], self.last_step, self.last_step)  # the lower triangle only
        self._steps = 0
        self._product = y

    def advance_to(self, steps: int) -> None:
        """Iterate until `steps` steps have been taken in all, without synchronising a GPU."""
        for step in range(self._steps, steps):
            if step:
                self._extend_basis(step)
            self._product = self._multiply(self._basis[step])
            if step:
                self._product.addcmul_(self._basis[step - 1], self._tridiagonal[..., step, step - 1, None], value=-1)
            self._tridiagonal[..., step, step] = torch.linalg.vecdot(self._product, self._basis[step])
            self._steps = step + 1

    def _extend_basis(self, step: int) -> None:
        vector = self._product
        earlier_vectors = self._basis[:step].movedim(0, 2)
        diagonal = self._tridiagonal[..., step - 1, step - 1]
        vector.addcmul_(self._basis[step - 1], diagonal[..., None], value=-1)
        vector -= ((vector[:, :, None] @ earlier_vectors.mT) @ earlier_vectors)[
            :, :, 0
        ]  # reorthogonalise against the whole basis
        norm = vector.norm(dim=2)
        # A tiny norm means that the Krylov space is exhausted: that row goes on with zeros.
        alive = norm > 16 * torch.finfo(vector.dtype).eps * diagonal.abs().clamp_min(1)
        self._tridiagonal[..., step, step - 1] = norm * alive
        if step == len(self._basis):
            self._basis = torch.cat([self._basis, torch.empty_like(self._basis)])
        torch.mul(vector, (alive / norm.clamp_min(1e-30))[..., None], out=self._basis[step])

    def residuals(self, problems: list[int], checks: list[int], watched: int) -> dict[int, Tensor]:
        """Return the residuals of those `problems` that had converged at any of the steps in `checks`, by problem.

        Convergence is judged on the first `watched` rows. Each result is from the first check that its problem passed.
        """
        is_all = len(problems) == len(self._lengths)
        selected = slice(None) if is_all else to_tensor(np.array(problems), self._basis.device)
        tridiagonal = self._tridiagonal[selected]
        lengths = self._lengths[selected]
        basis = self._basis[: checks[-1], selected].movedim(0, 2)
        # After m steps the result is exact, so it needs only that step. Any other check averages a window of steps.
        is_exact = [check == self._basis.shape[3] for check in checks]
        window_starts = [check if exact else check - _WINDOW + 1 for check, exact in zip(checks, is_exact, strict=True)]
        steps = range(min(window_starts), checks[-1] + 1)
        windows = [
            slice(first - steps[0], check + 1 - steps[0]) for first, check in zip(window_starts, checks, strict=True)
        ]
        # A CPU skips the unwatched rows until some problem has converged. On a GPU that would synchronise twice.
        filtered_rows = watched if self._basis.is_cpu else self._basis.shape[2]
        columns = _filtered_first_columns(tridiagonal[:, :filtered_rows], steps)
        norm_sums = (columns[:, :, :watched].norm(dim=3) * lengths[:, :watched]).sum(dim=2)
        is_converged = torch.stack(
            [_has_converged(norm_sums[window], lengths[:, :watched]) for window in windows]
        ).tolist()
        if filtered_rows < self._basis.shape[2] and any(map(any, is_converged)):
            columns = torch.cat([columns, _filtered_first_columns(tridiagonal[:, filtered_rows:], steps)], dim=2)
        solved: dict[int, Tensor] = {}
        for window, flags in zip(windows, is_converged, strict=True):
            if newly_converged := [i for i, flag in enumerate(flags) if flag and problems[i] not in solved]:
                residuals = (columns[window][-1, :, :, None] @ basis)[:, :, 0]
                mean_norms = columns[window].norm(dim=3).mean(dim=0) * lengths
                residuals.mul_((mean_norms / residuals.norm(dim=2).clamp_min(1e-30))[..., None])
                solved |= {problems[i]: residuals[i] for i in newly_converged}
        return solved


def _has_converged(norm_sums: Tensor, lengths: Tensor) -> Tensor:
    """Return, for each problem, whether its summed residual norms barely vary over a window of steps."""
    return norm_sums.amax(dim=0) - norm_sums.amin(dim=0) <= _TOLERANCE * norm_sums.mean(dim=0) + 1e-6 * lengths.sum(
        dim=1
    )


def stacked_residuals(multiply: Callable[[Tensor], Tensor], y: Tensor, watched: int) -> dict[int, Tensor]:
    """Approximate `exact_residuals` for `y`, of shape (problems, rows, m), using only the products v ↦ v·K.

    The result maps each problem that converged to its residuals. A residual's norm is the Gauss quadrature of yᵀf(K)²y,
    which is far more accurate than its single entries. The quadrature oscillates around the true value, so the last few
    steps are averaged. A problem has converged when the mean norm of its first `watched` rows barely varies.

    Those first rows hold the true labels. The rows after them hold shuffled labels, which are solved too but do not
    decide when to stop.
    """
    lanczos = _Lanczos(multiply, y)
    checks = [*range(_FIRST_CHECK, lanczos.last_step, _WINDOW), lanczos.last_step]
    solved = dict[int, Tensor]()
    # On a GPU, a few unnecessary steps cost less than synchronising after every check.
    for group in blocks(0, len(checks), 1 if y.is_cpu else _CHECKS_AT_ONCE):
        lanczos.advance_to(checks[group][-1])
        unsolved = [problem for problem in range(len(y)) if problem not in solved]
        solved |= lanczos.residuals(unsolved, checks[group], watched)
        if len(solved) == len(y):
            break
    return solved


def lanczos_residuals(multiply: Callable[[Tensor], Tensor], y: Tensor, watched: int) -> Tensor | None:
    """Return `stacked_residuals` for a single problem, or None if it does not converge."""
    return stacked_residuals(multiply, y[None], watched).get(0)


def _filtered_first_columns(tridiagonal: Tensor, steps: range) -> Tensor:
    """Return f(T)·e₁ for the tridiagonal matrix T after each of `steps`.

    The shape is (steps, problems, rows, last step). Every T is padded with zeros to one size, to be solved as a batch.
    """
    if tridiagonal.is_cuda and steps[-1] > _MAX_BATCHED_EIGH_ROWS:
        on_host = _download_tridiagonal(tridiagonal[..., : steps[-1], : steps[-1]])
        return to_tensor(_filtered_first_columns(on_host, steps).numpy(), tridiagonal.device)
    order = torch.arange(steps[-1], device=tridiagonal.device)
    is_reached = order < torch.arange(steps[0], steps[-1] + 1, device=order.device)[:, None]
    padded = tridiagonal[..., : steps[-1], : steps[-1]] * is_reached[:, None, None, :, None]
    solved = [torch.linalg.eigh(chunk) for chunk in padded.flatten(0, 2).split(_EIGH_AT_ONCE)]
    ritz_values, vectors = (torch.cat(parts).unflatten(0, padded.shape[:3]) for parts in zip(*solved, strict=True))
    return (vectors * (residual_filter(ritz_values) * vectors[..., 0, :])[..., None, :]).sum(dim=4)


def _download_tridiagonal(tridiagonal: Tensor) -> Tensor:
    """Copy the lower triangles of tridiagonal matrices to the host, transferring only their two non-zero diagonals."""
    main, lower = Download([tridiagonal.diagonal(offset, -2, -1) for offset in (0, -1)]).finish()
    return torch.from_numpy(main).diag_embed() + torch.from_numpy(lower).diag_embed(-1)

"""The Gaussian kernel of a batch, and two ways to get R = f(K)·Y with f(λ) = clamp(1 − λ, 0, 1)."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphops.graph import blocks

_FIRST_CHECK, _WINDOW, _MAX_STEPS = 16, 4, 96
_SWING = 2.5e-3
_KERNEL_BLOCK = 256


def residual_filter(eigenvalues: Tensor) -> Tensor:
    return (1 - eigenvalues).clamp(0, 1)


def gaussian_kernel(h: Tensor, bandwidth: float) -> tuple[Tensor, bool]:
    """K_ij = exp(−‖h_i − h_j‖² / (bandwidth · mean squared distance)), and whether the rows have collapsed.

    Rows that differ only by rounding count as one point, whose kernel is all ones.
    """
    h = h / h.detach().abs().max().clamp_min(torch.finfo(h.dtype).tiny)
    centred = h - h[:1].detach()  # exact for equal rows, which subtracting the mean is not
    centred = centred - centred.mean(dim=0)
    squares = (centred * centred).sum(dim=1)
    mean_distance = 2 * squares.mean()
    if mean_distance <= (4 * torch.finfo(h.dtype).eps) ** 2 * (h[0] * h[0]).sum():
        return torch.ones(len(h), len(h), dtype=h.dtype, device=h.device) + 0 * mean_distance, True
    rate = 1 / (bandwidth * mean_distance)
    # With these two extra columns, one product gives −rate·‖h_i − h_j‖².
    ones, lengths = torch.ones_like(squares)[:, None], -rate * squares[:, None]
    left, right = torch.cat([2 * rate * centred, lengths, ones], 1), torch.cat([centred, ones, lengths], 1)
    if left.requires_grad or h.device.type != "cpu":
        return (left @ right.T).fill_diagonal_(0).clamp_min(-40).exp(), False
    kernel = h.new_empty(len(h), len(h))
    for rows in blocks(0, len(h), _KERNEL_BLOCK):  # K is symmetric, so half of it is computed
        upper = (left[rows] @ right[rows.start :].T).clamp_(-40, 0).exp_()  # less would be denormal later, and slow
        kernel[rows.start :, rows], kernel[rows, rows.start :] = upper.T, upper
    return kernel.fill_diagonal_(1), False


def exact_residuals(kernel: Tensor, y: Tensor) -> Tensor:
    """f(K)·y for each row of `y`, shape (columns, m), by a full eigendecomposition."""
    eigenvalues, vectors = torch.linalg.eigh(kernel)
    return ((y @ vectors) * residual_filter(eigenvalues)) @ vectors.T


def lanczos_residuals(multiply: Callable[[Tensor], Tensor], y: Tensor, watched: int) -> Tensor | None:
    """Like `exact_residuals`, from products v ↦ v·K alone; None if it does not converge.

    A row's length is the Gauss quadrature of yᵀf(K)²y, far more accurate than its single entries. The quadrature
    swings around the true value from step to step, so the last few are averaged. It stops when the swing of the
    first `watched` rows' mean length is small.
    """
    lengths, last_step = y.norm(dim=1), min(_MAX_STEPS, y.shape[1])
    basis = y.new_empty(_FIRST_CHECK + 2 * _WINDOW, *y.shape)
    basis[0] = y / lengths.clamp_min(1e-30)[:, None]
    tridiagonal = y.new_zeros(len(y), last_step + 1, last_step + 1)  # the lower triangle only
    for step in range(1, last_step + 1):
        vector, known = multiply(basis[step - 1]), basis[:step].transpose(0, 1)
        if step > 1:
            vector.addcmul_(basis[step - 2], tridiagonal[:, step - 1, step - 2, None], value=-1)
        diagonal = tridiagonal[:, step - 1, step - 1] = torch.linalg.vecdot(vector, basis[step - 1])
        if step == last_step or (step >= _FIRST_CHECK and step % _WINDOW == 0):
            complete = step == y.shape[1]
            steps = [step] if complete else list(range(step - _WINDOW + 1, step + 1))
            columns = _filtered_first_columns(tridiagonal[:watched], steps)
            means = columns.norm(dim=2) @ lengths[:watched]
            if means.max() - means.min() <= _SWING * means.mean() + 1e-6 * lengths[:watched].sum():
                columns = torch.cat([columns, _filtered_first_columns(tridiagonal[watched:], steps)], dim=1)
                residuals = (columns[-1, :, None] @ known)[:, 0]
                wanted = columns.norm(dim=2).mean(dim=0) * lengths
                return residuals.mul_((wanted / residuals.norm(dim=1).clamp_min(1e-30))[:, None])
        vector.addcmul_(basis[step - 1], diagonal[:, None], value=-1)
        vector -= ((vector[:, None] @ known.mT) @ known)[:, 0]  # or the largest eigenvalue is found again and again
        norm = vector.norm(dim=1)
        # A tiny norm means that the Krylov space is exhausted: that row goes on with zeros.
        alive = norm > 16 * torch.finfo(y.dtype).eps * diagonal.abs().clamp_min(1)
        tridiagonal[:, step, step - 1] = norm * alive
        if step == len(basis):
            basis = torch.cat([basis, torch.empty_like(basis)])
        torch.mul(vector, (alive / norm.clamp_min(1e-30))[:, None], out=basis[step])
    return None


def _filtered_first_columns(tridiagonal: Tensor, steps: list[int]) -> Tensor:
    """f(T)·e₁ after each of `steps`, shape (steps, rows, last step). They are tiny, so the CPU solves them."""
    on_cpu, columns = tridiagonal.cpu(), torch.zeros(len(steps), len(tridiagonal), steps[-1], dtype=tridiagonal.dtype)
    for column, step in zip(columns, steps, strict=True):
        ritz_values, vectors = torch.linalg.eigh(on_cpu[:, :step, :step])
        column[:, :step] = (vectors * (residual_filter(ritz_values) * vectors[:, 0])[:, None]).sum(dim=2)
    return columns.to(tridiagonal.device)

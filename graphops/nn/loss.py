"""Recoverability ρ as a differentiable loss.

ρ is the part of the labels that an embedding's geometry leaves unexplained: the residual of the labels y after they are
smoothed with the Gaussian kernel matrix K of the embedding. docs/method.md has the formula.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from graphops.errors import InputError
from graphops.graph import count_columns, is_labelled
from graphops.scoring.batches import EstimatorSettings
from graphops.scoring.solvers import gaussian_kernel, residual_filter
from graphops.scoring.targets import as_embedding, as_labels, target_columns


class _Residuals(torch.autograd.Function):
    """Computes y·f(K), with a gradient that stays finite at repeated eigenvalues, unlike that of `eigh`.

    f is `residual_filter`, applied to K's eigenvalues. The gradient uses divided differences of f (the
    Daleckii–Krein formula).
    """

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, y: Tensor) -> Tensor:
        eigenvalues, vectors = torch.linalg.eigh(kernel)
        rotated = y @ vectors
        ctx.save_for_backward(eigenvalues, vectors, rotated)
        return (rotated * residual_filter(eigenvalues)) @ vectors.T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        eigenvalues, vectors, rotated = ctx.saved_tensors
        filtered = residual_filter(eigenvalues)
        below = eigenvalues < 1
        # f has slope −1 below 1 and 0 above, so only pairs on opposite sides need a quotient, and they differ.
        straddles = below[:, None] != below
        gaps = torch.where(straddles, eigenvalues[:, None] - eigenvalues, 1)
        slopes = torch.where(straddles, (filtered[:, None] - filtered) / gaps, -below.to(gaps.dtype))
        upstream = upstream @ vectors
        gradient = vectors @ (slopes * (upstream.T @ rotated)) @ vectors.T
        return (gradient + gradient.T) / 2, (upstream * filtered) @ vectors.T


def recoverability_loss(h: Any, y: Any, *, bandwidth: float = 1.0, p: float = 2.0) -> Tensor:
    """Return the recoverability ρ of one batch as a loss. Its gradient stays finite even with duplicate rows.

    Args:
        h: The batch's embeddings, of shape (rows, width).
        y: The labels, as for `recoverability`. Unlabelled rows are left out.
        bandwidth: The Gaussian kernel's width, relative to the mean squared distance between rows.
        p: The order of the norm that is taken of the residuals.

    Returns:
        A scalar that is differentiable in `h`. Lower is better.

    Examples:
        >>> graphops.recoverability_loss(graphops.embed(graph).requires_grad_(), graph.labels).requires_grad
        True
    """
    h = as_embedding(h)
    labels = as_labels(y, len(h))
    has_label = is_labelled(labels)
    if has_label.sum() < 2:
        raise InputError(f"the loss needs at least two labelled rows, and got {has_label.sum()}")
    EstimatorSettings(batch_size=int(has_label.sum()), bandwidth=bandwidth, p=p)  # validates the settings
    with torch.autocast(h.device.type, enabled=False):  # an eigendecomposition needs float32
        kernel, _ = gaussian_kernel(h[torch.from_numpy(has_label).to(h.device)], bandwidth)
        residuals = _Residuals.apply(kernel, torch.from_numpy(target_columns(labels[has_label])).to(h.device, h.dtype))
    return torch.linalg.vector_norm(residuals, p, dim=1).sum() / (len(kernel) ** (1 / p) * count_columns(labels))

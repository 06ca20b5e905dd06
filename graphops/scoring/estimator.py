"""Recoverability ρ of one batch, and its value under shuffled labels."""

import numpy as np
import torch
from torch import Tensor

from graphops.hashing import generator
from graphops.scoring.batches import BatchScore, EstimatorSettings
from graphops.scoring.estimate import GROUPS, summarise
from graphops.scoring.solvers import exact_residuals, gaussian_kernel, lanczos_residuals
from graphops.scoring.targets import target_columns

# Two rows share each kernel entry, so rows taken as independent miss some variance. With this factor the 95%
# interval of gain covers 0 on noise at least as often as it claims, for few or many classes.
_PAIR_INFLATION = 1.2


def shuffles_for(settings: EstimatorSettings, columns: int) -> int:
    """Each column averages out some of the null's noise, so many columns need fewer shuffles."""
    return settings.shuffles if settings.shuffles != "auto" else 4 if columns <= 32 else 2 if columns <= 64 else 1


def score_batch(
    h: Tensor, labels: np.ndarray, columns: int, settings: EstimatorSettings, seed: int, batch: int
) -> BatchScore:
    """Scores m rows against Y's `columns` columns. The shuffles depend on `seed` and `batch` alone."""
    rows, y = len(h), target_columns(labels)
    if not len(y):
        zeros = [0.0] * (1 + GROUPS)
        return BatchScore(rho=zeros, null=zeros, advantage=zeros, collapsed=False)
    random = generator(seed, "shuffle", batch)
    orders = [np.arange(rows), *(random.permutation(rows) for _ in range(shuffles_for(settings, columns)))]
    scales = np.abs(y).max(axis=1)
    unit = torch.from_numpy(y / scales[:, None]).to(h.device, h.dtype)
    stacked = torch.cat([unit.index_select(1, torch.from_numpy(order).to(h.device)) for order in orders])
    residuals, collapsed = _solve(h, stacked, len(y), settings)

    p = settings.p
    powers = (residuals.square_() if p == 2 else residuals.double().abs() ** p).view(len(orders), len(y), rows)
    norms = powers.mean(dim=2) ** (1 / p)
    weights = torch.from_numpy(scales / columns).to(h.device)
    values = (norms.double() @ weights).cpu().numpy()
    slopes = torch.where(norms > 1e-12, weights * norms.double() ** (1 - p) / p, 0)
    shares = (slopes.to(powers.dtype)[:, None] @ powers)[:, 0].double().cpu().numpy()  # (orders, rows)

    rho, null = float(values[0]), float(values[0] if collapsed else values[1:].mean())
    by_position = shares[1:].mean(axis=0)
    by_label = np.mean([share[np.argsort(order)] for share, order in zip(shares[1:], orders[1:], strict=True)], axis=0)
    # A row's share depends on its label and on its place in the kernel. Shuffling keeps both effects, so they cancel.
    advantage = np.zeros(rows) if collapsed else by_label + by_position - shares[0]
    return BatchScore(
        rho=summarise(rho, shares[0]).tolist(),
        null=summarise(null, by_label).tolist(),
        advantage=summarise(null - rho, _PAIR_INFLATION * advantage).tolist(),
        collapsed=collapsed,
    )


def _solve(h: Tensor, y: Tensor, unshuffled: int, settings: EstimatorSettings) -> tuple[Tensor, bool]:
    # Lanczos costs about 40·m² for each column, the eigendecomposition about 12·m³ at the same speed.
    cheap = settings.p == 2 and len(h) >= 200 and len(y) <= 0.3 * len(h)
    kernel, collapsed = gaussian_kernel(h, settings.bandwidth)
    if collapsed:
        return y - y.mean(dim=1, keepdim=True), True
    if settings.solver == "lanczos" or (settings.solver == "auto" and cheap):
        residuals = lanczos_residuals(lambda vectors: vectors @ kernel, y, watched=unshuffled)
        if residuals is not None:
            return residuals, False
    if settings.solver == "exact":
        kernel, y = gaussian_kernel(h.double(), settings.bandwidth)[0], y.double()
    return exact_residuals(kernel, y), False

"""Estimating recoverability ρ on batches of rows, with the true labels and with shuffled ones.

ρ is the size of the part of the labels that an embedding leaves unexplained, which `solvers` computes. Shuffled labels
give the ρ to expect by chance, as in a permutation test, and the gain is 1 − ρ / shuffled ρ. A row's influence is its
first-order contribution to ρ, from which the standard error follows. docs/method.md has the definitions.

In shapes, m is the number of rows in a batch and d is the embedding's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphops.graph import blocks
from graphops.hashing import generator
from graphops.matrix.devices import Download, to_tensor
from graphops.scoring.batches import BatchScore, EstimatorSettings
from graphops.scoring.estimate import GROUPS, summarise
from graphops.scoring.solvers import (
    exact_residuals,
    gaussian_kernel,
    lanczos_residuals,
    stacked_kernels,
    stacked_residuals,
)
from graphops.scoring.targets import target_columns

# Two rows share each kernel entry, so treating rows as independent underestimates the variance. With this factor, the
# 95% interval of gain covers 0 on noise at least as often as it claims, for few or many classes.
_PAIR_INFLATION = 1.2
_STACKED_VALUES = 1 << 26  # limits the kernels and Lanczos vectors that a GPU holds at once; a judgement


class _Targets(NamedTuple):
    """One batch's target columns, with the true labels and with each shuffle of them."""

    stacked: Tensor  # shape (orders × columns, m), with each column scaled to a largest magnitude of 1
    orders: list[np.ndarray]  # the permutations of the rows: the identity, and then the shuffles
    scales: np.ndarray  # what each column was divided by


def shuffles_for(settings: EstimatorSettings, columns: int) -> int:
    """Return the number of label shuffles. Many target columns need fewer, as they average out noise themselves."""
    return settings.shuffles if settings.shuffles != "auto" else 4 if columns <= 32 else 2 if columns <= 64 else 1


def score_batch(
    h: Tensor, labels: np.ndarray, columns: int, settings: EstimatorSettings, seed: int, batch: int
) -> BatchScore:
    """Score one batch of m rows against labels with `columns` columns. `seed` and `batch` fix the shuffles."""
    if (targets := _build_targets(h, labels, columns, settings, seed, batch)) is None:
        zeros = [0.0] * (1 + GROUPS)
        return BatchScore(rho=zeros, null=zeros, advantage=zeros, collapsed=False)
    residuals, collapsed = _solve(h, targets.stacked, len(targets.scales), settings)
    values, influences = Download(_values_and_influences(residuals, targets, columns, settings.p)).finish()
    return _summarise(values, influences, targets.orders, collapsed=collapsed)


def score_batches(
    h: Tensor,
    labels: np.ndarray,
    batches: np.ndarray,
    columns: int,
    settings: EstimatorSettings,
    *,
    seed: int,
    first: int,
) -> list[BatchScore]:
    """Score several batches, numbered from `first`. Each row of `batches` lists one batch's rows of `h`.

    On a GPU, many batches are solved together.
    """
    size = batches.shape[1]
    # Each batch holds an m × m kernel, and an allowance of 150 Lanczos vectors for each label column.
    at_once = max(1, _STACKED_VALUES // (size * (size + 150 * min(columns, size)))) if h.is_cuda else 1
    scores = []
    for some in blocks(0, len(batches), at_once):
        rows = batches[some]
        scores += score_stack(h[to_tensor(rows, h.device)], labels[rows], columns, settings, seed, first + some.start)
    return scores


def score_stack(
    h: Tensor, labels: np.ndarray, columns: int, settings: EstimatorSettings, seed: int, first: int
) -> list[BatchScore]:
    """Score the batches in `h`, of shape (batches, m, d), together. Any that Lanczos cannot solve is scored alone."""
    solved = {}
    if len(h) > 1:
        targets = [_build_targets(h, some, columns, settings, seed, batch) for batch, some in enumerate(labels, first)]
        solved = _solve_stack(h, targets, columns, settings)
    return [solved.get(i) or score_batch(h[i], labels[i], columns, settings, seed, first + i) for i in range(len(h))]


def _solve_stack(
    h: Tensor, targets: Sequence[_Targets | None], columns: int, settings: EstimatorSettings
) -> dict[int, BatchScore]:
    """Solve batches together by Lanczos, and return the scores of those that converged, by position."""
    usable = {i: each for i, each in enumerate(targets) if each and _wants_lanczos(each.stacked, settings)}
    if not usable:
        return {}
    # A batch may lack some classes. It is padded with all-zero targets, which do not change its score.
    widest = max(len(each.scales) for each in usable.values())
    orders = 1 + shuffles_for(settings, columns)
    y = h.new_zeros(len(h), orders, widest, h.shape[1])
    for i, each in usable.items():
        y[i, :, : len(each.scales)] = each.stacked.view(orders, len(each.scales), -1)
    kernels, collapsed = stacked_kernels(h, settings.bandwidth)
    solved = stacked_residuals(lambda vectors: vectors @ kernels, y.flatten(1, 2), widest)
    converged = [(i, each) for i, each in usable.items() if i in solved]
    on_device = [collapsed]
    for i, each in converged:
        residuals = solved[i].view(orders, widest, -1)[:, : len(each.scales)].contiguous()
        on_device += _values_and_influences(residuals, each, columns, settings.p)
    has_collapsed, *on_host = Download(on_device).finish()
    return {
        i: _summarise(values, influences, each.orders, collapsed=False)
        for (i, each), values, influences in zip(converged, on_host[::2], on_host[1::2], strict=True)
        if not has_collapsed[i]
    }


def _build_targets(
    h: Tensor, labels: np.ndarray, columns: int, settings: EstimatorSettings, seed: int, batch: int
) -> _Targets | None:
    """Build a batch's true and shuffled targets on the device of `h`. Return None if they are all zero."""
    rows = len(labels)
    y = target_columns(labels)
    if not len(y):
        return None
    random = generator(seed, "shuffle", batch)
    orders = [np.arange(rows), *(random.permutation(rows) for _ in range(shuffles_for(settings, columns)))]
    scales = np.abs(y).max(axis=1)
    unit = to_tensor(
        y / scales[:, None] if h.dtype == torch.float64 else (y / scales[:, None]).astype(np.float32), h.device
    )
    stacked = unit[:, to_tensor(np.array(orders, np.int32), h.device)].transpose(0, 1).reshape(-1, rows)
    return _Targets(stacked, orders, scales)


def _values_and_influences(residuals: Tensor, targets: _Targets, columns: int, p: float) -> list[Tensor]:
    """Return ρ for each order of the labels, and each row's influence on it, of shape (orders, m)."""
    orders = len(targets.orders)
    rows = residuals.shape[-1]
    powers = (residuals.square_() if p == 2 else residuals.double().abs() ** p).view(orders, -1, rows)
    norms = powers.mean(dim=2) ** (1 / p)
    weights = to_tensor(targets.scales / columns, residuals.device)
    slopes = torch.where(norms > 1e-12, weights * norms.double() ** (1 - p) / p, 0)
    return [norms.double() @ weights, (slopes.to(powers.dtype)[:, None] @ powers)[:, 0]]


def _summarise(values: np.ndarray, influences: np.ndarray, orders: list[np.ndarray], *, collapsed: bool) -> BatchScore:
    """Turn the values and influences of the true and the shuffled labels into the batch's summaries."""
    influences = influences.astype(np.float64)
    rows = influences.shape[1]
    rho = float(values[0])
    null = float(values[0] if collapsed else values[1:].mean())
    by_position = influences[1:].mean(axis=0)
    by_label = np.mean(
        [influence[np.argsort(order)] for influence, order in zip(influences[1:], orders[1:], strict=True)], axis=0
    )
    # A row's influence depends on its label and on its embedding. Shuffling keeps both effects, so they cancel.
    advantage = np.zeros(rows) if collapsed else by_label + by_position - influences[0]
    return BatchScore(
        rho=summarise(rho, influences[0]).tolist(),
        null=summarise(null, by_label).tolist(),
        advantage=summarise(null - rho, _PAIR_INFLATION * advantage).tolist(),
        collapsed=collapsed,
    )


def _wants_lanczos(y: Tensor, settings: EstimatorSettings) -> bool:
    # Lanczos costs about 40·m² for each column, the eigendecomposition about 12·m³ at the same speed.
    """Return whether to use the Lanczos method for the targets `y`, instead of a full eigendecomposition."""
    cheap = settings.p == 2 and y.shape[1] >= 200 and len(y) <= 0.3 * y.shape[1]
    return settings.solver == "lanczos" or (settings.solver == "auto" and cheap)


def _solve(h: Tensor, y: Tensor, unshuffled: int, settings: EstimatorSettings) -> tuple[Tensor, bool]:
    """Return one batch's residuals, and whether its vectors have collapsed to one point.

    The first `unshuffled` rows of `y` hold the true labels, and the others hold their shuffles.
    """
    kernel, collapsed = gaussian_kernel(h, settings.bandwidth)
    if collapsed:
        return y - y.mean(dim=1, keepdim=True), True
    if _wants_lanczos(y, settings):
        residuals = lanczos_residuals(lambda vectors: vectors @ kernel, y, watched=unshuffled)
        if residuals is not None:
            return residuals, False
    if settings.solver == "exact":
        kernel = gaussian_kernel(h.double(), settings.bandwidth)[0]
        y = y.double()
    return exact_residuals(kernel, y), False

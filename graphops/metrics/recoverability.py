"""Recoverability ρ, its value under shuffled labels, and gain = 1 − ρ/ρ_null."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphops.errors import InputError
from graphops.graph import is_labelled
from graphops.hashing import generator, node_hash, node_keys, smallest
from graphops.io.ids import canonical_ids
from graphops.metrics.estimate import GROUPS, Estimate, Measured, pool, summarise
from graphops.metrics.sampling import batch_positions, rows_for_batches, why_unscorable
from graphops.metrics.solvers import exact_residuals, gaussian_kernel, lanczos_residuals
from graphops.metrics.targets import as_embedding, as_labels, count_columns, target_columns
from graphops.spec import Recoverability

COLLAPSED = "the embedding has collapsed: all rows of a batch are equal"
# Two rows share each kernel entry, so rows taken as independent miss some variance. With this factor the 95%
# interval of gain covers 0 on noise at least as often as it claims, for few or many classes.
_PAIR_INFLATION = 1.2


@dataclass(frozen=True)
class BatchScore:
    """Summaries of one batch. `advantage` is ρ_null − ρ, with the noise that both share removed."""

    rho: list[float]
    null: list[float]
    advantage: list[float]
    collapsed: bool


@dataclass(frozen=True)
class Score:
    rho: Estimate
    rho_null: Estimate
    gain: Estimate
    batches: int = 0


def shuffles_for(settings: Recoverability, columns: int) -> int:
    """Each column averages out some of the null's noise, so many columns need fewer shuffles."""
    return settings.shuffles if settings.shuffles != "auto" else 4 if columns <= 32 else 2 if columns <= 64 else 1


def score_batch(
    h: Tensor, labels: np.ndarray, columns: int, settings: Recoverability, seed: int, batch: int
) -> BatchScore:
    """Scores m rows against Y's `columns` columns. The shuffles depend on `seed` and `batch` alone."""
    rows, y = len(h), target_columns(labels)
    if not len(y):
        zeros = [0.0] * (1 + GROUPS)
        return BatchScore(zeros, zeros, zeros, collapsed=False)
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
        summarise(rho, shares[0]).tolist(),
        summarise(null, by_label).tolist(),
        summarise(null - rho, _PAIR_INFLATION * advantage).tolist(),
        collapsed,
    )


def _solve(h: Tensor, y: Tensor, unshuffled: int, settings: Recoverability) -> tuple[Tensor, bool]:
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


def reduce_batches(batches: list[BatchScore], distinct: float = 1.0) -> dict[str, Measured]:
    """`rho`, `rho_null` and `gain` of the data set."""
    rho, null, advantage = (np.array([getattr(b, name) for b in batches]) for name in ("rho", "null", "advantage"))
    note = COLLAPSED if any(batch.collapsed for batch in batches) else None
    metrics = {
        "rho": Measured(replace(pool(rho, distinct), reason=note), rho),
        "rho_null": Measured(pool(null, distinct), null),
    }
    mean_null = null[:, 0].mean()
    if mean_null <= 1e-30:
        return metrics | {
            "gain": Measured.undefined("shuffled labels are recovered perfectly too; try a larger bandwidth")
        }
    gain = advantage[:, 0].mean() / mean_null
    linearised = (advantage - gain * null) / mean_null
    linearised[:, 0] += gain
    return metrics | {"gain": Measured(replace(pool(linearised, distinct), reason=note), linearised)}


def recoverability(
    h: Any,
    y: Any,
    batch_size: int = 1000,
    *,
    batches: int | Literal["all"] = 32,
    bandwidth: float = 1.0,
    p: float = 2.0,
    shuffles: int | Literal["auto"] = "auto",
    solver: Literal["auto", "lanczos", "exact"] = "auto",
    seed: int = 0,
    ids: Any = None,
) -> Score:
    """How well the targets `y` can be recovered from the rows of `h`, without training.

    For a batch with Gaussian kernel K = UΛUᵀ, ρ is the mean over Y's columns of the p-mean of
    (I − U·clamp(Λ, 0, 1)·Uᵀ)·Y. Rank by `gain`, since ρ also falls with the width alone.

    Shapes: h (n, d); y (n,) integer classes with negatives unlabelled, or (n,) or (n, k) floats with NaN
    unlabelled. With `ids=graph.ids` the batches are those of `graphops run`.
    """
    settings = Recoverability(batch_size, batches, bandwidth, p, shuffles, solver)
    h = as_embedding(h).detach()
    labels = as_labels(y, len(h))
    keys = node_keys(pa.array(np.arange(len(h))) if ids is None else canonical_ids(pa.array(ids), "ids").values)
    if len(keys) != len(h):
        raise InputError(f"there are {len(keys)} ids for {len(h)} rows")
    labelled = np.flatnonzero(is_labelled(labels))
    sample = labelled[smallest(node_hash(keys[labelled], seed, "labels"), rows_for_batches(settings, len(labelled)))]
    if reason := why_unscorable(labels[sample]):
        undefined = Estimate.undefined(reason)
        return Score(undefined, undefined, undefined)
    chosen = sample[batch_positions(settings, len(sample))]
    columns = count_columns(labels)
    scores = [score_batch(h[rows], labels[rows], columns, settings, seed, batch) for batch, rows in enumerate(chosen)]
    metrics = reduce_batches(scores, len(sample) / chosen.size)
    return Score(metrics["rho"].estimate, metrics["rho_null"].estimate, metrics["gain"].estimate, len(scores))

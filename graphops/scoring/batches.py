"""The settings of the recoverability estimator, and the pooling of its batches into one score.

Recoverability ρ is the part of the labels that an embedding leaves unexplained, and ρ_null is the same with shuffled
labels. Embeddings are compared by gain = 1 − ρ/ρ_null. docs/method.md has the definitions.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from graphops.errors import InputError
from graphops.scoring.estimate import COLLAPSED, Measured, pool
from graphops.settings import MAX_BATCH_SIZE, Settings, require_range


@dataclass(frozen=True)
class EstimatorSettings(Settings):
    """The batches on which recoverability is estimated, its kernel's `bandwidth`, and the norm `p` of its residuals."""

    batch_size: int = 1000
    batches: int | Literal["all"] = 32
    bandwidth: float = 1.0
    p: float = 2.0
    shuffles: int | Literal["auto"] = "auto"
    solver: Literal["auto", "lanczos", "exact"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("batch_size", self.batch_size, 2, MAX_BATCH_SIZE)
        require_range("bandwidth", self.bandwidth, 1e-6, 1e6)
        require_range("p", self.p, 1, 16)
        if self.batches != "all":
            require_range("batches", self.batches, 1, 100_000)
        if self.shuffles != "auto":
            require_range("shuffles", self.shuffles, 1, 256)
        if self.solver == "lanczos" and self.p != 2:
            raise InputError("the lanczos solver needs p = 2; use `solver: exact`")


class BatchScore(TypedDict):
    """The result of one batch. Each list is a summary from `estimate.summarise`: a value, then its deviations.

    `advantage` is ρ_null − ρ, whose deviations leave out the noise that the two share.
    """

    rho: list[float]
    null: list[float]
    advantage: list[float]
    collapsed: bool


class PooledRecoverability(NamedTuple):
    """The recoverability of an embedding, pooled over all batches."""

    rho: Measured
    rho_null: Measured
    gain: Measured


def reduce_batches(batches: list[BatchScore], distinct: float = 1.0) -> PooledRecoverability:
    """Pool the batches' scores. `distinct` is the number of distinct rows over the total size of the batches.

    Gain is a ratio, so its standard error comes from the delta method.
    """
    rho = np.array([batch["rho"] for batch in batches])
    null = np.array([batch["null"] for batch in batches])
    advantage = np.array([batch["advantage"] for batch in batches])
    note = COLLAPSED if any(batch["collapsed"] for batch in batches) else None

    def pooled(summaries: np.ndarray, reason: str | None) -> Measured:
        return Measured(replace(pool(summaries, distinct), reason=reason), summaries, distinct, batches=len(batches))

    mean_null = null[:, 0].mean()
    if mean_null <= 1e-30:
        undefined = Measured.undefined("shuffled labels are recovered perfectly too; try a larger bandwidth")
        return PooledRecoverability(pooled(rho, note), pooled(null, None), undefined)
    gain = advantage[:, 0].mean() / mean_null
    linearised = (advantage - gain * null) / mean_null
    linearised[:, 0] += gain
    return PooledRecoverability(pooled(rho, note), pooled(null, None), pooled(linearised, note))

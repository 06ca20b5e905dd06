"""The `regularised` aggregator."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Coefficients, inverse
from graphops.graph import GraphSize, Shard
from graphops.settings import require_range


@dataclass(frozen=True)
class Regularised(Aggregator):
    """Symmetric normalisation with regularised degrees: h ← self_weight·h + (D + τ)^−½·A·(D + τ)^−½·h.

    τ is `damping` times the mean degree. Without it, each small and weakly connected group of nodes would take up one
    of the leading eigenvectors.
    """

    name = "regularised"
    self_weight: float = 0.0
    damping: float = 1.0
    mean_degree: float = 0.0

    def __post_init__(self) -> None:
        require_range("options.self_weight", self.self_weight, 0, 1000)
        require_range("options.damping", self.damping, 0, 1000)

    def on(self, size: GraphSize) -> Self:
        return replace(self, mean_degree=size.mean_degree)

    def coefficients(self, shard: Shard) -> Coefficients:
        inverse_degrees = inverse(shard.weight_sums() + self.damping * self.mean_degree)
        return Coefficients(self.self_weight, inverse_degrees, conjugate=np.sqrt(inverse_degrees))

"""The `minimum` aggregator."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Coefficients, Traits, unless_isolated
from graphops.graph import Shard


@dataclass(frozen=True)
class Minimum(Aggregator):
    """A layer that takes the elementwise minimum over the neighbours, computed as −max(−h)."""

    name = "minimum"
    traits = Traits(reduce="max")

    def coefficients(self, shard: Shard) -> Coefficients:
        return Coefficients(unless_isolated(0, shard), 1.0, conjugate=np.full(shard.size, -1.0))

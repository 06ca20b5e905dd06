"""The `gcn` and `sgc` aggregators."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Coefficients, Traits
from graphops.graph import Shard


@dataclass(frozen=True)
class Gcn(Aggregator):
    """The graph convolution: h ← D̂^−½·(A + I)·D̂^−½·h."""

    name = "gcn"

    def coefficients(self, shard: Shard) -> Coefficients:
        inverse_degrees = 1 / (1 + shard.weight_sums())
        return Coefficients(inverse_degrees, inverse_degrees, conjugate=np.sqrt(inverse_degrees))


@dataclass(frozen=True)
class Sgc(Gcn):
    """The simplified graph convolution: GCN's propagation, with no ReLU in its MLP."""

    name = "sgc"
    traits = Traits(has_relu=False)

"""The `fastrp` aggregator."""

from dataclasses import dataclass

from graphops.embedding.aggregators.base import Aggregator, Coefficients, Traits, inverse, unless_isolated
from graphops.graph import Shard


@dataclass(frozen=True)
class FastRp(Aggregator):
    """FastRP: each layer takes the neighbours' mean, and the result is a weighted sum of the layers."""

    name = "fastrp"
    traits = Traits(depth_weights=(0.0, 1.0, 1.0))

    def coefficients(self, shard: Shard) -> Coefficients:
        return Coefficients(unless_isolated(0, shard), inverse(shard.weight_sums()))

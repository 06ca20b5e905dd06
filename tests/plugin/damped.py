"""An aggregator, as another package would add it."""

from dataclasses import dataclass

from graphops.embedding.aggregators import Aggregator, Coefficients


@dataclass(frozen=True)
class Damped(Aggregator):
    """h_i ← h_i + Σ_j h_j / (damping + deg(i))."""

    name = "damped"
    damping: float = 1.0

    def coefficients(self, shard):
        return Coefficients(own=1.0, factor=1 / (self.damping + shard.weight_sums()))

"""The `gin` aggregator."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from graphops.embedding.aggregators.base import Aggregator, Coefficients, Traits
from graphops.graph import GraphSize, Shard


@dataclass(frozen=True)
class Gin(Aggregator):
    """The graph isomorphism network's plain sum: h_i ← (1 + ε)·h_i + Σ_j h_j."""

    name = "gin"
    traits = Traits(is_plain_sum=True)
    epsilon: float | Literal["theory"] = 0.0

    def on(self, size: GraphSize) -> Self:
        return replace(self, epsilon=self.theorem_terms(size.max_degree)[0])

    def coefficients(self, shard: Shard) -> Coefficients:
        return Coefficients(1 + float(self.epsilon), 1.0)

    def theorem_terms(self, max_degree: int) -> tuple[float, float]:
        return max_degree / 2 if self.epsilon == "theory" else float(self.epsilon), float(max_degree)

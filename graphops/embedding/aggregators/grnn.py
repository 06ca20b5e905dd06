"""The `grnn` aggregator."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Attention, Coefficients, Traits, inverse, unless_isolated
from graphops.graph import GraphSize, Shard
from graphops.settings import MAX_EPSILON, require_range


@dataclass(frozen=True)
class Grnn(Aggregator):
    """The graph reconstructable neural network: h_i ← (1 + ε)·h_i + Σ_j w_ij·h_j, where `weights` chooses w."""

    name = "grnn"
    order = 0
    weights: Literal["sqrt", "mean", "max", "attention"] = "sqrt"
    epsilon: float | Literal["theory"] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon != "theory":
            require_range("epsilon", self.epsilon, -MAX_EPSILON, MAX_EPSILON)

    @property
    def traits(self) -> Traits:
        if self.weights == "attention":
            return Traits(attention=Attention())
        return Traits(reduce="max" if self.weights == "max" else "sum")

    def on(self, size: GraphSize) -> Self:
        return replace(self, epsilon=self.theorem_terms(size.max_degree)[0])

    def coefficients(self, shard: Shard) -> Coefficients:
        own = unless_isolated(1 + float(self.epsilon), shard)
        if self.weights == "mean":
            return Coefficients(own, inverse(shard.weight_sums()))
        if self.weights == "sqrt":
            return Coefficients(own, inverse(np.sqrt(shard.weight_sums(2))))
        return Coefficients(own, 1.0)

    def theorem_terms(self, max_degree: int) -> tuple[float, float]:
        norm = max_degree**0.5 if self.weights == "sqrt" else 1.0
        return norm / 2 if self.epsilon == "theory" else float(self.epsilon), norm

"""The `history` aggregator."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Coefficients, inverse
from graphops.graph import Shard
from graphops.settings import require_range


@dataclass(frozen=True)
class UserHistory(Aggregator):
    """A layer that represents a user by the items in their history, for retrieval.

    It computes h_i ← deg(i)^a·h_i + Σ_j h_j / deg(j)^a, where a is `exponent`. A larger one favours popular items. On
    the input `factors`, only items start with non-zero vectors, so an item keeps the first term and a user gets the
    second.
    """

    name = "history"
    exponent: float = 0.5

    def __post_init__(self) -> None:
        require_range("options.exponent", self.exponent, -1, 1)

    def coefficients(self, shard: Shard) -> Coefficients:
        damping = inverse(shard.weight_sums()) ** self.exponent
        # The conjugation multiplies each neighbour by its own damping, and cancels the `factor` of the target.
        return Coefficients(np.where(shard.degrees > 0, 1 / damping, 0), damping, conjugate=damping)

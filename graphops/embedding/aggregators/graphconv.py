"""The `graphconv` aggregator."""

from dataclasses import dataclass

from graphops.embedding.aggregators.base import Aggregator, Coefficients, Traits
from graphops.graph import Shard


@dataclass(frozen=True)
class GraphConv(Aggregator):
    """An unnormalised sum of a node and its neighbours: h_i ← h_i + Σ_j h_j."""

    name = "graphconv"
    traits = Traits(is_plain_sum=True, has_root=True)

    def coefficients(self, shard: Shard) -> Coefficients:
        return Coefficients(1.0, 1.0)

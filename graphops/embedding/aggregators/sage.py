"""The `sage` aggregator."""

from dataclasses import dataclass

from graphops.embedding.aggregators.base import Aggregator, Coefficients, Traits, inverse
from graphops.graph import Shard


@dataclass(frozen=True)
class Sage(Aggregator):
    """GraphSAGE: h_i ← h_i + the neighbours' mean."""

    name = "sage"
    traits = Traits(has_root=True)

    def coefficients(self, shard: Shard) -> Coefficients:
        return Coefficients(1.0, inverse(shard.weight_sums()))

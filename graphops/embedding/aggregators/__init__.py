"""How a node combines its neighbours' vectors. Each file here, and each entry point, adds an `aggregator`."""

from graphops.embedding.aggregators.base import Aggregator, Attention, Coefficients, Traits
from graphops.registry import Registry

__all__ = ["AGGREGATORS", "Aggregator", "Attention", "Coefficients", "Traits"]

AGGREGATORS = Registry(Aggregator, "aggregator", __name__, "graphops.aggregators")

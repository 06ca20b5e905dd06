"""Aggregators, which define how a node combines its neighbours' vectors.

Each module here, and each plug-in entry point, adds a value of the job key `aggregator`.
"""

from graphops.embedding.aggregators.base import Aggregator, Attention, Coefficients, Traits
from graphops.registry import Registry

__all__ = ["AGGREGATORS", "Aggregator", "Attention", "Coefficients", "Traits"]

AGGREGATORS = Registry(Aggregator, "aggregator", __name__, "graphops.aggregators")

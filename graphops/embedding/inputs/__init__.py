"""The inputs of propagation, which form layer 0. Each module here adds a value of the job key `features`."""

from graphops.embedding.source import Input, Stored
from graphops.registry import Registry

__all__ = ["INPUTS", "Input", "Stored"]

INPUTS = Registry(Input, "features", __name__)

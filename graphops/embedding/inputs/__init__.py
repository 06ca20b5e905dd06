"""What layer 0 is made of. Each file here adds a value of `features`."""

from graphops.embedding.source import Input, Stored
from graphops.registry import Registry

__all__ = ["INPUTS", "Input", "Stored"]

INPUTS = Registry(Input, "features", __name__)

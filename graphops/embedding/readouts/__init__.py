"""Readouts, which post-process the rows of layers into the rows of an embedding. Each module here adds one."""

from graphops.embedding.expression import Fitted, Readout
from graphops.registry import Registry

__all__ = ["READOUTS", "Fitted", "Readout"]

READOUTS = Registry(Readout, "readout", __name__)

"""Steps from whole rows of layers to the rows of a result. Each file here adds one."""

from graphops.embedding.expression import Fitted, Readout
from graphops.registry import Registry

__all__ = ["READOUTS", "Fitted", "Readout"]

READOUTS = Registry(Readout, "readout", __name__)

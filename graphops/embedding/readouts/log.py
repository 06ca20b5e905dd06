"""Logarithms, for values of very different sizes."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class Log(Readout):
    """h ← sign(h)·log(1 + |h|)."""

    name = "log"

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        values = [true_values(*block) for block in blocks]
        return [Scaled(np.copysign(np.log1p(np.abs(each)), each)) for each in values]

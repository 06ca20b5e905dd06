"""The `log` readout."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.arrays import namespace
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class Log(Readout):
    """Compresses values of very different magnitudes: h ← sign(h)·log(1 + |h|)."""

    name = "log"

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        values = [true_values(*block) for block in blocks]
        xp = namespace(values[0])
        return [Scaled(xp.copysign(xp.log1p(abs(each)), each)) for each in values]

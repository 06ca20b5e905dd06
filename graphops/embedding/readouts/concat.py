"""The `concat` readout."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.arrays import namespace
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class Concat(Readout):
    """Concatenates the blocks: h ← [h₁, h₂, …]."""

    name = "concat"

    def widths(self, widths: list[int]) -> list[int]:
        return [sum(widths)]

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled(namespace(blocks[0].values).hstack([true_values(*block) for block in blocks]))]

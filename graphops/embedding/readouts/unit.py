"""The `unit` readout."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.rows import unit_rows
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class UnitRows(Readout):
    """Normalises the rows of each block to unit length: h ← h / ‖h‖."""

    name = "unit"

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled(unit_rows(block.values)) for block in blocks]

"""Rows of unit length."""

from dataclasses import dataclass

from graphops.embedding.readouts.base import Fitted, Readout
from graphops.rows import unit_rows
from graphops.store.matrix import Scaled


@dataclass(frozen=True)
class UnitRows(Readout):
    """h ← h / ‖h‖, for each block alone."""

    name = "unit"

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled(unit_rows(block.values)) for block in blocks]

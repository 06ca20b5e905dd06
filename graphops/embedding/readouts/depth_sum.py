"""The readout behind a candidate's `depth_weights`."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.rows import unit_rows
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class DepthSum(Readout):
    """Sums the normalised layers with the given weights: h ← Σ_k weights_k·h_k / ‖h_k‖."""

    weights: tuple[float, ...]

    def widths(self, widths: list[int]) -> list[int]:
        return widths[:1]

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        terms = (unit_rows(h.values) * weight for h, weight in zip(blocks, self.weights, strict=True))
        return [Scaled(sum(terms, next(terms)))]

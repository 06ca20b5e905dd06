"""The `degree` readout."""

from dataclasses import dataclass

from graphops.embedding.aggregators.grnn import Grnn
from graphops.embedding.expression import Expr, Fitted, Layer, Propagation, Readout
from graphops.embedding.inputs.degree import LogDegree
from graphops.matrix.arrays import namespace
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled
from graphops.partition.relations import Relation
from graphops.settings import require_range


@dataclass(frozen=True)
class Degree(Readout):
    """Appends the standardised log degree, times `scale`, as a column. The default scale suits rows of unit length."""

    name = "degree"
    scale: float = 0.15

    def __post_init__(self) -> None:
        require_range("the scale of degree", self.scale, 0, 1_000_000)

    def extend(self, expr: Expr) -> Expr:
        # The degree is read as layer 0 of a propagation, so the aggregator named here is never applied.
        return Expr(
            (expr, Layer(Propagation(LogDegree(), Grnn(), relation=Relation(direction=expr.direction)), 0)), (self,)
        )

    def widths(self, widths: list[int]) -> list[int]:
        return [sum(widths)]

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        rows, degrees = (true_values(*block) for block in blocks)
        return [Scaled(namespace(rows).hstack([rows, self.scale * degrees]))]

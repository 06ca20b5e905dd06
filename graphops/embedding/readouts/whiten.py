"""The `whiten` readout."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.graph import blocks as row_blocks
from graphops.matrix.arrays import cast, column_means
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled
from graphops.matrix.whitening import inverse_root

# The ridge, as a fraction of the mean variance. Weaker directions are mostly rounding error. The value is a judgement.
_RIDGE = 1e-6


@dataclass(frozen=True)
class Whiten(Readout):
    """Applies ZCA whitening: h ← (h − mean)·C^−½, where C is the covariance.

    Unlike PCA whitening, it has no arbitrary signs or rotations.
    """

    name = "whiten"
    is_fitted = True
    is_refitted = True

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        rows = true_values(*blocks[0])
        mean = column_means(rows)
        centred = rows - mean
        matrix = inverse_root(centred.T @ centred / len(rows), _RIDGE, 1e-12)
        return {"mean": cast(mean, "float32"), "matrix": matrix}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        rows = true_values(*blocks[0])
        for block in row_blocks(0, len(rows)):
            rows[block] = (rows[block] - fitted["mean"]) @ fitted["matrix"]
        return [Scaled(rows)]

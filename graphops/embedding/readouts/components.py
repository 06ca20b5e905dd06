"""The `components` readout, which reduces the dimension by PCA."""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.arrays import cast, column_means, to_device_of
from graphops.matrix.axes import principal_axes
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled
from graphops.settings import MAX_WIDTH, require_range


@dataclass(frozen=True)
class Components(Readout):
    """Centres the rows, and projects them on their first `width` principal components if they are wider than that."""

    name = "components"
    is_fitted = True
    width: int = 256

    def __post_init__(self) -> None:
        require_range("the width of components", self.width, 1, MAX_WIDTH)

    def widths(self, widths: list[int]) -> list[int]:
        return [min(self.width, *widths)]

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        rows = true_values(*blocks[0])
        if rows.shape[1] > self.width:
            axes = principal_axes(rows, self.width, seed)
        else:
            axes = np.eye(rows.shape[1], dtype=np.float32)
        return {"mean": cast(column_means(rows), "float32"), "axes": to_device_of(axes, rows)}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled((true_values(*blocks[0]) - fitted["mean"]) @ fitted["axes"])]

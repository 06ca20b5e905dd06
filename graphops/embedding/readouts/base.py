"""What a readout says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from graphops.registry import Method
from graphops.store.matrix import Scaled

if TYPE_CHECKING:
    from graphops.embedding.recipe import Recipe

Fitted = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Readout(Method):
    """A map of each row, given as blocks of columns. A recipe's last readout must leave one block."""

    is_fitted: ClassVar[bool] = False
    is_refitted: ClassVar[bool] = False  # an earlier graph's fit will not do, so its axes turn when the graph changes

    def extend(self, recipe: "Recipe") -> "Recipe":
        return recipe.then(self)

    def widths(self, widths: list[int]) -> list[int]:
        return widths

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        """From the calibration rows, which it must leave as they are."""
        return {}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        raise NotImplementedError

"""What a readout says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from graphops.registry import Method
from graphops.store.matrix import Scaled

Fitted = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Readout(Method):
    """A map of each row, given as blocks of columns. A recipe's last readout must leave one block."""

    is_fitted: ClassVar[bool] = False

    def widths(self, widths: list[int]) -> list[int]:
        return widths

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        """From the calibration rows, which it must leave as they are."""
        return {}

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        raise NotImplementedError

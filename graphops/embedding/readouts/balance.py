"""The readout that puts the parts of a combined candidate on comparable scales."""

from dataclasses import dataclass

from graphops.embedding.expression import Fitted, Readout
from graphops.matrix.arrays import cast, column_means, column_variances
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Scaled


@dataclass(frozen=True)
class Balance(Readout):
    """Centres each block of columns, and scales it so that the root mean square length of its rows is its share."""

    is_fitted = True
    shares: tuple[float, ...]  # the target length for each block

    def fit(self, blocks: list[Scaled], seed: int) -> Fitted:
        fitted = {}
        for number, block in enumerate(blocks):
            values = true_values(*block)
            length = column_variances(values).sum() ** 0.5
            # A block that varies only by rounding error is zeroed, so that the error is not amplified.
            varies = length > 1e-5 * abs(values).max()
            fitted[f"mean{number}"] = cast(column_means(values), "float32")
            fitted[f"scale{number}"] = cast(self.shares[number] / length.clip(1e-300) * varies, "float32").reshape(1)
        return fitted

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled((true_values(*h) - fitted[f"mean{i}"]) * fitted[f"scale{i}"]) for i, h in enumerate(blocks)]

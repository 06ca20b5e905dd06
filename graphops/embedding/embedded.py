"""An expression whose layers have been computed and whose readouts have been fitted.

The layers are stored, but the embedding itself is not: its readouts (the steps that post-process each row) are applied
as rows are read. Rows are read by *group*, which is the name of a sample of nodes, or `ALL_ROWS`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphops.embedding.expression import Readout
from graphops.embedding.passes import Tiles
from graphops.graph import Rows
from graphops.matrix.arrays import Array, all_on_host, on_host
from graphops.matrix.device_copies import stored_arrays
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import RowReader, Scaled
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.sampling.base import Calibration


@dataclass(frozen=True)
class Embedded:
    """A computed embedding, whose rows are read on demand by applying the readouts to the stored layers.

    Its `repr` identifies its values, and so is used as a cache key.
    """

    parts: tuple["Tiles | Embedded", ...]
    readouts: tuple[Readout, ...]
    width: int = field(repr=False)
    fitted: BundleRef | None = field(default=None, repr=False)  # the fitted arrays of the readouts, named "step/name"
    device: str = field(default="cpu", repr=False)

    @property
    def read_width(self) -> int:
        """The number of stored columns that are read to produce one row."""
        return sum(tiles.width for tiles in self.tiles())

    @property
    def saw_labels(self) -> bool:
        """Whether any of its layers was trained on the labels."""
        return any(tiles.trained and tiles.trained.is_supervised for tiles in self.tiles())

    @property
    def uses_columns(self) -> bool:
        """Whether the embedding depends on node features or on the user's own vectors, and not only on the edges."""
        return any(tiles.uses_columns for tiles in self.tiles())

    def tiles(self) -> Iterator[Tiles]:
        """Yield the stored layers that it reads, including those of nested embeddings."""
        for part in self.parts:
            yield from part.tiles() if isinstance(part, Embedded) else [part]

    def open(self, group: str) -> RowReader:
        """Return a reader of a group's rows that gives NumPy arrays, on whichever device they are computed."""
        read = self.open_on(self.device, group)
        return lambda rows: Scaled(on_host(read(rows).values))

    def open_on(self, device: str, group: str) -> RowReader:
        """Return a reader of a group's rows that computes them on `device` and leaves them there."""
        readers = [part.open_on(device, group) for part in self.parts]
        fitted = [
            stored_arrays(device, self.fitted, f"{step}/") if self.fitted else {} for step in range(len(self.readouts))
        ]

        def read(rows: Rows) -> Scaled:
            blocks = [reader(rows) for reader in readers]
            for readout, arrays in zip(self.readouts, fitted, strict=True):
                blocks = readout.apply(blocks, arrays)
            (block,) = blocks
            # A block is (values, exponent). The power of two is multiplied in, so the result has the exponent 0.
            return Scaled(true_values(*block))

        return read

    def rows(self, group: str) -> np.ndarray:
        """Return all rows of a sampled group as a float32 NumPy array."""
        return self.open(group)(slice(None)).values

    def device_rows(self, group: str) -> Array:
        """Return all rows of a sampled group as float32, on the job's device."""
        return self.open_on(self.device, group)(slice(None)).values

    def fit(self, writer: BundleWriter, seed: int) -> None:
        """Fit the readouts in order on the calibration sample, and store their fitted arrays."""
        blocks = [part.open_on(self.device, Calibration.name)(slice(None)) for part in self.parts]
        fitted = dict[str, Array]()
        for step, readout in enumerate(self.readouts):
            arrays = readout.fit(blocks, seed)
            fitted |= {f"{step}/{name}": values for name, values in arrays.items()}
            if any(later.is_fitted for later in self.readouts[step + 1 :]):
                blocks = readout.apply(blocks, arrays)
        for name, values in zip(fitted, all_on_host(fitted.values()), strict=True):
            writer.add(name, values)

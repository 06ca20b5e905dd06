"""Reading the folder of a saved model: its manifest, its arrays, and its records for single nodes.

A *recipe* is the job file `recipe.yaml` together with that folder. With it, a later run makes comparable outputs
without fitting anything again.
"""

import io
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xxhash

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.runtime.keyed_rows import KeyedRows, RowPart
from graphops.runtime.manifest import Manifest, PredictorManifest, read_manifest

RECIPE = "recipe.yaml"
RECIPE_FOLDER = "recipe"
ARRAYS = "arrays.npz"


@dataclass(frozen=True)
class FittedModel:
    """A handle to a saved model's folder. Other modules usually call it `kept`."""

    checksum: str  # the checksum of its arrays, which also identifies it in cache keys
    folder: Location = field(repr=False)
    manifest: Manifest = field(repr=False, compare=False)

    @staticmethod
    def open(folder: Location) -> "FittedModel":
        """Open a saved model, refusing one that is damaged or was written in a later format."""
        manifest = read_manifest(folder)
        kept = FittedModel(manifest["checksum"], folder, manifest)
        _load.cache_clear()
        kept.arrays("anchors/keys")  # Reading any array verifies the checksum of the whole file.
        return kept

    @property
    def predictor(self) -> PredictorManifest:
        """The description of its predictor. The caller must know that it has one."""
        predictor = self.manifest["predictor"]
        assert predictor
        return predictor

    def has(self, prefix: str) -> bool:
        """Return whether any array's name starts with `prefix`."""
        return any(name.startswith(prefix) for name in self.manifest["arrays"])

    def rows(self, table: str) -> KeyedRows | None:
        """Open one of the tables of records by node key, or return None if the model lacks it."""
        if not (saved_rows := self.manifest["rows"].get(table)):
            return None
        parts = [RowPart(self.folder / name, rows) for name, rows in saved_rows["parts"]]
        return KeyedRows(saved_rows["fields"], parts, self.arrays("fences/")[table])

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the read-only arrays whose names start with `prefix`, with the prefix removed."""
        stored = _load(self.folder / ARRAYS, self.checksum)
        return {name.removeprefix(prefix): values for name, values in stored.items() if name.startswith(prefix)}


@lru_cache(maxsize=1)
def _load(location: Location, checksum: str) -> dict[str, np.ndarray]:
    data = location.read() or b""
    if xxhash.xxh3_64_hexdigest(data) != checksum:
        raise InputError(f"{location} is missing or damaged. Copy a recipe with the folder beside it")
    with np.load(io.BytesIO(data), allow_pickle=False) as stored:
        arrays = dict(stored)
    for values in arrays.values():
        values.flags.writeable = False
    return arrays

"""What a recipe carries from an earlier run: plain arrays in one file, and a checked description in another."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from graphops.errors import InputError
from graphops.store.checked import read_checked
from graphops.store.location import Location

FORMAT = 1
DESCRIPTION, ARRAYS = "recipe.json", "arrays.npz"


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    sink = io.BytesIO()
    np.savez(sink, **arrays)  # type: ignore[arg-type]
    return sink.getvalue()


@dataclass(frozen=True)
class FittedModel:
    checksum: str  # of the arrays
    folder: Location = field(repr=False)
    description: Mapping[str, Any] = field(repr=False, compare=False)

    @staticmethod
    def open(folder: Location) -> "FittedModel":
        if (description := read_checked(folder / DESCRIPTION)) is None:
            raise InputError(f"{folder / DESCRIPTION} is missing or damaged. Copy a recipe with the folder beside it")
        if description["format"] > FORMAT:
            raise InputError(
                f"{folder} has format {description['format']}, and this graphops reads up to {FORMAT}. Upgrade it"
            )
        kept = FittedModel(description["checksum"], folder, description)
        kept.arrays("anchors/keys")
        return kept

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        data = (self.folder / ARRAYS).read() or b""
        if xxhash.xxh3_64_hexdigest(data) != self.checksum:
            raise InputError(f"{self.folder / ARRAYS} is missing or damaged. Copy a recipe with the folder beside it")
        with np.load(io.BytesIO(data), allow_pickle=False) as stored:
            return {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}

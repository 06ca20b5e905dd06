"""Writing the arrays of a saved model as one staged file."""

import io
from collections.abc import Mapping

import numpy as np
import xxhash

from graphops.io.location import Location
from graphops.outputs.parts import Part
from graphops.runtime.bundle import BundleWriter


class StagedArrays(Part):
    """The staged file of a saved model's arrays, with their names."""

    arrays: list[str]


def write_arrays(writer: BundleWriter, arrays: Mapping[str, np.ndarray], staging: Location) -> StagedArrays:
    """Write the arrays to a new .npz file in `staging`."""
    sink = io.BytesIO()
    np.savez(sink, **arrays)  # type: ignore[arg-type]
    data = sink.getvalue()
    name = f"{writer.attempt}.npz"
    (staging / name).write(data)
    return StagedArrays(name=name, size=len(data), checksum=xxhash.xxh3_64_hexdigest(data), arrays=list(arrays))

"""The record formats in which a saved model stores each node's vector, label, and values for its neighbours.

They let a saved model predict for a new node without reading the graph again. Each field is a name, a NumPy type and a
number of values.

`PASSED_ON` is the table of the values that a node passes to its neighbours. A node's *message* is its label, or an
estimate of it (see `predict.messages`).
"""

import numpy as np

from graphops.graph import blocks
from graphops.io.labels import Target
from graphops.matrix.halves import to_float16
from graphops.predict.layout import FeatureLayout
from graphops.runtime.keyed_rows import Fields

VECTORS = "vectors"
PASSED_ON = "passed-on"
LABELS = "labels"
POPULARITIES = "standings"  # stored only if the degree does not say which nodes may be listed and how popular they are
POPULARITY_FIELDS: Fields = [("popularity", "<f4", 1)]
_CACHED_VALUES = 1 << 17  # Vectors are encoded in blocks of 512 KiB, whose temporary arrays stay in the CPU cache.


def vector_fields(width: int) -> Fields:
    return [("scale", "<f4", 1), ("degree", "<u4", 1), ("vector", "<f2", width), ("side", "i1", 1)]


def vector_values(vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Encode vectors as float16 fractions of each row's largest magnitude, which is stored as its `scale`."""
    scales = np.empty(len(vectors), vectors.dtype)
    fractions = np.empty(vectors.shape, np.float16)
    for rows in blocks(0, len(vectors), max(_CACHED_VALUES // vectors.shape[1], 1)):
        scales[rows] = np.abs(vectors[rows]).max(axis=1).clip(1e-30)
        fractions[rows] = to_float16(vectors[rows] / scales[rows, None])
    return {"scale": scales, "vector": fractions}


def vectors_in(rows: np.ndarray) -> np.ndarray:
    """Decode the vectors of stored records."""
    return rows["vector"].astype(np.float32) * rows["scale"]


def passed_on_fields(layout: FeatureLayout) -> Fields:
    """Return the fields that a new node reads from each old neighbour to build its features.

    `own` holds the node's reduced features and then its message. `near` holds their one-hop mean in each relation.
    """
    width = len(layout.brief) + layout.message_width
    return [("log_degree", "<f4", 1), ("own", "<f2", width), ("near", "<f2", width * layout.relations)]


def label_fields(target: Target) -> Fields:
    return [("label", "<i4", 1) if target.kind == "classes" else ("label", "<f4", target.columns)]

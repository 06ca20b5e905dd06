"""Short random projections of vectors. They keep distances, so they show how far each node's vector has moved.

By the Johnson–Lindenstrauss lemma, a Gaussian projection roughly preserves distances. Each run stores such a sketch of
each monitored node's vector, so that `graphops check` can compare runs without their full vectors.
"""

from functools import cache

import numpy as np

from graphops.hashing import generator
from graphops.matrix.arrays import Array, to_device_of
from graphops.matrix.inliers import distances_from

SKETCH_WIDTH = 16  # A projection to 16 columns gets a distance right to about 18%.


@cache
def projection(width: int, columns: int) -> np.ndarray:
    """Return the fixed matrix that projects rows of that width. Stored sketches depend on it, so it never changes."""
    return generator(0, "monitoring").standard_normal((width, columns), np.float32) / np.float32(columns**0.5)


def sketch_rows(rows: Array) -> Array:
    return rows @ to_device_of(projection(rows.shape[1], SKETCH_WIDTH), rows)


def relative_moves(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return how far each row has moved, as a multiple of the rows' typical distance from their centre.

    A row that lay further out is measured against its own distance. Swapping two unrelated rows gives about 1.4.
    """
    distances = distances_from(np.median(before, axis=0), before)
    # Rows that are all alike have no spread to measure against, and are measured against their length.
    typical = np.median(distances) or distances.mean() or np.linalg.norm(before[0]) or 1.0
    return distances_from(before, after) / np.maximum(distances, typical)

"""Small summaries of an embedding: a sketch that compares runs, and a two-dimensional plot for the report.

A sketch holds short random projections of a few nodes' vectors. Two runs' sketches show whether the embedding has
stayed in the same space, without either run's full vectors.
"""

import base64
from typing import TypedDict

import numpy as np

from graphops.hashing import generator, node_hash, smallest
from graphops.io.labels import Target
from graphops.matrix.arrays import Array, index_for, on_host, take_rows
from graphops.matrix.axes import principal_axes
from graphops.matrix.rows import unit_rows

# The values of these constants are judgements. Stored sketches depend on the first two.
_SKETCHED_NODES = 64
_SKETCH_WIDTH = 32
_MIN_SHARED_NODES = 8  # the fewest nodes that two sketches must share to be compared
_PICTURED_NODES = 900
_PICTURED_CLASSES = 9
_OWN_SHARE = 0.1  # how much of a row's own vector is kept when it is moved to its class's mean


class Sketch(TypedDict):
    """The projected vectors of a few nodes, small enough to store in `metrics.json`."""

    keys: str  # uint64, in base 64
    vectors: str  # float16, in base 64
    afresh: bool  # whether the embedding is refitted on each run, so that its space is expected to change


class Picture(TypedDict):
    """The points of a scatter plot, scaled to [0, 1], with their classes."""

    x: list[float]
    y: list[float]
    groups: list[int]  # each point's class as a position in `names`, or −1
    names: list[str]


def sketch(keys: np.ndarray, rows: Array, *, afresh: bool) -> Sketch:
    """Centre a few nodes' vectors and apply a fixed random projection, which roughly preserves their cosines."""
    chosen = smallest(node_hash(keys, 0, "sketch"), _SKETCHED_NODES)
    projection = generator(0, "sketch").standard_normal((rows.shape[1], _SKETCH_WIDTH), np.float32)
    directions = unit_rows(unit_rows(on_host(take_rows(rows, chosen) - rows.mean(axis=0))) @ projection)
    parts = (
        base64.b64encode(values.tobytes()).decode() for values in (keys[chosen].astype("<u8"), directions.astype("<f2"))
    )
    return Sketch(keys=next(parts), vectors=next(parts), afresh=afresh)


def likeness(first: Sketch, second: Sketch) -> float | None:
    """Return the median cosine between each node's vectors in two sketches, or None if they share too few nodes."""
    keys = [np.frombuffer(base64.b64decode(each["keys"]), "<u8") for each in (first, second)]
    _, *positions = np.intersect1d(keys[0], keys[1], return_indices=True)
    before, after = (
        np.frombuffer(base64.b64decode(each["vectors"]), "<f2").reshape(-1, _SKETCH_WIDTH)[rows].astype(float)
        for each, rows in zip((first, second), positions, strict=True)
    )
    cosines = (before * after).sum(axis=1)[before.any(axis=1)]
    return float(np.median(cosines)) if len(cosines) >= min(_MIN_SHARED_NODES, len(keys[0])) else None


def _towards_class_means(rows: Array, labels: np.ndarray) -> Array:
    """Move each row most of the way to its class's mean. A little remains, since two means span only one axis."""
    moved = _OWN_SHARE * rows
    for code in np.unique(labels):
        members = index_for(rows, labels == code)
        moved[members] += (1 - _OWN_SHARE) * rows[members].mean(axis=0)
    return moved


def picture(rows: Array, labels: np.ndarray | None, target: Target | None) -> Picture:
    """Project a sample of vectors on two principal axes for the report.

    If there are classes, half of the labelled nodes choose the axes. They are not shown, since the separation would
    look better on them than it is.
    """
    rows = unit_rows(rows)
    if labels is not None and len(axis_nodes := np.flatnonzero(labels >= 0)[1::2]) > 1:
        axis_rows = _towards_class_means(take_rows(rows, axis_nodes), labels[axis_nodes])
        others = np.setdiff1d(np.arange(len(rows)), axis_nodes)
        shown = others[np.argsort(labels[others] < 0, kind="stable")[:_PICTURED_NODES]]
    else:
        axis_rows = rows
        shown = np.arange(min(len(rows), _PICTURED_NODES))
    plane = np.zeros((len(shown), 2))
    rows = take_rows(rows, shown)
    plane[:, : rows.shape[1]] = on_host(rows @ principal_axes(axis_rows, 2, 0) if rows.shape[1] > 2 else rows)
    plane = (plane - plane.min(axis=0)) / np.ptp(plane, axis=0).clip(1e-6)
    groups = np.full(len(shown), -1)
    names = []
    if labels is not None and target:
        labels = labels[shown]
        classes, counts = np.unique(labels[labels >= 0], return_counts=True)
        for place, code in enumerate(classes[np.argsort(-counts, kind="stable")][:_PICTURED_CLASSES]):
            groups[labels == code] = place
            names.append(str(target.class_values()[code].as_py()))
    x, y = plane.round(3).T.tolist()
    return Picture(x=x, y=y, groups=groups.tolist(), names=names)

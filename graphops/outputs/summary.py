"""Small likenesses of a result: a sketch by which nights are compared, and a picture for the report."""

import base64
from typing import TypedDict

import numpy as np

from graphops.hashing import generator, node_hash, smallest
from graphops.io.labels import Target
from graphops.matrix.arrays import Array, index_for, on_host, take_rows
from graphops.matrix.axes import principal_axes
from graphops.matrix.rows import unit_rows

_SKETCHED_NODES = 64
_SKETCH_WIDTH = 32
_LEAST_SHARED = 8
_PICTURED_NODES = 900
_PICTURED_CLASSES = 9
_OWN_SHARE = 0.1


class Sketch(TypedDict):
    keys: str  # uint64, in base 64
    vectors: str  # float16, in base 64
    afresh: bool  # it is fitted anew on each run, so its space is not expected to hold


class Picture(TypedDict):
    x: list[float]
    y: list[float]
    groups: list[int]  # positions in `names`, or −1
    names: list[str]


def sketch(keys: np.ndarray, rows: Array, *, afresh: bool) -> Sketch:
    """A fixed random projection of a few nodes' vectors about the mean. It keeps their cosines."""
    chosen = smallest(node_hash(keys, 0, "sketch"), _SKETCHED_NODES)
    projection = generator(0, "sketch").standard_normal((rows.shape[1], _SKETCH_WIDTH), np.float32)
    directions = unit_rows(unit_rows(on_host(take_rows(rows, chosen) - rows.mean(axis=0))) @ projection)
    parts = (
        base64.b64encode(values.tobytes()).decode() for values in (keys[chosen].astype("<u8"), directions.astype("<f2"))
    )
    return Sketch(keys=next(parts), vectors=next(parts), afresh=afresh)


def likeness(first: Sketch, second: Sketch) -> float | None:
    """The median cosine between the same node's two vectors; None if the sketches share too few nodes that have any."""
    keys = [np.frombuffer(base64.b64decode(each["keys"]), "<u8") for each in (first, second)]
    _, *positions = np.intersect1d(keys[0], keys[1], return_indices=True)
    before, after = (
        np.frombuffer(base64.b64decode(each["vectors"]), "<f2").reshape(-1, _SKETCH_WIDTH)[rows].astype(float)
        for each, rows in zip((first, second), positions, strict=True)
    )
    cosines = (before * after).sum(axis=1)[before.any(axis=1)]
    return float(np.median(cosines)) if len(cosines) >= min(_LEAST_SHARED, len(keys[0])) else None


def _towards_class_means(rows: Array, labels: np.ndarray) -> Array:
    """A little of each row stays, since two classes give only one direction."""
    moved = _OWN_SHARE * rows
    for code in np.unique(labels):
        members = index_for(rows, labels == code)
        moved[members] += (1 - _OWN_SHARE) * rows[members].mean(axis=0)
    return moved


def picture(rows: Array, labels: np.ndarray | None, target: Target | None) -> Picture:
    """Where there are classes, half of the labelled nodes choose the view, and are not shown: they would flatter it."""
    rows = unit_rows(rows)
    if labels is not None and len(guiding := np.flatnonzero(labels >= 0)[1::2]) > 1:
        guide = _towards_class_means(take_rows(rows, guiding), labels[guiding])
        others = np.setdiff1d(np.arange(len(rows)), guiding)
        shown = others[np.argsort(labels[others] < 0, kind="stable")[:_PICTURED_NODES]]
    else:
        guide, shown = rows, np.arange(min(len(rows), _PICTURED_NODES))
    plane, rows = np.zeros((len(shown), 2)), take_rows(rows, shown)
    plane[:, : rows.shape[1]] = on_host(rows @ principal_axes(guide, 2, 0) if rows.shape[1] > 2 else rows)
    plane = (plane - plane.min(axis=0)) / np.ptp(plane, axis=0).clip(1e-6)
    groups, names = np.full(len(shown), -1), []
    if labels is not None and target:
        labels = labels[shown]
        classes, counts = np.unique(labels[labels >= 0], return_counts=True)
        for place, code in enumerate(classes[np.argsort(-counts, kind="stable")][:_PICTURED_CLASSES]):
            groups[labels == code] = place
            names.append(str(target.class_values()[code].as_py()))
    x, y = plane.round(3).T.tolist()
    return Picture(x=x, y=y, groups=groups.tolist(), names=names)

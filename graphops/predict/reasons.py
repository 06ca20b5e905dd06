"""Explaining predictions by ablation: how far one moves when a group of features is set to its mean."""

from collections.abc import Callable, Mapping
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphops.graph import TargetKind
from graphops.matrix.arrays import Array, beside, cast, device_of, empty, index_for, on_host

MOST_REASONS = 20  # each reason costs one more pass of the model; the limit is a judgement


class Reason(TypedDict):
    """A group of features, and its effect on a prediction."""

    name: str
    effect: float


def effects(
    model: Callable[[Array], Array],
    x: Array,
    typical: np.ndarray,
    groups: Mapping[str, np.ndarray],
    kind: TargetKind,
) -> np.ndarray:
    """Return the effect of each group of features on each row's prediction, with shape (rows, groups).

    An effect is the prediction less the one with that group set to `typical`. It is measured on the probability of the
    row's likeliest class, or on the first real target.
    """
    output = model(x)
    ablated = cast(x, "float32", copy=True)
    predicted_cells = beside(np.arange(len(x)), x), 0 if kind == "real" else output.argmax(axis=1)
    row_effects = empty((len(x), len(groups)), "float32", device_of(x))
    for number, columns in enumerate(groups.values()):
        index = index_for(x, columns)
        ablated[:, index] = beside(typical[columns], x)
        row_effects[:, number] = output[predicted_cells] - model(ablated)[predicted_cells]
        ablated[:, index] = x[:, index]
    return on_host(row_effects)


def importance(row_effects: np.ndarray, names: list[str]) -> list[Reason]:
    """Return each group's mean absolute effect, the largest first."""
    sizes = np.abs(row_effects).mean(axis=0, dtype=np.float64)
    return [Reason(name=names[i], effect=float(sizes[i])) for i in np.argsort(-sizes, kind="stable")]


def strongest(row_effects: np.ndarray, names: list[str], count: int) -> pa.Array:
    """Return, for each row, a list of the names and values of its `count` largest effects."""
    order = np.argsort(-np.abs(row_effects), axis=1, kind="stable")[:, :count]
    fields = [
        pa.array(names, pa.string()).take(order.ravel()),
        pa.array(np.take_along_axis(row_effects, order, 1).ravel()),
    ]
    offsets = np.arange(len(row_effects) + 1) * order.shape[1]
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, ["name", "effect"]))

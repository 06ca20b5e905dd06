"""Products of NumPy matrices on the actor's device. On a CPU they do not import torch."""

from typing import Any

import numpy as np


def product(left: np.ndarray, right: np.ndarray, device: str) -> np.ndarray:
    if device == "cpu":
        return left @ right
    from graphops.matrix.devices import require_device, to_tensor

    on = require_device(device)
    return (to_tensor(left, on) @ to_tensor(right, on)).cpu().numpy()


class _DeviceMatrix(np.ndarray):
    """`rows @ matrix` runs on the device, so that a readout need not know of one."""

    place: str

    def __array_finalize__(self, parent: Any) -> None:
        self.place = getattr(parent, "place", "cpu")

    def __rmatmul__(self, rows: Any) -> np.ndarray:
        return product(np.asarray(rows), np.asarray(self), self.place)


def on_device(fitted: dict[str, np.ndarray], device: str) -> dict[str, np.ndarray]:
    placed = dict(fitted)
    for name, values in fitted.items():
        if device != "cpu" and values.ndim == 2:
            placed[name] = matrix = values.view(_DeviceMatrix)
            matrix.place = device
    return placed

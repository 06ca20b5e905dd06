"""Between float16 and float32. NumPy takes several times as long as torch, which uses the processor's instruction."""

import numpy as np

from graphops.matrix.arrays import Array, is_on_host


def widened(values: np.ndarray) -> np.ndarray:
    import torch

    return torch.from_numpy(np.require(values, requirements="W")).float().numpy()


def halved(values: Array) -> Array:
    import torch

    return torch.from_numpy(values).half().numpy() if is_on_host(values) else values.half()

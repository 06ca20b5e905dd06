"""Conversion between float16 and float32.

Torch does the work, because it uses the CPU's conversion instruction and NumPy takes several times as long.
"""

import numpy as np

from graphops.matrix.arrays import Array, is_on_host


def to_float32(values: np.ndarray) -> np.ndarray:
    """Convert an array to float32."""
    import torch

    return torch.from_numpy(np.require(values, requirements="W")).float().numpy()


def to_float16(values: Array) -> Array:
    """Convert an array or a GPU tensor to float16."""
    import torch

    return torch.from_numpy(values).half().numpy() if is_on_host(values) else values.half()

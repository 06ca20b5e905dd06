"""Devices, and moving arrays to them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from graphops.errors import InputError


def require_device(name: str | torch.device) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"the device is cuda, but torch {torch.__version__} finds no CUDA GPU here. "
            "Use the cpu device, or a machine with a GPU and a CUDA build of torch"
        )
    return device


def to_tensor(values: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """Copies only what torch cannot share: memory-mapped arrays are read-only."""
    return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device)


def allocate(elements: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(elements, dtype=dtype, device=device)
    raw = np.empty(elements * dtype.itemsize + 64, np.uint8)  # NumPy asks for huge pages, which random reads need
    skip = -raw.ctypes.data % 64
    return torch.from_numpy(raw[skip : skip + elements * dtype.itemsize]).view(dtype)


@contextmanager
def in_fixed_order(device: torch.device) -> Iterator[None]:
    """By default `index_add`, and the gradient of `index_select`, sum in no fixed order on a GPU."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)

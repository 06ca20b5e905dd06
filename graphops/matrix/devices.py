"""Devices, their memory, and copies to and from them that overlap with their work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from graphops.errors import InputError

_OVERLAPPED_BYTES = 1 << 20  # a smaller copy takes less time than a change of streams

T = TypeVar("T")


def require_device(name: str | torch.device) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"the device is cuda, but torch {torch.__version__} finds no CUDA GPU here. "
            "Use the cpu device, or a machine with a GPU and a CUDA build of torch"
        )
    return torch.device("cpu") if device.type == "cpu" else device


@cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def to_tensor(values: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """On a CPU it copies only what torch cannot share. To a GPU it goes through a pinned buffer, with no wait."""
    device = torch.device(device)
    if isinstance(values, Tensor):
        return values.to(device)
    host = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    if device.type == "cpu":
        return host
    if host.nbytes < _OVERLAPPED_BYTES:
        return host.pin_memory().to(device, non_blocking=True)
    copies, compute = copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copies):
        copy = host.pin_memory().to(device, non_blocking=True)
    copy.record_stream(compute)
    compute.wait_stream(copies)
    return copy


def as_array(values: Tensor) -> np.ndarray | Tensor:
    """The way back from `to_tensor`: NumPy on a CPU, and the tensor itself on a GPU."""
    return values if values.is_cuda else values.numpy()


class Download:
    """Copies to pinned buffers that are under way, beside whatever the GPU is given next."""

    def __init__(self, arrays: Sequence[np.ndarray | Tensor]) -> None:
        self._arrays = [each.contiguous() if isinstance(each, Tensor) else each for each in arrays]
        self._done = None
        sent = {at: each for at, each in enumerate(self._arrays) if isinstance(each, Tensor) and each.is_cuda}
        if not sent:
            return
        device = next(iter(sent.values())).device
        copies = copy_stream(device)
        copies.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(copies):
            for at, tensor in sent.items():
                self._arrays[at] = tensor.to("cpu", non_blocking=True)
                tensor.record_stream(copies)
        self._done = copies.record_event()

    def finish(self) -> list[np.ndarray]:
        if self._done:
            self._done.synchronize()
        return [each.numpy() if isinstance(each, Tensor) else each for each in self._arrays]


def free_bytes(device: torch.device | str) -> int:
    """Of a GPU, with what torch keeps for its next tensors."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def halving_on_oom(work: Callable[[int], T], width: int, narrowest: int) -> T:
    """Calls `work(width)`, with half the width each time that the GPU runs out of memory."""
    while True:
        try:
            return work(width)
        except torch.OutOfMemoryError:
            if width <= narrowest:
                raise
        width = max(width // 2, narrowest)
        torch.cuda.empty_cache()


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

"""Torch devices: checking them, allocating on them, and copying to and from them asynchronously."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from graphops.errors import InputError

# Smaller uploads use the compute stream, as switching streams would cost more than the copy. The size is a judgement.
_MIN_OVERLAPPED_BYTES = 1 << 20

_CACHE_LINE = 64  # bytes

T = TypeVar("T")


def require_device(name: str | torch.device) -> torch.device:
    """Return the torch device of that name, raising `InputError` if it is a GPU and there is none."""
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"the device is cuda, but torch {torch.__version__} finds no CUDA GPU here. "
            "Use the cpu device, or a machine with a GPU and a CUDA build of torch"
        )
    return torch.device("cpu") if device.type == "cpu" else device


@cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the CUDA stream that this process uses for transfers, so that they overlap with computation."""
    return torch.cuda.Stream(device)


def to_tensor(values: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """Return the values as a tensor on `device`.

    On the CPU the tensor shares the array's memory where it can. An upload to a GPU goes through pinned memory and does
    not block.
    """
    device = torch.device(device)
    if isinstance(values, Tensor):
        return values.to(device)
    host = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    if device.type == "cpu":
        return host
    if host.nbytes < _MIN_OVERLAPPED_BYTES:
        return host.pin_memory().to(device, non_blocking=True)
    copies = copy_stream(device)
    compute = torch.cuda.current_stream(device)
    with torch.cuda.stream(copies):
        copy = host.pin_memory().to(device, non_blocking=True)
    copy.record_stream(compute)
    compute.wait_stream(copies)
    return copy


def as_array(values: Tensor) -> np.ndarray | Tensor:
    """Return a CPU tensor as a NumPy array, and a GPU tensor unchanged. This is the inverse of `to_tensor`."""
    return values if values.is_cuda else values.numpy()


class Download:
    """An asynchronous copy of tensors to the host, which starts on construction and overlaps with later GPU work."""

    def __init__(self, arrays: Sequence[np.ndarray | Tensor]) -> None:
        self._arrays = [each.contiguous() if isinstance(each, Tensor) else each for each in arrays]
        self._done = None
        on_gpu = {at: each for at, each in enumerate(self._arrays) if isinstance(each, Tensor) and each.is_cuda}
        if not on_gpu:
            return
        device = next(iter(on_gpu.values())).device
        copies = copy_stream(device)
        copies.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(copies):
            for at, tensor in on_gpu.items():
                self._arrays[at] = tensor.to("cpu", non_blocking=True)
                tensor.record_stream(copies)
        self._done = copies.record_event()

    def finish(self) -> list[np.ndarray]:
        """Wait for the copies, and return them as NumPy arrays."""
        if self._done:
            self._done.synchronize()
        return [each.numpy() if isinstance(each, Tensor) else each for each in self._arrays]


def free_bytes(device: torch.device | str) -> int:
    """Return a GPU's free memory, including what torch's caching allocator has reserved but is not using."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def halving_on_oom(work: Callable[[int], T], width: int, narrowest: int) -> T:
    """Call `work(width)`, halving the width down to `narrowest` each time that the GPU runs out of memory."""
    while True:
        try:
            return work(width)
        except torch.OutOfMemoryError:
            if width <= narrowest:
                raise
        width = max(width // 2, narrowest)
        torch.cuda.empty_cache()


def allocate(elements: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised flat tensor. On the CPU it starts on a cache line, as the compiled kernel requires."""
    if device.type != "cpu":
        return torch.empty(elements, dtype=dtype, device=device)
    # NumPy asks for huge pages, which speed up random reads.
    raw = np.empty(elements * dtype.itemsize + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return torch.from_numpy(raw[skip : skip + elements * dtype.itemsize]).view(dtype)


@contextmanager
def in_fixed_order(device: torch.device) -> Iterator[None]:
    """Use torch's deterministic algorithms on a GPU within this context.

    Without them, `index_add` and the gradient of `index_select` sum in an order that varies from run to run.
    """
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)

"""The kernels that apply one layer to one slab (a few columns of all nodes), and the choice among them."""

import warnings
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from graphops.graph import Shard
from graphops.matrix.devices import free_bytes
from graphops.propagate.kernels.bags import TorchKernel, graph_bytes
from graphops.propagate.kernels.cpu import CompiledKernel
from graphops.propagate.operator import Operator


class Kernel(Protocol):
    """A callable that applies one layer of aggregation to a slab."""

    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        """Write scale · operator(source) to `target`."""


def kernel_for(operator: Operator, device: torch.device) -> Kernel:
    """Return the fastest kernel that supports the operator on this device.

    Call this after allocating the slabs: the graph is kept on a GPU only if it fits in half of the remaining memory.
    """
    if device.type == "cpu":
        return CompiledKernel(operator) if operator.reduce == "sum" else TorchKernel(operator, device, resident=False)
    kernel_class = kernel_for_sums(device) if operator.reduce == "sum" else TorchKernel
    return kernel_class(operator, device, resident=graph_bytes(operator.adjacency) < free_bytes(device) / 2)


@cache
def kernel_for_sums(device: torch.device) -> type[TorchKernel]:
    """Return the Triton kernel if a trial launch succeeds, and otherwise warn and return the torch kernel.

    Triton needs a C compiler and Python's headers, and their absence shows only at its first launch.
    """
    ones = np.ones(1, np.float32)
    self_loop = Shard(0, np.arange(2), np.zeros(1, np.int32))
    source, target = torch.zeros(2, 1, 256, device=device)
    try:
        from graphops.propagate.kernels.gpu import TritonKernel

        TritonKernel(Operator([self_loop], ones, ones, 2), device, resident=False)(source, target, 1.0)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        warnings.warn(f"Triton does not work here ({cause}), so layers use torch's slower kernel", stacklevel=2)
        return TorchKernel
    return TritonKernel

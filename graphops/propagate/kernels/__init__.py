"""Applying one operator to one slab, shard by shard."""

from importlib.util import find_spec
from typing import Protocol

import torch
from torch import Tensor

from graphops.propagate.kernels.bags import TorchKernel
from graphops.propagate.kernels.cpu import CompiledKernel
from graphops.propagate.operator import Operator


class Kernel(Protocol):
    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        """target ← scale · operator(source)"""


def kernel_for(operator: Operator, device: torch.device) -> Kernel:
    """Call it once the slabs are allocated: the graph stays on a GPU if it fits in half of what is left."""
    if device.type == "cpu":
        return CompiledKernel(operator) if operator.reduce == "sum" else TorchKernel(operator, device, resident=False)
    graph_bytes = sum(len(shard.indices) * (4 if shard.weights is None else 8) for shard in operator.adjacency)
    spare = torch.cuda.mem_get_info(device)[0]
    resident = graph_bytes + 20 * len(operator.own) < spare / 2
    if operator.reduce == "sum" and find_spec("triton"):
        from graphops.propagate.kernels.gpu import TritonKernel

        return TritonKernel(operator, device, resident=resident)
    return TorchKernel(operator, device, resident=resident)

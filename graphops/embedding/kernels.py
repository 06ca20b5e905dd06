"""Applying one operator to one slab, shard by shard, on the CPU or through torch on any device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from graphops.embedding.aggregators import Operator
from graphops.embedding.compiled import SUM_CHUNK, compile_layer
from graphops.errors import InputError
from graphops.graph import Shard, blocks

_THREADED_EDGES = 1 << 17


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


class Kernel(Protocol):
    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        """target ← scale · operator(source)"""


def kernel_for(operator: Operator, device: torch.device) -> Kernel:
    """Call it once the slabs are allocated: the graph stays on a GPU if it fits in half of what is left."""
    if device.type == "cpu":
        return CompiledKernel(operator) if operator.reduce == "sum" else TorchKernel(operator, device, resident=False)
    graph_bytes = sum(len(shard.indices) * (4 if shard.weights is None else 8) for shard in operator.adjacency)
    spare = torch.cuda.mem_get_info(device)[0]
    return TorchKernel(operator, device, resident=graph_bytes + 20 * len(operator.own) < spare / 2)


class CompiledKernel:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        assert source.is_contiguous() and target.is_contiguous() and target.data_ptr() % 64 == 0
        assert source.shape == target.shape and len(source) == len(self._operator.own)
        for shard in self._operator.adjacency:
            self._apply(shard, source, target, scale)

    def _apply(self, shard: Shard, source: Tensor, target: Tensor, scale: float) -> None:
        indptr, indices = np.ascontiguousarray(shard.indptr, np.int64), np.ascontiguousarray(shard.indices, np.int32)
        weights = None if shard.weights is None else np.ascontiguousarray(shard.weights, np.float32)
        layer = compile_layer(source.shape[1], source.dtype == torch.float16, weights is not None)

        def apply_rows(bounds: tuple[int, int]) -> None:
            first, node = bounds[0], shard.start + bounds[0]
            layer(
                source.data_ptr(),
                source[node].data_ptr(),
                target[node].data_ptr(),
                indptr[first:].ctypes.data,
                indices.ctypes.data,
                None if weights is None else weights.ctypes.data,
                self._operator.own[node:].ctypes.data,
                self._operator.factor[node:].ctypes.data,
                bounds[1] - first,
                len(indices) - 1,
                scale,
            )

        threads = torch.get_num_threads() if len(indices) > _THREADED_EDGES else 1
        cuts = np.searchsorted(indptr, np.linspace(0, len(indices), threads, endpoint=False))
        ranges = list(pairwise(sorted({*cuts.tolist(), shard.size})))
        if len(ranges) > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(apply_rows, ranges))
        elif ranges:
            apply_rows(ranges[0])


@dataclass
class _Bags:
    """Consecutive rows as `embedding_bag` takes them. A hub is cut into several bags, whose `owners` join them."""

    nodes: slice
    indices: Tensor
    offsets: Tensor
    weights: Tensor | None
    owners: Tensor | None
    own: Tensor
    factor: Tensor

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}


class TorchKernel:
    """`embedding_bag` over blocks of rows. A `resident` graph is copied to the device once; otherwise it streams."""

    def __init__(self, operator: Operator, device: torch.device, *, resident: bool) -> None:
        self._operator, self._device = operator, device
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._resident = list(self._stream()) if resident else None

    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        for bags in self._stream() if self._resident is None else self._resident:
            weights = None if bags.weights is None else bags.weights.to(source.dtype)
            mode = self._operator.reduce
            total = embedding_bag(bags.indices, source, bags.offsets, mode=mode, per_sample_weights=weights).float()
            if bags.owners is not None:
                total = total.new_zeros(len(bags.own), total.shape[1]).index_add_(0, bags.owners, total)
            total.mul_(bags.factor[:, None] * scale).addcmul_(source[bags.nodes], bags.own[:, None] * scale)
            target[bags.nodes] = total

    def _stream(self) -> Iterator[_Bags]:
        """Copies run on their own CUDA stream, so a block's copy overlaps the previous block's sums."""
        rows_at_once = 1 << (15 if self._copies is None else 20)
        for shard in self._operator.adjacency:
            for rows in blocks(0, shard.size, rows_at_once):
                bags = self._bags(shard, rows)
                if self._copies is not None:
                    compute = torch.cuda.current_stream(self._device)
                    for name, tensor in bags.tensors().items():
                        with torch.cuda.stream(self._copies):
                            copy = tensor.pin_memory().to(self._device, non_blocking=True)
                        copy.record_stream(compute)
                        setattr(bags, name, copy)
                    compute.wait_stream(self._copies)
                yield bags

    def _bags(self, shard: Shard, rows: slice) -> _Bags:
        operator, indptr = self._operator, shard.indptr[rows.start : rows.stop + 1]
        edges, nodes = slice(indptr[0], indptr[-1]), slice(shard.start + rows.start, shard.start + rows.stop)
        offsets, owners = indptr[:-1] - indptr[0], None
        pieces = np.maximum(-(-np.diff(indptr) // SUM_CHUNK), 1)
        if operator.reduce == "sum" and pieces.max() > 1:
            owners = np.repeat(np.arange(len(pieces)), pieces)
            offsets = offsets[owners] + SUM_CHUNK * (np.arange(len(owners)) - (np.cumsum(pieces) - pieces)[owners])
        weighted = shard.weights is not None and operator.reduce == "sum"
        return _Bags(
            nodes,
            to_tensor(shard.indices[edges]),
            to_tensor(offsets.astype(np.int32)),
            to_tensor(shard.weights[edges]) if weighted and shard.weights is not None else None,
            None if owners is None else to_tensor(owners),
            to_tensor(operator.own[nodes]),
            to_tensor(operator.factor[nodes]),
        )

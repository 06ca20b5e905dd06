"""A layer through torch's `embedding_bag`, on any device."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from graphops.embedding.devices import to_tensor
from graphops.embedding.kernels.llvm import SUM_CHUNK
from graphops.embedding.operator import Operator
from graphops.graph import Shard, blocks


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

"""A layer through torch's `embedding_bag`, on any device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from graphops.graph import Shard, blocks
from graphops.matrix.devices import to_tensor
from graphops.propagate.kernels.llvm import SUM_CHUNK
from graphops.propagate.operator import Operator


@dataclass
class Bags:
    """Consecutive rows as `embedding_bag` takes them. A hub is cut into several bags."""

    nodes: slice
    indices: Tensor
    offsets: Tensor  # of each bag's edges, and their end
    weights: Tensor | None
    firsts: Tensor  # of each row's bags, and their end
    hub_bags: Tensor  # those of the rows that have several
    hub_firsts: Tensor  # where each row's bags start among those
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
        mode = self._operator.reduce
        summed = source.float() if mode == "sum" else source  # in float16, weights and sums would leave its range
        bag = partial(embedding_bag, mode=mode, include_last_offset=True)
        for bags in self.blocks():
            total = bag(bags.indices, summed, bags.offsets, per_sample_weights=bags.weights).float()
            if len(bags.hub_bags):  # index_add would sum in no fixed order on a GPU
                total = bag(torch.arange(len(total), dtype=torch.int32, device=total.device), total, bags.firsts)
            total.mul_(bags.factor[:, None] * scale).addcmul_(source[bags.nodes], bags.own[:, None] * scale)
            target[bags.nodes] = total

    def blocks(self) -> Iterable[Bags]:
        return self._stream() if self._resident is None else self._resident

    def _stream(self) -> Iterator[Bags]:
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

    def _bags(self, shard: Shard, rows: slice) -> Bags:
        operator, indptr = self._operator, shard.indptr[rows.start : rows.stop + 1]
        edges, nodes = slice(indptr[0], indptr[-1]), slice(shard.start + rows.start, shard.start + rows.stop)
        pieces = np.maximum(-(-np.diff(indptr) // SUM_CHUNK), 1)
        owners, firsts = np.repeat(np.arange(len(pieces)), pieces), np.append(0, np.cumsum(pieces))
        starts = indptr[owners] + SUM_CHUNK * (np.arange(len(owners)) - firsts[owners])
        weights = shard.weights if operator.reduce == "sum" else None
        return Bags(
            nodes=nodes,
            indices=to_tensor(shard.indices[edges]),
            offsets=_positions(np.append(starts, indptr[-1]) - indptr[0]),
            weights=None if weights is None else to_tensor(weights[edges]),
            firsts=_positions(firsts),
            hub_bags=_positions(np.flatnonzero(pieces[owners] > 1)),
            hub_firsts=_positions(np.append(0, np.cumsum(np.where(pieces > 1, pieces, 0)))),
            own=to_tensor(operator.own[nodes]),
            factor=to_tensor(operator.factor[nodes]),
        )


def _positions(values: np.ndarray) -> Tensor:
    return to_tensor(values.astype(np.int32))

"""A layer through torch's `embedding_bag`, on any device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from graphops.graph import Adjacency, Shard, blocks
from graphops.matrix.device_copies import device_copy
from graphops.matrix.devices import to_tensor
from graphops.partition.blocks import Block
from graphops.partition.stored import ShardFiles
from graphops.propagate.kernels.llvm import SUM_CHUNK
from graphops.propagate.operator import Operator


@dataclass(frozen=True)
class Bags:
    """Consecutive rows as `embedding_bag` takes them. A hub is cut into several bags."""

    nodes: slice
    indices: Tensor
    offsets: Tensor  # of each bag's edges, and their end
    weights: Tensor | None
    firsts: Tensor  # of each row's bags, and their end
    hub_bags: Tensor  # those of the rows that have several
    hub_firsts: Tensor  # where each row's bags start among those


def graph_bytes(adjacency: Adjacency) -> int:
    if isinstance(adjacency, ShardFiles) and not adjacency.refs[0].held:  # without reading them
        return sum(ref.size for ref in adjacency.refs) + 4 * adjacency.nodes
    return sum(12 * shard.size + len(shard.indices) * (4 if shard.weights is None else 8) for shard in adjacency)


class TorchKernel:
    """`embedding_bag` over blocks of rows. A `resident` graph is copied to the device once; otherwise it streams."""

    def __init__(self, operator: Operator, device: torch.device, *, resident: bool) -> None:
        self._reduce, self._stream = operator.reduce, partial(_stream, operator.adjacency, device)
        self._own, self._factor = to_tensor(operator.own, device), to_tensor(operator.factor, device)
        self._resident = _resident(operator.adjacency, device) if resident else None

    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        summed = self._summed(source)
        for bags in self.blocks():
            total = self._totals(bags, summed)
            own, factor = self._own[bags.nodes, None], self._factor[bags.nodes, None]
            target[bags.nodes] = total.mul_(factor * scale).addcmul_(source[bags.nodes], own * scale)

    def add_block(self, block: Block, source: Tensor, totals: Tensor) -> None:
        """Joins the block's neighbours to the totals of its rows. Those are distinct, so the order is fixed."""
        summed = self._summed(source)
        for bags in _stream([block.edges], source.device):
            rows, total = to_tensor(block.rows[bags.nodes], source.device).long(), self._totals(bags, summed)
            totals[rows] = totals[rows] + total if self._reduce == "sum" else totals[rows].maximum(total)

    def finish(self, totals: Tensor, own_rows: Tensor, scale: float) -> None:
        totals.mul_(self._factor[:, None] * scale).addcmul_(own_rows, self._own[:, None] * scale)

    def _summed(self, source: Tensor) -> Tensor:
        return source.float() if self._reduce == "sum" else source  # in float16, weights and sums would leave its range

    def _totals(self, bags: Bags, source: Tensor) -> Tensor:
        bag = partial(embedding_bag, mode=self._reduce, include_last_offset=True)
        weights = bags.weights if self._reduce == "sum" else None
        total = bag(bags.indices, source, bags.offsets, per_sample_weights=weights).float()
        if len(bags.hub_bags):  # index_add would sum in no fixed order on a GPU
            total = bag(torch.arange(len(total), dtype=torch.int32, device=total.device), total, bags.firsts)
        return total

    def blocks(self) -> Iterable[Bags]:
        return self._stream() if self._resident is None else self._resident


def _resident(adjacency: Adjacency, device: torch.device) -> list[Bags]:
    """A stored graph stays there for the next unit too."""
    if isinstance(adjacency, ShardFiles) and not adjacency.refs[0].held and device.type != "cpu":
        return device_copy(
            str(device), adjacency.refs, graph_bytes(adjacency), lambda: list(_stream(adjacency, device))
        )
    return list(_stream(adjacency, device))


def _stream(adjacency: Adjacency, device: torch.device) -> Iterator[Bags]:
    """A block's copy overlaps the previous block's sums."""
    for shard in adjacency:
        for rows in blocks(0, shard.size, 1 << (15 if device.type == "cpu" else 20)):
            yield _bags(shard, rows, device)


def _bags(shard: Shard, rows: slice, device: torch.device) -> Bags:
    def positions(values: np.ndarray) -> Tensor:
        return to_tensor(values.astype(np.int32), device)

    indptr = shard.indptr[rows.start : rows.stop + 1]
    edges, pieces = slice(indptr[0], indptr[-1]), np.maximum(-(-np.diff(indptr) // SUM_CHUNK), 1)
    owners, firsts = np.repeat(np.arange(len(pieces)), pieces), np.append(0, np.cumsum(pieces))
    starts = indptr[owners] + SUM_CHUNK * (np.arange(len(owners)) - firsts[owners])
    return Bags(
        nodes=slice(shard.start + rows.start, shard.start + rows.stop),
        indices=to_tensor(shard.indices[edges], device),
        offsets=positions(np.append(starts, indptr[-1]) - indptr[0]),
        weights=None if shard.weights is None else to_tensor(shard.weights[edges], device),
        firsts=positions(firsts),
        hub_bags=positions(np.flatnonzero(pieces[owners] > 1)),
        hub_firsts=positions(np.append(0, np.cumsum(np.where(pieces > 1, pieces, 0)))),
    )

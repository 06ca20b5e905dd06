"""The portable kernel, which computes a layer with torch's `embedding_bag` on any device."""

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
from graphops.partition.blocks import EdgeBlock
from graphops.partition.stored import ShardFiles
from graphops.propagate.kernels.llvm import SUM_CHUNK
from graphops.propagate.operator import Operator


@dataclass(frozen=True)
class Bags:
    """The edges of consecutive nodes, in the form that `embedding_bag` takes.

    A bag is a group of edges that are reduced together. A node has one, except that a hub (a node with more than
    `SUM_CHUNK` edges) has several, which limits rounding error.
    """

    nodes: slice
    indices: Tensor
    offsets: Tensor  # where each bag's edges start, followed by the number of edges
    weights: Tensor | None
    firsts: Tensor  # where each node's bags start, followed by the number of bags
    hub_bags: Tensor  # the numbers of the bags that belong to hubs
    hub_firsts: Tensor  # where each node's entries in `hub_bags` start, followed by their number


def graph_bytes(adjacency: Adjacency) -> int:
    """Estimate the device memory that the graph takes as `Bags`."""
    if isinstance(adjacency, ShardFiles) and not adjacency.refs[0].held:  # from the files' sizes, without reading them
        return sum(ref.size for ref in adjacency.refs) + 4 * adjacency.nodes
    return sum(12 * shard.size + len(shard.indices) * (4 if shard.weights is None else 8) for shard in adjacency)


class TorchKernel:
    """Applies a layer with `embedding_bag`, to one block of nodes at a time.

    If `resident`, the graph is copied to the device once. Otherwise it is streamed again for every layer.
    """

    def __init__(self, operator: Operator, device: torch.device, *, resident: bool) -> None:
        self._reduce = operator.reduce
        self._stream = partial(_stream, operator.adjacency, device)
        self._own = to_tensor(operator.own, device)
        self._factor = to_tensor(operator.factor, device)
        self._resident = _resident(operator.adjacency, device) if resident else None

    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        summed = self._widen_for_sums(source)
        for bags in self.blocks():
            total = self._totals(bags, summed)
            own = self._own[bags.nodes, None]
            factor = self._factor[bags.nodes, None]
            target[bags.nodes] = total.mul_(factor * scale).addcmul_(source[bags.nodes], own * scale)

    def add_block(self, block: EdgeBlock, source: Tensor, totals: Tensor) -> None:
        """Accumulate one block of edges into `totals`. Its rows are distinct, so the result is deterministic."""
        summed = self._widen_for_sums(source)
        for bags in _stream([block.edges], source.device):
            rows = to_tensor(block.rows[bags.nodes], source.device).long()
            total = self._totals(bags, summed)
            totals[rows] = totals[rows] + total if self._reduce == "sum" else totals[rows].maximum(total)

    def finish(self, totals: Tensor, own_rows: Tensor, scale: float) -> None:
        """Turn the neighbour totals into the layer's output, in place, by scaling them and adding the self term."""
        totals.mul_(self._factor[:, None] * scale).addcmul_(own_rows, self._own[:, None] * scale)

    def _widen_for_sums(self, source: Tensor) -> Tensor:
        return source.float() if self._reduce == "sum" else source  # weights and sums could overflow float16

    def _totals(self, bags: Bags, source: Tensor) -> Tensor:
        """Return each node's sum or maximum over its neighbours, in float32."""
        bag = partial(embedding_bag, mode=self._reduce, include_last_offset=True)
        weights = bags.weights if self._reduce == "sum" else None
        total = bag(bags.indices, source, bags.offsets, per_sample_weights=weights).float()
        if len(bags.hub_bags):  # index_add would sum in no fixed order on a GPU
            total = bag(torch.arange(len(total), dtype=torch.int32, device=total.device), total, bags.firsts)
        return total

    def blocks(self) -> Iterable[Bags]:
        """Return the whole graph as `Bags` on the device."""
        return self._stream() if self._resident is None else self._resident


def _resident(adjacency: Adjacency, device: torch.device) -> list[Bags]:
    """Load the whole graph onto the device. A graph from files is cached on a GPU for later units."""
    if isinstance(adjacency, ShardFiles) and not adjacency.refs[0].held and device.type != "cpu":
        return device_copy(
            str(device), adjacency.refs, graph_bytes(adjacency), lambda: list(_stream(adjacency, device))
        )
    return list(_stream(adjacency, device))


def _stream(adjacency: Adjacency, device: torch.device) -> Iterator[Bags]:
    """Yield the graph in blocks of nodes. On a GPU, each block's upload overlaps with the work on the last."""
    for shard in adjacency:
        for rows in blocks(0, shard.size, 1 << (15 if device.type == "cpu" else 20)):
            yield _bags(shard, rows, device)


def _bags(shard: Shard, rows: slice, device: torch.device) -> Bags:
    def positions(values: np.ndarray) -> Tensor:
        return to_tensor(values.astype(np.int32), device)

    indptr = shard.indptr[rows.start : rows.stop + 1]
    edges = slice(indptr[0], indptr[-1])
    bag_counts = np.maximum(-(-np.diff(indptr) // SUM_CHUNK), 1)
    row_of_bag = np.repeat(np.arange(len(bag_counts)), bag_counts)
    firsts = np.append(0, np.cumsum(bag_counts))
    starts = indptr[row_of_bag] + SUM_CHUNK * (np.arange(len(row_of_bag)) - firsts[row_of_bag])
    return Bags(
        nodes=slice(shard.start + rows.start, shard.start + rows.stop),
        indices=to_tensor(shard.indices[edges], device),
        offsets=positions(np.append(starts, indptr[-1]) - indptr[0]),
        weights=None if shard.weights is None else to_tensor(shard.weights[edges], device),
        firsts=positions(firsts),
        hub_bags=positions(np.flatnonzero(bag_counts[row_of_bag] > 1)),
        hub_firsts=positions(np.append(0, np.cumsum(np.where(bag_counts > 1, bag_counts, 0)))),
    )

"""Propagation in blocks: computing one layer of a slab for one range of nodes, and storing it for the next layer.

A slab is a few columns of all nodes, and a block is the edges from one range of nodes to another. A range holds its own
sums, and reads the rows of the source ranges one at a time, so memory does not depend on the size of the graph.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphops.graph import Table2D
from graphops.matrix.arrays import on_host
from graphops.matrix.devices import allocate, as_array, to_tensor
from graphops.partition.blocks import Blocks, EdgeBlock
from graphops.propagate.fill import fill
from graphops.propagate.kernels.bags import TorchKernel
from graphops.propagate.kernels.cpu import CompiledKernel
from graphops.propagate.kernels.llvm import converts_halves
from graphops.propagate.layers import log2_of_largest
from graphops.propagate.operator import Operator
from graphops.propagate.slabs import Float16RangeError, padded
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter

_HOST = torch.device("cpu")


@dataclass(frozen=True)
class StoredSlab:
    """One layer of a slab in files, with one bundle for each range of nodes."""

    blocks: Blocks
    parts: Sequence[BundleRef]
    width: int  # the columns, including padding
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def rows_of(self, number: int, buffer: Tensor | None = None) -> Tensor:
        """Read one range's rows into `buffer`. A mapped file lacks huge pages, so random reads of it are slower."""
        count = self.blocks.ranges.rows(number)
        rows = (self.buffer() if buffer is None else buffer)[: count * self.width].view(count, self.width)
        Bundle(self.parts[number]).read_into("rows", rows.numpy())
        return rows

    def buffer(self) -> Tensor:
        """Allocate host memory for the rows of one range."""
        return allocate(self.blocks.ranges.size * self.width, self.dtype, _HOST)

    def sources_of(self, target: int, device: torch.device) -> Iterator[tuple[int, EdgeBlock, Tensor]]:
        """Yield (source range, block of edges, source rows) for each block into the range `target`.

        The range's own blocks come first. The rows may be overwritten once the next source range is reached.
        """
        count = len(self.blocks.ranges)
        buffer = self.buffer()
        for source in (number % count for number in range(target, target + count)):
            is_sent = self.blocks.sends_used_rows and source != target
            all_rows = None if is_sent else self.rows_of(source, buffer).to(device)
            for piece, block in enumerate(self.blocks.between(source, target)):
                if all_rows is not None:
                    yield source, block, all_rows
                elif len(block.rows):
                    yield source, block, to_tensor(Bundle(self.parts[source]).array(f"for/{target}/{piece}"), device)


def add_range(writer: BundleWriter, rows: Tensor, slab: StoredSlab, number: int, *, is_last: bool) -> float:
    """Store one range's rows, and return their largest magnitude.

    If the layout sends only used rows, and another layer follows, this also stores the rows that each other range
    needs.
    """
    if slab.dtype == torch.float16 and not (rows.is_cuda or converts_halves()):
        raise Float16RangeError
    stored = (
        allocate(rows.numel(), slab.dtype, rows.device).view(rows.shape).copy_(rows)
        if rows.dtype != slab.dtype
        else rows
    )
    largest = 2 ** log2_of_largest(stored)
    values = on_host(as_array(stored))
    writer.add("rows", values)
    if slab.blocks.sends_used_rows and not is_last:
        for target in (each for each in range(len(slab.blocks.ranges)) if each != number):
            for piece, used in enumerate(slab.blocks.used_rows(number, target)):
                writer.add(f"for/{target}/{piece}", np.take(values, used, axis=0))
    return largest


def first_layer(
    source: Table2D, nodes: slice, columns: slice, operator: Operator | None, device: torch.device
) -> Tensor:
    """Return layer 0 for a range of nodes: their input features, as padded float32 rows."""
    count = nodes.stop - nodes.start
    width = columns.stop - columns.start
    rows = allocate(count * padded(width), torch.float32, device).view(count, -1)
    fill(rows[:, :width], source, columns, operator, nodes.start)
    rows[:, width:] = 0
    return rows


def next_layer(before: StoredSlab, target: int, operator: Operator, scale: float, device: torch.device) -> Tensor:
    """Compute the next layer for the range `target`, in float32, multiplied by `scale`.

    `operator` holds only that range's coefficients. The edges come from the blocks of `before`.
    """
    shape = len(operator.own), before.width
    sums = allocate(math.prod(shape), torch.float32, device).view(shape)
    if device.type == "cpu" and operator.reduce == "sum":
        compiled = CompiledKernel(operator)
        for source, block, rows in before.sources_of(target, device):
            compiled.add_block(block, rows, sums, scale, is_own=source == target)
        return sums
    kernel = TorchKernel(operator, device, resident=False)
    sums.fill_(0 if operator.reduce == "sum" else -math.inf)
    _add_blocks(kernel, before.sources_of(target, device), sums)
    kernel.finish(
        sums.nan_to_num_(math.nan, math.inf, 0) if operator.reduce == "max" else sums,
        before.rows_of(target).to(device),
        scale,
    )
    return sums


def _add_blocks(kernel: TorchKernel, sources: Iterator[tuple[int, EdgeBlock, Tensor]], sums: Tensor) -> None:
    for _, block, rows in sources:
        linked = np.flatnonzero(block.edges.degrees)  # the maximum of an empty bag would be 0
        kernel.add_block(EdgeBlock(block.rows[linked], block.edges.take(linked)), rows, sums)

"""The GPU kernel, in Triton. It fuses the gather, the weighted sum and the self term, and accumulates in float32.

One program computes one row without atomic operations, so results are deterministic. The edges of a hub are summed
beforehand in parallel bags (see `Bags`), so that one long row cannot hold up the launch.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphops.propagate.kernels.bags import TorchKernel


def launch_sizes(width: int, value_bytes: int) -> dict[str, int]:
    """Return the kernels' compile-time constants for a slab of this width.

    `EDGES` is the number of edges loaded at once, a judgement. `STEP` tells the compiler that rows start on a multiple
    of it; without that, it would load one value at a time.
    """
    columns = triton.next_power_of_2(width)
    return {"COLUMNS": columns, "EDGES": 8, "STEP": math.gcd(width, 8), "num_warps": 1}


@triton.jit
def _sum_bag(source, indices, weights, offsets, bag, width, COLUMNS: tl.constexpr, EDGES: tl.constexpr):
    """Return the weighted sum of the source rows of one bag's edges."""
    columns = tl.arange(0, COLUMNS)
    position = tl.load(offsets + bag)
    end = tl.load(offsets + bag + 1)
    total = tl.zeros([EDGES, COLUMNS], tl.float32)
    while position < end:
        edges = position + tl.arange(0, EDGES)
        rows = tl.load(indices + edges, mask=edges < end, other=0).to(tl.int64)  # a slab may exceed 2³¹ values
        present = (edges < end)[:, None] & (columns < width)[None, :]
        values = tl.load(source + rows[:, None] * width + columns[None, :], mask=present, other=0.0).to(tl.float32)
        if weights is not None:
            values *= tl.load(weights + edges, mask=edges < end, other=0.0)[:, None]
        total += values
        position += EDGES
    return tl.sum(total, axis=0)


@triton.jit(do_not_specialize=["width"])
def sum_hub_bags(
    source, indices, weights, offsets, hub_bags, sums, width,
    COLUMNS: tl.constexpr, EDGES: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Write the sum of each bag in `hub_bags` to one row of `sums`."""
    width = width // STEP * STEP
    slot = tl.program_id(0).to(tl.int64)
    total = _sum_bag(source, indices, weights, offsets, tl.load(hub_bags + slot), width, COLUMNS, EDGES)
    tl.store(sums + slot * COLUMNS + tl.arange(0, COLUMNS), total)


@triton.jit(do_not_specialize=["first_node", "width"])
def layer(
    source, target, indices, weights, offsets, firsts, hub_firsts, sums, own, factor, first_node, width, scale,
    COLUMNS: tl.constexpr, EDGES: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Compute one output row: from the node's only bag or, for a hub, from the partial `sums` of its bags."""
    width = width // STEP * STEP
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, COLUMNS)
    slot = tl.load(hub_firsts + row).to(tl.int64)
    end = tl.load(hub_firsts + row + 1).to(tl.int64)
    total = tl.zeros([COLUMNS], tl.float32)
    if slot == end:
        total = _sum_bag(source, indices, weights, offsets, tl.load(firsts + row), width, COLUMNS, EDGES)
    while slot < end:
        total += tl.load(sums + slot * COLUMNS + columns)
        slot += 1
    node = first_node + row
    places = node * width + columns
    itself = tl.load(source + places, mask=columns < width, other=0.0).to(tl.float32)
    result = total * (tl.load(factor + node) * scale) + itself * (tl.load(own + node) * scale)
    tl.store(target + places, result.to(target.dtype.element_ty), mask=columns < width)


class TritonKernel(TorchKernel):
    """Applies a layer of sums with Triton. The graph is kept on the GPU or streamed, as in `TorchKernel`."""

    def __call__(self, source: Tensor, target: Tensor, scale: float) -> None:
        assert source.is_contiguous() and target.is_contiguous() and source.shape == target.shape
        width = source.shape[1]
        sizes = launch_sizes(width, source.element_size())
        with torch.cuda.device(source.device if source.is_cuda else -1):  # Triton launches on the current device
            for bags in self.blocks():
                edges = bags.indices, bags.weights, bags.offsets
                hubs = len(bags.hub_bags)
                sums = source.new_empty(max(hubs, 1), sizes["COLUMNS"], dtype=torch.float32)
                if hubs:
                    sum_hub_bags[hubs,](source, *edges, bags.hub_bags, sums, width, **sizes)
                rows = bags.firsts, bags.hub_firsts, sums, self._own, self._factor, bags.nodes.start
                layer[bags.nodes.stop - bags.nodes.start,](source, target, *edges, *rows, width, scale, **sizes)

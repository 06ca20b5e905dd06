"""Running a range of columns through every layer, one slab at a time."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphops.errors import overflow_error
from graphops.graph import Rows, Table2D, blocks
from graphops.matrix.arrays import Array
from graphops.matrix.devices import allocate, as_array, free_bytes, halving_on_oom, to_tensor
from graphops.propagate.fill import as_bits, fill
from graphops.propagate.kernels import kernel_for
from graphops.propagate.kernels.cpu import CompiledKernel
from graphops.propagate.kernels.llvm import converts_halves
from graphops.propagate.operator import Operator, needed_rows
from graphops.propagate.slabs import (
    NARROWEST_SLAB,
    TooLittleRange,
    outgrows,
    padded,
    shift_before_layer,
    widest_slab,
    width_on_gpu,
)


@dataclass(frozen=True)
class Slab:
    """Some columns of one layer, valid until the next slab is made. The true values are `self[rows]` · 2^exponent."""

    layer: int
    columns: slice
    exponent: int
    values: Tensor
    operator: Operator | None

    def __getitem__(self, rows: Rows) -> Array:
        """In the slab's own precision, and on its device. A GPU's outlast the slab."""
        conjugate, places = (self.operator.conjugate, self.operator.places) if self.operator else (None, None)
        at, device = rows if places is None else places[rows], self.values.device
        chosen = self.values[at] if isinstance(at, slice) else self.values.index_select(0, to_tensor(at, device))
        if conjugate is not None:
            chosen = (chosen / to_tensor(conjugate[rows, None], device)).to(chosen.dtype)
            if chosen.dtype == torch.float16:
                log2_of_largest(chosen)  # it raises where the division has left the range
        elif isinstance(at, slice) and chosen.is_cuda:
            chosen = chosen.clone()
        return as_array(chosen)


def propagate(
    source: Table2D,
    operator: Operator | None,
    columns: slice,
    layers: Collection[int],
    *,
    width: int,
    device: torch.device,
    precision: str = "float32",
    read: np.ndarray | None = None,
    every_row_counts: bool = True,
) -> Iterator[Slab]:
    """Yields the wanted `layers` of `columns`, holding two slabs of at most `width` columns.

    Each slab keeps itself in range by powers of two. That is exact, so slabs need not agree on a factor.
    If only some rows will be `read`, the others may be left out. Unless `every_row_counts`, float16 may lose rows
    that are tiny beside the rest.
    """
    nodes, dtype = source.shape[0], getattr(torch, precision)
    width = min(width, widest_slab(device.type, precision), columns.stop - columns.start)
    if device.type == "cuda":
        width = width_on_gpu(nodes, width, precision, free_bytes(device))
    elif dtype == torch.float16 and not converts_halves():
        raise TooLittleRange
    buffers = [allocate(nodes * padded(width), dtype, device) for _ in range(2 if max(layers) else 1)]
    kernel = kernel_for(operator, device) if operator else None
    growth = math.log2(operator.growth) if operator else 0.0
    compiled = operator if isinstance(kernel, CompiledKernel) else None
    needed = (
        needed_rows(compiled, read, max(layers)) if compiled and read is not None and dtype == torch.float32 else {}
    )
    for slab_columns in blocks(columns.start, columns.stop, width):
        used = slab_columns.stop - slab_columns.start
        shape = (nodes, padded(used))
        slabs = [buffer[: math.prod(shape)].view(shape) for buffer in buffers]
        bits = as_bits(source, slab_columns, compiled, dtype) if compiled else None
        if not bits or 0 in layers:
            fill(slabs[0][:, :used], source, slab_columns, operator)
            slabs[0][:, used:] = 0
        exponent, bound = 0, math.log2(bits.magnitude) if bits else math.inf
        for layer in range(max(layers) + 1):
            if layer:
                assert kernel, "only layer 0 needs no operator"
                if outgrows(bound, growth, precision) and not bits:
                    bound = log2_of_largest(slabs[0][needed[layer - 1].nodes] if layer - 1 in needed else slabs[0])
                shift = shift_before_layer(bound, growth, precision)
                if isinstance(kernel, CompiledKernel):
                    kernel(bits or slabs[0], slabs[1], 2.0**-shift, needed.get(layer))
                else:
                    kernel(slabs[0], slabs[1], 2.0**-shift)
                slabs.reverse()
                bits, exponent, bound = None, exponent + shift, bound + growth - shift
            if layer in layers:
                if dtype == torch.float16 and every_row_counts and not is_precise(slabs[0]):
                    raise TooLittleRange
                yield Slab(layer, slab_columns, exponent, slabs[0][:, :used], operator)


def narrowing_on_oom(work: Callable[[int], None], width: int) -> int:
    """Calls `work(width)` with narrower slabs until the GPU has room for them. Returns the width that it used."""

    def attempt(width: int) -> int:
        work(width)
        return width

    return halving_on_oom(attempt, width, NARROWEST_SLAB)


def is_precise(slab: Tensor) -> bool:
    """Whether every row's largest value is a normal number."""
    some_rows = slab.split(1 << (20 if slab.is_cuda else 15))
    ranges = torch.stack([torch.stack(each.abs().amax(dim=1).aminmax()) for each in some_rows]).tolist()
    return all(least >= 2 * torch.finfo(slab.dtype).tiny and math.isfinite(most) for least, most in ranges)


def log2_of_largest(slab: Tensor) -> float:
    low, high = torch.stack(torch.aminmax(slab)).tolist()
    largest = max(-low, high)
    if not math.isfinite(largest):
        raise TooLittleRange if slab.dtype == torch.float16 else overflow_error()
    return math.log2(largest) if largest else -math.inf

"""Propagating a range of columns through every layer, one slab at a time.

A slab is a few columns for all nodes. Two buffers take turns as the input and the output of a layer.
"""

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
    Float16RangeError,
    outgrows,
    padded,
    shift_before_layer,
    widest_slab,
    width_on_gpu,
)


@dataclass(frozen=True)
class Slab:
    """Some columns of one layer's output. The true values are `self[rows]` · 2^exponent.

    It is a view of a buffer that is reused, so it is valid only until `propagate` yields the next slab, unless it
    `is_lasting`: the last slab, if it fills its buffer, may be kept without a copy.
    """

    layer: int
    columns: slice
    exponent: int
    values: Tensor
    operator: Operator | None
    is_lasting: bool = False

    def __getitem__(self, rows: Rows) -> Array:
        """Return these nodes' rows in the slab's precision and on its device, with the operator's scaling undone.

        On a GPU the result is always a copy. On the CPU it may be a view of the slab.
        """
        conjugate = self.operator.conjugate if self.operator else None
        places = self.operator.places if self.operator else None
        at = rows if places is None else places[rows]
        device = self.values.device
        chosen = self.values[at] if isinstance(at, slice) else self.values.index_select(0, to_tensor(at, device))
        if conjugate is not None:
            chosen = (chosen / to_tensor(conjugate[rows, None], device)).to(chosen.dtype)
            if chosen.dtype == torch.float16:
                log2_of_largest(chosen)  # raises if the division overflowed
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
    """Apply `operator` repeatedly to `columns` of `source`, and yield the requested layers slab by slab.

    Each slab is rescaled by powers of two to avoid overflow. That is exact, so slabs need not share a scale.

    Args:
        source: The input features, which are layer 0.
        operator: One layer of aggregation. It may be None if only layer 0 is requested.
        columns: The columns to propagate.
        layers: The depths to yield.
        width: The most columns in a slab. Two slabs are in memory at a time.
        device: Where to compute.
        precision: The type in which slabs are stored, "float32" or "float16".
        read: If given, the only nodes whose rows the caller will read. The other rows may be left uncomputed.
        every_row_counts: Whether to raise `Float16RangeError` when float16 underflows in any row.
    """
    nodes = source.shape[0]
    dtype = getattr(torch, precision)
    width = min(width, widest_slab(device.type, precision), columns.stop - columns.start)
    if device.type == "cuda":
        width = width_on_gpu(nodes, width, precision, free_bytes(device))
    elif dtype == torch.float16 and not converts_halves():
        raise Float16RangeError
    buffers = [allocate(nodes * padded(width), dtype, device) for _ in range(2 if max(layers) else 1)]
    kernel = kernel_for(operator, device) if operator else None
    log2_growth = math.log2(operator.growth) if operator else 0.0
    # Only the compiled CPU kernel has the two shortcuts: computing just the needed rows, and reading signs as bits.
    compiled_operator = operator if isinstance(kernel, CompiledKernel) else None
    needed_by_layer = (
        needed_rows(compiled_operator, read, max(layers))
        if compiled_operator and read is not None and dtype == torch.float32
        else {}
    )
    for slab_columns in blocks(columns.start, columns.stop, width):
        used_columns = slab_columns.stop - slab_columns.start
        shape = (nodes, padded(used_columns))
        slabs = [buffer[: math.prod(shape)].view(shape) for buffer in buffers]
        bits = as_bits(source, slab_columns, compiled_operator, dtype) if compiled_operator else None
        if not bits or 0 in layers:
            fill(slabs[0][:, :used_columns], source, slab_columns, operator)
            slabs[0][:, used_columns:] = 0
        exponent = 0
        # An upper bound on log2 of the slab's largest magnitude. It grows by `log2_growth` with each layer, and the
        # slab is measured only when the bound says that it might overflow.
        log2_bound = math.log2(bits.magnitude) if bits else math.inf
        for layer in range(max(layers) + 1):
            if layer:
                assert kernel, "only layer 0 needs no operator"
                if outgrows(log2_bound, log2_growth, precision) and not bits:
                    log2_bound = log2_of_largest(
                        slabs[0][needed_by_layer[layer - 1].nodes] if layer - 1 in needed_by_layer else slabs[0]
                    )
                shift = shift_before_layer(log2_bound, log2_growth, precision)
                if isinstance(kernel, CompiledKernel):
                    kernel(bits or slabs[0], slabs[1], 2.0**-shift, needed_by_layer.get(layer))
                else:
                    kernel(slabs[0], slabs[1], 2.0**-shift)
                slabs.reverse()
                bits = None
                exponent += shift
                log2_bound = log2_bound + log2_growth - shift
            if layer in layers:
                if dtype == torch.float16 and every_row_counts and not is_precise(slabs[0]):
                    raise Float16RangeError
                is_lasting = layer == max(layers) and slab_columns.stop == columns.stop and shape[1] == padded(width)
                yield Slab(layer, slab_columns, exponent, slabs[0][:, :used_columns], operator, is_lasting)


def narrowing_on_oom(work: Callable[[int], None], width: int) -> int:
    """Call `work(width)` with ever narrower slabs until they fit on the GPU, and return the width that worked."""

    def attempt(width: int) -> int:
        work(width)
        return width

    return halving_on_oom(attempt, width, NARROWEST_SLAB)


def is_precise(slab: Tensor) -> bool:
    """Return whether every row's largest magnitude is finite and clear of the subnormal range."""
    chunks = slab.split(1 << (20 if slab.is_cuda else 15))
    ranges = torch.stack([torch.stack(each.abs().amax(dim=1).aminmax()) for each in chunks]).tolist()
    return all(least >= 2 * torch.finfo(slab.dtype).tiny and math.isfinite(most) for least, most in ranges)


def log2_of_largest(slab: Tensor) -> float:
    """Return log2 of the slab's largest magnitude, raising an error if any value has overflowed."""
    low, high = torch.stack(torch.aminmax(slab)).tolist()
    largest = max(-low, high)
    if not math.isfinite(largest):
        raise Float16RangeError if slab.dtype == torch.float16 else overflow_error()
    return math.log2(largest) if largest else -math.inf

"""Calling the compiled CPU kernel for each shard, with the rows shared among threads.

The kernel works on a slab, which is a few columns of all nodes.
"""

from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphops.graph import Shard
from graphops.partition.blocks import EdgeBlock
from graphops.propagate.kernels.llvm import Variant, compile_layer
from graphops.propagate.operator import Operator, SomeRows

_MIN_THREADED_EDGES = 1 << 17  # a shard with fewer edges is not worth starting threads for; a judgement
_ROW_COST_IN_EDGES = 8  # reading and writing a row costs about as much as this many cached edges; a judgement


class Bits(NamedTuple):
    """A slab whose values are all ±magnitude, packed at one bit each so that much more of it fits in the CPU cache."""

    packed: Tensor  # uint8
    magnitude: float


class CompiledKernel:
    """Applies a layer of sums on the CPU, with the kernel that `llvm.compile_layer` generates."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def __call__(self, source: Tensor | Bits, target: Tensor, scale: float, only: SomeRows | None = None) -> None:
        """Write scale · operator(source) to `target`: every row, or just the rows in `only`."""
        values = source.packed if isinstance(source, Bits) else source
        # The kernel checks no bounds, and needs its output to start on a 64-byte cache line.
        assert values.is_contiguous() and target.is_contiguous() and target.data_ptr() % 64 == 0
        assert values.shape == (len(self._operator.own), target.shape[1] / (8 if isinstance(source, Bits) else 1))
        assert len(values) == len(target)
        for shard in [only.edges] if only else self._operator.adjacency:
            self._apply(shard, only.nodes if only else None, source, target, scale)

    def add_block(self, block: EdgeBlock, source: Tensor, sums: Tensor, scale: float, *, is_own: bool) -> None:
        """Accumulate one block of edges into the float32 `sums` of a range of nodes.

        The operator must hold that range's coefficients. Blocks from the range to itself (`is_own`) must come first,
        since they initialise the sums with the self term.
        """
        assert (
            source.is_contiguous() and sums.is_contiguous() and sums.shape == (len(self._operator.own), source.shape[1])
        )
        self._apply(block.edges, block.rows, source, sums, scale, block="own" if is_own else "other")

    def _apply(
        self,
        shard: Shard,
        nodes: np.ndarray | None,
        source: Tensor | Bits,
        target: Tensor,
        scale: float,
        *,
        block: Literal["own", "other"] | None = None,
    ) -> None:
        indptr = np.ascontiguousarray(shard.indptr, np.int32 if block else np.int64)
        indices = np.ascontiguousarray(shard.indices, np.int32)
        weights = None if shard.weights is None else np.ascontiguousarray(shard.weights, np.float32)
        values, magnitude = source if isinstance(source, Bits) else (source, 0.0)
        layer = compile_layer(
            Variant(
                width=target.shape[1],
                half=(values if block else target).dtype == torch.float16,
                weighted=weights is not None,
                signs=isinstance(source, Bits),
                listed=nodes is not None,
                block=block,
            )
        )

        def apply_rows(bounds: tuple[int, int]) -> None:
            first, stop = bounds
            layer(
                values.data_ptr(),
                target.data_ptr(),
                indptr[first:].ctypes.data,
                indices.ctypes.data,
                None if weights is None else weights.ctypes.data,
                self._operator.own.ctypes.data,
                self._operator.factor.ctypes.data,
                None if nodes is None else nodes[first:].ctypes.data,
                shard.start + first,
                stop - first,
                len(indices) - 1,
                scale,
                magnitude,
            )

        threads = torch.get_num_threads() if len(indices) > _MIN_THREADED_EDGES else 1
        ranges = _even_ranges(indptr, threads)
        if len(ranges) > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(apply_rows, ranges))
        elif ranges:
            apply_rows(ranges[0])


def _even_ranges(indptr: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Split the rows into at most `count` non-empty ranges with about equal work."""

    def work_before(row: int) -> int:
        return int(indptr[row]) + _ROW_COST_IN_EDGES * row

    rows = len(indptr) - 1
    cuts = {bisect_left(range(rows), work_before(rows) * part / count, key=work_before) for part in range(count)}
    return list(pairwise(sorted({*cuts, rows})))

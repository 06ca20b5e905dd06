"""Running the compiled kernel over shards and threads."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from graphops.embedding.kernels.llvm import compile_layer
from graphops.embedding.operator import Operator
from graphops.graph import Shard

_THREADED_EDGES = 1 << 17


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

"""Embedding a graph that fits in memory, with the kernels that the sharded job uses."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from graphops.embedding import mixing
from graphops.embedding.aggregators import Operator, operator_for
from graphops.embedding.kernels import to_tensor
from graphops.embedding.propagate import propagate
from graphops.embedding.readout import true_values
from graphops.embedding.theory import Resolved
from graphops.graph import Shard, Table2D, blocks

Layers = dict[int, tuple[np.ndarray, int]]  # rows and their power of two


def compute_layers(
    resolved: Resolved,
    source: Table2D,
    shard: Shard,
    wanted: Collection[int],
    device: torch.device,
    weights: Sequence[mixing.LayerWeights],
) -> Layers:
    candidate = resolved.candidate
    if not candidate.mixes_columns:
        return _propagate_all(source, operator_for(resolved, [shard], shard.size), wanted, device, candidate.precision)
    rows = source[slice(0, shard.size), slice(None)].copy()  # the readout overwrites it
    layers = {0: (rows, 0)} if 0 in wanted else {}
    for layer in range(1, max(wanted) + 1):
        rows = _mixing_layer(resolved, weights[layer - 1].to(device), shard, rows, device)
        if layer in wanted:
            layers[layer] = rows, 0
    return layers


def _mixing_layer(
    resolved: Resolved, weights: mixing.LayerWeights, shard: Shard, rows: np.ndarray, device: torch.device
) -> np.ndarray:
    candidate, previous = resolved.candidate, to_tensor(rows, device)
    if candidate.has_attention:
        projected = mixing.project(weights, previous) if mixing.needs_projection(candidate) else previous
        logits = mixing.partial_logits(candidate, weights, projected, slice(None), shard)
        weighted, own = mixing.attend(resolved, shard, logits)
        operator = mixing.attention_operator([weighted], own)
    else:
        operator = mixing.mixing_operator(resolved, [shard], shard.size)
    aggregated = true_values(*_propagate_all(rows, operator, [1], device, "float32")[1])
    return mixing.finish_rows(candidate, weights, to_tensor(aggregated, device), previous)


def _propagate_all(
    source: Table2D, operator: Operator, wanted: Collection[int], device: torch.device, precision: str
) -> Layers:
    nodes, width = source.shape
    values = {layer: np.empty((nodes, width), np.float32) for layer in wanted}
    exponents = {layer: np.zeros(width, np.int32) for layer in wanted}
    for slab in propagate(source, operator, slice(0, width), wanted, width=width, device=device, precision=precision):
        exponents[slab.layer][slab.columns] = slab.exponent
        for rows in blocks(0, nodes):
            values[slab.layer][rows, slab.columns] = slab[rows]
    for layer, of_columns in exponents.items():
        if of_columns.min() < of_columns.max():
            np.ldexp(values[layer], of_columns - of_columns.max(), out=values[layer])
    return {layer: (values[layer], int(exponents[layer].max())) for layer in wanted}

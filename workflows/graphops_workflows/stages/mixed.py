"""Layers that mix columns, as passes by columns and by rows over the same tiles."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphops.embedding import mixing
from graphops.embedding.kernels import require_device, to_tensor
from graphops.embedding.propagate import narrowing_on_oom, propagate
from graphops.graph import ROW_BLOCK, blocks
from graphops.io.location import Location
from graphops.io.matrix import Matrix, add_rows
from graphops.io.store import Bundle, BundleRef, BundleWriter, Plan, refs, stage_folder, units_for
from graphops.nn.model import layer_weights
from graphops.partition.stored import StoredGraph, add_shard
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.slabs import ALL_ROWS, Source, column_pass, column_ranges
from graphops_workflows.stages.train import load_parameters

_BLOCK_VALUES = 1 << 23


def mixed_layer(context: Context, source: Source, layer: int, checkpoint: BundleRef | None) -> Plan[Source]:
    """From the previous layer, whole and stored, to this one."""
    candidate, attention = source.resolved.candidate, None
    folder = stage_folder(context.scratch, "layer", source.key, layer)
    if candidate.has_attention:
        projected = source
        if mixing.needs_projection(candidate):
            projected = yield from _row_pass(context, folder, "projected", source, None, layer, checkpoint)
        attention = yield from _attention(context, folder, projected, layer, checkpoint)
    tiles = yield from column_pass(context, source, [1], [ALL_ROWS], attention=attention)
    return (yield from _row_pass(context, folder, "rows", source, tiles[1].matrix(ALL_ROWS), layer, checkpoint))


def _weights(source: Source, layer: int, checkpoint: BundleRef | None) -> mixing.LayerWeights:
    return (
        layer_weights(load_parameters(checkpoint), layer)
        if checkpoint
        else mixing.initial_weights(source.resolved, layer)
    )


def _row_pass(
    context: Context,
    folder: Location,
    name: str,
    source: Source,
    aggregated: Matrix | None,
    layer: int,
    checkpoint: BundleRef | None,
) -> Plan[Source]:
    graph, shared = source.graph, (source, aggregated, layer, checkpoint, context.job.resources.device)
    receipts = yield units_for(
        folder, name, _map_rows, ((shard, *shared) for shard in range(graph.shards)), on_actor=True
    )
    matrix = Matrix("rows", (graph.nodes, source.resolved.width(layer)), refs(receipts), graph.starts)
    return source.stored(f"{folder.name}/{name}", matrix)


def _map_rows(
    writer: BundleWriter,
    shard: int,
    source: Source,
    aggregated: Matrix | None,
    layer: int,
    checkpoint: BundleRef | None,
    device_name: str,
) -> dict[str, Any]:
    """The MLP over `aggregated`; without that, GATv2's projection of the source."""
    device, (first, stop) = require_device(device_name), source.graph.starts[shard : shard + 2]
    weights, sums = _weights(source, layer, checkpoint).to(device), aggregated.open() if aggregated else None
    previous = source.open() if sums is None or weights.root is not None else None
    for rows in blocks(first, stop, min(ROW_BLOCK, _BLOCK_VALUES // source.width)):
        own = None if previous is None else to_tensor(previous[rows, slice(None)], device)
        if sums is not None:
            values = mixing.finish_rows(
                source.resolved.candidate, weights, to_tensor(sums[rows, slice(None)], device), own
            )
        else:
            assert own is not None
            values = mixing.project(weights, own).cpu().numpy()
        add_rows(writer, "rows", rows.start - first, values)
    return {}


def _attention(
    context: Context, folder: Location, source: Source, layer: int, checkpoint: BundleRef | None
) -> Plan[StoredGraph]:
    """The graph with this layer's attention as its weights."""
    ranges, width = column_ranges(context, folder, source)
    shared = (source, layer, checkpoint, width, context.job.resources.device)
    logits = yield units_for(folder, "logits", _add_logits, ((columns, *shared) for columns in ranges), on_actor=True)
    tasks = ((shard, source, refs(logits)) for shard in range(source.graph.shards))
    weighted = yield units_for(folder, "softmax", _softmax, tasks, on_actor=True)
    return replace(source.graph, key=f"{folder.name}/softmax", edge_refs=refs(weighted))


def _add_logits(
    writer: BundleWriter,
    columns: slice,
    source: Source,
    layer: int,
    checkpoint: BundleRef | None,
    width: int,
    device_name: str,
) -> dict[str, Any]:
    device, start = require_device(device_name), source.open()
    candidate, weights = source.resolved.candidate, _weights(source, layer, checkpoint).to(device)

    def write(width: int) -> None:
        writer.discard()
        for slab in propagate(start, None, columns, [0], width=width, device=device):
            for number, shard in enumerate(source.graph.adjacency()):
                logits = mixing.partial_logits(candidate, weights, slab.values, slab.columns, shard)
                writer.add(f"{number}/{slab.columns.start}", logits)

    return {"width": narrowing_on_oom(write, width)}


def _softmax(writer: BundleWriter, number: int, source: Source, parts: tuple[BundleRef, ...]) -> dict[str, Any]:
    shard = source.graph.adjacency()[number]
    logits = np.zeros(len(shard.indices) + shard.size)
    for bundle in map(Bundle, parts):
        for name in (name for name in bundle.index if name.startswith(f"{number}/")):
            logits += bundle.array(name)
    weighted, own = mixing.attend(source.resolved, shard, logits)
    writer.add("own", own)
    add_shard(writer, weighted)
    return {}

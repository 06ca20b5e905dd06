"""A pass by columns: each unit takes some columns through the layers, shard by shard, and writes tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from graphops.embedding.aggregators import Operator
from graphops.embedding.features import InputMatrix
from graphops.embedding.kernels import require_device
from graphops.embedding.mixing import attention_operator, mixing_operator
from graphops.embedding.propagate import narrowing_on_oom, propagate
from graphops.embedding.theory import Resolved
from graphops.graph import Table2D, blocks
from graphops.io.location import Location
from graphops.io.matrix import Matrix, add_tile
from graphops.io.store import Bundle, BundleRef, BundleWriter, Plan, fixed_layout, refs, stage_folder, units_for
from graphops.partition.stored import StoredGraph
from graphops_workflows.sizing import slab_width, unit_columns
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.sample import Samples

ALL_ROWS = "all"


@dataclass(frozen=True)
class Source:
    """Where a pass starts: a stored matrix, or else the candidate's layer 0."""

    key: str
    resolved: Resolved
    graph: StoredGraph
    matrix: Matrix | None = None

    @property
    def width(self) -> int:
        return self.matrix.shape[1] if self.matrix else self.resolved.input_width

    def open(self) -> Table2D:
        if self.matrix:
            return self.matrix.open()
        return InputMatrix(self.resolved, self.graph.inputs(with_features=self.resolved.candidate.uses_features))

    def stored(self, key: str, matrix: Matrix) -> "Source":
        return replace(self, key=key, matrix=matrix)


@dataclass(frozen=True)
class Tiles:
    """What a pass wrote for one layer."""

    key: str
    layer: int
    width: int
    refs: tuple[BundleRef, ...]
    sizes: dict[str, int]

    def matrix(self, group: str) -> Matrix:
        return Matrix(f"{self.layer}/{group}", (self.sizes[group], self.width), self.refs)


def column_ranges(context: Context, folder: Location, source: Source) -> tuple[list[slice], int]:
    """Each unit's columns, and the slab width. A resumed unit cuts its columns to fit today's memory."""
    nodes, precision = source.graph.nodes, source.resolved.candidate.precision
    width = slab_width(nodes, source.width, precision, context.job.resources, context.actors)
    size = fixed_layout(folder, {"columns": unit_columns(nodes, source.width, width, context.actors)})["columns"]
    return list(blocks(0, source.width, size)), width


def column_pass(
    context: Context,
    source: Source,
    layers: Sequence[int],
    groups: Sequence[str],
    samples: Samples | None = None,
    attention: StoredGraph | None = None,
) -> Plan[dict[int, Tiles]]:
    """Writes the rows of `groups` at each of `layers`. `attention` is a view whose weights replace the aggregator's."""
    sample_key = samples.key if samples and set(groups) != {ALL_ROWS} else None
    folder = stage_folder(context.scratch, "embed", source.key, layers, groups, sample_key, attention and attention.key)
    ranges, width = column_ranges(context, folder, source)
    shared = (source, tuple(layers), tuple(groups), samples, attention, width, context.job.resources.device)
    receipts = yield units_for(
        folder, "slab", _embed_columns, ((columns, *shared) for columns in ranges), on_actor=True
    )
    sizes = {group: samples.sizes[group] if samples and group != ALL_ROWS else source.graph.nodes for group in groups}
    return {layer: Tiles(folder.name, layer, source.width, refs(receipts), sizes) for layer in layers}


def _operator(source: Source, layers: Sequence[int], attention: StoredGraph | None) -> Operator | None:
    if not max(layers):
        return None
    if attention is None:
        return mixing_operator(source.resolved, source.graph.adjacency(), source.graph.nodes)
    own = np.concatenate([Bundle(ref).array("own") for ref in attention.edge_refs])
    return attention_operator(attention.adjacency(), own)


def _embed_columns(
    writer: BundleWriter,
    columns: slice,
    source: Source,
    layers: tuple[int, ...],
    groups: tuple[str, ...],
    samples: Samples | None,
    attention: StoredGraph | None,
    width: int,
    device_name: str,
) -> dict[str, Any]:
    device: torch.device = require_device(device_name)
    start, operator, precision = (
        source.open(),
        _operator(source, layers, attention),
        source.resolved.candidate.precision,
    )
    sampled = {group: samples.array(group, "rows") for group in groups if samples and group != ALL_ROWS}

    def write(width: int) -> None:
        writer.discard()
        for slab in propagate(start, operator, columns, layers, width=width, device=device, precision=precision):
            for group in groups:
                rows = sampled.get(group)
                for block in blocks(0, start.shape[0] if rows is None else len(rows)):
                    values = slab[block if rows is None else rows[block]]
                    add_tile(writer, f"{slab.layer}/{group}", block.start, slab.columns.start, values, slab.exponent)

    return {"width": narrowing_on_oom(write, width)}

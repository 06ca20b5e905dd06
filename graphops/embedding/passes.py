"""Passes over a matrix of nodes × columns: by columns through layers, and by rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np

from graphops.embedding.inputs import Input, Stored
from graphops.embedding.operator import Operator
from graphops.embedding.slabs import slab_memory, slab_width, unit_columns
from graphops.graph import ROW_BLOCK, Rows, blocks
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context, Samples
from graphops.store.bundle import BundleRef, BundleWriter
from graphops.store.location import IN_MEMORY, Location
from graphops.store.matrix import Matrix, Scaled, add_rows, add_tile
from graphops.store.units import PROCESS_BYTES, Plan, Unit, refs, run_units
from graphops.store.workspace import fixed_layout

_BLOCK_VALUES = 1 << 23
_SMALL_GRAPH_NODES = 1 << 16  # past this, picking a group out of all rows reads too much
LEAST_HELD_BYTES = 256 << 20  # a smaller result is written in a moment, and can then be resumed

RowReader = Callable[[Rows], Scaled]


@dataclass(frozen=True)
class Trained:
    checkpoint: BundleRef
    losses: tuple[float, ...]  # the mean up to each checkpoint
    depth: int
    is_supervised: bool


@dataclass(frozen=True)
class Tiles:
    """Some groups of rows of one layer."""

    key: str
    layer: int
    width: int = field(repr=False)
    refs: tuple[BundleRef, ...] = field(repr=False)
    groups: tuple[str, ...] = field(repr=False)  # that are stored; any other is picked out of all rows
    samples: Samples = field(repr=False)
    edges: int = field(repr=False)  # of the graph that it was made on
    start: Input = field(repr=False)
    has_mlp: bool = field(default=False, repr=False)
    uses_columns: bool = field(default=False, repr=False)  # the user's features, or vectors made elsewhere
    trained: Trained | None = field(default=None, repr=False)
    depth: int = field(default=0, repr=False)  # `layer` counts from the pass's start, and this from the input

    def matrix(self, group: str) -> Matrix:
        return Matrix(f"{self.layer}/{group}", (self.samples.size(group), self.width), self.refs)

    def open(self, group: str) -> RowReader:
        if group in self.groups:
            return self.matrix(group).open().scaled
        whole, nodes = self.matrix(ALL_ROWS).open(), self.samples.rows(group)
        return lambda rows: whole.scaled(nodes[rows])


def block_rows(width: int) -> int:
    return max(1, min(ROW_BLOCK, _BLOCK_VALUES // width))


def column_units(
    context: Context, folder: Location, name: str, work: Callable[..., None], *, columns: int, precision: str, rows: int
) -> list[Unit[None]]:
    """Units of `work(writer, columns, width)` that write `rows` rows. Slabs fit today's memory, also on resuming."""
    nodes, workspace = context.graph.nodes, context.workspace
    width = slab_width(nodes, columns, precision, workspace)
    size = fixed_layout(folder, {"columns": unit_columns(nodes, columns, width, workspace.actors)})["columns"]
    return [
        Unit(
            folder / f"{name}-{i}.json",
            partial(work, columns=some, width=width),
            on_actor=True,
            memory=slab_memory(nodes, width, precision, workspace.device),
            disk=4 * rows * (some.stop - some.start),
            covers=f"columns {some.start} to {some.stop}",
        )
        for i, some in enumerate(blocks(0, columns, size))
    ]


def column_pass(
    context: Context,
    start: Input,
    layers: Sequence[int],
    groups: Sequence[str],
    *,
    operator: Callable[[], Operator] | None = None,
    operator_key: object = None,
    precision: str = "float32",
    may_hold: bool = False,
) -> Plan[dict[int, Tiles]]:
    """Takes slabs of `start` through the layers, shard by shard, and writes the rows of `groups` at each."""
    samples = None if set(groups) == {ALL_ROWS} else context.samples
    sampled_rows = sum(context.samples.size(group) for group in groups if group != ALL_ROWS)
    if context.graph.shards == 1 and context.graph.nodes <= min(sampled_rows, _SMALL_GRAPH_NODES):
        groups = [ALL_ROWS]  # the samples overlap, and would hold each row several times
    folder = context.workspace.folder("embed", context.graph, start, operator_key, precision, layers, groups, samples)
    work = partial(_embed_columns, context, start, operator if max(layers) else None, layers, groups, precision)
    rows = len(layers) * sum(map(context.samples.size, groups))
    is_held = may_hold and LEAST_HELD_BYTES <= 4 * rows * start.width <= context.workspace.memory // 2
    place = IN_MEMORY / folder.name if is_held else folder
    units = column_units(context, place, "slab", work, columns=start.width, precision=precision, rows=rows)
    if is_held:
        units = [replace(unit, held=unit.disk, disk=0) for unit in units]
    written = refs((yield from run_units(units if groups else [])))
    edges = context.graph.edges.count
    return {
        layer: Tiles(folder.name, layer, start.width, written, tuple(groups), context.samples, edges, start)
        for layer in layers
    }


def _embed_columns(
    context: Context,
    start: Input,
    make_operator: Callable[[], Operator] | None,
    layers: Sequence[int],
    groups: Sequence[str],
    precision: str,
    writer: BundleWriter,
    *,
    columns: slice,
    width: int,
) -> None:
    from graphops.embedding.devices import require_device
    from graphops.embedding.propagate import TooLittleRange, narrowing_on_oom, propagate

    device = require_device(context.workspace.device)
    source = start.open(context.graph, context.workspace.seed)
    operator = make_operator() if make_operator else None
    sampled = {group: context.samples.rows(group) for group in groups if group != ALL_ROWS}
    read = None if ALL_ROWS in groups else np.concatenate(list(sampled.values()))
    by_shard = [block for shard in pairwise(context.graph.starts) for block in blocks(*shard)]  # as they are read

    def write(width: int, precision: str) -> None:
        writer.discard()
        slabs = propagate(source, operator, columns, layers, width=width, device=device, precision=precision, read=read)
        for slab in slabs:
            for group in groups:
                for block in blocks(0, len(sampled[group])) if group in sampled else by_shard:
                    values = slab[sampled[group][block] if group in sampled else block]
                    add_tile(writer, f"{slab.layer}/{group}", block.start, slab.columns.start, values, slab.exponent)

    try:
        narrowing_on_oom(partial(write, precision=precision), width)
    except TooLittleRange:
        narrowing_on_oom(partial(write, precision="float32"), max(width // 2, 1))


def row_pass(
    context: Context,
    folder: Location,
    open_rows: Callable[[], Callable[[slice], np.ndarray]],
    *,
    width: int,
    read_width: int,
    held_bytes: int = 0,
) -> Plan[Stored]:
    """Stores all rows, shard by shard. `open_rows` gives a function that makes them from `read_width` columns."""
    graph, step = context.graph, block_rows(max(width, read_width))
    shards = [graph.rows_of(shard) for shard in range(graph.shards)]
    receipts = yield from run_units(
        Unit(
            folder / f"rows-{i}.json",
            partial(_store_rows, open_rows=open_rows, rows=rows, step=step),
            on_actor=True,
            memory=PROCESS_BYTES + held_bytes + 8 * min(step, graph.nodes) * (width + read_width),
            advice="lower `dim` or `hidden`",
            disk=4 * width * (rows.stop - rows.start),
            covers=f"rows {rows.start} to {rows.stop}",
        )
        for i, rows in enumerate(shards)
    )
    return Stored(folder.name, Matrix("rows", (graph.nodes, width), refs(receipts), graph.starts))


def _store_rows(
    writer: BundleWriter, open_rows: Callable[[], Callable[[slice], np.ndarray]], rows: slice, step: int
) -> None:
    make = open_rows()
    for block in blocks(rows.start, rows.stop, step):
        add_rows(writer, "rows", block.start - rows.start, make(block))

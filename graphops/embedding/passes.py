"""The two ways to compute a matrix of nodes × columns: by slabs of columns through layers, and by shards of rows.

Aggregation over neighbours treats each column alone, so a `ColumnPass` takes a *slab* (a few columns of all nodes)
through all layers. Steps that mix columns need whole rows, so a `RowPass` computes one shard (a range of nodes) at a
time. Both are split into *units* of work, each of which writes one file, its *bundle*. A *group* is a named sample of
nodes, or `ALL_ROWS`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from graphops.embedding.source import Input, Stored
from graphops.graph import ROW_BLOCK, blocks
from graphops.io.location import Location
from graphops.matrix.arrays import Array
from graphops.matrix.tiled import Corner, Matrix, RowReader, add_tiles, row_tiles
from graphops.propagate.operator import Operator
from graphops.propagate.slabs import slab_memory, slab_width, unit_columns, value_bytes
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_units
from graphops.runtime.workspace import fixed_layout
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context, Samples

_BLOCK_VALUES = 1 << 23  # the most values in a block of rows: 32 MiB of float32; a judgement

Groups = Mapping[int, Sequence[str]]  # for each layer, the groups of rows to write


@dataclass(frozen=True)
class TrainedLayers:
    """The outcome of training a propagation's MLPs."""

    checkpoint: BundleRef
    losses: tuple[float, ...]  # the mean training loss between each checkpoint and the one before
    depth: int
    is_supervised: bool


@dataclass(frozen=True)
class Tiles:
    """A handle to the stored rows of one layer. Its `repr` identifies the values, however they were computed."""

    key: str
    layer: int
    width: int = field(repr=False)
    refs: tuple[BundleRef, ...] = field(repr=False)
    groups: tuple[str, ...] = field(repr=False)  # the stored groups; any other is picked out of all rows
    samples: Samples = field(repr=False)
    edges: int = field(repr=False)  # the number of edges in the graph that it was computed on
    start: Input = field(repr=False)  # the input of its propagation, which is layer 0
    has_mlp: bool = field(default=False, repr=False)
    is_of_group: bool = field(default=False, repr=False)  # whether it used only one group of edge types
    uses_columns: bool = field(default=False, repr=False)  # whether its input has node features or user vectors
    trained: TrainedLayers | None = field(default=None, repr=False)

    @property
    def is_whole(self) -> bool:
        """Whether the rows of all nodes are stored."""
        return ALL_ROWS in self.groups

    def has(self, groups: Iterable[str]) -> bool:
        return self.is_whole or set(groups) <= set(self.groups)

    def matrix(self, group: str) -> Matrix:
        return Matrix(f"{self.layer}/{group}", (self.samples.size(group), self.width), self.refs)

    def open_on(self, device: str, group: str) -> RowReader:
        if group in self.groups:
            return self.matrix(group).open(device=device).scaled
        whole = self.matrix(ALL_ROWS).open(device=device)
        nodes = self.samples.rows(group)
        return lambda rows: whole.scaled(nodes[rows])


def block_rows(width: int) -> int:
    """Return how many rows of this width to process at a time."""
    return max(1, min(ROW_BLOCK, _BLOCK_VALUES // width))


def column_units(
    context: Context, folder: Location, name: str, work: Callable[..., None], *, columns: int, precision: str, rows: int
) -> list[Unit[None]]:
    """Return units that each call `work(writer, columns, width)` on a range of columns, and write `rows` rows.

    A resumed run keeps each unit's range of columns, but chooses the slabs' width from its own memory budget.
    """
    nodes = context.graph.nodes
    workspace = context.workspace
    width = slab_width(nodes, columns, precision, workspace)
    size = fixed_layout(folder, {"columns": unit_columns(nodes, columns, width, workspace.devices)})["columns"]
    return [
        Unit(
            folder / f"{name}-{i}.json",
            partial(work, columns=unit_range, width=width),
            on_actor=True,
            holds=slab_memory(nodes, width, precision, workspace.device),
            disk=value_bytes(precision) * rows * (unit_range.stop - unit_range.start),
            covers=f"columns {unit_range.start} to {unit_range.stop}",
        )
        for i, unit_range in enumerate(blocks(0, columns, size))
    ]


@dataclass(frozen=True)
class ColumnPass:
    """A propagation of `start` through further layers, slab by slab, that stores the requested `groups` of rows.

    `start` is layer number `first`. With `every_row_counts`, a float16 slab is redone in float32 if any rows have lost
    their precision.
    """

    context: Context
    start: Input
    groups: Groups
    operator: Callable[[], Operator] | None = None
    precision: str = "float32"
    first: int = 0
    every_row_counts: bool = True

    @property
    def rows(self) -> int:
        return sum(self.context.samples.size(group) for groups in self.groups.values() for group in groups)

    @property
    def size(self) -> int:
        """The number of bytes that it writes."""
        return value_bytes(self.precision) * self.rows * self.start.width

    def units(self, folder: Location) -> list[Unit[None]]:
        sizes = {"columns": self.start.width, "rows": self.rows}
        return column_units(self.context, folder, "slab", self._run, precision=self.precision, **sizes)

    def whole(self, key: str, parts: tuple[BundleRef, ...]) -> Stored:
        """Return all rows of the last layer as an input, given the bundles that the pass wrote."""
        shape = self.context.graph.nodes, self.start.width
        return Stored(key, Matrix(f"{max(self.groups)}/{ALL_ROWS}", shape, parts))

    def _run(self, writer: BundleWriter, *, columns: slice, width: int) -> None:
        from graphops.matrix.devices import require_device
        from graphops.propagate.layers import Float16RangeError, narrowing_on_oom, propagate

        context = self.context
        relative_depths = [layer - self.first for layer in self.groups]
        source = self.start.open(context.graph, context.workspace.seed)
        operator = self.operator() if self.operator and max(relative_depths) else None
        group_names = {group for groups in self.groups.values() for group in groups}
        sampled = {group: context.samples.rows(group) for group in group_names - {ALL_ROWS}}
        # A result that stays on a GPU is stored as one tile for all nodes. Any other is cut at the shards' borders.
        tile_rows = (
            context.graph.nodes + ROW_BLOCK if writer.is_in_memory and context.workspace.device != "cpu" else ROW_BLOCK
        )
        borders = (0, context.graph.nodes) if tile_rows > ROW_BLOCK else context.graph.starts
        all_row_blocks = [block for shard in pairwise(borders) for block in blocks(*shard, tile_rows)]
        propagate_slabs = partial(
            propagate,
            device=require_device(context.workspace.device),
            read=None if ALL_ROWS in group_names else np.concatenate(list(sampled.values())),
            every_row_counts=self.every_row_counts,
        )

        def tiles(width: int, precision: str) -> Iterator[tuple[Corner, Array]]:
            for slab in propagate_slabs(source, operator, columns, relative_depths, width=width, precision=precision):
                layer = self.first + slab.layer
                for group in self.groups[layer]:
                    for block in blocks(0, len(sampled[group]), tile_rows) if group in sampled else all_row_blocks:
                        corner = Corner(
                            f"{layer}/{group}", block.start, slab.columns.start, slab.exponent, slab.is_lasting
                        )
                        yield corner, slab[sampled[group][block] if group in sampled else block]

        def write(width: int, precision: str) -> None:
            writer.discard()
            add_tiles(writer, tiles(width, precision))

        try:
            narrowing_on_oom(partial(write, precision=self.precision), width)
        except Float16RangeError:
            narrowing_on_oom(partial(write, precision="float32"), max(width // 2, 1))


@dataclass(frozen=True)
class RowPass:
    """A computation of all rows of a matrix, with one unit for each shard.

    `open_rows` returns a function that computes a range of rows, reading `read_width` columns for each.
    """

    context: Context
    open_rows: Callable[[], Callable[[slice], Array]]
    width: int
    read_width: int
    held_bytes: int = 0  # the memory that a unit needs besides its blocks of rows
    precision: str = "float32"  # the type in which the rows are produced

    @property
    def size(self) -> int:
        """The number of bytes that it writes."""
        return value_bytes(self.precision) * self.context.graph.nodes * self.width

    def units(self, folder: Location) -> list[Unit[None]]:
        graph = self.context.graph
        step = block_rows(max(self.width, self.read_width))
        return [
            Unit(
                folder / f"rows-{shard}.json",
                partial(_store_rows, open_rows=self.open_rows, rows=rows, step=step),
                on_actor=True,
                holds=self.held_bytes + 8 * min(step, graph.nodes) * (self.width + self.read_width),
                advice="lower `dim` or `hidden`",
                disk=value_bytes(self.precision) * self.width * (rows.stop - rows.start),
                covers=f"rows {rows.start} to {rows.stop}",
            )
            for shard, rows in enumerate(map(graph.rows_of, range(graph.shards)))
        ]

    def whole(self, key: str, parts: tuple[BundleRef, ...]) -> Stored:
        """Return the matrix as an input, given the bundles that the pass wrote."""
        graph = self.context.graph
        return Stored(key, Matrix("rows", (graph.nodes, self.width), parts, graph.starts))

    def stored_in(self, folder: Location) -> Plan[Stored]:
        """Run the pass, writing to `folder`, and return the matrix as an input."""
        return self.whole(folder.name, refs((yield from run_units(self.units(folder)))))


def _store_rows(
    writer: BundleWriter, open_rows: Callable[[], Callable[[slice], Array]], rows: slice, step: int
) -> None:
    make = open_rows()
    starts_and_rows = ((block.start - rows.start, make(block)) for block in blocks(rows.start, rows.stop, step))
    add_tiles(writer, (tile for start, values in starts_and_rows for tile in row_tiles("rows", start, values)))

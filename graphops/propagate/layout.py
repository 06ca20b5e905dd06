"""A cost model that chooses how to distribute propagation: in slabs, or in blocks.

With slabs, one unit takes some columns of all nodes through every layer. With blocks, one unit computes one layer for
one range of nodes, and layers are passed on through files. The model picks the layout that fits an actor's memory and
moves the fewest bytes through the busiest actor. Its constants are judgements, except for sizes of data types.

A *slab* is a few columns of all nodes, a *unit* is one task, and an *actor* is a worker process that runs units.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from graphops.partition.blocks import Blocks, Ranges, add_blocks
from graphops.partition.stored import StoredGraph
from graphops.propagate.slabs import NARROWEST_SLAB, fitting_width, padded, slab_memory, value_bytes, widest_slab
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import PROCESS_BYTES, USUAL_HOLDINGS, Plan, done, format_bytes, refs, run_units, units_for
from graphops.runtime.workspace import Workspace

MAX_RANGES = 4096
LANES = 2  # slabs in progress at a time, so that one has work while the other waits for its last range
RANGE_OVERHEAD_BYTES = 100 << 20  # bytes allowed for the blocks of edges in use, and for what the allocator retains
_PRECISIONS = ("float16", "float32")
_WIDTHS = (8, 16, 32, 64, 128)
USUAL_COLUMNS = 256  # the embedding width that is assumed when choosing the number of ranges
_CACHE_LINE = 64
_FILE_COST = 3  # a byte from a file costs this many in memory: it is copied, checksummed and then used
# Where slabs fit, blocks must be this many times cheaper, since the model ignores the shortcuts that only slabs have.
_MIN_BLOCKS_ADVANTAGE = 2
_UNIT_COST = 1 << 29  # scheduling one unit takes about as long as moving this many bytes
_ASSUMED_GPU_BYTES = 12 << 30  # the memory assumed of a GPU, since the driver may have none to ask
_CUTTING_BYTES = 26  # the working memory for each edge while a shard is cut into blocks


@dataclass(frozen=True)
class Layout:
    """One way to distribute a propagation, with its estimated cost."""

    width: int  # the columns in a slab
    ranges: int  # the number of node ranges, or 0 for the layout in slabs
    moved: float  # the bytes that all actors move in one layer, counting those of files `_FILE_COST` times
    busy: int  # the number of actors that have work
    file_bytes: float = 0  # the bytes written and read in one layer

    @property
    def load(self) -> float:
        """The bytes that one busy actor moves in one layer."""
        return self.moved / self.busy


def layout_for(graph: StoredGraph, columns: int, precision: str, workspace: Workspace) -> Layout:
    """Choose the layout for a matrix. If neither fits, choose slabs, whose units report the memory they need."""
    slabs = in_slabs(graph, columns, precision, workspace)
    blocked = None
    if ranges := range_count(graph, workspace):
        blocked = _in_blocks(graph, ranges, columns, precision, workspace)
    is_better = blocked and (
        workspace.ranges
        or not slabs_fit(graph, slabs, precision, workspace)
        or _MIN_BLOCKS_ADVANTAGE * blocked.load < slabs.load
    )
    return blocked if blocked and is_better else slabs


def describe_layout(graph: StoredGraph, columns: int, precision: str, workspace: Workspace) -> str:
    """Return the chosen layout and the reason for it, as `graphops plan` prints them."""
    chosen = layout_for(graph, columns, precision, workspace)
    slabs = in_slabs(graph, columns, precision, workspace)
    if not chosen.ranges:
        size = graph.nodes * columns * value_bytes(precision)
        place = "resident" if size <= workspace.resident else "written to scratch"
        return (
            f"in slabs, {place}: {chosen.width} columns of all nodes fit an actor, and blocks would not halve its bytes"
        )
    if workspace.ranges:
        reason = "resources.ranges asks for them"
    elif slabs_fit(graph, slabs, precision, workspace):
        reason = f"slabs would keep only {slabs.busy} of {workspace.devices} actors busy"
    else:
        needed = PROCESS_BYTES + slab_memory(graph.nodes, slabs.width, precision)
        reason = f"for slabs an actor would need {format_bytes(needed)}"
    return (
        f"in blocks of {chosen.ranges} ranges and {chosen.width} columns, since {reason}. "
        f"A layer of {columns} columns reads and writes {format_bytes(chosen.file_bytes)}"
    )


def in_slabs(graph: StoredGraph, columns: int, precision: str, workspace: Workspace) -> Layout:
    """Return the layout in slabs. Each edge reads its index and at least a cache line of its source's row."""
    width = fitting_width(graph.nodes, columns, precision, workspace)
    slabs = -(-columns // width)
    row_bytes = width * value_bytes(precision)
    moved = slabs * (graph.edges.count * (max(row_bytes, _CACHE_LINE) + 4) + 2 * graph.nodes * row_bytes)
    return Layout(width, 0, moved, min(workspace.devices, slabs))


def slabs_fit(graph: StoredGraph, slabs: Layout, precision: str, workspace: Workspace) -> bool:
    """Return whether the slabs fit an actor's memory and, on a GPU, whether the narrowest slab fits there."""
    narrowest = slab_memory(graph.nodes, min(slabs.width, NARROWEST_SLAB), precision)
    on_host = slab_memory(graph.nodes, slabs.width, precision, workspace.device)
    return on_host <= workspace.room and (
        workspace.device == "cpu" or narrowest <= max(_ASSUMED_GPU_BYTES, workspace.memory)
    )


def range_memory(rows: int, width: int, precision: str) -> int:
    """Return the bytes for one range: its float32 sums, one range of sources, its coefficients and a hub's block."""
    return rows * (padded(width) * (4 + value_bytes(precision)) + 12)


def range_count(graph: StoredGraph, workspace: Workspace) -> int:
    """Return the number of node ranges with the lowest estimated cost, or 0 if no number fits in memory.

    One number serves every matrix of a graph. With fewer ranges a slab is read fewer times, but must be narrower.
    """
    if workspace.ranges:
        return len(_ranges(graph, workspace.ranges))
    actors = workspace.devices
    room = _range_budget(graph, workspace)
    needs = (range_memory(_node_count(graph), width, precision) for width in _WIDTHS for precision in _PRECISIONS)
    loads = {}
    # For each width and precision, try the fewest ranges that fit, rounded up to a multiple of the actors.
    for count in sorted({actors * math.ceil(need / max(room, 1) / actors + 1e-6) for need in needs}):
        layouts = [_in_blocks(graph, count, USUAL_COLUMNS, each, workspace) for each in _PRECISIONS]
        if count <= MAX_RANGES and all(layouts):
            loads[count] = sum(layout.load for layout in layouts if layout)
    return min(loads, key=loads.__getitem__, default=0)


def _in_blocks(graph: StoredGraph, ranges: int, columns: int, precision: str, workspace: Workspace) -> Layout | None:
    """Return the layout in blocks with the widest slab that fits, or None if none does and it was not demanded."""
    nodes = _node_count(graph)
    edges = graph.edges.count
    rows = _ranges(graph, ranges).size
    width = min(workspace.slab_width or widest_slab(workspace.device.partition(":")[0], precision), columns)
    while range_memory(rows, width, precision) > _range_budget(graph, workspace) and width > NARROWEST_SLAB:
        width = max(1 << (width - 1).bit_length() - 1, NARROWEST_SLAB)  # the next smaller power of two
    if range_memory(rows, width, precision) > _range_budget(graph, workspace) and not workspace.ranges:
        return None
    slabs = -(-columns // width)
    row_bytes = width * value_bytes(precision)
    listed = _total_block_rows(graph, ranges)
    rows_sent = 2 * edges if sends_used_rows(graph, ranges) else (ranges - 1) * nodes
    in_files = slabs * ((rows_sent + 2 * nodes) * row_bytes + 4 * edges + 8 * listed)
    in_memory = slabs * (edges * max(row_bytes, _CACHE_LINE) + 8 * width * listed + ranges * _UNIT_COST)
    return Layout(
        width, ranges, in_memory + _FILE_COST * in_files, min(workspace.devices, ranges * min(slabs, LANES)), in_files
    )


def sends_used_rows(graph: StoredGraph, ranges: int) -> bool:
    """Return whether it is cheaper to send each range only the rows that its edges use, instead of all rows.

    An edge uses at most one row, which is written once and read once, so this cost is bounded by the edges.
    """
    return 2 * graph.edges.count < (ranges - 1) * _node_count(graph)


def _total_block_rows(graph: StoredGraph, ranges: int) -> int:
    """Estimate the total rows of all blocks. A block between different ranges lists only the targets with edges."""
    nodes = _node_count(graph)
    # With random edges, a target has an edge from a given range with probability 1 − exp(−mean degree / ranges).
    return int(nodes * (1 - (ranges - 1) * math.expm1(-graph.edges.count / nodes / ranges)))


def _node_count(graph: StoredGraph) -> int:
    return graph.nodes - graph.starts[0]


def _range_budget(graph: StoredGraph, workspace: Workspace) -> int:
    """Return the bytes that are left for one range's rows, after the process's overhead and its edges."""
    return workspace.room - RANGE_OVERHEAD_BYTES - (graph.edge_task_holdings - USUAL_HOLDINGS)


def _ranges(graph: StoredGraph, count: int) -> Ranges:
    """Split the nodes into about `count` equal ranges, each small enough for 32-bit node numbers."""
    return Ranges(graph.starts[0], graph.nodes, min(-(-_node_count(graph) // count), 2**31 - 1))


def cut_if_needed(workspace: Workspace, graph: StoredGraph, matrices: Iterable[tuple[int, str]]) -> Plan[StoredGraph]:
    """Cut the graph into blocks if any of the `matrices`, given as (columns, precision), will need them.

    Call this before starting concurrent passes, each of which would otherwise cut the graph itself.
    """
    is_needed = any(layout_for(graph, columns, precision, workspace).ranges for columns, precision in matrices)
    return with_blocks(workspace, graph) if is_needed else done(graph)


def with_blocks(workspace: Workspace, graph: StoredGraph) -> Plan[StoredGraph]:
    """Return the graph with its edges also stored in blocks, by the ranges of their source and target."""
    if graph.edges.blocks:
        return graph
    ranges = _ranges(graph, range_count(graph, workspace))
    sends = sends_used_rows(graph, len(ranges))
    cut = yield from run_units(
        units_for(
            workspace.folder("blocks", graph, ranges),
            "range",
            (partial(_write_blocks, graph=graph, ranges=ranges, target=i, sends=sends) for i in range(len(ranges))),
            holds=_CUTTING_BYTES * (graph.edges.count // graph.shards + graph.size.max_degree),
            advice="set more resources.shards",
            disk=(4 * (1 + sends) * graph.edges.count + 8 * _total_block_rows(graph, len(ranges))) // len(ranges),
            expected=[0],
        )
    )
    blocks = Blocks(ranges, refs(cut), tuple(receipt.info for receipt in cut), sends)
    return replace(graph, edges=replace(graph.edges, blocks=blocks))


def _write_blocks(writer: BundleWriter, graph: StoredGraph, ranges: Ranges, target: int, sends: bool) -> list[int]:
    return add_blocks(writer, graph.adjacency().within(ranges.nodes(target)), ranges, target, sends_used_rows=sends)

"""Making the columns of a whole stored layer orthogonal, from their exact moments."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphops.embedding.aggregators import Aggregator
from graphops.embedding.inputs import Input, Stored
from graphops.embedding.passes import Tiles, block_rows, column_pass, row_pass
from graphops.embedding.products import product
from graphops.embedding.recipe import Propagation
from graphops.embedding.sharded_layer import graph_operator
from graphops.graph import blocks
from graphops.rows import true_values
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.store.bundle import Bundle, BundleRef, BundleWriter
from graphops.store.units import PROCESS_BYTES, Plan, Unit, refs, run_unit, run_units, units_for

# Of the mean variance. Rounds repeat the mixing, so rounding error in a weak direction must not gain much each time.
_FLOOR = 1e-4


def in_rounds(
    context: Context, start: Input, aggregator: Aggregator, *, rounds: int, layers: int, centred: bool
) -> Plan[Input]:
    """Subspace iteration. Mixing between rounds keeps the weak directions, which float32 would lose in one go."""
    operator = partial(graph_operator, Propagation(start, aggregator), context.graph)
    for _ in range(rounds):
        tiles = yield from column_pass(context, start, [layers], [ALL_ROWS], operator=operator, operator_key=aggregator)
        start = yield from _decorrelate(context, tiles[layers], centred=centred)
    return start


def _decorrelate(context: Context, tiles: Tiles, *, centred: bool) -> Plan[Stored]:
    """h ← (h − mean)·C^−½, with C the covariance, or the second moment unless `centred`."""
    graph, width, device = context.graph, tiles.width, context.workspace.device
    folder = context.workspace.folder("decorrelate", tiles, centred)
    memory = PROCESS_BYTES + 12 * min(block_rows(width), graph.nodes) * width + 40 * width**2
    measure = (
        partial(_add_moments, tiles=tiles, rows=graph.rows_of(shard), device=device) for shard in range(graph.shards)
    )
    moments = yield from run_units(units_for(folder, "moments", measure, on_actor=True, memory=memory))
    solve = partial(_solve, moments=refs(moments), nodes=graph.nodes, centred=centred)
    solved = yield from run_unit(Unit(folder / "matrix.json", solve, on_actor=True, memory=memory))
    return (
        yield from row_pass(
            context, folder, partial(_open_mixed, tiles, solved.ref, device), width=width, read_width=width
        )
    )


def _add_moments(writer: BundleWriter, tiles: Tiles, rows: slice, device: str) -> None:
    read = tiles.open(ALL_ROWS)
    sums, products = np.zeros(tiles.width), np.zeros((tiles.width, tiles.width))
    for block in blocks(rows.start, rows.stop, block_rows(tiles.width)):
        values = true_values(*read(block)).astype(np.float64)
        sums += values.sum(axis=0)
        products += product(values.T, values, device)
    writer.add("sums", sums)
    writer.add("products", products)


def _solve(writer: BundleWriter, moments: Sequence[BundleRef], nodes: int, centred: bool) -> None:
    def mean_of(name: str) -> np.ndarray:
        return sum((Bundle(ref).array(name) for ref in moments), np.zeros(1)) / nodes

    mean = mean_of("sums") * centred
    variances, axes = np.linalg.eigh(mean_of("products") - np.outer(mean, mean))
    variances = variances.clip(0) + max(_FLOOR * variances.mean(), 1e-30)
    writer.add("mean", mean.astype(np.float32))
    writer.add("matrix", ((axes / np.sqrt(variances)) @ axes.T).astype(np.float32))


def _open_mixed(tiles: Tiles, solved: BundleRef, device: str) -> Callable[[slice], np.ndarray]:
    read, fitted = tiles.open(ALL_ROWS), Bundle(solved).arrays()
    return lambda rows: product(true_values(*read(rows)) - fitted["mean"], fitted["matrix"], device)

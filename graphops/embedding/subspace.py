"""Subspace iteration over a whole graph: layers by columns, then whitening by rows, from exact moments."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphops.embedding.expression import Propagation
from graphops.embedding.operators import graph_operator
from graphops.embedding.passes import ColumnPass, RowPass, block_rows
from graphops.embedding.source import Input, Stored, SubspaceIteration
from graphops.graph import blocks
from graphops.matrix.halves import halved
from graphops.matrix.products import product
from graphops.matrix.residency import Residency
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Matrix
from graphops.matrix.whitening import inverse_root
from graphops.run.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.store.bundle import Bundle, BundleRef, BundleWriter
from graphops.store.location import Location

# Of the mean variance. Rounds repeat the mixing, so rounding error in a weak direction must not gain much each time.
_FLOOR = 1e-4


def iterate(context: Context, residency: Residency, iteration: SubspaceIteration) -> Plan[Input]:
    """At most two matrices are alive at a time."""
    h, precision = iteration.start, iteration.precision
    operator = partial(graph_operator, Propagation(h, iteration.aggregator), context.graph)
    for number in range(iteration.rounds):
        folder = context.workspace.folder("round", context.graph, iteration, number)
        layers = ColumnPass(context, h, {iteration.layers: [ALL_ROWS]}, operator, precision, every_row_counts=False)
        spread = layers.whole(folder.name, (yield from residency.write(folder, layers.size, layers.units))).matrix
        yield from residency.release([h.matrix.parts] if isinstance(h, Stored) else [])

        fitted = yield from _fit_whitening(context, context.workspace.folder("moments", folder.name), spread, iteration)
        open_rows = partial(_open_whitened, spread, fitted, context.workspace.device, precision)
        rows = RowPass(context, open_rows, h.width, h.width, precision=precision)
        folder = context.workspace.folder("whitened", folder.name)
        h = rows.whole(folder.name, (yield from residency.write(folder, rows.size, rows.units)))
        yield from residency.release([spread.parts])
    return h


def _fit_whitening(context: Context, folder: Location, h: Matrix, iteration: SubspaceIteration) -> Plan[BundleRef]:
    graph, width = context.graph, h.shape[1]
    holds = 12 * min(block_rows(width), graph.nodes) * width + 40 * width**2
    dtype = np.float64 if iteration.precision == "float32" else np.float32
    measure = partial(_add_moments, h=h, dtype=dtype, device=context.workspace.device)
    by_shard = (partial(measure, rows=graph.rows_of(shard)) for shard in range(graph.shards))
    moments = yield from run_units(units_for(folder, "shard", by_shard, on_actor=True, holds=holds))
    solve = partial(_solve, moments=refs(moments), nodes=graph.nodes, centred=iteration.centred)
    return (yield from run_unit(Unit(folder / "matrix.json", solve, on_actor=True, holds=holds))).ref


def _add_moments(writer: BundleWriter, h: Matrix, rows: slice, dtype: type[np.floating], device: str) -> None:
    reader, width = h.open(), h.shape[1]
    sums, products = np.zeros(width), np.zeros((width, width))
    for block in blocks(rows.start, rows.stop, block_rows(width)):
        values = true_values(*reader.scaled(block)).astype(dtype, copy=False)
        sums += values.sum(axis=0, dtype=np.float64)
        products += product(values.T, values, device)
    writer.add("sums", sums)
    writer.add("products", products)


def _solve(writer: BundleWriter, moments: Sequence[BundleRef], nodes: int, centred: bool) -> None:
    def mean_of(name: str) -> np.ndarray:
        return sum((Bundle(ref).array(name) for ref in moments), np.zeros(1)) / nodes

    mean = mean_of("sums") * centred
    writer.add("mean", mean.astype(np.float32))
    writer.add("matrix", inverse_root(mean_of("products") - np.outer(mean, mean), _FLOOR))


def _open_whitened(h: Matrix, fitted: BundleRef, device: str, precision: str) -> Callable[[slice], np.ndarray]:
    reader, arrays = h.open(), Bundle(fitted).arrays()

    def whitened(rows: slice) -> np.ndarray:
        values = product(true_values(*reader.scaled(rows)) - arrays["mean"], arrays["matrix"], device)
        return halved(values) if precision == "float16" else values

    return whitened

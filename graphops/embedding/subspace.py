"""Subspace iteration over a whole graph: propagation by columns, then whitening by rows with the exact covariance.

Repeated propagation turns all columns towards the graph's leading eigenvector. Whitening between rounds of layers keeps
the columns orthogonal, so that together they converge on the span of the leading eigenvectors instead.
"""

from collections.abc import Callable, Sequence
from functools import partial

from graphops.embedding.expression import Propagation
from graphops.embedding.layered import write_layers
from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import ColumnPass, RowPass, block_rows
from graphops.embedding.source import Input, Stored, SubspaceIteration
from graphops.graph import blocks
from graphops.io.location import Location
from graphops.matrix.arrays import Array, cast, namespace, zeros
from graphops.matrix.device_copies import add_array, stored_arrays
from graphops.matrix.halves import to_float16
from graphops.matrix.residency import Residency
from graphops.matrix.rows import true_values
from graphops.matrix.tiled import Matrix
from graphops.matrix.whitening import inverse_root
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context

# The ridge of the whitening, as a fraction of the mean variance. It is larger than the `whiten` readout's, since every
# round amplifies the rounding error in weak directions again. The value is a judgement.
_RIDGE = 1e-4


def iterate(context: Context, residency: Residency, iteration: SubspaceIteration) -> Plan[Input]:
    """Run the rounds, and return the result as a stored input. At most two full matrices are stored at a time."""
    h = iteration.start
    precision = iteration.precision
    operator = GraphOperator(Propagation(h, iteration.aggregator), context.graph)
    for number in range(iteration.rounds):
        folder = context.workspace.folder("round", context.graph, iteration, number)
        layers = ColumnPass(context, h, {iteration.layers: [ALL_ROWS]}, operator, precision, every_row_counts=False)
        propagated = layers.whole(folder.name, (yield from write_layers(layers, folder, residency))).matrix
        yield from residency.release([h.matrix.parts] if isinstance(h, Stored) else [])

        fitted = yield from _fit_whitening(
            context, context.workspace.folder("moments", folder.name), propagated, iteration
        )
        open_rows = partial(_open_whitened, propagated, fitted, context.workspace.device, precision)
        rows = RowPass(context, open_rows, h.width, h.width, precision=precision)
        folder = context.workspace.folder("whitened", folder.name)
        h = rows.whole(folder.name, (yield from residency.write(folder, rows.size, rows.units)))
        yield from residency.release([propagated.parts])
    return h


def _fit_whitening(context: Context, folder: Location, h: Matrix, iteration: SubspaceIteration) -> Plan[BundleRef]:
    """Sum the first and second moments of `h` over the shards, and store its mean and whitening matrix."""
    graph = context.graph
    width = h.shape[1]
    holds = 12 * min(block_rows(width), graph.nodes) * width + 40 * width**2
    dtype = "float64" if iteration.precision == "float32" else "float32"
    measure = partial(_add_moments, h=h, dtype=dtype, device=context.workspace.device)
    by_shard = (partial(measure, rows=graph.rows_of(shard)) for shard in range(graph.shards))
    folder = context.workspace.beside_embedding(folder, 8 * graph.shards * width**2)
    moments = yield from run_units(units_for(folder, "shard", by_shard, on_actor=True, holds=holds))
    solve = partial(_solve_whitening, moments=refs(moments), nodes=graph.nodes, centred=iteration.centred)
    return (yield from run_unit(Unit(folder / "matrix.json", solve, on_actor=True, holds=holds))).ref


def _add_moments(writer: BundleWriter, h: Matrix, rows: slice, dtype: str, device: str) -> None:
    reader = h.open(device=device)
    width = h.shape[1]
    sums = zeros(width, "float64", device)
    products = zeros((width, width), "float64", device)
    for block in blocks(rows.start, rows.stop, block_rows(width)):
        values = cast(true_values(*reader.scaled(block)), dtype)
        sums += values.sum(axis=0, dtype=namespace(values).float64)
        products += values.T @ values
    add_array(writer, "sums", sums)
    add_array(writer, "products", products)


def _solve_whitening(writer: BundleWriter, moments: Sequence[BundleRef], nodes: int, centred: bool) -> None:
    def mean_of(name: str) -> Array:
        return sum(Bundle(ref).array(name) for ref in moments) / nodes

    mean = mean_of("sums") * centred  # zero if the columns are not to be centred
    add_array(writer, "mean", cast(mean, "float32"))
    add_array(writer, "matrix", inverse_root(mean_of("products") - mean[:, None] * mean, _RIDGE))


def _open_whitened(h: Matrix, fitted: BundleRef, device: str, precision: str) -> Callable[[slice], Array]:
    reader = h.open(device=device)
    arrays = stored_arrays(device, fitted)

    def whitened(rows: slice) -> Array:
        values = (true_values(*reader.scaled(rows)) - arrays["mean"]) @ arrays["matrix"]
        return to_float16(values) if precision == "float16" else values

    return whitened

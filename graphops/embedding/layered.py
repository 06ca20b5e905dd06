"""Running a column pass in whichever layout suits the graph and the actors: whole slabs, or blocks of edges.

A column pass propagates a matrix through layers. A slab is a few of its columns for all nodes, and an actor is a worker
process. `propagate/layout.py` describes the two layouts and chooses between them.
"""

from collections.abc import Callable
from functools import partial

from graphops.embedding.block_pass import in_blocks
from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import ColumnPass
from graphops.embedding.source import Input, Stored
from graphops.io.location import Location
from graphops.matrix.residency import Parts, Residency
from graphops.propagate.layout import layout_for, with_blocks
from graphops.propagate.operator import Operator
from graphops.runtime.units import Plan, refs, run_units
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context


def write_layers(columns: ColumnPass, folder: Location, residency: Residency | None = None) -> Plan[Parts]:
    """Run a column pass, and return the bundles of its output. Without a `residency`, they are never freed."""
    workspace = columns.context.workspace
    operator = columns.operator
    graph = operator.graph if isinstance(operator, GraphOperator) else columns.context.graph
    layout = layout_for(graph, columns.start.width, columns.precision, workspace)
    if layout.ranges and (operator is None or isinstance(operator, GraphOperator)):
        cut = (yield from with_blocks(workspace, graph)).edges.blocks
        assert cut
        plan_in = partial(in_blocks, columns, cut, layout.width)
        return (yield from residency.write_in_steps(folder, columns.size, plan_in) if residency else plan_in(folder))
    if residency:
        return (yield from residency.write(folder, columns.size, columns.units))
    return refs((yield from run_units(columns.units(workspace.beside_embedding(folder, columns.size)))))


def propagated(
    context: Context, folder: Location, start: Input, operator: Callable[[], Operator], layers: int = 1
) -> Plan[Stored]:
    """Apply `layers` layers of an operator to `start`, and return all rows of the result."""
    columns = ColumnPass(context, start, {layers: [ALL_ROWS]}, operator)
    return columns.whole(folder.name, (yield from write_layers(columns, folder)))

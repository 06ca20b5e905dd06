"""Prepares the node features for predictors: a full form for the node, and a reduced (brief) one for its neighbours."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphops.embedding.inputs.scaled import ScaledFeatures
from graphops.embedding.model import copy_arrays
from graphops.embedding.source import Stored
from graphops.graph import Rows
from graphops.io.features import Features
from graphops.matrix.arrays import Array, empty
from graphops.predict.layout import DEGREES
from graphops.runtime.bundle import Bundle
from graphops.runtime.units import Plan, Unit, run_unit, side_by_side
from graphops.sampling.plan import Context

# The largest widths of the two forms, including the log degree. Both are judgements.
FULL = 512
BRIEF = 33


@dataclass(frozen=True)
class OwnColumns:
    """The scaled node features in full and in reduced form, each with the log degree as its last column.

    Both are None if the graph has no node features.
    """

    full: Stored | None = None
    brief: Stored | None = None

    def read(self, rows: Rows, count: int, device: str) -> tuple[Array, Array]:
        """Return the full and the reduced features of `count` rows, on the device."""
        if not (self.full and self.brief):
            return empty((count, 0), "float32", device), empty((count, 0), "float32", device)
        full = self.full.matrix.open(device=device).rows(rows)
        return full, full if self.brief is self.full else self.brief.matrix.open(device=device).rows(rows)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the fitted scalings of both forms, for a saved model."""
        fits = {"full": self.full, "brief": self.brief}
        return {
            f"own/{form}/{name}": values
            for form, table in fits.items()
            if table and table.fitted
            for name, values in Bundle(table.fitted).arrays().items()
        }


def own_columns(context: Context, *, with_brief: bool = True) -> Plan[OwnColumns]:
    """Scale the node table for a predictor, reusing the recipe's scalings if there are any."""
    if not (width := context.graph.size.feature_width):
        return OwnColumns()
    forms = {"full": FULL} | ({"brief": BRIEF} if with_brief and width >= BRIEF else {})
    tables = yield from side_by_side(_scaled(context, form, dim) for form, dim in forms.items())
    return OwnColumns(tables[0], tables[-1])


def _scaled(context: Context, form: str, dim: int) -> Plan[Stored]:
    """Scale the node features to at most `dim` columns, with the scaling of the saved model (`kept`) if it has one."""
    table = ScaledFeatures(dim).on(context.graph.size)
    kept = context.workspace.kept
    prefix = f"own/{form}/"
    if kept and kept.has(prefix) and table not in context.fits:
        receipt = context.workspace.folder("kept", prefix) / "fit.json"
        restored = yield from run_unit(Unit(receipt, partial(copy_arrays, kept=kept, prefix=prefix)))
        context = replace(context, fits={**context.fits, table: restored.ref})
    return (yield from table.prepare(context))


def column_names(encoding: Features, table: Stored | None) -> tuple[str, ...]:
    """Return the user's name for each column of a scaled table. Principal components all share one name."""
    if table is None:
        return ()
    if table.width <= encoding.width:
        component_name = encoding.columns[0].name if len(encoding.columns) == 1 else "own columns"
        return (*[component_name] * (table.width - 1), DEGREES)
    return (*(encoding.columns[owner].name for owner in encoding.owners()), DEGREES)

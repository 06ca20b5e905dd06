"""Assembling each node's row of predictor features from the embedding, the node table and the neighbourhood.

The `brief` columns are a reduced form of a node's own features, which is what its neighbours average. A relation is the
edges of one group of types in one direction. Each fold's model has its own copy of the features that come from the
neighbours' labels, made without the labels that it must not see. `messages.py` makes those.
"""

from dataclasses import dataclass

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.embedding.readouts.balance import Balance
from graphops.embedding.readouts.concat import Concat
from graphops.graph import Rows
from graphops.io.labels import Target
from graphops.matrix.arrays import Array, zeros
from graphops.predict.layout import FeatureLayout, Hops
from graphops.predict.neighbourhood import NeighbourhoodMeans, relations_of, spread
from graphops.predict.own_columns import OwnColumns, column_names, own_columns
from graphops.runtime.units import Plan
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context

_TABULAR_WIDTH = 400  # a dense node table up to this wide is treated as tabular, so trees read it; a judgement
MOST_LABEL_COLUMNS = 20  # wider labels are randomly projected to this width before propagation; a judgement
_RELATION_COLUMNS = 840  # the most features of all relations, with which the default rows and memory still suffice


@dataclass(frozen=True)
class Inputs:
    """Handles to the stored matrices from which the predictor's features are read."""

    layout: FeatureLayout
    embedding: Embedded
    own: OwnColumns
    around: NeighbourhoodMeans  # the neighbours' means of the reduced node features
    messages: NeighbourhoodMeans | None = None  # the same for labels and beliefs, with one copy for each model


class InputReader:
    """Reads rows of predictor features on a worker, and leaves them on the job's device."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._layout = inputs.layout
        self.device = inputs.embedding.device
        self._embedding = inputs.embedding.open_on(self.device, ALL_ROWS)
        self._around = inputs.around.open(self.device)
        self._messages = inputs.messages.open(self.device) if inputs.messages else None

    def label_free(self, rows: Rows, *, with_embedding: bool = True) -> Array:
        """Return the features that no label enters. Without `with_embedding`, the embedding's columns are zeros."""
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        width = len(self._layout.embedding)
        vectors = (
            self._embedding(rows).values if with_embedding and width else zeros((count, width), "float32", self.device)
        )
        return self._layout.label_free(vectors, *self._inputs.own.read(rows, count, self.device), self._around(rows))

    def messages(self, rows: Rows, copy: int) -> list[Hops]:
        """Return the neighbours' means of the labels and beliefs that model number `copy` may see."""
        width = self._layout.message_width
        return self._messages(rows, slice(copy * width, (copy + 1) * width)) if self._messages else []

    def complete(self, label_free: Array, rows: np.ndarray, copy: int) -> Array:
        """Append to `label_free` the features of the neighbours' labels that model number `copy` may see."""
        return self._layout.with_labels(label_free, self.messages(rows, copy))


def label_free_inputs(context: Context, result: Embedded, target: Target, *, with_neighbours: bool) -> Plan[Inputs]:
    """Compute the features that no label enters, for all nodes, and the layout of all features."""
    own = yield from own_columns(context)
    label_width = 1 if target.kind == "classes" and target.columns == 2 else min(target.columns, MOST_LABEL_COLUMNS)
    relation_width = 3 * (own.brief.width if own.brief else 0) + 5 * label_width + 6  # as in `FeatureLayout.columns`
    relations = (yield from relations_of(context, _RELATION_COLUMNS // relation_width)) if with_neighbours else []
    around = yield from spread(context, own.brief, relations)
    encoding = context.graph.encoding
    names = column_names(encoding, own.full)
    copies = len(names) if own.full and _starts_with(result, own.full.key) else 0
    embedding_name = "neighbours' columns and structure" if result.uses_columns else "structure"
    layout = FeatureLayout(
        # A supervised embedding was trained on the labels, so it would leak each node's own.
        embedding=() if result.saw_labels else (*names[:copies], *[embedding_name] * (result.width - copies)),
        copies=copies,
        own=names,
        is_tabular=encoding.entries is None and encoding.width <= _TABULAR_WIDTH,
        brief=column_names(encoding, own.brief),
        relations=len(relations),
        label_width=label_width,
    )
    return Inputs(layout, result, own, around)


def _starts_with(result: Embedded, table: str) -> bool:
    """Return whether the embedding's first columns are the stored `table`, apart from a shift and a scale."""
    if not all(isinstance(readout, Balance | Concat) for readout in result.readouts):
        return False
    first = result.parts[0]
    if isinstance(first, Embedded):
        return _starts_with(first, table)
    return not first.layer and getattr(first.start, "key", None) == table

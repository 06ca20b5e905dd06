"""One-hot node features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphops.embedding.source import Input
from graphops.errors import InputError
from graphops.graph import Generated, GraphSize, Rows, Table2D
from graphops.partition.stored import StoredGraph
from graphops.settings import MAX_WIDTH


@dataclass(frozen=True)
class Identity(Input):
    """The identity matrix, with one column for each node.

    It suits only small graphs. On larger ones, nearly orthogonal random features (`norf`) approximate it.
    """

    name = "identity"
    nodes: int = 0

    @property
    def width(self) -> int:
        return self.nodes

    def on(self, size: GraphSize) -> Self:
        if size.nodes > MAX_WIDTH:
            raise InputError(
                f"identity features for {size.nodes:,} nodes take {size.nodes**2 * 4 / 2**30:,.1f} GiB; "
                f"the limit is {MAX_WIDTH:,} nodes. Use `features: norf`"
            )
        return replace(self, nodes=size.nodes)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        # A node's column is the rank of its key, so that it does not depend on the order of the rows.
        column_of = np.argsort(np.argsort(graph.column("keys"), kind="stable"))

        def make(rows: Rows, columns: slice) -> np.ndarray:
            return (column_of[rows, None] == np.arange(columns.start, columns.stop)).astype(np.float32)

        return Generated((graph.nodes, self.width), make)

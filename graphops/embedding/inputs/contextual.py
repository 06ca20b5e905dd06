"""Inputs that use the node table's features without scaling their columns.

They use them alone, or concatenated with nearly orthogonal random features (NORF).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphops.embedding.inputs.norf import Norf
from graphops.embedding.source import Input
from graphops.graph import Generated, GraphSize, Rows, Table2D
from graphops.partition.stored import StoredGraph


@dataclass(frozen=True)
class Contextual(Input):
    """The node table's encoded features, unscaled."""

    name = "contextual"
    uses_features = True
    feature_width: int = 0

    @property
    def width(self) -> int:
        return self.feature_width

    def on(self, size: GraphSize) -> Self:
        return replace(self, feature_width=size.feature_width)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        assert graph.features
        return graph.features.open(cache=True)


@dataclass(frozen=True)
class NorfAndContextual(Norf):
    """NORF concatenated with the node's features, which are normalised to the length `feature_scale`."""

    name = "norf+contextual"
    order = 100
    uses_features = True
    is_noise = False
    feature_scale: float = 1.0
    feature_width: int = 0

    @property
    def width(self) -> int:
        return super().width + self.feature_width

    def on(self, size: GraphSize) -> Self:
        return replace(super().on(size), feature_width=size.feature_width)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        random = super().open(graph, seed)
        features = Contextual().open(graph, seed)
        norms = graph.by_node("feature_norms")
        random_width = random.shape[1]

        def make(rows: Rows, columns: slice) -> np.ndarray:
            parts = []
            if columns.start < random_width:
                parts.append(random[rows, columns])
            if columns.stop > random_width:
                values = features[rows, slice(max(columns.start - random_width, 0), columns.stop - random_width)]
                lengths = norms[rows][:, None]
                parts.append(values / np.where(lengths == 0, np.float32(1), lengths) * np.float32(self.feature_scale))
            return np.concatenate(parts, axis=1)

        return Generated((graph.nodes, self.width), make)

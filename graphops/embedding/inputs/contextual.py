"""The node table's features as they are, alone or beside NORF."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphops.embedding.inputs.norf import Norf
from graphops.embedding.source import Input
from graphops.graph import Generated, GraphSize, Rows, Table2D
from graphops.partition.stored import StoredGraph


@dataclass(frozen=True)
class Contextual(Input):
    """The features, unscaled."""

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
    """NORF, and then the features with each row scaled to the length `feature_scale`."""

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
        random, features = super().open(graph, seed), Contextual().open(graph, seed)
        norms, border = graph.by_node("feature_norms"), random.shape[1]

        def make(rows: Rows, columns: slice) -> np.ndarray:
            parts = []
            if columns.start < border:
                parts.append(random[rows, columns])
            if columns.stop > border:
                values = features[rows, slice(max(columns.start - border, 0), columns.stop - border)]
                lengths = norms[rows][:, None]
                parts.append(values / np.where(lengths == 0, np.float32(1), lengths) * np.float32(self.feature_scale))
            return np.concatenate(parts, axis=1)

        return Generated((graph.nodes, self.width), make)

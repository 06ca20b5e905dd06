"""An input whose columns mark a few landmark nodes each. After propagation they measure proximity to those."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from graphops.embedding.inputs.norf import Norf
from graphops.graph import Table2D
from graphops.hashing import node_hash, to_unit
from graphops.matrix.generated import Scattered
from graphops.partition.stored import StoredGraph
from graphops.runtime.remembered import remembered

# Each column gets one landmark for this many times `width` nodes, since in a large graph the walks from a single
# landmark would miss most nodes. The value is a judgement.
_NODES_PER_LANDMARK = 256
_LANDMARK = np.dtype([("node", np.int64), ("column", np.int64), ("value", np.float32)], align=True)


@dataclass(frozen=True)
class Landmarks(Norf):
    """Sparse columns that are non-zero only at their landmarks.

    A landmark's value is the graph's total edge weight divided by its degree and by the number of landmarks in its
    column, so that long random walks bring the column to 1 everywhere. A hash assigns each node to one column, whose
    landmarks are sampled in proportion to degree. They therefore rarely change when other nodes come or go.
    """

    name = "landmarks"
    order = 100
    is_noise = False

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        draw = partial(self._draw, graph, seed)
        # The sample is cached in the process, unless the graph is held in memory instead of in files.
        landmarks = draw() if graph.edges.refs[0].held else remembered((graph.edges.refs[0], self, seed), draw)
        return Scattered((graph.nodes, self.width), landmarks["node"].copy(), landmarks["column"], landmarks["value"])

    def _draw(self, graph: StoredGraph, seed: int) -> np.ndarray:
        """Sample the landmarks of every column, and return them as `_LANDMARK` records sorted by node."""
        per_column = -(-graph.nodes // (self.width * _NODES_PER_LANDMARK))
        nodes, columns, arrival_times, degrees = (np.empty(0, kind) for kind in (np.int64, np.int64, float, float))
        for number, shard in enumerate(graph.adjacency()):
            linked = np.flatnonzero(shard.degrees)
            keys = graph.column("keys", number)[linked]
            sums = shard.weight_sums()[linked]
            nodes = np.append(nodes, shard.start + linked)
            degrees = np.append(degrees, sums)
            columns = np.append(columns, (node_hash(keys, seed, "landmark column") % self.width).astype(np.int64))
            # Weighted sampling: give each node an exponential time whose rate is its degree, and keep the earliest.
            arrival_times = np.append(arrival_times, -np.log1p(-to_unit(node_hash(keys, seed, "landmarks"))) / sums)
            order = np.lexsort((arrival_times, columns))
            rank = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
            kept = order[rank < per_column]
            nodes = nodes[kept]
            columns = columns[kept]
            arrival_times = arrival_times[kept]
            degrees = degrees[kept]
        values = graph.edges.weight / degrees / np.bincount(columns, minlength=1)[columns]
        return np.rec.fromarrays([nodes, columns, values], _LANDMARK)[np.argsort(nodes)]

"""Samples the anchor nodes, on which two runs' embeddings are compared and aligned by a Procrustes rotation."""

from dataclasses import dataclass

import numpy as np

from graphops.graph import TEST
from graphops.hashing import node_hash
from graphops.partition.stored import StoredGraph
from graphops.runtime.recipe import FittedModel
from graphops.sampling.base import Group, Sample
from graphops.sampling.draws import Draw

ANCHORS = 4096  # The number of anchor nodes. It is a judgement.


@dataclass(frozen=True)
class Anchors(Sample):
    """A sample of nodes that does not depend on the seed.

    `kept` is the saved model of an earlier run, if there is one. Its anchors are chosen first, so a node stays an
    anchor for as long as it exists.
    """

    name = "anchors"
    kept: FittedModel | None = None

    def count(self, graph: StoredGraph) -> int:
        return ANCHORS

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        keys = graph.column("keys", shard)
        # The top bit is freed, and set for nodes that were not anchors before. Those then sort after all that were.
        hashes = node_hash(keys, 0, "anchors") >> np.uint64(1)
        if self.kept:
            hashes[~np.isin(keys, self.kept.arrays("anchors/")["keys"])] |= np.uint64(1 << 63)
        return Draw(hashes, graph.starts[shard] + np.arange(len(keys))).smallest(ANCHORS)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        arrays = {"keys": graph.take("keys", items)}
        if graph.target and graph.target.kind == "classes":
            arrays["labels"] = graph.take("labels", items)
            if graph.has_split:  # Test labels are hidden, as -1.
                arrays["labels"] = np.where(graph.take("split", items) == TEST, -1, arrays["labels"])
        return {self.name: Group(items, arrays)}

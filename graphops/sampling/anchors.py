"""The anchor nodes, on which one run's vectors are compared with another's and rotated to match them."""

from dataclasses import dataclass

import numpy as np

from graphops.graph import TEST
from graphops.hashing import node_hash
from graphops.partition.stored import StoredGraph
from graphops.runtime.recipe import FittedModel
from graphops.sampling.base import Group, Sample
from graphops.sampling.draws import Draw

ANCHORS = 4096  # a judgement


@dataclass(frozen=True)
class Anchors(Sample):
    """A sample of nodes that does not depend on the seed.

    The anchors of the recipe `kept` are chosen first, so a node stays an anchor for as long as it exists.
    """

    name = "anchors"
    kept: FittedModel | None = None

    def count(self, graph: StoredGraph) -> int:
        return ANCHORS

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        keys = graph.column("keys", shard)
        hashes = node_hash(keys, 0, "anchors") >> np.uint64(1)
        if self.kept:
            hashes[~np.isin(keys, self.kept.arrays("anchors/")["keys"])] |= np.uint64(1 << 63)
        return Draw(hashes, graph.starts[shard] + np.arange(len(keys))).smallest(ANCHORS)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        known = {"keys": graph.take("keys", items)}
        if graph.target and graph.target.kind == "classes":
            known["labels"] = graph.take("labels", items)
            if graph.has_split:
                known["labels"] = np.where(graph.take("split", items) == TEST, -1, known["labels"])
        return {self.name: Group(items, known)}

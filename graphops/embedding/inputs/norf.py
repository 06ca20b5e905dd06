"""Nearly orthogonal random features (NORF), the default input."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from graphops.embedding.source import Input
from graphops.graph import Generated, GraphSize, Table2D
from graphops.matrix.norf import NORF_BLOCK, Signs, norf_sphere
from graphops.partition.stored import StoredGraph
from graphops.settings import MAX_WIDTH, require_range


def corollary_dim(nodes: int, confidence: float, weight_norm: float = 1.0) -> int:
    """Return the width d that Corollary 1 of the GRNN paper requires: (169‖w‖₁⁴/8)·(ln(n(n−1)/2) − ln(1−p)).

    Here n is `nodes`, p is `confidence`, and ‖w‖₁ is `weight_norm`, the largest sum of a node's aggregation weights.
    GRNN is the graph reconstructable neural network; see docs/papers.md.
    """
    pairs = max(nodes * (nodes - 1) / 2, 1)
    return math.ceil(169 * weight_norm**4 / 8 * (math.log(pairs) - math.log(1 - confidence)))


@dataclass(frozen=True)
class Norf(Input):
    """A matrix of `dim` random columns, in which a row depends only on the seed and the node's id."""

    name = "norf"
    order = 0
    is_noise = True
    is_random = True
    dim: int | Literal["auto"] = 256
    distribution: Literal["sign", "sphere"] = "sign"
    confidence: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim != "auto":
            require_range("dim", self.dim, 1, MAX_WIDTH)

    @property
    def width(self) -> int:
        return int(self.dim)

    def on(self, size: GraphSize) -> Self:
        if self.dim != "auto":
            return self
        return replace(self, dim=math.ceil(corollary_dim(size.nodes, self.confidence) / NORF_BLOCK) * NORF_BLOCK)

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        keys = graph.by_node("keys")
        dim = int(self.dim)
        if self.distribution == "sign":
            return Signs(keys, dim, seed)
        return Generated((graph.nodes, dim), lambda rows, columns: norf_sphere(keys[rows], dim, seed, columns))

"""An input that approximates the graph's leading singular vectors, as spectral collaborative filtering does.

It starts from nearly orthogonal random features (NORF). In a bipartite graph, sources are users and targets are items.
"""

from dataclasses import dataclass
from functools import partial

from graphops.embedding.aggregators.regularised import Regularised
from graphops.embedding.inputs.norf import Norf
from graphops.embedding.source import Input, SubspaceIteration
from graphops.graph import TARGET, Table2D
from graphops.matrix.generated import Masked
from graphops.partition.stored import StoredGraph
from graphops.settings import require_range


@dataclass(frozen=True)
class _OnTargets(Norf):
    """NORF on the target side of a bipartite graph, and zeros on the source side."""

    def open(self, graph: StoredGraph, seed: int) -> Table2D:
        return Masked(
            super().open(graph, seed), graph.by_node(f"targets in {graph.key}", partial(graph.on_side, TARGET))
        )


@dataclass(frozen=True)
class Factors(Norf):
    """Item factors from subspace iteration, which starts from NORF on the targets.

    Each of the `rounds` applies regularised layers and then orthonormalises the columns. In a bipartite graph a round
    has four layers, so the sources' rows stay 0. In any other graph it has eight, with a self weight of 1, which
    suppresses the eigenvectors with negative eigenvalues.
    """

    name = "factors"
    order = 100
    is_noise = False
    is_refitted = True
    rounds: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("options.rounds", self.rounds, 1, 64)

    def define(self, graph: StoredGraph) -> Input:
        has_sides = graph.sides is not None
        # Damping by half the mean degree was chosen because it ranked held-out edges better than the whole mean.
        aggregator = Regularised(self_weight=0 if has_sides else 1, damping=0.5).on(graph.size)
        start = _OnTargets(self.dim, self.distribution)
        return SubspaceIteration(start, aggregator, self.rounds, layers=4 if has_sides else 8, centred=False)

"""An input that approximates the graph's leading eigenvectors by subspace iteration.

The iteration starts from nearly orthogonal random features (NORF).
"""

from dataclasses import dataclass
from typing import Literal

from graphops.embedding.aggregators.regularised import Regularised
from graphops.embedding.inputs.norf import Norf
from graphops.embedding.source import Input, SubspaceIteration
from graphops.partition.stored import StoredGraph
from graphops.settings import require_range


@dataclass(frozen=True)
class Rounds(Norf):
    """NORF after `rounds` rounds of subspace iteration, each of `round_layers` regularised layers and whitening.

    The self weight favours the eigenvectors on which neighbours agree over those on which they differ.
    """

    name = "rounds"
    order = 100
    is_noise = False
    is_refitted = True
    rounds: int = 3
    round_layers: int = 4
    round_self_weight: float = 0.1
    round_damping: float = 3.0
    round_precision: Literal["float32", "float16"] = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("options.rounds", self.rounds, 1, 64)
        require_range("options.round_layers", self.round_layers, 1, 16)

    def define(self, graph: StoredGraph) -> Input:
        aggregator = Regularised(self.round_self_weight, self.round_damping).on(graph.size)
        start = Norf(self.dim, self.distribution)
        return SubspaceIteration(start, aggregator, self.rounds, self.round_layers, True, self.round_precision)

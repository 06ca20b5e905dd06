"""NORF, pulled towards the graph's strongest directions."""

from dataclasses import dataclass

from graphops.embedding.aggregators.regularised import Regularised
from graphops.embedding.decorrelate import in_rounds
from graphops.embedding.inputs.base import Input
from graphops.embedding.inputs.norf import Norf
from graphops.sampling.plan import Context
from graphops.spec import require_range
from graphops.store.units import Plan


@dataclass(frozen=True)
class Rounds(Norf):
    """`rounds` times over: `round_layers` regularised layers, then whitening. That is subspace iteration.

    The self weight favours the directions in which neighbours agree over those in which they differ.
    """

    name = "rounds"
    order = 100
    is_noise = False
    is_refitted = True
    rounds: int = 3
    round_layers: int = 4
    round_self_weight: float = 0.1
    round_damping: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("options.rounds", self.rounds, 1, 64)
        require_range("options.round_layers", self.round_layers, 1, 16)

    def prepare(self, context: Context) -> Plan[Input]:
        aggregator = Regularised(self.round_self_weight, self.round_damping).on(context.graph.size)
        start = Norf(self.dim, self.distribution)
        return in_rounds(context, start, aggregator, rounds=self.rounds, layers=self.round_layers, centred=True)

"""NORF, pulled towards the graph's strongest directions."""

from dataclasses import dataclass
from functools import partial

from graphops.embedding.aggregators.regularised import Regularised
from graphops.embedding.decorrelate import decorrelate
from graphops.embedding.inputs.base import Input
from graphops.embedding.inputs.norf import Norf
from graphops.embedding.passes import column_pass
from graphops.embedding.recipe import Propagation
from graphops.embedding.sharded_layer import graph_operator
from graphops.sampling.base import ALL_ROWS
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
        start: Input = Norf(self.dim, self.distribution)
        operator = partial(graph_operator, Propagation(start, aggregator), context.graph)
        for _ in range(self.rounds):
            depth = self.round_layers
            tiles = yield from column_pass(
                context, start, [depth], [ALL_ROWS], operator=operator, operator_key=aggregator
            )
            start = yield from decorrelate(context, tiles[depth], centred=True)
        return start

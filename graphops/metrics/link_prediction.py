"""The `link_prediction` metric: how well the vectors predict edges that were hidden from them."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphops.embedding.embedded import Embedded
from graphops.metrics.base import JobFacts, ScoreInfo, Sections
from graphops.metrics.reconstruction import Reconstruction
from graphops.partition.stored import StoredGraph
from graphops.partition.times import before_latest
from graphops.partition.views import drop_held_out, view
from graphops.runtime.units import Plan
from graphops.sampling.base import Sample
from graphops.sampling.pairs import HeldOutPairs
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Measured
from graphops.settings import require_range

LINK_AUC = ScoreInfo(
    "link_auc",
    "Held-out links",
    "How often a hidden edge looks more alike than an unlinked pair, which tests predicting new links. Chance is 0.5.",
    chance=0.5,
    shown=("terminal", "by depth"),
    decides=True,
)


@dataclass(frozen=True)
class LinkPrediction(Reconstruction):
    """Scores held-out edges against non-edges, after embedding the candidates without those edges."""

    name = "link_prediction"
    order = 20
    scores = (LINK_AUC,)
    comparable = ("similarity", "holdout")
    purpose = "links"
    holdout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("holdout", self.holdout, 0.0001, 0.9)

    @classmethod
    def is_default(cls, task: JobFacts) -> bool:
        return False

    @property
    def holds_out_edges(self) -> bool:
        return True

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [HeldOutPairs(self.pairs, self.holdout)]

    def view(self, context: Context) -> Plan[StoredGraph]:
        if context.graph.held_out_from is not None:
            return before_latest(context.workspace, context.graph, self.holdout)
        return view(context.workspace, context.graph, drop_held_out, share=self.holdout)

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        group = HeldOutPairs.name
        if not context.samples.size(group):
            return self.without_test_edges(context)
        return {LINK_AUC.name: self._score(result, context, group).auc}

"""The `reconstruction` metric: how well the vectors separate the graph's own edges from non-edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from graphops.embedding.embedded import Embedded
from graphops.metrics.base import JobFacts, Metric, ScoreInfo, Sections
from graphops.sampling.base import Sample
from graphops.sampling.pairs import Pairs, PairSample
from graphops.sampling.plan import Context
from graphops.scoring.edges import PairScores, score_pairs
from graphops.scoring.estimate import Measured
from graphops.settings import MAX_PAIRS, require_range

AUC = ScoreInfo(
    "reconstruction_auc",
    "Reconstruction",
    "How often a linked pair of nodes looks more alike than an unlinked pair. Chance is 0.5. The "
    "embedding has seen these edges.",
    chance=0.5,
    shown=("terminal", "by depth", "by sparsifier"),
    decides=True,
    perfect=1.0,
)
MATCHED = ScoreInfo(
    "reconstruction_auc_matched",
    "Reconstruction, matched",
    "Reconstruction against unlinked pairs of equally popular nodes, so that degree alone earns nothing.",
    ranked=False,
    watched=False,
    shown=(),
)
GRR = replace(
    MATCHED,
    name="grr",
    title="GRR",
    meaning="How often a node looks more like one of its neighbours than like a stranger.",
)


@dataclass(frozen=True)
class Reconstruction(Metric):
    """Compares the similarities of `pairs` sampled edges with those of as many non-edges."""

    name = "reconstruction"
    order = 10
    scores: ClassVar[tuple[ScoreInfo, ...]] = (AUC, MATCHED, GRR)
    comparable: ClassVar[tuple[str, ...]] = ("similarity",)
    purpose = "edges"
    pairs: int = 10_000
    similarity: Literal["cosine", "dot"] = "cosine"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("pairs", self.pairs, 1, MAX_PAIRS)

    @classmethod
    def is_default(cls, task: JobFacts) -> bool:
        return task.has_edges

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [Pairs(self.pairs)]

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        pair_scores = self._score(result, context, Pairs.name)
        return {AUC.name: pair_scores.auc, MATCHED.name: pair_scores.auc_matched, GRR.name: pair_scores.grr}

    def _score(self, result: Embedded, context: Context, group: str) -> PairScores:
        sample = PairSample.of(context.samples.known_on(result.device, group))
        return score_pairs(result.device_rows(group), sample, self.similarity, context.samples.known(group)["degrees"])

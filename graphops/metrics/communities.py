"""The `communities` metric: the quality of a clustering of the vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphops.embedding.embedded import Embedded
from graphops.graph import TEST
from graphops.metrics.base import Metric, ScoreInfo, Sections
from graphops.metrics.classification import Classification
from graphops.metrics.reconstruction import Reconstruction
from graphops.sampling.base import Calibration, Sample
from graphops.sampling.draws import CALIBRATION_ROWS
from graphops.sampling.labelled import Labelled
from graphops.sampling.pairs import Pairs
from graphops.sampling.plan import Context
from graphops.scoring.communities import CommunityModel, modularity, nmi
from graphops.scoring.edges import NO_EDGES
from graphops.scoring.estimate import Measured
from graphops.settings import MAX_CLASSES, require_range

_DEFAULT_COUNT = 16  # the number of communities for a graph without classes; a judgement

NMI = ScoreInfo("nmi", "NMI", "How far the communities agree with the labels, from 0 to 1.", ranked=False)
MODULARITY = ScoreInfo(
    "modularity",
    "Modularity",
    "How many more edges fall inside the communities found from the vectors than chance would put there. Chance is 0.",
    chance=0.0,
    decides=True,
)


@dataclass(frozen=True)
class Communities(Metric):
    """Clusters the vectors by non-negative matrix factorisation, and scores that on sampled edges and labels."""

    name = "communities"
    order = 50
    scores = (NMI, MODULARITY)
    purpose = "communities"
    count: int | None = None  # the number of communities; by default the number of classes, or 16

    def __post_init__(self) -> None:
        if self.count is not None:
            require_range("count", self.count, 2, MAX_CLASSES)

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [
            Calibration(),
            Pairs(sections.section(Reconstruction).pairs),
            Labelled(sections.section(Classification).rows),
        ]

    def memory(self, result: Embedded, rows: int, context: Context) -> int:
        count = self.count or (context.graph.target.columns if context.graph.target else _DEFAULT_COUNT)
        return super().memory(result, rows, context) + 20 * min(rows, CALIBRATION_ROWS) * count + 12 * count**2

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        graph = context.graph
        samples = context.samples
        classes = graph.target.columns if graph.target and graph.target.kind == "classes" else None
        count = self.count or classes or _DEFAULT_COUNT
        model = CommunityModel(result.rows(Calibration.name), count, context.workspace.seed)
        measured = {
            MODULARITY.name: Measured.undefined(NO_EDGES),
            NMI.name: Measured.undefined("NMI needs labels that are classes"),
        }
        if samples.size(Pairs.name):
            ends = model.assign(result.rows(Pairs.name))[samples.known(Pairs.name)["edges"]]
            measured[MODULARITY.name] = modularity(ends[:, 0], ends[:, 1], directed=graph.directed)
        if classes:
            known = samples.known(Labelled.name)
            unseen = known["split"] == TEST if result.saw_labels else slice(None)
            measured[NMI.name] = nmi(model.assign(result.rows(Labelled.name))[unseen], known["labels"][unseen])
        return measured

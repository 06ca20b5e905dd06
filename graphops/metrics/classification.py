"""How well a small trained model predicts the labels from the vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphops.embedding.embedded import Embedded
from graphops.metrics.base import Metric, ScoreInfo, Sections
from graphops.sampling.base import Sample
from graphops.sampling.labelled import NO_LABELS, Labelled
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Measured
from graphops.spec import MAX_SAMPLE, require_range

ACCURACY = ScoreInfo(
    "accuracy",
    "Probe accuracy",
    "How well a small trained model predicts unseen labels: accuracy, or micro-F1 for several labels, or "
    "R² for quantities.",
    shown=("terminal", "by sparsifier"),
)


@dataclass(frozen=True)
class Classification(Metric):
    """An MLP, trained and tested on `rows` labelled nodes."""

    name = "classification"
    order = 30
    scores = (ACCURACY,)
    rows: int = 20_000

    def __post_init__(self) -> None:
        require_range("rows", self.rows, 10, MAX_SAMPLE)

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [Labelled(self.rows)]

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        from graphops.embedding.devices import require_device
        from graphops.scoring.probe import probe

        if not (target := context.graph.target):
            return self.undefined(NO_LABELS)
        h, known = result.rows(Labelled.name), context.samples.known(Labelled.name)
        seed, device = context.workspace.seed, str(require_device(context.workspace.device))
        return {ACCURACY.name: probe(h, known["labels"], known["split"], target.kind, target.columns, seed, device)}

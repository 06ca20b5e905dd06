"""The `classification` metric: how well a small trained model predicts the labels from the vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.graph import TEST, TargetKind
from graphops.metrics.base import Metric, ScoreInfo, Sections
from graphops.sampling.base import Sample
from graphops.sampling.labelled import NO_LABELS, Labelled
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Measured
from graphops.scoring.grades import grade, grade_classes
from graphops.settings import MAX_SAMPLE, require_range

ACCURACY = ScoreInfo(
    "accuracy",
    "Probe",
    "How well a small trained model predicts unseen labels: accuracy, or micro-F1 for several labels, or "
    "R² for quantities.",
    shown=("terminal", "by sparsifier"),
)
ROC_AUC = ScoreInfo(
    "roc_auc",
    "ROC AUC",
    "How often that model puts a member of a class above a non-member. Chance is 0.5, however rare the class.",
    chance=0.5,
)
AVERAGE_PRECISION = ScoreInfo(
    "average_precision",
    "Average precision",
    "The share of true members at the top of that model's list, over all its lengths. Chance is the class's share.",
)
MACRO_F1 = ScoreInfo(
    "macro_f1", "Macro-F1", "F1 averaged over the classes, so that rare ones count as much.", ranked=False, shown=()
)


def grade_all(kind: TargetKind, output: np.ndarray, y: np.ndarray) -> dict[str, Measured]:
    """Return the main score of a model's outputs against `y`, and for classes also ROC AUC, precision and macro-F1."""
    scores = {ACCURACY.name: grade(kind, output, y)}
    return scores if kind == "real" else scores | grade_classes(kind, output, y)._asdict()


@dataclass(frozen=True)
class Classification(Metric):
    """Scores an MLP probe that is trained and tested on a sample of `rows` labelled nodes."""

    name = "classification"
    order = 30
    scores = (ACCURACY, ROC_AUC, AVERAGE_PRECISION, MACRO_F1)
    purpose = "labels"
    rows: int = 20_000

    def __post_init__(self) -> None:
        require_range("rows", self.rows, 10, MAX_SAMPLE)

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [Labelled(self.rows)]

    def memory(self, result: Embedded, rows: int, context: Context) -> int:
        columns = context.graph.target.columns if context.graph.target else 0
        return super().memory(result, rows, context) + rows * (12 * result.width + 6 * columns)

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        from graphops.scoring.probe import TOO_FEW, probe_outputs

        if not (target := context.graph.target):
            return self.undefined(NO_LABELS)
        h = result.device_rows(Labelled.name)
        known = context.samples.known(Labelled.name)
        labels = known["labels"]
        split = known["split"]
        output = probe_outputs(h, labels, split, target.kind, target.columns, seed=context.workspace.seed)
        return self.undefined(TOO_FEW) if output is None else grade_all(target.kind, output, labels[split == TEST])

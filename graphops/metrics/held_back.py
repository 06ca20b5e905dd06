"""The cross-validated linear probe that selects the recommended embedding among the finalists."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.graph import TargetKind
from graphops.matrix.arrays import all_on_host
from graphops.matrix.rows import has_collapsed
from graphops.metrics.base import JobFacts, Metric, ResultName, ScoreInfo, Scores, Sections
from graphops.metrics.recoverability import GAIN
from graphops.runtime.units import Plan
from graphops.sampling.base import Sample
from graphops.sampling.labelled import KNOWN, NO_LABELS, LabelSample
from graphops.sampling.plan import Context
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.estimate import COLLAPSED, Measured, with_degrees
from graphops.scoring.grades import grade_ranking
from graphops.scoring.ridge import MAX_COLUMNS, leave_one_out, without_share_bias

# These three limit the probe's cost. Their values are judgements.
_ROWS = 20_000
_LEADERS = 4  # the best results by gain that become finalists
_DEPTHS = 2  # the best depths of each candidate that become finalists

HELD_BACK = ScoreInfo(
    "held_back",
    "Cross-validated",
    "How well a linear model predicts each label from all the others, for the finalists: accuracy, or ROC AUC for two "
    "classes, micro-F1 for several labels, R² for quantities. It sees no test label.",
    watched=False,  # the finalists change from night to night
    decides=True,
    perfect=1.0,
)


@dataclass(frozen=True)
class HeldBack(Metric):
    """Scores each finalist by the leave-one-out predictions of a ridge regression.

    Gain sees one batch of labels at a time, so it favours smooth vectors over those that need more labels to be useful.
    This probe learns from all sampled labels at once.
    """

    name = "held_back"
    order = 5
    scores = (HELD_BACK,)
    purpose = "labels"
    selectable = False
    is_final = True

    @classmethod
    def is_default(cls, task: JobFacts) -> bool:
        return task.has_labels and cls.purpose in task.purposes

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return [LabelSample(KNOWN, _ROWS)]

    def finalists(self, scores: Scores, controls: Collection[ResultName]) -> Collection[ResultName]:
        """Return the best results by gain, the best depths of each candidate, and the controls."""
        gains = {name: measured[GAIN.name].estimate.value for name, measured in scores.items() if GAIN.name in measured}
        if not gains or None in gains.values():
            return scores
        order = sorted(gains, key=lambda name: -round(gains[name] or 0, 7))
        by_candidate = defaultdict(list)
        for name in order:
            by_candidate[name.candidate].append(name)
        return {*order[:_LEADERS], *(name for names in by_candidate.values() for name in names[:_DEPTHS]), *controls}

    def plan(self, context: Context, results: Mapping[ResultName, Embedded], groups: Sequence[str]) -> Plan[Scores]:
        unsupervised = {name: result for name, result in results.items() if not result.saw_labels}
        return super().plan(context, unsupervised, groups)

    def memory(self, result: Embedded, rows: int, context: Context) -> int:
        target = context.graph.target
        width = min(result.width, MAX_COLUMNS)
        label_bytes = target.columns * (9 if target.kind == "classes" else 32) if target else 0
        return super().memory(result, rows, context) + rows * (20 * width + label_bytes) + 40 * width**2

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        target = context.graph.target
        reason = context.samples.drawn[KNOWN]["reason"]
        if reason or not target:
            return self.undefined(reason or NO_LABELS)
        labels = context.samples.known(KNOWN)["labels"]
        y = labels_as_matrix(labels, target.columns)
        h = result.device_rows(KNOWN)
        degrees = context.samples.known(KNOWN)["degrees"]
        output, is_collapsed = all_on_host([leave_one_out(h, y, context.workspace.seed), has_collapsed(h)])
        measured = grade_left_out(target.kind, output, labels, degrees)
        return {HELD_BACK.name: measured.qualified(COLLAPSED) if is_collapsed else measured}


def grade_left_out(kind: TargetKind, output: np.ndarray, labels: np.ndarray, degrees: np.ndarray) -> Measured:
    """Score leave-one-out predictions against the labels, overall and by degree."""
    output = without_share_bias(output, labels) if kind == "classes" else output
    measured = with_degrees(lambda rows: grade_ranking(kind, output[rows], labels[rows]), degrees)
    if not measured.chance:
        return measured
    # Each of two rows helps to predict the other, which doubles the variance of the score under chance.
    return replace(measured, chance=replace(measured.chance, stderr=2**0.5 * (measured.chance.stderr or 0)))

"""The accuracy of a supervised candidate, which is a graph neural network trained on labels, by its own classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.graph import TEST
from graphops.matrix.rows import true_values
from graphops.metrics.base import JobFacts, Metric, ResultName, ScoreInfo, Scores, Sections
from graphops.metrics.classification import Classification
from graphops.runtime.units import Plan
from graphops.sampling.base import Sample
from graphops.sampling.labelled import Labelled
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Measured
from graphops.scoring.grades import grade

MODEL_ACCURACY = ScoreInfo(
    "model_accuracy",
    "Model accuracy",
    "How well the supervised model's own classifier predicts unseen labels.",
    ranked=False,
)


@dataclass(frozen=True)
class SupervisedModel(Metric):
    """Scores the classifier that was trained with the layers, on the classification probe's test nodes."""

    name = "supervised_model"
    order = 40
    scores = (MODEL_ACCURACY,)
    selectable = False

    @classmethod
    def is_default(cls, task: JobFacts) -> bool:
        return task.has_supervised

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return sections.section(Classification).samples(sections)

    def plan(self, context: Context, results: Mapping[ResultName, Embedded], groups: Sequence[str]) -> Plan[Scores]:
        return super().plan(context, {name: result for name, result in results.items() if result.saw_labels}, groups)

    def measure(self, result: Embedded, context: Context) -> dict[str, Measured]:
        from graphops.embedding.neural.model import classify, load_parameters
        from graphops.matrix.devices import to_tensor

        *_, last = result.tiles()
        if not (last.trained and last.layer == last.trained.depth and context.graph.target):
            return {}
        known = context.samples.known(Labelled.name)
        test = np.flatnonzero(known["split"] == TEST)
        if len(test) < 2:
            return self.undefined("fewer than two labelled nodes are test nodes")
        h = true_values(*last.open_on("cpu", Labelled.name)(slice(None)))[test]
        output = classify(load_parameters(last.trained.checkpoint), to_tensor(h)).numpy()
        return {MODEL_ACCURACY.name: grade(context.graph.target.kind, output, known["labels"][test])}

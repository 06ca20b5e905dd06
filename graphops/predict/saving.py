"""Saving a graph's predictors in a recipe, and finding the labels that they have and have not seen.

A recipe is the saved model with which a later run makes comparable outputs, and `kept` is such a model once it is
loaded. On a later graph, the labels that it has not seen give an honest score, and those that it was trained on show
whether it still works as it did.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np

from graphops.graph import is_labelled
from graphops.io.labels import Target, recoded, unlabelled_rows
from graphops.matrix.arrays import all_on_host, namespace
from graphops.matrix.halves import to_float16
from graphops.partition.stored import EXCLUDED, StoredGraph
from graphops.predict.decisions import Payoff
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.inputs import InputReader
from graphops.predict.layout import FeatureLayout
from graphops.predict.node_predictor import OUT_OF_FOLD, Models
from graphops.predict.pipeline import saved_prefix
from graphops.predict.reasons import Importance
from graphops.predict.saved_rows import LABELS
from graphops.predict.stack import prefixed
from graphops.runtime.bundle import Bundle
from graphops.runtime.manifest import PredictorManifest
from graphops.runtime.recipe import FittedModel
from graphops.sampling.base import Group, Sample, Unusable
from graphops.sampling.draws import Draw, draw_nodes
from graphops.sampling.labelled import KNOWN, NO_LABELS

# The keys of some nodes, and the fields to store for them by name.
Values = tuple[np.ndarray, dict[str, np.ndarray]]


def describe_models(
    models: Models, reasons: int, importance: list[Importance], payoff: Payoff | None
) -> PredictorManifest:
    """Describe the models for a recipe. Each prediction gets `reasons` reasons, from the groups in `importance`."""
    return PredictorManifest(
        target=models.target.to_json(),
        layout=asdict(models.inputs.layout),
        folds=asdict(models.folds),
        reasons=reasons,
        importance=importance,
        payoff=asdict(payoff) if payoff else None,
    )


def saved_target(kept: FittedModel) -> Target:
    return Target.from_json(kept.predictor["target"] or {})


def saved_folds(kept: FittedModel) -> Folds:
    return Folds(**kept.predictor["folds"])


def saved_layout(kept: FittedModel) -> FeatureLayout:
    return FeatureLayout.from_json(kept.predictor["layout"])


def model_arrays(models: Models) -> dict[str, np.ndarray]:
    """Return the fitted arrays of all the models for a recipe, without their out-of-fold predictions."""
    arrays = models.inputs.own.arrays()
    for bundles in (models.stacks, models.beliefs):
        for number, ref in enumerate(bundles):
            fitted = {name: values for name, values in Bundle(ref).arrays().items() if not name.startswith(OUT_OF_FOLD)}
            arrays |= prefixed(saved_prefix(number), fitted)
    return arrays


def open_labels(models: Models) -> Callable[[slice], Values]:
    """Return a reader of the keys and training labels of the labelled nodes in a range of rows."""

    def values(rows: slice) -> Values:
        known = models.labels(np.arange(rows.start, rows.stop))
        labelled = is_labelled(known["labels"])
        return known["keys"][labelled], {"label": known["labels"][labelled]}

    return values


def open_passed_on(graph: StoredGraph, models: Models) -> Callable[[slice], Values]:
    """Return a reader of the `passed_on_fields` of a range of rows, with the final model's messages."""
    inputs = models.inputs
    reader = InputReader(models.inputs)
    around = inputs.around.open(reader.device)
    final_model = models.folds.count
    assert inputs.messages and inputs.messages.own
    sent = inputs.messages.own.open(device=reader.device)
    width = inputs.layout.message_width

    def values(rows: slice) -> Values:
        hops = around(rows)
        _, brief = inputs.own.read(rows, rows.stop - rows.start, reader.device)
        near = [
            block
            for of_features, of_messages in zip(hops, reader.messages(rows, final_model), strict=True)
            for block in (of_features.near, of_messages.near)
        ]
        xp = namespace(brief)
        own = [brief, sent[rows, slice(final_model * width, None)]]
        fields = [
            xp.log1p(sum(each.degrees.count for each in hops)),
            to_float16(xp.hstack(own)),
            to_float16(xp.hstack(near)),
        ]
        keys = graph.take("keys", np.arange(rows.start, rows.stop))
        return keys, dict(zip(("log_degree", "own", "near"), all_on_host(fields), strict=True))

    return values


@dataclass(frozen=True)
class SavedLabels:
    """Looks up the labels that a saved predictor was trained on, for nodes of the current graph."""

    graph: StoredGraph
    kept: FittedModel

    def __call__(self, nodes: np.ndarray) -> ExampleArrays:
        keys = self.graph.take("keys", nodes)
        rows = self.kept.rows(LABELS)
        assert rows
        labels = unlabelled_rows(saved_target(self.kept), len(nodes))
        (is_saved, stored) = rows.find(keys)
        labels[is_saved] = stored["label"].reshape(-1, *labels.shape[1:])
        return {"keys": keys, "labels": labels}


@dataclass(frozen=True)
class Unseen(Sample):
    """A sample of labelled nodes that the saved predictor was not trained on, with labels in its own class codes."""

    name = "unseen"

    rows: int
    kept: FittedModel

    def count(self, graph: StoredGraph) -> int:
        return self.rows if graph.target else 0

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        keys = graph.column("keys", shard)
        first = graph.starts[shard]
        eligible = np.zeros(len(keys), bool)
        if graph.target:
            labelled = np.flatnonzero(
                is_labelled(recoded(saved_target(self.kept), graph.target, graph.column("labels", shard)))
            )
            eligible[labelled] = ~is_labelled(SavedLabels(graph, self.kept)(first + labelled)["labels"])
        if graph.has_split:
            eligible &= graph.column("split", shard) != EXCLUDED
        return draw_nodes(keys, first, self.rows, seed, self.name, eligible)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        if not graph.target or len(items) < 2:
            raise Unusable("it has seen every label here" if graph.target else NO_LABELS)
        return {
            self.name: Group(
                items, {"labels": recoded(saved_target(self.kept), graph.target, graph.take("labels", items))}
            )
        }


@dataclass(frozen=True)
class SavedTrainingSample(Sample):
    """A sample of the saved predictor's training nodes, with their `saved_labels` and their current `labels`.

    It uses the same hash as the training sample, so both samples start with the same nodes.
    """

    name = "learnt"

    rows: int
    kept: FittedModel

    def count(self, graph: StoredGraph) -> int:
        return self.rows

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        first = graph.starts[shard]
        known = SavedLabels(graph, self.kept)(np.arange(first, graph.starts[shard + 1]))
        return draw_nodes(known["keys"], first, self.rows, seed, KNOWN, is_labelled(known["labels"]))

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        saved = SavedLabels(graph, self.kept)(items)["labels"]
        labels = saved.copy()
        if graph.target:
            current = recoded(saved_target(self.kept), graph.target, graph.take("labels", items))
            labels[is_labelled(current)] = current[is_labelled(current)]
        return {self.name: Group(items, {"saved_labels": saved, "labels": labels})}

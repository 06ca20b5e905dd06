"""Saving a graph's predictors in a recipe, and restoring them for a later graph."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.embedding.model import copy_arrays
from graphops.errors import InputError
from graphops.graph import is_labelled
from graphops.io.labels import Target, recoded, unlabelled_rows
from graphops.matrix.arrays import all_on_host, namespace
from graphops.matrix.halves import halved
from graphops.partition.stored import EXCLUDED, StoredGraph
from graphops.predict.folds import Folds, Known
from graphops.predict.inputs import InputReader, label_free_inputs
from graphops.predict.layout import FeatureLayout
from graphops.predict.messages import with_messages
from graphops.predict.saved_rows import LABELS
from graphops.predict.stack import prefixed
from graphops.predict.training import Models
from graphops.runtime.bundle import Bundle
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, refs, run_units, units_for
from graphops.sampling.base import Group, Sample, Unusable
from graphops.sampling.draws import Draw, draw_nodes
from graphops.sampling.labelled import KNOWN, NO_LABELS
from graphops.sampling.plan import Context

Values = tuple[np.ndarray, dict[str, np.ndarray]]


def describe_models(models: Models) -> dict[str, Any]:
    """Return the JSON description of the models for a recipe."""
    return {"target": models.target.to_json(), "layout": asdict(models.inputs.layout), "folds": asdict(models.folds)}


def saved_target(kept: FittedModel) -> Target:
    return Target.from_json(kept.description["predictor"]["target"])


def saved_layout(kept: FittedModel) -> FeatureLayout:
    return FeatureLayout.from_json(kept.description["predictor"]["layout"])


def model_arrays(models: Models) -> dict[str, np.ndarray]:
    """Return the fitted arrays of all the models for a recipe, without their out-of-fold predictions."""
    arrays = models.inputs.own.arrays()
    for bundles in (models.stacks, models.beliefs):
        for number, ref in enumerate(bundles):
            fitted = {name: values for name, values in Bundle(ref).arrays().items() if not name.startswith("tried/")}
            arrays |= prefixed(f"predictor/{number}/", fitted)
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
    last = models.folds.count
    assert inputs.messages and inputs.messages.own
    sent = inputs.messages.own.open(device=reader.device)
    width = inputs.layout.message_width

    def values(rows: slice) -> Values:
        hops = around(rows)
        brief = inputs.own.read(rows, rows.stop - rows.start, reader.device)[1]
        near = [
            block
            for pair in zip(hops, reader.messages(rows, last), strict=True)
            for block in (pair[0].near, pair[1].near)
        ]
        xp = namespace(brief)
        own = [brief, sent[rows, slice(last * width, None)]]
        found = [xp.log1p(sum(each.degrees.count for each in hops)), halved(xp.hstack(own)), halved(xp.hstack(near))]
        keys = graph.take("keys", np.arange(rows.start, rows.stop))
        return keys, dict(zip(("log_degree", "own", "near"), all_on_host(found), strict=True))

    return values


@dataclass(frozen=True)
class SavedLabels:
    """Looks up the labels that a saved predictor was trained on, for nodes of the current graph."""

    graph: StoredGraph
    kept: FittedModel

    def __call__(self, nodes: np.ndarray) -> Known:
        keys = self.graph.take("keys", nodes)
        rows = self.kept.rows(LABELS)
        assert rows
        labels = unlabelled_rows(saved_target(self.kept), len(nodes))
        (found, stored) = rows.find(keys)
        labels[found] = stored["label"].reshape(-1, *labels.shape[1:])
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
class Learnt(Sample):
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


def restore(context: Context, result: Embedded, kept: FittedModel) -> Plan[Models]:
    """Load a recipe's predictors, and compute their features on the current graph."""
    target = saved_target(kept)
    layout = saved_layout(kept)
    folds = Folds(**kept.description["predictor"]["folds"])
    inputs = yield from label_free_inputs(context, result, target, with_neighbours=bool(layout.relations))
    if inputs.layout.relations != layout.relations:
        raise InputError("the recipe's predictor needs edges, with graph.directed as in its first run")
    inputs = replace(inputs, layout=layout)
    folder = context.workspace.folder("predict", result, context.graph)
    copies = (partial(copy_arrays, kept=kept, prefix=f"predictor/{number}/") for number in folds.models)
    stacks = refs((yield from run_units(units_for(folder, "model", copies))))
    labels = SavedLabels(context.graph, kept)
    if layout.relations:
        messages_folder = context.workspace.folder("messages", folder.name)
        inputs = yield from with_messages(
            context, messages_folder, inputs, target=target, labels=labels, folds=folds, beliefs=stacks
        )
    return Models(folder.name, target, folds, inputs, labels, stacks)

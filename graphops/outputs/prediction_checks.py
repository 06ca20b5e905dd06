"""Measures a run's predictions, so that the run and `check` can tell whether the model is still reliable.

There are three measurements. The model is `retested` on the labels that it was trained on, each predicted out of fold.
Its score on the unlabelled nodes is `estimated` from its own probabilities. Where it has not seen some labels, that
kind of estimate is `confirmed` against them.

A saved model also undergoes a self-test: if its errors on unchanged nodes are far above those of the run that fitted
it, it has collapsed, and nothing is published. `kept` is that saved model, and "tonight" is the current run.
"""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from graphops.graph import is_labelled
from graphops.matrix.arrays import all_on_host
from graphops.outputs.self_test import LEAST_TESTED_NODES, node_inputs, predictor_collapse, unchanged_nodes
from graphops.partition.stored import EXCLUDED, StoredGraph
from graphops.predict.assessment import Confirmation, headline_score, with_new_classes
from graphops.predict.estimation import Predicted, estimate_score
from graphops.predict.inputs import InputReader
from graphops.predict.node_predictor import Models
from graphops.predict.saving import SavedLabels, SavedTrainingSample
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.sampling.base import ALL_ROWS, Group, Sample
from graphops.sampling.draws import Draw, draw_nodes
from graphops.sampling.labelled import TRAINING
from graphops.sampling.plan import Context
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.estimate import EstimateJson
from graphops.scoring.ridge import leave_one_out

CHECKED_ROWS = 16_384  # the most nodes in a check, which give an accuracy a standard error of at most 0.004
REFERENCE = "reference/"  # the prefix of the saved arrays that record how the predictor did when it was fitted


@dataclass(frozen=True)
class Unlabelled(Sample):
    """The nodes whose labels have yet to arrive."""

    name = "unlabelled"

    # Any saved model. Its training nodes count as labelled, even if this run lacks their labels.
    kept: FittedModel | None

    def count(self, graph: StoredGraph) -> int:
        return CHECKED_ROWS

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        keys = graph.column("keys", shard)
        first = graph.starts[shard]
        eligible = ~is_labelled(graph.column("labels", shard)) if graph.target else np.ones(len(keys), bool)
        if graph.has_split:
            eligible &= graph.column("split", shard) != EXCLUDED
        if graph.subject:
            eligible &= graph.subject.is_asked(graph.stored_ids(shard)).to_numpy(zero_copy_only=False)
        if self.kept:
            eligible &= ~is_labelled(SavedLabels(graph, self.kept)(first + np.arange(len(keys)))["labels"])
        return draw_nodes(keys, first, CHECKED_ROWS, seed, self.name, eligible)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        return {self.name: Group(items)}


class PredictionChecks(TypedDict):
    """The measurements that are added to the predictions' `Assessment`, and the outcome of the self-test."""

    retested: NotRequired[EstimateJson]
    estimated: NotRequired[EstimateJson]
    confirmed: NotRequired[Confirmation]
    collapse: NotRequired[str]


def check_predictions(
    writer: BundleWriter, context: Context, models: Models, group: str, graded: BundleRef
) -> PredictionChecks:
    """Retest the predictor on the labels that it learnt from, and estimate its score on the unlabelled nodes.

    `graded` holds the predictor's `output` for the labelled nodes of the sample `group`, if that has any. The unit
    stores a score for each labelled node, which `check` averages by segment, and the recipe's reference arrays.
    """
    graph = context.graph
    samples = context.samples
    kind = models.target.kind
    shares = Bundle(models.stacks[-1]).array("shares")
    nodes, saved_labels, labels = _learnt_nodes(context)
    output, as_last_model = _predict_out_of_fold(context, models, nodes)
    learnt = Predicted(as_last_model, graph.degrees_of(nodes))

    checks = PredictionChecks()
    measure = None
    if len(nodes) > 1:
        checks["retested"] = headline_score(kind, output, labels)
        measure = checks["retested"].get("measure")

    def estimate_for(asked: Predicted) -> EstimateJson:
        estimate = estimate_score(kind, learnt, labels, asked).to_json()
        if measure:
            estimate["measure"] = measure
        return estimate

    unlabelled = samples.rows(Unlabelled.name)
    if len(unlabelled) >= LEAST_TESTED_NODES or not len(nodes):
        checks["estimated"] = estimate_for(Predicted(_predict(models, unlabelled), graph.degrees_of(unlabelled)))
    else:  # Nearly every node is labelled, so those stand for the nodes to come.
        checks["estimated"] = estimate_for(learnt)

    scored_nodes = [nodes]
    scores = [_node_scores(output, labels, shares)]
    if group != TRAINING and samples.drawn[group]["sizes"]:
        new_nodes = samples.rows(group)
        new_output = Bundle(graded).array("output")
        new_labels = samples.known(group)["labels"]
        checks["confirmed"] = Confirmation(
            estimated=estimate_for(Predicted(new_output, graph.degrees_of(new_nodes)).first(CHECKED_ROWS)),
            measured=headline_score(kind, new_output[:CHECKED_ROWS], new_labels[:CHECKED_ROWS]),
        )
        scored_nodes.append(new_nodes)
        scores.append(_node_scores(new_output, new_labels, shares))
    writer.add("nodes", np.concatenate(scored_nodes))
    writer.add("scores", np.concatenate(scores))

    tonight = node_inputs(graph, nodes) | {"errors": _squared_errors(output, saved_labels)}
    reference = tonight
    if SavedTrainingSample.name in samples.drawn:
        assert context.workspace.kept
        reference = context.workspace.kept.arrays(REFERENCE) or tonight
        reference_rows, current_rows = unchanged_nodes(reference, tonight)
        expected_errors = reference["errors"][reference_rows]
        if reference is tonight:  # Release 0.3.0 did not store how its predictor did, so a linear probe stands in.
            expected_errors = _errors_of_linear_probe(models, nodes, saved_labels, output)[reference_rows]
        baseline_errors = _squared_errors(np.tile(shares, (len(current_rows), 1)), saved_labels[current_rows])
        if reason := predictor_collapse(expected_errors, tonight["errors"][current_rows], baseline_errors):
            checks["collapse"] = reason
    for name, values in reference.items():
        writer.add(REFERENCE + name, values)
    return checks


def node_score_name(models: Models) -> str:
    """Return what the mean of the stored scores of single nodes is called."""
    if models.target.kind == "classes" and models.target.columns > 2:
        return "accuracy"
    return "R²" if models.target.kind == "real" else "Brier skill score"


def _predict(models: Models, nodes: np.ndarray) -> np.ndarray:
    if not len(nodes):
        return np.empty((0, models.target.columns), np.float32)
    return models.open()(nodes, InputReader(models.inputs).label_free(nodes))


def _learnt_nodes(context: Context) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return some of the nodes that the predictor learnt from, with their labels then, and their labels now."""
    samples = context.samples
    if SavedTrainingSample.name in samples.drawn:
        known = samples.known(SavedTrainingSample.name)
        return samples.rows(SavedTrainingSample.name), known["saved_labels"], known["labels"]
    labels = samples.known(TRAINING)["labels"][:CHECKED_ROWS]
    return samples.rows(TRAINING)[:CHECKED_ROWS], labels, labels


def _predict_out_of_fold(context: Context, models: Models, nodes: np.ndarray) -> np.ndarray:
    """Return two outputs for labelled nodes: as they are written, and with the last model's blend of predictors.

    The last model answers the unlabelled nodes, and a fold's own blend is calibrated differently from it.
    """
    if TRAINING in context.samples.drawn:  # They were predicted when the folds' models were fitted.
        known = context.samples.known(TRAINING)
        outputs = np.stack([models.out_of_fold(known, "main/", with_last_blend=each) for each in (False, True)])
        return outputs[:, : len(nodes)]
    outputs = np.empty((2, len(nodes), models.target.columns), np.float32)
    if not len(nodes):
        return outputs
    predictor = models.open()
    for rows, x, stack in predictor.rows(nodes, predictor.reader.label_free(nodes)):
        blends = stack, stack.with_blend_of(predictor.stacks[-1])
        logits = {name: stack.member_logits(name, x) for name in {*blends[0].used, *blends[1].used}}
        outputs[:, rows] = all_on_host(each.blended(logits) for each in blends)
    return outputs


def _squared_errors(output: np.ndarray, labels: np.ndarray) -> np.ndarray:
    output = with_new_classes(output, labels)
    return ((output - labels_as_matrix(labels, output.shape[1])) ** 2).sum(axis=1, dtype=np.float64)


def _node_scores(output: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a score for each node, whose mean over any nodes is the score that `node_score_name` names."""
    if labels.ndim == 1 and output.shape[1] > 2:
        return (output.argmax(axis=1) == labels).astype(np.float32)
    baseline_errors = _squared_errors(np.tile(shares, (len(labels), 1)), labels)
    scale = max(baseline_errors.sum() / max(len(labels), 1), 1e-30)
    return (1 - _squared_errors(output, labels) / scale).astype(np.float32)


def _errors_of_linear_probe(models: Models, nodes: np.ndarray, labels: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Return the squared leave-one-out errors of ridge regression on the current vectors.

    If there are too few nodes, or the predictor reads no vectors, return the squared errors of `output` instead.
    """
    if len(nodes) >= LEAST_TESTED_NODES and models.inputs.layout.embedding:
        rows = models.inputs.embedding.open(ALL_ROWS)(nodes).values
        output = leave_one_out(rows, labels_as_matrix(labels, models.target.columns), seed=0)
    return _squared_errors(output, labels)

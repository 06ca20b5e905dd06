"""Node labels as a task of the prediction pipeline.

A node's features are its embedding, its own columns, and means over its neighbours. They stay in tiles on the job's
device. The neighbours' labels are features too, so each fold has its own copy of those, made without its own labels.

Features that no label enters are called label-free. A belief is a simple model's prediction of a node's label, which
stands in for a neighbour's label that a model may not see. A recipe is the saved model of an earlier run.

A stack is a blend of predictors. Each model has a main stack, and may have a second one, on the node's own features
alone, as a baseline. These two are its *parts*.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.errors import InputError, RunError
from graphops.io.location import Location
from graphops.matrix.arrays import Array, on_host, take_rows
from graphops.matrix.device_copies import add_array, stored_array
from graphops.outputs.prediction_checks import CHECKED_ROWS, check_predictions
from graphops.predict.assessment import Assessment, assess, with_new_classes
from graphops.predict.decisions import Payoff
from graphops.predict.folds import LEAST_LABELS, Folds
from graphops.predict.heads import BlendingHead, head_for
from graphops.predict.heads.blending import MAIN
from graphops.predict.inputs import InputReader, Inputs, label_free_inputs
from graphops.predict.memory import fit_memory
from graphops.predict.messages import BELIEF, GraphLabels, Labels, fit_belief, with_messages
from graphops.predict.node_explainer import node_rule
from graphops.predict.node_predictor import OUT_OF_FOLD, OWN_COLUMNS, Models, stored_trial
from graphops.predict.pipeline import FeatureTable, FoldModels, PredictionTask, saved_prefix
from graphops.predict.predictors import Arrays, Examples, Predictor, Role
from graphops.predict.saving import SavedLabels, Unseen, saved_folds, saved_layout, saved_target
from graphops.predict.stack import add_arrays, prefixed
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, Receipt, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.labelled import NO_LABELS, TESTED, TRAINING
from graphops.sampling.plan import Context
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.grades import grade_ranking
from graphops.scoring.ridge import leave_one_out

# A task is easy if, on this many labels, a linear probe closes this share of the gap from chance to a perfect score.
# Both values are judgements.
_SCREENED_ROWS = 5000
_NEARLY_PERFECT = 0.997


@dataclass(frozen=True)
class NodeFeatures(FeatureTable):
    """The features of a graph's nodes."""

    context: Context
    head: BlendingHead
    inputs: Inputs
    labels: Labels  # looks up the labels that the models learn from
    scored_group: str  # the name of the sample of labelled nodes that the models are scored on
    label_free: BundleRef | None = None  # the training nodes' features that no label enters, if models are fitted
    beliefs: tuple[BundleRef, ...] = ()
    payoff: Payoff | None = None

    reuses_tuning = True

    @property
    def resources(self) -> Mapping[str, Any]:
        holds = fit_memory(self.context.samples.size(TRAINING), self.inputs.layout.width, self.head.target.columns)
        return {"on_actor": True, "holds": holds, "advice": "lower predict.rows"}

    @property
    def bytes_per_prediction(self) -> int:
        """The memory that one node takes while it is predicted: copies of its features, and the models' outputs."""
        return 4 * (3 * self.inputs.layout.width + self.inputs.embedding.read_width + 12 * self.head.target.columns)

    @property
    def scoring_resources(self) -> dict[str, Any]:
        """The fields of a `Unit` that predicts for a sample of the nodes, and returns an assessment."""
        context = self.context
        rows = max(context.samples.drawn[self.scored_group]["distinct"], min(CHECKED_ROWS, context.graph.nodes))
        return {"on_actor": True, "holds": self.bytes_per_prediction * rows, "expected": Assessment(scores={})}

    def open(self, models: FoldModels) -> Models:
        """Return the models together with all that they need to predict for this graph's nodes."""
        return Models(
            self.folder.name, self.head.target, self.folds, self.inputs, self.labels, models.refs, self.beliefs
        )

    def fit(self, model: int, tuned: Sequence[BundleRef] = ()) -> Arrays:
        x = InputReader(self.inputs).complete(self._label_free_rows(), self.context.samples.rows(TRAINING), model)
        return self._fit_final(x, tuned) if model == self.folds.count else self._fit_fold(x, model)

    def score(self, models: FoldModels) -> Plan[Receipt[Assessment]]:
        """Score the models, and check them against their earlier runs. Raise `RunError` if they have collapsed."""
        arguments = (self.context, self.open(models), self.scored_group)
        folder = self.context.workspace.folder("scores", self.folder.name, self.context.samples, self.payoff)
        scoring = Unit(folder / "scores.json", _assess, (*arguments, self.payoff), **self.scoring_resources)
        scored = yield from run_unit(scoring)
        checking = Unit(folder / "checks.json", check_predictions, (*arguments, scored.ref), **self.scoring_resources)
        checked = yield from run_unit(checking)
        if reason := checked.info.get("collapse"):
            raise RunError(f"nothing was published, because {reason}")
        return Receipt(scored.info | checked.info, checked.ref)

    def fit_belief(self, writer: BundleWriter, model: int) -> None:
        """Fit the simple model whose predictions stand in for the neighbours' labels that `model` may not see."""
        belief = fit_belief(self.head, self._examples(self._label_free_rows(), model), self.inputs.layout.label_width)
        add_arrays(writer, prefixed(BELIEF, belief))

    def _fit_fold(self, x: Array, model: int) -> Arrays:
        """Tune one fold's stacks, and return them with their members' predictions for that fold's own rows."""
        known = self.context.samples.known(TRAINING)
        is_in_fold = self.folds.answered_by(known) == model
        arrays: dict[str, Array] = {}
        for part, examples in self._parts(self._examples(x, model)).items():
            stack = self.head.tune(examples, self._predictors(part, examples))
            trial = self.head.trial(stack, take_rows(x, is_in_fold), known["labels"][is_in_fold])
            arrays |= prefixed(part, stack.arrays) | prefixed(OUT_OF_FOLD + part, {**trial.logits, "y": trial.y})
        return arrays

    def _fit_final(self, x: Array, tuned: Sequence[BundleRef]) -> Arrays:
        """Fit the final stacks on all labels, with the blend and the stopping points of the `tuned` folds."""
        everything = self._examples(x, self.folds.count)
        arrays = {"typical": everything.moments.mean.astype(np.float32), "shares": self.head.mean_label(everything.y)}
        for part, examples in self._parts(everything).items():
            trials = [stored_trial(Bundle(ref), part) for ref in tuned]
            arrays |= prefixed(part, self.head.refit(examples, trials).arrays)
        return arrays

    def _parts(self, examples: Examples) -> dict[str, Examples]:
        """Return the training set of the main stack, and where it applies of a baseline on the node's own features."""
        graph = self.context.graph
        if graph.subject or not (self.inputs.layout.own and graph.edges.count):
            return {MAIN: examples}
        own = examples.only(Role.OWN)
        own.roles[own.having(Role.OWN)[-1]] = 0  # Leave out the last column, which is the degree.
        return {MAIN: examples, OWN_COLUMNS: own}

    def _predictors(self, part: str, examples: Examples) -> list[Predictor]:
        """Return a stack's members. The baseline gets all that suit it, except the slow MLP."""
        if part == MAIN:
            return self.head.predictors_for(examples)
        return [each for each in replace(self.head, predictor="auto").predictors_for(examples) if each.name != "mlp"]

    def _label_free_rows(self) -> Array:
        assert self.label_free
        return stored_array(self.context.workspace.device, self.label_free, "x")

    def _examples(self, x: Array, model: int) -> Examples:
        """Return the rows of `x` that the given model may train on, with their labels."""
        known = self.context.samples.known(TRAINING)
        rows = self.folds.known_to(known, model)
        if len(rows) < LEAST_LABELS or rows.sum() < 3:
            raise InputError(f"predict needs at least {LEAST_LABELS} labels to learn from, and has {len(rows)}")
        roles = self.inputs.layout.roles()[: x.shape[1]]
        return self.head.examples(take_rows(x, rows), roles, known["labels"][rows], self.context.workspace.seed ^ model)


@dataclass(frozen=True)
class NodeTask(PredictionTask[NodeFeatures]):
    """Predicts a label for each node of a graph, or each row of an untimed table, from the `embedding` that won.

    Node columns also feed the embeddings, so `leaks.node_columns` has checked and removed them before this task begins.
    """

    context: Context
    embedding: Embedded
    predictor: str  # the job's `predict.model`
    saved: FittedModel | None  # the recipe, if its predictor answers
    payoff: Payoff | None = None

    def features(self, left_out: Collection[str]) -> Plan[NodeFeatures]:
        table = yield from (self._features_of_saved(self.saved) if self.saved else self._features_to_fit())
        table = replace(table, payoff=self.payoff)
        if not table.inputs.layout.relations:
            return table
        belief = partial(_restore_belief, saved=self.saved) if self.saved else table.fit_belief
        by_model = (partial(belief, model=model) for model in table.folds.models)
        resources = {} if self.saved else table.resources
        beliefs = refs((yield from run_units(units_for(table.folder, "belief", by_model, **resources))))
        inputs = yield from with_messages(
            self.context,
            self.context.workspace.folder("messages", table.folder.name),
            table.inputs,
            target=table.head.target,
            labels=table.labels,
            folds=table.folds,
            beliefs=beliefs,
        )
        return replace(table, inputs=inputs, beliefs=beliefs)

    def _features_to_fit(self) -> Plan[NodeFeatures]:
        """Compute the features that no label enters, and gather those of the training nodes."""
        context = self.context
        workspace = context.workspace
        target = context.graph.target
        drawn = context.samples.drawn
        if drawn[TRAINING]["reason"] or not target:
            raise InputError(f"predict needs labels to learn from, but {drawn[TRAINING]['reason'] or NO_LABELS}")
        rows = context.samples.size(TRAINING)
        folder = workspace.folder("predict", self.embedding, context.samples, self.predictor)
        is_easy = yield from self._is_easy(folder)
        inputs = yield from label_free_inputs(context, self.embedding, target, with_neighbours=not is_easy)
        table = NodeFeatures(
            folds=Folds.for_labels(rows, workspace.seed),
            folder=folder,
            context=context,
            head=head_for(target, "linear" if is_easy and self.predictor == "auto" else self.predictor),
            inputs=inputs,
            labels=GraphLabels(context.graph),
            scored_group=TESTED if drawn[TESTED]["sizes"] else TRAINING,
        )
        size = 4 * rows * inputs.layout.width
        receipt = workspace.beside_embedding(folder, size) / "rows.json"
        gathered = yield from run_unit(Unit(receipt, _gather, (context, inputs), disk=size, **table.resources))
        return replace(table, label_free=gathered.ref)

    def _features_of_saved(self, saved: FittedModel) -> Plan[NodeFeatures]:
        """Compute the features that no label enters, in the layout that the recipe's predictor reads."""
        context = self.context
        target = saved_target(saved)
        layout = saved_layout(saved)
        inputs = yield from label_free_inputs(context, self.embedding, target, with_neighbours=bool(layout.relations))
        if inputs.layout.relations != layout.relations:
            raise InputError("the recipe's predictor needs edges, with graph.directed as in its first run")
        return NodeFeatures(
            folds=saved_folds(saved),
            folder=context.workspace.folder("predict", self.embedding, context.graph),
            context=context,
            head=head_for(target),
            inputs=replace(inputs, layout=layout),
            labels=SavedLabels(context.graph, saved),
            scored_group=Unseen.name,
        )

    def _is_easy(self, folder: Location) -> Plan[bool]:
        """Return whether a linear probe of the embedding is nearly perfect, so that other features are not needed.

        Like the selection of the embedding, this sees the labels of all folds.
        """
        if self.context.samples.size(TRAINING) < _SCREENED_ROWS or self.embedding.saw_labels:
            return False
        holds = 32 * _SCREENED_ROWS * self.embedding.read_width
        arguments = (self.context, self.embedding)
        screening = Unit(folder / "screen.json", _screen, arguments, on_actor=True, holds=holds, expected=False)
        return (yield from run_unit(screening)).info


def _screen(writer: BundleWriter, context: Context, embedding: Embedded) -> bool:
    """Return whether a linear probe of the embedding alone is nearly perfect on the first training nodes."""
    target = context.graph.target
    assert target
    y = context.samples.known(TRAINING)["labels"][:_SCREENED_ROWS]
    vectors = embedding.open_on(embedding.device, ALL_ROWS)(context.samples.rows(TRAINING)[:_SCREENED_ROWS]).values
    output = on_host(leave_one_out(vectors, labels_as_matrix(y, target.columns), context.workspace.seed))
    score = grade_ranking(target.kind, output, y)
    chance = (score.chance.value or 0) if score.chance else 0
    return 1 - (score.estimate.value or 0) <= (1 - _NEARLY_PERFECT) * (1 - chance)


def _gather(writer: BundleWriter, context: Context, inputs: Inputs) -> None:
    """Store the training nodes' label-free features, so that every fold's fit can read them at once."""
    add_array(writer, "x", InputReader(inputs).label_free(context.samples.rows(TRAINING)))


def _restore_belief(writer: BundleWriter, saved: FittedModel, model: int) -> None:
    add_arrays(writer, prefixed(BELIEF, saved.arrays(saved_prefix(model) + BELIEF)))


def _assess(writer: BundleWriter, context: Context, models: Models, group: str, payoff: Payoff | None) -> Assessment:
    """Score the predictions and the baselines on one sampled group, and store the predictions."""
    samples = context.samples
    final = Bundle(models.stacks[-1])
    if not samples.drawn[group]["sizes"]:
        return Assessment(scores={})
    nodes = samples.rows(group)
    known = samples.known(group)
    shares = final.array("shares")
    # The model's own output has the empty name, and the constant baseline is "shares".
    parts = {name: part for name, part in {"": MAIN, "own_columns": OWN_COLUMNS}.items() if final.arrays(part)}
    outputs = {"shares": np.broadcast_to(shares, (len(nodes), len(shares)))}
    if group == TRAINING:
        outputs |= {name: models.out_of_fold(known, part) for name, part in parts.items()}
    else:
        x = InputReader(models.inputs).label_free(nodes)
        outputs |= {name: models.open(part)(nodes, x) for name, part in parts.items()}
    writer.add("output", outputs[""])
    outputs = {name: with_new_classes(each, known["labels"]) for name, each in outputs.items()}
    output = outputs.pop("")
    assessment = assess(models.target.kind, known["labels"], output, outputs)
    if rule := node_rule(models, payoff):
        assessment.update(rule.evaluate(known["labels"], output))
    assessment["scored"] = len(nodes)
    return assessment

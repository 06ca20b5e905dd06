"""Training a graph's predictors: one model without each fold's labels, and a final one on all labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.errors import InputError
from graphops.io.labels import Target
from graphops.io.location import Location
from graphops.matrix.arrays import Array, all_on_host, on_host, take_rows
from graphops.matrix.device_copies import add_array, stored_array
from graphops.predict.folds import LEAST_LABELS, Folds, Known
from graphops.predict.inputs import InputReader, Inputs, label_free_inputs
from graphops.predict.messages import GraphLabels, Labels, fit_belief, with_messages
from graphops.predict.predictors import PREDICTORS, Examples, Moments, Role
from graphops.predict.stack import (
    Stack,
    Trial,
    add_arrays,
    fit_stack,
    predictors_for,
    prefixed,
    refit_stack,
    stored_on,
    try_stack,
    under,
)
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.labelled import TRAINING
from graphops.sampling.plan import Context
from graphops.scoring.calibration import as_matrix
from graphops.scoring.grades import grade_ranking
from graphops.scoring.ridge import leave_one_out

# A task is settled if, on this many labels, a linear probe closes this share of the gap from chance to a perfect score.
# Both values are judgements.
_SCREENED_ROWS = 5000
_NEARLY_PERFECT = 0.997


@dataclass(frozen=True)
class Models:
    """Handles to the folds' models and the final one, with all that they need to predict for one graph's nodes."""

    key: str
    target: Target
    folds: Folds
    inputs: Inputs
    labels: Labels
    stacks: tuple[BundleRef, ...]  # each model's `main/` stack, and any baseline stack of `own/` features
    beliefs: tuple[BundleRef, ...] = ()

    def open(self, part: str = "main/") -> "NodeAnswerer":
        return NodeAnswerer(self, part)

    def out_of_fold(self, known: Known, part: str, *, with_last_blend: bool = False) -> np.ndarray:
        """Return each training row's prediction from its own fold's model, with that model's blend or the last."""
        output = np.empty((len(known["keys"]), self.target.columns), np.float32)
        models = self.folds.answered_by(known)
        *stacks, last = (Stack(Bundle(ref).arrays(part), self.target.kind) for ref in self.stacks)
        for model, stack in enumerate(stacks):
            blend = stack.with_blend_of(last) if with_last_blend else stack
            output[models == model] = blend.blended(_trial(Bundle(self.stacks[model]), part).logits)
        return output


class NodeAnswerer:
    """Predicts for nodes on a worker, giving each node to the model that did not see its label."""

    def __init__(self, models: Models, part: str) -> None:
        self._models = models
        self.reader = InputReader(models.inputs)
        self.stacks = [Stack(stored_on(self.reader.device, ref, part), models.target.kind) for ref in models.stacks]

    def rows(self, nodes: np.ndarray, label_free: Array) -> list[tuple[np.ndarray, Array, Stack]]:
        """Group `nodes` by their model, and return each group's positions, full features and stack."""
        models = self._models.folds.answered_by(self._models.labels(nodes))
        by_model = [(np.flatnonzero(models == model), model) for model in np.unique(models).tolist()]
        return [
            (positions, self.reader.complete(take_rows(label_free, positions), nodes[positions], i), self.stacks[i])
            for positions, i in by_model
        ]

    def __call__(self, nodes: np.ndarray, label_free: Array) -> np.ndarray:
        output = np.empty((len(nodes), self._models.target.columns), np.float32)
        groups = self.rows(nodes, label_free)
        for (positions, _, _), answers in zip(groups, all_on_host(stack(x) for _, x, stack in groups), strict=True):
            output[positions] = answers
        return output


def train(context: Context, result: Embedded, model: str) -> Plan[Models]:
    """Compute the features, and fit every fold's model and the final one. `model` is a predictor's name or "auto"."""
    target = context.graph.target
    workspace = context.workspace
    count = context.samples.size(TRAINING)
    assert target
    folder = workspace.folder("predict", result, context.samples, model)
    folds = Folds.for_labels(count, workspace.seed)
    labels = GraphLabels(context.graph)
    is_settled = yield from _is_settled(context, folder, result)
    inputs = yield from label_free_inputs(context, result, target, with_neighbours=not is_settled)
    model = "linear" if is_settled and model == "auto" else model
    holds = count * (28 * inputs.layout.width + 32 * target.columns) + 40 * min(inputs.layout.width, count) ** 2
    resources: dict[str, Any] = {"on_actor": True, "holds": holds, "advice": "lower predict.rows"}

    gather = partial(_gather, context=context, inputs=inputs)
    size = 4 * count * inputs.layout.width
    gathered = yield from run_unit(
        Unit(workspace.beside_embedding(folder, size) / "rows.json", gather, disk=size, **resources)
    )
    training = _TrainingSet(context, target, folds, inputs, gathered.ref, model)
    beliefs: tuple[BundleRef, ...] = ()
    if inputs.layout.relations:
        belief_fits = (partial(training.fit_belief, model=number) for number in folds.models)
        beliefs = refs((yield from run_units(units_for(folder, "belief", belief_fits, **resources))))
        messages_folder = workspace.folder("messages", folder.name)
        inputs = yield from with_messages(
            context, messages_folder, inputs, target=target, labels=labels, folds=folds, beliefs=beliefs
        )
        training = replace(training, inputs=inputs)
    fold_fits = (partial(training.fit_fold, model=number) for number in range(folds.count))
    *tuning, remaining = units_for(folder, "model", fold_fits, **resources)
    # The final model is tuned on all folds but one, so it can be fitted at the same time as that one. With an odd
    # number of folds, this keeps two cores busy.
    tuned = refs((yield from run_units(tuning)))
    last = Unit(folder / "model-all.json", partial(training.fit_all, by_fold=tuned), **resources)
    others = refs((yield from run_units([remaining, last])))
    return Models(folder.name, target, folds, inputs, labels, (*tuned, *others), beliefs)


def _is_settled(context: Context, folder: Location, result: Embedded) -> Plan[bool]:
    """Return whether a linear probe of the embedding is nearly perfect, so that other features are not needed.

    Like the selection of the embedding, this sees the labels of all folds.
    """
    if context.samples.size(TRAINING) < _SCREENED_ROWS or result.saw_labels:
        return False
    holds = 32 * _SCREENED_ROWS * result.read_width
    screen = partial(_screen, context=context, result=result)
    return (yield from run_unit(Unit(folder / "screen.json", screen, on_actor=True, holds=holds, expected=False))).info


def _screen(writer: BundleWriter, context: Context, result: Embedded) -> bool:
    target = context.graph.target
    rows = slice(_SCREENED_ROWS)
    assert target
    y = context.samples.known(TRAINING)["labels"][rows]
    h = result.open_on(result.device, ALL_ROWS)(context.samples.rows(TRAINING)[rows]).values
    output = on_host(leave_one_out(h, as_matrix(y, target.columns), context.workspace.seed))
    score = grade_ranking(target.kind, output, y)
    chance = (score.chance.value or 0) if score.chance else 0
    return 1 - (score.estimate.value or 0) <= (1 - _NEARLY_PERFECT) * (1 - chance)


def _gather(writer: BundleWriter, context: Context, inputs: Inputs) -> None:
    add_array(writer, "x", InputReader(inputs).label_free(context.samples.rows(TRAINING)))


@dataclass(frozen=True)
class _TrainingSet:
    """The training rows of a graph, with the methods that units call to fit each model."""

    context: Context
    target: Target
    folds: Folds
    inputs: Inputs
    label_free: BundleRef  # the training nodes' features that no label enters
    model: str

    def fit_belief(self, writer: BundleWriter, model: int) -> None:
        belief = fit_belief(self._examples(self._label_free(), model), self.inputs.layout.label_width)
        add_arrays(writer, prefixed("belief/", belief))

    def fit_fold(self, writer: BundleWriter, model: int) -> None:
        """Fit one fold's stacks, and store them with their members' predictions for that fold's rows."""
        x = self._rows(model)
        known = self.context.samples.known(TRAINING)
        examples = self._examples(x, model)
        unseen = self.folds.answered_by(known) == model
        for part, part_examples in self._parts(examples).items():
            if part == "main/":
                predictors = predictors_for(self.model, part_examples)
            else:
                predictors = [each for each in predictors_for("auto", part_examples) if each.name != "mlp"]
            stack = fit_stack(part_examples, predictors)
            trial = try_stack(stack, take_rows(x, unseen), known["labels"][unseen])
            arrays = prefixed(part, stack.arrays) | prefixed(f"tried/{part}", {**trial.logits, "y": trial.y})
            add_arrays(writer, arrays)

    def fit_all(self, writer: BundleWriter, by_fold: Sequence[BundleRef]) -> None:
        """Fit the final stacks on all labels, with the blend and stopping points of the folds in `by_fold`."""
        examples = self._examples(self._rows(self.folds.count), self.folds.count)
        for part, part_examples in self._parts(examples).items():
            trials = [_trial(Bundle(ref), part) for ref in by_fold]
            add_arrays(writer, prefixed(part, refit_stack(part_examples, trials).arrays))
        writer.add("typical", examples.moments.mean.astype(np.float32))
        writer.add("shares", as_matrix(examples.y, examples.columns).mean(axis=0, dtype=np.float64))

    def _parts(self, examples: Examples) -> dict[str, Examples]:
        """Return the training set of the main stack, and where it applies of a baseline on the node's own features."""
        graph = self.context.graph
        if graph.subject or not (self.inputs.layout.own and graph.edges.count):
            return {"main/": examples}
        own = examples.only(Role.OWN)
        own.roles[own.having(Role.OWN)[-1]] = 0  # leave out the last column, which is the degree
        return {"main/": examples, "own/": own}

    def _label_free(self) -> Array:
        return stored_array(self.context.workspace.device, self.label_free, "x")

    def _rows(self, model: int) -> Array:
        return InputReader(self.inputs).complete(self._label_free(), self.context.samples.rows(TRAINING), model)

    def _examples(self, x: Array, model: int) -> Examples:
        """Return the rows of `x` that the given model may train on, with their labels."""
        workspace = self.context.workspace
        known = self.context.samples.known(TRAINING)
        rows = self.folds.known_to(known, model)
        if len(rows) < LEAST_LABELS or rows.sum() < 3:
            raise InputError(f"predict needs at least {LEAST_LABELS} labels to learn from, and has {len(rows)}")
        x = take_rows(x, rows)
        return Examples(
            x=x,
            moments=Moments.of(x),
            roles=self.inputs.layout.roles()[: x.shape[1]],
            y=known["labels"][rows],
            kind=self.target.kind,
            columns=self.target.columns,
            held=np.zeros(int(rows.sum()), bool),
            seed=workspace.seed ^ model,
        )


def _trial(bundle: Bundle, part: str) -> Trial:
    tried = bundle.arrays(f"tried/{part}")
    arrays = bundle.arrays(part)
    logits = {kind.name: tried[kind.name] for kind in PREDICTORS if kind.name in tried}
    return Trial(logits, tried["y"], {name: int(under(f"{name}/", arrays)["iterations"][0]) for name in logits})

"""Fitting one model without each fold, and a last one on all the labels."""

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

_SCREENED_ROWS, _AS_GOOD_AS_PERFECT = 5000, 0.997


@dataclass(frozen=True)
class Models:
    """All that answers for the nodes of one graph."""

    key: str
    target: Target
    folds: Folds
    inputs: Inputs
    labels: Labels
    stacks: tuple[BundleRef, ...]  # one for each of the folds' models: its `main/` stack, and one of `own/` columns
    beliefs: tuple[BundleRef, ...] = ()

    def open(self, part: str = "main/") -> "NodeAnswerer":
        return NodeAnswerer(self, part)

    def out_of_fold(self, known: Known, part: str, *, with_last_blend: bool = False) -> np.ndarray:
        """Return what each training row got from the model of its own fold, with its own blend or the last model's."""
        output = np.empty((len(known["keys"]), self.target.columns), np.float32)
        models = self.folds.answered_by(known)
        *stacks, last = (Stack(Bundle(ref).arrays(part), self.target.kind) for ref in self.stacks)
        for model, stack in enumerate(stacks):
            blend = stack.with_blend_of(last) if with_last_blend else stack
            output[models == model] = blend.blended(_trial(Bundle(self.stacks[model]), part).logits)
        return output


class NodeAnswerer:
    def __init__(self, models: Models, part: str) -> None:
        self._models, self.reader = models, InputReader(models.inputs)
        self.stacks = [Stack(stored_on(self.reader.device, ref, part), models.target.kind) for ref in models.stacks]

    def rows(self, nodes: np.ndarray, label_free: Array) -> list[tuple[np.ndarray, Array, Stack]]:
        """For each model that answers some of `nodes`: their positions, their inputs, and its stack."""
        models = self._models.folds.answered_by(self._models.labels(nodes))
        own = [(np.flatnonzero(models == model), model) for model in np.unique(models).tolist()]
        return [(at, self.reader.complete(take_rows(label_free, at), nodes[at], i), self.stacks[i]) for at, i in own]

    def __call__(self, nodes: np.ndarray, label_free: Array) -> np.ndarray:
        output = np.empty((len(nodes), self._models.target.columns), np.float32)
        asked = self.rows(nodes, label_free)
        for (at, _, _), answers in zip(asked, all_on_host(stack(x) for _, x, stack in asked), strict=True):
            output[at] = answers
        return output


def train(context: Context, result: Embedded, model: str) -> Plan[Models]:
    target, workspace, count = context.graph.target, context.workspace, context.samples.size(TRAINING)
    assert target
    folder = workspace.folder("predict", result, context.samples, model)
    folds, labels = Folds.for_labels(count, workspace.seed), GraphLabels(context.graph)
    is_settled = yield from _is_settled(context, folder, result)
    inputs = yield from label_free_inputs(context, result, target, with_neighbours=not is_settled)
    model = "linear" if is_settled and model == "auto" else model
    holds = count * (28 * inputs.layout.width + 32 * target.columns) + 40 * min(inputs.layout.width, count) ** 2
    declared: dict[str, Any] = {"on_actor": True, "holds": holds, "advice": "lower predict.rows"}

    gather = partial(_gather, context=context, inputs=inputs)
    size = 4 * count * inputs.layout.width
    gathered = yield from run_unit(
        Unit(workspace.beside_embedding(folder, size) / "rows.json", gather, disk=size, **declared)
    )
    training = _TrainingSet(context, target, folds, inputs, gathered.ref, model)
    beliefs: tuple[BundleRef, ...] = ()
    if inputs.layout.relations:
        believing = (partial(training.fit_belief, model=number) for number in folds.models)
        beliefs = refs((yield from run_units(units_for(folder, "belief", believing, **declared))))
        place = workspace.folder("messages", folder.name)
        inputs = yield from with_messages(
            context, place, inputs, target=target, labels=labels, folds=folds, beliefs=beliefs
        )
        training = replace(training, inputs=inputs)
    fitting = (partial(training.fit_fold, model=number) for number in range(folds.count))
    *tuning, remaining = units_for(folder, "model", fitting, **declared)
    # The last model is tuned by all folds but one, and runs beside that one: they are odd in number.
    tuned = refs((yield from run_units(tuning)))
    last = Unit(folder / "model-all.json", partial(training.fit_all, by_fold=tuned), **declared)
    others = refs((yield from run_units([remaining, last])))
    return Models(folder.name, target, folds, inputs, labels, (*tuned, *others), beliefs)


def _is_settled(context: Context, folder: Location, result: Embedded) -> Plan[bool]:
    """Whether a linear model of the embedding leaves nothing to gain. Like the race, it sees all labels."""
    if context.samples.size(TRAINING) < _SCREENED_ROWS or result.saw_labels:
        return False
    holds = 32 * _SCREENED_ROWS * result.read_width
    screen = partial(_screen, context=context, result=result)
    return (yield from run_unit(Unit(folder / "screen.json", screen, on_actor=True, holds=holds, expected=False))).info


def _screen(writer: BundleWriter, context: Context, result: Embedded) -> bool:
    target, rows = context.graph.target, slice(_SCREENED_ROWS)
    assert target
    y = context.samples.known(TRAINING)["labels"][rows]
    h = result.open_on(result.device, ALL_ROWS)(context.samples.rows(TRAINING)[rows]).values
    output = on_host(leave_one_out(h, as_matrix(y, target.columns), context.workspace.seed))
    found = grade_ranking(target.kind, output, y)
    chance = (found.chance.value or 0) if found.chance else 0
    return 1 - (found.estimate.value or 0) <= (1 - _AS_GOOD_AS_PERFECT) * (1 - chance)


def _gather(writer: BundleWriter, context: Context, inputs: Inputs) -> None:
    add_array(writer, "x", InputReader(inputs).label_free(context.samples.rows(TRAINING)))


@dataclass(frozen=True)
class _TrainingSet:
    context: Context
    target: Target
    folds: Folds
    inputs: Inputs
    label_free: BundleRef  # the training nodes' rows
    model: str

    def fit_belief(self, writer: BundleWriter, model: int) -> None:
        belief = fit_belief(self._examples(self._label_free(), model), self.inputs.layout.label_width)
        add_arrays(writer, prefixed("belief/", belief))

    def fit_fold(self, writer: BundleWriter, model: int) -> None:
        x, known = self._rows(model), self.context.samples.known(TRAINING)
        examples, unseen = self._examples(x, model), self.folds.answered_by(known) == model
        for part, given in self._parts(examples).items():
            if part == "main/":
                predictors = predictors_for(self.model, given)
            else:
                predictors = [each for each in predictors_for("auto", given) if each.name != "mlp"]
            stack = fit_stack(given, predictors)
            trial = try_stack(stack, take_rows(x, unseen), known["labels"][unseen])
            arrays = prefixed(part, stack.arrays) | prefixed(f"tried/{part}", {**trial.logits, "y": trial.y})
            add_arrays(writer, arrays)

    def fit_all(self, writer: BundleWriter, by_fold: Sequence[BundleRef]) -> None:
        examples = self._examples(self._rows(self.folds.count), self.folds.count)
        for part, given in self._parts(examples).items():
            trials = [_trial(Bundle(ref), part) for ref in by_fold]
            add_arrays(writer, prefixed(part, refit_stack(given, trials).arrays))
        writer.add("typical", examples.moments.mean.astype(np.float32))
        writer.add("shares", as_matrix(examples.y, examples.columns).mean(axis=0, dtype=np.float64))

    def _parts(self, examples: Examples) -> dict[str, Examples]:
        """The stack that predicts, and for comparison one that has the node's own columns alone."""
        graph = self.context.graph
        if graph.subject or not (self.inputs.layout.own and graph.edges.count):
            return {"main/": examples}
        own = examples.only(Role.OWN)
        own.roles[own.having(Role.OWN)[-1]] = 0  # the degree
        return {"main/": examples, "own/": own}

    def _label_free(self) -> Array:
        return stored_array(self.context.workspace.device, self.label_free, "x")

    def _rows(self, model: int) -> Array:
        return InputReader(self.inputs).complete(self._label_free(), self.context.samples.rows(TRAINING), model)

    def _examples(self, x: Array, model: int) -> Examples:
        workspace, known = self.context.workspace, self.context.samples.known(TRAINING)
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
    tried, arrays = bundle.arrays(f"tried/{part}"), bundle.arrays(part)
    logits = {kind.name: tried[kind.name] for kind in PREDICTORS if kind.name in tried}
    return Trial(logits, tried["y"], {name: int(under(f"{name}/", arrays)["iterations"][0]) for name in logits})

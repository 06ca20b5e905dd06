"""Drawing the metrics' samples, and embedding the candidates on each graph that some metric asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from graphops.embedding.carry import restore_fits, turn_onto_anchors
from graphops.embedding.embedded import Embedded
from graphops.embedding.inputs import Stored
from graphops.embedding.plan import embed_recipes
from graphops.embedding.recipe import Recipe
from graphops.metrics import Metric
from graphops.metrics.base import ResultName
from graphops.partition.stored import StoredGraph
from graphops.sampling.anchors import Anchors
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context, draw_samples
from graphops.store.units import Plan, side_by_side
from graphops.store.workspace import Workspace
from graphops_workflows.job.preflight import Prepared

Results = Mapping[ResultName, Embedded]


@dataclass(frozen=True)
class Trial:
    """One graph, the recipes on it, and the metrics that score them there with the groups that each reads."""

    context: Context
    recipes: Mapping[ResultName, Recipe]
    metrics: list[tuple[Metric, list[str]]]

    @property
    def controls(self) -> list[ResultName]:
        return [name for name, recipe in self.recipes.items() if recipe.is_noise]


def prepare_trials(
    prepared: Prepared, workspace: Workspace, graph: StoredGraph, outside: Mapping[str, Stored]
) -> Plan[list[Trial]]:
    """The first trial has the whole graph."""
    wanted = [metric.samples(prepared.job) for metric in prepared.metrics]
    for_outputs = [output.samples() for output in prepared.job.outputs]
    context = yield from draw_samples(workspace, graph, chain(*wanted, *for_outputs, [Anchors(workspace.kept)]))
    context = yield from restore_fits(context, next(iter(prepared.recipes(graph.size, outside).values())))
    views = yield from side_by_side(metric.view(context) for metric in prepared.metrics)
    trials = {
        view.key: Trial(
            replace(context, graph=view, fits=context.fits if view is graph else {}),
            prepared.recipes(view.size, outside),
            [],
        )
        for view in (graph, *views)
    }
    for metric, samples, view in zip(prepared.metrics, wanted, views, strict=True):
        groups = context.samples.groups(samples) + ([ALL_ROWS] if metric.reads_all_rows else [])
        trials[view.key].metrics.append((metric, groups))
    return list(trials.values())


def output_groups(prepared: Prepared, whole: Trial) -> list[str]:
    samples = chain(*(output.samples() for output in prepared.job.outputs))
    return [ALL_ROWS, Anchors.name, *whole.context.samples.groups(samples)]


def embed_trials(prepared: Prepared, trials: list[Trial]) -> Plan[list[Results]]:
    plans = []
    for trial in trials:
        groups = [group for _, groups in trial.metrics for group in groups]
        if trial is trials[0] and prepared.saves_all:
            groups += output_groups(prepared, trial)
        elif trial is trials[0] and (groups or prepared.job.save == "none"):  # otherwise they come with the saving
            groups.append(Anchors.name)
        plans.append(embed_results(trial, trial.recipes, groups))
    return side_by_side(plans)


def embed_results(trial: Trial, names: Iterable[ResultName], groups: list[str]) -> Plan[Results]:
    recipes = {name: trial.recipes[name] for name in names}
    embedded = yield from embed_recipes(trial.context, recipes.values(), groups)
    results = [embedded[recipe] for recipe in recipes.values()]
    if Anchors.name in groups:
        results = yield from side_by_side(map(partial(turn_onto_anchors, trial.context), recipes.values(), results))
    return dict(zip(recipes, results, strict=True))

"""Drawing the metrics' samples, and embedding the candidates on each graph that some metric asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from graphops.embedding.embedded import Embedded
from graphops.embedding.inputs import Stored
from graphops.embedding.plan import embed_recipes
from graphops.embedding.recipe import Recipe
from graphops.metrics import Metric
from graphops.metrics.base import ResultName
from graphops.partition.stored import StoredGraph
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


def prepare_trials(
    prepared: Prepared, workspace: Workspace, graph: StoredGraph, outside: Mapping[str, Stored]
) -> Plan[list[Trial]]:
    """The first trial has the whole graph."""
    wanted = [metric.samples(prepared.job) for metric in prepared.metrics]
    context = yield from draw_samples(workspace, graph, (sample for samples in wanted for sample in samples))
    views = yield from side_by_side(metric.view(context) for metric in prepared.metrics)
    trials = {
        view.key: Trial(replace(context, graph=view), prepared.recipes(view.size, outside), [])
        for view in (graph, *views)
    }
    for metric, samples, view in zip(prepared.metrics, wanted, views, strict=True):
        trials[view.key].metrics.append((metric, context.samples.groups(samples)))
    return list(trials.values())


def embed_trials(trials: list[Trial], *, saves_all: bool) -> Plan[list[Results]]:
    plans = []
    for trial in trials:
        groups = [group for _, groups in trial.metrics for group in groups]
        if saves_all and trial is trials[0]:
            groups.append(ALL_ROWS)
        plans.append(embed_results(trial, trial.recipes, groups))
    return side_by_side(plans)


def embed_results(trial: Trial, names: Iterable[ResultName], groups: list[str]) -> Plan[Results]:
    recipes = {name: trial.recipes[name] for name in names}
    embedded = yield from embed_recipes(trial.context, recipes.values(), groups)
    return {name: embedded[recipe] for name, recipe in recipes.items()}

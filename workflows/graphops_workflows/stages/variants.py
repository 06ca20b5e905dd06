"""The graphs on which candidates are embedded: the whole graph, and each view of it that a metric asks for.

A *view* is a copy of the graph with other edges. Link prediction, for example, embeds each candidate again without the
edges that it tests on. A *result* is a candidate at one depth, and a *group* is a named sample of nodes.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from graphops.embedding.alignment import align_onto_anchors
from graphops.embedding.embedded import Embedded
from graphops.embedding.evaluate import Evaluator
from graphops.embedding.expression import Expr
from graphops.embedding.model import restore_fits
from graphops.embedding.source import Stored
from graphops.matrix.residency import Residency
from graphops.metrics import Metric
from graphops.metrics.base import ResultName
from graphops.model.anchors import restore_anchors
from graphops.outputs.predictions import Predictions
from graphops.partition.stored import StoredGraph
from graphops.runtime.units import Plan, side_by_side
from graphops.runtime.workspace import Workspace
from graphops.sampling.anchors import Anchors
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context, draw_samples
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.trained_on import latest_edge_cutoff, seen_splits

Results = Mapping[ResultName, Embedded]


@dataclass(frozen=True)
class GraphVariant:
    """One version of the graph, with the results' expressions on it, and its metrics with the groups they read."""

    evaluator: Evaluator
    exprs: Mapping[ResultName, Expr]
    metrics: list[tuple[Metric, list[str]]]

    @property
    def context(self) -> Context:
        return self.evaluator.context

    @property
    def controls(self) -> list[ResultName]:
        """The results that are pure noise."""
        return [name for name, expr in self.exprs.items() if expr.is_noise]

    def embed(
        self,
        names: Iterable[ResultName],
        groups: Collection[str],
        later: Iterable[ResultName] = (),
        *,
        saved: bool = False,
    ) -> Plan[Results]:
        """Compute the named results.

        If `groups` includes the anchor nodes, the results are rotated to match the saved model's vectors of them.

        `groups`, `later` and `saved` are as in `Evaluator.evaluate`.
        """
        exprs = {name: self.exprs[name] for name in names}
        later_exprs = [self.exprs[name] for name in later]
        embedded = yield from self.evaluator.evaluate(exprs.values(), groups, later=later_exprs, saved=saved)
        results = [embedded[expr] for expr in exprs.values()]
        if Anchors.name in groups:
            results = yield from side_by_side(map(partial(align_onto_anchors, self.context), exprs.values(), results))
        return dict(zip(exprs, results, strict=True))


def prepare_variants(
    job: ResolvedJob, workspace: Workspace, graph: StoredGraph, outside: Mapping[str, Stored]
) -> Plan[list[GraphVariant]]:
    """Draw the samples, restore any recipe, and build each metric's view. The first variant is the whole graph.

    A recipe is a saved model. `outside` holds the vectors that the user computed elsewhere, by candidate.
    """
    graph = graph.within(workspace.room).holding_out_from(latest_edge_cutoff(job.exposure.values()))
    metric_samples = [metric.samples(job.job) for metric in job.metrics]
    output_samples = [output.samples(workspace.kept) for output in job.job.outputs]
    # All candidates are scored on the same labels, which must be those that none of them was trained on.
    scoring_graph = graph.without_labels_of(seen_splits(job.exposure.values()))
    context = yield from draw_samples(
        workspace, scoring_graph, chain(*metric_samples, *output_samples, [Anchors(workspace.kept)])
    )
    context = replace(context, graph=graph, whole=graph)
    recipe_expr = next(iter(job.exprs(graph.size, outside).values()))  # a job with a recipe has only one
    context = yield from restore_fits(context, recipe_expr)
    predict = job.job.predict if isinstance(job.job.predict, Predictions) else Predictions()
    context = yield from restore_anchors(context, recipe_expr, predict.rows)
    views = yield from side_by_side(metric.view(context) for metric in job.metrics)
    residency = Residency(workspace)
    variants = {}
    for view in (graph, *views):
        view_context = replace(context, graph=view, fits=context.fits if view is graph else {})
        variants[view.key] = GraphVariant(Evaluator(view_context, residency), job.exprs(view.size, outside), [])
    for metric, samples, view in zip(job.metrics, metric_samples, views, strict=True):
        groups = context.samples.groups(samples) + ([ALL_ROWS] if metric.reads_all_rows else [])
        variants[view.key].metrics.append((metric, groups))
    return list(variants.values())

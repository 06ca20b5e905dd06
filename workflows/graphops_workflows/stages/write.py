"""Computing all rows of the chosen results, and writing them and the outputs that are made from them.

A *result* is one candidate embedding at one depth. Files go to the `staging` folder, from which a later step publishes
them. *Outside* vectors are those that the user made elsewhere.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from graphops.io.location import Location
from graphops.metrics.base import ResultName
from graphops.outputs.base import Output, Written
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.node_rows import StagedRows
from graphops.outputs.ranked import RankerInputs
from graphops.outputs.vectors import save
from graphops.runtime.bundle import BundleRef
from graphops.runtime.units import Plan, side_by_side
from graphops.sampling.anchors import Anchors
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context, draw_samples
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.trained_on import seen_splits
from graphops_workflows.stages.variants import GraphVariant, Results

_MAX_MONITORED = 4  # a judgement: with `save: all`, monitoring every result would make the history as large as a run


class Choice(NamedTuple):
    """The recommended result, the results to save, and the result that each output is made from."""

    recommended: ResultName
    saved: Collection[ResultName]
    outputs: Mapping[Output, ResultName]


class Staged(NamedTuple):
    """What the writing stage has left in the staging folder."""

    parts: dict[str, list[Location]]  # the files, by their folder in the output
    outputs: dict[Output, Written]
    results: Results  # the computed results, from which the anchors' rows can be read
    vector_rows: StagedRows | None  # the recommended result's records, for the saved model
    summaries: dict[ResultName, tuple[BundleRef, ...]]  # for each saved result that `check` monitors node by node


def write_results(
    job: ResolvedJob, whole: GraphVariant, scored: Results, choice: Choice, staging: Location
) -> Plan[Staged]:
    """Compute the chosen results for all nodes, and write their vectors and outputs to `staging`."""
    wanted = dict.fromkeys([*choice.saved, *choice.outputs.values()])
    context = whole.context
    full = {**scored, **(yield from whole.embed(wanted, [ALL_ROWS, Anchors.name]))}

    def write(output: Output, name: ResultName) -> Plan[Written]:
        # Training a ranker needs the embedding again, without some of the edges.
        can_embed_again = name.candidate not in job.outside and not job.linked
        if isinstance(output, Neighbours) and output.is_reranked(context.graph, job.similarity) and can_embed_again:
            retrieved = RankerInputs(whole.exprs[name], job.inputs)
            return (yield from output.write_reranked(context, full[name], staging, retrieved))
        output_context = yield from _context_for(job, context, output, name)
        return (yield from output.write(output_context, full[name], staging, job.similarity))

    writing = (write(output, name) for output, name in choice.outputs.items())
    # Outside vectors are monitored in their original form, by `stage_monitoring`.
    computed_here = [name for name in choice.saved if name.candidate not in job.outside]
    watched = sorted(computed_here, key=lambda name: name != choice.recommended)[:_MAX_MONITORED]
    saving = (
        save(
            context,
            name,
            full[name],
            staging,
            job.similarity,
            with_rows=name == choice.recommended,
            is_watched=name in watched,
        )
        for name in choice.saved
    )
    plans: list[Plan[Any]] = [side_by_side(writing), side_by_side(saving)]
    written, saved = yield from side_by_side(plans)
    vectors = dict(zip(choice.saved, saved, strict=True))
    outputs = dict(zip(choice.outputs, written, strict=True))
    parts = {f"embeddings/{name}": each.parts for name, each in vectors.items()}
    parts |= {output.folder: output_files.parts for output, output_files in outputs.items()}
    rows = vectors[choice.recommended].rows if choice.recommended in vectors else None
    return Staged(parts, outputs, full, rows, {name: vectors[name].summaries for name in watched})


def _context_for(job: ResolvedJob, context: Context, output: Output, source: ResultName) -> Plan[Context]:
    """Return a context whose samples have every label that the output's own source was not trained on.

    The ranking leaves out the labels that any candidate was trained on, but a predictor needs to leave out only its
    source's.
    """
    wanted = output.samples(context.workspace.kept)
    if not (wanted and seen_splits(job.exposure.values())):
        return context
    seen = job.exposure.get(source.candidate)
    graph = context.graph.without_labels_of(seen_splits([seen] if seen and not seen.is_only_suspected else []))
    drawn = yield from draw_samples(context.workspace, graph, [*wanted, Anchors(context.workspace.kept)])
    return replace(context, graph=graph, samples=drawn.samples)

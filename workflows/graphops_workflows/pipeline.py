"""The whole job: partition, sample, embed, score, rank and save."""

from collections.abc import Mapping, Sequence

from graphops.embedding.theory import Resolved
from graphops.io.location import Location
from graphops.io.matrix import Matrix
from graphops.partition.plan import default_shards, join_outside, partition
from graphops.partition.stored import StoredGraph
from graphops_workflows import results
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.output import Outcome
from graphops_workflows.preflight import Prepared
from graphops_workflows.ranking import ResultName, result_label, winners
from graphops_workflows.stages.context import Context
from graphops_workflows.stages.embed import embed_results, source_for
from graphops_workflows.stages.sample import LINKS, draw_samples
from graphops_workflows.stages.save import save
from graphops_workflows.stages.score import groups_to_score, score_results
from graphops_workflows.stages.slabs import ALL_ROWS, Source
from graphops_workflows.stages.views import sparsified, without_held_out


def run_pipeline(executor: Executor, prepared: Prepared, scratch: Location, staging: Location) -> Outcome:
    job, inputs = prepared.job, prepared.inputs
    context = Context(job, prepared.metrics, scratch, prepared.actors)
    every = [(candidate, depth) for candidate in prepared.candidates for depth in candidate.depths]

    with executor.stage("partition"):
        shards = job.resources.shards or default_shards(inputs, prepared.outside.values())
        partitioned = executor.run(partition(inputs, scratch, shards))
        graph = partitioned.graph
        joined = {
            name: executor.run(join_outside(table, inputs, graph, scratch)) for name, table in prepared.outside.items()
        }
    results.log_profile(partitioned, joined)
    candidates, outside = prepared.resolve(graph.size), {name: found[:2] for name, found in joined.items()}
    executor.backend.size_actors(prepared.needs(graph.size).actor_memory)

    with executor.stage("sample"):
        samples = executor.run(draw_samples(context, graph))
        sources = _sources(executor, context, candidates, graph, outside)
        if links := "link_prediction" in prepared.metrics:
            visible = executor.run(without_held_out(context, graph))
            link_sources = _sources(executor, context, prepared.resolve(visible.size), visible, outside)

    with executor.stage("embed"):
        all_saved = job.save == "all" or (job.save == "best" and len(every) == 1)  # then one pass serves both
        groups = groups_to_score(context, samples) + [ALL_ROWS] * all_saved
        embedded = embed_results(executor, context, every, sources, groups, samples)
        held_out = embed_results(executor, context, every, link_sources, [LINKS], samples) if links else {}

    with executor.stage("score"):
        scores = score_results(executor, context, graph, samples, embedded, held_out)
    rankings = results.rank_all(scores, embedded, samples)
    findings = results.findings(partitioned, samples, candidates, sources, joined, embedded, scores, rankings)

    with executor.stage("save"):
        chosen: list[ResultName] = list(embedded) if all_saved else []
        if job.save == "best" and not all_saved:
            chosen = list(dict.fromkeys(winners(rankings).values()))
            again = [(embedded[name].candidate, name[1]) for name in chosen]
            embedded = embed_results(executor, context, again, sources, [ALL_ROWS], samples)
        if job.resources.device == "cuda":
            executor.backend.reset()
        parts = executor.run_all([save(context, graph, embedded[name], staging) for name in chosen])
    return Outcome(findings, dict(zip(map(result_label, chosen), parts, strict=True)))


def _sources(
    executor: Executor,
    context: Context,
    candidates: Sequence[Resolved],
    graph: StoredGraph,
    outside: Mapping[str, tuple[Matrix, str]],
) -> dict[str, Source]:
    sparsifiers = list(dict.fromkeys(how for resolved in candidates if (how := resolved.candidate.sparsify)))
    views = dict(
        zip(sparsifiers, executor.run_all([sparsified(context, graph, how) for how in sparsifiers]), strict=True)
    )
    return {
        resolved.candidate.name: source_for(
            resolved,
            views[how] if (how := resolved.candidate.sparsify) else graph,
            outside.get(resolved.candidate.name),
        )
        for resolved in candidates
    }

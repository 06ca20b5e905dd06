"""The whole job: partition, sample, embed, score, rank and save."""

from graphops.embedding.inputs import Stored
from graphops.partition.homophily import homophily
from graphops.partition.plan import join_outside, partition
from graphops.sampling.base import ALL_ROWS
from graphops.store.location import Location
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.preflight import Prepared
from graphops_workflows.results.findings import findings, log_profile
from graphops_workflows.results.output import Outcome
from graphops_workflows.results.ranking import rank_all, winners
from graphops_workflows.stages.embed import embed_results, embed_trials, prepare_trials
from graphops_workflows.stages.needs import estimate_needs
from graphops_workflows.stages.save import save
from graphops_workflows.stages.score import score_results


def run_pipeline(executor: Executor, prepared: Prepared, scratch: Location, staging: Location) -> Outcome:
    job, inputs, workspace = prepared.job, prepared.inputs, prepared.workspace(scratch)

    with executor.stage("partition"):
        partitioned = executor.run(partition(inputs, scratch, prepared.shards))
        graph, profile = partitioned.graph, partitioned.profile
        joined = {
            name: executor.run(join_outside(table, inputs, graph, scratch)) for name, table in prepared.outside.items()
        }
    log_profile(partitioned, joined)
    outside = {name: Stored(found.key, found.matrix) for name, found in joined.items()}
    executor.backend.size_actors(estimate_needs(prepared, graph, outside).actor_memory)

    with executor.stage("sample"):
        profile["homophily"] = executor.run(homophily(workspace, graph))
        trials = executor.run(prepare_trials(prepared, workspace, graph, outside))
        whole = trials[0]

    with executor.stage("embed"):
        embedded = executor.run(embed_trials(trials, saves_all=prepared.saves_all))

    with executor.stage("score"):
        scores = executor.run(score_results(trials, embedded))
    rankings = rank_all(scores, [name for name, recipe in whole.recipes.items() if recipe.is_noise])
    found = findings(
        prepared, whole.context, profile, joined=joined, results=embedded[0], scores=scores, rankings=rankings
    )

    with executor.stage("save"):
        saved = embedded[0]
        if not prepared.saves_all:
            chosen = winners(rankings).values() if job.save == "best" else []
            saved = executor.run(embed_results(whole, chosen, [ALL_ROWS]))
        if job.resources.device == "cuda":
            executor.backend.reset()
        parts = executor.run_all([save(whole.context, name, result, staging) for name, result in saved.items()])
    return Outcome(found, {f"embeddings/{name}": staged for name, staged in zip(saved, parts, strict=True)})

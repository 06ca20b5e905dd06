"""The whole job: partition, sample, embed, score, rank and save."""

from dataclasses import replace

from graphops.embedding.inputs import Stored
from graphops.metrics.base import ResultName, Scores
from graphops.partition.homophily import homophily
from graphops.partition.plan import join_outside, partition
from graphops.sampling.giveaway import giveaways
from graphops.store.location import Location
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.preflight import Prepared
from graphops_workflows.progress import log
from graphops_workflows.results.document import Ranking, name_of
from graphops_workflows.results.findings import describe_output, findings, log_profile
from graphops_workflows.results.output import Outcome
from graphops_workflows.results.ranking import rank_all, winners
from graphops_workflows.results.recommendation import recommend
from graphops_workflows.stages.embed import embed_trials, prepare_trials
from graphops_workflows.stages.keep import keep
from graphops_workflows.stages.needs import estimate_needs
from graphops_workflows.stages.recipe import recipe_command, stage_recipe
from graphops_workflows.stages.score import score_results
from graphops_workflows.stages.write import Choice, write_results


def run_pipeline(executor: Executor, prepared: Prepared, scratch: Location, staging: Location) -> Outcome:
    inputs, workspace = prepared.inputs, prepared.workspace(scratch)

    with executor.stage("partition"):
        partitioned = executor.run(partition(inputs, scratch, prepared.shards))
        graph, profile = partitioned.graph, partitioned.profile
        if prepared.test:
            graph = replace(
                graph, test=executor.run(partition(prepared.test, scratch / f"test-{graph.shards}", graph.shards)).graph
            )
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
        for warning in executor.run(giveaways(whole.context)):
            log.warning("warning: %s", warning)
            profile["warnings"].append(warning)

    with executor.stage("embed"):
        embedded = executor.run(embed_trials(prepared, trials))

    with executor.stage("score"):
        scores = executor.run(score_results(trials, embedded))
    rankings = rank_all(scores, whole.controls)
    found = findings(
        prepared, whole.context, profile, joined=joined, results=embedded[0], scores=scores, rankings=rankings
    )
    found["recommended"] = recommend(prepared.purposes, scores, rankings, whole.controls, prepared.sound_defaults)

    with executor.stage("save"):
        choice = _choose(prepared, scores, rankings, whole.controls)
        staged = executor.run(write_results(prepared, whole, embedded[0], choice, staging))
        sketched = list(dict.fromkeys([choice.recommended, *choice.saved]))
        kept = executor.run(keep(whole, staged.results, sketched, choice.recommended, staging))
    if found["recommended"]:
        found["recommended"]["picture"] = kept.packed["picture"]
    found["sketches"], found["recipe"] = kept.sketches, recipe_command(prepared.job)
    recipe = stage_recipe(prepared, graph, choice.recommended, whole.recipes[choice.recommended], kept.packed, staging)
    found["outputs"] = {
        output.folder: describe_output(output, choice.outputs[output], written)
        for output, written in staged.outputs.items()
    }
    return Outcome(found, staged.parts, recipe)


def _choose(prepared: Prepared, scores: Scores, rankings: dict[str, Ranking], controls: list[ResultName]) -> Choice:
    def best_for(*purposes: str) -> ResultName:
        recommended = recommend([*purposes, *prepared.purposes], scores, rankings, controls, prepared.sound_defaults)
        return name_of(recommended) if recommended else next(iter(scores))

    saved = list(scores) if prepared.saves_all else []
    if prepared.job.save == "best":
        saved = list(dict.fromkeys([best_for(), *winners(rankings).values()]))
    return Choice(best_for(), saved, {output: best_for(output.purpose) for output in prepared.job.outputs})

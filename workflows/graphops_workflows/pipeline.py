"""The pipeline of a job on a graph: partition, sample, embed and score the candidates, rank them, and save.

A candidate is one way to make an embedding, and a result is a candidate at one depth. The race embeds and scores the
results in rounds, called rungs, and skips those that cannot win. A control is a result that any useful embedding must
beat, such as noise. Outside vectors are embeddings that the user made elsewhere. `race.whole` is the graph with all its
edges, as opposed to the variants from which a metric has held some out.

Intermediate files go to `scratch`. The outputs are written to `staging`, from which the caller publishes them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from graphops.embedding.inputs import Stored
from graphops.io.location import Location
from graphops.leaks.node_columns import label_leaks
from graphops.metrics.base import ResultName, Scores
from graphops.model.feature_names import readable_subject
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.pairs import write_pairs
from graphops.outputs.predictions import Predictions
from graphops.pairs.table import PAIRS
from graphops.partition.among import with_among
from graphops.partition.homophily import homophily
from graphops.partition.plan import join_outside, partition
from graphops.partition.subject import Subject
from graphops.runtime.units import Plan, side_by_side
from graphops.tables.as_graph import written_inputs
from graphops.tables.flatten import flatten
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.preflight import ResolvedJob, kept_encoding
from graphops_workflows.progress import log
from graphops_workflows.results.document import Dropped, OutputSummary, Ranking, named
from graphops_workflows.results.findings import describe_output, findings, log_profile
from graphops_workflows.results.output import Outcome
from graphops_workflows.results.ranking import rank_all, winners
from graphops_workflows.results.recommendation import recommend, recommended_for, with_predictors_score
from graphops_workflows.stages.job_files import stage_found_job
from graphops_workflows.stages.keep import keep
from graphops_workflows.stages.monitor import stage_monitoring
from graphops_workflows.stages.needs import estimate_needs
from graphops_workflows.stages.outside import describe_exposure, settle_exposure
from graphops_workflows.stages.race import Race
from graphops_workflows.stages.recipe import recipe_command, stage_recipe
from graphops_workflows.stages.variants import prepare_variants
from graphops_workflows.stages.write import Choice, write_results

_LEAK_WARNING = "the column {!r} is left out: it predicts the labelled nodes, but is the same for all the others"
_COPY_WARNING = "the column {!r} alone all but gives the label. If it is not known before the label is, leave it out"


def run_pipeline(executor: Executor, prepared: ResolvedJob, scratch: Location, staging: Location) -> Outcome:
    """Run a job on a graph, first flattening its linked tables into one if it has any."""
    if not (linked := prepared.linked):
        return _run_on_graph(executor, prepared, scratch, staging, [], {}, None)
    assert linked.labels
    with executor.stage("tables"):
        flat = executor.run(flatten(linked.dataset, linked.labels, scratch, prepared.job.resources.shards))
    inputs = written_inputs(flat, linked.labels, kept_encoding(prepared.kept))
    prepared = replace(prepared, linked=replace(linked, dataset=flat.dataset), inputs=inputs)
    subject = readable_subject(flat.dataset, linked.of, flat.records)
    outcome = _run_on_graph(executor, prepared, scratch, staging, flat.warnings, flat.origins, subject)
    outcome.findings["schema"] = linked.schema()
    outcome.findings["tables"] = flat.profiles
    for name, table in outcome.findings["schema"].items():  # the scan has counted rows that were only estimated
        if name in flat.profiles:
            table["rows"] = flat.profiles[name].get("stored", table["rows"])
    return replace(outcome, recipe=outcome.recipe | stage_found_job(prepared, linked.kinds(), staging))


def _run_on_graph(
    executor: Executor,
    prepared: ResolvedJob,
    scratch: Location,
    staging: Location,
    warnings: list[str],
    origins: Mapping[str, str],
    subject: Subject | None,
) -> Outcome:
    """Run every stage from the partition on. If feature columns leak the label, start again without them.

    For flattened tables, `origins` has the user's column behind each feature. A column that leaks is left out on every
    path that reads it.
    """
    inputs = prepared.inputs
    workspace = prepared.workspace(scratch)

    with executor.stage("partition"):
        partitioned = executor.run(partition(inputs, scratch, prepared.shards))
        graph = partitioned.graph
        profile = partitioned.profile
        profile["warnings"] = warnings + profile["warnings"]
        if subject:
            graph = replace(graph, id_spaces=True, subject=subject)
            profile["rows"]["nodes"]["mended"] = {}  # a path without events has missing features, which is expected
        if prepared.test:
            graph = replace(
                graph, test=executor.run(partition(prepared.test, scratch / f"test-{graph.shards}", graph.shards)).graph
            )
        if prepared.among:
            graph, unlisted = executor.run(with_among(graph, prepared.among, scratch))
            profile["warnings"] += unlisted
        joined = {
            name: executor.run(join_outside(table, inputs, graph, scratch)) for name, table in prepared.outside.items()
        }
    log_profile(partitioned, joined)
    prepared = prepared.for_types(graph.types)
    outside = {name: Stored(vectors.key, vectors.matrix) for name, vectors in joined.items()}
    needs = estimate_needs(prepared, graph, outside)
    executor.backend.size_actors(needs.actor_memory)

    with executor.stage("sample"):
        profile["homophily"] = executor.run(homophily(workspace, graph))
        prepared = executor.run(settle_exposure(prepared, workspace, graph, outside))
        race = Race(prepared, executor.run(prepare_variants(prepared, workspace, graph, outside)))
        whole = race.whole
        suspects = executor.run(label_leaks(whole.context))
    if leaks := suspects["leaks"]:
        reasons = [_LEAK_WARNING.format(name) for name in leaks]
        leaking_origins = {origins.get(name) for name in leaks}
        leaks = [*leaks, *(name for name, origin in origins.items() if origin in leaking_origins)]
        without_leaks = replace(prepared, inputs=inputs.without_features(leaks)).for_fewer_features()
        return _run_on_graph(executor, without_leaks, scratch, staging, [*warnings, *reasons], origins, subject)
    for name in suspects["copies"]:
        profile["warnings"].append(_COPY_WARNING.format(name))
        log.warning("warning: %s", profile["warnings"][-1])
    pairs = None
    if prepared.pairs:  # They come first, so that their vectors are freed before the candidates' take the memory.
        with executor.stage("pairs"):
            pairs = executor.run(write_pairs(whole.context, inputs, prepared.pairs, staging))
    for names in race.rungs():
        with executor.stage("embed"):
            executor.run(race.embed(names))
        with executor.stage("score"):
            executor.run(race.score())
        if not prepared.saves_all:
            executor.run(race.retain(race.judge()))

    with executor.stage("score"):
        for group, group_scores in zip(profile.get("edge_types", ()), executor.run(race.score_types()), strict=False):
            group["scores"] = group_scores
    scores = race.scores
    rankings = rank_all(race.scores, whole.controls)
    sections = findings(
        prepared, whole.context, profile, joined=joined, results=race.results, scores=scores, rankings=rankings
    )
    sections["layout"] = needs.layers
    sections["dropped"] = [Dropped(**named(name), reason=reason) for name, reason in race.dropped.items()]
    sections["recommended"] = recommend(prepared.purposes, scores, rankings, whole.controls, prepared.sound_defaults)
    with executor.stage("save"):
        choice = _choose(prepared, scores, rankings, whole.controls)
        staged = executor.run(write_results(prepared, whole, race.results, choice, staging))
        plans: list[Plan[Any]] = [
            keep(whole, staged, choice, staging),
            stage_monitoring(prepared, whole, staged, outside, staging),
        ]
        artifacts, (sections["monitoring"], monitoring_files) = executor.run(side_by_side(plans))
    if sections["recommended"]:
        sections["recommended"]["controls"] += describe_exposure(prepared.exposure)
        sections["recommended"]["picture"] = artifacts.packed["picture"]
    sections["sketches"] = artifacts.sketches
    sections["recipe"] = recipe_command(prepared.job)
    # `apply` cannot add nodes to linked tables.
    sections["new_nodes"] = None if prepared.linked else artifacts.packed["shortcut"]
    recipe = stage_recipe(prepared, whole, staged, choice.recommended, artifacts, staging)
    sections["outputs"] = {
        output.folder: describe_output(output, choice.outputs[output], written)
        for output, written in staged.outputs.items()
    }
    if pairs:
        staged.parts[PAIRS] = pairs.parts
        sections["outputs"][PAIRS] = OutputSummary(
            candidate=PAIRS, layers=0, **pairs.assessment, statement=pairs.statement
        )
    if (zeros := profile["dropped"].get("zero_weight")) and (lists := sections["outputs"].get(Neighbours.folder)):
        lists["statement"] += f" The {zeros:,} pairs of weight 0 are no edges, so they are not left out of the lists."
    predictions = sections["outputs"].get(Predictions.folder)
    if predictions and predictions["is_from_saved_predictor"] and sections["recommended"]:
        sections["recommended"] = with_predictors_score(sections["recommended"], predictions)
    return Outcome(sections, staged.parts, recipe, monitoring_files)


def _choose(prepared: ResolvedJob, scores: Scores, rankings: dict[str, Ranking], controls: list[ResultName]) -> Choice:
    """Choose the recommended result, the results to save, and the result that each output is made from."""
    best_for = partial(recommended_for, prepared, scores, rankings, controls)
    recommended = best_for(prepared.purposes[0])
    saved = list(scores) if prepared.saves_all else []
    if prepared.job.save == "best":
        saved = list(dict.fromkeys([recommended, *winners(rankings).values()]))
    return Choice(recommended, saved, {output: best_for(output.purpose) for output in prepared.job.outputs})

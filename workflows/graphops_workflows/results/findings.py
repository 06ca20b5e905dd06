"""Assembling the sections of `metrics.json` that describe a graph job's results."""

from collections.abc import Mapping

from graphops.embedding.candidate import Candidate
from graphops.embedding.embedded import Embedded
from graphops.embedding.inputs import Stored
from graphops.embedding.theory import theorem_status
from graphops.metrics.base import ResultName, Scores
from graphops.outputs.base import Output, Written
from graphops.partition.plan import JoinedVectors, Partitioned
from graphops.partition.profile import Profile
from graphops.partition.tally import describe_account
from graphops.partition.views import describe_sparsifier
from graphops.sampling.draws import SAMPLER
from graphops.sampling.plan import Context
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.progress import log
from graphops_workflows.results.document import Findings, OutputSummary, Ranking, Result, Sampling, named
from graphops_workflows.results.ranking import winners


def log_profile(partitioned: Partitioned, joined: Mapping[str, JoinedVectors]) -> None:
    """Log how many input rows were used, what the labels are, and any warnings."""
    profile = partitioned.profile
    target = partitioned.graph.target
    for table, rows in profile["rows"].items():
        if rows["read"]:
            log.info("%s", describe_account(f"graph.{table}", rows))
    for name, outside in joined.items():
        rows = outside.coverage["rows"]
        share = outside.coverage["share"]
        log.info("%s; it covers %.1f%% of the nodes", describe_account(name, rows), 100 * share)
    if target:
        log.info("%s", f"labels: {target.describe()}, on {profile['labelled']:,} of {profile['nodes']:,} nodes")
    for warning in profile["warnings"]:
        log.warning("warning: %s", warning)


def findings(
    prepared: ResolvedJob,
    context: Context,
    profile: Profile,
    *,
    joined: Mapping[str, JoinedVectors],
    results: Mapping[ResultName, Embedded],
    scores: Scores,
    rankings: dict[str, Ranking],
) -> Findings:
    """Return the graph's profile, each result's scores, and the rankings.

    This modifies `profile`: each feature column gets a description of how it was scaled.
    """

    def describe(name: ResultName, candidate: Candidate) -> Result:
        result = Result(
            **named(name),
            width=results[name].width,
            settings=candidate.settings_digest(),
            metrics={score: measured.reported() for score, measured in scores[name].items()},
            theorem_3=theorem_status(candidate, context.graph.size),
        )
        tiles = next(results[name].tiles())
        if batches := max((measured.batches or 0 for measured in scores[name].values()), default=0):
            result["batches"] = batches
        if candidate.sparsify:
            result["sparsify"] = describe_sparsifier(context.graph, tiles.edges, candidate.sparsify)
        if candidate.embeddings:
            result["coverage"] = joined[candidate.name].coverage
        if tiles.trained:
            result["training_loss"] = list(tiles.trained.losses)
        return result

    # Each input that scaled the node features describes what it did to every column. The first such input is reported.
    scalings_by_input = (
        tiles.start.treatments
        for result in results.values()
        for tiles in result.tiles()
        if isinstance(tiles.start, Stored)
    )
    if profile["features"]:
        for column, scaling in zip(
            profile["features"]["columns"], next(filter(None, scalings_by_input), ()), strict=False
        ):
            column["scaling"] = scaling
    batch_size = max(drawn["batch_size"] for drawn in context.samples.drawn.values())
    return Findings(
        graph=profile,
        results=[describe(name, candidate) for name, candidate in prepared.results.items() if name in scores],
        best={score: named(name) for score, name in winners(rankings).items()},
        ranking=rankings,
        sampling=Sampling(sampler=SAMPLER, batch_size=batch_size),
    )


def describe_output(output: Output, source: ResultName, written: Written) -> OutputSummary:
    statement = f"{output.folder}/ is made from {source}: {written.statement}."
    return OutputSummary(**named(source), **written.assessment, statement=statement)

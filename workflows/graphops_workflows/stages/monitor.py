"""Staging the files from which `check` compares single nodes between nights."""

from collections.abc import Mapping

from graphops.embedding.inputs import Stored
from graphops.embedding.model import space_changes_between_runs
from graphops.io.location import Location
from graphops.outputs.monitoring import summarise_outside_vectors, write_monitoring_files
from graphops.runtime.units import Plan, side_by_side
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.results.document import Monitoring, WatchedVectors
from graphops_workflows.stages.variants import GraphVariant
from graphops_workflows.stages.write import Staged


def stage_monitoring(
    job: ResolvedJob, whole: GraphVariant, staged: Staged, outside: Mapping[str, Stored], staging: Location
) -> Plan[tuple[Monitoring | None, dict[str, Location]]]:
    """Return a description of the monitored embeddings, and the staged files by name.

    `outside` holds the vectors that the user made elsewhere. They are monitored even if another embedding won.
    """
    context = whole.context
    of_outside = yield from side_by_side(
        summarise_outside_vectors(context, stored.key, stored.matrix) for stored in outside.values()
    )
    by_candidate = dict(zip(outside, of_outside, strict=True))
    summaries = {name: by_candidate[name.candidate] for name in job.results if name.candidate in outside}
    summaries |= staged.summaries
    watched = [
        WatchedVectors(
            name=str(name),
            settings=job.results[name].settings_digest(),
            is_outside=name.candidate in outside,
            is_fitted_afresh=name in staged.summaries
            and space_changes_between_runs(context, whole.exprs[name], staged.results[name]),
        )
        for name in summaries
    ]
    scores = next((written.node_scores for written in staged.outputs.values() if written.node_scores), None)
    if not (watched or scores):
        return None, {}
    monitoring = Monitoring(vectors=watched, measure=scores.measure if scores else None)
    return monitoring, (yield from write_monitoring_files(context, list(summaries.values()), scores, staging))

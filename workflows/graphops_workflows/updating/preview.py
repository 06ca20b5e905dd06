"""The lines of `graphops plan --update`: which kind of night it would be and why, what is new, and what it needs."""

from collections.abc import Iterator

from graphops.errors import InputError
from graphops.partition.expected import expected_size
from graphops.runtime.units import format_bytes
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.lifecycle import finished_in, require_fit
from graphops_workflows.results.output import OutputFolder
from graphops_workflows.results.update import describe_update
from graphops_workflows.stages.needs import census_of, expected_needs, expected_outside
from graphops_workflows.terminal import describe_needs, describe_plan
from graphops_workflows.updating.incremental import ERROR_BOUND, Increment
from graphops_workflows.updating.needs import update_needs
from graphops_workflows.updating.night import Night
from graphops_workflows.updating.reasons import new_files


def describe_night(night: Night, prepared: Prepared, folder: OutputFolder) -> Iterator[str]:
    """Yield the plan's lines for a night, without running it."""
    key = night.key(prepared)
    if results := finished_in(prepared, folder, key):
        yield f"already done: everything; {folder.root} holds the results. {describe_update(results['update'])}"
    elif reason := night.reason_for_full_run(prepared):
        yield f"tonight: a full run, because {reason}"
        yield from _describe_new_files(night, prepared)
        require_fit(prepared)
        yield from describe_plan(prepared, folder, key)
        if isinstance(prepared, ResolvedJob) and prepared.job.save != "none" and not folder.root.is_local:
            yield f"changes/: up to {format_bytes(_vector_bytes(prepared))} more output, as a copy of the vectors"
    else:
        increment = night.increment(prepared)
        cause = "only new files were added" if increment.inputs.tables else "there is no new file"
        yield f"tonight: an update of {increment.previous}, because {cause}"
        yield from _describe_new_files(night, prepared)
        yield from describe_needs(update_needs(increment))
        if increment.inputs.tables:
            yield from _describe_fallback(increment)


def _describe_new_files(night: Night, prepared: Prepared) -> Iterator[str]:
    results = night.previous and night.previous.results
    if results and isinstance(prepared, ResolvedJob):
        for key, files in new_files(prepared, results).items():
            rows = f"{'about ' * any(file.is_estimate for file in files)}{sum(file.rows_to_read for file in files):,}"
            yield f"new in {key}: {len(files):,} file{'s' * (len(files) != 1)} with {rows} rows"


def _describe_fallback(increment: Increment) -> Iterator[str]:
    """Yield the lines on the full run to which an update turns for reasons that only its rows can show."""
    edges = increment.inputs.edges
    if edges and edges.rows > increment.edges_allowed:
        yield f"expect a full run after all, unless at most {increment.edges_allowed:,} of those edges are not repeats"
    else:
        yield f"the new rows may still cause a full run, for example by an error above {ERROR_BOUND:.2f}"
    try:
        require_fit(increment.prepared)
        needs = expected_needs(increment.prepared)
    except InputError as error:
        yield f"warning: a full run would be refused: {error}"
        return
    disk = needs.scratch_disk + needs.output_disk
    yield f"  a full run needs {format_bytes(needs.total_memory)} of memory and {format_bytes(disk)} of disk"


def _vector_bytes(prepared: ResolvedJob) -> int:
    """Return the size of the widest embedding that the job may recommend, with its ids."""
    size = expected_size(prepared.inputs, census_of(prepared))
    exprs = prepared.for_types(size.types).exprs(size, expected_outside(prepared, size.nodes))
    return int(size.nodes * (4 * max(expr.width for expr in exprs.values()) + prepared.inputs.id_bytes))

"""One night from start to end: choose its job, try to update the previous run, and otherwise recompute everything."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.location import Location
from graphops.update.plan import CHANGES
from graphops_workflows.job.config import Job
from graphops_workflows.job.preflight import ResolvedJob, prepare
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.jobfile import load_job
from graphops_workflows.lifecycle import FullRun, compute, job_digest, recording_refusal, require_fit, run_job
from graphops_workflows.progress import log
from graphops_workflows.results.document import Document, Timings
from graphops_workflows.results.output import Outcome, OutputFolder
from graphops_workflows.results.update import UpdateSummary
from graphops_workflows.updating.all_changes import stage_all_changes
from graphops_workflows.updating.incremental import Increment
from graphops_workflows.updating.previous import Previous, find_previous
from graphops_workflows.updating.reasons import changes_in_input, kind_of_job, state_of_previous

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Night(FullRun):
    """A run that is an update of the previous one where it can be."""

    previous: Previous | None
    reason: str | None  # for a full run, if one is known before the input is inspected
    origin: str | None = None  # the digest of the job that the chain began with, if tonight's job is its recipe

    def prepare(self, job: Job, scratch: Location) -> Prepared:
        return prepare(job, scratch)  # Whether a full run fits in memory matters only if it comes to one.

    def key(self, prepared: Prepared) -> str:
        results = self.previous and self.previous.results
        return digest(prepared.key, "update", results and results["run"]["key"], self.reason)

    def job_digest(self, prepared: Prepared) -> str:
        return self.origin or super().job_digest(prepared)

    def reason_for_full_run(self, prepared: Prepared) -> str | None:
        """Return why everything must be recomputed, or None if the files' metadata allow an update."""
        if self.reason:
            return self.reason
        assert isinstance(prepared, ResolvedJob) and self.previous
        return next(changes_in_input(prepared, self.previous), None)

    def increment(self, prepared: Prepared) -> Increment:
        """Return the update of a night that has no reason for a full run."""
        previous = self.previous
        assert isinstance(prepared, ResolvedJob) and previous and previous.results and previous.chain
        return Increment(prepared, previous.root, previous.results, previous.chain)

    def compute(self, prepared: Prepared, folder: OutputFolder, started: float) -> tuple[Outcome, Timings]:
        folder.check_usable([CHANGES], ())
        reason = self.reason_for_full_run(prepared)
        if not reason:
            increment = self.increment(prepared)
            stages = partial(increment.run, scratch=folder.scratch, staging=folder.staging)
            try:
                return compute(increment.with_its_resources(), folder, started, stages)
            except InputError as error:  # If the input is really bad, the full run refuses it too.
                reason = str(error)
        log.info("recomputing everything, because %s", reason)
        require_fit(prepared)
        outcome, timings = super().compute(prepared, folder, started)
        if changes := stage_all_changes(outcome, folder.staging):
            outcome.staged[CHANGES] = changes
        root = str(self.previous.root) if self.previous else None
        outcome.findings["update"] = UpdateSummary(is_full=True, reason=reason, previous=root, needs=[])
        return outcome, timings


def update(
    previous: PathLike,
    *,
    out: PathLike | None,
    job: PathLike | Mapping[str, Any] | None,
    edges: PathLike | None,
    nodes: PathLike | None,
    overrides: Mapping[str, Any] | Sequence[str],
    date: str | None,
) -> tuple[Job, Document]:
    """Run or resume a night, and return its job and its results. `graphops_workflows.update` explains the arguments."""
    flags: dict[str, Any] = {"edges": edges, "nodes": nodes, "out": out, "overrides": overrides, "date": date}
    tonight, night = choose_night(previous, job, flags, on_refusal=recording_refusal)
    return tonight, run_job(tonight, night)


def choose_night(
    previous: PathLike,
    job: PathLike | Mapping[str, Any] | None,
    flags: dict[str, Any],
    *,
    on_refusal: Callable[[str], AbstractContextManager[object]],
) -> tuple[Job, Night]:
    """Return tonight's job and how to run it. `flags` are the keywords of `load_job`.

    The job and the previous run are read within the context `on_refusal(output folder)`, which may record an error.
    """
    out = flags["out"]
    if out is None and job is None:
        raise InputError("update needs --out, since it leaves the previous run as it is")
    place = Location.of(previous)
    target = Location.of(load_job(job, **flags).out if out is None else out)
    _refuse_as_output(target, [place])
    with on_refusal(target.uri):
        given = None if job is None else load_job(job, **flags)
        found = find_previous(place, target)
        if given and (reason := _why_run_the_job(given, found, place)):
            tonight = given
            night = Night(None, reason)
        else:
            tonight, night = _following(Previous.open(found or place), given, flags)
    if night.previous:
        chain = night.previous.chain
        _refuse_as_output(target, [night.previous.model.parent, *(chain.runs if chain else ())])
    return tonight, night


def _why_run_the_job(given: Job, found: Location | None, place: Location) -> str | None:
    """Return why the job itself must run, instead of the previous run's recipe."""
    if not found:
        return f"{place} holds no earlier run"
    results = OutputFolder(found.uri).results()
    if not results or "job" not in results["run"]:
        return f"{found} is unfinished, or from an earlier release"
    if results["run"]["job"] != job_digest(given):
        return f"the job is not the one that {found} came from"
    return kind_of_job(given)


def _following(previous: Previous, given: Job | None, flags: dict[str, Any]) -> tuple[Job, Night]:
    """Return tonight's job, which is the previous run's recipe, and how to run it."""
    job = previous.job_like(given) if given else previous.job(flags)
    if not given and job_digest(job) != job_digest(previous.job(flags | {"overrides": ()})):
        return job, Night(previous, "--set has changed the job")
    origin = previous.results and previous.results["run"].get("job")
    return job, Night(previous, kind_of_job(job) or state_of_previous(previous), origin)


def _refuse_as_output(out: Location, earlier: Sequence[Location]) -> None:
    if out in earlier:
        raise InputError(f"{out} holds a run that this update builds on, and would lose it. Choose another --out")

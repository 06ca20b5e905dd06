"""A run from start to end: checks, the lock, the executor, repair of damaged units, and publishing."""

import datetime
import json
import os
import platform
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from graphops import __version__
from graphops.errors import InputError, RunError, redact
from graphops.hashing import digest
from graphops.io.location import Location
from graphops.runtime.bundle import CorruptUnit
from graphops.runtime.units import forget_unit
from graphops.tasks.question import TARGETS
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.executor.start import open_executor
from graphops_workflows.job.config import Job
from graphops_workflows.job.machine import CUDA_BYTES, require_room
from graphops_workflows.job.placement import is_local
from graphops_workflows.job.preflight import prepare, refuse_lost_paths
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.jobfile import load_job
from graphops_workflows.procedures import procedure_for
from graphops_workflows.progress import log
from graphops_workflows.report import render_report
from graphops_workflows.results.document import FORMAT, Document, Findings, Run, Timings
from graphops_workflows.results.liveness import recording_progress
from graphops_workflows.results.locking import exclusive
from graphops_workflows.results.output import RECIPE_FOLDER, Outcome, OutputFolder

INPUT_LOCATIONS = ("edges", "nodes", "partitions")  # the keys of `graph` that say which files a night reads
_REPAIRS_OF_ONE_UNIT = 2  # a unit that is damaged more often points to a fault of the storage; a judgement


class FullRun:
    """The steps of a run that computes everything. An update replaces them, and shares the rest of `run_job`."""

    def prepare(self, job: Job, scratch: Location) -> Prepared:
        return checked_job(job, scratch)

    def key(self, prepared: Prepared) -> str:
        """Return a hash that is equal for runs with equal results."""
        return prepared.key

    def job_digest(self, prepared: Prepared) -> str:
        return job_digest(prepared.given)

    def compute(self, prepared: Prepared, folder: OutputFolder, started: float) -> tuple[Outcome, Timings]:
        def stages(executor: Executor) -> Outcome:
            return procedure_for(prepared).run(executor, prepared, folder.scratch, folder.staging)

        return compute(prepared, folder, started, stages)


def job_digest(job: Job) -> str:
    """Return a hash of what a job states, apart from its date, its files, its folders and its resources."""
    ignored: dict[str, Any] = dict.fromkeys(("date", "out", "scratch", "keep", "resources"), True)
    text = json.dumps(job.to_json(exclude_defaults=True, exclude=ignored | {"graph": set(INPUT_LOCATIONS)}))
    return digest(text.replace(job.date, "{date}") if job.date else text)


def run_job(job: Job, steps: FullRun | None = None) -> Document:
    """Run or resume a job, publish its results and return them. Finished results are returned as they are."""
    steps = steps or FullRun()
    started = time.monotonic()
    refuse_lost_paths(job)
    folder = OutputFolder(job.out, job.scratch)
    try:
        with _recording_failure(folder):
            prepared = steps.prepare(job, folder.scratch)
            check_output(prepared, folder)
        run = Run(key=steps.key(prepared), finished="", job=steps.job_digest(prepared))
        for note in prepared.notes:
            log.info("%s", note)
        with exclusive(folder.private) as still_held:
            if (results := finished_in(prepared, folder, run["key"])) is not None:
                log.info("%s already holds this job's results for these inputs", folder.root)
            else:
                with _recording_failure(folder):
                    folder.begin()
                    outcome, timings = steps.compute(prepared, folder, started)
                    results = _document(prepared, run, outcome.findings, timings)
                    still_held()
                    folder.publish(results, outcome, render_report(results))
            folder.end()
            folder.clean(job.keep, prepared.partition_folder(folder.scratch))
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"storage refused: {error}") from error
    except OSError as error:
        raise RunError(f"storage failed: {error}") from error
    return results


@contextmanager
def _recording_failure(folder: OutputFolder) -> Iterator[None]:
    """Record any error in the output folder, where `check` finds it."""
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            folder.record_failure(redact(str(error)), bad_input=isinstance(error, InputError))
        raise


@contextmanager
def recording_refusal(out: str | os.PathLike[str] | None) -> Iterator[None]:
    """Record an `InputError` in an existing output folder, so that `check` does not take its old results for new."""
    try:
        yield
    except InputError:
        if out and (folder := OutputFolder(os.fspath(out))).private.exists():
            with _recording_failure(folder):
                raise
        raise


def load_and_run(job: Any, **flags: Any) -> tuple[Job, Document]:
    """Read a job with the arguments of `load_job`, run it, and return it with its results."""
    with recording_refusal(flags.get("out")):
        loaded = load_job(job, **flags)
    return loaded, run_job(loaded)


def checked_job(job: Job, scratch: Location) -> Prepared:
    """Inspect a job's inputs and fill in its defaults, refusing a job that cannot fit in memory."""
    prepared = prepare(job, scratch)
    require_fit(prepared)
    return prepared


def require_fit(prepared: Prepared) -> None:
    """Refuse a job that needs more memory than an actor or this machine has."""
    needs = procedure_for(prepared).least_needs(prepared)
    if is_local(prepared.job.resources):
        resources = prepared.job.resources
        on_gpu = (resources.device == "cuda") * (prepared.actors if resources.executor == "ray" else 1)
        require_room(needs.total_memory + on_gpu * CUDA_BYTES, prepared.actors)


def check_output(prepared: Prepared, folder: OutputFolder) -> None:
    """Refuse an output folder in which the job would replace other results, its own model or its input."""
    job = prepared.job
    files = [file.found.location for table in prepared.tables for file in table.files]
    folder.check_usable([*prepared.folders, RECIPE_FOLDER], files)
    earlier = folder.results()
    if earlier and (was := _subject_of(earlier["job"])) != _subject_of(job.to_json()):
        raise InputError(
            f"{folder.root} holds the results of {was}, which this job would replace. "
            "Choose another --out, or delete that folder"
        )
    if job.recipe and Location.of(job.recipe).parent == folder.root:
        raise InputError(
            f"{folder.root} holds the run whose model this job uses, and would lose it. Choose another --out"
        )
    for path in (job.graph.edges, job.graph.nodes, job.pairs, *(table.path for table in job.graph.tables.values())):
        if isinstance(path, str) and f"{folder.root}/".startswith(f"{Location.of(path)}/"):
            raise InputError(f"the output {folder.root} lies in the input folder {path}. Choose another --out")


def _subject_of(job: dict[str, Any]) -> str:
    """Describe what a job asks, without the settings that only refine it or move it to another date."""
    if not (question := job.get("question")):
        return "a job without a question"
    if question.get("column"):  # On a timed table, the two keys mean the same.
        question = question | {"column": None, "outcome": question["column"]}
    keys = ("for_each", *TARGETS, "within", "where", "above", "only", "when", "after")
    return "the question " + ", ".join(f"{key}: {question[key]}" for key in keys if question.get(key) is not None)


def finished_in(prepared: Prepared, folder: OutputFolder, key: str | None = None) -> Document | None:
    """Return the folder's results if they are complete and have this `key`, which by default is the job's own."""
    results = folder.results()
    is_same = results and results["run"]["key"] == (key or prepared.key)
    return results if results and is_same and not folder.missing_files(results) else None


def compute(
    prepared: Prepared, folder: OutputFolder, started: float, stages: Callable[[Executor], Outcome]
) -> tuple[Outcome, Timings]:
    """Run the stages on the job's executor, and return their outcome and the timings since `started`."""
    probes = [place / f"probe-{uuid.uuid4().hex}" for place in (folder.scratch, folder.staging)]
    for probe in probes:
        probe.write(b"graphops")
    must_see = (*probes, *(table.files[0].found.location for table in prepared.tables))
    try:
        with (
            open_executor(prepared.job.resources, prepared.actors, must_see) as executor,
            recording_progress(folder, executor.position),
        ):
            return _with_repairs(executor, stages), executor.timings(started)
    finally:
        for probe in probes:
            with suppress(OSError):
                probe.delete()


def _with_repairs(executor: Executor, stages: Callable[[Executor], Outcome]) -> Outcome:
    """Run the stages. If a unit's data is damaged, delete its receipt and run them again, reusing all other units."""
    damaged: Counter[Location] = Counter()
    while True:
        try:
            return stages(executor)
        except CorruptUnit as error:
            damaged[error.receipt] += 1
            if damaged[error.receipt] > _REPAIRS_OF_ONE_UNIT:
                raise RunError(f"{error}, each time that it is written") from error
            log.warning("%s; computing it again", error)
            executor.backend.reset()
            forget_unit(error.receipt)


def _document(prepared: Prepared, run: Run, found: Findings, timings: Timings) -> Document:
    """Return the content of metrics.json, as it will be read back from that file."""
    libraries = {name: metadata.version(name) for name in ("numpy", "pyarrow", "torch", "ray") if find_spec(name)}
    document = Document(
        format=FORMAT,
        **found,
        run=run | {"finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")},
        job=prepared.job.to_json(),
        versions={"graphops": __version__, "python": platform.python_version()} | libraries,
        inputs={table.key: table.fingerprints() for table in prepared.tables},
        notes=list(prepared.notes),
        timings=timings,
        files={},
    )
    return json.loads(json.dumps(document, allow_nan=False))

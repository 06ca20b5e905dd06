"""A run from start to end: checks, the lock, the executor, repair of damaged units, and publishing."""

import datetime
import json
import platform
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib import import_module, metadata
from typing import Any

from graphops import __version__
from graphops.errors import CorruptUnit, GraphopsError, InputError, RunError
from graphops.io.location import Location
from graphops.partition.plan import partition_folder
from graphops_workflows.config import Job
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.executor.start import open_executor
from graphops_workflows.locking import exclusive
from graphops_workflows.output import FORMAT, Outcome, OutputFolder
from graphops_workflows.preflight import Prepared, prepare, refuse_lost_paths
from graphops_workflows.progress import log
from graphops_workflows.report import render_report

_REPAIRS_OF_ONE_UNIT = 2


def run_job(job: Job) -> dict[str, Any]:
    started = time.monotonic()
    refuse_lost_paths(job)
    folder = OutputFolder(job.out, job.scratch)
    try:
        prepared = prepare(job)
    except InputError as error:
        _record_failure(folder, error)
        raise
    prepared.check_output(folder)
    for note in prepared.notes:
        log.info("%s", note)
    try:
        with exclusive(folder.private) as still_held:
            if (results := prepared.finished_in(folder)) is not None:
                log.info("%s already holds this job's results for these inputs", folder.root)
            else:
                folder.begin()
                try:
                    outcome, stages = _compute(prepared, folder)
                except GraphopsError as error:
                    _record_failure(folder, error)
                    raise
                results = _document(prepared, outcome.findings, stages, time.monotonic() - started)
                still_held()
                folder.publish(results, outcome.staged, render_report(results))
            folder.clean(job.keep, partition_folder(folder.scratch, prepared.inputs))
    except OSError as error:
        raise RunError(f"storage failed: {error}") from error
    return results


def _record_failure(folder: OutputFolder, error: GraphopsError) -> None:
    with suppress(OSError):
        folder.record_failure(str(error), bad_input=isinstance(error, InputError))


def _compute(prepared: Prepared, folder: OutputFolder) -> tuple[Outcome, dict[str, Any]]:
    probes = [place / f"probe-{uuid.uuid4().hex}" for place in (folder.scratch, folder.staging)]
    for probe in probes:
        probe.write(b"graphops")
    must_see = (*probes, *(table.files[0].found.location for table in prepared.tables))
    try:
        with ThreadPoolExecutor(1) as importer, ExitStack() as stack:
            importer.submit(import_module, "graphops_workflows.pipeline")  # torch loads while Ray starts
            executor = stack.enter_context(open_executor(prepared.job.resources, prepared.actors, must_see))
            return _with_repairs(executor, prepared, folder), executor.stages
    finally:
        for probe in probes:
            with suppress(OSError):
                probe.delete()


def _with_repairs(executor: Executor, prepared: Prepared, folder: OutputFolder) -> Outcome:
    """Repair is resuming: without its receipt a damaged unit is redone, and all the others are reused."""
    from graphops_workflows.pipeline import run_pipeline

    damaged: Counter[str] = Counter()
    while True:
        try:
            return run_pipeline(executor, prepared, folder.scratch, folder.staging)
        except CorruptUnit as error:
            damaged[error.receipt] += 1
            if damaged[error.receipt] > _REPAIRS_OF_ONE_UNIT:
                raise RunError(f"{error}, each time that it is written") from error
            log.warning("%s; computing it again", error)
            executor.backend.reset()
            Location.of(error.receipt).delete()


def _document(prepared: Prepared, found: dict[str, Any], stages: dict[str, Any], seconds: float) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("numpy", "pyarrow", "torch", "ray")}
    record = {
        "run": {
            "key": prepared.key,
            "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"),
        },
        "job": prepared.job.model_dump(mode="json"),
        "versions": {"graphops": __version__, "python": platform.python_version()} | libraries,
        "inputs": {table.key: table.fingerprints() for table in prepared.tables},
        "notes": prepared.notes,
        "timings": {"total": round(seconds, 3), "stages": stages},
    }
    return json.loads(json.dumps({"format": FORMAT} | found | record, allow_nan=False))

"""The `graphops` command. Each subcommand imports what it needs, so that `--help` and bad flags are instant."""

import argparse
import atexit
import gc
import io
import json
import logging
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from graphops import GraphopsError, InputError
from graphops.errors import redact
from graphops_workflows.arguments import (
    BAD_INPUT,
    DONE,
    FAILED,
    INTERRUPTED,
    QUESTION_KEYS,
    REGRESSED,
    STORAGE_FAILED,
    TERMINATED,
    build_parser,
)

if TYPE_CHECKING:
    from graphops_workflows.check import Verdict
    from graphops_workflows.job.config import Job
    from graphops_workflows.results.document import Document

# Importing the libraries makes a million objects and no garbage. With Python's own threshold of 10, full collections
# visit them again and again, which takes about half a second of every run.
_RARE_FULL_COLLECTIONS = 1000


def _parser() -> argparse.ArgumentParser:
    """Return the parser of the command line, with the function that carries out each command."""
    functions = (_ask, _run, _plan, _update, _apply, _check, _explain, _export, _generate)
    return build_parser({function.__name__.removeprefix("_"): function for function in functions})


def _job(given: argparse.Namespace) -> "Job":
    from graphops_workflows.jobfile import load_job

    return load_job(given.job, **_flags(given))


def _flags(given: argparse.Namespace) -> dict[str, Any]:
    return {"edges": given.edges, "nodes": given.nodes, "out": given.out, "overrides": given.set, "date": given.date}


def _print(text: str, stream: TextIO | None = None) -> None:
    """Print text with any password hidden. A closed pipe or a full disk must not change the exit code."""
    stream = stream or sys.stdout
    try:
        print(redact(text), file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Otherwise Python fails again as it exits.


def _ask(given: argparse.Namespace) -> int:
    question = {key: getattr(given, key) for key in QUESTION_KEYS if getattr(given, key) is not None}
    given.job = {"graph": {"tables": given.tables}, "question": question}
    given.edges = None
    given.nodes = None
    return _run(given)


def _run(given: argparse.Namespace) -> int:
    from graphops_workflows.lifecycle import load_and_run

    return _print_results(given, *load_and_run(given.job, **_flags(given)))


def _update(given: argparse.Namespace) -> int:
    from graphops_workflows.results.update import describe_update
    from graphops_workflows.updating.night import update

    job, results = update(given.previous, job=given.job, **_flags(given))
    _print(describe_update(results["update"]))
    if results["update"]["is_full"]:
        return _print_results(given, job, results)
    _print(
        f"In {job.out}: metrics.json, report.html, {', '.join(dict.fromkeys(map(os.path.dirname, results['files'])))}"
    )
    return DONE


def _print_results(given: argparse.Namespace, job: "Job", results: "Document") -> int:
    """Print a finished run's answer, and where its files are."""
    from graphops_workflows.terminal import answer, ranked_table

    saved = dict.fromkeys(os.path.dirname(name) for name in results["files"])
    written = ", ".join(
        ["metrics.json", "report.html", *(name for name in results["recipe_files"] if "/" not in name), *saved]
    )
    _print(ranked_table(results) if given.verbose or not results.get("recommended") else "\n".join(answer(results)))
    _print(
        f"In {job.out}: {written}\nNext, open report.html. For later data: {results.get('recipe', 'run recipe.yaml')}"
    )
    return DONE


def _plan(given: argparse.Namespace) -> int:
    given.job = given.job or given.job_flag
    if given.update is not None:
        return _plan_update(given)
    job = _job(given)
    from graphops.io.location import Location
    from graphops_workflows.job.preflight import refuse_lost_paths
    from graphops_workflows.lifecycle import check_output, checked_job
    from graphops_workflows.results.output import OutputFolder
    from graphops_workflows.terminal import describe_plan

    refuse_lost_paths(job)
    folder = OutputFolder(job.out, job.scratch)
    with tempfile.TemporaryDirectory(prefix="graphops-") as snapshots:  # a plan leaves nothing behind
        prepared = checked_job(job, Location.of(snapshots))
        check_output(prepared, folder)
        _print("\n".join(describe_plan(prepared, folder)))
    return DONE


def _plan_update(given: argparse.Namespace) -> int:
    from graphops.io.location import Location
    from graphops.update.plan import CHANGES
    from graphops_workflows.job.preflight import refuse_lost_paths
    from graphops_workflows.lifecycle import check_output
    from graphops_workflows.results.output import OutputFolder
    from graphops_workflows.updating.night import choose_night
    from graphops_workflows.updating.preview import describe_night

    if given.out is None and given.job is None:  # Only the work itself needs a place, so any unused one will do.
        given.out = os.path.join(tempfile.gettempdir(), f"graphops-{uuid.uuid4().hex}")
    job, night = choose_night(given.update, given.job, _flags(given), on_refusal=nullcontext)
    refuse_lost_paths(job)
    folder = OutputFolder(job.out, job.scratch)
    with tempfile.TemporaryDirectory(prefix="graphops-") as snapshots:
        prepared = night.prepare(job, Location.of(snapshots))
        check_output(prepared, folder)
        folder.check_usable([CHANGES], ())
        _print("\n".join(describe_night(night, prepared, folder)))
    return DONE


def _apply(given: argparse.Namespace) -> int:
    from graphops.model.new_nodes import SavedModel
    from graphops_workflows.apply import apply, later_job, require_free
    from graphops_workflows.lifecycle import run_job

    if (model := SavedModel(given.model)).is_of_tables:
        require_free(given.out, given.model)
        changes = given.set + [f"graph.labels.path={json.dumps(given.labels, ensure_ascii=False)}"] * bool(given.labels)
        flags = {"edges": given.edges, "nodes": given.nodes, "out": given.out}
        job = later_job(model.recipe, given.tables, given.at, given.date, changes, **flags)
        return _print_results(given, job, run_job(job))
    if given.labels or given.set or given.tables or given.at:
        raise InputError(
            "--labels, --tables, --at and --set are for a model of linked tables. This one takes --edges and --nodes"
        )
    tables = apply(given.model, given.edges, given.nodes, given.out)
    fallbacks = next(iter(tables.values()))["fallback"].to_pylist()
    _print(f"{len(fallbacks):,} new nodes, of which {sum(fallbacks):,} have no known neighbour")
    _print(f"In {given.out}: {', '.join(tables)}")
    return DONE


def _check(given: argparse.Namespace) -> int:
    from graphops_workflows.check import Thresholds, Unrecorded, check

    thresholds = Thresholds(given.min_effect, given.errors, given.max_shrink)
    code_if_fine = DONE
    try:
        verdict = check(given.out, given.history, thresholds, accept=given.accept)
    except Unrecorded as error:
        _print(f"error: {error}", sys.stderr)
        verdict = error.verdict
        code_if_fine = STORAGE_FAILED
    except OSError as error:
        _print(f"error: storage failed, so there is no verdict: {error}", sys.stderr)
        return STORAGE_FAILED
    if given.prometheus and not _write_metrics(given.prometheus, given.out, verdict):
        code_if_fine = STORAGE_FAILED
    _print(json.dumps(verdict.to_json(), indent=1) if given.json else verdict.text())
    return {"fine": code_if_fine, "unfinished": FAILED, "regressed": REGRESSED}.get(verdict.status, BAD_INPUT)


def _write_metrics(path: str, out: str, verdict: "Verdict") -> bool:
    """Write the Prometheus file, and return whether that worked. The verdict stands without it."""
    from graphops_workflows.nightly.prometheus import write_prometheus_file
    from graphops_workflows.results.output import OutputFolder

    try:
        is_finished = verdict.status not in ("unfinished", "bad_input")
        write_prometheus_file(path, verdict, OutputFolder(out).results() if is_finished else None)
    except OSError as error:
        _print(f"error: {path} cannot be written: {error}", sys.stderr)
        return False
    return True


def _export(given: argparse.Namespace) -> int:
    from graphops_workflows.export import export

    done = export(given.run, given.output, given.destination, given.table)
    _print(f"Wrote {done.rows:,} rows to {done.destination}")
    return DONE


def _explain(given: argparse.Namespace) -> int:
    from graphops_workflows.explaining import explain_prediction

    _print(explain_prediction(given.run, given.id).text)
    return DONE


def _generate(given: argparse.Namespace) -> int:
    from graphops.io.location import Location
    from graphops.synthetic import BlockModel
    from graphops.tables.shop import Shop
    from graphops_workflows.generate import generate

    if given.shop is not None:
        generate(
            Shop(given.shop, months=0 if given.no_labels else Shop.months, seed=given.seed), Location.of(given.out)
        )
        _print(f"Wrote the tables of a shop to {given.out}" + ", with job.yaml" * (not given.no_labels))
        return DONE
    if missing := [f"--{name}" for name in ("nodes", "degree", "classes", "homophily") if getattr(given, name) is None]:
        raise InputError(f"a graph needs {', '.join(missing)}. For linked tables, give --shop")
    generate(
        BlockModel(**{name: getattr(given, name) for name in BlockModel.__dataclass_fields__}), Location.of(given.out)
    )
    _print(f"Wrote {given.out}/edges and {given.out}/nodes")
    return DONE


def _interrupt(*_: object) -> NoReturn:
    """Treat SIGTERM like Ctrl-C, so that the run cleans up."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second signal must not cut the cleaning up short.
    raise KeyboardInterrupt


def _skip_last_collection() -> None:
    """Skip the garbage collection at exit, which takes most of a second once torch is loaded.

    With Triton it must run, or Triton reports a leak.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `graphops` command.

    Args:
        arguments: The command line after the program's name. The default is that of this process.

    Returns:
        The exit code.

    Examples:
        >>> main(["run", "no-such-job.yaml"])
        2
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler's locale may have no "±", or no letters for an id
        sys.stdout.reconfigure(errors="backslashreplace")
    given = _parser().parse_args(arguments)
    atexit.register(_skip_last_collection)
    log = logging.getLogger("graphops")
    handler = logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO if getattr(given, "verbose", False) else logging.WARNING)
    progress = logging.getLogger("graphops.progress")
    progress.setLevel(logging.INFO)
    on_termination = signal.signal(signal.SIGTERM, _interrupt)
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _RARE_FULL_COLLECTIONS)
    try:
        return given.function(given)
    except (GraphopsError, OSError) as error:
        if os.environ.get("GRAPHOPS_TRACEBACK"):
            raise
        _print(f"error: {error}", sys.stderr)
        return BAD_INPUT if isinstance(error, InputError | PermissionError | NotADirectoryError) else FAILED
    except KeyboardInterrupt:
        _print("interrupted; run the same command again to resume", sys.stderr)
        # Ray raises its own KeyboardInterrupt in place of a handler's, so only the handler's trace tells them apart.
        return INTERRUPTED if signal.getsignal(signal.SIGTERM) is _interrupt else TERMINATED
    finally:
        gc.set_threshold(*thresholds)
        signal.signal(signal.SIGTERM, on_termination)
        log.removeHandler(handler)
        log.setLevel(level)
        progress.setLevel(logging.NOTSET)

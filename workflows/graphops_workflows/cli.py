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
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from graphops import GraphopsError, InputError, __version__
from graphops.errors import redact

if TYPE_CHECKING:
    from graphops_workflows.check import Verdict
    from graphops_workflows.job.config import Job
    from graphops_workflows.results.document import Document

DONE, FAILED, BAD_INPUT, REGRESSED, STORAGE_FAILED, INTERRUPTED, TERMINATED = 0, 1, 2, 3, 4, 130, 143
_EXIT_CODES = """exit codes:
  0  done
  1  the run failed, or check found no finished run
  2  bad job file, flag or input
  3  check found a regression
  4  check could not read or write its storage"""
_RUN_EXAMPLES = """examples:
  graphops run --edges edges.parquet --nodes nodes.parquet --out out
  graphops run job.yaml --set resources.shards=8 --set 'metrics=[recoverability, link_prediction]'
  graphops run nightly.yaml --date 2026-03-01"""

_ASK_EXAMPLES = """examples:
  graphops ask shop --for-each customers --none orders --within 30d --out churn
  graphops ask shop.db --for-each customers --sum orders.price --within 1mo --where "status <> 'cancelled'"
  graphops ask orders.csv --for-each orders.customer_id --list orders.product_id --within 4w --new
  graphops ask books --for-each invoices --outcome "paid_at > due_at" --known paid_at"""
_EXPORT_EXAMPLES = """examples:
  graphops export churn predictions churn.csv
  graphops export churn predictions postgresql://analyst@host/shop --table churn_scores"""
_TARGETS = {
    "any": ("TABLE", "will it have a row in that table?"),
    "none": ("TABLE", "will it have none?"),
    "count": ("TABLE", "how many rows?"),
    **{
        name: ("TABLE.COLUMN", f"the {name} of a column or an SQL expression") for name in ("sum", "mean", "min", "max")
    },
    "next": ("TABLE.COLUMN", "the first value in the window"),
    "distinct": ("TABLE.COLUMN", "the number of different values in the window"),
    "list": ("TABLE.COLUMN", "that column's values, the likeliest first"),
    "column": ("TABLE.COLUMN", "fill in that column's nulls; on a timed table, the same as --outcome"),
    "outcome": ("SQL", "a column or an expression of each row, which is null while the row is open; no --within"),
}
_QUESTION_FLAGS = {
    "within": ("TIME", "how far ahead: such as 12h, 30d, 4w, 3mo or 1y"),
    "after": ("TIME", "start the window this long after the cutoff"),
    "above": ("NUMBER", "ask whether a numeric target will be greater than this"),
    "where": ("SQL", "the target's rows that count, as a condition on them or on the tables that they point to"),
    "when": ("COLUMN", "the time at which a target row counts, such as paid_at, if that is later than its own"),
    "only": ("SQL", "the entities to ask about, as a condition on their columns"),
    "active": ("TIME", "ask only of those with a target row this recently"),
    "settles": ("TIME", "how long the target's columns can still change after a row's time"),
    "known": ("COLUMN", "for --outcome: the time at which each outcome became known"),
    "age": ("TIME", "ask each row or entity this long after its own time, such as 0, 7d or --age=-1d"),
    "at": ("DATE", "the moment to answer for (default: the end of the data)"),
    "via": ("TABLE.COLUMN", "the link to follow, where there are two"),
    "k": ("K", "the length of a list (12)"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {redact(message)}. See `{self.prog} --help`\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="graphops",
        description="Embed a graph in many ways, and learn which embedding is good without training a model on each.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"graphops {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, function: object, summary: str, epilog: str = _EXIT_CODES) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=parser.formatter_class
        )
        sub.set_defaults(function=function)
        return sub

    ask = command("ask", _ask, "answer a question about linked tables, such as who will buy nothing", _ASK_EXAMPLES)
    ask.add_argument(
        "tables", metavar="SOURCE", help="a folder of tables, a SQLite or DuckDB file, or a postgresql:// URL"
    )
    ask.add_argument(
        "--for-each", required=True, metavar="TABLE", help="the entities: a table, or a column that names them"
    )
    targets = ask.add_mutually_exclusive_group(required=True)
    for name, (value, meaning) in _TARGETS.items():
        targets.add_argument(f"--{name}", metavar=value, help=meaning)
    for name, (value, meaning) in _QUESTION_FLAGS.items():
        ask.add_argument(f"--{name}", metavar=value, help=meaning)
    ask.add_argument("--new", action="store_true", default=None, help="list only what the entity has not had")

    run = command("run", _run, "embed, score and rank the candidates; run it again to resume", _RUN_EXAMPLES)
    plan = command("plan", _plan, "check the job and its files; print size, memory, disk and what is already done")
    update = command("update", _update, "add the files that are new since an earlier run, or recompute if needed")
    update.add_argument("previous", metavar="RUN", help="the earlier run, or a folder of runs for the last one in it")
    update.add_argument("--job", metavar="JOB.yaml", help="the runs' job, which runs in full if it has no earlier run")
    for sub in (run, plan):
        sub.add_argument("job", nargs="?", metavar="JOB.yaml", help="the job file; without one, the default sweep runs")
    for sub in (run, plan, update):
        sub.add_argument("--edges", metavar="PATH", help="the edge table: a Parquet or text file, folder, glob or URI")
        sub.add_argument("--nodes", metavar="PATH", help="the node table, with labels and features if there are any")
        sub.add_argument(
            "--pairs",
            metavar="PATH",
            dest="set",
            action="append",
            default=[],
            type=lambda path: f"pairs={json.dumps(path, ensure_ascii=False)}",
            help="a table of pairs of nodes to score, with the edges' column names",
        )
    for sub in (ask, run, plan, update):
        sub.add_argument(
            "--out", metavar="DIR", help="where metrics.json, report.html and embeddings go (default: out)"
        )
        sub.add_argument("--date", help="fills {date} in the job's paths: YYYY-MM-DD, today or yesterday, in UTC")
        sub.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="a dotted key and a YAML value"
        )

    apply = command("apply", _apply, "answer for new nodes or later questions, with a saved model")
    apply.add_argument("model", metavar="DIR", help="the output folder of a run")
    apply.add_argument("--edges", metavar="PATH", help="the new nodes' edges, to old nodes and to each other")
    apply.add_argument("--nodes", metavar="PATH", help="the new nodes' rows, if the model uses their columns")
    apply.add_argument("--labels", metavar="PATH", help="for a model of linked tables: the table of questions")
    apply.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="likewise, such as graph.tables.orders.path=NEW"
    )
    apply.add_argument("--tables", metavar="SOURCE", help="likewise: later tables, in place of the first run's")
    apply.add_argument("--at", metavar="DATE", help="for a model from ask: the moment to answer for")
    apply.add_argument("--date", help="fills {date} in the model's job")
    apply.add_argument("--out", required=True, metavar="DIR", help="a folder or URI")

    for sub in (ask, run, update, apply):
        sub.add_argument(
            "-v", "--verbose", action="store_true", help="also print what was read, each stage, and all scores"
        )

    check = command("check", _check, "did this run finish, and is it as good as the earlier ones?")
    check.add_argument("out", metavar="DIR", help="the run's output folder")
    check.add_argument("--history", metavar="DIR", help="compare with the good runs recorded here, and add this one")
    check.add_argument(
        "--min-effect", type=float, default=0.02, metavar="X", help="least fall of a score that counts (0.02)"
    )
    check.add_argument(
        "--errors", type=float, default=3.0, metavar="Z", help="standard errors that a fall must exceed (3)"
    )
    check.add_argument(
        "--max-shrink",
        type=float,
        default=0.2,
        metavar="X",
        help="share of the edges, nodes or labels that may vanish (0.2)",
    )
    check.add_argument("--accept", action="store_true", help="make this run the new baseline, whatever its verdict")
    check.add_argument("--json", action="store_true", help="print the verdict as JSON")
    check.add_argument(
        "--prometheus", metavar="FILE", help="also write the night's metrics in Prometheus's text format"
    )

    export = command("export", _export, "write a run's results to a file or a database table", _EXPORT_EXAMPLES)
    export.add_argument("run", metavar="RUN", help="the output folder of a run")
    export.add_argument(
        "output", metavar="OUTPUT", help="predictions, neighbours, backtest, features, embeddings or changes"
    )
    export.add_argument(
        "destination", metavar="DESTINATION", help="a .csv, .parquet, .sqlite or .duckdb file, or a postgresql:// URL"
    )
    export.add_argument("--table", metavar="NAME", help="the table to write in a database (default: OUTPUT)")

    explain = command("explain", _explain, "explain one prediction, and show the rows behind its reasons")
    explain.add_argument("run", metavar="RUN", help="the output folder of a run")
    explain.add_argument("id", metavar="ID", help="the id of an entity or a node, as in predictions/")

    generate = command("generate", _generate, "write a block model to DIR/edges and DIR/nodes, or the tables of a shop")
    generate.add_argument("--nodes", type=int, metavar="N", help="number of nodes")
    generate.add_argument("--degree", type=float, metavar="D", help="mean degree; there are N·D/2 edges")
    generate.add_argument("--classes", type=int, metavar="C", help="number of equal classes")
    generate.add_argument("--homophily", type=float, metavar="H", help="share of edges within a class")
    generate.add_argument("--shop", type=int, metavar="N", help="in place of those four: a shop with N customers")
    generate.add_argument(
        "--features", type=int, default=0, metavar="F", help="columns of one-hot label plus noise (0)"
    )
    generate.add_argument("--noise", type=float, default=1.0, metavar="SD", help="the features' Gaussian noise (1)")
    generate.add_argument(
        "--power-law", type=float, nargs="?", const=2.5, metavar="A", help="degrees with tail exponent A (2.5)"
    )
    generate.add_argument("--reach", type=int, metavar="R", help="locality: edges span at most R nodes of a ring")
    generate.add_argument("--string-ids", action="store_true", help="ids of 17 characters in place of integers")
    generate.add_argument("--seed", type=int, default=0, metavar="S", help="the same seed gives the same graph (0)")
    generate.add_argument("--out", required=True, metavar="DIR", help="a folder or URI")
    return parser


def _job(given: argparse.Namespace) -> "Job":
    from graphops_workflows.jobfile import load_job

    return load_job(given.job, **_flags(given))


def _flags(given: argparse.Namespace) -> dict[str, Any]:
    return {"edges": given.edges, "nodes": given.nodes, "out": given.out, "overrides": given.set, "date": given.date}


def _say(text: str, stream: TextIO | None = None) -> None:
    """A closed pipe or a full disk behind the output must not change the exit code."""
    stream = stream or sys.stdout
    try:
        print(redact(text), file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python fails again as it exits


def _ask(given: argparse.Namespace) -> int:
    keys = ("for_each", "new", *_TARGETS, *_QUESTION_FLAGS)
    question = {key: getattr(given, key) for key in keys if getattr(given, key) is not None}
    given.job, given.edges, given.nodes = {"graph": {"tables": given.tables}, "question": question}, None, None
    return _run(given)


def _run(given: argparse.Namespace) -> int:
    from graphops_workflows.lifecycle import load_and_run

    return _tell(given, *load_and_run(given.job, **_flags(given)))


def _update(given: argparse.Namespace) -> int:
    from graphops_workflows.results.update import describe_update
    from graphops_workflows.updating.night import update

    job, results = update(given.previous, job=given.job, **_flags(given))
    _say(describe_update(results["update"]))
    if results["update"]["is_full"]:
        return _tell(given, job, results)
    _say(f"In {job.out}: metrics.json, report.html, {', '.join(dict.fromkeys(map(os.path.dirname, results['files'])))}")
    return DONE


def _tell(given: argparse.Namespace, job: "Job", results: "Document") -> int:
    from graphops_workflows.terminal import answer, ranked_table

    saved = dict.fromkeys(os.path.dirname(name) for name in results["files"])
    written = ", ".join(
        ["metrics.json", "report.html", *(name for name in results["recipe_files"] if "/" not in name), *saved]
    )
    _say(ranked_table(results) if given.verbose or not results.get("recommended") else "\n".join(answer(results)))
    _say(f"In {job.out}: {written}\nNext, open report.html. For later data: {results.get('recipe', 'run recipe.yaml')}")
    return DONE


def _plan(given: argparse.Namespace) -> int:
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
        _say("\n".join(describe_plan(prepared, folder)))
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
        return _tell(given, job, run_job(job))
    if given.labels or given.set or given.tables or given.at:
        raise InputError(
            "--labels, --tables, --at and --set are for a model of linked tables. This one takes --edges and --nodes"
        )
    tables = apply(given.model, given.edges, given.nodes, given.out)
    fallbacks = next(iter(tables.values()))["fallback"].to_pylist()
    _say(f"{len(fallbacks):,} new nodes, of which {sum(fallbacks):,} have no known neighbour")
    _say(f"In {given.out}: {', '.join(tables)}")
    return DONE


def _check(given: argparse.Namespace) -> int:
    from graphops_workflows.check import Thresholds, Unrecorded, check

    thresholds = Thresholds(given.min_effect, given.errors, given.max_shrink)
    fine = DONE
    try:
        verdict = check(given.out, given.history, thresholds, accept=given.accept)
    except Unrecorded as error:
        _say(f"error: {error}", sys.stderr)
        verdict, fine = error.verdict, STORAGE_FAILED
    except OSError as error:
        _say(f"error: storage failed, so there is no verdict: {error}", sys.stderr)
        return STORAGE_FAILED
    if given.prometheus and not _write_metrics(given.prometheus, given.out, verdict):
        fine = STORAGE_FAILED
    _say(json.dumps(verdict.to_json(), indent=1) if given.json else verdict.text())
    return {"fine": fine, "unfinished": FAILED, "regressed": REGRESSED}.get(verdict.status, BAD_INPUT)


def _write_metrics(path: str, out: str, verdict: "Verdict") -> bool:
    """Write the Prometheus file, and return whether that worked. The verdict stands without it."""
    from graphops_workflows.nightly.prometheus import write_prometheus_file
    from graphops_workflows.results.output import OutputFolder

    try:
        is_finished = verdict.status not in ("unfinished", "bad_input")
        write_prometheus_file(path, verdict, OutputFolder(out).results() if is_finished else None)
    except OSError as error:
        _say(f"error: {path} cannot be written: {error}", sys.stderr)
        return False
    return True


def _export(given: argparse.Namespace) -> int:
    from graphops_workflows.export import export

    done = export(given.run, given.output, given.destination, given.table)
    _say(f"Wrote {done.rows:,} rows to {done.destination}")
    return DONE


def _explain(given: argparse.Namespace) -> int:
    from graphops_workflows.explaining import explain_prediction

    _say(explain_prediction(given.run, given.id).text)
    return DONE


def _generate(given: argparse.Namespace) -> int:
    from graphops.io.location import Location
    from graphops.synthetic import BlockModel
    from graphops.tables.shop import Shop
    from graphops_workflows.generate import generate

    if given.shop is not None:
        generate(Shop(given.shop, seed=given.seed), Location.of(given.out))
        _say(f"wrote the tables of a shop, and {given.out}/job.yaml")
        return DONE
    if missing := [f"--{name}" for name in ("nodes", "degree", "classes", "homophily") if getattr(given, name) is None]:
        raise InputError(f"a graph needs {', '.join(missing)}. For linked tables, give --shop")
    generate(
        BlockModel(**{name: getattr(given, name) for name in BlockModel.__dataclass_fields__}), Location.of(given.out)
    )
    _say(f"wrote {given.out}/edges and {given.out}/nodes")
    return DONE


def _interrupt(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not cut the cleaning up short
    raise KeyboardInterrupt


def _skip_last_collection() -> None:
    """Collecting torch's modules would take most of a second. Triton reports a leak unless its own are collected."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """The `graphops` command.

    Args:
        arguments: In place of those of the process.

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
    log, handler = logging.getLogger("graphops"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO if getattr(given, "verbose", False) else logging.WARNING)
    progress = logging.getLogger("graphops.progress")
    progress.setLevel(logging.INFO)
    on_termination = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return given.function(given)
    except (GraphopsError, OSError) as error:
        if os.environ.get("GRAPHOPS_TRACEBACK"):
            raise
        _say(f"error: {error}", sys.stderr)
        return BAD_INPUT if isinstance(error, InputError | PermissionError | NotADirectoryError) else FAILED
    except KeyboardInterrupt:
        _say("interrupted; run the same command again to resume", sys.stderr)
        # Ray raises its own KeyboardInterrupt in place of a handler's, so only the handler's trace tells them apart.
        return INTERRUPTED if signal.getsignal(signal.SIGTERM) is _interrupt else TERMINATED
    finally:
        signal.signal(signal.SIGTERM, on_termination)
        log.removeHandler(handler)
        log.setLevel(level)
        progress.setLevel(logging.NOTSET)

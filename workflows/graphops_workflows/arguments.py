"""The commands and flags of `graphops`, with their help."""

import argparse
import json
from collections.abc import Callable, Mapping
from typing import NoReturn

from graphops import __version__
from graphops.errors import redact

# The exit codes.
DONE = 0
FAILED = 1
BAD_INPUT = 2
REGRESSED = 3
STORAGE_FAILED = 4
INTERRUPTED = 130
TERMINATED = 143

_DESCRIPTION = """\
Predictions, recommendations and node embeddings from linked tables and large
graphs, without training a graph network. To predict from tables, start with
`graphops ask`. For a graph, start with `graphops run`."""
_EXIT_CODES = """exit codes:
  0  The command succeeded.
  1  The run failed, or `check` found no finished run.
  2  A job file, a flag or an input is wrong.
  3  `check` found a regression.
  4  `check` could not read or write its storage."""
_JOB_HELP = "the job file (default: compare the usual embeddings)"
_EXAMPLES = {
    "ask": """
  graphops ask shop --for-each customers --none orders --within 30d --out churn
  graphops ask shop.db --for-each customers --sum orders.price --within 1mo --where "status <> 'cancelled'"
  graphops ask orders.csv --for-each orders.customer_id --list orders.product_id --within 4w --new
  graphops ask books --for-each invoices --outcome "paid_at > due_at" --known paid_at""",
    "run": """
  graphops run --edges edges.parquet --nodes nodes.parquet --out out
  graphops run --edges edges.parquet --pairs candidates.parquet --out scored
  graphops run job.yaml --set resources.shards=8 --set 'metrics=[recoverability, link_prediction]'
  graphops run nightly.yaml --date 2026-03-01""",
    "plan": """
  graphops plan job.yaml
  graphops plan --update runs/monday""",
    "update": """
  graphops update runs/monday --out runs/tuesday""",
    "export": """
  graphops export churn predictions churn.csv
  graphops export churn predictions postgresql://analyst@host/shop --table churn_scores""",
}

# The flags of `ask` that take a value, each with that value's name and its help. A question has exactly one target.
_TARGETS = {
    "any": ("TABLE", "predict whether the entity will have a row in this table"),
    "none": ("TABLE", "predict whether it will have no row in this table"),
    "count": ("TABLE", "predict how many rows it will have"),
    "sum": ("TABLE.COLUMN", "predict the sum of a column or of an SQL expression"),
    "mean": ("TABLE.COLUMN", "predict its mean"),
    "min": ("TABLE.COLUMN", "predict its smallest value"),
    "max": ("TABLE.COLUMN", "predict its largest value"),
    "next": ("TABLE.COLUMN", "predict the column's first value in the window"),
    "distinct": ("TABLE.COLUMN", "predict the number of its different values in the window"),
    "list": ("TABLE.COLUMN", "list the values that the entity is likeliest to have, such as products"),
    "column": ("TABLE.COLUMN", "predict the missing values of a column; on a table with times, this is --outcome"),
    "outcome": ("SQL", "predict a column or an expression for each row in which it is still null"),
}
_QUESTION_FLAGS = {
    "within": ("TIME", "the length of the window to look ahead, such as 12h, 30d, 4w, 3mo or 1y"),
    "after": ("TIME", "start the window this long after the cutoff"),
    "above": ("NUMBER", "ask whether a numeric target will be greater than this"),
    "where": ("SQL", "count only the target's rows that meet this condition, which may also read their parent tables"),
    "when": ("COLUMN", "count each target row at this time, such as paid_at, instead of when it was created"),
    "only": ("SQL", "ask only about the entities that meet this condition"),
    "active": ("TIME", "ask only about the entities that have had a target row this recently"),
    "settles": ("TIME", "how long a target row's values can still change after its time"),
    "known": ("COLUMN", "with --outcome, the time at which each outcome became known"),
    "age": ("TIME", "ask about each row or entity this long after its own time, such as 0, 7d or --age=-1d"),
    "at": ("DATE", "the cutoff, from which to predict (default: the end of the data)"),
    "via": ("TABLE.COLUMN", "the link to follow, if there are several"),
    "k": ("K", "the length of each list (default: 12)"),
}
QUESTION_KEYS = ("for_each", "new", *_TARGETS, *_QUESTION_FLAGS)

Parser = argparse.ArgumentParser


class _OneLineErrors(Parser):
    """A parser that reports a wrong flag in one line, with any password hidden."""

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {redact(message)}. See `{self.prog} --help`\n")


def build_parser(functions: Mapping[str, Callable[[argparse.Namespace], int]]) -> Parser:
    """Return the parser of the command line. It sets `function` to the chosen command's entry in `functions`."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = _OneLineErrors(prog="graphops", description=_DESCRIPTION, epilog=_EXIT_CODES, formatter_class=formatter)
    parser.add_argument("--version", action="version", version=f"graphops {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("ask", "answer a question about linked tables, such as who will stop buying", _add_ask),
        ("run", "run a job, such as embedding a graph, or resume one that was interrupted", _add_run),
        ("plan", "check a job and its files, and print the memory and disk that it needs", _add_plan),
        ("update", "add the files that are new since an earlier run, or recompute if needed", _add_update),
        ("apply", "predict for new nodes or a later date with a saved model", _add_apply),
        ("check", "test whether a run has finished and is as good as the earlier ones", _add_check),
        ("explain", "explain one prediction, and show the rows behind its reasons", _add_explain),
        ("export", "write a run's results to a file or a database table", _add_export),
        ("generate", "write a synthetic graph, or the tables of a synthetic shop", _add_generate),
    ):
        epilog = f"examples:{_EXAMPLES[name]}" if name in _EXAMPLES else _EXIT_CODES
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        command.set_defaults(function=functions[name])
        add_arguments(command)
    return parser


def _add_ask(command: Parser) -> None:
    add = command.add_argument
    add(
        "tables", metavar="SOURCE", help="a folder of tables, one file, a SQLite or DuckDB file, or a postgresql:// URL"
    )
    add("--for-each", required=True, metavar="TABLE", help="the entities: a table, or TABLE.COLUMN with their ids")
    targets = command.add_mutually_exclusive_group(required=True)
    for name, (value, meaning) in _TARGETS.items():
        targets.add_argument(f"--{name}", metavar=value, help=meaning)
    for name, (value, meaning) in _QUESTION_FLAGS.items():
        add(f"--{name}", metavar=value, help=meaning)
    add("--new", action="store_true", default=None, help="list only values that the entity has not had before")
    _add_job_settings(command)
    _add_verbose(command)


def _add_plan(command: Parser) -> None:
    job = command.add_mutually_exclusive_group()
    job.add_argument("job", nargs="?", metavar="JOB.yaml", help=_JOB_HELP)
    job.add_argument("--job", dest="job_flag", metavar="JOB.yaml", help="the same, as `update` takes it")
    command.add_argument("--update", metavar="RUN", help="plan `graphops update RUN`: an update or a full run, and why")
    _add_graph_tables(command)
    _add_job_settings(command)


def _add_run(command: Parser) -> None:
    command.add_argument("job", nargs="?", metavar="JOB.yaml", help=_JOB_HELP)
    _add_graph_tables(command)
    _add_job_settings(command)
    _add_verbose(command)


def _add_update(command: Parser) -> None:
    add = command.add_argument
    add("previous", metavar="RUN", help="the earlier run's folder, or a folder of runs, of which the last is taken")
    add("--job", metavar="JOB.yaml", help="the job to run in full if there is no earlier run yet")
    _add_graph_tables(command)
    _add_job_settings(command)
    _add_verbose(command)


def _add_apply(command: Parser) -> None:
    add = command.add_argument
    add("model", metavar="DIR", help="the output folder of the run that fitted the model")
    add("--out", required=True, metavar="DIR", help="the folder or URI to write to")
    _add_verbose(command)
    add = command.add_argument_group("for a model of a graph").add_argument
    add("--edges", metavar="PATH", help="the new nodes' edges, to old nodes and to each other")
    add("--nodes", metavar="PATH", help="the new nodes' rows, if the model uses their columns")
    add = command.add_argument_group("for a model of linked tables").add_argument
    add("--at", metavar="DATE", help="the cutoff, from which to predict (default: the end of the data)")
    add("--tables", metavar="SOURCE", help="the tables to read (default: where the first run found them)")
    add("--labels", metavar="PATH", help="the table of questions, if the model was fitted on a label table")
    add("--date", help="the run's date in a history, which also replaces {date} in the model's job")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a key, as in graph.tables.orders.path=NEW",
    )


def _add_check(command: Parser) -> None:
    add = command.add_argument
    add("out", metavar="DIR", help="the run's output folder")
    add("--history", metavar="DIR", help="compare the run with the good runs that are recorded here, and record it")
    add(
        "--min-effect",
        type=float,
        default=0.02,
        metavar="X",
        help="the smallest fall in a score to report (default: 0.02)",
    )
    add(
        "--errors",
        type=float,
        default=3.0,
        metavar="Z",
        help="the standard errors that a fall must exceed (default: 3)",
    )
    add(
        "--max-shrink",
        type=float,
        default=0.2,
        metavar="X",
        help="the share of the edges, nodes or labels that may disappear between runs (default: 0.2)",
    )
    add("--accept", action="store_true", help="make this run the new baseline, whatever its verdict")
    add("--json", action="store_true", help="print the verdict as JSON")
    add("--prometheus", metavar="FILE", help="also write the run's metrics in Prometheus's text format")


def _add_explain(command: Parser) -> None:
    command.add_argument("run", metavar="RUN", help="the output folder of a run")
    command.add_argument("id", metavar="ID", help="the id of an entity or a node, as in predictions/")


def _add_export(command: Parser) -> None:
    add = command.add_argument
    add("run", metavar="RUN", help="the output folder of a run")
    add("output", metavar="OUTPUT", help="predictions, neighbours, pairs, backtest, features, embeddings or changes")
    add("destination", metavar="DESTINATION", help="a .csv, .parquet, .sqlite or .duckdb file, or a postgresql:// URL")
    add("--table", metavar="NAME", help="the table to write in a database (default: OUTPUT)")


def _add_generate(command: Parser) -> None:
    add = command.add_argument
    add("--out", required=True, metavar="DIR", help="the folder or URI to write to")
    add("--seed", type=int, default=0, metavar="S", help="the same seed gives the same data (default: 0)")
    add("--shop", type=int, metavar="N", help="write the tables of a shop with N customers, instead of a graph")
    add("--no-labels", action="store_true", help="leave out the shop's label table, and the job file that reads it")
    add = command.add_argument_group("for a graph, which is a stochastic block model").add_argument
    add("--nodes", type=int, metavar="N", help="the number of nodes")
    add("--degree", type=float, metavar="D", help="the mean degree, which gives N·D/2 edges")
    add("--classes", type=int, metavar="C", help="the number of classes, which have equal sizes")
    add("--homophily", type=float, metavar="H", help="the share of the edges that lie within a class")
    add("--features", type=int, default=0, metavar="F", help="the columns of noisy one-hot labels to add (default: 0)")
    add("--noise", type=float, default=1.0, metavar="SD", help="the standard deviation of that noise (default: 1)")
    add("--power-law", type=float, nargs="?", const=2.5, metavar="A", help="draw degrees with tail exponent A (2.5)")
    add("--reach", type=int, metavar="R", help="put the nodes on a ring, and link only those at most R places apart")
    add("--string-ids", action="store_true", help="write ids of 17 characters instead of integers")


def _add_graph_tables(command: Parser) -> None:
    add = command.add_argument
    add("--edges", metavar="PATH", help="the edge table: a Parquet or text file, a folder, a glob or a URI")
    add("--nodes", metavar="PATH", help="the node table, with any labels and features")
    add(
        "--pairs",
        metavar="PATH",
        dest="set",
        action="append",
        default=[],
        type=lambda path: f"pairs={json.dumps(path, ensure_ascii=False)}",
        help="a table of pairs of nodes to score, with the edges' column names",
    )


def _add_job_settings(command: Parser) -> None:
    add = command.add_argument
    add("--out", metavar="DIR", help="the folder or URI for the results and the report (default: out)")
    add(
        "--date",
        help="the run's date in a history, which also replaces {date} in the job's paths: "
        "YYYY-MM-DD, today or yesterday, in UTC",
    )
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="set any key of a job, as in predict.reasons=5")


def _add_verbose(command: Parser) -> None:
    command.add_argument(
        "-v", "--verbose", action="store_true", help="also print what was read, each stage and all scores"
    )

"""Row questions on public data against hand-written features, and how scoring every event of a log scales.

`--graphs` is the folder that `python -m benchmarks.data` wrote. `ROW_EVENTS` sets the sizes of the generated logs.
"""

import json
import os
import resource
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from benchmarks import row_peers
from benchmarks.common import GRAPH_FOLDERS, main, table
from benchmarks.jobs import gib, run_job
from benchmarks.row_peers import Tables
from graphops_workflows import cli

_DAY = pd.Timedelta(days=1)
_PART_EVENTS = 500_000


@dataclass(frozen=True)
class Case:
    """A question about one data set.

    Attributes:
        of: The table whose rows are asked about.
        question: The arguments of `ask`. The outcome is also an expression that pandas can evaluate.
        time: The column of each row's own time.
        known: Gives the time at which each outcome became known.
        late: The columns that an open row lacks.
        features: The peer's features.
        ahead: How far ahead of their times the rows are listed, as fixtures are.
    """

    of: str
    question: dict[str, Any]
    time: str
    known: Callable[[pd.DataFrame], pd.Series]
    late: list[str]
    features: Callable[[pd.DataFrame, Tables], pd.DataFrame]
    ahead: pd.Timedelta = 0 * _DAY


CASES = {
    "bitcoin": Case(
        "ratings", {"outcome": "rating < 0", "age": 0}, "time", lambda rows: rows.time, [], row_peers.bitcoin
    ),
    "film-ratings": Case(
        "ratings", {"outcome": "rating >= 4", "age": 0}, "time", lambda rows: rows.time, [], row_peers.film_ratings
    ),
    "football": Case(
        "matches",
        {"outcome": "home_score > away_score", "age": "-1d"},
        "date",
        lambda rows: rows.date + _DAY * 0.99,
        ["home_score", "away_score"],
        row_peers.football,
        ahead=90 * _DAY,
    ),
    "flights": Case(
        "flights",
        {"outcome": "arr_delay > 15", "known": "landed_at", "age": "-2h"},
        "departs_at",
        lambda rows: rows.landed_at,
        ["dep_delay", "arr_delay", "landed_at"],
        row_peers.flights,
        ahead=3 * _DAY,
    ),
    "invoices": Case(
        "invoices",
        {"outcome": "paid_at > due_at", "age": 0},
        "issued_at",
        lambda rows: rows.paid_at + _DAY * 0.99,
        ["paid_at", "days_late"],
        row_peers.invoices,
    ),
}


class Scores(NamedTuple):
    rows: int  # that are scored
    stated: float
    margin: float  # half of the 95% interval
    real: float
    peer: float


def _read(name: str) -> Tables:
    return {path.stem: pd.read_parquet(path) for path in sorted((GRAPH_FOLDERS[0] / name).glob("*.parquet"))}


def _write(folder: Path, tables: Tables) -> str:
    folder.mkdir()
    for name, rows in tables.items():
        rows.to_parquet(folder / f"{name}.parquet", index=False)
    return str(folder)


def _command(*arguments: str) -> None:
    if cli.main([*arguments, "--set", "resources.executor=inline"]):
        raise RuntimeError(f"graphops {arguments[0]} failed")


def _ask(work: Path, tables: Tables, of: str, question: dict[str, Any]) -> None:
    flags = [f"--{key}={value}" for key, value in question.items()]
    _command("ask", _write(work / "export", tables), "--for-each", of, *flags, "--out", str(work / "model"))


def _scores(model: Path, answers: Path, labels: pd.Series, peer: np.ndarray) -> Scores:
    """Compare the product and the peer on the later rows that both have scored. `labels` is indexed by their ids."""
    own = pd.read_parquet(answers).set_index("id").probabilities.str[1]
    both = pd.DataFrame({"label": labels, "peer": peer}).join(own.rename("own"), how="inner")
    stated = json.loads((model / "metrics.json").read_text())["outputs"]["predictions"]["scores"]["roc_auc"]
    real = [roc_auc_score(both.label, both[name]) for name in ("own", "peer")]
    return Scores(len(both), stated["value"], 1.96 * stated["stderr"], *real)


def on_the_last_fifth(work: Path, name: str) -> Scores:
    """Fit on the tables as they stood after four fifths of the rows, and score each later row at its own moment."""
    case = CASES[name]
    tables = _read(name)
    rows = tables[case.of]
    times = rows[case.time]
    cut = times.quantile(0.8).floor("D")
    known = case.known(rows).astype(times.dtype)
    exported = rows.assign(**{column: rows[column].mask(known >= cut) for column in case.late})
    _ask(work, tables | {case.of: exported[times < cut + case.ahead]}, case.of, case.question)
    _command("apply", str(work / "model"), "--tables", _write(work / "whole", tables), "--out", str(work / "later"))

    asked = times + pd.Timedelta(case.question["age"].upper() if case.question["age"] else 0)
    rows = rows.assign(asked=asked.astype(times.dtype), known=known, label=rows.eval(case.question["outcome"]))
    features = case.features(rows, tables)
    is_past = known < cut
    is_later = asked >= cut
    peer = row_peers.fit_and_predict(features[is_past], rows.label[is_past], features[is_later])
    return _scores(work / "model", work / "later/backtest", rows.label[is_later], peer)


def running_students(work: Path, day: int = 60) -> Scores:
    """Ask on one day of the second year who will pass. Only the peer is told when each earlier student left."""
    tables = _read("students")
    rows = tables["enrolments"]
    marks = tables["submissions"]
    cut = rows.starts.max() + day * _DAY
    exported = rows.assign(final_result=rows.final_result.mask(rows.ended_at >= cut))[rows.registered_at < cut]
    tables |= {
        "enrolments": exported.drop(columns=["ended_at", "starts"]),
        "submissions": marks[marks.submitted_at < cut],
    }
    _ask(work, tables, "enrolments", {"outcome": "final_result in ('Pass', 'Distinction')"})

    rows = rows.assign(asked=rows.starts + day * _DAY, label=rows.final_result.isin(["Pass", "Distinction"]))
    rows = rows[(rows.ended_at >= rows.asked) & (rows.registered_at < rows.asked)]
    rows = rows.sample(frac=1, random_state=0).sort_values("asked", kind="stable", ignore_index=True)
    features = row_peers.students(rows, tables)
    is_past = rows.asked < cut
    peer = row_peers.fit_and_predict(features[is_past], rows.label[is_past], features[~is_past])
    return _scores(work / "model", work / "model/predictions", rows[~is_past].set_index("enrolment_id").label, peer)


def against_peers() -> str:
    found = {}
    for name in (*CASES, "students"):
        with tempfile.TemporaryDirectory() as work:
            found[name] = on_the_last_fifth(Path(work), name) if name in CASES else running_students(Path(work))
    lines = [
        [name, f"{each.rows:,}", f"{each.stated:.3f} ± {each.margin:.3f}", f"{each.real:.3f}", f"{each.peer:.3f}"]
        for name, each in found.items()
    ]
    means = np.mean([(each.real, each.peer) for each in found.values()], axis=0)
    lines.append(["Mean", "", "", *(f"{mean:.3f}" for mean in means)])
    return table(["Data set", "Later rows", "Stated ROC AUC", "Real", "LightGBM on hand-written features"], lines)


def write_log(folder: Path, events: int) -> None:
    """Write a year of payments between accounts, of which a few are busy and a tenth are often defrauded."""
    folder.mkdir()
    accounts = events // 20
    random = np.random.default_rng(0)
    risks = np.where(random.random(accounts) < 0.1, 0.5, 0.02)
    for first in range(0, events, _PART_EVENTS):
        places = np.arange(first, min(first + _PART_EVENTS, events))
        sources, targets = (accounts * random.random((2, len(places))) ** 2).astype(np.int64)
        times = np.datetime64("2025-01-01", "ms") + (places / events * 365 * 86_400_000).astype("timedelta64[ms]")
        is_fraud = random.random(len(places)) < risks[targets]
        part = pa.table({"src": sources, "dst": targets, "time": times, "is_fraud": is_fraud})
        pq.write_table(part, folder / f"part-{first:012}.parquet")


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def scale() -> str:
    lines = []
    for events in map(int, os.environ.get("ROW_EVENTS", "5000000 50000000").split()):
        with tempfile.TemporaryDirectory() as work:
            write_log(Path(work) / "payments", events)
            job = {
                "graph": {"tables": {"payments": {"path": f"{work}/payments"}}},
                "question": {"for_each": "payments", "outcome": "is_fraud", "age": 0},
                "resources": {"executor": "inline", "memory": "3GiB"},
            }
            before = _cpu_seconds()
            watched = run_job(Path(work), job, watch=True)
            seconds = _cpu_seconds() - before
            scored = pq.read_table(f"{work}/out/backtest", columns=["prediction"])["prediction"].drop_null()
        sizes = [gib(watched.largest_process), gib(watched.disk)]
        lines.append([f"{events:,}", f"{len(scored):,}", f"{seconds:.0f}", *sizes])
    return table(["Events", "Scored", "CPU seconds", "Peak memory, GiB", "Peak disk, GiB"], lines)


SECTIONS = {"row-questions": against_peers, "row-scale": scale}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

"""Predictions from linked tables, and how reading them scales.

`--graphs` is a folder of databases. Each has NAME.parquet for its tables and labels, and a schema.json with the
labelled `target` and the `links`.
"""

import json
import sys
import tempfile
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from benchmarks.common import GRAPH_FOLDERS, at_hand, main, table
from benchmarks.jobs import Watched, gib, run_job
from graphops_workflows import rank

_FROZEN = "2010-01-01"
_F1_TASKS = {"top3": ("roc_auc", "ROC AUC"), "dnf": ("roc_auc", "ROC AUC"), "position": ("mae", "MAE")}
_BY_HAND = """
select any_value(label) as label, any_value(split) as split, count(r.time), date_diff('day', max(r.time), q.time),
    avg(grid), avg(position), avg(points), avg((statusId != 1)::int), arg_max(grid, r.time),
    count(r.time) filter (recent), avg(grid) filter (recent), avg(position) filter (recent),
    avg(points) filter (recent), avg((statusId != 1)::int) filter (recent)
from questions as q left join results as r on driverId = q.id and r.time < q.time and r.time <= ?::timestamp,
    lateral (select r.time > least(q.time, ?::timestamp) - interval 180 day as recent)
group by q.id, q.time order by q.id, q.time
"""


def _f1(name: str) -> pd.DataFrame:
    return pd.read_parquet(GRAPH_FOLDERS[0] / "f1" / f"{name}.parquet")


def _positions() -> pd.DataFrame:
    """RelBench's driver-position: the mean finishing position over 60 days, tested on 40 windows from 2010."""
    results, window = _f1("results"), pd.Timedelta(days=60)
    dates = pd.Timestamp(_FROZEN) + window * np.arange(-362, 40)
    parts = []
    for date in dates:
        coming = results[(results.time > date) & (results.time <= date + window)]
        means = coming.groupby("driverId").positionOrder.mean().rename_axis("id").reset_index(name="label")
        parts.append(means.assign(time=date, known=date + window, split="train" if date < dates[362] else "test"))
    return pd.concat(parts, ignore_index=True)


def _questions(name: str, task: str) -> pd.DataFrame:
    if task == "position":
        return _positions()
    return pd.read_parquet(GRAPH_FOLDERS[0] / name / f"{'_'.join(filter(None, ['labels', task]))}.parquet")


def _scores(name: str, task: str = "", as_of: str | None = None) -> dict[str, float]:
    folder, questions = GRAPH_FOLDERS[0] / name, _questions(name, task)
    schema = json.loads((folder / "schema.json").read_text())
    tables = {
        path.stem: {"path": path, "links": schema["links"].get(path.stem, {})}
        | {role: role for role in ("id", "time") if role in pq.read_schema(path).names}
        for path in folder.glob("*.parquet")
        if not path.stem.startswith("labels")
    }
    roles = {role: role for role in ("time", "known", "split") if role in questions} | {"of": schema["target"]}
    graph = {"tables": dict(sorted(tables.items())), "labels": roles, "as_of": as_of}
    ranked = rank(labels=questions, graph=graph, predict=True)
    return {score: found["value"] for score, found in ranked.metrics["outputs"]["predictions"]["scores"].items()}


def _by_hand(task: str, as_of: str | None) -> float:
    database = duckdb.connect()
    database.register("questions", _questions("f1", task))
    database.register("results", _f1("results"))
    rows = database.execute(_BY_HAND, [as_of or "9999-01-01"] * 2).df()
    x, y, is_test = rows.iloc[:, 2:].to_numpy(float, na_value=np.nan), rows["label"], rows["split"] == "test"
    settings = {"n_estimators": 200, "learning_rate": 0.03, "num_leaves": 8, "verbose": -1}
    if task == "position":
        predicted = lightgbm.LGBMRegressor(**settings).fit(x[~is_test], y[~is_test]).predict(x[is_test])
        return np.abs(predicted - y[is_test]).mean()
    model = lightgbm.LGBMClassifier(**settings).fit(x[~is_test], y[~is_test])
    return roc_auc_score(y[is_test], model.predict_proba(x[is_test])[:, 1])


def databases() -> str:
    rows = []
    for when, as_of in (("as of each question", None), ("frozen at 2010", _FROZEN)) if at_hand(["f1"]) else ():
        for task, (score, title) in _F1_TASKS.items():
            found = _scores("f1", task, as_of)[score], _by_hand(task, as_of)
            rows.append([f"f1 {task}, {when}, {title}", *(f"{value:.3f}" for value in found)])
    rows += [[f"{name}, macro-F1", f"{_scores(name)['macro_f1']:.3f}", ""] for name in at_hand(["imdb", "acm"])]
    return table(["Task", "graphops", "LightGBM on hand-written aggregates"], rows)


def _row(size: str, run: Watched, stage: str) -> list[str]:
    row = [size, f"{run.stage(stage):.0f} s", f"{run.seconds:.0f} s", gib(run.memory), gib(run.disk)]
    print(row, file=sys.stderr, flush=True)
    return row


def _written_columns(first: int, count: int) -> pa.Table:
    """Five each of amounts, dates, categories and tags, all as text."""
    random = np.random.default_rng(first)
    spellings = {
        "amount": [f"${amount:,.2f}" for amount in random.lognormal(7, 1, 100_000)],
        "date": list(pd.date_range("2015-01-01", periods=4000).strftime("%m/%d/%Y")),
        "category": ["north", "south", "east"],
        "tags": ["a|b", "b", "a|c"],
    }
    columns = {
        f"{kind}{i}": pc.take(words, random.integers(len(words), size=count))
        for kind, words in spellings.items()
        for i in range(5)
    }
    return pa.table({"id": first + np.arange(count), "label": random.integers(2, size=count)} | columns)


def text_columns() -> str:
    rows = []
    for parts in (4, 40):
        with tempfile.TemporaryDirectory() as folder:
            (nodes := Path(folder) / "nodes").mkdir()
            for part in range(parts):
                pq.write_table(_written_columns(part * 250_000, 250_000), nodes / f"{part}.parquet")
            job = {"graph": {"nodes": str(nodes), "columns": {"features": "*"}}, "save": "none"}
            job |= {"candidates": [{"name": "none", "dim": 8, "layers": 0}]}
            rows.append(_row(f"{parts * 250_000:,}", run_job(Path(folder), job, watch=True), "partition"))
    return table(["Rows", "Reading", "Whole job", "Memory, GiB", "Disk, GiB"], rows)


SECTIONS = {
    "databases": databases,
    "text_columns": text_columns,
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

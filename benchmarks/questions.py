"""The speed of `ask`: beside a hand-written script, on a wide database, and on an object store.

`--graphs` is a folder with the databases `grocer-tables` and `baseball`, which `benchmarks.data` builds.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import boto3

from benchmarks.common import GRAPH_FOLDERS, at_hand, duration, main, ratio, seconds, table
from benchmarks.jobs import run_job
from benchmarks.object_store import counting_s3
from benchmarks.release import last_release
from graphops.io.location import Location
from graphops.tables.shop import Shop
from graphops_workflows.generate import generate

_REPEATS = 3
ORDERS_PER_CUSTOMER = 33
_SMALL_SHOP = Shop(45_000)
_LARGE_SHOP = Shop(450_000)
_SHOP_CHURN = {"for_each": "customers", "none": "orders", "within": "30d"}
_GROCER_CHURN = {"for_each": "transactions.household_id", "none": "transactions", "within": "14d"}
_HOME_RUNS = {"for_each": "players", "sum": "batting.HR", "within": "1y", "active": "2y"}

# It takes the events' path, the window in days, and the columns of the entity, of the time and of any amounts.
_SCRIPT = """
import sys, lightgbm, pandas as pd
path, days, entity, time, *amounts = sys.argv[1:]
events, window = pd.read_parquet(path), pd.Timedelta(days=int(days))
def described(date):
    past = events[events[time] < date].assign(age=lambda rows: (date - rows[time]).dt.days)
    own = past.groupby(entity).agg(n=("age", "size"), last=("age", "min"), **{a: (a, "mean") for a in amounts})
    lately = past[past.age < int(days)].groupby(entity)
    recent = lately.agg(m=("age", "size"), **{f"recent {a}": (a, "mean") for a in amounts})
    coming = events[entity][(events[time] >= date) & (events[time] < date + window)]
    return own.join(recent).assign(label=lambda rows: ~rows.index.isin(coming))
past = pd.concat([described(events[time].max() - back * window) for back in range(1, 12)])
model = lightgbm.LGBMClassifier(verbose=-1).fit(past.drop(columns="label"), past.label)
model.predict_proba(described(events[time].max()).drop(columns="label"))
"""


def shop_job(folder: str, shop: Shop) -> dict[str, Any]:
    generate(shop, Location.of(folder))
    return {"graph": {"tables": Shop.job()["graph"]["tables"]}, "question": _SHOP_CHURN}


def _beside_the_script(title: str, work: Path, job: dict[str, Any], *arguments: str) -> list[object]:
    script = partial(subprocess.run, [sys.executable, "-c", _SCRIPT, *arguments], check=True)
    ours: list[float] = []
    theirs = []
    for _ in range(_REPEATS):
        ours.append(run_job(work, job).seconds)
        theirs.append(seconds(script))
    return [title, duration(ours), duration(theirs), ratio(ours, theirs)]


def against_a_script() -> str:
    """The script neither validates nor saves a model. Both times include starting Python and its imports."""
    rows = []
    for name in at_hand(["grocer-tables"]):
        source = GRAPH_FOLDERS[0] / name
        columns = ("household_id", "transaction_timestamp", "sales_value", "quantity", "retail_disc")
        job = {"graph": {"tables": str(source)}, "question": _GROCER_CHURN}
        with tempfile.TemporaryDirectory() as folder:
            events = str(source / "transactions.parquet")
            rows.append(_beside_the_script("The grocer, 1.5M purchases", Path(folder), job, events, "14", *columns))
    for shop in (_SMALL_SHOP, _LARGE_SHOP):
        with tempfile.TemporaryDirectory() as folder:
            title = f"A generated shop, {ORDERS_PER_CUSTOMER * shop.customers / 1e6:.2g}M orders"
            arguments = (f"{folder}/orders", "30", "customer_id", "placed_at", "returned")
            rows.append(_beside_the_script(title, Path(folder), shop_job(folder, shop), *arguments))
    return table(["Churn", "`ask`", "pandas and LightGBM", "Ratio"], rows)


def wide_database() -> str:
    rows = []
    for name in at_hand(["baseball"]):
        job = {"graph": {"tables": str(GRAPH_FOLDERS[0] / name)}, "question": _HOME_RUNS}
        with tempfile.TemporaryDirectory() as folder:
            runs = [run_job(Path(folder), job, source=source) for source in (None, last_release())]
        # The release stored R² under the name `accuracy`.
        scores = (
            run.results["outputs"]["predictions"]["scores"][key]
            for run, key in zip(runs, ("r2", "accuracy"), strict=True)
        )
        cells = (f"{run.seconds:.1f} s, R² {score['value']:.3f}" for run, score in zip(runs, scores, strict=True))
        rows.append(["Next year's home runs", *cells, ratio([runs[1].seconds], [runs[0].seconds])])
    return table(["Question", "`ask`", "The last release", "Speed-up"], rows)


def downloads() -> str:
    """The input and the scratch data are on an S3 server, and the job runs on a local Ray."""
    return table(["Orders", "Input", "Downloaded", "Ratio"], map(_downloads_for, (_SMALL_SHOP, _LARGE_SHOP)))


def _downloads_for(shop: Shop) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, counting_s3("bucket") as traffic:
        job = shop_job(folder, shop)
        size = 0
        for settings in job["graph"]["tables"].values():
            for file in (Path(folder) / settings["path"]).glob("*.parquet"):
                boto3.client("s3").upload_file(str(file), "bucket", str(file.relative_to(folder)))
                size += file.stat().st_size
            settings["path"] = f"s3://bucket/{settings['path']}"
        run_job(Path(folder), job | {"scratch": "s3://bucket/scratch", "resources": {"executor": "ray", "actors": 2}})
    sizes = (f"{each / 1e6:,.0f} MB" for each in (size, traffic.downloaded))
    return [f"{ORDERS_PER_CUSTOMER * shop.customers / 1e6:.2g}M", *sizes, ratio([traffic.downloaded], [size])]


SECTIONS = {
    "against_a_script": against_a_script,
    "wide_database": wide_database,
    "downloads": downloads,
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

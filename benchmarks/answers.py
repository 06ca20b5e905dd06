"""Acting on answers: the profit of a payoff's threshold, a model trained on `features/`, and the cost of reasons.

Set CUSTOMERS to change the size of the shop on which reasons are timed.
"""

import functools
import os
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.common import main, table
from graphops.io.location import Location
from graphops.predict import reasons
from graphops.scoring.edges import auc
from graphops.tables.shop import Shop
from graphops_workflows import ask
from graphops_workflows.generate import generate
from graphops_workflows.notebook import Ranked

_WINDOW = pd.Timedelta(days=30)
_SHOPS = [(1000, 0, "2025-11-26"), (1000, 1, "2025-10-01"), (3000, 2, "2025-11-01"), (3000, 3, "2025-09-01")]
_GAIN = 400
_COSTS = (40, 100, 200)


def _shop(customers: int, seed: int) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        generate(Shop(customers, seed=seed), Location.of(folder))
        return {name: pd.read_parquet(Path(folder, name)) for name in ("customers", "products", "orders")}


def _ask_for_churn(tables: dict[str, pd.DataFrame], **job: object) -> Ranked:
    return ask(tables, "customers", none="orders", within="30d", resources={"executor": "inline"}, **job)


@functools.cache
def _next_window(customers: int, seed: int, at: str) -> tuple[Ranked, pd.DataFrame]:
    """Return the answer as of `at`, and its predictions beside what really happened in the window after that."""
    tables = _shop(customers, seed)
    answer = _ask_for_churn(tables, at=at, predict={"features": True, "payoff": {"gain": _GAIN, "cost": 100}})
    orders = tables["orders"]
    buyers = orders.customer_id[orders.placed_at.between(at, pd.Timestamp(at) + _WINDOW, inclusive="left")]
    rows = answer.predictions.select(["id", "probability", "fallback"]).to_pandas()
    rows = rows[~rows.fallback]  # Those customers have not joined yet.
    return answer, rows.assign(churned=~rows.id.isin(buyers))


def _roc_auc(scores: np.ndarray, truth: np.ndarray) -> float:
    return auc(scores[truth], scores[~truth]).estimate.value or 0


def own_model() -> str:
    lines = []
    for shop in _SHOPS:
        answer, rows = _next_window(*shop)
        features = answer.features.to_pandas()
        past = features[features.label.notna()]
        new = features[features.label.isna()].set_index("id").loc[rows.id]
        columns = features.columns[3:]
        settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 8, "verbose": -1}
        model = lightgbm.train(settings, lightgbm.Dataset(past[columns], past.label.astype(int)), 150)
        scores = (rows.probability.to_numpy(), model.predict(new[columns]))
        lines.append([f"{shop[0]:,}", shop[2], *(f"{_roc_auc(each, rows.churned.to_numpy()):.3f}" for each in scores)])
    return table(["Customers", "Cutoff", "graphops", "LightGBM on `features/`"], lines)


def payoff() -> str:
    lines = []
    for shop in _SHOPS:
        rows = _next_window(*shop)[1].sort_values("probability", ascending=False)
        shares = []
        for cost in _COSTS:
            earnings = _GAIN * rows.churned - cost
            shares.append(f"{earnings[rows.probability >= cost / _GAIN].sum() / earnings.cumsum().max():.1%}")
        lines.append([f"{shop[0]:,}", shop[2], *shares])
    return table(["Customers", "Cutoff", *(f"Cost {cost}" for cost in _COSTS)], lines)


def _timed_reasons(tables: dict[str, pd.DataFrame]) -> tuple[float, float, np.ndarray]:
    """Return the CPU seconds of the reasons and of the whole job, and the sizes of each customer's three effects."""
    spent = []
    untimed = reasons.Explainer.reasons

    def timed(*arguments: Any) -> pa.Array:
        started = time.process_time()
        column = untimed(*arguments)
        spent.append(time.process_time() - started)
        return column

    started = time.process_time()
    with mock.patch.object(reasons.Explainer, "reasons", timed):
        answer = _ask_for_churn(tables)
    effects = answer.predictions["reasons"].combine_chunks().flatten().field("effect").to_numpy()
    return sum(spent), time.process_time() - started, np.abs(effects).reshape(-1, 3)


def reason_cost() -> str:
    customers = int(os.environ.get("CUSTOMERS", "100000"))
    tables = _shop(customers, 0)
    _ask_for_churn(_shop(300, 0))  # This loads the libraries.
    runs = {"Four for each row": _timed_reasons(tables)}
    with mock.patch.object(reasons, "_SPARE_CANDIDATES", reasons.MOST_REASONS):
        runs["All"] = _timed_reasons(tables)
    best = runs["All"][2]
    lines = [
        [
            name,
            f"{own:.2f} s of {job:.1f} s",
            f"{np.isclose(found[:, 0], best[:, 0]).mean():.1%}",
            f"{found.sum() / best.sum():.1%}",
        ]
        for name, (own, job, found) in runs.items()
    ]
    cost = f"CPU time of three reasons for {customers:,} customers"
    return table(["Groups measured", cost, "Rows whose strongest reason is found", "Share of the effects found"], lines)


SECTIONS = {"own_model": own_model, "payoff": payoff, "reason_cost": reason_cost}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

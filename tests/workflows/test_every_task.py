"""Every kind of task gets every model, reasons, leakage checks, plug-ins and `apply`.

In all the data here, the column `age` is the only honest cause of the label, and `planted` leaks it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from plugin.damped import Damped
from plugin.weekday import Weekday

from graphops.blocks import BLOCKS
from graphops.embedding.aggregators import AGGREGATORS
from graphops_workflows import load, rank
from support import day

ENTITIES = 400
AGES = np.random.default_rng(0).integers(18, 80, ENTITIES)
IS_OLD = AGES > 48
# The winning embedding is the feature block of a task without times, so there the plug-in is an aggregator.
PLUGGED_IN = [{"name": "plugged", "aggregator": "damped", "dim": 8, "layers": [1]}]


def customers_with_labels():
    random = np.random.default_rng(1)
    is_open = np.arange(ENTITIES) >= 300
    label = (IS_OLD ^ (random.random(ENTITIES) < 0.1)).astype(int)
    columns = {"age": AGES, "label": pd.Series(label, dtype="Int64").mask(is_open), "planted": label * ~is_open}
    return pd.DataFrame({"id": range(ENTITIES)} | columns)


def nodes():
    edges = pd.DataFrame(np.random.default_rng(2).integers(ENTITIES, size=(1500, 2)), columns=["src", "dst"])
    graph = {"columns": {"features": ["age", "planted"]}}
    return {"edges": edges, "nodes": customers_with_labels(), "graph": graph, "candidates": PLUGGED_IN}


def untimed_table():
    cards = pd.DataFrame({"card_id": range(2 * ENTITIES), "customer_id": np.repeat(np.arange(ENTITIES), 2)})
    cards["store_id"] = np.random.default_rng(2).integers(30, size=len(cards))
    tables = {"customers": customers_with_labels().rename(columns={"id": "customer_id"}), "cards": cards}
    tables["stores"] = pd.DataFrame({"store_id": range(30)})
    question = {"for_each": "customers", "column": "customers.label"}
    return {"tables": tables, "question": question, "candidates": PLUGGED_IN}


def shop(rates):
    random = np.random.default_rng(3)
    buyers = np.repeat(np.arange(ENTITIES), random.poisson(rates))
    orders = pd.DataFrame({"customer_id": buyers, "placed_at": day(random.uniform(0, 360, len(buyers))).floor("s")})
    customers = pd.DataFrame({"customer_id": range(ENTITIES), "age": AGES})
    return customers, orders.sort_values("placed_at", ignore_index=True)


def window(target):
    customers, orders = shop(np.where(IS_OLD, 7, 1.5))
    customers["planted"] = orders.groupby("customer_id").size().reindex(range(ENTITIES), fill_value=0)
    question = {"for_each": "customers", target: "orders", "within": "45d"}
    return {"tables": {"customers": customers, "orders": orders}, "question": question}


def label_table():
    job = window("any")
    orders = job["tables"]["orders"]
    labels = pd.DataFrame(
        [(each, day(at)) for each in range(ENTITIES) for at in range(90, 361, 45)], columns=["id", "at"]
    )
    labels["known"] = labels["at"] + pd.Timedelta("45D")
    bought = labels.merge(orders, left_on="id", right_on="customer_id").query("at < placed_at <= known")
    is_yes = pd.MultiIndex.from_frame(labels[["id", "at"]]).isin(pd.MultiIndex.from_frame(bought[["id", "at"]]))
    labels["label"] = pd.Series(is_yes, dtype="Int64").mask(labels["at"] == day(360))
    graph = {"labels": {"of": "customers", "id": "id", "label": "label", "time": "at", "known": "known"}}
    return {"tables": job["tables"], "labels": labels, "graph": graph}


def row_outcome():
    customers, orders = shop(np.full(ENTITIES, 3))
    random = np.random.default_rng(4)
    is_returned = IS_OLD[orders.customer_id] ^ (random.random(len(orders)) < 0.1)
    is_open = orders.placed_at > day(340)
    orders["order_id"] = orders.index
    orders["settled_at"] = (orders.placed_at + pd.Timedelta("20D")).mask(is_open)
    orders["returned"] = pd.Series(is_returned, dtype="boolean").mask(is_open)
    orders["planted"] = pd.Series(is_returned * random.uniform(5, 50, len(orders))).mask(is_open)
    question = {"for_each": "orders", "outcome": "returned", "known": "settled_at", "age": 0}
    return {"tables": {"customers": customers, "orders": orders}, "question": question}


def lists():
    customers, orders = shop(np.full(ENTITIES, 4))
    items = np.random.default_rng(5).integers(10, size=len(orders)) + 10 * IS_OLD[orders.customer_id]
    orders["item"] = np.array(list("abcdefghijklmnopqrst"))[items]
    customers["planted"] = orders.groupby("customer_id").item.last()
    question = {"for_each": "customers", "list": "orders.item", "within": "60d", "k": 3}
    return {"tables": {"customers": customers, "orders": orders}, "question": question}


@dataclass
class Kind:
    job: Callable
    honest_scores: tuple[float, float]  # The headline must lie between these: above chance, and below what leaks give.
    models: tuple[str, ...] = ("auto", "linear", "trees", "mlp")
    folder: str = "predictions"


KINDS = {
    "nodes": Kind(nodes, (0.8, 0.96)),
    "untimed table": Kind(untimed_table, (0.8, 0.96)),
    "yes or no": Kind(lambda: window("any"), (0.64, 0.8)),
    "number": Kind(lambda: window("count"), (0.02, 0.26), (*Kind.models, "smoothing")),
    "label table": Kind(label_table, (0.64, 0.8)),
    "row outcome": Kind(row_outcome, (0.8, 0.96)),
    "list": Kind(lists, (0.12, 0.3), folder="neighbours"),
}


def left_out(metrics):
    if "question" in metrics:
        return metrics["question"]["left_out"]
    return [warning for warning in metrics["graph"]["warnings"] if "is left out" in warning]


@pytest.fixture(autouse=True)
def installed_plug_ins(monkeypatch):
    monkeypatch.setitem(BLOCKS._known, Weekday.name, Weekday)
    monkeypatch.setitem(AGGREGATORS._known, Damped.name, Damped)


@pytest.mark.parametrize(("name", "model"), [(name, model) for name, kind in KINDS.items() for model in kind.models])
def test_every_task_has_every_feature_of_the_pipeline(name, model, tmp_path):
    kind = KINDS[name]
    job = kind.job()
    first = rank(**job, predict={"model": model, "reasons": 2})
    output = first.metrics["outputs"][kind.folder]
    answers = getattr(first, kind.folder)

    assert model in ("auto", output["model"])
    low, high = kind.honest_scores
    assert low < output["scores"][output["headline"]]["value"] < high
    assert any("planted" in column for column in left_out(first.metrics))
    reasons = [each for each in answers["reasons"].to_pylist() if each]
    assert reasons and all(len(each) <= 2 for each in reasons)
    assert not any("planted" in reason["name"] for each in reasons for reason in each)
    if "candidates" in job:
        assert output["candidate"] == "plugged"
    else:
        assert first.metrics["question"]["blocks"]["weekday"]

    first.model.save(tmp_path)
    saved = load(tmp_path)
    if "tables" in job:
        pd.testing.assert_frame_equal(saved.predict(job.get("labels"), job["tables"]).to_pandas(), answers.to_pandas())
    else:
        newcomers = pd.DataFrame({"id": [1000, 1001], "age": [20, 75], "planted": [1, 0]})
        predicted = saved.predict(pd.DataFrame({"src": [1000, 1001], "dst": [0, 0]}), newcomers).sort_by("id")
        assert predicted["prediction"].to_pylist() == [0, 1]

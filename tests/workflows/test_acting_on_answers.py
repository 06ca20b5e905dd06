"""Probabilities, payoffs, reasons, features/ and `explain`, through whole jobs, against pandas."""

import json
import re
import shlex
import shutil

import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from graphops import InputError
from graphops.io.export.rows import ExportRows
from graphops.io.export.short_names import with_short_names
from graphops.io.location import Location
from graphops.scoring.edges import auc
from graphops.tables.shop import Shop
from graphops_workflows import ask, explain, load, rank
from graphops_workflows.cli import main
from graphops_workflows.generate import generate
from graphops_workflows.results.output import OutputFolder
from support import ROOT, read_results, run, steady_shop, write_graph, write_tables

AT = pd.Timestamp("2025-11-26")
WINDOW = pd.Timedelta(days=30)
PAYOFF = {"gain": 400, "cost": 100}
LINEAR = {"model": "linear"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A shop whose customers have a column that leaks, and the run `churn` on it."""
    folder = tmp_path_factory.mktemp("acting")
    generate(Shop(1000), Location.of(folder / "made"))
    tables = {name: pd.read_parquet(folder / "made" / name) for name in ("customers", "products", "orders")}
    lifetime = tables["orders"].groupby("customer_id").size()
    tables["customers"]["lifetime_orders"] = lifetime.reindex(tables["customers"].id, fill_value=0).to_numpy()
    question = {"for_each": "customers", "none": "orders", "within": "30d", "at": str(AT.date())}
    graph = {"tables": str(write_tables(folder / "shop", tables))}
    run(folder / "churn", graph, question=question, predict={"features": True, "payoff": PAYOFF})
    return folder


@pytest.fixture(scope="module")
def orders(shop):
    prices = pd.read_parquet(shop / "shop/products.parquet").rename(columns={"id": "product_id"})
    return pd.read_parquet(shop / "shop/orders.parquet").merge(prices).sort_values("placed_at")


@pytest.fixture(scope="module")
def predictions(shop, orders):
    rows = pd.read_parquet(shop / "churn/predictions").query("not fallback").set_index("id")
    return rows.assign(churned=~rows.index.isin(orders.customer_id[orders.placed_at.between(AT, AT + WINDOW)]))


def test_the_payoff_sets_the_threshold_and_earns_nearly_the_most(shop, predictions):
    output = read_results(shop / "churn")["outputs"]["predictions"]
    assert output["threshold"] == 0.25 and (predictions.prediction == (predictions.probability >= 0.25)).all()
    assert (predictions.probability == predictions.probabilities.str[1]).all()
    earnings = 400 * predictions.sort_values("probability", ascending=False).churned - 100
    assert earnings[predictions.prediction].sum() >= 0.95 * earnings.cumsum().max()
    acted_on = pd.read_parquet(shop / "churn/backtest").query("prediction == True")
    assert output["payoff"]["profit"] == 400 * acted_on.label.sum() - 100 * len(acted_on)


def test_each_feature_is_what_its_name_says_as_of_its_cutoff(shop, orders):
    features = pd.read_parquet(shop / "churn/features")
    assert list(features.columns[:3]) == ["id", "time", "label"] and not features.duplicated(["id", "time"]).any()
    assert "customers.lifetime_orders" in read_results(shop / "churn")["question"]["left_out"]
    assert not [name for name in features if "lifetime" in name or "." in name or "(2)" in name]
    assert "mean product price in orders of customers with the same products" in features
    assert (features.label.isna() == (features.time == AT)).all()
    for cutoff in (AT, AT - 3 * WINDOW):
        before = orders[orders.placed_at < cutoff]
        by_customer = before.groupby("customer_id")
        last_four = by_customer.tail(4).groupby("customer_id")
        expected = {
            "number of orders": by_customer.size(),
            "number of orders in the last 90 days": (before.placed_at >= cutoff - 3 * WINDOW)
            .groupby(before.customer_id)
            .sum(),
            "number of orders 30 to 60 days ago": before.placed_at.between(cutoff - 2 * WINDOW, cutoff - WINDOW)
            .groupby(before.customer_id)
            .sum(),
            "days since the latest order": (cutoff - by_customer.placed_at.max()) / pd.Timedelta(days=1),
            "days since the 2nd latest order": (
                cutoff - by_customer.placed_at.agg(lambda times: times.iloc[-2:-1].max())
            )
            / pd.Timedelta(days=1),
            "mean product price in the last 4 orders": last_four.price.mean(),
            "share of the last 4 orders where returned is true": last_four.returned.mean(),
            "share of orders where product aisle is B": by_customer.aisle.agg(lambda aisles: (aisles == "B").mean()),
        }
        rows = features[features.time == cutoff].set_index("id").loc[by_customer.size().index]
        for name, values in expected.items():
            np.testing.assert_allclose(rows[name], values, rtol=1e-4, atol=1e-4, err_msg=name)


def test_lightgbm_on_the_exported_features_is_as_good(shop, predictions, tmp_path):
    assert main(["export", str(shop / "churn"), "features", str(tmp_path / "features.csv")]) == 0
    features = pd.read_csv(tmp_path / "features.csv", dtype={"label": "boolean"}).set_index("id").drop(columns="time")
    past = features.dropna(subset="label")
    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 8, "verbose": -1}
    model = lightgbm.train(settings, lightgbm.Dataset(past.drop(columns="label"), past.label.astype(int)), 150)
    own = model.predict(features[features.label.isna()].drop(columns="label").loc[predictions.index])
    churned = predictions.churned.to_numpy()
    scores = [auc(each[churned], each[~churned]).estimate.value for each in (own, predictions.probability.to_numpy())]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_long_names_are_shortened_apart_for_a_database(shop):
    table = pq.read_table(shop / "churn/features")
    names = with_short_names(ExportRows(table.schema, [table]), 63).schema.names
    assert len(set(names)) == len(names) and max(len(name.encode()) for name in names) <= 63 < max(
        map(len, table.column_names)
    )
    assert "days since the latest order" in names


def test_a_reason_holds_the_cell_of_features_that_it_names_and_a_saved_model_repeats_it(shop, predictions):
    features = pd.read_parquet(shop / "churn/features").query("label.isna()").set_index("id")
    assert set(predictions.reasons.map(len)) == {3}
    for entity, reasons in predictions.reasons[:200].items():
        assert len({reason["name"] for reason in reasons}) == 3
        for reason in (reason for reason in reasons if reason["value"] is not None):
            assert reason["value"] == pytest.approx(features.loc[entity, reason["name"]])
    silent = pd.DataFrame([each for row in predictions.reasons for each in row]).query(
        "name == 'days since the latest order'"
    )
    assert (silent.effect[silent.value > 60] > 0).all() and (silent.value > 60).sum() > 50
    again = load(shop / "churn").predict(at=AT).to_pandas().set_index("id").loc[predictions.index]
    assert again.reasons.map(list).tolist() == predictions.reasons.map(list).tolist()
    assert (again.prediction == predictions.prediction).all()


def test_explain_shows_the_latest_rows_before_the_cutoff(shop, orders, predictions, capsys):
    name = "share of the last 4 orders where returned is true"
    is_named = predictions.reasons.map(lambda reasons: name in [reason["name"] for reason in reasons])
    entity = predictions.index[is_named & ~predictions.churned][0]  # It has later orders, which must not be shown.
    expected = orders[(orders.customer_id == entity) & (orders.placed_at < AT)][::-1]
    shown = explain(shop / "churn", entity).rows[name].to_pandas()
    assert shown[["placed_at", "returned"]].values.tolist() == expected[["placed_at", "returned"]][:5].values.tolist()
    assert main(["explain", str(shop / "churn"), str(entity)]) == 0
    printed = capsys.readouterr().out
    assert f"For customer {entity}," in printed and f"the latest 5 of {len(expected)}" in printed
    assert main(["explain", str(shop / "churn"), "nobody"]) == 2 and "'nobody'" in capsys.readouterr().err


def test_explain_still_gives_the_reasons_once_the_inputs_are_gone(shop, predictions):
    (shop / "shop").rename(shop / "moved")
    try:
        explained = explain(shop / "churn", predictions.index[0])
    finally:
        (shop / "moved").rename(shop / "shop")
    assert not explained.rows and "3. " in explained.text and "cannot be read" in explained.text


def test_the_report_leads_with_the_top_entities_and_the_results_have_no_graph_profile(shop, predictions):
    results = read_results(shop / "churn")
    top = results["outputs"]["predictions"]["highlights"]["top"]
    assert [row["score"] for row in top] == pytest.approx(predictions.probability.nlargest(10).tolist())
    report = (shop / "churn/report.html").read_text()
    parts = ["expected profit", "The top customers", "Gains curve", "days since the latest order</h3>", "Details"]
    assert sorted(parts, key=report.index) == parts
    assert "isolated" not in json.dumps(results) and "theorem_3" not in json.dumps(results)


def test_r_squared_is_stored_as_r2_and_older_results_are_migrated_as_they_load(tmp_path):
    question = {"for_each": "customers", "count": "orders", "within": "30d"}
    graph = {"tables": str(write_tables(tmp_path / "shop", steady_shop(200)))}
    results = run(tmp_path / "out", graph, question=question, predict=LINEAR)
    output = results["outputs"]["predictions"]
    assert output["headline"] == "r2" and "accuracy" not in output["scores"] and "R²" in output["statement"]
    older = json.loads(json.dumps(results).replace('"r2"', '"accuracy"'))
    older["graph"]["isolated"] = 200
    older["results"][0]["theorem_3"] = "does not apply"
    (tmp_path / "out/metrics.json").write_text(json.dumps(older))
    assert OutputFolder(str(tmp_path / "out")).results() == results
    with pytest.raises(InputError, match=r"predict\.payoff needs a yes-or-no target"):
        run(tmp_path / "paid", graph, question=question, predict={"payoff": PAYOFF})


def test_reasons_can_be_turned_off_for_good():
    answer = ask(steady_shop(200), "customers", none="orders", within="30d", predict=LINEAR | {"reasons": 0})
    assert "reasons" not in answer.predictions.column_names + answer.model.predict(tables=steady_shop(200)).column_names
    assert "predict.reasons=3" in answer.explain(5).text


def test_an_untimed_table_gets_reasons_with_values_and_rows():
    tables = steady_shop(300)
    tables["orders"] = orders = tables["orders"].drop(columns="placed_at")
    customers = tables["customers"]
    counts = orders.groupby("customer_id").size().reindex(range(300), fill_value=0)
    customers["is_vip"] = (customers.age + 3 * counts > 80).astype("boolean").mask(customers.index >= 250)
    answer = ask(tables, "customers", column="customers.is_vip", candidates=["table"], predict=LINEAR)
    reasons = answer.predictions.select(["id", "reasons"]).to_pandas().explode("reasons")
    values = pd.DataFrame(reasons.reasons.tolist(), reasons.id)
    for name, truth in (("age", customers.age), ("number of orders", counts)):
        shown = values.value[values.name == name]
        assert len(shown) > 100 and (shown == truth[shown.index]).all()
    entity = values.index[(values.name == "number of orders") & (values.value > 0)][0]
    assert set(answer.explain(entity).rows["number of orders"]["customer_id"].to_pylist()) == {entity}


def test_nodes_get_the_same_columns_with_their_neighbours_behind_them(tmp_path):
    random = np.random.default_rng(0)
    is_fraud = random.random(600) < 0.3
    sources, targets = random.integers(600, size=(2, 5000))
    edges = pd.DataFrame({"src": sources, "dst": targets})[
        (is_fraud[sources] == is_fraud[targets]) | (random.random(5000) < 0.5)
    ]
    nodes = {"id": range(600), "spend": random.lognormal(3 + is_fraud, 1), "plan": random.choice(["free", "pro"], 600)}
    labels = np.where(np.arange(600) < 450, np.where(is_fraud, "fraud", "ok"), None)
    graph = write_graph(tmp_path, edges.to_dict("list"), nodes | {"label": labels}) | {"columns": {"features": "*"}}
    output = run(tmp_path / "out", graph, ["table"], predict=LINEAR | {"reasons": 6, "payoff": PAYOFF})["outputs"][
        "predictions"
    ]
    rows = pd.read_parquet(tmp_path / "out/predictions").set_index("id").sort_index()
    assert output["positive_class"] == "fraud" and ((rows.prediction == "fraud") == (rows.probability >= 0.25)).all()
    acted_on = (rows.prediction == "fraud")[:450]
    assert output["payoff"]["profit"] == 400 * is_fraud[:450][acted_on].sum() - 100 * acted_on.sum()
    assert all(int(row["id"]) >= 450 for row in output["highlights"]["top"])

    for node in range(450, 470):
        neighbours = list({*edges.src[edges.dst == node], *edges.dst[edges.src == node]} - {node})
        values = {reason["name"]: reason["value"] for reason in rows.reasons[node]}
        known = [each for each in neighbours if each < 450]
        assert values["spend"] == pytest.approx(nodes["spend"][node])
        assert values["share of labelled neighbours with the label fraud"] == pytest.approx(
            is_fraud[known].mean(), abs=0.011
        )
        assert values.get("number of neighbours", len(neighbours)) == len(neighbours)
        assert (
            min(nodes["spend"][neighbours]) <= values["typical spend of neighbours"] <= max(nodes["spend"][neighbours])
        )
    shown = explain(tmp_path / "out", node).rows["typical spend of neighbours"].to_pandas().astype({"neighbour": int})
    assert set(shown.neighbour) <= set(neighbours) and shown.spend.tolist() == nodes["spend"][shown.neighbour].tolist()

    new_node = pd.DataFrame({"id": [900], "spend": [500.0], "plan": ["pro"]})
    new = load(tmp_path / "out").predict(pd.DataFrame({"src": [900], "dst": [3]}), new_node).to_pylist()[0]
    assert new["prediction"] == ("fraud" if new["probability"] >= 0.25 else "ok")
    assert {reason["name"]: reason["value"] for reason in new["reasons"]}["spend"] == 500
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(InputError, match=r"predict\.features is for timed questions"):
        run(tmp_path / "out", graph, ["table"], predict={"features": True})


def test_the_guide_works_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/acting.md").read_text()
    for line in "".join(re.findall("(?s)```sh\n(.*?)```", page)).splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
    names = {}
    exec("".join(re.findall("(?s)```python\n(.*?)```", page)), names)
    assert len(names["scores"]) == len(pd.read_csv("churn.csv")) and names["explanation"].rows


@pytest.mark.parametrize("directed", [False, True])
def test_on_a_typed_graph_a_reason_counts_each_edge_once_and_names_its_type(directed):
    random = np.random.default_rng(0)
    camp = random.integers(2, size=400)
    edges = pd.DataFrame(np.unique(np.sort(random.integers(400, size=(3000, 2))), axis=0), columns=["src", "dst"])
    edges = edges.query("src != dst").assign(
        action=lambda rows: np.where(camp[rows.src] == camp[rows.dst], "likes", "reports")
    )
    nodes = pd.DataFrame({"id": range(300), "label": camp[:300]})
    graph = {"directed": directed, "columns": {"type": "action"}}
    ranked = rank(edges, nodes, graph=graph, candidates=["noise"], predict=LINEAR | {"reasons": 3})
    for node in range(300, 305):
        explained = ranked.explain(node)
        own = edges[(edges.src == node) | (edges.dst == node)]
        counts = {f"number of neighbours over {name} edges": count for name, count in own.action.value_counts().items()}
        first, *others = explained.prediction["reasons"]
        assert first["name"].startswith("share of labelled neighbours over")
        assert first["value"] == (camp[node] == ("likes" in first["name"]))
        (degree,) = (reason for reason in others if reason["name"].startswith("number of"))
        assert degree["value"] == (counts | {"number of neighbours": len(own)}).get(degree["name"], 0)
        assert set(explained.rows[first["name"]]["edge type"].to_pylist()) <= set(own.action)

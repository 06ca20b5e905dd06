"""`only`, `when` and conditions on parent tables, where the tables show what happened later."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from wholesale import AT, EVERYONE, QUICK, assert_as_in_sql, assert_same_features, described, in_sql, wholesaler

import chaos
from graphops import InputError
from graphops_workflows import ask, run
from graphops_workflows.cli import main
from support import day, read_results, write_tables


def subscribers(count=900, seed=0):
    """Customers order until they leave. `status` says who had left by the export, and `country` never changes."""
    random = np.random.default_rng(seed)
    rates = random.gamma(6, 4, count)
    leaves = random.exponential(500, count)
    buyers = np.repeat(np.arange(count), random.poisson(rates))
    times = random.uniform(0, 360, len(buyers))
    orders = pd.DataFrame({"customer_id": buyers, "placed_at": day(times).floor("s")})[times < leaves[buyers]]
    customers = pd.DataFrame({"customer_id": range(count), "status": np.where(leaves < 360, "gone", "active")})
    customers["country"] = np.where(random.random(count) < np.where(rates > 24, 0.5, 0.25), "DE", "FR")
    customers["orders_so_far"] = orders.groupby("customer_id").size().reindex(range(count), fill_value=0)
    return {"customers": customers, "orders": orders}, leaves


def test_past_questions_are_not_chosen_by_a_later_status(monkeypatch):
    tables, leaves = subscribers()
    found = described(monkeypatch, tables, none="orders", within="60d", at=day(360), only="status = 'active'")
    who = found.index.get_level_values("id").astype(int)
    leaves_next = day(leaves[who]) - found.index.get_level_values("time")
    # Of the customers who were active at a cutoff, 11% left within its window. Of those who are active today, none did.
    assert 0.06 < (abs(leaves_next - pd.Timedelta("30D")) < pd.Timedelta("30D")).mean() < 0.14
    assert (leaves_next < pd.Timedelta(0)).mean() < 0.1


@pytest.mark.parametrize(
    ("only", "fixed", "is_kept_to_the_chosen"),
    [("country == 'DE'", [], True), ("orders_so_far > 20", [], False), ("orders_so_far > 20", ["orders_so_far"], True)],
)
def test_only_a_column_that_follows_the_events_is_distrusted(only, fixed, is_kept_to_the_chosen, monkeypatch):
    tables, _ = subscribers()
    graph = {"tables": {"customers": {"fixed": fixed}}}
    found = described(monkeypatch, tables, none="orders", at=day(360), only=only, graph=graph)
    chosen = tables["customers"].query(only).customer_id.astype(str)
    assert found.index.get_level_values("id").isin(chosen).all() == is_kept_to_the_chosen


def test_where_on_a_later_status_is_refused_and_its_advice_works():
    tables, _ = subscribers()
    question = {"none": "orders", "within": "30d", **QUICK}
    with pytest.raises(InputError, match=r"depends on customers.status.*use question.only"):
        ask(tables, "customers", where="customers.status = 'active'", **question)
    answer = ask(tables, "customers", only="customers.status = 'active'", **question)
    assert set(answer.predictions["id"].to_pylist()) == set(tables["customers"].query("status == 'active'").customer_id)
    assert any("seems to change over time" in each for each in answer.metrics["graph"]["warnings"])


def test_a_parent_that_is_created_later_is_waited_for(monkeypatch):
    tables = wholesaler(1)
    orders = tables["orders"].drop(columns="paid_at").assign(shipment_id=lambda rows: rows.order_id + 5000)
    random = np.random.default_rng(0)
    shipments = orders[["shipment_id"]].assign(
        created_at=orders.placed_at + pd.to_timedelta(random.integers(0, 10, len(orders)), "D"),
        carrier=random.choice(["air", "sea"], len(orders)),
    )
    tables |= {"orders": orders, "shipments": shipments}
    graph = {"tables": {"shipments": {"time": "created_at"}}}
    question = {"count": "orders", "where": "shipments.carrier = 'air'", "graph": graph}
    found = described(monkeypatch, tables, **question)
    rows = "select *, placed_at as counts_at from orders join shipments using (shipment_id) where carrier = 'air'"
    assert_as_in_sql(tables, found, rows=rows)
    assert found.index.get_level_values("time").max() + pd.Timedelta("39D") <= AT

    moment = found.index.unique("time").sort_values()[-3]
    tables["shipments"] = shipments.assign(carrier=shipments.carrier.where(shipments.created_at < moment, "air"))
    assert_same_features(found, described(monkeypatch, tables, **question), until=moment)


def books(count=4000, seed=0):
    """Return the invoices as of day 360, and what each customer pays in the next 30 days."""
    random = np.random.default_rng(seed)
    who = random.integers(0, 200, count)
    issued = random.uniform(0, 390, count)
    paid = issued + random.gamma(6, random.uniform(2, 10, 200)[who])
    invoices = pd.DataFrame({"invoice_id": range(count), "customer_id": who, "issued_at": day(issued).floor("s")})
    invoices["amount"] = random.gamma(2, 50, count).round()
    invoices["paid_at"] = day(np.where(paid < 360, paid, np.nan)).floor("s")
    invoices["status"] = np.where(paid < 360, "paid", "open")
    next_month = invoices[(paid >= 360) & (paid < 390)].groupby("customer_id").amount.sum()
    return {"customers": pd.DataFrame({"customer_id": range(200)}), "invoices": invoices[issued < 360]}, next_month


def test_open_invoices_foretell_the_cash_and_their_payments_do_not_leak():
    tables, next_month = books()
    answer = ask(tables, "customers", sum="invoices.amount", when="paid_at", within="30d", **QUICK)
    predicted = answer.predictions.to_pandas()
    real = r2_score(next_month.reindex(predicted.id, fill_value=0), predicted.prediction)
    output = answer.metrics["outputs"]["predictions"]
    stated = output["scores"]["r2"]
    assert output["baselines"]["waiting"]["r2"]["value"] > output["baselines"]["recency"]["r2"]["value"] + 0.1
    assert list(answer.metrics["question"]["left_out"]) == ["invoices.status"]
    assert real > 0.4 and stated["value"] - real < 2 * stated["stderr"]


def test_a_large_open_invoice_raises_the_forecast_in_proportion():
    tables, _ = books()
    invoices = tables["invoices"]
    invoices["amount"] = np.random.default_rng(0).lognormal(4, 1.3, len(invoices)).round()
    invoices["paid_at"] = (invoices.issued_at + pd.Timedelta(days=29)).where(invoices.issued_at < day(331))
    question = {"sum": "invoices.amount", "when": "paid_at", "within": "30d"}
    answer = ask(tables | {"invoices": invoices.drop(columns="status")}, "customers", **question, **QUICK)
    output = answer.metrics["outputs"]["predictions"]
    assert output["scores"]["r2"]["value"] > output["baselines"]["waiting"]["r2"]["value"] - 0.03


def test_a_time_that_is_set_in_advance_is_read_only_if_it_is_fixed(monkeypatch):
    tables = wholesaler(2)
    orders = tables["orders"].drop(columns="paid_at")
    orders["arrives_at"] = orders.placed_at + pd.to_timedelta(np.arange(len(orders)) % 60, "D")
    tables["orders"] = orders
    question = {"count": "orders", "when": "arrives_at", "at": None}
    hidden = described(monkeypatch, tables, **question)
    assert not [name for name in hidden if "arrives_at" in name or "already set" in name]
    assert hidden.index.get_level_values("time").max() + pd.Timedelta("30D") < orders.placed_at.max() + pd.Timedelta(
        "1D"
    )
    found = described(monkeypatch, tables, **question, graph={"tables": {"orders": {"fixed": ["arrives_at"]}}})
    rows = "select *, arrives_at as counts_at from orders"
    booked = in_sql(tables, found.index.unique("time"), rows=rows, match="placed_at < time")
    booked = booked.astype({"id": str}).set_index(["id", "time"]).label.loc[found.index]
    np.testing.assert_array_equal(found["number of orders that are already set for the window\x1f"], booked)


def test_only_and_above_in_a_question_about_rows():
    tables, _ = books(1500)
    invoices = tables["invoices"].assign(days=lambda rows: (rows.paid_at - rows.issued_at).dt.days)
    tables["invoices"] = invoices
    question = {"outcome": "days", "above": 30, "known": "paid_at", **QUICK}
    answer = ask(tables, "invoices", only="amount > 60", **question)
    past = answer.backtest.to_pandas().merge(invoices, left_on="id", right_on="invoice_id")
    assert (past.label == (past.days > 30)).all() and (past.amount > 60).all()
    assert set(answer.predictions["id"].to_pylist()) == set(invoices.query("amount > 60 and days.isna()").invoice_id)
    # No past row is open any more, so that condition must not choose them.
    assert len(ask(tables, "invoices", only="status = 'open'", **question).backtest) > len(past)


@pytest.mark.parametrize("fixed", [[], ["due_at"]])
def test_a_choice_of_recent_rows_is_not_taken_for_a_change_or_a_leak(fixed):
    tables, _ = books(4000)
    invoices = tables["invoices"].assign(due_at=lambda rows: rows.issued_at + pd.Timedelta("30D"))
    tables["invoices"] = invoices
    only = f"due_at >= '{invoices.issued_at.max():%Y-%m-%d}'"
    question = {"outcome": "paid_at > due_at", "known": "paid_at", "only": only}
    answer = ask(tables, "invoices", **question, graph={"tables": {"invoices": {"fixed": fixed}}}, **QUICK)
    warnings = " ".join(answer.metrics["graph"]["warnings"])
    assert "goes by how recent a row is" in warnings and "seems to change" not in warnings
    assert list(answer.metrics["question"]["left_out"]) == ["invoices.status"]
    assert set(answer.predictions["id"].to_pylist()) == set(invoices.query(f"{only} and paid_at.isna()").invoice_id)


def test_a_list_with_only_when_and_after_has_the_items_of_plain_sql():
    tables = wholesaler(3)
    question = {"only": "country = 'DE'", "when": "orders.paid_at", "after": "1w", "within": "30d", "at": AT}
    answer = ask(tables, "customers", list="lines.product_id", k=3, **question)
    found = answer.backtest.to_pandas()[["id", "time", "label"]]
    expected = in_sql(
        tables,
        found.time.unique(),
        who=f"{EVERYONE} where country = 'DE'",
        rows="select *, paid_at as counts_at from lines join orders using (order_id)",
        label="list(distinct product_id) filter (product_id is not null)",
        start="time + interval 7 day",
    )
    found, expected = ({(id, time): set(items) for id, time, items in each.values} for each in (found, expected))
    assert found == expected and len(found) > 100
    assert set(answer.neighbours["id"].to_pylist()) <= set(tables["customers"].query("country == 'DE'").customer_id)


def test_the_keys_are_planned_resumed_saved_applied_and_checked(tmp_path, capsys):
    write_tables(tmp_path / "db", wholesaler(4))
    question = ["--for-each", "customers", "--sum", "lines.quantity * products.price", "--within", "30d"]
    question += ["--when", "orders.paid_at", "--after", "1w", "--only", "country = 'DE'", "--at", "2025-09-01"]
    first = tmp_path / "first"
    command = ["ask", str(tmp_path / "db"), *question, "--set", "predict.model=linear", "--out", str(first)]
    assert main([*command, "--above", "100"]) == 0
    assert main([*command, "--above", "0"]) == 2  # Another question does not replace its results.
    assert main(["plan", str(first / "job.yaml"), "--out", str(tmp_path / "planned")]) == 0
    assert "waiting (" in capsys.readouterr().out

    sharded = {"out": tmp_path / "resumed", "overrides": {"resources.shards": 2}}
    with chaos.Saboteur("kill", 100).at_work(), pytest.raises(chaos.Killed):
        run(first / "job.yaml", **sharded)
    assert run(first / "job.yaml", **sharded)["timings"]["stages"]["questions"]["reused"]
    assert main(["apply", str(first), "--at", "2025-09-01", "--out", str(tmp_path / "again")]) == 0
    chances = [
        pd.read_parquet(tmp_path / name / "predictions").set_index("id").probability.sort_index()
        for name in ("first", "resumed", "again")
    ]
    for other in chances[1:]:
        pd.testing.assert_series_equal(chances[0], other, atol=1e-4)
    assert read_results(tmp_path / "again")["question"]["sentence"] == read_results(first)["question"]["sentence"]
    assert main(["check", str(tmp_path / "resumed"), "--history", str(tmp_path / "history")]) == 0
    assert "only: country = 'DE'" in pd.read_parquet(tmp_path / "history").to_json()

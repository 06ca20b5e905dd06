"""`ask`, from the sentence to the saved model."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import chaos
from graphops import InputError
from graphops_workflows import ask, load, run
from graphops_workflows.cli import main
from support import day, read_results, steady_shop, write_tables

QUICK = {"predict": {"model": "linear"}}
CHURN = ["--for-each", "customers", "--none", "orders", "--within", "30d"]


def by_id(predictions):
    frame = predictions if isinstance(predictions, pd.DataFrame) else predictions.to_pandas()
    return frame.sort_values("id", ignore_index=True)


def assert_same_answers(first, second, tolerance=1e-5):
    first, second = by_id(first), by_id(second)
    assert list(first.id) == list(second.id) and list(first.time) == list(second.time)
    column = "probabilities" if "probabilities" in first else "prediction"
    np.testing.assert_allclose(np.stack(first[column]), np.stack(second[column]), atol=tolerance, rtol=tolerance)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("ask"), steady_shop(1500)
    write_tables(folder / "shop", tables)
    assert (
        main(["ask", str(folder / "shop"), *CHURN, "--at", str(day(300).date()), "--out", str(folder / "churn")]) == 0
    )
    return folder, tables


def in_window(tables, first, length):
    orders = tables["orders"]
    return orders[(orders.placed_at >= day(first)) & (orders.placed_at < day(first + length))]


def test_the_stated_score_is_that_of_the_next_window(shop):
    folder, tables = shop
    predicted = pd.read_parquet(folder / "churn/predictions")
    output = read_results(folder / "churn")["outputs"]["predictions"]
    real = roc_auc_score(
        ~predicted.id.isin(in_window(tables, 300, 30).customer_id), np.stack(predicted.probabilities)[:, 1]
    )
    assert (
        real > 0.75 and abs(real - output["scores"]["roc_auc"]["value"]) < 1.96 * output["scores"]["roc_auc"]["stderr"]
    )
    assert output["baselines"].keys() == {"shares", "last_window", "recency"} and len(output["periods"]) > 3
    report = (folder / "churn/report.html").read_text()
    assert "customers will have no orders in the 30 days from 2025-10-28" in report and "Top 10% by score" in report


def test_numbers_have_their_range_their_total_and_their_intervals():
    tables = steady_shop(2500, rate=40)
    predicted = by_id(ask(tables, "customers", sum="orders.price", within="30d", at=str(day(330))).predictions)
    real = in_window(tables, 330, 30).groupby("customer_id").price.sum().reindex(predicted.id, fill_value=0).to_numpy()
    assert predicted.prediction.min() >= 0 and predicted.prediction.sum() == pytest.approx(real.sum(), rel=0.03)
    assert 0.76 <= ((predicted.low <= real) & (real <= predicted.high)).mean() <= 0.84


def test_the_job_that_was_found_gives_the_same_answers_in_shards_and_after_a_kill(shop):
    folder, _ = shop
    job, out, sharded = folder / "churn/job.yaml", folder / "resumed", {"resources.shards": 3}
    with chaos.Saboteur("kill", 150).at_work(), pytest.raises(chaos.Killed):
        run(job, out=out, overrides=sharded)
    assert run(job, out=out, overrides=sharded)["timings"]["stages"]["questions"]["reused"]
    assert_same_answers(*(pd.read_parquet(each / "predictions") for each in (out, folder / "churn")))


def test_the_saved_model_answers_later_dates_and_scores_what_has_become_known(shop):
    folder, tables = shop
    write_tables(folder / "later", tables)
    command = ["apply", str(folder / "churn"), "--tables", str(folder / "later"), "--at", str(day(360).date())]
    assert main([*command, "--out", str(folder / "applied")]) == 0
    applied, output = (
        pd.read_parquet(folder / "applied/predictions"),
        read_results(folder / "applied")["outputs"]["predictions"],
    )
    assert set(applied.time) == {day(360)} and [each["time"] for each in output["periods"]] == [
        "2025-10-28",
        "2025-11-27",
    ]
    assert_same_answers(applied, load(folder / "churn").predict(tables=tables, at=day(360)))
    # What is scored is what the first night predicted.
    backtest = pd.read_parquet(folder / "applied/backtest").query("time == @day(300)")
    first = pd.read_parquet(folder / "churn/predictions")
    assert_same_answers(backtest, first[first.id.isin(backtest.id)])
    assert main([*command, "--out", str(folder / "churn")]) == 2


@st.composite
def databases(draw):
    """Events of one or two kinds, perhaps with lines, a parent and a time on the entities."""
    random, tables = np.random.default_rng(draw(st.integers(0, 10**6))), {}
    tables["users"] = pd.DataFrame({"user_id": range(40), "size": random.random(40)})
    if draw(st.booleans()):
        tables["users"]["created_at"] = day(random.integers(-30, 110, 40))
    for name in ("orders", "visits")[: draw(st.integers(1, 2))]:
        days = np.sort(random.integers(0, 140, 500))
        kinds = np.where(days < 100, random.choice(["a", "b"], 500), random.choice(["b", "c", "d"], 500))
        columns = {"user_id": random.integers(0, 40, 500), "at": day(days), "kind": kinds}
        tables[name] = pd.DataFrame({f"{name[:-1]}_id": range(500), **columns, "size": random.random(500) * (1 + days)})
    if draw(st.booleans()):
        tables["products"] = pd.DataFrame({"product_id": range(12), "price": random.random(12)})
        tables["lines"] = pd.DataFrame(
            {"order_id": random.integers(0, 500, 700), "product_id": random.integers(0, 12, 700)}
        )
    return tables


@settings(max_examples=6)
@given(databases(), st.sampled_from([{"any": "orders"}, {"sum": "orders.size"}]))
def test_later_rows_change_no_input_and_no_prediction_and_the_saved_model_agrees(tables, target):
    at, earlier = day(100), dict(tables)
    for name in {"orders", "visits"} & set(tables):
        earlier[name] = tables[name][tables[name]["at"] < at]
    if "lines" in tables:
        earlier["lines"] = tables["lines"][tables["lines"].order_id.isin(earlier["orders"].order_id)]
    question = target | {"within": "10d", "at": str(at), "save": "all", "graph": {"tables": {"orders": {"time": "at"}}}}
    whole, cut = (ask(each, "users", **question, **QUICK) for each in (tables, earlier))
    assert_same_answers(whole.predictions, cut.predictions)
    np.testing.assert_allclose(*(np.stack(by_id(each.vectors()).embedding) for each in (whole, cut)), atol=1e-5)
    assert_same_answers(whole.predictions, cut.model.predict(tables=tables, at=at))


@pytest.mark.parametrize("customers", [30, 800])
@pytest.mark.parametrize("target", [{"any": "orders"}, {"count": "orders"}])
def test_orders_that_nothing_foretells_are_at_chance(customers, target):
    answer = ask(steady_shop(customers, rate=10, spread=0), "customers", **target, within="30d")
    output = answer.metrics["outputs"]["predictions"]
    score = output["scores"][output["headline"]]
    assert score["value"] - 0.5 * ("any" in target) < 2.5 * score["stderr"] and not output["beats_baseline"]
    assert output["statement"].startswith("The model is no better than the constant baseline")


@pytest.mark.parametrize("customers", [60, 1000])
@pytest.mark.parametrize("model", ["auto", "smoothing"])
def test_huge_amounts_that_nothing_foretells_are_at_chance(customers, model):
    tables = steady_shop(customers, spread=0)
    tables["orders"]["price"] = np.random.default_rng(1).lognormal(3, 2, len(tables["orders"]))
    answer = ask(tables, "customers", sum="orders.price", within="30d", predict={"model": model})
    output = answer.metrics["outputs"]["predictions"]
    assert output["scores"]["r2"]["value"] < 0.02 and not output["beats"]["shares"]


def test_freak_orders_neither_raise_every_prediction_nor_hide_what_the_model_knows():
    tables = steady_shop(1000)
    orders, usual_total = tables["orders"], tables["orders"].price.sum() / 12
    orders.loc[orders.placed_at.searchsorted(day([280, 310, 340])), "price"] = 30_000
    answer = ask(tables, "customers", sum="orders.price", within="30d")
    assert by_id(answer.predictions).prediction.sum() == pytest.approx(usual_total, rel=0.15)
    assert answer.metrics["outputs"]["predictions"]["beats"]["shares"]


def test_a_customer_who_is_always_huge_is_no_freak():
    tables = steady_shop(1000, spread=0)
    regular = tables["orders"][:12].assign(customer_id=0, placed_at=day(np.arange(15, 360, 30)), price=30_000)
    tables["orders"] = pd.concat([tables["orders"], regular])
    answer = ask(tables, "customers", sum="orders.price", within="30d")
    assert by_id(answer.predictions).prediction[0] == pytest.approx(30_000, rel=0.4)


def test_a_huge_amount_every_quarter_is_no_freak():
    tables = steady_shop(1000, spread=0)
    regular = tables["orders"][:4].assign(customer_id=0, placed_at=day(np.arange(15, 360, 90)), price=30_000)
    tables["orders"] = pd.concat([tables["orders"], regular])
    answer = ask(tables, "customers", sum="orders.price", within="30d")
    assert by_id(answer.predictions).prediction[0] == pytest.approx(30_000, rel=0.5)


def test_one_order_in_several_overlapping_windows_is_still_a_freak():
    tables = steady_shop(1000, days=180)
    orders, usual_total = tables["orders"], tables["orders"].price.sum() / 6
    orders.loc[orders.placed_at.searchsorted(day(145)), ["customer_id", "price"]] = orders.customer_id[0], 30_000
    answer = ask(tables, "customers", sum="orders.price", within="30d")
    assert answer.backtest.to_pandas().label.ge(30_000).sum() > 1
    assert by_id(answer.predictions).prediction.sum() == pytest.approx(usual_total, rel=0.15)


def test_one_entity_that_is_most_of_the_total_does_not_make_the_model_worthless():
    orders = steady_shop(40, rate=200)["orders"]
    orders["price"] *= np.where(orders.customer_id == 0, 300, 1)
    answer = ask({"orders": orders}, "orders.customer_id", sum="orders.price", within="14d")
    assert answer.metrics["outputs"]["predictions"]["beats"]["shares"]


def test_counts_whose_rates_wander_are_predicted_at_least_as_well_as_by_the_last_window():
    random = np.random.default_rng(0)
    counts = random.poisson(4 * np.exp(np.cumsum(random.normal(0, 0.25, (400, 13)), axis=1)))
    items, windows = (np.repeat(each.ravel(), counts.ravel()) for each in np.indices(counts.shape))
    sales = pd.DataFrame({"item": items, "sold_at": day(30 * (windows + random.random(len(items))))})
    answer = ask({"sales": sales[windows < 12]}, "sales.item", count="sales", within="30d", at=str(day(360)))
    rows = by_id(answer.predictions)
    real, last = counts[rows.id, 12], counts[rows.id, 11]
    assert "smoothing" in answer.metrics["outputs"]["predictions"]["model"]
    assert np.square(rows.prediction - real).mean() < 1.1 * np.square(last - real).mean()


def test_one_text_file_is_enough(tmp_path):
    orders = steady_shop(200)["orders"]
    orders.to_csv(tmp_path / "orders.csv", index=False)
    question = {"for_each": "orders.customer_id", "count": "orders", "within": "30d"} | QUICK
    from_text, from_frame = ask(tmp_path / "orders.csv", **question), ask({"orders": orders}, **question)
    assert set(by_id(from_text.predictions).id) == set(orders.customer_id)
    assert_same_answers(from_text.predictions, from_frame.predictions, 1e-3)


def test_a_column_is_filled_in():
    tables = steady_shop(400)
    is_keen = tables["orders"].groupby("customer_id").size().reindex(range(400), fill_value=0) > 8
    tables["customers"]["segment"] = pd.Series(np.where(is_keen, "keen", "idle")).mask(np.arange(400) >= 300)
    filled = by_id(ask(tables, "customers", column="customers.segment").predictions)
    assert ((filled.prediction == "keen") == is_keen)[300:].mean() > 0.9


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"any": "order"}, "no table 'order'.*orders"),
        ({"for_each": "orders", "any": "customers"}, "no route|no key"),
        ({"any": "orders", "within": "1y"}, "too little history"),
        ({"any": "orders", "where": "price < 0"}, "never varies"),
        ({"any": "orders", "within": "30"}, "needs a unit"),
        ({"any": "orders", "count": "orders"}, "has any and count"),
        ({"sum": "orders.channel"}, "no number"),
        ({"any": "orders", "where": "price > (select 1 from customers)"}, "question.where"),
        ({"any": "orders", "where": "true; drop table orders"}, "question.where"),
        ({"any": "orders", "where": "channel in (select * from read_csv('secrets.csv'))"}, "question.where"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(question, message):
    with pytest.raises(InputError, match=message):
        ask(steady_shop(50), **{"for_each": "customers", "within": "30d"} | question)


def test_two_routes_need_a_setting():
    tables = steady_shop(100)
    tables["orders"] = (
        tables["orders"]
        .rename(columns={"customer_id": "sender_id"})
        .assign(receiver_id=lambda rows: rows.sender_id * 7 % 100)
    )
    with pytest.raises(InputError, match=r"two routes.*question\.via"):
        ask(tables, "customers", any="orders", within="30d")
    assert (
        len(ask(tables, "customers", any="orders", within="30d", via="orders.receiver_id", **QUICK).predictions) == 100
    )


def test_plan_says_what_was_found_and_why(shop, capsys):
    assert main(["plan", str(shop[0] / "churn/job.yaml"), "--out", str(shop[0] / "planned")]) == 0
    assert "orders.customer_id" in capsys.readouterr().out
    why = json.dumps(read_results(shop[0] / "churn")["schema"]["orders"]["why"])
    assert "customer_id" in why and "by its name" in why and "placed_at" in why


def test_later_rows_do_not_decide_who_is_answered():
    tables = steady_shop(200)
    orders = tables["orders"]
    orders = orders[(orders.placed_at >= day(150)) | (orders.customer_id >= 20)]  # these first buy after the question
    question = {"for_each": "customers", "none": "orders", "within": "30d", "at": day(150)}
    with_later, without = (
        ask(tables | {"orders": rows}, **question).predictions.to_pandas().set_index("id").sort_index()
        for rows in (orders, orders[orders.placed_at < day(150)])
    )
    assert list(with_later.index) == list(without.index) == list(range(200))
    assert with_later.fallback[:20].all() and with_later.fallback.equals(without.fallback)


@pytest.mark.parametrize("at", [None, 30])
def test_times_that_are_plain_numbers_are_found_beside_dates_of_the_entities(at):
    tables = steady_shop(300)
    orders = (
        tables["orders"].assign(weekID=(tables["orders"].placed_at - day(0)).dt.days // 7).drop(columns="placed_at")
    )
    customers = tables["customers"].assign(trial_ended=day(np.arange(300) % 50))
    answer = ask({"customers": customers, "orders": orders}, "customers", count="orders", within=4, at=at, **QUICK)
    past = answer.backtest.to_pandas()
    start = past.time.max()
    counts = orders[orders.weekID.between(start, start + 3)].groupby("customer_id").size()
    latest = past[past.time == start]
    assert start == (at or 52) - 4 and latest.label.tolist() == counts.reindex(latest.id, fill_value=0).tolist()
    again = answer.model.predict(tables={"customers": customers, "orders": orders}, at=at)
    assert_same_answers(again, answer.predictions, 1e-4)


def test_wide_tables_get_fewer_statistics_and_fewer_labels_and_no_refusal(tmp_path, capsys):
    tables = steady_shop(100)
    readings = np.random.default_rng(0).random((len(tables["orders"]), 700))
    tables["orders"] = tables["orders"].join(pd.DataFrame(readings).add_prefix("reading"))
    question = {"for_each": "customers", "any": "orders", "within": "90d"}
    job = {"graph": {"tables": str(write_tables(tmp_path / "shop", tables))}, "question": question}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"resources": {"memory": "3GiB"}}))
    assert main(["plan", str(tmp_path / "job.yaml"), "--out", str(tmp_path / "out")]) == 0
    assert "paths (1,4" in capsys.readouterr().out

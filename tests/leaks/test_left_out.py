"""Whole runs on tables with a leak: what is left out, what the run says, and how `fixed` brings it back."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import trust
from graphops import InputError
from graphops_workflows import ask, run
from support import day, steady_shop, write_tables

QUESTION = {"for_each": "customers", "within": "30d", "predict": {"model": "linear"}}


def fixed(table, *columns):
    return {"tables": {table: {"fixed": list(columns)}}}


def output(answer):
    return next(iter(answer.metrics["outputs"].values()))


def headline(answer):
    return answer.recommended["expected"]["value"]


def left_out(answer):
    return answer.metrics["question"]["left_out"]


@pytest.mark.parametrize("at", [None, str(day(300))])
def test_a_tier_of_the_total_is_left_out_with_its_score_and_fixed_brings_it_back(at):
    tables = steady_shop(700, rate=4, spread=0)
    spent = tables["orders"].groupby("customer_id").price.sum().reindex(range(700), fill_value=0)
    tables["customers"]["tier"] = pd.qcut(spent * np.random.default_rng(0).lognormal(0, 0.2, 700), 3, list("abc"))
    question = QUESTION | {"any": "orders", "at": at}
    answer = ask(tables, **question)
    assert list(left_out(answer)) == ["customers.tier"] and headline(answer) < 0.56
    assert "set graph.tables.customers.fixed to [tier]" in left_out(answer)["customers.tier"]
    kept = ask(tables, **question, graph=fixed("customers", "tier"))
    assert not left_out(kept) and headline(kept) > 0.6
    assert output(answer)["score_with_left_out"] == pytest.approx(headline(kept), abs=1e-6)
    assert f"the backtest would show {headline(kept):.3f}" in answer.report


def test_a_row_that_only_buyers_have_is_not_dated_by_the_customers_signing_up():
    tables = steady_shop(600, rate=1.5, spread=0)
    tables["customers"]["signed_up_at"] = day(np.linspace(-300, -1, 600))
    tables["loyalty_cards"] = tables["orders"][["customer_id"]].drop_duplicates().assign(colour="red")
    answer = ask(tables, any="orders", **QUESTION)
    assert "the table loyalty_cards" in left_out(answer) and headline(answer) < 0.56


def test_a_wait_that_was_computed_from_rows_which_a_late_table_lacks_is_left_out():
    found = trust.outcome(83, is_faulty=True)
    assert (found.faults["A leak"], found.faults["A lag"]) == ("a gap on events", "payments is 20 days late")
    assert found.left_out == ["payments.planted"] and found.stated - found.real < 0.04


def test_a_link_to_the_last_order_is_not_followed_by_the_run_or_by_its_saved_model():
    tables = steady_shop(300, rate=5, spread=0)
    tables["orders"]["order_id"] = tables["orders"].index
    clean = ask(tables, any="orders", **QUESTION)
    last = tables["orders"].groupby("customer_id").order_id.last().astype("Int64")
    tables["customers"] = tables["customers"].assign(last_order_id=last)
    answer = ask(tables, any="orders", **QUESTION)
    assert list(left_out(answer)) == ["customers.last_order_id"]
    assert answer.predictions == clean.predictions == answer.model.predict(tables=tables)
    kept = ask(tables, any="orders", **QUESTION, graph=fixed("customers", "last_order_id"))
    assert kept.metrics["schema"]["customers"]["links"] == {"last_order_id": "orders"}


def test_a_list_does_not_read_the_item_last_bought():
    random = np.random.default_rng(0)
    tables = steady_shop(500, rate=4, spread=0)
    tables["orders"]["item"] = random.choice(list("abcdefghijklmnopqrst"), len(tables["orders"]))
    tables["customers"]["last_bought"] = tables["orders"].groupby("customer_id").item.last()
    question = {"for_each": "customers", "list": "orders.item", "within": "60d", "k": 3}
    answer = ask(tables, **question)
    assert list(left_out(answer)) == ["customers.last_bought"]
    assert headline(answer) < 0.2 < 0.4 < output(answer)["score_with_left_out"]
    assert answer.model.predict(tables=tables) == answer.neighbours


def test_a_campaign_that_comes_and_goes_is_no_unsettled_column():
    tables = steady_shop(300, days=540)
    months = (tables["orders"].placed_at - day(0)).dt.days // 30
    tables["orders"]["campaign"] = [f"{'sale' if month % 3 else 'news'} {month}" for month in months]
    assert not left_out(ask(tables, any="orders", where="campaign like 'sale%'", **QUESTION))


def test_a_column_that_changes_between_exports_is_named_by_apply_and_left_out_of_every_refit(tmp_path):
    tables = steady_shop(200)
    customers = tables["customers"].assign(town=np.resize(["Ayr", "Bath", "Cork"], 200))
    moved = customers.assign(town=customers.town.mask(customers.index < 60, "Ayr"))

    def night(job, rows, out, refit=False):
        write_tables(tmp_path / "shop", tables | {"customers": rows})
        return run(job, out=tmp_path / out, overrides={"predict.refit": True} if refit else {})

    question = {"for_each": "customers", "any": "orders", "within": "30d"}
    job = {"graph": {"database": str(tmp_path / "shop")}, "question": question, "predict": {"model": "linear"}}
    night(job, customers, "first")
    recipe = tmp_path / "first/recipe.yaml"
    assert not night(recipe, customers[::-1], "same")["graph"]["warnings"]
    (warning,) = night(recipe, moved, "applied")["graph"]["warnings"]
    assert "customers.town is read by the saved model, and it changed for 40 of 200" in warning
    assert list(night(recipe, moved, "refitted", refit=True)["question"]["left_out"]) == ["customers.town"]
    again = night(tmp_path / "refitted/recipe.yaml", moved, "again", refit=True)
    assert list(again["question"]["left_out"]) == ["customers.town"]


def test_fixed_must_name_a_column():
    with pytest.raises(InputError, match=r"graph\.tables\.customers\.fixed: there is no column 'ages'.*age"):
        ask(steady_shop(50), any="orders", **QUESTION, graph=fixed("customers", "ages"))

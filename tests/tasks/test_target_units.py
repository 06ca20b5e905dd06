"""Targets whose times are whole months or weeks, or whose amounts have currencies."""

import datetime

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.tables.period_keys import MONTH_KEY, WEEK_KEY, last_days
from graphops_workflows import ask
from support import day, steady_shop

SHOP = steady_shop(60, days=546)  # to the end of June 2026
ORDERS = SHOP["orders"]
QUICK = {"for_each": "customers", "predict": {"model": "linear"}}


def test_periods_end_where_the_calendar_says():
    sundays = [datetime.date(2019, 12, 29) + datetime.timedelta(weeks=week) for week in range(400)]
    weeks = np.array([100.0 * each.isocalendar().year + each.isocalendar().week for each in sundays])
    assert last_days(weeks, WEEK_KEY, "").astype("datetime64[us]").astype("datetime64[D]").tolist() == sundays
    assert last_days(np.array([202402.0]), MONTH_KEY, "").astype("datetime64[us]")[0] == np.datetime64("2024-02-29")
    with pytest.raises(InputError, match="202413"):
        last_days(np.array([202412.0, 202413.0]), MONTH_KEY, "")


@pytest.mark.parametrize("as_text", [False, True], ids=["202501", "2025-01"])
def test_a_window_of_months_crosses_the_new_year(as_text):
    months = ORDERS.placed_at.dt.strftime("%Y-%m") if as_text else ORDERS.placed_at.dt.strftime("%Y%m").astype(int)
    tables = SHOP | {"orders": ORDERS.drop(columns="placed_at").assign(month=months)}
    answer = ask(tables, count="orders", within=3, at=202606, **QUICK)
    assert set(answer.predictions["time"].to_pylist()) == {pd.Timestamp("2026-06-01")}
    past = answer.backtest.to_pandas()
    assert pd.Timestamp("2025-12-01") in set(past.time)
    for start, rows in past.groupby("time"):
        inside = ORDERS[ORDERS.placed_at.between(start, start + pd.DateOffset(months=3), inclusive="left")]
        assert rows.label.sum() == inside.customer_id.isin(rows.id).sum()
    with pytest.raises(InputError, match="whole months"):
        ask(tables, count="orders", within="30d", **QUICK)


def test_amounts_are_not_added_across_a_column_of_currencies():
    recent = ORDERS[ORDERS.placed_at > day(400)]
    mixed = SHOP | {"orders": recent.assign(currency=np.resize(["USD", "JPY"], len(recent)))}
    question = QUICK | {"sum": "orders.price", "within": "30d"}
    with pytest.raises(InputError, match=r"several currencies.*question\.where.*orders\.kinds\.currency"):
        ask(mixed, **question)
    in_dollars = ask(mixed, **question, where="currency = 'USD'")
    converted = ask(mixed, **question, graph={"tables": {"orders": {"kinds": {"currency": "category"}}}})
    one_each = ask(
        SHOP | {"orders": recent.assign(currency=np.where(recent.customer_id % 2, "USD", "JPY"))}, **question
    )
    totals = [each.backtest.to_pandas().label.sum() for each in (in_dollars, converted, one_each)]
    assert totals[0] < totals[1] == totals[2]

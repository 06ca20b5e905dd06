"""The answers to past questions, against plain SQL."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from graphops.tables import joins
from graphops_workflows import ask

ZONE = "Europe/Berlin"
QUICK = {"predict": {"model": "linear"}}
IN_SQL = {
    "any": "count(price_or_zero) > 0",
    "none": "count(price_or_zero) = 0",
    "count": "count(price_or_zero)",
    "sum": "coalesce(sum(price), 0)",
    "mean": "avg(price)",
    "min": "min(price)",
    "max": "max(price)",
}


def shop(seed=0, count=1500):
    """Over both changes of the clocks. A third of the orders fall on a midnight, and as many just before one."""
    random = np.random.default_rng(seed)
    midnights = pd.date_range("2024-12-01", "2025-12-01", tz=ZONE)[random.integers(0, 365, count)]
    offsets = np.choose(random.integers(0, 3, count), [0, -1, random.integers(0, 86_400 * 10**6, count)])
    orders = pd.DataFrame({"order_id": range(count), "customer_id": random.integers(0, 60, count)})
    orders["placed_at"] = midnights + pd.to_timedelta(offsets, "us")
    lines = pd.DataFrame({"order_id": random.integers(0, count, count), "kind": random.choice(["a", "b'"], count)})
    lines["price"] = np.where(random.random(count) < 0.1, np.nan, random.integers(1, 99, count))
    return {"customers": pd.DataFrame({"customer_id": range(60)}), "orders": orders, "lines": lines}


def in_sql(tables, dates, answer, interval, condition="true", active=None):
    """Days and months are counted on the wall clock."""
    database = duckdb.connect()
    wall = tables["orders"].assign(placed_at=tables["orders"].placed_at.dt.tz_localize(None))
    for name, frame in (tables | {"orders": wall, "dates": pd.DataFrame({"time": dates})}).items():
        database.register(name, frame)
    events = f"(select *, 0 as price_or_zero from lines join orders using (order_id) where {condition})"
    is_active = f"""exists (select * from lines join orders as e using (order_id) where e.customer_id = id
        and e.placed_at >= dates.time - interval {active} and e.placed_at < dates.time)"""
    query = f"""select id, time, {answer} as label
        from (select * from (select customer_id as id, min(placed_at) as first from orders group by all)
            join dates on first < time where {is_active if active else "true"})
        left join {events} on customer_id = id and placed_at >= time and placed_at < time + interval {interval}
        group by all having label is not null"""
    return database.execute(query).df()


def assert_as_in_sql(tables, answer, *sql, **more):
    found = answer.backtest.to_pandas()[["id", "time", "label"]]
    found["time"] = found.time.dt.tz_convert(ZONE).dt.tz_localize(None)
    assert found.time.nunique() >= 8 and (found.time == found.time.dt.normalize()).all()
    expected = in_sql(tables, found.time.unique(), *sql, **more)
    found, expected = (each.sort_values(["id", "time"], ignore_index=True) for each in (found, expected))
    if isinstance(expected.label[0], np.ndarray):
        found, expected = (each.assign(label=each.label.map(sorted)) for each in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.parametrize("target", IN_SQL)
@pytest.mark.parametrize(
    ("within", "interval", "at"), [("1mo", "1 month", "2025-10-31"), ("2w", "14 days", "2025-11-16")]
)
def test_each_target_is_that_of_plain_sql(target, within, interval, at):
    tables, column = shop(), "" if target in ("any", "none", "count") else ".price"
    answer = ask(tables, "customers", **{target: "lines" + column}, within=within, at=at, **QUICK)
    assert_as_in_sql(tables, answer, IN_SQL[target], interval)
    assert len(answer.predictions) == 60


def test_where_and_active_are_those_of_plain_sql():
    tables, condition = shop(1), "kind = 'b''' and price > 20"
    answer = ask(
        tables, "customers", count="lines", where=condition, within="1mo", active="60d", at="2025-12-01", **QUICK
    )
    assert_as_in_sql(tables, answer, IN_SQL["count"], "1 month", condition, active="60 days")


def test_the_true_items_are_those_of_plain_sql():
    tables = shop(2)
    answer = ask(tables, "customers", list="lines.kind", within="1mo", at="2025-12-01")
    assert_as_in_sql(tables, answer, "list(distinct kind) filter (kind is not null)", "1 month")


@pytest.mark.parametrize("target", ["mean", "max", "count"])
def test_a_customer_who_owns_most_events_is_answered_alike_in_parts(target, monkeypatch):
    tables = shop(3)
    tables["orders"].loc[:1000, "customer_id"] = 7
    question = {target: "lines" if target == "count" else "lines.price", "within": "1mo", "at": "2025-10-31"} | QUICK
    whole = ask(tables, "customers", **question)
    monkeypatch.setattr(joins, "_LEAST_SPLIT", 1)
    monkeypatch.setattr(joins, "_SMALL_BYTES", 0)
    split = ask(tables, "customers", **question, resources={"shards": 3})
    assert_as_in_sql(tables, split, IN_SQL[target], "1 month")
    np.testing.assert_allclose(*(each.predictions.sort_by("id")["prediction"] for each in (whole, split)), rtol=1e-3)


def test_where_finds_an_accent_however_it_is_written():
    tables = shop(1)
    tables["lines"]["kind"] = np.resize(["caf\u00e9", "cafe\u0301", "cafe", None], len(tables["lines"]))
    answer = ask(
        tables, "customers", count="lines", where="kind = 'cafe\u0301'", within="1mo", at="2025-12-01", **QUICK
    )
    assert_as_in_sql(tables, answer, IN_SQL["count"], "1 month", "kind like 'caf%' and kind <> 'cafe'")

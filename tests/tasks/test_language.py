"""The labels of each key of the question language, against plain SQL, and the rows that their features may not see."""

import numpy as np
import pandas as pd
import pytest
from wholesale import AT, EVERYONE, LINES, PAID, assert_as_in_sql, assert_same_features, described, wholesaler

from graphops.tables import joins
from support import day

FIRST = "arg_min({0}, (counts_at, order_id)) filter ({0} is not null)"

# Each case has the question's keys, and the parts of the query that differ from those in `in_sql`.
CASES = {
    "an expression": (
        {"sum": "products.price * lines.quantity"},
        {"rows": LINES, "label": "coalesce(sum(price * quantity), 0)"},
    ),
    "an expression that where keeps finite": (
        {"max": "orders.amount / lines.quantity", "where": "quantity > 0"},
        {"rows": f"{LINES} where quantity > 0", "label": "max(amount / quantity)"},
    ),
    "next": ({"next": "orders.amount"}, {"label": FIRST.format("amount")}),
    "next class": ({"next": "orders.channel"}, {"label": FIRST.format("channel")}),
    "next flag": ({"next": "orders.is_gift"}, {"label": FIRST.format("is_gift")}),
    "distinct": ({"distinct": "lines.product_id"}, {"rows": LINES, "label": "count(distinct product_id)"}),
    "distinct days above": (
        {"distinct": "orders.placed_at::date", "above": 1},
        {"label": "count(distinct placed_at::date) > 1"},
    ),
    "above": ({"mean": "orders.amount", "above": 50}, {"label": "avg(amount) > 50"}),
    "where on parents": (
        {"count": "lines", "where": "aisle = 'toys' and (orders.channel <> 'web' or customers.country = 'DE')"},
        {"rows": f"{LINES} where aisle = 'toys' and (channel <> 'web' or country = 'DE')"},
    ),
    "only": ({"count": "orders", "only": "country = 'DE'"}, {"who": f"{EVERYONE} where country = 'DE'"}),
    "when": (
        {"sum": "orders.amount", "when": "paid_at"},
        {"rows": PAID, "label": "coalesce(sum(amount), 0)"},
    ),
    "when of a parent": (
        {"count": "lines", "when": "orders.paid_at", "where": "paid_at > placed_at + interval 9 day"},
        {"rows": f"select * from lines join ({PAID}) using (order_id) where paid_at > placed_at + interval 9 day"},
    ),
    "after": ({"none": "orders", "after": "2mo"}, {"start": "time + interval 2 month", "label": "count(order_id) = 0"}),
    "several columns": (
        {"for_each": "orders.customer_id,channel", "count": "orders", "only": "channel <> 'app'"},
        {
            "who": """select customer_id || ',' || channel as id, customer_id, channel, time from orders, dates
                where channel <> 'app' group by all having min(placed_at) < time""",
            "match": "who.channel = rows.channel",
        },
    ),
    "age": (
        {"count": "orders", "age": "3d", "after": "1w"},
        {
            "who": """select customer_id as id, customer_id, joined_at + interval 3 day as time from customers
                where time + interval 7 day >= (select min(placed_at) - interval 3 day from orders)
                and time + interval 37 day <= $at""".replace("$at", f"timestamp '{AT}'"),
            "start": "time + interval 7 day",
        },
    ),
}


def with_another_future(tables, moment, seed):
    """Change the cells that were written from that moment on."""
    random = np.random.default_rng(seed)
    tables = {name: frame.copy() for name, frame in tables.items()}
    orders = tables["orders"]
    is_later = orders.placed_at >= moment
    for frame, rows, columns in (
        (orders, is_later, ["customer_id", "amount", "channel", "is_gift"]),
        (tables["lines"], tables["lines"].order_id.isin(orders.order_id[is_later]), ["product_id", "quantity"]),
        (tables["customers"], tables["customers"].joined_at >= moment, ["country"]),
    ):
        for column in columns:
            frame.loc[rows, column] = frame.loc[rows, column].array[random.permutation(rows.sum())]
    paid = orders.placed_at.clip(lower=moment) + pd.to_timedelta(random.integers(0, 40 * 86_400, len(orders)), "s")
    orders["paid_at"] = orders.paid_at.where(orders.paid_at < moment, paid.where(paid < day(360)))
    return tables


@pytest.mark.parametrize("case", CASES)
def test_labels_are_those_of_plain_sql_and_no_later_cell_changes_a_feature(case, monkeypatch):
    question, sql = CASES[case]
    tables = wholesaler(seed=len(case))
    found = described(monkeypatch, tables, **question)
    assert_as_in_sql(tables, found, **sql)

    # The second run is also in shards, each of which comes in parts, as those of a very active customer do.
    times = found.index.get_level_values("time").sort_values()
    moment = times[2 * len(times) // 3]
    changed = with_another_future(tables, moment, seed=len(case))
    monkeypatch.setattr(joins, "_LEAST_SPLIT", 1)
    monkeypatch.setattr(joins, "_UNEVEN", 0.6)
    monkeypatch.setattr(joins, "_SMALL_BYTES", 0)
    other = described(monkeypatch, changed, **question, resources={"shards": 2})
    assert_as_in_sql(changed, other, **sql)
    assert not found.label.equals(other.label)
    assert_same_features(found, other, until=moment)


def test_a_window_in_which_an_expression_lost_its_values_makes_no_labels(monkeypatch):
    tables = wholesaler(orders=4000)
    orders = tables["orders"]
    orders["amount"] = orders.amount.mask(orders.placed_at.between(day(185), day(205)))
    dates = described(monkeypatch, tables, sum="orders.amount * 2").index.unique("time")
    assert len(dates) >= 6 and not ((dates > day(160)) & (dates < day(200))).any()

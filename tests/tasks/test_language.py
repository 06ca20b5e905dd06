"""The labels of each key of the question language, against plain SQL, and the rows that their features may not see."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from graphops.blocks.vectors import Vectors
from graphops.runtime.units import done
from graphops.tables import joins
from graphops_workflows import answering, ask
from support import day

QUICK = {"predict": {"model": "linear"}}
AT = day(300)


def wholesaler(seed=0, orders=1500, customers=60):
    """Orders are paid weeks later or never, and have lines with products. Some of each kind of cell are empty."""
    random = np.random.default_rng(seed)

    def with_holes(values, share=0.05):
        return pd.Series(values).mask(random.random(len(values)) < share)

    joined = random.uniform(-100, 300, customers)
    buyers = random.integers(0, customers, orders)
    placed = random.uniform(joined[buyers].clip(0), 360)
    placed = np.where(random.random(orders) < 0.3, np.ceil(placed), placed)  # Those at a midnight tie with others.
    paid = placed + random.uniform(0, 40, orders)
    lines = 2 * orders
    return {
        "customers": pd.DataFrame(
            {
                "customer_id": range(customers),
                "joined_at": day(joined).floor("s"),
                "country": random.choice(["DE", "FR"], customers),
            }
        ),
        "products": pd.DataFrame(
            {"product_id": range(12), "price": random.integers(1, 50, 12), "aisle": np.resize(["toys", "food"], 12)}
        ),
        "orders": pd.DataFrame(
            {
                "order_id": range(orders),
                "customer_id": buyers,
                "placed_at": day(placed).floor("s"),
                "paid_at": with_holes(day(paid).floor("s")).mask(paid > 360),
                "amount": with_holes(random.integers(1, 99, orders)),
                "channel": with_holes(random.choice(["web", "app", "shop"], orders)),
                "is_gift": random.random(orders) < 0.3,
            }
        ),
        "lines": pd.DataFrame(
            {
                "order_id": random.integers(0, orders, lines),
                "product_id": with_holes(random.integers(0, 12, lines)).astype("Int64"),
                "quantity": random.integers(0, 5, lines),
            }
        ),
    }


ORDERS = "select *, placed_at as counts_at from orders"
LINES = """select *, placed_at as counts_at from lines join orders using (order_id)
    left join products using (product_id) join customers using (customer_id)"""
PAID = "select *, paid_at as counts_at from orders"
EVERYONE = "select customer_id as id, customer_id, time from customers join dates on joined_at < time"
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


def in_sql(tables, dates, who=EVERYONE, rows=ORDERS, label="count(order_id)", start="time", match="true"):
    database = duckdb.connect()
    for name, frame in (tables | {"dates": pd.DataFrame({"time": dates})}).items():
        database.register(name, frame)
    query = f"""select id, time, {label} as label from ({who}) as who left join ({rows}) as rows
        on who.customer_id = rows.customer_id and {match}
        and counts_at >= {start} and counts_at < {start} + interval 30 day
        group by id, time having label is not null"""
    return database.execute(query).df()


class DescribedError(Exception):
    """Ends a job before its models are fitted, which takes most of its time."""


def described(monkeypatch, tables, **question):
    """Return the past questions by id and time, with their labels and features."""

    def stop(task, saved):
        raise DescribedError(pd.concat(each.to_pandas() for each in task.sample()))

    monkeypatch.setattr(answering, "train", stop)
    monkeypatch.setattr(Vectors, "fit", lambda *_: done(None))
    with pytest.raises(DescribedError) as stopped:
        ask(tables, **{"for_each": "customers", "within": "30d", "at": AT} | question)
    rows = stopped.value.args[0].query("`@role` == 1")
    rows = rows.rename(columns={"@text@id": "id", "@stated": "time", "@answer": "label"}).set_index(["id", "time"])
    return rows[[name for name in rows if not name.startswith("@")]].sort_index()


def assert_as_in_sql(tables, found, **sql):
    dates = found.index.unique("time")
    assert len(dates) >= 6 and found.label.nunique() > 1
    expected = in_sql(tables, dates, **sql).astype({"id": str}).set_index(["id", "time"]).sort_index()
    pd.testing.assert_series_equal(found.label, expected.label, check_dtype=False, check_index_type=False)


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


def assert_same_features(first, second, until):
    shared = first.index.intersection(second.index)
    shared = shared[shared.get_level_values("time") <= until]
    assert len(shared) >= 15
    first, second = (each.loc[shared].drop(columns="label").sort_index(axis=1) for each in (first, second))
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-4)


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

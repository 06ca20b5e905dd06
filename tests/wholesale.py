"""A generated wholesaler, with the plain SQL and the helpers that tests of the question language share."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from graphops.blocks.vectors import Vectors
from graphops.runtime.units import done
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


def assert_same_features(first, second, until):
    shared = first.index.intersection(second.index)
    shared = shared[shared.get_level_values("time") <= until]
    assert len(shared) >= 15
    first, second = (each.loc[shared].drop(columns="label").sort_index(axis=1) for each in (first, second))
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-4)

"""Readable names for features, and the rows behind them, on a schema with longer paths."""

import numpy as np
import pandas as pd
import pytest

from graphops.io.location import Location
from graphops.model.feature_names import DistinctNames, FeatureNamer
from graphops.tables.evidence import rows_behind
from graphops.tables.features import COUNT, LAST, RECENCY, Feature, Origin
from graphops_workflows.job.preflight import prepare
from graphops_workflows.jobfile import load_job
from support import day, write_tables


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    tables = {
        "users": pd.DataFrame({"id": [1, 2], "email": ["a@x", "b@x"], "orders count": [5, 6]}),
        "products": pd.DataFrame({"id": [7, 8], "price": [1.5, 2.5]}),
        "orders": pd.DataFrame({"id": [10, 11, 12], "email": ["a@x", "a@x", "b@x"], "at": day([1.5, 9.5, 2.5])}),
        "lines": pd.DataFrame({"order_id": [10, 11, 12], "user_id": [1, 1, 2], "product_id": [8, 7, 7]}),
        "transfers": pd.DataFrame({"sender": [1, 2], "payee": [2, 1], "at": day([3.5, 4.5]), "amount": [30, 40]}),
    }
    write_tables(folder, tables)
    settings = {
        "users": {"id": "id", "kinds": {"email": "ignore"}},
        "products": {"id": "id"},
        "orders": {"id": "id", "time": "at", "links": {"email": "users.email"}},
        "lines": {"links": {"order_id": "orders", "user_id": "users", "product_id": "products"}},
        "transfers": {"time": "at", "links": {"sender": "users", "payee": "users"}},
    }
    graph = {"tables": {name: each | {"path": str(folder / f"{name}.parquet")} for name, each in settings.items()}}
    job = load_job(
        {
            "graph": graph | {"find": False},
            "question": {"for_each": "users", "any": "transfers", "via": "transfers.sender", "within": "1d"},
        }
    )
    return prepare(job, Location.of(folder)).linked.dataset


@pytest.mark.parametrize(
    ("feature", "name"),
    [
        (Feature(Origin("users", "orders count")), "orders count"),
        (Feature(Origin("orders", None), ("orders",), COUNT, "30 days"), "number of orders in the last 30 days"),
        (Feature(Origin("transfers", None), ("transfers(payee)",), RECENCY), "days since the latest transfer as payee"),
        (
            Feature(Origin("transfers", "amount"), ("transfers(sender)",), "max"),
            "highest amount in transfers as sender",
        ),
        (Feature(Origin("products", "price"), ("lines", "product_id"), LAST), "product price in the latest line"),
        (
            Feature(Origin("users", "orders count"), ("transfers(sender)", "payee"), "mean"),
            "mean payee orders count in transfers as sender",
        ),
        (
            Feature(
                Origin("products", "price"), ("lines", "product_id", "lines", "user_id", "lines", "product_id"), "mean"
            ),
            "mean product price in lines of users with the same products",
        ),
    ],
)
def test_a_name_comes_from_the_record_and_never_from_the_key(dataset, feature, name):
    assert FeatureNamer.of_table(dataset, "users")({"orders.recency\x1fmean": feature}).popitem()[1].name == name


def test_names_are_distinct_even_to_sql_and_lightgbm():
    names = DistinctNames()
    wanted = ["label", "a b", "A_b", 'x is "1,2": [<3]']
    assert [names.add(each) for each in wanted] == ["label (2)", "a b", "A_b (2)", "x is 1 2 3"]


def test_the_rows_behind_a_feature_follow_its_path_and_stop_at_the_cutoff(dataset):
    def behind(path, column, days):
        cutoff = day(days).value / 1000 if np.isfinite(days) else days
        return rows_behind(dataset, "users", "1", path, column, cutoff=cutoff, most=5)

    assert behind(["orders"], None, np.inf).rows["id"].to_pylist() == [11, 10]  # The link is not to the primary key.
    assert behind(["transfers(payee)"], "amount", 5).rows["amount"].to_pylist() == [40]
    # A line has no time of its own, and is as new as its order.
    assert behind(["lines", "product_id"], "price", 5).rows["products.price"].to_pylist() == [2.5]
    assert behind(["lines", "product_id"], "price", 10).rows["products.price"].to_pylist() == [1.5, 2.5]
    assert behind(["lines", "product_id", "lines"], None, 10).leads_further
    assert behind([], "orders count", 10) is None

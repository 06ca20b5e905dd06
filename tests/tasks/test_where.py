"""`where` on files, checked against pandas."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.io.inputs import Table, first_batches
from graphops.io.settings import GraphSource, TextFormat
from graphops.tables.inspection import table_files
from graphops.tasks.where import Condition

NEEDS_DUCKDB_2 = pytest.mark.skipif(duckdb.__version__.startswith("1."), reason="it has no offsets with minutes")
ORDERS = pd.DataFrame(
    {
        "price": np.arange(96) + 0.25,
        "placed_at": pd.date_range("2025-01-01", periods=96, freq="205min"),
        "coupon": ["SPRING", None, "VIP", "none"] * 24,
    }
)
ORDINARY_SQL = {
    "price - 5 > 10": ORDERS.price > 15,
    "-price + 1 < -10": ORDERS.price > 11,
    "cast(price as decimal(9, 1)) > 10": ORDERS.price > 10,
    "(price > 10) is true": ORDERS.price > 10,
    "placed_at >= date '2025-01-05'": ORDERS.placed_at >= "2025-01-05",
    "placed_at + interval 2 day > '2025-01-05'": ORDERS.placed_at > "2025-01-03",
    "hour(placed_at) < 12": ORDERS.placed_at.dt.hour < 12,
    "extract(dow from placed_at) in (0, 6)": ORDERS.placed_at.dt.day_of_week >= 5,
    "date_trunc('day', placed_at) = '2025-01-02'": ORDERS.placed_at.dt.day == 2,
    "age(placed_at, timestamp '2025-01-01') > interval 3 day": ORDERS.placed_at > "2025-01-04",
    "coupon is not null": ORDERS.coupon.notna(),
    "coupon <> 'VIP'": ORDERS.coupon.isin(["SPRING", "none"]),
    "coalesce(coupon, 'x') like 'x%'": ORDERS.coupon.isna(),
}


def chosen(path, sql, zone=None):
    table = Table("orders", tuple(table_files("orders", str(path), GraphSource(), ["price"], [])), ())
    condition = Condition.on(sql, "orders", table, TextFormat(), zone)
    batches = first_batches("orders", table.files, list(condition.columns), (), 50)
    return [answer for batch in batches for answer in condition.holds(batch).tolist()]


@pytest.mark.parametrize("saved_as", ["parquet", "strings", "", "NULL", "\\N", "NA"])
def test_ordinary_sql_gives_the_same_rows_however_the_table_is_saved(tmp_path, saved_as):
    path = tmp_path / "orders"
    if saved_as in ("parquet", "strings"):
        ORDERS.astype({"price": str, "placed_at": str} if saved_as == "strings" else {}).to_parquet(path)
    else:
        ORDERS.to_csv(path, index=False, na_rep=saved_as)
    for sql, expected in ORDINARY_SQL.items():
        assert chosen(path, sql) == expected.tolist(), sql


def test_text_stays_text_where_the_condition_says_so(tmp_path):
    ORDERS.assign(country=["NA", "DE"] * 48).to_csv(tmp_path / "orders.csv", index=False)
    assert chosen(tmp_path / "orders.csv", "country = 'NA'") == [True, False] * 48
    assert chosen(tmp_path / "orders.csv", "placed_at like '2025-01-02%'") == (ORDERS.placed_at.dt.day == 2).tolist()


@pytest.mark.parametrize("zone", ["+09:00", "-03:00", "Asia/Kolkata", pytest.param("-03:30", marks=NEEDS_DUCKDB_2)])
def test_hours_are_those_of_the_tables_zone(tmp_path, zone):
    orders = ORDERS.assign(placed_at=ORDERS.placed_at.dt.tz_localize(zone))
    orders.to_parquet(tmp_path / "orders.parquet")
    orders.to_csv(tmp_path / "orders.csv", index=False)
    expected = ((ORDERS.placed_at.dt.hour < 12) & (ORDERS.placed_at >= "2025-01-02")).tolist()
    for file in tmp_path.iterdir():
        assert chosen(file, "hour(placed_at) < 12 and placed_at >= '2025-01-02'", zone) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "placed_at < now()",
        "placed_at < today()",
        "placed_at < current_timestamp",
        "placed_at < ago(interval 1 day)",
        "age(placed_at) > interval 1 day",
        "price < random()",
        "price > avg(price)",
        "price > row_number() over ()",
        "coupon = current_setting('threads')",
        "price > 1, price > 2",
        "price > 1 from orders",
        "price",
    ],
)
def test_a_condition_is_about_one_row_and_has_the_same_answer_tomorrow(tmp_path, sql):
    ORDERS.to_parquet(tmp_path / "orders.parquet")
    with pytest.raises(InputError, match=r"question\.where"):
        chosen(tmp_path / "orders.parquet", sql)

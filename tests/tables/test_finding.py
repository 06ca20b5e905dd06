"""Keys, links and times that nobody stated."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.io.inputs import first_batches
from graphops.io.location import Location
from graphops.io.settings import GraphSource
from graphops.tasks.question import Question
from graphops_workflows import ask
from graphops_workflows.job.tables import link_tables
from support import day, write_tables

RANDOM = np.random.default_rng(0)
USERS = pd.DataFrame({"id": range(1, 101), "email": [f"u{each}@example.com" for each in range(100)]})
ORDERS = pd.DataFrame(
    {"id": range(1, 601), "user_id": RANDOM.integers(1, 101, 600), "created_at": day(RANDOM.uniform(0, 300, 600))}
)


@pytest.fixture
def found(tmp_path):
    def find(**tables):
        source = GraphSource(database=str(write_tables(tmp_path / "shop", {"users": USERS, "orders": ORDERS} | tables)))
        return link_tables(source, Question("users", any="orders", within="30d"), None, Location.of(tmp_path))

    return find


def links(linked):
    return {
        f"{name}.{key}": parent for name, table in linked.schema().items() for key, parent in table["links"].items()
    }


def test_ids_that_all_count_from_one_link_only_by_name(found):
    lines = pd.DataFrame(
        {
            "Unnamed: 0": range(900),
            "id": range(1, 901),
            "OrderID": RANDOM.integers(1, 601, 900),
            "quantity": RANDOM.integers(1, 9, 900),
        }
    )
    linked = found(lines=lines)
    assert links(linked) == {"orders.user_id": "users", "lines.OrderID": "orders"}
    assert linked.kinds()["lines"] == {"quantity": "number"} and linked.schema()["orders"]["time"] == "created_at"


def test_a_natural_key(found):
    orders = ORDERS.assign(email=USERS.email.to_numpy()[ORDERS.user_id - 1]).drop(columns="user_id")
    assert links(found(orders=orders)) == {"orders.email": "users"}


def test_a_lookup_table_is_found_by_its_codes(found):
    countries = pd.DataFrame({"iso2": ["DE", "FR", "IT", "NO", "ES"], "vat": [19, 20, 22, 25, 21]})
    orders = ORDERS.assign(
        ship_to=RANDOM.choice(["DE", "FR", "IT"], 600), gift="NO", language=RANDOM.choice(["DE", "EN", "FR", "JA"], 600)
    )
    linked = found(orders=orders, countries=countries)
    assert links(linked) == {"orders.user_id": "users", "orders.ship_to": "countries"}


def test_a_season_is_no_time_where_the_rows_point_to_dates(found):
    sessions = pd.DataFrame({"session_id": range(600), "created_at": ORDERS.created_at})
    orders = ORDERS.drop(columns="created_at").assign(session_id=range(600), season=ORDERS.id % 4)
    schema = found(orders=orders, sessions=sessions).schema()
    assert (schema["orders"]["time"], schema["sessions"]["time"]) == (None, "created_at")


def test_a_year_or_a_week_is_no_time_where_the_target_counts_days(found):
    days = (ORDERS.created_at - day(0)).dt.days
    orders = ORDERS.assign(day=days, week=days // 7, month=days // 30).drop(columns="created_at")
    cars, visits = (pd.DataFrame({"user_id": ORDERS.user_id, name: days // 7}) for name in ("year", "week"))
    schema = found(orders=orders, cars=cars, visits=visits).schema()
    assert [schema[name]["time"] for name in ("orders", "cars", "visits")] == ["day", None, None]


def test_the_day_of_a_month_is_no_time(found):
    orders = ORDERS.assign(month=ORDERS.created_at.dt.month, day=ORDERS.created_at.dt.day).drop(columns="created_at")
    with pytest.raises(InputError, match="whole date"):
        found(orders=orders)


def test_a_key_of_two_columns_and_siblings_that_only_look_like_one(found):
    orders = ORDERS.assign(store=ORDERS.id % 5, number=ORDERS.id // 5).drop(columns="id")
    assert (
        links(found(orders=orders, lines=pd.concat([orders[["store", "number"]]] * 2)))["lines.store,number"]
        == "orders"
    )
    ratings = ORDERS[["id", "user_id"]].rename(columns={"id": "order_id"})[:50].merge(USERS[:3], how="cross")
    ratings = ratings.assign(user_id=ratings.id)[["order_id", "user_id"]]
    linked = found(lines=pd.concat([ratings] * 2), ratings=ratings)
    assert set(links(linked).values()) == {"users", "orders"}


def test_the_time_is_the_one_that_comes_first(found):
    orders = ORDERS.assign(shipped_at=ORDERS.created_at + pd.Timedelta("3D"), updated_at=day(300))
    assert (
        found(orders=orders[["id", "updated_at", "shipped_at", "user_id", "created_at"]]).schema()["orders"]["time"]
        == "created_at"
    )


def test_two_readings_stop_and_name_the_setting(found):
    with pytest.raises(InputError, match=r"graph\.tables\.orders\.links\.user_id"):
        found(dim_user=USERS)
    with pytest.raises(InputError, match=r"graph\.tables\.orders\.time"):
        found(
            orders=ORDERS.rename(columns={"created_at": "red"}).assign(blue=day(RANDOM.uniform(0, 300, 600))),
            dim_user=USERS[["email"]],
        )


def test_a_key_in_one_word_that_many_rows_do_not_find(found):
    vans = pd.DataFrame({"platenum": [f"AB{each}" for each in range(40)]})
    linked = found(vans=vans, orders=ORDERS.assign(platenum=[f"AB{each % 50}" for each in range(600)]))
    assert linked.schema()["vans"]["id"] == ["platenum"] and links(linked)["orders.platenum"] == "vans"


def test_a_text_table_of_words_alone_has_its_header(found, tmp_path):
    (tmp_path / "shop").mkdir()
    carriers = pd.DataFrame({"carrier": ["AA", "BB", "CC"], "name": ["Arrow", "Bolt", "Comet"]})
    carriers.to_csv(tmp_path / "shop/hauliers.csv.zip", index=False)
    linked = found(orders=ORDERS.assign(carrier=np.resize(carriers.carrier, 600)))
    assert links(linked)["orders.carrier"] == "hauliers"


def test_tables_that_are_not_read_are_named(tmp_path):
    folder = write_tables(tmp_path / "shop", {"users": USERS, "orders": ORDERS, "holidays": pd.DataFrame({"n": [1]})})
    ORDERS.to_feather(folder / "visits.feather")
    answer = ask(folder, for_each="users", any="orders", within="30d", predict={"model": "linear"})
    assert [each.rpartition(": ")[2] for each in answer.metrics["graph"]["warnings"]] == ["holidays", "visits"]
    with pytest.raises(InputError, match=r"visits\.feather is neither Parquet nor text"):
        ask(folder, for_each="users", any="visits", within="30d")


NO_ROW_TIMES = ["birth_date", "dob", "date_born", "updated_at", "LastModified", "modified_on", "expires_at", "due_date"]


@pytest.mark.parametrize("name", NO_ROW_TIMES)
def test_a_date_of_birth_or_change_is_never_a_tables_time(found, name):
    """Such a date precedes every event here, so only its name speaks against it."""
    dates = day(np.linspace(-9000, -8000, 600))
    notes = pd.DataFrame({"user_id": ORDERS.user_id, name: dates})
    orders = ORDERS.rename(columns={"created_at": "shipped_at"}).assign(**{name: dates})
    schema = found(users=USERS.assign(**{name: dates[:100]}), orders=orders, notes=notes).schema()
    assert [schema[each]["time"] for each in ("users", "orders", "notes")] == [None, "shipped_at", None]


def test_a_time_of_loading_is_not_the_entities_time(found):
    assert found(users=USERS.assign(created_at=day(290))).schema()["users"]["time"] is None
    assert found(users=USERS.assign(created_at=day(-5))).schema()["users"]["time"] == "created_at"


def test_a_category_that_is_spelled_in_two_ways_is_pointed_out():
    orders = ORDERS.assign(channel=["Web", *["web"] * 299, *["app"] * 300])
    tables = {"users": USERS, "orders": orders}
    answer = ask(tables, for_each="users", any="orders", within="30d", predict={"model": "linear"})
    assert any("'channel' has both 'Web' and 'web'" in each for each in answer.metrics["graph"]["warnings"])


def test_the_serial_numbers_of_a_spreadsheet_are_dates(found):
    serials = (ORDERS.created_at - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    table = found(orders=ORDERS.assign(created_at=serials)).dataset.tables["orders"]
    batch = next(first_batches("orders", table.files, ["created_at"], (), len(ORDERS)))
    expected = ORDERS.created_at.dt.round("s").to_numpy("datetime64[us]")
    np.testing.assert_array_equal(table.clock.moments(batch).astype("datetime64[us]"), expected)

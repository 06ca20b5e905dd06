"""`where` selects the rows that the database itself does."""

import pytest

from graphops import InputError

STATUS = """alter table orders add column status text;
    update orders set status = case id % 4 when 0 then 'Cancelled' when 1 then 'paid' when 2 then '' end"""


def assert_as_in_the_database(shop, conditions):
    for condition in conditions:
        expected = shop.ids_where(f"{condition}\n")
        assert 0 < len(expected) < 60, condition
        assert shop.chosen_ids(condition) == expected, condition


def test_conditions_that_every_database_understands_in_its_own_way(shop):
    shop.run(STATUS)
    conditions = [
        "status <> 'paid'",
        "status not like 'cancel%'",
        "id / 7 = 3",
        "cast(price as integer) % 2 = 1 or id = 3",
        "orders.price - 5 > 10 -- a comment",
        "placed_at >= '2025-01-09'",
    ]
    assert_as_in_the_database(shop, conditions)


@pytest.mark.servers
def test_the_types_and_functions_of_postgres(shop_in):
    shop = shop_in("postgres")
    shop.run("""create extension citext; create type level as enum ('low', 'mid', 'high');
        alter table orders add delay interval, add risk level, add status citext, add fee numeric, add origin inet;
        update orders set delay = id % 9 * interval '4 days', risk = (enum_range(null::level))[id % 3 + 1],
            status = (array['Paid', 'paid', 'open'])[id % 3 + 1], fee = id * 0.1, origin = '10.0.0.0'::inet + id""")
    conditions = [
        "delay > '7 days'",
        "risk >= 'mid'",
        "status = 'paid'",
        "status ~ 'pe'",
        "fee * 3 = 0.3",
        "origin < '10.0.0.20'",
        "to_char(placed_at, 'Dy') = 'Mon'",
    ]
    assert_as_in_the_database(shop, conditions)
    with pytest.raises(InputError, match=r"PostgreSQL's own SQL.*hour"):
        shop.chosen_ids("risk >= 'mid' and hour(placed_at) < 12")


def test_the_collations_and_functions_of_sqlite(shop_in):
    shop = shop_in("sqlite")
    shop.run(STATUS.replace("text", "text collate nocase"))
    assert_as_in_the_database(
        shop, ["status = 'PAID'", "strftime('%w', placed_at) = '1'", "julianday(placed_at) > 2460690"]
    )


def test_duckdb_evaluates_a_condition_that_the_database_does_not_understand(shop):
    expected = [number for number in range(60) if number % 24 < 12 and number % 28 >= 4]
    assert shop.chosen_ids("hour(placed_at) < 12 and placed_at >= date '2025-01-05'") == expected


def test_numbers_and_dates_that_sqlite_holds_as_text_are_not_compared_as_text(shop_in):
    shop = shop_in("sqlite")
    shop.run("""alter table orders add column amount text; alter table orders add column paid text;
        update orders set amount = price, paid = strftime('%d.%m.%Y', placed_at)""")
    with pytest.raises(InputError, match="Write amount::double"):
        shop.chosen_ids("amount > 10")
    assert shop.chosen_ids("amount::double > 10") == shop.chosen_ids("cast(amount as real) > 10") == [*range(10, 60)]
    with pytest.raises(InputError, match="Write paid::timestamp"):
        shop.chosen_ids("paid >= '2025-01-09'")
    assert shop.chosen_ids("paid::timestamp >= '2025-01-09'") == shop.ids_where("placed_at >= '2025-01-09'")
    assert shop.chosen_ids("amount like '1%'") == [1, *range(10, 20)]


def test_seconds_in_sqlite_are_not_compared_with_the_text_of_a_date(shop_in):
    shop = shop_in("sqlite")
    expected = shop.ids_where("placed_at < '2025-01-09'")
    shop.run("update orders set placed_at = strftime('%s', placed_at)")
    with pytest.raises(InputError, match="unixepoch"):
        shop.chosen_ids("placed_at < '2025-01-09'")
    assert shop.chosen_ids("datetime(placed_at, 'unixepoch') < '2025-01-09'") == expected


def test_a_condition_that_reads_more_than_its_row_is_refused(shop):
    conditions = [
        "placed_at < now()",
        "placed_at < current_date",
        "placed_at < 'today'::date",
        "placed_at < date('now')",
        "placed_at < date()",
        "strftime('%Y') > '2000'",
        "price > random()",
        "price > (select 1)",
        "true); delete from orders; select (true",
    ]
    for condition in conditions:
        with pytest.raises(InputError, match=r"question\.where"):
            shop.chosen_ids(condition)


@pytest.mark.servers
def test_postgres_is_given_no_condition_that_reads_the_clock_or_calls_a_function_of_the_user(shop_in):
    shop = shop_in("postgres")
    shop.run("""alter table orders add extra jsonb;
        create function is_large(float8) returns bool language sql immutable as 'select $1 > avg(price) from orders'""")
    for condition in ("placed_at < 'now'", "placed_at < localtimestamp", "age(placed_at) > '1 day'", "is_large(price)"):
        with pytest.raises(InputError, match=r"question\.where"):
            shop.chosen_ids(condition)
    with pytest.raises(InputError, match="'extra', which is not read"):
        shop.chosen_ids("extra is null")
    with pytest.raises(InputError, match=r"question\.where.*division by zero"):
        shop.chosen_ids("10 / id > 1")

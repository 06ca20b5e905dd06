"""Each value of a copy is the one that the database holds."""

from datetime import UTC, date, datetime, timedelta

import duckdb
import pyarrow.parquet as pq
import pytest

from graphops import InputError
from graphops.io.settings import TableSource


def test_an_empty_string_is_not_null(shop):
    shop.run("""alter table orders add column status text;
        update orders set status = case id when 0 then '' when 1 then 'NULL' when 2 then '"' when 3 then '\\.' end""")
    assert shop.rows().sort_by("id")["status"].to_pylist()[:5] == ["", "NULL", '"', "\\.", None]


def test_sqlite_has_generated_columns_and_takes_an_empty_string_among_numbers_for_null(shop_in):
    shop = shop_in("sqlite")
    shop.run("""alter table orders add column total real generated always as (price * 2);
        alter table orders add column quantity integer; update orders set quantity = iif(id = 0, '', id)""")
    rows = shop.rows().slice(0, 2).select(["total", "quantity"]).to_pydict()
    assert rows == {"total": [1, 3], "quantity": [None, 1]}


def test_a_bad_cell_is_reported_with_its_table(shop_in):
    shop = shop_in("sqlite")
    shop.run("update orders set placed_at = 1701389055 where id = 50")
    with pytest.raises(InputError, match=r"orders.*'placed_at', row 51, holds '1701389055'"):
        shop.link()


def test_the_zero_date_of_mysql_is_missing(shop_in):
    shop = shop_in("sqlite")
    shop.run("""alter table orders add column shipped_on text;
        update orders set shipped_on = iif(id % 3, date(placed_at, '+2 days'), '0000-00-00');
        update orders set placed_at = '0000-00-00 00:00:00' where id = 7""")
    linked = shop.link()
    assert linked.schema()["orders"]["time"] == "placed_at"
    assert linked.kinds()["orders"]["shipped_on"] == "time"
    assert shop.chosen_ids("shipped_on::date is null") == [*range(0, 60, 3)]


def test_duckdb_types_that_parquet_lacks_are_converted_or_named(shop_in):
    shop = shop_in("duckdb")
    shop.run("""create table notes as select id as order_id, interval '1 year 2 days' as grace,
        union_value(n := 2) as choice, [interval 1 day] as steps, 'infinity'::timestamp as valid_to,
        'a'::enum('a', 'b') as level, [1.5, 2] as place, uuid() as token from orders""")
    row = shop.rows("notes").select(["grace", "valid_to", "level", "place"]).to_pylist()[0]
    assert row == {"grace": timedelta(days=362), "valid_to": None, "level": "a", "place": [1.5, 2]}
    (warning,) = shop.link().dataset.warnings
    assert "choice" in warning and "steps" in warning


def test_a_duckdb_schema_may_have_the_name_of_its_file(shop_in):
    shop = shop_in("duckdb")
    shop.run("create schema shop.shop; create table shop.shop.sales as from orders")
    assert shop.link("sales").schema()["sales"]["rows"] == 60


@pytest.mark.parametrize("read_only", [True, False])
def test_a_duckdb_file_is_read_while_this_process_has_it_open(shop_in, read_only):
    shop = shop_in("duckdb")
    with duckdb.connect(shop.source, read_only=read_only) as held:
        held.execute("set timezone = 'Asia/Tokyo'")
        assert len(shop.rows()) == 60
        assert held.execute("select count(*), current_setting('timezone') from orders").fetchone() == (60, "Asia/Tokyo")


def test_a_duckdb_file_that_is_open_with_other_settings_is_refused_with_advice(shop_in):
    shop = shop_in("duckdb")
    with duckdb.connect(shop.source, config={"threads": 1}), pytest.raises(InputError, match="Close any other"):
        shop.link()


@pytest.mark.servers
def test_postgres_types(shop_in):
    cells = {
        "'9999-12-31 23:59:59 America/New_York'::timestamptz": datetime(9999, 12, 30, tzinfo=UTC),
        "'0001-01-01 00:00:00+01'::timestamptz": datetime(1, 1, 2, tzinfo=UTC),
        "'1850-06-01 12:00:00Z'::timestamptz": datetime(1850, 6, 1, 12, tzinfo=UTC),
        "'infinity'::timestamp": None,
        "'12000-01-01'::timestamp": datetime.max,
        "'0044-03-15 BC'::date": date.min,
        "'12000-01-01'::date": date.max,
        "null::date": None,
        "'NaN'::numeric(10, 0)": None,
        "12345678901234567890123::numeric(30, 0)": 12345678901234567890123,
        "'Infinity'::numeric": float("inf"),
        "0.1::float8 + 0.2::float8": 0.1 + 0.2,
        "12.5::money": 12.5,
        "'1 year 1 month -2 days 00:00:01.5'::interval": timedelta(days=388, seconds=1.5),
        "'-2 years'::interval": timedelta(days=-720),
        "'ab'::char(5)": "ab",
        "E'a,\"b\"\\n\\r'": 'a,"b"\n\r',
        "7::small_count": 7,
        "true": True,
        "array['a', 'b']": "{a,b}",
    }
    unread = ["point(12, 5)", "'(1,5)'::numrange", "row(12, 5)::pair", "'{}'::jsonb"]
    selected = ", ".join(f"{sql} as c{number}" for number, sql in enumerate([*cells, *unread]))
    shop = shop_in("postgres")
    shop.run(f"""create domain amount as integer; create domain small_count as amount;
        create type pair as (a int, b int);
        create table notes as select id as order_id, {selected} from orders""")
    source = shop.as_role("""grant pg_read_all_data to {role}; alter role {role} set timezone = 'America/New_York';
        alter role {role} set datestyle = 'German'; alter role {role} set extra_float_digits = -3""")
    linked = shop.link(source=source, timezone="UTC", tables={"notes": TableSource(time=False)})
    row = pq.read_table(linked.dataset.tables["notes"].files[0].name).drop_columns("order_id").to_pylist()[0]
    assert dict(zip(cells, row.values(), strict=True)) == cells
    assert all(name in linked.dataset.warnings[0] for name in ("point", "numrange", "pair", "jsonb"))


@pytest.mark.servers
@pytest.mark.parametrize(
    ("written_in", "database_zone", "job_zone"),
    [
        ("America/New_York", "America/New_York", None),
        ("America/New_York", "America/New_York", "Europe/Berlin"),
        ("America/New_York", "UTC", "America/New_York"),
        ("UTC", "America/New_York", None),
        ("Asia/Kolkata", "<+0530>-05:30", None),
    ],
)
def test_dates_that_are_stored_as_midnights_count_from_the_end_of_the_day(shop_in, written_in, database_zone, job_zone):
    shop = shop_in("postgres")
    shop.run(f"""alter table orders alter placed_at type timestamptz
        using date_trunc('day', placed_at) at time zone '{written_in}'""")
    source = shop.as_role(f"grant pg_read_all_data to {{role}}; alter role {{role}} set timezone = '{database_zone}'")
    assert shop.link(source=source, timezone=job_zone).dataset.tables["orders"].clock.is_daily

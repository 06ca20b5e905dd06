"""Privileges, concurrent loads, inheritance and poolers, on a real server."""

import threading
import time

import psycopg
import pytest

from graphops.errors import InputError, RunError
from graphops.io.databases import postgres
from graphops_workflows.job import database
from servers import pgbouncer, wait_until

pytestmark = pytest.mark.servers
READS_ALL = "grant pg_read_all_data to {role}"
VISITS = "create table visits as select customer_id, placed_at as seen_at from orders"


@pytest.fixture
def shop(shop_in):
    return shop_in("postgres")


def rows_by_table(linked):
    return {name: table["rows"] for name, table in linked.schema().items()}


def test_rows_of_partitions_and_inheriting_tables_are_read_once(shop):
    shop.run("""create table old_orders (foreign key (customer_id) references customers) inherits (orders);
        with moved as (delete from only orders where id < 20 returning *) insert into old_orders select * from moved;
        create table carts (id int primary key, customer_id int references customers) partition by range (id);
        create table a_carts partition of carts for values from (0) to (30);
        create table z_carts partition of carts for values from (30) to (60);
        insert into carts select id, customer_id from orders;
        create table items (basket int references carts); insert into items select id from carts""")
    linked = shop.link()
    assert rows_by_table(linked) == {"customers": 12, "orders": 60, "carts": 60, "items": 60}
    assert linked.schema()["items"]["links"] == {"basket": "carts"}
    assert linked.dataset.warnings == ()
    assert rows_by_table(shop.link("old_orders"))["old_orders"] == 20


def test_a_materialized_view_is_read(shop):
    shop.run("create materialized view sales as select customer_id, placed_at from orders where id < 45")
    assert rows_by_table(shop.link("sales"))["sales"] == 45


def test_a_role_reads_the_columns_that_it_was_granted_and_is_told_of_the_rest(shop):
    shop.run(VISITS)
    source = shop.as_role(
        "grant select on customers to {role}; grant select (customer_id, placed_at) on orders to {role}"
    )
    assert shop.rows(source=source).column_names == ["customer_id", "placed_at"]
    assert "price (the role has no privilege" in shop.link(source=source).dataset.warnings[0]
    with pytest.raises(InputError, match="no privilege to read 'visits'"):
        shop.link("visits", source=source)


@pytest.mark.parametrize("table", ["orders", "visits"])
def test_row_security_on_a_needed_table_is_refused_and_the_advice_works(shop, table):
    shop.run(f"""{VISITS}; alter table {table} enable row level security;
        create policy own on {table} using (customer_id < 6)""")
    source = shop.as_role(READS_ALL)
    with pytest.raises(InputError, match=f"'{table}'.*row-level security") as refusal:
        shop.link(source=source)
    (advice,) = (word for word in str(refusal.value).split() if word.startswith("options="))
    url = f"{postgres.connection_strings.without_secrets(source)}?password=open&{advice}"
    assert rows_by_table(shop.link(source=url))[table] == 30


def test_an_unlinked_table_that_cannot_be_read_does_not_stop_the_job(shop, monkeypatch):
    monkeypatch.setitem(postgres._TRIAL_SETTINGS, "lock_timeout", "50ms")
    shop.run("create table audit (note text); create table pay (note text); alter table pay enable row level security")
    source = shop.as_role(READS_ALL)
    with shop.connect() as other, other.transaction():
        other.execute("lock table audit")
        assert shop.link(source=source).dataset.warnings[0].endswith("no link leads there: audit, pay")


def test_the_timeouts_of_a_role_do_not_end_a_long_copy(shop, monkeypatch):
    shop.run("create view sales as select orders.* from orders, pg_sleep(0.5)")
    source = shop.as_role(f"""{READS_ALL}; alter role {{role}} set statement_timeout = '300ms';
        alter role {{role}} set idle_in_transaction_session_timeout = '300ms'""")
    publish = database.LocalCopy.publish
    monkeypatch.setattr(database.LocalCopy, "publish", lambda *given: time.sleep(0.35) or publish(*given))
    assert rows_by_table(shop.link("sales", source=source))["sales"] == 60


@pytest.mark.parametrize(
    ("target", "reload"),
    [
        ("orders", "truncate visits; insert into visits select customer_id, placed_at from orders"),
        ("visits", "truncate visits; insert into visits select customer_id, placed_at from orders"),
        ("seen", "truncate visits; insert into visits select customer_id, placed_at from orders"),
        ("visits", "create table next as table visits; drop table visits cascade; alter table next rename to visits"),
    ],
    ids=["linked", "named", "under a view", "swapped"],
)
def test_a_table_that_is_reloaded_during_the_copy_has_all_its_rows(shop, target, reload):
    shop.run(f"{VISITS}; create view seen as table visits")

    def commit_once_the_reader_waits():
        with shop.connect() as watcher:
            wait_until(lambda: watcher.execute("select 1 from pg_locks where not granted").fetchone(), "the reader", 20)
        loader.commit()

    with psycopg.connect(shop.source) as loader:
        loader.execute(reload)
        committer = threading.Thread(target=commit_once_the_reader_waits)
        committer.start()
        rows = rows_by_table(shop.link(target))
        committer.join()
    assert rows["visits"] == rows[target] == 60


def test_a_table_that_is_reloaded_during_every_attempt_is_named(shop, monkeypatch):
    relations = postgres.Postgres.relations
    monkeypatch.setattr(postgres.Postgres, "relations", lambda self: shop.run("truncate orders") or relations(self))
    with pytest.raises(RunError, match="rewrote the table orders"):
        shop.link()


def test_all_tables_are_read_as_of_one_moment(shop, monkeypatch):
    shop.run(VISITS)
    publish = database.LocalCopy.publish
    insert = "insert into visits values (1, now()); delete from orders where id = (select max(id) from orders)"
    monkeypatch.setattr(database.LocalCopy, "publish", lambda *given: shop.run(insert) or publish(*given))
    assert rows_by_table(shop.link()) == {"customers": 12, "orders": 60, "visits": 60}


def test_nothing_is_left_on_a_pooled_connection(shop):
    shop.run("; ".join(f"create table other{number} (word text)" for number in range(7)))
    state = "select pg_backend_pid(), current_setting('row_security'), (select count(*) from pg_prepared_statements)"
    with pgbouncer(shop.source) as url, psycopg.connect(url, autocommit=True) as other:
        before = other.execute(state).fetchone()
        for _ in range(2):
            assert rows_by_table(shop.link(source=url))["orders"] == 60
        assert other.execute(state).fetchone() == before

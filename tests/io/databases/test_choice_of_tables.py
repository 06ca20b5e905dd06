"""Which tables and views are copied, and under which names."""

import pytest

from graphops import InputError
from graphops.io.settings import TableSource
from graphops_workflows.job import database

VISITS = "create table visits as select customer_id, placed_at as seen_at from orders"


def copied(shop):
    return sorted(file.name.split("-")[1] for file in shop.scratch.glob("*.parquet"))


def test_only_linked_tables_are_copied_and_the_rest_are_named(shop):
    shop.run(f"{VISITS}; create table audit as select price as duration from orders")
    linked = shop.link()
    assert copied(shop) == sorted(linked.schema()) == ["customers", "orders", "visits"]
    assert linked.dataset.warnings == ("graph.tables: not read, as no link leads there: audit",)


def test_a_large_table_is_sampled_and_then_copied_whole_if_it_is_linked(shop, monkeypatch):
    """The sample of the products has few of those that were ordered, and the brands are two undeclared links away."""
    monkeypatch.setattr(database, "SAMPLE_ROWS", 10)
    shop.run(f"""{VISITS};
        create table lines as select id as order_id, (id * 7) % 60 as product_id from orders;
        create table products as select id as product_id, id % 30 as brand_id from orders;
        create table brands as select id as brand_id, price as rating from orders where id < 30""")
    rows = {name: table["rows"] for name, table in shop.link().schema().items()}
    assert rows == {"customers": 12, "orders": 60, "visits": 60, "lines": 60, "products": 60, "brands": 30}


def test_a_job_that_lists_its_tables_reads_no_others(shop):
    shop.run(VISITS)
    tables = {
        "customers": TableSource(id="id"),
        "orders": TableSource(time="placed_at", links={"customer_id": "customers"}),
    }
    assert shop.link(tables=tables, find=False).dataset.warnings == ()
    assert copied(shop) == ["customers", "orders"]


def test_a_database_with_too_many_tables_to_search_is_read_by_its_declared_links(shop_in, monkeypatch):
    monkeypatch.setattr(database, "MOST_SAMPLED_TABLES", 1)
    shop = shop_in("sqlite")
    shop.run(f"{VISITS}; create table refunds (order_id integer references orders); insert into refunds values (1)")
    linked = shop.link()
    assert sorted(linked.schema()) == ["customers", "orders", "refunds"]
    assert "Only declared links" in linked.dataset.warnings[0]


def test_a_view_is_read_when_the_job_names_it_or_another_view_beside_it(shop):
    shop.run(f"""create view sales as select customer_id, placed_at from orders where price > 30;
        {VISITS.replace("table", "view")}""")
    linked = shop.link()
    assert sorted(linked.schema()) == ["customers", "orders"]
    assert linked.dataset.warnings[0].endswith("views that the job does not name: sales, visits")
    schema = shop.link("sales").schema()
    assert (schema["sales"]["rows"], schema["visits"]["rows"]) == (30, 60)


def test_a_broken_view_matters_only_to_a_job_that_names_it(shop_in):
    shop = shop_in("sqlite")
    shop.run("create view sales as select * from orders; create view broken as select * from gone")
    assert "sales" in shop.link("sales").schema()
    with pytest.raises(InputError, match=r"'broken'.*no such table"):
        shop.link("broken")


def test_a_view_that_fails_on_its_rows_does_not_end_the_transaction(shop_in):
    shop = shop_in("duckdb")
    shop.run(f"""create view sales as from orders; {VISITS};
        create view broken as select ('x' || id)::integer as duration from orders""")
    assert sorted(shop.link("sales").schema()) == ["customers", "orders", "sales", "visits"]


def test_a_misspelt_table_is_refused_before_anything_is_copied(shop):
    with pytest.raises(InputError, match="Did you mean 'orders'"):
        shop.link("ordres")
    assert not shop.scratch.exists()


@pytest.mark.parametrize("product", ["duckdb", pytest.param("postgres", marks=pytest.mark.servers)])
def test_a_name_means_what_it_does_in_the_database_unless_the_job_gives_a_schema(shop_in, product):
    shop = shop_in(product)
    shop.run("create schema backup; create table backup.orders as select * from orders where id < 40")
    assert shop.link().schema()["orders"]["rows"] == 60
    assert shop.link("backup.orders").schema()["backup.orders"]["rows"] == 40
    spelled_out = "main.orders" if product == "duckdb" else "public.orders"
    assert shop.link(spelled_out).schema()[spelled_out]["rows"] == 60


def test_an_unchanged_table_keeps_its_copy_and_a_changed_one_gets_another(shop):
    def fingerprints():
        return {name: table.fingerprints() for name, table in shop.link(where="price > 9").dataset.tables.items()}

    first = fingerprints()
    assert fingerprints() == first
    shop.run("update orders set price = 1 where id = 30")
    later = fingerprints()
    assert later["customers"] == first["customers"] and later["orders"] != first["orders"]

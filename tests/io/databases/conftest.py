"""A small shop in each kind of database, and a way to see what graphops reads of it."""

import itertools
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import psycopg
import pyarrow.parquet as pq
import pytest
from psycopg.conninfo import make_conninfo

from graphops.io.inputs import first_batches
from graphops.io.location import Location
from graphops.io.settings import GraphSource
from graphops.tasks.question import Question
from graphops.tasks.where import Condition
from graphops_workflows.job.tables import link_tables
from servers import postgres

PASSWORD = "s3cr@t/word"
CUSTOMERS = ", ".join(f"({number}, {20 + number})" for number in range(12))
ORDERS = ", ".join(
    f"({number}, {number % 12}, '2025-01-{1 + number % 28:02} {number % 24:02}:30:00', {number}.5)"
    for number in range(60)
)
SHOP = f"""create table customers (id integer primary key, age integer);
create table orders (
    id integer primary key, customer_id integer references customers (id), placed_at timestamp, price double precision);
insert into customers values {CUSTOMERS};
insert into orders values {ORDERS}"""
DATABASE_NUMBERS = itertools.count()


class Shop:
    """A database with 12 customers and 60 orders."""

    def __init__(self, product, source, scratch):
        self.product = product
        self.source = source
        self.scratch = scratch
        self.run(SHOP)

    def connect(self):
        if self.product == "postgres":
            return psycopg.connect(self.source, autocommit=True)
        return duckdb.connect(self.source) if self.product == "duckdb" else sqlite3.connect(self.source)

    def run(self, script):
        with closing(self.connect()) as connection:
            (connection.executescript if self.product == "sqlite" else connection.execute)(script)

    def ids_where(self, condition):
        with closing(self.connect()) as connection:
            return sorted(row[0] for row in connection.execute(f"select id from orders where {condition}").fetchall())

    def as_role(self, setup=""):
        """Return a connection string for a new role. `setup` has {role} in place of its name."""
        role = f"analyst{next(DATABASE_NUMBERS)}"
        self.run(f"create role {role} login password 'open'; {setup.format(role=role)}")
        return make_conninfo(self.source, user=role, password="open")

    def link(self, target="orders", where=None, *, source=None, for_each="customers", **graph):
        question = Question(for_each, count=target, within="7d", where=where)
        return link_tables(
            GraphSource(database=source or self.source, **graph), question, None, Location.of(self.scratch)
        )

    def rows(self, name="orders", **options):
        """Return the copy of a table."""
        return pq.read_table(self.link(**options).dataset.tables[name].files[0].found.location.path)

    def chosen_ids(self, where, **graph):
        """Return the ids of the orders that graphops counts. Batches of 25 rows start in the middle of a byte."""
        dataset = self.link(where=where, **graph).dataset
        table = dataset.tables["orders"]
        condition = Condition.on(where, "orders", table, dataset.source.text, dataset.zone)
        batches = first_batches(table.key, table.files, list({"id", *condition.columns}), (), 25)
        return sorted(np.concatenate([batch.table["id"].to_numpy()[condition.holds(batch)] for batch in batches]))


@pytest.fixture(scope="session")
def server():
    with postgres(PASSWORD) as url:
        yield url


@pytest.fixture
def new_database(server):
    name = f"shop{next(DATABASE_NUMBERS)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"create database {name}")
        connection.execute(f"alter database {name} set timezone = 'UTC'")
    return server.removesuffix("postgres") + name


@pytest.fixture
def shop_in(request, tmp_path):
    def make(product):
        source = request.getfixturevalue("new_database") if product == "postgres" else str(tmp_path / "shop.db")
        return Shop(product, source, tmp_path / "scratch")

    return make


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.servers)])
def shop(request, shop_in):
    return shop_in(request.param)

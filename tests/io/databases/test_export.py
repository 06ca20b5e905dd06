"""Writing rows to each kind of destination. What is read back comes through each database's own client."""

import csv
import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphops import InputError
from graphops.io.export import ExportRows, write_rows
from servers import postgres

SCORES = pa.table({"customer_id": range(12), "score": np.arange(12) / 4})
AWKWARD = ["a'b\"c", "", None, "); drop table orders; --", "line\nbreak, é \\N %s ?"]
TOKEN = uuid.UUID(int=2**100 + 5)
REASON = pa.struct({"name": pa.string(), "effect": pa.float32()})
EVERY_TYPE = pa.table(
    {
        "text": pa.array(["first", "x", None]),
        "small": pa.array([0, -3, None], pa.int16()),
        "large": pa.array([0, 2**63 - 1, None]),
        "unsigned": pa.array([0, 2**64 - 1, None], pa.uint64()),
        "decimal": pa.array([0, Decimal(-(10**30) - 7), None], pa.decimal128(38, 0)),
        "float": pa.array([0, 0.25, None], pa.float32()),
        "flag": pa.array([False, True, None]),
        "day": pa.array([date.min, date(1999, 12, 31), None]),
        "time": pa.array([0, datetime(2025, 3, 1, 12), None], pa.timestamp("ns")),
        "zoned": pa.array([0, datetime(2025, 3, 1, 12, tzinfo=UTC), None], pa.timestamp("us", "Asia/Tokyo")),
        "token": pa.array([bytes(16), TOKEN.bytes, None], pa.binary(16)),
        "floats": pa.array([[9, 9], [0.5, -2], None], pa.list_(pa.float32(), 2)),
        "reasons": pa.array([[], [{"name": 'a "b"', "effect": 0.5}], None], pa.list_(REASON)),
    }
).slice(1)


def export(table, destination, name=None):
    batches = [table.slice(start, 5) for start in range(0, len(table), 5)]
    return write_rows(ExportRows(table.schema, batches), str(destination), name, "predictions")


def select(shop, query):
    with closing(shop.connect()) as connection:
        return [tuple(row) for row in connection.execute(query).fetchall()]


def test_names_and_values_stay_text(shop):
    table = pa.table({'the "key"; --': range(5), "100% */ ?": AWKWARD})
    export(table, shop.source, "x\"; drop table orders; '")
    assert select(shop, 'select * from "x""; drop table orders; \'" order by 1') == list(enumerate(AWKWARD))
    assert select(shop, "select count(*) from orders") == [(60,)]


def test_every_type_in_sqlite(shop_in):
    shop = shop_in("sqlite")
    export(EVERY_TYPE, shop.source)
    numbers = -3, 2**63 - 1, str(2**64 - 1), str(-(10**30) - 7), 0.25, 1
    times = "1999-12-31", "2025-03-01 12:00:00", "2025-03-01 12:00:00"
    nested = "[0.5,-2]", '[{"name":"a \\"b\\"","effect":0.5}]'
    assert select(shop, "select * from predictions") == [("x", *numbers, *times, str(TOKEN), *nested), (None,) * 13]


def test_every_type_in_duckdb(shop_in):
    shop = shop_in("duckdb")
    export(EVERY_TYPE, shop.source)
    with shop.connect() as connection:
        assert pa.table(connection.table("predictions")).to_pylist() == EVERY_TYPE.to_pylist()


@pytest.mark.servers
def test_every_type_in_postgres(shop_in):
    shop = shop_in("postgres")
    export(EVERY_TYPE, shop.source)
    expected = EVERY_TYPE.to_pylist()
    expected[0]["token"] = TOKEN
    assert select(shop, "select * from predictions") == [tuple(row.values()) for row in expected]


@pytest.mark.servers
@given(st.lists(st.tuples(st.integers(1 - 10**38, 10**38 - 1), st.datetimes(), st.floats(allow_nan=False)), min_size=1))
def test_the_binary_format_of_postgres_loses_nothing(server, rows):
    whole, times, floats = zip(*rows, strict=True)
    export(pa.table({"a": pa.array(map(Decimal, whole), pa.decimal128(38, 0)), "b": times, "c": floats}), server)
    with psycopg.connect(server) as connection:
        assert connection.execute("select * from predictions").fetchall() == rows


@pytest.mark.servers
def test_embeddings_are_vectors_where_postgres_has_pgvector():
    def vectors(ids, rows):
        return pa.table({"id": ids, "embedding": pa.array(rows, pa.list_(pa.float32(), 2))})

    with (
        postgres("secret", os.environ.get("PGVECTOR_PROGRAMS")) as url,
        psycopg.connect(url, autocommit=True) as client,
    ):
        if not client.execute("select 1 from pg_available_extensions where name = 'vector'").fetchall():
            pytest.skip("this PostgreSQL has no pgvector. Set PGVECTOR_PROGRAMS to the bin folder of one that has")
        table = vectors([1, 2], [[3, 4], [0.5, -1]])
        export(table, url)
        client.execute("create schema extensions; create extension vector schema extensions")
        export(table, url)
        query = "select embedding::text, extensions.vector_dims(embedding) from predictions order by id"
        assert client.execute(query).fetchall() == [("[3,4]", 2), ("[0.5,-1]", 2)]
        changes = vectors([2, 3], [[7, 7], [0, 1]])
        write_rows(ExportRows(changes.schema, [changes], upsert_on=["id"]), url, None, "predictions")
        assert client.execute(query).fetchall() == [("[3,4]", 2), ("[7,7]", 2), ("[0,1]", 2)]


def test_an_export_replaces_its_own_table_and_keeps_what_depends_on_it(shop):
    export(SCORES, shop.source)
    shop.run(
        "create index by_score on predictions (score); create view best as select * from predictions where score > 1"
    )
    export(SCORES.slice(0, 7), shop.source)
    assert select(shop, "select customer_id from best order by 1") == [(5,), (6,)]
    shop.run("drop index by_score; drop view best")
    export(SCORES.slice(0, 1).append_column("rank", pa.array([1])), shop.source)
    assert select(shop, "select * from predictions") == [(0, 0, 1)]


def test_a_table_that_graphops_did_not_make_is_never_replaced(shop):
    export(SCORES, shop.source)
    shop.run("""create view seen as select * from predictions; create table kept as select * from predictions;
        alter table predictions add column called_on text""")
    for name in ("orders", "seen", "kept", *(["ORDERS"] if shop.product != "postgres" else [])):
        with pytest.raises(InputError, match="graphops did not make it"):
            export(SCORES.slice(0, 1), shop.source, name)
    with pytest.raises(InputError, match="have been changed"):
        export(SCORES.slice(0, 1), shop.source)
    counts = [select(shop, f"select count(*) from {name}") for name in ("orders", "kept", "predictions")]
    assert counts == [[(60,)], [(12,)], [(12,)]]


@pytest.mark.parametrize("product", ["duckdb", pytest.param("postgres", marks=pytest.mark.servers)])
def test_a_table_may_be_in_another_schema(shop_in, product):
    shop = shop_in(product)
    shop.run("create schema ml")
    for _ in range(2):
        export(SCORES, shop.source, "ml.orders")
    assert select(shop, "select (select count(*) from ml.orders), count(*) from orders") == [(12, 60)]


def test_an_exported_table_is_no_input_of_the_next_question(shop):
    export(SCORES, shop.source)
    linked = shop.link()
    assert sorted(linked.schema()) == ["customers", "orders"] and not linked.dataset.warnings


@pytest.mark.servers
def test_a_transaction_that_began_before_an_export_never_finds_the_table_empty(shop_in):
    shop = shop_in("postgres")
    export(SCORES, shop.source)
    with shop.connect() as reader:
        reader.execute("begin isolation level repeatable read; select 1")
        export(SCORES, shop.source)
        assert reader.execute("select count(*) from predictions").fetchone() == (12,)


KILLED_EXPORT = """import os, signal, sys
import numpy as np, pyarrow as pa
from graphops.io.export import ExportRows, write_rows

table = pa.table({sys.argv[2]: np.arange(300_000), "score": np.zeros(300_000)})
def batches():
    yield table
    os.kill(os.getpid(), signal.SIGKILL)
write_rows(ExportRows(table.schema, batches()), sys.argv[1], None, "predictions")
"""


def kill_an_export(destination, key="customer_id"):
    assert subprocess.run([sys.executable, "-c", KILLED_EXPORT, destination, key]).returncode == -signal.SIGKILL


@pytest.mark.parametrize("key", ["customer_id", "another_column"])
def test_a_killed_export_leaves_the_old_table_whole(shop, key):
    export(SCORES, shop.source)
    kill_an_export(shop.source, key)
    assert select(shop, "select count(*), sum(customer_id) from predictions") == [(12, 66)]


def test_a_killed_export_leaves_the_old_file_whole(tmp_path):
    export(SCORES, tmp_path / "scores.parquet")
    kill_an_export(tmp_path / "scores.parquet")
    assert pq.read_table(tmp_path / "scores.parquet") == SCORES


def test_no_cell_of_a_csv_file_is_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", " +A1", "\t=A1", "-5", "a=b", *AWKWARD]
    export(pa.table({"=name": texts, "effect": [-0.5] * len(texts)}), tmp_path / "scores.csv")
    with open(tmp_path / "scores.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "effect"]
    assert rows == [["'" * (row < 5) + (text or ""), "-0.5"] for row, text in enumerate(texts)]


def test_lists_in_a_csv_file_are_json(tmp_path):
    export(EVERY_TYPE, tmp_path / "scores.csv")
    with open(tmp_path / "scores.csv", newline="") as file:
        first, second = csv.DictReader(file)
    assert json.loads(first["floats"]) == [0.5, -2]
    assert json.loads(first["reasons"]) == [{"name": 'a "b"', "effect": 0.5}]
    assert first["token"] == str(TOKEN) and not any(second.values())


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("scores.xlsx", None, "ends in .csv"),
        ("scores.csv", "scores", "--table is for a database"),
        ("notes.db", None, "not a database"),
    ],
)
def test_an_unsuitable_destination_is_refused_and_left_alone(tmp_path, name, table, message):
    (tmp_path / name).write_text("my own notes" * 20)
    with pytest.raises(InputError, match=message):
        export(SCORES, tmp_path / name, table)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["my own notes" * 20]


def test_an_upsert_replaces_the_rows_of_its_keys_and_keeps_the_others(shop):
    def upsert(rows):
        write_rows(ExportRows(rows.schema, [rows], ("id", "space")), str(shop.source), "vectors", "changes")

    upsert(pa.table({"id": [1, 1, 2], "space": ["user", "item", "user"], "value": [10, 11, 12]}))
    upsert(pa.table({"id": [1, 3], "space": ["user", "user"], "value": [20, 21]}))
    expected = [(1, "item", 11), (1, "user", 20), (2, "user", 12), (3, "user", 21)]
    assert select(shop, "select * from vectors order by 1, 2") == expected
    with pytest.raises(InputError, match="other types"):
        upsert(pa.table({"id": ["a"], "space": ["user"], "value": [0]}))
    assert select(shop, "select count(*) from vectors") == [(4,)]

"""A whole job gives the same answer from each kind of source."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pyarrow.parquet as pq
import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from graphops_workflows import ask
from graphops_workflows.cli import main
from support import read_results, steady_shop, write_tables

# No name gives the link away, and one would end a statement if it were pasted in.
ORDERS = 'order"; drop table people; --'
SCHEMA = """create table people (nr integer primary key, age integer);
create table "order""; drop table people; --" (
    who integer references people (nr), placed_at timestamp, price double precision, channel text)"""
QUESTION = {"for_each": "people", "sum": f"{ORDERS}.price", "within": "30d", "predict": {"model": "linear"}}
SHOP = steady_shop(120)
TABLES = {
    "people": SHOP["customers"].rename(columns={"customer_id": "nr"}),
    ORDERS: SHOP["orders"].rename(columns={"customer_id": "who"}),
}


def fill(connection, mark="?"):
    for statement in SCHEMA.split(";\n"):
        connection.execute(statement)
    for name, frame in TABLES.items():
        rows = frame.astype(dict.fromkeys({"placed_at"} & set(frame), str)).to_numpy(object).tolist()
        quoted = name.replace('"', '""')
        connection.cursor().executemany(f'insert into "{quoted}" values ({", ".join([mark] * frame.shape[1])})', rows)
    connection.commit()


def from_frames(**keys):
    graph = {"tables": {"people": {"id": "nr"}, ORDERS: {"links": {"who": "people"}}}}
    return ask(TABLES, **QUESTION, **keys, graph=graph).predictions


@pytest.fixture(scope="module")
def expected():
    return from_frames()


def assert_same(found, expected):
    found, expected = (each.sort_by("id").to_pandas() for each in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_a_database_file_gives_the_same_answer_and_is_left_as_it_was(tmp_path, expected, connect):
    with closing(connect(str(tmp_path / "shop.db"))) as connection:
        fill(connection)
    before = (tmp_path / "shop.db").read_bytes()
    answer = ask(tmp_path / "shop.db", **QUESTION)
    assert_same(answer.predictions, expected)
    assert "as the database declares" in str(answer.metrics["schema"][ORDERS]["why"])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_relbench_folder_gives_the_same_answer(tmp_path, expected):
    write_tables(tmp_path / "db", {"people": TABLES["people"], "orders": TABLES[ORDERS]})
    manifest = "tables: {people: {pkey: nr}, orders: {time_col: placed_at, fkeys: {who: people}}}"
    (tmp_path / "manifest.yaml").write_text(manifest)
    found = ask(tmp_path, **QUESTION | {"sum": "orders.price"}).predictions
    np.testing.assert_allclose(*(each.sort_by("id")["prediction"] for each in (found, expected)), rtol=1e-3)


@pytest.mark.servers
def test_postgres_gives_the_same_answer_and_its_password_reaches_nothing(new_database, tmp_path, capsys, monkeypatch):
    where = "channel <> 'https://example.com/?from=mail'"  # It looks like a secret, and must be kept.
    expected = from_frames(where=where)
    words = ["--for-each=people", f"--sum={ORDERS}.price", "--within=30d", "--set=predict.model=linear", "-v"]
    words += [f"--where={where}"]
    with psycopg.connect(new_database) as connection:
        fill(connection, "%s")
    keywords = make_conninfo(new_database, sslpassword="s3cr-too", application_name="night@shop")
    assert main(["ask", keywords, *words, "--out", str(tmp_path / "first"), "--set=keep=all"]) == 0
    assert_same(pq.read_table(tmp_path / "first/predictions"), expected)
    assert main(["ask", new_database.replace("word", "wordy"), *words, "--out", str(tmp_path / "wrong")]) == 2

    recipe = yaml.safe_load((tmp_path / "first/recipe.yaml").read_text())
    assert recipe["question"]["where"].endswith("?from=mail'")
    assert recipe["graph"]["database"].endswith("?application_name=night%40shop")
    assert main(["apply", str(tmp_path / "first"), "--out", str(tmp_path / "next")]) == 2
    monkeypatch.setenv("PGPASSWORD", conninfo_to_dict(new_database)["password"])
    assert main(["apply", str(tmp_path / "first"), "--out", str(tmp_path / "next")]) == 0

    said = "".join(capsys.readouterr())
    assert "authentication failed" in said and "variable PGPASSWORD" in said and "s3cr" not in said
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cr" in path.read_bytes()]


@pytest.mark.servers
def test_a_job_file_with_a_keyword_string_and_a_view(new_database, tmp_path):
    with psycopg.connect(new_database) as connection:
        fill(connection, "%s")
        connection.execute("create view profiles as select nr as person_id, age % 3 as tier from people")
    question = dict(QUESTION)
    job = {"graph": {"tables": make_conninfo(new_database)}, "predict": question.pop("predict"), "question": question}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    assert main(["run", str(tmp_path / "job.yaml"), "--set=graph.tables.profiles={}", f"--out={tmp_path / 'out'}"]) == 0
    assert read_results(tmp_path / "out")["schema"]["profiles"]["links"] == {"person_id": "people"}

"""No form of a password is shown or stored, and what is stored still names the same database."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from graphops import InputError
from graphops.io.databases.connection_strings import is_connection_string, parse, without_secrets
from graphops_workflows.cli import main

TEXT = st.text("ab1 @:/?&=%#'\\;é", min_size=1, max_size=6)


@settings(max_examples=150)
@given(user=TEXT, password=TEXT, dbname=TEXT, host=st.sampled_from(["db.example", "/run/socket", "::1"]), name=TEXT)
def test_the_stored_url_has_every_parameter_but_the_secrets(user, password, dbname, host, name):
    public = {"user": user, "host": host, "port": "5433", "dbname": dbname, "application_name": name}
    source = make_conninfo(**public, password=password, sslpassword=password)
    stored = without_secrets(source)
    assert conninfo_to_dict(stored) == parse(stored) == public
    assert without_secrets(stored) == stored
    with_password = stored.replace("@", f":{quote(password, safe='')}@", 1)
    assert parse(with_password) == public | {"password": password}


@settings(max_examples=300)
@given(middle=st.text("a1 @:/?&=%#", max_size=3), in_query=st.booleans())
def test_no_part_of_an_unescaped_password_is_kept_or_taken_for_an_address(middle, in_query):
    password = f"HEAD{middle}TAIL"
    source = f"postgresql://db:5432?user=me&password={password}" if in_query else f"postgresql://me:{password}@db/shop"
    try:
        shown = without_secrets(source)
    except InputError as error:
        shown = str(error)
    assert "HEAD" not in shown and "TAIL" not in shown


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://me@corp:pa@ss@db/shop",
        "postgresql+psycopg://me%40corp:pa%40ss@db/shop",
        "jdbc:postgresql://db/shop?user=me@corp&password=pa@ss",
        "postgres://db?dbname=shop&user=me@corp&password=pa@ss",
        "host = db dbname=shop user=me@corp password='pa@ss'",
    ],
)
def test_the_forms_that_other_clients_write(source):
    assert parse(source) == {"user": "me@corp", "password": "pa@ss", "host": "db", "dbname": "shop"}


def test_a_path_is_not_a_connection_string(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user=3").mkdir()
    assert not any(map(is_connection_string, ["user=3", "day=2025-01-01/shop", "s3://bucket/host=a", "shop.db"]))


@pytest.mark.parametrize(
    "source",
    [
        "host={missing} user=me password=hunter2",
        "host={missing} user=me password=my hunter2",
        "host={missing} user=me password='hunter2",
        "Host={missing};Username=me;Password=hunter2",
        "Driver=PostgreSQL;Server={missing};Pwd=hunter2;",
        "postgresql://me@corp:hunter2@/shop?host={missing}",
        "postgresql://me:hunter2%zz@/shop?host={missing}",
        "postgresql://me:hunter2/x@/shop?host={missing}",
        "postgresql:///shop?host={missing}&sslpassword=hunter2",
        "mysql://me:hunter2/x@localhost/shop",
        "jdbc:oracle:thin:me/hunter2@localhost",
    ],
)
def test_a_failure_shows_and_records_no_password(source, tmp_path, capsys):
    question = ["--for-each=customers", "--count=orders", "--within=30d", f"--out={tmp_path}"]
    assert main(["ask", source.format(missing=tmp_path / "missing"), *question]) == 2
    assert "hunter2" not in "".join(capsys.readouterr())
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]

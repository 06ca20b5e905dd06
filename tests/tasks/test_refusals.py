"""A bad question gets its place and its cause, and the question that its message advises can be asked."""

import sqlite3
from contextlib import closing

import pytest
from wholesale import LINES, assert_as_in_sql, described, wholesaler

from graphops import InputError
from graphops_workflows.cli import main
from support import write_tables

TABLES = wholesaler(orders=300)

# Each case has a question, what its message says, and the changes that it advises. None stands for no such advice.
CASES = [
    ({"sum": "orders.amount * * 2"}, "question.sum is not a valid SQL expression, at character 19", None),
    ({"sum": "orders.amount qty"}, "an operator is missing before 'qty'", None),
    ({"sum": "orders.amount; drop table orders"}, "question.sum must be one expression", None),
    ({"sum": "orders.amont * 2"}, "no column 'amont'. Did you mean 'amount'", None),
    ({"sum": "ordrs.amount * 2"}, "no table 'ordrs'. Did you mean 'orders'", None),
    ({"sum": "sum(orders.amount)"}, "question.sum cannot call sum", None),
    ({"max": "orders.amount * random()"}, "question.max cannot call random", None),
    ({"sum": "orders.amount + (select 1)"}, "takes no subquery", None),
    ({"count": "orders", "only": "joined_at < now()"}, "question.only cannot call now", None),
    ({"count": "orders", "only": "joined_at < current_date"}, "question.only cannot read current_date", None),
    ({"count": "orders", "only": "country = 'XX'"}, "no entity that has appeared by the cutoff meets", None),
    ({"count": "lines", "where": "products.price"}, "question.where must be true or false", None),
    ({"count": "orders", "when": "channel"}, "question.when must name a column of times", None),
    ({"count": "orders", "k": 3}, "`k` is for a question with `list`", None),
    ({"sum": "amount"}, "as in TABLE.amount", {"sum": "orders.amount"}),
    ({"sum": "products.price"}, "Ask about lines", {"sum": "lines.price"}),
    ({"sum": "orders.channel"}, "Ask for `next: orders.channel`", {"sum": None, "distinct": "orders.channel"}),
    (
        {"mean": "orders.paid_at - orders.placed_at"},
        "write date_diff",
        {"mean": "date_diff('day', orders.placed_at, orders.paid_at)"},
    ),
    ({"sum": "1 / lines.quantity"}, "write nullif", {"sum": "1 / nullif(lines.quantity, 0)"}),
    ({"any": "orders", "above": 3}, "nearest question is `count: orders`", {"any": None, "count": "orders"}),
    ({"count": "orders", "known": "paid_at"}, "use `when`", {"known": None, "when": "paid_at"}),
    ({"count": "orders", "only": "amount > 3"}, "use question.where", {"only": None, "where": "amount > 3"}),
    ({"count": "orders", "where": "lines.quantity > 1"}, "make that table the", {"count": "lines"}),
    ({"for_each": "orders", "count": "orders"}, "such as orders.customer_id", {"for_each": "orders.customer_id"}),
    ({"for_each": "lines", "count": "orders"}, "for each of orders about its lines", None),
    ({"for_each": "orders.channel", "count": "orders", "age": 0}, "Give an age such as 1d", None),
    ({"count": "orders", "after": "1y"}, "Shorten question.within or question.after", {"after": "1mo"}),
    ({"count": "orders", "after": 3}, "needs a unit, such as 3d", {"after": "3d"}),
]


@pytest.mark.parametrize(("question", "message", "advised"), CASES, ids=[message for _, message, _ in CASES])
def test_the_message_names_the_cause_and_its_advice_works(question, message, advised, monkeypatch):
    with pytest.raises(InputError) as refused:
        described(monkeypatch, TABLES, **question)
    assert message in str(refused.value)
    if advised:
        assert described(monkeypatch, TABLES, **question | advised).label.nunique() > 1


def test_a_bad_expression_gets_exit_code_2(tmp_path, capsys):
    source = str(write_tables(tmp_path / "db", TABLES))
    question = ["--for-each", "customers", "--next", "orders.amount +", "--within", "30d"]
    assert main(["ask", source, *question, "--out", str(tmp_path / "out")]) == 2
    assert "question.next is not a valid SQL expression" in capsys.readouterr().err


def test_two_links_to_one_table_must_be_told_apart(monkeypatch):
    tables = wholesaler(orders=600)
    tables["lines"]["other_product_id"] = tables["lines"].order_id % 12
    with pytest.raises(InputError, match=r"Write product_id\.aisle or other_product_id\.aisle"):
        described(monkeypatch, tables, count="lines", where="products.aisle = 'toys'")
    found = described(monkeypatch, tables, count="lines", where="product_id.aisle = 'toys'")
    assert_as_in_sql(tables, found, rows=f"{LINES} where aisle = 'toys'")


@pytest.mark.parametrize("saved_as", ["csv", "sqlite"])
def test_names_stay_text_in_files_and_databases(saved_as, tmp_path, monkeypatch):
    tables = wholesaler(orders=600)
    odd = tables | {"products": tables["products"].rename(columns={"price": 'unit "price"; --'})}
    source = tmp_path / "db"
    if saved_as == "csv":
        source.mkdir()
        for name, frame in odd.items():
            frame.to_csv(source / f"{name}.csv", index=False)
    else:
        with closing(sqlite3.connect(source := tmp_path / "shop.db")) as connection:
            for name, frame in odd.items():
                frame.to_sql(name, connection, index=False)
    question = {"sum": 'lines.quantity * "unit ""price""; --" -- a comment', "where": "orders.channel = 'web'"}
    found = described(monkeypatch, str(source), **question)
    sql = {"rows": f"{LINES} where channel = 'web'", "label": "coalesce(sum(quantity * price), 0)"}
    assert_as_in_sql(tables, found, **sql)

"""Whole jobs on workbooks, and on folders that hold more than tables."""

import pandas as pd

from graphops_workflows import ask
from support import steady_shop, write_tables

SHOP = steady_shop(60, days=150)
QUESTION = {"for_each": "customers", "sum": "orders.price", "within": "30d", "predict": {"model": "linear"}}


def test_a_workbook_with_a_row_of_totals_gives_the_answer_of_its_frames(tmp_path):
    totals = pd.DataFrame({"customer_id": ["Total"], "age": [SHOP["customers"].age.sum()]})
    with pd.ExcelWriter(tmp_path / "shop.xlsx") as book:
        pd.concat([SHOP["customers"], totals]).to_excel(book, sheet_name="customers", index=False)
        SHOP["orders"].to_excel(book, sheet_name="orders", index=False)
    answer = ask(tmp_path / "shop.xlsx", **QUESTION)
    assert answer.predictions.sort_by("id") == ask(SHOP, **QUESTION).predictions.sort_by("id")
    assert [table["rows"] for table in answer.metrics["schema"].values()] == list(map(len, SHOP.values()))
    assert any("'Total'" in each for each in answer.metrics["graph"]["warnings"])


def test_documents_are_named_in_a_note_and_tables_are_read_whatever_their_names(tmp_path):
    folder = write_tables(tmp_path / "shop", SHOP | {"license": SHOP["orders"], "crm:calls": SHOP["orders"]})
    (folder / "README.md").write_text("The shop")
    (folder / "schema.json").write_text("{}")
    metrics = ask(folder, **QUESTION).metrics
    assert set(metrics["schema"]) == {"customers", "orders", "license", "crm:calls"}
    assert not [each for each in metrics["graph"]["warnings"] if "not read" in each]
    assert "graph.tables: not read, as they hold no table: README.md, schema" in metrics["notes"]


def test_a_file_for_each_month_gives_the_answer_of_the_whole_table(tmp_path):
    orders = SHOP["orders"].sort_values("placed_at", ignore_index=True)
    months = {f"orders_{month}": rows for month, rows in orders.groupby(orders.placed_at.dt.to_period("M"))}
    answer = ask(write_tables(tmp_path / "shop", {"customers": SHOP["customers"]} | months), **QUESTION)
    assert answer.predictions.sort_by("id") == ask(SHOP | {"orders": orders}, **QUESTION).predictions.sort_by("id")

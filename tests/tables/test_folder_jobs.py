"""Whole jobs on workbooks, on folders that hold more than tables, and on columns with awkward names."""

import pandas as pd
import pytest

from graphops import InputError
from graphops.io.location import Location
from graphops_workflows import ask
from graphops_workflows.job.preflight import prepare
from graphops_workflows.jobfile import load_job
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


def shop_with_receipts(folder):
    tables = steady_shop(100)
    tables["orders"].insert(0, "Receipt #", range(len(tables["orders"])))
    return {
        "graph": {"tables": str(write_tables(folder, tables))},
        "question": {"for_each": "customers", "none": "orders", "within": "30d"},
    }


@pytest.mark.parametrize("overrides", [[], ["graph.tables.orders.id=Receipt #"]], ids=["found", "stated"])
def test_a_column_that_ends_in_a_hash_sign_is_a_key(tmp_path, overrides):
    job = load_job(shop_with_receipts(tmp_path), overrides=overrides)
    assert prepare(job, Location.of(tmp_path / "scratch")).linked.dataset.tables["orders"].id == ("Receipt #",)


@pytest.mark.parametrize(
    "setting", [{"id": "prize"}, {"time": "prize"}, {"links": {"prize": "customers"}}, {"kinds": {"prize": "number"}}]
)
def test_a_mistyped_column_is_named_with_the_nearest_one(tmp_path, setting):
    job = load_job(shop_with_receipts(tmp_path), overrides={"graph.tables.orders": setting})
    with pytest.raises(InputError, match=r"orders has no column 'prize'\. Did you mean 'price'"):
        prepare(job, Location.of(tmp_path / "scratch"))

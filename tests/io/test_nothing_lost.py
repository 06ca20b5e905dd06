"""Every file, table, column and row of a folder is read, or is named with the reason why it is not."""

import datetime
import json
from collections import Counter

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from graphops import InputError
from graphops.io import tables as table_reader
from graphops.io.databases import folder
from graphops.io.location import Location
from graphops.io.settings import GraphSource, TableSource, TextFormat
from graphops.io.tables import Span, read_span
from graphops.tables.inspection import inspect_tables, table_files

ORDERS = pd.DataFrame(
    {"order_id": range(1, 21), "shop": ["a", "b"] * 10, "amount": [1.25 * each for each in range(20)]}
)
CSV = ORDERS.to_csv(index=False)
PROSE = "The shop's data\n\nThese files were exported on a Monday, by hand.\nAsk us about them.\n"


def read(path, columns=None, notes=None, **text):
    """Return a table's rows as the scans see them."""
    files = table_files("orders", str(path), GraphSource(text=TextFormat(**text)), [], [] if notes is None else notes)
    names = columns or list(files[0].types)
    batches = [batch.table for file in files for batch in read_span(Span(file), names, (), 1 << 16, Counter())]
    return pa.concat_tables(batches).to_pydict()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(content)
    return root


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def rows_of(frame):
    return [list(frame), *frame.to_numpy(object).tolist()]


def test_content_and_not_the_name_decides_what_is_a_table(tmp_path):
    tables = ["license.csv", "manifest.tsv", "README.txt", "_raw.csv", "crm:calls.csv", "changelog/2026.csv"]
    documents = {"LICENSE": PROSE, "notes.txt": PROSE, "schema.json": '{"a": 1}', "help.md": PROSE, ".x.csv": CSV}
    data = {"events.json": json_lines([{"a": 1}, {"a": 2}]), "array.json": '[{"a": 1}]', "old.feather": "x"}
    found = folder.read(Location.of(write_files(tmp_path, dict.fromkeys(tables, CSV) | documents | data)))
    read_names = {name for name, table in found.items() if not table.is_other_format}
    assert read_names == {"license", "manifest", "README", "_raw", "crm:calls", "changelog", "events"}
    assert folder.describe_unread(found, holding_data=True)[0].endswith(": array, old")
    notes = " ".join(folder.describe_unread(found, holding_data=False))
    assert all(name in notes for name in ("LICENSE", "notes", "schema", "help.md", ".x"))


def test_content_decides_which_files_are_parts_of_a_table(tmp_path):
    parts = {"01.jsonl": [{"a": 1, "b": 1}] * 2, "02.json": [{"a": 2, "b": 1}], "license-3.json": [{"a": 3}] * 2}
    others = {"manifest.json": '{"version": 1}', "README": PROSE, "_draft.jsonl": '{"a": 9}'}
    write_files(tmp_path, {name: json_lines(rows) for name, rows in parts.items()} | others)
    notes = []
    assert read(tmp_path, notes=notes) == {"a": ["1", "1", "2", "3", "3"], "b": ["1", "1", "1", None, None]}
    assert all(name in " ".join(notes) for name in others)


def test_parts_that_are_all_named_like_documents(tmp_path):
    write_files(tmp_path, {"license_1.csv": CSV, "license_2.csv": CSV, "README.md": PROSE})
    assert len(read(tmp_path)["order_id"]) == 40


def test_a_json_key_that_first_appears_late(tmp_path):
    write_files(tmp_path, {"orders.jsonl": json_lines([{"a": 1}] * 3000 + [{"a": 2, "coupon": "X"}])})
    assert read(tmp_path)["coupon"] == [None] * 3000 + ["X"]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_column_that_later_files_add(tmp_path, form):
    getattr(ORDERS, f"to_{form}")(tmp_path / f"1.{form}", index=False)
    getattr(ORDERS.assign(coupon="X"), f"to_{form}")(tmp_path / f"2.{form}", index=False)
    assert read(tmp_path, ["coupon"]) == {"coupon": [None] * 20 + ["X"] * 20}


def test_a_column_without_a_name_is_left_out_only_if_it_holds_no_data(tmp_path):
    orders = ORDERS.assign(empty=None).set_axis(["order_id", "", "amount", ""], axis=1)
    orders.to_csv(tmp_path / "orders.csv")
    dataset, _ = inspect_tables(GraphSource(tables={"orders": TableSource(str(tmp_path), id="order_id")}))
    assert [each.name for each in dataset.tables["orders"].features.columns] == ["Unnamed: 2", "amount"]
    assert sum("is left out" in note for note in dataset.notes) == 2


def test_every_choice_of_columns_gives_the_same_rows(tmp_path):
    write_files(tmp_path, {"t.csv": "id,note\n1,\n\n2,note\n,\nid,note\n3,x\n"})
    assert read(tmp_path, ["note"]) == {"note": [None, "note", "x"]}
    assert table_files("t", str(tmp_path), GraphSource(), [], [])[0].rows == 3


@pytest.mark.parametrize(
    "footer",
    ["Total,,237.5", "\nGrand total,,237.50\n,,", ",,237.5", ",Summe,237.5", "Total,,9", "Sum,,237.5\nMean,,11.9"],
)
@pytest.mark.parametrize("sample_bytes", [1 << 20, 100], ids=["small", "large"])
def test_a_row_of_totals_is_no_row(tmp_path, monkeypatch, footer, sample_bytes):
    monkeypatch.setattr(table_reader, "_SAMPLE_BYTES", sample_bytes)
    write_files(tmp_path, {"orders.csv": f"{CSV}{footer}\n"})
    assert read(tmp_path, ["order_id"]) == {"order_id": [str(each) for each in ORDERS.order_id]}


@pytest.mark.parametrize("last", ["Total,5", ",5"])
def test_a_last_row_that_sums_nothing_up_is_kept(tmp_path, last):
    write_files(tmp_path, {"firms.csv": f"name,stations\nAral,7\nEsso,3\nShell,4\n{last}\n"})
    assert read(tmp_path)["stations"] == ["7", "3", "4", "5"]


@pytest.mark.parametrize(
    "header", ["Order,Order,Money\nid,shop,amount", "Order,,Money\nnumber,shop,amount", "order_id,shop,amount\n,,EUR"]
)
def test_a_header_of_two_rows_is_refused_with_its_cause(tmp_path, header):
    write_files(tmp_path, {"orders.csv": header + CSV[CSV.index("\n") :]})
    with pytest.raises(InputError, match="a header of two rows"):
        read(tmp_path)


def test_a_sheet_gives_the_cells_of_its_csv(tmp_path):
    noon = datetime.datetime(2026, 3, 1, 12, 30)
    rows = [
        ["Orders in March"],
        [],
        ["id", "at", "amount", "note"],
        [1, noon, 2.5, 'a, "b"'],
        [2, noon.date(), 1234, "007"],
    ]
    write_workbook(tmp_path / "orders.xlsx", Cover=[["Our orders"]], Data=[[None, *row] for row in rows])
    assert read(tmp_path / "orders.xlsx") == {
        "id": ["1", "2"],
        "at": ["2026-03-01 12:30:00", "2026-03-01"],
        "amount": ["2.5", "1234"],
        "note": ['a, "b"', "007"],
    }


def test_a_cell_that_is_merged_downwards_belongs_to_each_row(tmp_path):
    book = write_workbook(tmp_path / "t.xlsx", Data=[["shop", "n"], ["a", 1], [None, 2], ["b", 3]])
    book["Data"].merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx")["shop"] == ["a", "a", "b"]


def test_each_sheet_is_a_table_and_one_that_cannot_be_read_is_named(tmp_path):
    pivot = [["Order", "Order", "Money"], ["number", "shop", "amount"], *rows_of(ORDERS)[1:]]
    write_workbook(tmp_path / "shop.xlsx", orders=rows_of(ORDERS), returns=rows_of(ORDERS[:3]), pivot=pivot)
    write_workbook(tmp_path / "calls.xlsx", Sheet1=rows_of(ORDERS[:5]))
    (tmp_path / "broken.xlsx").write_text("x")
    found = folder.read(Location.of(tmp_path))
    sizes = {name: len(read(table.path)["shop"]) for name, table in found.items() if not table.is_other_format}
    assert sizes == {"orders": 20, "returns": 3, "calls": 5}
    broken, two_rows = folder.describe_unread(found, holding_data=True)
    assert "damaged" in broken and "a header of two rows" in two_rows
    with pytest.raises(InputError, match=r"several sheets.*shop\.xlsx#orders"):
        read(tmp_path / "shop.xlsx")


def test_points_between_semicolons_are_not_guessed(tmp_path):
    write_files(tmp_path, {"t.csv": "id;limit\n1;7.597\n2;850\n"})
    with pytest.raises(InputError, match=r"'7\.597'.*graph\.text\.decimal"):
        read(tmp_path)
    assert read(tmp_path, decimal=",")["limit"] == ["7597", "850"]
    assert read(tmp_path, decimal=".")["limit"] == ["7.597", "850"]
    write_files(tmp_path, {"t.csv": "id;limit\n1;7.597\n2;8.5\n"})
    assert read(tmp_path)["limit"] == ["7.597", "8.5"]


@pytest.mark.parametrize("comment", ["", "\n", "# exported today\n", "// exported today\n"])
def test_json_lines_with_a_comment_and_with_ids_that_pandas_made_floats(tmp_path, comment):
    write_files(tmp_path, {"t.jsonl": comment + json_lines([{"id": 31.0, "x": 0.5}, {"id": None, "x": 2.0}])})
    assert read(tmp_path) == {"id": ["31", None], "x": ["0.5", "2"]}

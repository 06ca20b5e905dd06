"""What only a pass over all rows can show: stray cells, and the number of rows."""

import numpy as np
import pytest

from graphops import InputError
from graphops_workflows import ask
from support import steady_shop

SHOP = steady_shop(80)
QUESTION = {"for_each": "customers", "sum": "orders.price", "within": "30d", "predict": {"model": "linear"}}


def test_a_stray_word_in_a_text_column_of_numbers_is_read_as_missing():
    floors = [str(each) for each in range(80)]
    phones = [f"+1415555{each:04}" for each in range(79)] + ["+1415 555 0100"]
    customers = SHOP["customers"].assign(floor=[*floors[:-1], "12a"], contact=phones)
    answer = ask(SHOP | {"customers": customers}, **QUESTION)
    (warning,) = [each for each in answer.metrics["graph"]["warnings"] if "not numbers" in each]
    assert "1 of the 80 cells of 'floor' are not numbers, such as '12a'" in warning


def test_many_stray_words_stop_the_run_and_the_advice_works():
    tables = SHOP | {"customers": SHOP["customers"].assign(floor=np.r_[np.arange(70).astype(str), ["top"] * 10])}
    with pytest.raises(InputError, match=r"10 of the 80 .* graph\.tables\.customers\.kinds\.floor to category"):
        ask(tables, **QUESTION)
    answer = ask(tables, **QUESTION, graph={"tables": {"customers": {"kinds": {"floor": "ignore"}}}})
    assert "floor" not in answer.metrics["tables"]["customers"]["columns"]


def test_the_rows_of_a_large_text_file_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("graphops.io.tables._SAMPLE_BYTES", 2000)
    for name, frame in SHOP.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    answer = ask(tmp_path, at="2025-10-01", **QUESTION)
    assert answer.metrics["schema"]["orders"]["rows"] == len(SHOP["orders"])

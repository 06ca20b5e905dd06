"""Faults that only a pass over a whole table can show, and the advice that comes with them."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops_workflows import ask
from support import steady_shop

SHOP = steady_shop(80)
QUESTION = {"for_each": "customers", "sum": "orders.price", "within": "30d", "predict": {"model": "linear"}}


@pytest.mark.parametrize(("key", "copies"), [("order_id", 30), ("order_id", 700), ("receipt_no", 700)])
def test_rows_that_were_exported_twice_are_not_counted_twice(key, copies):
    orders = SHOP["orders"].rename_axis(key).reset_index()
    with pytest.raises(InputError, match=rf"is in 2 rows, and must be in one\. Its key is {key}"):
        ask(SHOP | {"orders": pd.concat([orders, orders[-copies:]])}, **QUESTION)


def test_the_lines_of_an_order_may_share_its_id():
    orders = SHOP["orders"].rename_axis("order_id").reset_index()
    lines = pd.concat([orders, orders[::40].assign(price=1.0)])
    with pytest.raises(InputError, match=r"graph\.tables\.orders\.id to false"):
        ask(SHOP | {"orders": lines}, **QUESTION)
    answer = ask(SHOP | {"orders": lines}, **QUESTION, graph={"tables": {"orders": {"id": False}}})
    assert answer.metrics["tables"]["orders"]["rows"] == len(lines)


def test_a_stray_word_in_a_text_column_of_numbers_is_read_as_missing():
    floors = [str(each) for each in range(80)]
    phones = [f"+1415555{each:04}" for each in range(79)] + ["+1415 555 0100"]
    customers = SHOP["customers"].assign(floor=[*floors[:-1], "12a"], contact=phones)
    answer = ask(SHOP | {"customers": customers}, **QUESTION)
    (warning,) = [each for each in answer.metrics["graph"]["warnings"] if "no numbers" in each]
    assert "1 of the 80 cells of 'floor' are no numbers, such as '12a'" in warning


def test_many_stray_words_stop_the_run_and_the_advice_works():
    tables = SHOP | {"customers": SHOP["customers"].assign(floor=np.r_[np.arange(70).astype(str), ["top"] * 10])}
    with pytest.raises(InputError, match=r"10 of the 80 .* graph\.tables\.customers\.kinds\.floor to category"):
        ask(tables, **QUESTION)
    answer = ask(tables, **QUESTION, graph={"tables": {"customers": {"kinds": {"floor": "ignore"}}}})
    assert "floor" not in answer.metrics["tables"]["customers"]["columns"]

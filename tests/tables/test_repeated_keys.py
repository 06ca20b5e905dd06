"""Primary keys that repeat, and the advice that comes with the refusal."""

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

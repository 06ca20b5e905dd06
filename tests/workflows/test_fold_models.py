"""Changing what happened late must not change the backtest's predictions for earlier questions."""

import numpy as np
import pytest

from graphops_workflows import ask
from support import day, steady_shop


@pytest.mark.parametrize("target", [{"sum": "orders.price"}, {"list": "orders.item", "k": 3}], ids=["number", "list"])
def test_later_labels_reach_no_earlier_prediction(target):
    tables = steady_shop(150)
    random = np.random.default_rng(0)
    orders = tables["orders"].assign(item=random.choice(list("abcdefghijkl"), len(tables["orders"])))
    is_late = orders.placed_at >= day(330)
    changed = orders.copy()
    changed.loc[is_late, ["price", "item"]] = orders.loc[is_late, ["price", "item"]].to_numpy()[::-1]
    question = {"within": "30d", "at": str(day(360)), "predict": {"model": "trees", "reasons": 0}} | target
    first, second = (
        ask(tables | {"orders": rows}, "customers", **question)
        .backtest.to_pandas()
        .set_index(["time", "id"])
        .sort_index()
        for rows in (orders, changed)
    )
    assert first.loc[day(330)].label.astype(str).tolist() != second.loc[day(330)].label.astype(str).tolist()
    assert first.prediction.notna().mean() > 0.5
    assert first.prediction.astype(str).tolist() == second.prediction.astype(str).tolist()

"""Each block must give the same columns, whatever happens to the rows that its question may not see."""

import numpy as np
import pandas as pd

from graphops.blocks.vectors import Vectors
from graphops_workflows import answering, ask
from support import day, rings, steady_shop

LINEAR = {"model": "linear"}


def features(monkeypatch, tables, **question):
    """The feature table of the past questions, by the date of each."""
    found = []
    train = answering.train

    def recording(task, saved):
        found.extend(task.sample())
        return train(task, saved)

    with monkeypatch.context() as patch:
        patch.setattr(answering, "train", recording)
        ask(tables, predict=LINEAR, **question)
    rows = pd.concat(each.to_pandas() for each in found)
    return rows[rows["@role"] == 1].set_index(["@stated", "@id"]).sort_index()


def test_vectors_see_no_edge_after_their_question(monkeypatch):
    tables = rings(200)
    cutoff = day(90)
    late = pd.DataFrame({"account_id": range(400), "device_id": np.arange(400) % 7, "at": cutoff})
    grid = {"last": (day(150) - pd.Timestamp(0)) / pd.Timedelta("1us") - 1, "step": 30 * 86_400e6}

    def fitted(self, context, rows):
        return grid
        yield

    monkeypatch.setattr(Vectors, "fit", fitted)
    question = {"for_each": "people", "any": "frauds", "within": "30d", "at": str(day(150))}
    before, after = (
        features(monkeypatch, tables | {"logins": logins}, **question)["place in the graph\x1f"].dropna()
        for logins in (tables["logins"], pd.concat([tables["logins"], late]))
    )
    np.testing.assert_allclose(np.stack(before[cutoff]), np.stack(after[cutoff]), atol=1e-5)
    assert not np.allclose(np.stack(before[day(120)]), np.stack(after[day(120)]), atol=1e-2)


def test_earlier_windows_of_the_target_hold_only_rows_that_had_settled(monkeypatch):
    tables = steady_shop(60)
    orders = tables["orders"]
    question = {"for_each": "customers", "sum": "orders.price", "within": "30d", "at": str(day(360)), "settles": "20d"}
    found = features(monkeypatch, tables, **question).loc[day(300)]
    settled = orders[orders.placed_at.between(day(250), day(280), inclusive="left")]
    expected = settled.groupby("customer_id").price.sum().reindex(found["@text@id"].astype(int), fill_value=0)
    np.testing.assert_allclose(found["the target in earlier windows\x1f0 to 1"], expected, rtol=1e-5)

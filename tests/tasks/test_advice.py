"""Each setting that a refusal of a question's tables advises is accepted, and ends that refusal."""

import numpy as np
import pandas as pd
import pytest
from wholesale import wholesaler

from graphops import InputError
from graphops_workflows import answering, run
from support import write_tables

WINDOW = {"for_each": "customers", "sum": "orders.amount * 2", "within": "30d"}
LIST = {"for_each": "customers", "list": "orders.channel", "within": "30d"}
ROW = {"for_each": "orders", "outcome": "date_diff('day', placed_at, paid_at)", "known": "paid_at"}


def two_times(tables):
    orders = tables["orders"]
    orders["booked_at"] = orders.placed_at + pd.to_timedelta(np.resize([-1, 1], len(orders)), "h")


def time_named_like_a_change(tables):
    orders = tables["orders"]
    orders["updated_at"] = orders.pop("placed_at")
    del orders["paid_at"]


def one_time_with_a_zone(tables):
    tables["customers"]["joined_at"] = tables["customers"].joined_at.dt.tz_localize("UTC")


def repeated_ids(tables):
    tables["orders"].loc[:3, "order_id"] = 0


def link_without_a_name(tables):
    tables["orders"]["zz"] = tables["orders"].pop("customer_id")


def two_links(tables):
    tables["orders"]["billing_customer_id"] = tables["orders"].customer_id * 7 % 60


def two_currencies(tables):
    tables["orders"]["currency"] = np.resize(["EUR", "JPY"], len(tables["orders"]))


def link_to_a_later_row(tables):
    tables["customers"]["last_order_id"] = tables["orders"].groupby("customer_id").order_id.max()
    tables["visits"] = tables["orders"][["customer_id", "placed_at"]]


def no_times(tables):
    tables["customers"]["since"] = tables["customers"].pop("joined_at")
    tables["customers"]["country"] = tables["customers"].country.mask(tables["customers"].since > "2025-09-01")


CASES = [
    *((two_times, each, "graph.tables.orders.time", "placed_at") for each in (WINDOW, LIST, ROW)),
    *((one_time_with_a_zone, each, "graph.timezone", "UTC") for each in (WINDOW, LIST, ROW)),
    *((time_named_like_a_change, each, "graph.tables.orders.time", "updated_at") for each in (WINDOW, LIST)),
    *((link_without_a_name, each, "graph.tables.orders.links", {"zz": "customers"}) for each in (WINDOW, LIST)),
    *((two_links, each, "question.via", "orders.customer_id") for each in (WINDOW, LIST)),
    (repeated_ids, WINDOW, "graph.tables.orders.id", False),
    (two_currencies, WINDOW, "graph.tables.orders.kinds.currency", "category"),
    (two_currencies, WINDOW, "question.where", "currency = 'EUR'"),
    (
        link_to_a_later_row,
        {"for_each": "customers", "any": "visits", "where": "last_order_id.amount > 50", "within": "30d"},
        "graph.tables.customers.fixed",
        ["last_order_id"],
    ),
    (
        no_times,
        {"for_each": "customers", "column": "customers.country", "only": "customer_id > 5"},
        "graph.tables.customers.time",
        "since",
    ),
]


class AcceptedError(Exception):
    """Ends a job once its questions are made and its tables are checked."""


@pytest.mark.parametrize(("spoil", "question", "setting", "value"), CASES)
def test_the_advised_setting_works(spoil, question, setting, value, tmp_path, monkeypatch):
    ask_questions = answering.ask_questions

    def stop_after_asking(*arguments):
        yield from ask_questions(*arguments)
        raise AcceptedError

    monkeypatch.setattr(answering, "ask_questions", stop_after_asking)
    tables = {name: frame for name, frame in wholesaler(orders=400).items() if name in ("customers", "orders")}
    spoil(tables)
    job = {"graph": {"database": str(write_tables(tmp_path / "db", tables))}, "question": question}
    if spoil is no_times:
        job["graph"]["tables"] = {"customers": {"time": False}}
    with pytest.raises(InputError) as refused:
        run(job, out=tmp_path / "refused")
    assert setting in str(refused.value)
    with pytest.raises(AcceptedError):
        run(job, out=tmp_path / "accepted", overrides={setting: value})

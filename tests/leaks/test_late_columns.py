"""The columns of a row question that are filled in with its outcome, with many open rows, few, or none."""

import numpy as np
import pandas as pd
import pytest

from graphops.leaks.guard import LeakageChecks
from graphops.tables.features import Feature
from graphops_workflows import ask

COUNT = 1000
LATE = {"claims.payout", "claims.handling", "claims.fee", "claims.status", "claims.reason_id"}


def claims(open_rows, seed=0):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=COUNT)
    is_refused = risk + rng.normal(size=COUNT) > 0.7
    is_open = np.arange(COUNT) >= COUNT - open_rows
    rows = pd.DataFrame({"claim_id": range(COUNT), "filed_at": pd.date_range("2025-01-01", periods=COUNT, freq="6h")})
    rows = rows.assign(risk=risk, colour=rng.choice(["red", "green", "blue"], COUNT))
    rows["refused"] = pd.Series(is_refused, dtype="boolean").mask(is_open)
    rows["payout"] = pd.Series(rng.normal(5 - is_refused, 1)).mask(is_open)
    rows["handling"] = pd.Series(pd.to_timedelta(rng.gamma(2 + 2 * is_refused), "h").round("s")).mask(is_open)
    rows["fee"] = 15.0 * (is_refused & ~is_open & (rng.random(COUNT) < 0.3))
    rows["status"] = np.where(is_open, "new", np.where(is_refused ^ (rng.random(COUNT) < 0.2), "closed", "paid"))
    rows["reason_id"] = pd.Series(rng.integers(0, 20, COUNT) + 20 * is_refused, dtype="Int64").mask(is_open)
    return {"claims": rows, "reasons": pd.DataFrame({"reason_id": range(40), "weight": np.arange(40) / 10})}


def asked(tables, **settings):
    answer = ask(tables, "claims", outcome="refused", age=0, predict={"model": "linear"}, **settings)
    return answer.metrics["question"]["left_out"], answer.metrics["outputs"]["predictions"]["scores"]["roc_auc"][
        "value"
    ]


@pytest.mark.parametrize("open_rows", [3, 8, 60])
def test_late_columns_are_left_out_however_few_rows_are_open(open_rows):
    left_out, score = asked(claims(open_rows))
    assert set(left_out) == LATE
    assert 0.75 < score < 0.9


def test_without_open_rows_every_column_that_predicts_is_left_out_until_it_is_fixed():
    left_out, score = asked(claims(0))
    assert set(left_out) == {*LATE, "claims.risk"} and score < 0.62
    assert "graph.tables.claims.fixed" in left_out["claims.risk"]

    left_out, score = asked(claims(0), graph={"tables": {"claims": {"fixed": ["risk"]}}})
    assert set(left_out) == LATE and 0.75 < score < 0.9


def test_a_count_that_grows_while_a_row_is_open_is_left_out():
    tables = claims(80)
    rows = tables["claims"]
    final = np.random.default_rng(0).poisson(np.where(rows.refused.fillna(False), 9, 5))
    rows["letters"] = (final * np.minimum(np.arange(COUNT)[::-1] / 80, 1)).astype(int)
    assert set(asked(tables)[0]) == {*LATE, "claims.letters"}


def test_outcomes_that_are_grouped_by_a_leaking_column_are_left_out_with_it():
    guard = LeakageChecks(None, "claims", frozenset(), None)
    of_the_status = Feature(None, statistic="mean", relative_to="status")
    assert guard.is_made_from({"claims.status"}, of_the_status)
    assert not guard.is_made_from({"claims.fee"}, of_the_status)

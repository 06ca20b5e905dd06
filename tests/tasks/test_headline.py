"""The stated score: freak periods, its interval, and the threshold behind a yes."""

import numpy as np
import pandas as pd
import pytest

from graphops.predict.periods import BacktestRows, assess_periods
from graphops_workflows import ask
from support import steady_shop


def headline(levels):
    """Of ten periods whose labels are scaled by those levels, which no prediction foresaw. The last four are recent."""
    random = np.random.default_rng(0)
    periods = np.repeat(np.arange(10), 200)
    output = random.gamma(2, 5, (2000, 1))
    y = random.poisson(output * np.array(levels)[periods, None]).astype(np.float32)
    keys = np.tile(np.arange(200, dtype=np.uint64), 10)
    scored = BacktestRows(y, output, {"shares": np.full_like(output, 10)}, keys, 1.0 * periods, periods)
    found = assess_periods("real", scored, periods >= 6, 0)
    return found["scores"]["r2"]["value"], found.get("freak_periods")


def test_one_freak_period_is_left_out_of_the_headline_and_a_lasting_change_is_not():
    usual, freaks = headline([1] * 10)
    assert freaks is None
    assert headline([1] * 7 + [0.2, 1, 1]) == (pytest.approx(usual, abs=0.02), [7])
    changed, freaks = headline([1] * 8 + [0.2, 0.2])
    assert changed < 0 and freaks is None


def test_the_threshold_is_the_one_behind_each_prediction():
    tables = steady_shop(2000, rate=0.8, spread=0)
    tables["orders"] = pd.concat([tables["orders"], steady_shop(200, rate=4, spread=0, seed=1)["orders"]])
    tables["customers"]["is_member"] = tables["customers"].customer_id < 200
    graph = {"tables": {"customers": {"fixed": ["is_member"]}}}
    answer = ask(tables, "customers", any="orders", within="30d", graph=graph, predict={"model": "linear"})
    output = answer.metrics["outputs"]["predictions"]
    rows = answer.predictions.to_pandas()
    assert output["threshold"] < 0.5 and f"{output['threshold']:.3f}" in answer.report
    assert (
        rows.prediction.any() and (rows.prediction == (np.stack(rows.probabilities)[:, 1] >= output["threshold"])).all()
    )


def test_an_interval_stays_within_the_range_of_its_score():
    tables = steady_shop(30, rate=30, spread=3, days=150)
    answer = ask(tables, "customers", any="orders", within="30d", predict={"model": "linear"})
    output = answer.metrics["outputs"]["predictions"]
    score = output["scores"]["roc_auc"]
    assert score["value"] + 1.96 * score["stderr"] > 1
    assert output["intervals"]["roc_auc"] == [
        pytest.approx(max(score["value"] - 1.96 * score["stderr"], 0), abs=1e-3),
        1,
    ]
    assert "to 1.000)" in output["statement"] and "to 1.0000)" in answer.report


def stream_error(separations):
    """Return the stated error of ROC AUC for a stream whose classes are so far apart in each tenth of it."""
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 20_000)
    chances = 1 / (1 + np.exp(-random.normal((y - 0.5) * np.repeat(separations, 2000))))
    periods = np.searchsorted([10_000, 16_000], np.arange(len(y)), "right")
    rows = np.arange(len(y))
    output = np.column_stack([1 - chances, chances])
    scored = BacktestRows(y, output, {"shares": np.full_like(output, 0.5)}, rows.astype(np.uint64), rows * 1.0, periods)
    return assess_periods("classes", scored, periods == 2, 0, is_forecast=True)["scores"]["roc_auc"]["stderr"]


def test_the_interval_of_a_stream_allows_for_drift_and_not_for_its_first_weak_model():
    assert stream_error([0.1] * 5 + [2] * 5) < 0.008
    assert stream_error([2] * 5 + [2, 1.3, 2.5, 2, 2]) > 0.03

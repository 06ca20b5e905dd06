"""The backtest's score, taken period by period, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from graphops.predict.periods import BacktestRows, assess_periods, periods_of


def backtest(yes, labels, keys, periods):
    output = np.column_stack([1 - yes, yes])
    constant = np.tile([0.5, 0.5], (len(yes), 1))
    return BacktestRows(labels, output, {"shares": constant}, keys.astype(np.uint64), periods * 30.0, periods)


def assess(scored, is_recent=None):
    return assess_periods("classes", scored, np.ones(len(scored.y), bool) if is_recent is None else is_recent, 0)


def test_knowing_only_each_periods_base_rate_scores_at_chance():
    periods = np.repeat([0, 1, 2], 600)
    rates = np.array([0.1, 0.5, 0.9])[periods]
    labels = (np.random.default_rng(0).random(1800) < rates).astype(int)
    assessment = assess(backtest(rates, labels, np.arange(1800), periods))
    assert roc_auc_score(labels, rates) > 0.8
    assert assessment["scores"]["roc_auc"]["value"] == pytest.approx(0.5) and not assessment["beats_baseline"]


def test_the_headline_is_the_mean_of_the_recent_periods():
    random = np.random.default_rng(1)
    periods = np.repeat([0, 1, 2], 500)
    yes = random.random(1500)
    labels = (random.random(1500) < np.where(periods, yes, 0.5)).astype(int)
    assessment = assess(backtest(yes, labels, np.arange(1500), periods), periods > 0)
    expected = [roc_auc_score(labels[periods == each], yes[periods == each]) for each in range(3)]
    assert [period["value"] for period in assessment["periods"]] == pytest.approx(expected)
    assert assessment["scores"]["roc_auc"]["value"] == pytest.approx(np.mean(expected[1:]))
    assert assessment["beats_baseline"]


def test_repeating_an_entitys_rows_does_not_narrow_the_error():
    random = np.random.default_rng(2)
    yes = random.random(300)
    columns = yes, (random.random(300) < yes).astype(int), np.arange(300), np.zeros(300, int)
    once, often = (assess(backtest(*(np.tile(each, copies) for each in columns))) for copies in (1, 9))
    assert often["scores"]["roc_auc"]["stderr"] > 0.7 * once["scores"]["roc_auc"]["stderr"]


def test_a_period_is_a_cutoff_if_cutoffs_have_many_rows_and_otherwise_a_fold():
    models = np.repeat([0, 1], 300)
    assert periods_of(models, np.repeat([5.0, 6.0, 7.0], 200)).tolist() == np.repeat([0, 1, 2], 200).tolist()
    assert periods_of(models, np.arange(600.0)).tolist() == models.tolist()

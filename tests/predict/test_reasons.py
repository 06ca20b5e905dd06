"""Reasons and decision rules, on models whose right answers are known."""

import numpy as np
import pytest

from graphops.errors import InputError
from graphops.io.labels import Target
from graphops.predict.decisions import DecisionRule, Payoff
from graphops.predict.reasons import REASONS_TYPE, Explainer, FeatureGroup

WEIGHTS = np.array([3, -2, 1.5, 1, 0.5, 0.3, 0.2, 0.1], np.float32)


def linear_explainer(x, passes):
    def model(rows):
        passes.append(len(rows))
        return (rows @ WEIGHTS)[:, None]

    groups = {f"g{i}": FeatureGroup(f"topic {i}", np.array([i]), {f"f{i}": 10 * x[:, i]}) for i in range(len(WEIGHTS))}
    return Explainer(model, x, np.zeros(len(WEIGHTS), np.float32), groups, 0)


@pytest.mark.parametrize("seed", range(3))
def test_reasons_are_the_largest_effects_in_a_few_passes_whatever_else_is_asked(seed):
    sample, x = np.random.default_rng(seed).normal(size=(2, 1000, len(WEIGHTS))).astype(np.float32)
    importance = linear_explainer(sample, []).importance()
    assert [group["name"] for group in importance[:3]] == ["f0", "f1", "f2"]
    assert np.all(np.diff(importance[1]["features"][0]["effects"]) < 0)

    passes = []
    reasons = linear_explainer(x, passes).reasons(importance, 3)
    assert reasons.type == REASONS_TYPE and len(passes) == 5
    truth = x * WEIGHTS
    for row, listed in enumerate(reasons.to_pylist()):
        for reason in listed:
            column = int(reason["name"][1:])
            assert reason["effect"] == pytest.approx(truth[row, column], abs=1e-5)
            assert reason["value"] == pytest.approx(10 * x[row, column])
            assert reason["typical"] == pytest.approx(np.median(10 * sample[:, column]), abs=1e-4)
    found = np.abs(reasons.flatten().field("effect").to_numpy()).reshape(-1, 3)
    assert (np.diff(found) <= 0).all() and found.sum() > 0.99 * np.sort(np.abs(truth))[:, -3:].sum()
    alone = linear_explainer(x[7:8], []).reasons(importance, 3)[0].as_py()
    assert [reason["name"] for reason in alone] == [reason["name"] for reason in reasons[7].as_py()]


def test_a_category_is_named_by_the_one_that_the_row_has_and_a_missing_value_stays_missing():
    x = np.array([[1, 0, 2], [0, 1, 0], [0, 0, 1]] * 50, np.float32)
    groups = {
        "plan": FeatureGroup("plan", np.arange(2), {"plan is a": x[:, 0], "plan is b": x[:, 1]}, is_category=True),
        "age": FeatureGroup("age", np.array([2]), {"age": np.where(x[:, 2] == 0, np.nan, x[:, 2])}),
    }
    explainer = Explainer(lambda rows: rows @ np.float32([[9], [-5], [0.1]]), x, x.mean(axis=0), groups, 0)
    rows = explainer.reasons(explainer.importance(), 2).to_pylist()[:3]
    assert [(row[0]["name"], row[0]["value"]) for row in rows] == [("plan is a", 1), ("plan is b", 1), ("plan", None)]
    assert [row[1]["value"] for row in rows] == [2, None, 1]


@pytest.mark.parametrize(
    ("classes", "shares", "positive"),
    [((0, 1), (0.2, 0.8), 1), (("no", "yes"), (0.1, 0.9), 1), (("fraud", "ok"), (0.1, 0.9), 0)],
)
def test_the_positive_class_is_the_yes_or_else_the_rarer_one(classes, shares, positive):
    rule = DecisionRule.of(Target("classes", 2, classes), {}, np.array(shares), Payoff(gain=400, cost=100))
    output = np.array([[0.8, 0.2], [0.75, 0.25], [0.1, 0.9]])[:, :: 1 if positive else -1]
    assert (rule.positive, rule.threshold) == (positive, 0.25)
    assert rule.classes(output).tolist() == [1 - positive, positive, positive]


def test_the_gains_rank_rows_within_their_period_and_the_profit_counts_every_row():
    probabilities = np.r_[np.linspace(0.9, 0.5, 10), np.linspace(0.2, 0.1, 10)]
    y = np.tile([1, 1, 0, 0, 0, 0, 0, 0, 0, 0], 2)
    rule = DecisionRule(Target("classes", 2, (0, 1)), 1, 0.25, Payoff(gain=400, cost=100))
    report = rule.evaluate(y, np.column_stack([1 - probabilities, probabilities]), np.repeat([0, 1], 10))
    assert report["top_tenth"] == {"recall": 0.5, "precision": 1, "base_rate": 0.2}
    assert dict(map(tuple, report["gains"]))[0.2] == 1
    assert (report["payoff"]["profit"], report["payoff"]["profit_of_acting_on_all"]) == (800 - 1000, 1600 - 2000)


def test_a_payoff_that_can_never_pay_is_refused():
    with pytest.raises(InputError, match="can never pay"):
        Payoff(gain=100, cost=100)


def test_an_effect_in_favour_of_the_predicted_class_is_named_by_the_share_of_that_class():
    shares = np.random.default_rng(0).dirichlet([4, 1, 1], 500).astype(np.float32)
    classes = {"free": 0, "pro": 1, "team": 2}
    group = FeatureGroup("labels", np.arange(3), dict(zip(classes, shares.T, strict=True)), classes=classes)
    explainer = Explainer(lambda rows: rows.copy(), shares, np.full(3, 0.2, np.float32), {"labels": group}, None)
    reasons = explainer.reasons(explainer.importance(), 1).flatten()
    assert [classes[name] for name in reasons.field("name").to_pylist()] == shares.argmax(axis=1).tolist()

"""Each head on a plain matrix, against the function that generated its labels."""

import numpy as np
import pytest
from sklearn.metrics import ndcg_score, r2_score, roc_auc_score

from graphops.io.labels import Target
from graphops.predict.folds import Folds
from graphops.predict.heads import Ranker, head_for
from graphops.predict.intervals import INTERVALS, intervals
from graphops.predict.outliers import winsorize_targets
from graphops.predict.predictors import Role
from graphops.predict.stack import Stack, blend_arrays, under

ROWS = 1500
RANDOM = np.random.default_rng(0)
X, UNSEEN = RANDOM.normal(size=(2, ROWS, 4)).astype(np.float32)
ROLES = np.full(4, Role.OWN | Role.NARROW)
FOLDS = Folds(1, 0, starts=(0.0, float(ROWS)))
PREDICTORS = ["auto", "linear", "trees", "mlp"]


def known(labels, rows_per_question=1):
    asked = np.arange(ROWS) // (10 * rows_per_question) * 1.0
    return {
        "keys": np.arange(ROWS, dtype=np.uint64) // rows_per_question,
        "labels": labels,
        "asked": asked,
        "known": asked,
    }


def probability(x):
    return 1 / (1 + np.exp(1 - 2 * x[:, 0] + x[:, 1]))


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_the_classifier_comes_close_to_the_true_probabilities(predictor):
    labels = (np.random.default_rng(1).random(ROWS) < probability(X)).astype(np.int64)
    head = head_for(Target("classes", 2), predictor)
    model = head.fit(X, ROLES, known(labels), FOLDS)
    assert np.abs(head.predict(model, UNSEEN)[:, 1] - probability(UNSEEN)).mean() < 0.07
    assert head.predict(model, X)[:, 1].mean() == pytest.approx(labels.mean(), abs=2e-3)


def test_the_classifier_is_at_chance_on_random_labels():
    labels, unseen_labels = np.random.default_rng(2).integers(2, size=(2, ROWS))
    head = head_for(Target("classes", 2))
    output = head.predict(head.fit(X, ROLES, known(labels), FOLDS), UNSEEN)[:, 1]
    assert abs(roc_auc_score(unseen_labels, output) - 0.5) < 0.05 and output.std() < 0.06


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_the_regressor_predicts_in_the_labels_units_and_its_intervals_cover_80_percent(predictor):
    noise = np.random.default_rng(3).normal(size=(2, ROWS))
    y, unseen_y = (-500 + 30 * x[:, 0] + 10 * each for x, each in zip((X, UNSEEN), noise, strict=True))
    head = head_for(Target("real", 1), predictor)
    model = head.fit(X, ROLES, known(y[:, None].astype(np.float32)), FOLDS)
    output = head.predict(model, UNSEEN)[:, 0]
    assert r2_score(unseen_y, output) > 0.85
    low, high = intervals(under(INTERVALS, model), output, y.min(), y.max())
    assert 0.74 < ((low <= unseen_y) & (unseen_y <= high)).mean() < 0.88


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_the_ranker_puts_each_questions_relevant_candidate_first(predictor):
    def is_best(x):
        return np.eye(10, dtype=np.int64)[x[:, 0].reshape(-1, 10).argmax(axis=1)]

    head = Ranker(predictor, [1, 0, 0, 0])
    model = head.fit(X, ROLES, known(is_best(X).ravel(), 10), FOLDS)
    assert ndcg_score(is_best(UNSEEN), head.predict(model, UNSEEN).reshape(-1, 10)) > 0.9
    assert head.name_of(model) == predictor.replace("auto", "trees")


def test_a_ranker_without_a_relevant_candidate_scores_all_alike():
    head = Ranker("auto", [0] * 4)
    assert not head.predict(head.fit(X, ROLES, known(np.zeros(ROWS, np.int64), 10), FOLDS), UNSEEN).any()


def test_the_blend_drops_a_predictor_that_is_noise_and_corrects_one_that_is_overconfident():
    random = np.random.default_rng(4)
    logit = 1.5 * random.normal(size=20_000)
    labels = (random.random(len(logit)) < 1 / (1 + np.exp(-logit))).astype(np.int64)
    logits = {"linear": np.outer(2 * logit, [-0.5, 0.5]), "trees": random.normal(size=(len(logit), 2))}
    arrays = blend_arrays(logits, labels, "classes") | {"scale": np.ones(1), "shift": np.zeros(1)}
    stack = Stack(arrays, "classes")
    assert stack.used == ["linear"]
    np.testing.assert_allclose(stack.blended(logits)[:, 1], 1 / (1 + np.exp(-logit)), atol=0.02)


def test_an_amount_is_capped_only_if_its_entity_never_had_one_like_it():
    y = np.full((300, 1), 10.0)
    y[[0, 1, 2]] = 1000
    entities = np.arange(300) // 2
    starts = np.arange(300) % 2 * 30.0
    assert winsorize_targets(y, entities, starts, starts + 30)[:4, 0].tolist() == [1000, 1000, 50, 10]


def test_a_regressor_that_is_refitted_from_a_trial_keeps_the_labels_scale():
    y = (-500 + 30 * X[:, :1]).astype(np.float32)
    head = head_for(Target("real", 1), "linear")
    earlier = head.examples(X[:1000], ROLES, y[:1000], 0)
    trial = head.trial(head.tune(earlier, head.predictors_for(earlier)), X[1000:], y[1000:])
    stack = head.refit(head.examples(X, ROLES, y, 0), [trial])
    assert r2_score(-500 + 30 * UNSEEN[:, 0], stack(UNSEEN)) > 0.98


def test_the_ranker_learns_nothing_from_what_all_candidates_of_a_question_share():
    is_busy = np.repeat(np.arange(ROWS // 10) % 2 == 1, 10)
    x = np.column_stack([X[:, 0], is_busy]).astype(np.float32)
    labels = X[:, 0] + np.random.default_rng(5).normal(size=ROWS) > np.where(is_busy, -1, 1.5)
    head = Ranker("trees", [1, 0])
    scores = head.predict(head.fit(x, ROLES[:2], known(labels.astype(np.int64), 10), FOLDS), x)[:, 0]
    assert abs(scores[is_busy].mean() - scores[~is_busy].mean()) < 0.5 * scores.std()

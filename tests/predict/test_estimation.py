import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, f1_score, r2_score, roc_auc_score

from graphops.predict.estimation import Predicted, estimate_score


def world(kind, columns, count, share_of_young, random):
    """Young nodes have degree 1, a weak signal, and predictions that are twice as sure as they should be."""
    is_young = random.random(count) < share_of_young
    degrees = np.where(is_young, 1, 20)
    signal = random.normal(size=(count, columns)) * np.where(is_young, 0.6, 2.5)[:, None]
    if kind == "real":
        return Predicted(signal, degrees), signal + random.normal(size=signal.shape) * (1 + is_young)[:, None]
    stated = signal * (1 + is_young)[:, None]
    if kind == "multilabel":
        return Predicted(expit(stated), degrees), (random.random(signal.shape) < expit(signal)).astype(float)
    return Predicted(softmax(stated, axis=1), degrees), (signal + random.gumbel(size=signal.shape)).argmax(axis=1)


@pytest.mark.parametrize(
    ("kind", "columns", "score"),
    [
        ("classes", 5, lambda y, output: accuracy_score(y, output.argmax(axis=1))),
        ("classes", 2, lambda y, output: roc_auc_score(y, output[:, 1])),
        ("multilabel", 3, lambda y, output: f1_score(y, output > 0.5, average="micro")),
        ("real", 1, r2_score),
    ],
)
def test_the_estimate_is_the_score_on_another_mix_of_nodes(kind, columns, score):
    random = np.random.default_rng(0)
    labelled, labels = world(kind, columns, 12_000, 0.2, random)
    asked, hidden = world(kind, columns, 8000, 0.8, random)
    estimate = estimate_score(kind, labelled, labels, asked)
    real = score(hidden, asked.output)
    assert real < score(labels, labelled.output) - 0.1
    assert abs(estimate.value - real) < 3 * estimate.stderr < 0.06


def test_a_confident_predictor_of_random_labels_is_estimated_at_chance():
    random = np.random.default_rng(0)
    labelled, asked = (world("classes", 4, 4000, 0.3, random)[0] for _ in range(2))
    estimate = estimate_score("classes", labelled, random.integers(4, size=4000), asked)
    assert estimate.value == pytest.approx(0.25, abs=0.03)

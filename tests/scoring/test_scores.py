import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from graphops.scoring.communities import modularity, nmi
from graphops.scoring.edges import auc
from graphops.scoring.probe import grade

scores = st.lists(st.integers(0, 6), min_size=1, max_size=40).map(np.array)


@given(scores, scores)
def test_auc_matches_scikit_learn(positive, negative):
    truth = np.r_[np.ones(len(positive)), np.zeros(len(negative))]
    assert auc(positive, negative).estimate.value == pytest.approx(
        metrics.roc_auc_score(truth, np.r_[positive, negative])
    )


@given(st.integers(0, 99))
def test_grades_and_nmi_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    output, real, (a, b) = random.normal(size=(60, 4)), random.normal(size=(60, 4)), random.integers(4, size=(2, 60))
    for found, expected in (
        (nmi(a, b), metrics.normalized_mutual_info_score(a, b)),
        (grade("classes", output, a), metrics.accuracy_score(a, output.argmax(1))),
        (grade("multilabel", output, real > 0), metrics.f1_score(real > 0, output > 0, average="micro")),
        (grade("real", output, real), metrics.r2_score(real, output, multioutput="variance_weighted")),
    ):
        assert found.estimate.value == pytest.approx(expected)


def test_modularity_matches_networkx(small_graph):
    import networkx

    source, target = small_graph.edge_index[:, small_graph.edge_index[0] < small_graph.edge_index[1]]
    reference, labels = networkx.Graph(zip(source, target, strict=True)), small_graph.labels
    expected = networkx.community.modularity(reference, [{n for n in reference if labels[n] == c} for c in range(3)])
    assert modularity(labels[source], labels[target], directed=False).estimate.value == pytest.approx(expected)

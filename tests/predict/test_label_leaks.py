import numpy as np
import pytest

from support import run, write_graph

RANDOM = np.random.default_rng(0)
LABEL = RANDOM.integers(2, size=300)
HONEST = {"id": range(300), "churn": LABEL, "age": RANDOM.normal(size=300) + 1.5 * LABEL}


def warnings_of(folder, nodes, features):
    graph = {"nodes": write_graph(folder, nodes)["edges"], "columns": {"label": "churn", "features": features}}
    results = run(folder / "out", graph, ["table"], save="none")
    return results["graph"]["warnings"], [column["name"] for column in results["graph"]["features"]["columns"]]


def test_the_label_is_never_a_feature(tmp_path):
    assert warnings_of(tmp_path, HONEST, ["age", "churn"]) == (["'churn' is the label, so it is no feature"], ["age"])


@pytest.mark.parametrize(
    "leak", [np.where(LABEL, "left", "stayed"), LABEL * RANDOM.uniform(1, 90, 300)], ids=["word", "number"]
)
def test_a_column_that_gives_the_label_away_is_named(tmp_path, leak):
    (warning,), _ = warnings_of(tmp_path, HONEST | {"status": leak}, "*")
    assert "'status' alone all but gives the label" in warning


def test_an_outcome_that_only_labelled_nodes_have_is_left_out_and_an_honest_copy_is_not(tmp_path):
    is_open = np.arange(300) >= 200
    nodes = HONEST | {"churn": np.where(is_open, None, LABEL), "closed": LABEL * ~is_open, "plan": LABEL}
    warnings, columns = warnings_of(tmp_path, nodes, "*")
    assert columns == ["age", "plan"]
    assert "'closed' is left out" in warnings[0]

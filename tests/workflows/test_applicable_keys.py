"""A key that cannot have any effect on a job is refused before any work."""

import pytest

from graphops import InputError
from graphops_workflows import ask
from support import run, steady_shop

SHOP = steady_shop(30)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"any": "orders", "candidates": ["paper"]}, "candidates does not apply"),
        ({"any": "orders", "metrics": ["classification"]}, "metrics does not apply"),
        ({"any": "orders", "recoverability": {"batches": 2}}, "recoverability does not apply"),
        ({"any": "orders", "graph": {"duplicate_edges": "sum"}}, "graph.duplicate_edges does not apply"),
        ({"any": "orders", "neighbours": True}, "get lists from `question.list`"),
        ({"list": "orders.channel", "save": "all"}, "save does not apply"),
        ({"list": "orders.channel", "predict": {"features": True}}, "do not apply to a list"),
        ({"list": "orders.channel", "neighbours": {"k": 3}}, "question.k"),
    ],
)
def test_a_question_refuses(keys, message):
    with pytest.raises(InputError, match=message):
        ask(SHOP, "customers", within="30d", **keys)


def test_a_graph_refuses_the_settings_of_a_metric_that_it_does_not_compute(tmp_path, small_files):
    with pytest.raises(InputError, match="link_prediction does not apply"):
        run(tmp_path, small_files, ["paper"], link_prediction={"holdout": 0.2})

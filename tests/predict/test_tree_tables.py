import lightgbm
import numpy as np
import pytest

from graphops.predict.predictors import trees
from graphops.predict.tree_tables import MOST_LEAVES, TreeTables


@pytest.mark.parametrize(
    "task", [{"objective": "l2"}, {"objective": "multiclass", "num_class": 3}, {"min_data_in_leaf": 5000}]
)
def test_the_scores_are_those_of_lightgbm(task):
    """The last task has a tree without a split. Neighbouring floats put thresholds between two float32 values."""
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 7)).astype(np.float32)
    x[:, 1] = 1 + random.integers(4, size=len(x)) * np.finfo(np.float32).eps
    x[:, 2] = random.integers(-1, 2, size=len(x))
    y = (x[:, 1] > np.median(x[:, 1])) * 1 + (x[:, 2] * x[:, 5] > 0)
    columns = np.array([5, 2, 1, 0])
    settings = trees.REPEATABLE | {"num_leaves": MOST_LEAVES} | task
    booster = lightgbm.train(settings, lightgbm.Dataset(x[:2000, columns], y[:2000]), 10)
    expected = booster.predict(x[:, columns], raw_score=True).reshape(len(x), -1)
    np.testing.assert_array_equal(TreeTables.of(booster.dump_model()).raw_scores(x, columns), expected)


def test_the_predictor_grows_trees_that_fit_a_table():
    assert trees._SETTINGS["num_leaves"] <= MOST_LEAVES

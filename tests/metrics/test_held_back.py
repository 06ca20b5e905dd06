import numpy as np
import pytest

from graphops.metrics.base import ResultName
from graphops.metrics.held_back import HeldBack, grade_left_out
from graphops.scoring.estimate import Measured
from graphops.scoring.ridge import leave_one_out


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("rows", [30, 60, 200])
def test_equal_classes_put_a_blind_model_neither_above_nor_below_chance(classes, rows):
    random, y, found = np.random.default_rng(0), np.arange(rows) % classes, []
    for _ in range(60):
        output = leave_one_out(random.normal(size=(rows, 50)), np.eye(classes)[y], 0)
        found.append(grade_left_out("classes", output, y, np.ones(rows)).estimate.value)
    assert np.mean(found) == pytest.approx(1 / classes, abs=0.04)


def test_the_finalists_are_the_leaders_the_best_depths_of_each_candidate_and_the_controls():
    gains = {("a", depth): 0.9 - depth / 100 for depth in range(6)} | {("b", 1): 0.1, ("b", 2): 0.3, ("b", 3): 0.2}
    gains |= {("noise", depth): -depth for depth in range(3)}
    scores = {ResultName(*name): {"gain": Measured.of(gain, np.zeros(9))} for name, gain in gains.items()}
    finalists = HeldBack().finalists(scores, [ResultName("noise", 2)])
    assert scores.keys() - finalists == {("a", 4), ("a", 5), ("b", 1)}

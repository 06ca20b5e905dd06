import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from graphops.io.labels import Target
from graphops.outputs.summary import picture


@pytest.mark.parametrize(("signal", "low", "high"), [(6, 0.9, 1), (0, 0.25, 0.42)])
def test_the_picture_parts_the_classes_only_if_the_vectors_do(signal, low, high):
    random = np.random.default_rng(0)
    labels, rows = random.integers(3, size=1200), random.normal(size=(1200, 500))
    rows[:, -5:] *= 4
    rows[np.arange(1200), labels] += signal
    drawn = picture(rows.astype(np.float32), labels, Target("classes", 3, ("a", "b", "c")))
    points = np.column_stack([drawn["x"], drawn["y"]])
    assert low < cross_val_score(KNeighborsClassifier(), points, drawn["groups"]).mean() <= high

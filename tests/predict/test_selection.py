"""Choosing the columns that a model reads."""

import numpy as np
import pyarrow as pa

from graphops.predict.folds import Folds
from graphops.predict.selection import CHOSEN_COLUMNS, features_for_model, forward_select
from graphops.tables.features import COUNT, Feature, Origin
from graphops.tables.scan import ID
from graphops.tasks.base import CUTOFF, LABEL, LABEL_TIME, label_column
from graphops.tasks.sample import QuestionSample

ROWS = 1500
MEAN = Feature(Origin("orders", "price"), ("orders",), "mean", is_dated=True)


def noise(columns):
    random = np.random.default_rng(0)
    return {f"noise {number}": random.normal(size=ROWS).astype(np.float32) for number in range(columns)}


def sample_of(columns, labels):
    times = np.arange(ROWS) / ROWS
    return QuestionSample(
        pa.table(columns | {ID: np.arange(ROWS), CUTOFF: times, LABEL_TIME: times, LABEL: label_column(labels)})
    )


def test_each_kind_of_effect_is_found_before_any_noise():
    random = np.random.default_rng(1)
    strong, weak, bent = random.normal(size=(3, ROWS)).astype(np.float32)
    columns = noise(200) | {"bent": bent, "empty": np.full(ROWS, np.nan, np.float32), "constant": 0 * bent}
    columns |= {"weak with gaps": np.where(random.random(ROWS) < 0.3, np.nan, weak)}
    columns |= {f"strong {copy}": strong * 1000**copy + copy for copy in range(4)}
    labels = 2 * strong + 0.5 * weak + 0.5 * bent**2 + random.normal(size=ROWS)
    sample = sample_of(columns, labels[:, None].astype(np.float32))

    def chosen(given, count):
        candidates = [name for name in columns if name not in given]
        found = forward_select(sample, np.ones(ROWS, bool), 1, given=given, candidates=candidates, count=count)
        return sorted(name.split()[0] for name in found)

    assert chosen([], 1) == ["strong"]
    assert set(chosen([], 6)) == {"bent", "strong", "weak"}
    assert chosen([name for name in columns if name.startswith("strong")], 2) == ["bent", "weak"]


def test_a_model_keeps_the_basics_and_no_column_that_later_labels_chose():
    columns = noise(3 * CHOSEN_COLUMNS)
    basics = {
        "noise 0": Feature(Origin("customers", "age")),
        "noise 1": Feature(Origin("orders", None), ("orders",), COUNT, is_dated=True),
        "noise 2": Feature(None, ("the target",), "rate", is_dated=True),
    }
    late = Feature(Origin("items", "size"), ("orders", "item"), "mean", is_dated=True, chosen_at=20)
    features = dict.fromkeys(columns, MEAN) | basics | {"noise 3": late}
    sample = sample_of(columns, (columns["noise 3"] > 0).astype(np.int32))

    def read(folds, model):
        return features_for_model(sample, features, 2, folds, model)

    forward = Folds(2, 0, starts=[10, 20, 30])
    assert ["noise 3" in read(forward, model) for model in forward.models] == [False, True, True]
    assert ["noise 3" in read(Folds(2, 0), model) for model in range(3)] == [False, False, True]
    assert basics.keys() <= read(forward, 2).keys() and len(read(forward, 2)) == len(basics) + CHOSEN_COLUMNS

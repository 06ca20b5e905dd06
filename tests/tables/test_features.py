"""The records that say what each feature means."""

import numpy as np
import pyarrow as pa

from graphops.tables.features import COUNT, Column, Feature, Origin, features_in, with_distinct_groups, with_features
from graphops.tables.joins import extended
from graphops_workflows import ask
from support import steady_shop

GENERATED = Column("orders count\x1f", Feature(Origin("orders", None), ("orders",), COUNT, is_dated=True))


def test_a_record_stays_with_its_column():
    rows = with_features(pa.table({"@id": [1, 2]}), {GENERATED: [3.0, 4.0]})
    rows = pa.concat_tables([extended(rows, {"@more": [0, 0]}).take([1]), rows], promote_options="permissive")
    assert features_in(rows) == dict([GENERATED])


def test_a_column_that_is_spelled_like_a_generated_one_keeps_its_values_and_its_own_group():
    own = Column(GENERATED.name, Feature(Origin("customers", "orders count")))
    rows = with_features(with_features(pa.table({"@id": [1]}), {own: [7.0]}), {GENERATED: [3.0]})
    rows = with_distinct_groups(rows)
    found = {feature: (name, rows[name][0].as_py()) for name, feature in features_in(rows).items()}
    assert found == {GENERATED.feature: (GENERATED.name, 3), own.feature: ("orders count (of customers)\x1f\x1f", 7)}


def test_renaming_and_reordering_columns_changes_no_prediction():
    tables = steady_shop(400, rate=6)
    customers = tables["customers"]
    customers["lifetime"] = tables["orders"].groupby("customer_id").size().reindex(range(400), fill_value=0)
    customers["score"] = np.random.default_rng(0).normal(size=400)
    names = {"lifetime": "orders count", "age": "the target's pace", "score": "orders.a", "price": "a"}
    renamed = {name: rows.rename(columns=names).iloc[:, ::-1] for name, rows in tables.items()}
    first, second = (ask(each, "customers", none="orders", within="30d") for each in (tables, renamed))
    assert first.predictions["probabilities"] == second.predictions["probabilities"]
    assert list(second.metrics["question"]["left_out"]) == ["customers.orders count"]
    assert second.model.predict(tables=renamed)["probabilities"] == second.predictions["probabilities"]

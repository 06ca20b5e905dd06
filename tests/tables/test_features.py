"""The records that say what each feature means."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from graphops.tables.features import COUNT, Column, Feature, Origin, features_in, with_distinct_groups, with_features
from graphops.tables.joins import extended
from graphops_workflows import ask
from support import steady_shop

QUESTION = {"none": "orders", "within": "30d"}
# Names of generated features and of internal columns, and any other text. The schema finder is meant to read a name
# such as `price_id` as that of a key, so none of these ends in "id".
NAMES = st.sampled_from(
    ["orders count", "orders.price", "orders recency", "the target in earlier windows", "@label", "a\x1fmean"]
) | st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12).filter(
    lambda name: not name.casefold().endswith("id")
)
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


@pytest.fixture(scope="module")
def shop():
    tables = steady_shop(400, rate=6)
    customers = tables["customers"]
    customers["lifetime"] = tables["orders"].groupby("customer_id").size().reindex(range(400), fill_value=0)
    customers["score"] = np.random.default_rng(0).normal(size=400)
    return tables, ask(tables, "customers", **QUESTION)


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
@given(st.lists(NAMES, min_size=5, max_size=5, unique_by=str.casefold), st.booleans())
@example(["orders count", "the target's pace", "orders.a", "a", "orders"], True)
@example(["@label", "a\x1fmean", "a", "0", "\x1f"], False)
def test_renaming_and_reordering_columns_changes_no_prediction(shop, names, is_reversed):
    tables, first = shop
    new_names = dict(zip(["lifetime", "age", "score", "price", "channel"], names, strict=True))
    renamed = {
        name: rows.rename(columns=new_names).iloc[:, :: -1 if is_reversed else 1] for name, rows in tables.items()
    }
    second = ask(renamed, "customers", **QUESTION)
    assert first.predictions["probabilities"] == second.predictions["probabilities"]
    assert list(second.metrics["question"]["left_out"]) == [f"customers.{names[0]}"]
    assert second.model.predict(tables=renamed)["probabilities"] == second.predictions["probabilities"]

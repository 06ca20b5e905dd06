"""The scaler, which turns named columns with missing values into the predictors' matrix."""

import numpy as np
import pyarrow as pa
import pytest

from graphops import InputError
from graphops.io.vectors import as_lists
from graphops.predict.scaler import Scaler

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(200, 3)).astype(np.float32) * [1, 5, 25]
ROWS = pa.table(
    {
        "age\x1f": RANDOM.normal(40, 10, 200).astype(np.float32),
        "spend\x1f": np.where(np.arange(200) % 4, RANDOM.gamma(2, 50, 200), np.nan).astype(np.float32),
        "constant\x1f": np.ones(200, np.float32),
        "place\x1f": as_lists(VECTORS.astype(np.float32)),
    }
)
SCALER = Scaler.fit(ROWS, ROWS.column_names)


def test_missing_values_are_imputed_and_flagged_and_a_constant_column_is_dropped():
    x = SCALER(ROWS)
    assert np.isfinite(x).all() and list(SCALER.groups) == ["age", "spend", "place"]
    _, flag = x[:, SCALER.groups["spend"]].T
    assert ((flag == flag[0]) == (np.arange(200) % 4 == 0)).all()


def test_a_column_keeps_its_order_and_a_vector_its_angles():
    x = SCALER(ROWS)
    assert (np.argsort(x[:, SCALER.groups["age"][0]]) == np.argsort(ROWS["age\x1f"].to_numpy())).all()
    centred = VECTORS - VECTORS.mean(axis=0)
    np.testing.assert_allclose(x[:, SCALER.groups["place"]], centred / np.linalg.norm(centred.std(axis=0)), atol=1e-5)


def test_a_row_is_scaled_the_same_whatever_rows_come_with_it():
    np.testing.assert_array_equal(SCALER(ROWS[:5]), SCALER(ROWS)[:5])


def test_a_column_that_the_tables_no_longer_give_is_named():
    with pytest.raises(InputError, match="the saved model reads 'spend'"):
        SCALER(ROWS.drop_columns("spend\x1f"))

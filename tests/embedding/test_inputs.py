import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphops.hashing import node_keys
from graphops.matrix.norf import norf, norf_sphere


@pytest.mark.parametrize("make", [norf, norf_sphere])
def test_random_features_are_nearly_orthogonal(make):
    x = make(node_keys(pa.array(range(600))), 512, 3).astype(float)
    products = (x @ x.T)[np.triu_indices(600, 1)]
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), 1, atol=1e-6)
    assert abs(products.mean()) < 1e-3
    assert products.std() == pytest.approx(512**-0.5, rel=0.02)
    assert (products > 0.1).mean() < np.exp(-512 * 0.1**2 / 2)
    assert (x**4).mean() * 512**2 == pytest.approx(1 if make is norf else 3, rel=0.03)


@given(st.sampled_from([norf, norf_sphere]), st.integers(0, 198), st.integers(1, 199))
def test_any_columns_of_random_features_agree(make, first, count):
    keys, columns = node_keys(pa.array([5, -1, 77])), slice(first, first + count)
    np.testing.assert_array_equal(make(keys, 199, 1, columns), make(keys, 199, 1)[:, columns])

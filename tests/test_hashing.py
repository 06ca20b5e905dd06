import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from graphops.hashing import mix, node_keys
from graphops.matrix.norf import norf


def test_hashes_never_change():
    """Users' saved vectors depend on them. The first value is SplitMix64's published first output for seed 0."""
    assert mix(np.zeros(1, np.uint64))[0] == 0xE220A8397B1DCDAF
    signs = norf(node_keys(pa.array(["7", "node seven"])), 16, 0) > 0
    assert np.packbits(signs).tolist() == [59, 98, 168, 205]


@given(st.lists(st.text(max_size=30) | st.integers(-(2**64), 2**64).map(str), min_size=1, max_size=20, unique=True))
def test_a_key_depends_on_the_id_alone(ids):
    keys = node_keys(pa.array(ids))
    assert keys.tolist() == [node_keys(pa.array(["pad", text])[1:])[0] for text in ids]
    assert len(set(keys.tolist())) == len(ids)


def test_a_number_and_its_plain_spelling_share_a_key():
    numbers = [0, -5, 2**63 - 1, -(2**63)]
    assert node_keys(pa.array([*map(str, numbers), "x"]))[:4].tolist() == node_keys(pa.array(numbers)).tolist()
    assert node_keys(pa.array(["007"])) != node_keys(pa.array([7]))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphops import InputError
from graphops.io.location import Location
from graphops.runtime.keyed_rows import KeyedRows, LayeredRows, RowPart, fences_of, packed_rows

FIELDS = [("value", "<f2", 3), ("flag", "i1", 1)]


def stored(folder, sizes):
    keys, parts, fences = 10 + 3 * np.arange(sum(sizes), dtype=np.uint64), [], []
    for number, own in enumerate(np.split(keys, np.cumsum(sizes)[:-1])):
        rows = packed_rows(FIELDS, own, {"value": np.repeat(own % 999, 3), "flag": own % 2})
        (folder / str(number)).write_bytes(rows.tobytes() + own.tobytes())
        parts.append(RowPart(Location.of(folder / str(number)), len(own)))
        fences.append(fences_of(own))
    return keys, KeyedRows(FIELDS, parts, np.concatenate(fences))


@given(st.lists(st.sampled_from([0, 1, 255, 256, 900]), min_size=1, max_size=4), st.lists(st.integers(0, 6000)))
def test_rows_are_found_by_their_keys(tmp_path_factory, sizes, wanted):
    (keys, table), wanted = stored(tmp_path_factory.mktemp("rows"), sizes), np.array(wanted, np.uint64)
    found, rows = table.find(wanted)
    np.testing.assert_array_equal(found, np.isin(wanted, keys))
    np.testing.assert_array_equal(rows["value"][:, 2], wanted[found] % 999)
    np.testing.assert_array_equal(table.contains(wanted), found)
    np.testing.assert_array_equal(table.keys_up_to(1000), keys[keys <= 1000])
    assert sum(len(rows) for *_, rows in table.scan(100)) == len(keys)


@pytest.mark.parametrize("at", [9, -5, None], ids=["row", "key", "cut"])
def test_damage_is_named(tmp_path, at):
    keys, table = stored(tmp_path, [300])
    data = bytearray((tmp_path / "0").read_bytes())
    if at:
        data[at] ^= 4
    (tmp_path / "0").write_bytes(data if at else data[:-1])
    with pytest.raises(InputError, match="missing or damaged"):
        table.find(keys)


@given(st.lists(st.sets(st.integers(0, 40)), min_size=1, max_size=4), st.lists(st.integers(0, 50)))
def test_the_latest_layer_with_a_key_answers(tmp_path_factory, layers, wanted):
    folder = tmp_path_factory.mktemp("layers")
    stores = []
    for number, layer in enumerate(layers):
        keys = np.array(sorted(layer), np.uint64)
        rows = packed_rows(FIELDS, keys, {"value": np.repeat(keys, 3), "flag": np.full(len(keys), number)})
        (folder / str(number)).write_bytes(rows.tobytes() + keys.tobytes())
        stores.append(KeyedRows(FIELDS, [RowPart(Location.of(folder / str(number)), len(keys))], fences_of(keys)))
    latest = {key: number for number, layer in enumerate(layers) for key in layer}
    found, rows = LayeredRows(stores).find(np.array(wanted, np.uint64))
    assert found.tolist() == [key in latest for key in wanted]
    assert rows[["key"]].tolist() == [(key,) for key in wanted if key in latest]
    assert rows["flag"][:, 0].tolist() == [latest[key] for key in wanted if key in latest]

import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphops
from graphops import InputError, read_graph
from references import assert_close
from support import RAW, random_tables, run, saved, star, write_graph

PATH = {"src": [1, 2, 3], "dst": [2, 3, 4]}
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 4, 11)]
TABLE = {
    "id": [1, 2, 3, 4],
    "age": [20, None, 40, 90],
    "paying": [True, False, True, True],
    "country": ["fr", "de", "fr", "de"],
    "name": ["a", "b", "c", None],
    "joined": DAYS,
    "taste": [[1.0, 2.0]] * 4,
    "label": [0, 1, 0, 1],
    "split": ["train", "train", "test", "test"],
    "is_test": [False, False, True, True],
}
ENCODED = [[20, 0, 1, 1, 2, 0, 1, 0], [50, 1, 0, 1, 2, 1, 0, 1], [40, 3, 1, 1, 2, 0, 1, 0], [90, 10, 1, 1, 2, 1, 0, 0]]
EVERYTHING = {"columns": {"features": "*"}, "bad_features": "impute"}


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_table_as_it_is(tmp_path, form):
    files = write_graph(tmp_path, PATH, TABLE)
    if form == "csv":
        pa.table(TABLE).to_pandas().to_csv(files["nodes"].replace("parquet", "csv"), index=False)
        files["nodes"] = files["nodes"].replace("parquet", "csv")
    graph = read_graph(**files, **EVERYTHING)
    assert graph.features.tolist() == ENCODED and graph.labels.tolist() == [0, 1, 0, 1]
    kinds = {column["name"]: column["kind"] for column in graph.summary["features"]["columns"]}
    assert list(kinds) == ["age", "country", "joined", "name", "paying", "taste"]
    assert (kinds["country"], kinds["joined"], kinds["taste"]) == ("category", "time", "vector")
    with pytest.raises(InputError, match=r"column 'age', id 2.*impute"):
        read_graph(**files, columns={"features": "*"})


def test_a_trailing_delimiter_adds_no_feature(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,size,\n1,5,\n2,6,\n3,7,\n4,8,\n")
    graph = read_graph(write_graph(tmp_path, PATH)["edges"], tmp_path / "nodes.csv", columns={"features": "*"})
    assert graph.features.tolist() == [[5], [6], [7], [8]]


def test_an_unused_label_and_an_implied_id_are_no_features(tmp_path):
    files = write_graph(tmp_path, PATH, {"user_id": [1, 2, 3, 4], "size": [5, 6, 7, 8], "label": [0, 1, 0, 1]})
    assert read_graph(**files, columns={"features": "*", "label": False}).features.tolist() == [[5], [6], [7], [8]]


def sparse_vectors(dense):
    rows = [np.flatnonzero(row) for row in dense]
    return [
        {"type": 0, "size": dense.shape[1], "indices": some.tolist(), "values": row[some].tolist()}
        for row, some in zip(dense, rows, strict=True)
    ]


def test_sparse_storage_changes_no_value(tmp_path):
    edges, nodes = random_tables()
    words = np.random.default_rng(0).poisson(0.05, (90, 700)).astype(np.float32)
    nodes |= {"words": [None, *sparse_vectors(words)[1:]], "kind": ["a", "b", "c"] * 30}
    files = write_graph(tmp_path, edges, nodes, row_group_size=16) | EVERYTHING
    graph, order = read_graph(**files), np.argsort(nodes["id"])
    words[0] = np.append(words[1:, 0].mean(), np.zeros(699))
    expected = np.hstack([nodes["features"], words, np.eye(3)[np.arange(90) % 3], np.eye(90)[:, :1]])
    np.testing.assert_allclose(graph.features, expected[order], rtol=1e-6)
    candidates = [{"name": "raw", **RAW}, {"name": "scaled", "features": "scaled", "dim": 20}]
    results = run(tmp_path / "out", files, candidates, {"shards": 3}, save="all")
    for settings in candidates:
        assert_close(
            saved(tmp_path / "out", f"{settings['name']}-2")[1], graphops.embed(graph, **settings).numpy(), 1e-4
        )
    described = {column["name"]: column for column in results["graph"]["features"]["columns"]}
    assert "TF-IDF" in described["words"]["scaling"] and "mean" in described["words"]["missing"]
    assert "19 principal components" in (tmp_path / "out/report.html").read_text()


def test_a_wide_sparse_table_is_never_stored_dense(tmp_path):
    edges, nodes = random_tables(nodes=1500, edges=4000)
    columns = np.random.default_rng(0).integers(4000, size=(1500, 5)) + np.arange(5) * 4000
    nodes["features"] = [{"type": 0, "size": 20_000, "indices": row, "values": [1.0] * 5} for row in columns.tolist()]
    run(tmp_path / "out", write_graph(tmp_path, edges, nodes), ["context"], keep="all", save="none")
    assert sum(path.stat().st_size for path in (tmp_path / "out").rglob("*.bundle")) < 1500 * 20_000 * 4


@given(st.integers(0, 99), st.sampled_from([1e-6, 1e6, -1.0]))
def test_scaling_ignores_units(seed, factor):
    random = np.random.default_rng(seed)
    x = np.column_stack(
        [random.normal(7, 1, 400), random.lognormal(0, 3, 400), random.random(400) < 0.2, np.full(400, 3)]
    ).astype(np.float32)
    plain, scaled = (
        graphops.embed(star(399, features=values), layers=0, features="scaled", normalize=False).numpy()
        for values in (x, x * np.float32(factor))
    )
    np.testing.assert_allclose(np.sign(factor) * scaled[:, :4], plain[:, :4], atol=0.1 if factor < 0 else 1e-4)
    np.testing.assert_allclose(plain[:, :4].std(axis=0), [1, 1, x[:, 2].std(), 0], atol=0.05)
    assert abs(plain[:, 1]).max() < 3  # the tail is tamed

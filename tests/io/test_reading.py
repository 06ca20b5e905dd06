"""Each form in docs/inputs.md gives the right graph or the right message."""

import datetime
import gzip
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphops
from graphops import InputError, read_graph
from support import edge_set, run, saved, write, write_graph

PATH = {"src": [1, 2, 3], "dst": [2, 3, 4]}
PATH_EDGES = {(1, 2), (2, 3), (3, 4)}
IDS = [1, 2, 3, 4]
TINY = [{"name": "a", "dim": 8}]


@pytest.fixture
def with_nodes(tmp_path):
    def read(columns, /, **settings):
        return read_graph(**write_graph(tmp_path, PATH, {"id": IDS} | columns), **settings)

    return read


@pytest.fixture
def text_file(tmp_path):
    def make(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return make


class TestLayout:
    def test_spark_folder(self, tmp_path):
        root = tmp_path / "_root"
        write(root / "part-0.snappy.parquet", {"src": [1, 2], "dst": [2, 3]})
        write(root / "part-1", {"dst": pa.array([4], pa.int8()), "src": pa.array([3], pa.uint16())}, compression="zstd")
        write(root / "part-2.parquet", {"other": pa.array([], pa.string())})
        write(root / "_temporary/0/part-9.parquet", {"src": [8], "dst": [9]})
        for name in ("_SUCCESS", ".part-0.crc"):
            (root / name).touch()
        assert edge_set(read_graph(root)) == edge_set(read_graph(root / "part-*")) == PATH_EDGES

    @pytest.mark.parametrize("codec", ["none", "gzip", "brotli", "lz4"])
    def test_parquet_goes_by_its_magic_bytes(self, tmp_path, codec):
        assert edge_set(read_graph(write(tmp_path / "a [1].csv", PATH, compression=codec))) == PATH_EDGES

    def test_one_huge_row_group_is_read_in_pieces(self, tmp_path):
        rows = 2_300_000
        path = write(
            tmp_path / "e", {"src": np.arange(rows) % 1000, "dst": 1000 + np.arange(rows) // 1000}, row_group_size=rows
        )
        graph = read_graph(path)
        assert (graph.num_nodes, graph.num_edges) == (3300, rows)

    @pytest.mark.parametrize(("size", "message"), [(0, "part-1 is empty"), (200, "part-1 is truncated")])
    def test_broken_part(self, tmp_path, size, message):
        (tmp_path / "part-1").write_bytes(write(tmp_path / "part-0", PATH).read_bytes()[:size])
        with pytest.raises(InputError, match=message):
            read_graph(tmp_path)

    def test_hive_folders(self, tmp_path):
        write(tmp_path / "day=2026-01-01/part-0", PATH)
        write(tmp_path / "day=2026-01-02/part-0", {"src": [1], "dst": [9]})
        both = read_graph(tmp_path)
        assert both.num_edges == 4 and "2 of 2 partitions by day" in both.summary["notes"][0]
        assert "graph.partitions.day" in both.summary["notes"][0]
        assert edge_set(read_graph(tmp_path, partitions={"day": "2026-01-01"})) == PATH_EDGES
        for wrong, message in (({"day": "2026-01-03"}, "no partition has"), ({"date": 1}, "no folders named")):
            with pytest.raises(InputError, match=message):
                read_graph(tmp_path, partitions=wrong)

    def test_a_hive_column_can_be_the_label(self, tmp_path):
        write(tmp_path / "nodes/label=a%20b/0", {"id": [1, 2]})
        write(tmp_path / "nodes/label=__HIVE_DEFAULT_PARTITION__/0", {"id": [3]})
        graph = read_graph(None, tmp_path / "nodes")
        assert (graph.classes, graph.labels.tolist()) == (("a b",), [0, 0, -1])

    @pytest.mark.parametrize(
        ("mark", "name"),
        [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
    )
    def test_table_formats_are_refused(self, tmp_path, mark, name):
        part = write(tmp_path / "data/day=1/part-0.parquet", PATH)
        write(tmp_path / mark, {"x": [1]})
        for path in (tmp_path, part.parent, tmp_path / "**/*.parquet"):
            with pytest.raises(InputError, match=f"{name}.*superseded"):
                read_graph(path)
        assert edge_set(read_graph([part])) == PATH_EDGES

    @pytest.mark.parametrize(
        "content",
        [
            "src,dst\n1,2\n2,3\n3,4",
            "\ufeffsrc,dst\r\n1,2\r\n2,3\r\n3,4\r\n",
            "src,dst\r1,2\r2,3\r3,4\r",
            "src\tdst\n1\t2\n2\t3\n3\t4\n".encode("utf-16"),
            gzip.compress(b"src dst\n1   2\n 2\t3 \n3 4\n", mtime=0),
            "Edges of March, final\n\nsrc;dst\n1;2\n;\n\n2;3\n3;4\n",
            'Export,,\n,,\n"src", "dst",\n"1", "2",\n2 , 3,\n3,4,\n',
            "src,dst\n1,2\nsrc,dst\n2,3\n3,4\n",
            ",src,dst\n0,1.0,2\n1,2.0,3\n2,3.0,4\n",
            "# SNAP\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n# more\n3\t4\n",
            "1,2\n2,3\n3,4\n",
            "1 2 1700000000\n2 3 1700000001\n3 4 1700000002\n",
        ],
        ids=lambda content: ascii(content[:24]),
    )
    def test_text(self, text_file, content):
        assert edge_set(read_graph(text_file(content))) == PATH_EDGES

    def test_decimal_commas(self, text_file):
        graph = read_graph(text_file("src;dst;weight\n1;2;0,5\n2;3;2\n"), directed=True)
        assert graph.adjacency.weights.tolist() == [0.5, 2]

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            ("src,dst\n1,2\n3\n4,5\n", "line 3: the row '3' has 1 fields"),
            ("alice,bob\ncarol,dave\n", r"graph\.text\.header"),
            ("src,dst\né,b\n".encode("cp1252"), r"graph\.text\.encoding"),
            ("src,dst\n1.23457E+11,2\n", "spreadsheet has rounded"),
            ('src,dst\n1,"2\n3,4\n', "never closed"),
            ("#cats,#dogs\nb,c\n#cats,d\n", r"graph\.text\.comment"),
            ("src\tdst\tweight\n1\t2\t1,234\n", r"graph\.text\.decimal"),
            ("src,dst\n", "empty"),
            (gzip.compress(b"src,dst\n" + b"1,2\n" * 999, mtime=0)[:-9], "truncated"),
            (b"ARROW1\x00\x00" * 9, "neither Parquet nor text"),
            (b"PK\x03\x04\x00\x00" * 9, "truncated or damaged"),
        ],
        ids=lambda value: ascii(value[:20]),
    )
    def test_unclear_text(self, text_file, content, message):
        with pytest.raises(InputError, match=message):
            read_graph(text_file(content))

    def test_a_zip_of_one_table(self, tmp_path):
        pd.DataFrame(PATH).to_csv(path := tmp_path / "edges.csv.zip", index=False)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("__MACOSX/._edges.csv", b"\0")
        assert edge_set(read_graph(path, directed=True)) == PATH_EDGES
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("nodes.csv", "id\n1\n")
        with pytest.raises(InputError, match="an archive of 2 files"):
            read_graph(path)

    def test_ogb_raw_folder(self, tmp_path, text_file):
        files = {
            "edge": "0,1\n1,2\n",
            "num-node-list": "4\n",
            "node-label": "\n3\nnan\n5\n",
            "node-feat": "1,2\n3,4\n5,6\n7,8\n",
        }
        for name, content in files.items():
            text_file(gzip.compress(content.encode()), f"{name}.csv.gz")
        graph = read_graph(tmp_path)
        assert (graph.ids.tolist(), edge_set(graph)) == ([0, 1, 2, 3], {(0, 1), (1, 2)})
        assert (graph.labels.tolist(), graph.classes, graph.features[3].tolist()) == ([-1, 0, -1, 1], (3, 5), [7, 8])

    @pytest.mark.parametrize(
        "names", [(" SRC ", "Dst"), ("source", "target"), ("From", "To"), ("id_1", "id_2"), (":START_ID", ":END_ID")]
    )
    def test_column_names(self, tmp_path, names):
        graph = read_graph(write(tmp_path / "e", {names[1]: PATH["dst"], names[0]: PATH["src"]}), directed=True)
        assert edge_set(graph) == PATH_EDGES and f"source = {names[0]!r}" in graph.summary["notes"][1]

    def test_unclear_column_names(self, tmp_path):
        path = write(tmp_path / "e", {"payer": PATH["src"], "payee": PATH["dst"]})
        with pytest.raises(InputError, match=r"'payer', 'payee'\. Set graph\.columns\.source"):
            read_graph(path)
        assert edge_set(read_graph(path, columns={"source": "payer", "target": "PAYEE"})) == PATH_EDGES
        with pytest.raises(InputError, match="cannot tell which"):
            read_graph(write(tmp_path / "e", PATH | {"from": [1, 1, 1], "to": [5, 6, 7]}))

    def test_neo4j_export(self, text_file):
        nodes = text_file("personId:ID,:LABEL,features:float[]\n1,A,0.5;1\n2,B,2;3\n", "nodes.csv")
        graph = read_graph(text_file(":START_ID,:END_ID,:TYPE\n1,2,KNOWS\n"), nodes)
        assert (graph.classes, graph.features.tolist()) == (("A", "B"), [[0.5, 1], [2, 3]])


class TestIds:
    @pytest.mark.parametrize(
        "ids",
        [
            pa.array([-128, 0, 127], pa.int8()),
            pa.array([-(2**63), 2**53, 2**53 + 1]),
            pa.array([1, 2**64 - 2, 2**64 - 1], pa.uint64()),
            pa.array([Decimal(1), Decimal(10**20 - 2), Decimal(10**20 - 1)], pa.decimal128(20, 0)),
            pa.array([Decimal(1), Decimal(2), Decimal(3)], pa.decimal128(20, 0)),
            pa.array(["007", "7", "NA"]),
            pa.array([" a b", "null", "节点"], pa.large_string()),
            pa.array(["1", "2", "3"]),
            pa.array([uuid.UUID(int=i).bytes for i in (1, 2, 2**127)], pa.uuid()),
        ],
        ids=lambda ids: f"{ids.type}-{ids[1]}",
    )
    def test_ids_come_back_in_their_own_values_and_type(self, tmp_path, ids):
        results = run(tmp_path / "out", write_graph(tmp_path, {"src": ids[:2], "dst": ids[1:]}), TINY, {"shards": 3})
        found = pq.read_table(tmp_path / "out/embeddings/a-2")["id"]
        assert (results["graph"]["edges"], found.type, sorted(found.to_pylist())) == (2, ids.type, ids.to_pylist())

    def test_spelling_matters_in_text_too(self, text_file):
        assert read_graph(text_file("src,dst\n007,7\nNA,null\n")).ids.tolist() == ["007", "7", "NA", "null"]

    def test_dictionaries_that_differ(self, tmp_path):
        for part, (source, target) in enumerate([("a", "b"), ("c", "a")]):
            write(
                tmp_path / str(part),
                {"src": pa.array([source]).dictionary_encode(), "dst": pa.array([target]).dictionary_encode()},
            )
        assert edge_set(read_graph(tmp_path)) == {("a", "b"), ("a", "c")}

    def test_floats(self, tmp_path):
        graph = read_graph(write(tmp_path / "e", {"src": [1.0, 2.0, 3.0, np.nan], "dst": [2, 3, 4, 5]}))
        assert edge_set(graph) == PATH_EDGES and graph.summary["dropped"]["null_id"] == 1
        for odd in (pa.array([1.5]), pa.array([2.0**53]), pa.array([2.0**24], pa.float32())):
            with pytest.raises(InputError, match="may have been rounded"):
                read_graph(write(tmp_path / "e", {"src": odd, "dst": [2]}))

    def test_integers_and_strings(self, with_nodes, tmp_path):
        assert with_nodes({"id": ["4", "3", "2", "1"], "label": [1, 0, 0, 0]}).labels.tolist() == [0, 0, 0, 1]
        for ids in (["01", "2", "3", "4"], [*map(str, range(9000)), "01"]):
            with pytest.raises(InputError, match=r"'01'.*stored as integers"):
                with_nodes({"id": ids})

    def test_other_types_are_refused(self, tmp_path):
        with pytest.raises(InputError, match="integers or strings"):
            read_graph(write(tmp_path / "e", {"src": [datetime.date.min], "dst": [1]}))
        with pytest.raises(InputError, match="integers, strings or dates"):
            read_graph(write(tmp_path / "e", {"src": [datetime.time.min], "dst": [1]}))

    @pytest.mark.parametrize(
        "index", [pd.RangeIndex(1, 5), pd.Index([1, 2, 3, 4], dtype="int32"), pd.RangeIndex(1, 5, name="paper")]
    )
    def test_pandas_index(self, tmp_path, index):
        pd.DataFrame({"f0": [0.5, 1, 2, 3], "f1": 7.0}, index=index).to_parquet(tmp_path / "n", row_group_size=3)
        graph = read_graph(write(tmp_path / "e", PATH), tmp_path / "n", columns={"features": "*"})
        assert graph.ids.tolist() == IDS and graph.features.tolist() == [[0.5, 7], [1, 7], [2, 7], [3, 7]]

    def test_a_default_index_is_not_taken_over_a_likely_id(self, tmp_path):
        pd.DataFrame({"paper": [4, 3, 2, 1], "label": [0, 0, 1, 1]}).to_parquet(tmp_path / "n")
        with pytest.raises(InputError, match=r"graph\.columns\.id"):
            read_graph(write(tmp_path / "e", PATH), tmp_path / "n")

    def test_null_end_points(self, tmp_path):
        path = write(tmp_path / "e", {"src": [1, None], "dst": [2, 3]})
        rows = read_graph(path).summary["rows"]["edges"]
        assert (rows["read"], rows["used"], rows["dropped"]) == (2, 1, {"null_id": 1})
        with pytest.raises(InputError, match=r"column 'src', row 2, has no id"):
            read_graph(path, null_ids="stop")

    def test_end_points_missing_from_the_node_table(self, with_nodes):
        short = {"id": [1, 2, 3], "label": [0, 1, 0]}
        added, dropped = with_nodes(short), with_nodes(short, missing_nodes="drop")
        assert added.labels.tolist() == [0, 1, 0, -1]
        assert added.summary["rows"]["nodes"]["examples"] == {"missing_node": ["4"]}
        assert edge_set(dropped) == {(1, 2), (2, 3)} and dropped.summary["dropped"]["missing_node"] == 1
        with pytest.raises(InputError, match="names the node 4"):
            with_nodes(short, missing_nodes="stop")
        with pytest.raises(InputError, match="no id in common"):
            with_nodes({"id": [7, 8]})

    def test_duplicate_node_rows(self, with_nodes):
        twice = {"id": [1, 2, 3, 4, 2], "label": [0, 0, 1, 1, 1]}
        with pytest.raises(InputError, match="more than one row for the id 2"):
            with_nodes(twice)
        graph = with_nodes(twice, duplicate_nodes="drop")
        assert graph.labels.tolist() == [0, 0, 1, 1] and graph.summary["rows"]["nodes"]["dropped"] == {"duplicate": 1}

    def test_users_and_items_that_both_count_from_one(self, tmp_path):
        graph = write_graph(
            tmp_path, {"user": [1, 2], "item": [1, 1]}, {"id": [1, 1], "space": ["u", "i"], "label": [0, 1]}
        )
        graph |= {"columns": {"source": "user", "target": "item"}, "id_spaces": {"source": "u", "target": "i"}}
        assert run(tmp_path / "out", graph, TINY)["graph"]["edges"] == 2
        table = pq.read_table(tmp_path / "out/embeddings/a-2").to_pydict()
        assert sorted(zip(table["space"], table["id"], strict=True)) == [("i", 1), ("u", 1), ("u", 2)]


class TestResavedTables:
    def test_a_negative_in_brackets_is_not_read_as_a_list(self, text_file):
        amounts = read_graph(None, text_file("id,dim_1,dim_2\n1,0.5,1\n2,(1.25),2\n"))
        assert amounts.features.tolist() == [[0.5, 1], [-1.25, 2]]
        tuples = read_graph(None, text_file('id,features\n1,"(0.5, 1)"\n2,"(-1.25, 2)"\n'))
        assert tuples.features.tolist() == [[0.5, 1], [-1.25, 2]]

    def test_a_total_row_is_pointed_out(self, text_file):
        with pytest.warns(UserWarning, match="holds the id 'Total'"):
            graph = read_graph(text_file("src,dst\n1,2\n", "e.csv"), text_file("id,features\n1,3\n2,4\nTotal,7\n"))
        assert sorted(graph.ids) == [1, 2]
        assert graph.summary["rows"]["nodes"]["dropped"] == {"totals_row": 1}

    @pytest.mark.parametrize("other", ["ROSÉ", "rose\u0301", "rosé."])
    def test_labels_spelled_in_two_ways_are_pointed_out(self, with_nodes, other):
        with pytest.warns(UserWarning, match="count as two classes"):
            assert len(with_nodes({"label": ["rosé", "red", other, "red"]}).classes) == 3

    def test_a_header_alone(self, text_file):
        with pytest.raises(InputError, match="has no rows"):
            read_graph(None, text_file("id,dim_1,dim_2\n"))


class TestEdgesFeaturesAndLabels:
    def test_duplicates_loops_and_isolated_nodes(self, tmp_path):
        files = write_graph(tmp_path, {"src": [1, 1, 2, 3], "dst": [2, 2, 1, 3], "weight": [1, 2, 6, 1]}, {"id": IDS})
        graph = read_graph(**files)
        assert (graph.summary["dropped"], graph.summary["isolated"]) == ({"duplicate": 2, "self_loop": 1}, 2)
        assert read_graph(**files, directed=True).summary["dropped"]["duplicate"] == 1
        assert graphops.embed(graph, epsilon=-1).norm(dim=1).tolist() == pytest.approx([1] * 4)
        for policy, weight in (("max", 6), ("sum", 9), ("mean", 3)):
            assert read_graph(**files, duplicate_edges=policy).adjacency.weights.tolist() == [weight] * 2
        for policy in ("duplicate_edges", "self_loops"):
            with pytest.raises(InputError, match=policy):
                read_graph(**files, **{policy: "stop"})

    def test_weights(self, tmp_path):
        path = write(tmp_path / "e", {"src": [1] * 6, "dst": range(2, 8), "weight": [2, 0, -1, np.nan, None, np.inf]})
        with pytest.raises(InputError, match=r"row 4, has an empty or NaN weight"):
            read_graph(path)
        graph = read_graph(path, bad_weights="drop")
        assert graph.summary["rows"]["edges"]["dropped"] == {"bad_weight": 4, "zero_weight": 1}
        assert graphops.embed(graph).isfinite().all()
        assert read_graph(path, columns={"weight": False}).num_edges == 6

    def test_a_hub(self, tmp_path):
        files = write_graph(tmp_path, {"src": np.zeros(300_000, int), "dst": np.arange(1, 300_001)})
        graph = run(tmp_path / "out", files, TINY, {"shards": 4})["graph"]
        assert graph["hubs"][0] == {"id": "0", "degree": 300_000} and graph["shard_skew"] == pytest.approx(
            2.5, abs=0.02
        )
        assert np.isfinite(saved(tmp_path / "out", "a-2")[1]).all()

    X = np.arange(44, dtype=np.float32).reshape(4, 11)

    @pytest.mark.parametrize(
        "columns",
        [
            {"features": pa.array(X.tolist())},
            {"x": pa.array(X.astype(int).tolist(), pa.large_list(pa.int16()))},
            {"feat": pa.FixedSizeListArray.from_arrays(X.astype(np.float16).ravel(), 11)},
            {"anything": pa.FixedShapeTensorArray.from_numpy_ndarray(X)},
            {"features": [str(row) for row in X.tolist()]},
            dict(sorted((f"dim_{i}", column) for i, column in enumerate(X.T))),
        ],
        ids=["list", "large list", "fixed", "tensor", "text", "columns"],
    )
    def test_feature_forms(self, with_nodes, columns):
        np.testing.assert_array_equal(with_nodes(columns).features, self.X)

    def test_one_scalar_feature(self, with_nodes):
        assert with_nodes({"age": [5, 6, 7, 8]}, columns={"features": "age"}).features.tolist() == [[5], [6], [7], [8]]

    def test_spark_vectors(self, with_nodes):
        dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
        sparse = {"type": 0, "size": 3, "indices": [2], "values": [9.0]}
        rows = [
            sparse,
            dense,
            sparse | {"indices": [], "values": []},
            sparse | {"indices": [0, 1], "values": [4.0, 5.0]},
        ]
        assert with_nodes({"features": rows}).features.tolist() == [[0, 0, 9], [1, 2, 3], [0, 0, 0], [4, 5, 0]]
        with pytest.raises(InputError, match="outside its size"):
            with_nodes({"features": [sparse | {"indices": [3]}] * 4})

    @pytest.mark.parametrize(
        ("bad", "filled"),
        [([1.0], [0, 0]), (None, [0, 0]), ([np.nan, 2], [0, 2]), ([None, 2], [0, 2]), ([1, 1e300], [1, 0])],
    )
    def test_bad_features(self, with_nodes, bad, filled):
        columns = {"features": [[1.0, 1.0], [1.0, 1.0], bad, [1.0, 1.0]]}
        with pytest.raises(InputError, match=r"nodes\.parquet, column 'features', id 3.*bad_features"):
            with_nodes(columns)
        graph = with_nodes(columns, bad_features="zero")
        assert graph.features[2].tolist() == filled and graph.summary["rows"]["nodes"]["mended"] == {"bad_features": 1}

    @pytest.mark.parametrize(
        ("columns", "kind", "expected"),
        [
            ({"label": [10, 2, None, 10]}, "classes", [1, 0, -1, 1]),
            ({"label": ["b", "NA", None, "b"]}, "classes", [1, 0, -1, 1]),
            ({"label": [True, False, None, True]}, "classes", [1, 0, -1, 1]),
            ({"label": [2**60 + 1, 2**60, None, 2**60 + 1]}, "classes", [1, 0, -1, 1]),
            ({"y": [3.0, np.nan, np.nan, np.nan]}, "classes", [0, -1, -1, -1]),
            ({"y": [[5], [2], [2], [5]]}, "classes", [1, 0, 0, 1]),
            ({"label": [0.5, np.nan, 2, 3]}, "real", [[0.5], [np.nan], [2], [3]]),
            ({"labels": [["a"], ["b", "a"], [], None]}, "multilabel", [[1, 0], [1, 1], [0, 0], [np.nan] * 2]),
            ({"labels": [[7], [3, 7], [3], [3]]}, "multilabel", [[0, 1], [1, 1], [1, 0], [1, 0]]),
            ({"labels": [[1, 0], [1, 1], [0, 0], None]}, "multilabel", [[1, 0], [1, 1], [0, 0], [np.nan] * 2]),
            (
                {"label_10": [0, 1, 0, 0], "label_9": [1, 1, 0, None]},
                "multilabel",
                [[1, 0], [1, 1], [0, 0], [np.nan] * 2],
            ),
        ],
    )
    def test_label_forms(self, with_nodes, columns, kind, expected):
        graph = with_nodes(columns)
        assert graph.target_kind == kind
        np.testing.assert_array_equal(graph.labels, expected)

    def test_labels_in_text(self, text_file):
        assert read_graph(None, text_file("id,label\n1,1.0\n2,NA\n3,\n4,1\n5,0\n")).labels.tolist() == [1, -1, -1, 1, 0]
        assert read_graph(None, text_file("id,label\n1,EU\n2,NA\n3,\n")).labels.tolist() == [0, 1, -1]

    def test_a_sentinel_for_unknown(self, with_nodes):
        assert with_nodes({"label": [-1, 0, 1, -1]}, unlabelled=-1).labels.tolist() == [-1, 0, 1, -1]
        with pytest.raises(InputError, match=r"-1, 0 and 1. Set graph\.unlabelled"):
            with_nodes({"label": [-1, 0, 1, 1]})
        assert with_nodes({"label": [-1, 0, 1, 1]}, label_kind="classes").classes == (-1, 0, 1)

    def test_a_few_whole_numbers_that_seldom_repeat_are_no_classes(self, with_nodes):
        speeds = [90, 90, 95, 105, 107, 112, 126, 162, 202, 432, 432, 432]
        assert with_nodes({"id": range(12), "label": speeds}).labels.ravel().tolist() == speeds
        assert with_nodes({"id": range(12), "label": 2 * [10, 20, 30, 40, 50, 60]}).classes == (10, 20, 30, 40, 50, 60)

    @pytest.mark.parametrize("rows", [100, 50_000])
    def test_as_many_classes_as_rows(self, with_nodes, rows):
        columns = {"id": range(rows), "label": range(rows)}
        with pytest.raises(InputError, match="the limit is 4,096"):
            with_nodes(columns)
        assert with_nodes(columns, label_kind="real").labels[-1] == rows - 1

    def test_too_wide_features(self, with_nodes):
        with pytest.raises(InputError, match="the limit is 32,768"):
            with_nodes({"features": [np.zeros(40_000, np.float32)] * 4})


ID_TYPES = [pa.int64(), pa.int32(), pa.uint64(), pa.float64(), pa.decimal128(20, 0), pa.string(), "dictionary"]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=60).filter(
        lambda e: any(a != b for a, b in e)
    ),
    st.lists(st.sampled_from(ID_TYPES), min_size=1, max_size=3),
    st.sampled_from(["parquet", "hive", ",", ";", "\t", "  "]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gzip"]),
    st.booleans(),
    st.booleans(),
)
def test_any_layout_gives_the_same_graph(tmp_path_factory, edges, types, form, encoding, header, directed):
    folder = tmp_path_factory.mktemp("layout")
    for part, kind in enumerate(types):
        rows = edges[part :: len(types)]
        if form in ("parquet", "hive"):
            ends = [pa.array([row[end] for row in rows], pa.int64()) for end in (0, 1)]
            ends = [
                end.cast(pa.string()).dictionary_encode() if kind == "dictionary" else end.cast(kind) for end in ends
            ]
            write(
                folder / (f"part={part}/0" if form == "hive" else str(part)),
                {"dst": ends[1], "src": ends[0]},
                row_group_size=7,
            )
        elif rows:
            text = "".join(f"{a}{form}{b}\r\n" for a, b in [("src", "dst")] * header + rows)
            (folder / str(part)).write_bytes(
                gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
            )
    graph = read_graph(folder, directed=directed)
    plain = read_graph(
        write(tmp_path_factory.mktemp("plain") / "e", dict(zip(("src", "dst"), zip(*edges, strict=True), strict=True))),
        directed=directed,
    )
    arrange = tuple if directed else frozenset
    assert {arrange(map(int, pair)) for pair in edge_set(graph)} == {
        arrange(pair) for pair in edges if pair[0] != pair[1]
    }
    assert graph.num_edges + sum(graph.summary["dropped"].values()) == len(edges)
    order = np.argsort([int(node) for node in graph.ids])
    np.testing.assert_allclose(graphops.embed(graph, 8)[order], graphops.embed(plain, 8), atol=1e-6)

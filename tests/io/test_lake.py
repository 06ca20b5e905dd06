"""Tables written by the formats' own libraries give the graph of their live rows."""

import datetime
import json

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from graphops import InputError, read_graph
from support import edge_set, write

ROWS = pa.table({"src": range(60), "dst": [7 * row % 61 + 1 for row in range(60)], "day": ["a b", "c/%d", "é=1"] * 20})
LIVE = ROWS.filter(pc.field("src") >= 10)


@pytest.fixture
def edges_of(tmp_path):
    return lambda rows: edge_set(read_graph(write(tmp_path / "plain.parquet", rows.to_pydict())))


def _commit(path, change):
    """The library can read a renamed column, but not rename one."""
    logs = sorted((path / "_delta_log").glob("*.json"))
    actions = {key: value for line in logs[0].read_text().splitlines() for key, value in json.loads(line).items()}
    (path / "_delta_log" / f"{len(logs):020}.json").write_text(json.dumps(change(actions)))


class TestDelta:
    def test_deleted_rows_partitions_and_versions(self, tmp_path, edges_of):
        path = tmp_path / "my table"
        deltalake.write_deltalake(path, ROWS, partition_by=["day"])
        deltalake.DeltaTable(path).delete("src < 10")
        assert edge_set(read_graph(path)) == edges_of(LIVE)
        assert edge_set(read_graph({"delta": path, "version": 0})) == edges_of(ROWS)
        for day in ("a b", "c/%d", "é=1"):
            assert edge_set(read_graph(path, partitions={"day": day})) == edges_of(LIVE.filter(pc.field("day") == day))

    def test_a_renamed_column_beside_deleted_rows_and_a_partition(self, tmp_path, edges_of):
        path, mapped = tmp_path / "table", {"delta.columnMapping.mode": "name"}
        rows = ROWS.rename_columns({"src": "old"})
        deltalake.write_deltalake(path, rows, partition_by=["day"], configuration=mapped)
        deltalake.DeltaTable(path).delete("old < 10")

        def rename(actions):
            metadata = actions["metaData"]
            return {"metaData": metadata | {"schemaString": metadata["schemaString"].replace('"old"', '"src"')}}

        _commit(path, rename)
        assert edge_set(read_graph(path)) == edges_of(LIVE)
        assert edge_set(read_graph(path, partitions={"day": "a b"})) == edges_of(LIVE.filter(pc.field("day") == "a b"))

    def test_a_deletion_vector(self, tmp_path, edges_of):
        """The protocol's own example of one held in the log, which deletes the rows 3, 4, 7, 11, 18 and 29."""
        path = tmp_path / "table"
        deltalake.write_deltalake(path, ROWS, configuration={"delta.enableDeletionVectors": "true"})
        vector = {"storageType": "i", "sizeInBytes": 44, "cardinality": 6}
        vector["pathOrInlineDv"] = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
        _commit(path, lambda actions: {"remove": {"path": actions["add"]["path"], "dataChange": True}})
        _commit(path, lambda actions: {"add": actions["add"] | {"deletionVector": vector}})
        assert edge_set(read_graph(path)) == edges_of(ROWS.take(np.delete(np.arange(60), [3, 4, 7, 11, 18, 29])))

    def test_an_unknown_feature_is_refused_by_name(self, tmp_path):
        deltalake.write_deltalake(tmp_path, ROWS)
        features = {"readerFeatures": ["hologram"], "writerFeatures": ["hologram"]}
        _commit(tmp_path, lambda _: {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
        with pytest.raises(InputError, match="hologram"):
            read_graph(tmp_path)


def test_iceberg_with_deletes_a_partition_and_a_renamed_column(tmp_path, edges_of):
    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("db")
    rows = ROWS.rename_columns({"src": "old"})
    table = catalog.create_table("db.edges", rows.schema)
    table.update_spec().add_identity("day").commit()
    table.append(rows)
    table.update_schema().rename_column("old", "src").commit()
    table.delete("src < 10")
    source = {"iceberg": table.metadata_location}
    assert edge_set(read_graph(source)) == edges_of(LIVE)
    assert edge_set(read_graph(source, partitions={"day": "c/%d"})) == edges_of(LIVE.filter(pc.field("day") == "c/%d"))
    with pytest.raises(InputError, match=r"no such snapshot|Snapshot not found"):
        read_graph(source | {"version": 5})


@pytest.fixture
def empty_iceberg(tmp_path):
    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("db")
    return catalog.create_table("db.edges", ROWS.schema)


@pytest.mark.parametrize("is_partitioned_later", [True, False])
def test_a_partition_has_the_rows_that_were_written_before_it(empty_iceberg, edges_of, is_partitioned_later):
    empty_iceberg.append(ROWS[:45])
    if is_partitioned_later:
        empty_iceberg.update_spec().add_identity("day").commit()
    empty_iceberg.append(ROWS[45:])
    found = read_graph({"iceberg": empty_iceberg.metadata_location}, partitions={"day": "a b"})
    assert edge_set(found) == edges_of(ROWS.filter(pc.field("day") == "a b"))
    found = read_graph({"iceberg": empty_iceberg.metadata_location}, partitions={"day": {"from": "a c"}})
    assert edge_set(found) == edges_of(ROWS.filter(pc.field("day") >= "a c"))


def test_an_imported_file_is_read_under_its_former_names(empty_iceberg, edges_of, tmp_path):
    empty_iceberg.add_files([f"file://{write(tmp_path / 'imported.parquet', ROWS[:45].to_pydict())}"])
    empty_iceberg.append(ROWS[45:])
    empty_iceberg.update_schema().rename_column("src", "source").rename_column("dst", "target").commit()
    assert edge_set(read_graph({"iceberg": empty_iceberg.metadata_location})) == edges_of(ROWS)


def test_a_delta_feature_that_no_column_uses(tmp_path, edges_of):
    deltalake.write_deltalake(tmp_path / "table", ROWS)
    table = deltalake.DeltaTable(tmp_path / "table")
    table.alter.add_feature(deltalake.TableFeatures.VariantType, allow_protocol_versions_increase=True)
    assert edge_set(read_graph(tmp_path / "table")) == edges_of(ROWS)


def test_sparks_far_future_is_later_than_as_of(tmp_path):
    times = pa.array([datetime.datetime(2025, 1, 1)] * 40 + [datetime.datetime(9999, 12, 31)] * 20)
    columns = {"src": range(60), "dst": range(100, 160), "at": times}
    path = write(tmp_path / "edges.parquet", columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_graph(path, columns={"time": "at"}, as_of="2026-01-01", directed=True).num_edges == 40

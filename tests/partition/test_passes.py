"""However the rows are cut into tasks and relayed, the graph is the same."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphops import InputError, read_graph
from graphops.hashing import node_keys, shard_of
from graphops.io import tables
from graphops.io.inputs import Table, inspect_graph
from graphops.io.settings import GraphSource
from graphops.partition import passes, scan
from graphops.partition.grouping import distinct_by_shard
from graphops.partition.plan import default_shards
from graphops.runtime import exchange
from support import assert_same_scores, edge_set, random_tables, read_results, run, saved, write, write_graph

CANDIDATES = [{"name": "a", "dim": 16, "features": "norf+contextual"}]
EDGES = [(f"n{i}", f"n{(7 * i + 1) % 500}") for i in range(500)]


def assert_same_run(first, second):
    assert_same_scores(read_results(first), read_results(second))
    assert saved(first, "a-2")[0] == saved(second, "a-2")[0]
    np.testing.assert_array_equal(saved(first, "a-2")[1], saved(second, "a-2")[1])


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr(tables, "LEAST_TEXT_BYTES", 300)
    monkeypatch.setattr(passes, "PIECE_ROWS", 30)


def test_relays_change_nothing(tmp_path, monkeypatch):
    graph = write_graph(tmp_path, *random_tables(weighted=True), row_group_size=20)
    run(tmp_path / "direct", graph, CANDIDATES)
    monkeypatch.setattr(exchange, "LOCAL_FAN", 2)
    for module in (passes, scan):
        monkeypatch.setattr(module, "PIECE_ROWS", 30)
    run(tmp_path / "relayed", graph, CANDIDATES, {"shards": 7}, keep="all")
    assert list(tmp_path.glob("relayed/_graphops/scratch/partition-*/edges-from*-from*.json"))
    assert_same_run(tmp_path / "direct", tmp_path / "relayed")


def test_512_shards_need_under_256_open_files(tmp_path):
    graph = write_graph(tmp_path, *random_tables(nodes=1500, edges=4000))
    run(tmp_path / "one", graph, CANDIDATES)
    command = [sys.executable, "-m", "graphops_workflows", "run", "--out", tmp_path / "many"]
    command += ["--edges", graph["edges"], "--nodes", graph["nodes"]]
    command += ["--set", f"candidates={CANDIDATES}", "--set", "resources.shards=512"]
    subprocess.run(["prlimit", "--nofile=256", *command], check=True)
    assert_same_run(tmp_path / "one", tmp_path / "many")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_text_file_is_read_by_several_tasks(tmp_path, short_parts, newline):
    file = tmp_path / "edges.csv"
    file.write_text("\ufeff# a title\nsrc,dst\n" + "".join(f"{a},{b}\n" for a, b in EDGES), newline=newline)
    results = run(tmp_path / "out", {"edges": str(file)}, [{"name": "a", "dim": 8}], keep="all")
    assert len(list(tmp_path.glob("out/_graphops/scratch/partition-*/scan-edges-?.json"))) == 10
    assert results["graph"]["rows"]["edges"]["read"] == len(EDGES)
    assert edge_set(read_graph(file, directed=True)) == set(EDGES)


def test_a_cut_inside_a_quoted_value_is_noticed(tmp_path, short_parts):
    note = '"' + "x,y,z\n" * 20 + 'x,y,z"'  # each of its lines would pass for an edge
    file = tmp_path / "edges.csv"
    file.write_text("src,dst,note\n" + "".join(f"{a},{b},{note}\n" for a, b in EDGES))
    assert edge_set(read_graph(file, directed=True)) == set(EDGES)


def test_a_bad_row_in_a_later_part_is_named_by_its_line(tmp_path, short_parts):
    file = tmp_path / "edges.csv"
    file.write_text("src,dst\n" + "".join(f"{a},{b}\n" for a, b in EDGES * 60) + "a,b,c\n")
    with pytest.raises(InputError, match="line 30,002"):
        read_graph(file)


@settings(derandomize=True, deadline=None)
@given(
    st.integers(-(2**62), 2**62),
    st.sampled_from([1, 300, 2**20, 2**40, 2**60]),
    st.integers(1, 4096),
    st.sampled_from([1, 70_000]),
)
def test_distinct_ids_are_grouped_by_shard(least, span, shards, count):
    ids = least + np.random.default_rng(0).integers(span, size=count)
    distinct, starts, positions = distinct_by_shard(pa.array(ids), shards)
    np.testing.assert_array_equal(distinct.to_numpy()[positions], ids)
    assert len(distinct) == len(np.unique(ids))
    np.testing.assert_array_equal(shard_of(node_keys(distinct), shards), np.repeat(np.arange(shards), np.diff(starts)))


def test_large_passes_are_freed_and_a_damaged_shard_is_still_repaired(tmp_path, small_files, monkeypatch):
    monkeypatch.setattr(passes, "LEAST_RELEASED_BYTES", 1)
    job = {"candidates": [{"name": "a", "dim": 8}], "resources": {"shards": 2}, "keep": "partitions"}
    expected = run(tmp_path, small_files, **job)
    bundles = sorted(tmp_path.glob("_graphops/scratch/partition-*/*.bundle"))
    assert {path.name.split("-")[0] for path in bundles} == {"nodes", "shard"}
    bundles[-1].unlink()
    (tmp_path / "metrics.json").unlink()
    assert_same_scores(run(tmp_path, small_files, **job), expected)


@pytest.mark.parametrize(
    ("rows", "workers", "shards"), [(900_000, 64, 1), (2_000_000, 2, 2), (10_000_000, 2, 4), (100_000_000, 64, 64)]
)
def test_shards_follow_the_workers_where_the_graph_is_large_enough(tmp_path, monkeypatch, rows, workers, shards):
    inputs = inspect_graph(GraphSource(str(write(tmp_path / "edges.parquet", {"src": [1], "dst": [2]}))))
    monkeypatch.setattr(Table, "rows", rows)
    assert default_shards(inputs, workers=workers) == shards

"""Ranges of partitions, and the row groups that `as_of` skips."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphops import InputError, read_graph
from graphops.io.inputs import inspect_graph
from graphops.io.partition_range import PartitionRange
from graphops.io.settings import Columns, GraphSource
from graphops.partition.census import take_census
from support import run, write

DAYS = np.datetime64("2026-03-01") + np.arange(40) // 4
ENDS = {"src": np.arange(40), "dst": np.arange(40) + 1}


@pytest.mark.parametrize(
    ("given", "inside", "outside"),
    [
        ({"from": 2, "to": 10}, ["2", "03", "9.5", "10"], ["1", "11", "100", None]),
        ({"from": "2026-03-02"}, ["2026-03-02", "2026-3-10", "2026-03-02 00:00:00"], ["2026-2-28", "2026-03-01T23:59"]),
        ({"to": datetime.date(2026, 3, 2)}, ["2026-03-02 23:00:00", "2025-12-31"], ["2026-03-02T23:00-05:00"]),
        ({"from": "2026-02", "to": "2026-03"}, ["2026-02-01", "2026-03-31", "2026-03"], ["2026-04-01", "2026-1-31"]),
        ({"from": "b", "to": "d"}, ["b", "cz", "d"], ["a", "da"]),
    ],
)
def test_a_range_includes_its_ends(given, inside, outside):
    wanted = PartitionRange.parse("day", given)
    assert [value for value in inside + outside if value in wanted] == inside


def test_a_range_selects_folders_and_names_what_is_wrong(tmp_path):
    for day in range(1, 5):
        write(tmp_path / f"edges/day=2026-03-0{day}/part-0", {"src": [day], "dst": [10 * day]})
    graph = {"edges": tmp_path / "edges", "partitions": {"day": {"from": "2026-03-02", "to": "{date}"}}}
    results = run(tmp_path / "out", graph, [{"name": "a", "dim": 8}], date="2026-03-03")
    assert [file["path"].split("/")[-2][-2:] for file in results["inputs"]["graph.edges"]] == ["02", "03"]
    for wrong, message in [
        ({"from": "2026-04-01"}, "no partition has day from 2026-04-01"),
        ({"since": "2026-03-01"}, "`from` and `to`"),
        ({"to": 20260302}, "cannot be compared with the partition day=2026-03-01"),
    ]:
        with pytest.raises(InputError, match=message):
            read_graph(tmp_path / "edges", partitions={"day": wrong})


@pytest.fixture
def groups_read(monkeypatch):
    """The row groups that a partition's scan reads. The first rows of a file are inspected without naming any."""
    seen = []
    iter_batches = pq.ParquetFile.iter_batches

    def recording(file, rows, groups, *arguments, **options):
        seen.extend(groups or ())
        return iter_batches(file, rows, groups, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", recording)
    return seen


@pytest.mark.parametrize(
    ("times", "as_of"),
    [
        (pa.array(DAYS), "2026-03-04"),
        (pa.array(DAYS.astype("datetime64[ns]")), "2026-03-04"),
        (pa.array(DAYS.astype("datetime64[s]"), pa.timestamp("ms", "Asia/Tokyo")), "2026-03-04"),
        (pa.array(np.arange(40) // 4), 3),
        (pa.array(np.arange(40) // 4 / 2, pa.float32()), 1.5),
    ],
)
def test_row_groups_after_as_of_are_counted_and_not_read(tmp_path, groups_read, times, as_of):
    order = np.r_[30:35, 0:30, 35:40]  # The last edge in time is the first of its row group.
    edges = pa.table(ENDS | {"time": times}).take(order)
    settings = {"columns": {"time": "time"}, "as_of": as_of}
    skipping = read_graph(write(tmp_path / "a.parquet", edges, row_group_size=5), **settings)
    assert groups_read == [1, 2, 3, 4]
    reading = read_graph(write(tmp_path / "b.parquet", edges, row_group_size=5, write_statistics=False), **settings)
    assert len(groups_read) == 4 + 8
    assert skipping.num_edges == 16 and set(skipping.ids) == set(reading.ids)
    assert skipping.summary["rows"] == reading.summary["rows"]


def test_files_are_skipped_by_their_folder(tmp_path, groups_read):
    for day in range(1, 5):
        write(tmp_path / f"day=2026-03-0{day}/part-0", {"src": [day], "dst": [10 * day]})
    assert read_graph(tmp_path, columns={"time": "day"}, as_of="2026-03-02").num_edges == 2
    assert len(groups_read) == 2


def test_a_later_row_without_a_time_is_still_reported(tmp_path):
    edges = write(tmp_path / "a.parquet", ENDS | {"time": [*range(39), None]}, row_group_size=5)
    with pytest.raises(InputError, match="row 40, has no time"):
        read_graph(edges, columns={"time": "time"}, as_of=3)


@pytest.mark.parametrize(("as_of", "rows"), [(9, 10), (-1, 0)])
def test_skipped_rows_do_not_size_the_job(tmp_path, as_of, rows):
    edges = write(tmp_path / "a.parquet", ENDS | {"time": np.arange(40)}, row_group_size=5)
    inputs = inspect_graph(GraphSource(str(edges), columns=Columns(time="time"), as_of=as_of))
    assert inputs.edges.rows == rows
    assert (take_census(inputs) is None) == (rows == 0)

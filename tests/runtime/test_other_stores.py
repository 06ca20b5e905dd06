"""The job on file systems that behave as Arrow's GCS, Azure and HDFS clients are documented to."""

import errno
import logging
import os

import numpy as np
import pytest
from pyarrow import fs

import chaos
from graphops import InputError, read_graph
from graphops.io import local_copies, location
from graphops.io.location import Location
from graphops_workflows.check import check
from graphops_workflows.cli import main
from graphops_workflows.results import locking
from support import assert_same_scores, run, write

CANDIDATES = [{"name": "a", "dim": 16, "whiten": True}]
SECRET = "c2VjcmV0%3D"


class Store(fs.FSSpecHandler):
    def __init__(self, kind):
        from fsspec.implementations.local import LocalFileSystem

        super().__init__(LocalFileSystem(auto_mkdir=kind != "hdfs"))
        self.kind = kind

    def get_type_name(self):
        return self.kind

    def delete_dir(self, path):
        if not os.path.isdir(path):
            raise OSError(f"Path '{path}' is not a directory") if self.kind == "gs" else self.missing(path)
        super().delete_dir(path)

    def delete_file(self, path):
        if not os.path.exists(path):
            raise self.missing(path)
        super().delete_file(path)

    def move(self, source, target):
        if self.kind == "abfs":
            raise NotImplementedError("FileSystem::Move() needs a hierarchical namespace")
        super().move(source, target)

    def missing(self, path):
        return OSError(errno.EIO, "HDFS Delete failed") if self.kind == "hdfs" else FileNotFoundError(path)


@pytest.fixture
def stores(tmp_path, monkeypatch):
    def connect(uri, endpoint):
        kind, _, rest = uri.partition("?")[0].partition("://")
        if kind == "abfs" and rest.endswith("/"):
            raise InputError("Missing container name in Azure Blob File System URI")
        return fs.PyFileSystem(Store(kind)), str(tmp_path / "store" / rest)

    monkeypatch.setattr(location, "_connect", connect)
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.02)
    return tmp_path / "store"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # the lease's thread dies too
@pytest.mark.parametrize("root", ["gs://bucket", "abfs://account.blob.core.windows.net/container", "hdfs://host"])
def test_a_job_runs_is_killed_resumes_and_is_checked(stores, tmp_path, small_files, root):
    with chaos.Saboteur("kill", 120).at_work(), pytest.raises(chaos.Killed):
        run(f"{root}/out", small_files, CANDIDATES, {"shards": 2})
    assert check(f"{root}/out").status == "unfinished"
    results = run(f"{root}/out", small_files, CANDIDATES, {"shards": 2})
    assert results["timings"]["stages"]["partition"]["reused"]
    assert_same_scores(results, run(tmp_path / "local", small_files, CANDIDATES))
    assert check(f"{root}/out", f"{root}/history").status == "fine"
    assert not [name for name in Location.of(f"{root}/out").files() if "scratch" in name or "staging" in name]
    assert main(["run", f"{root}/out/recipe.yaml", "--out", f"{root}/next"]) == 0


def test_no_secret_is_shown_or_stored(stores, tmp_path, small_files, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    query = f"?sv=2024&sig={SECRET}&region=eu"
    Location.of(f"gs://bucket/edges{query}").write(Location.of(small_files["edges"]).read())
    flags = [
        "--out",
        f"gs://bucket/out{query}",
        "--set",
        "candidates=[paper]",
        "--set",
        f"scratch=gs://bucket/s{query}",
    ]
    for command, edges, code in (("run", "missing", 2), ("plan", "edges", 0), ("run", "edges", 0)):
        assert main([command, "--edges", f"gs://bucket/{edges}{query}", *flags]) == code
    assert main(["check", f"gs://bucket/out{query}", "--history", f"gs://bucket/history{query}"]) == 0
    assert main(["run", f"gs://bucket/out/recipe.yaml{query}", "--out", str(tmp_path / "next")]) == 2
    printed = "".join(capsys.readouterr()) + caplog.text
    assert "sig=***&region=eu" in printed and "give the path again" in printed and SECRET not in printed
    assert not [path for path in stores.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "container",
    [
        "abfs://account.blob.core.windows.net/box",
        "abfss://box@account.dfs.core.windows.net",
        "abfs://account@127.0.0.1:10000/box",
        "abfs://account@box",
    ],
)
def test_azure_uris_as_arrow_parses_them(container):
    assert Location.of(f"{container}/a b/c%20").resolve()[1] == "box/a b/c%20"


def test_a_remote_table_is_downloaded_once_and_again_when_it_changes(stores, tmp_path, monkeypatch):
    fetched = []
    cached_range = local_copies.cached_range

    def counting(identity, at, size, fetch):
        return cached_range(identity, at, size, lambda: fetched.append(size) or fetch())

    monkeypatch.setattr(local_copies, "cached_range", counting)
    local_copies.limit_local_copies(1 << 30)
    for seed in range(2):
        ends = np.random.default_rng(seed).integers(10**9, size=(2, 20_000))
        data = write(tmp_path / "edges", {"src": ends[0], "dst": ends[1]}).read_bytes()
        Location.of("gs://bucket/edges").write(data)
        fetched.clear()
        for _ in range(3):
            assert set(read_graph("gs://bucket/edges").ids) == set(ends.ravel())
        assert len(data) / 2 < sum(fetched) < 1.5 * len(data)

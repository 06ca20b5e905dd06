"""`graphops export`: its time beside each database's own bulk load, and its peak memory."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import ROOT, main, seconds, table
from graphops.io.vectors import as_lists
from graphops.predict.reasons import REASONS_TYPE
from graphops_workflows.results.output import OutputFolder

_PARTS = 10
_PREDICTIONS = 10_000_000
_VECTORS = 1_000_000
_WIDTH = 128
# A child's peak memory starts at its parent's, so it reads its own from the kernel's count for the new program.
_EXPORT = """import re, sys, time
from graphops_workflows.export import export
started = time.perf_counter()
export(*sys.argv[1:])
print(time.perf_counter() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def _reasons(random: np.random.Generator, rows: int) -> pa.Array:
    """Return three reasons for each row, as a question has by default."""
    names = pa.array(["days since the latest order", "number of orders in the last 90 days", "mean price of orders"])
    numbers = random.random((3, 3 * rows), np.float32)
    fields = [names.take(random.integers(len(names), size=3 * rows)), *map(pa.array, numbers)]
    entries = pa.StructArray.from_arrays(fields, fields=list(REASONS_TYPE.value_type))
    return pa.ListArray.from_arrays(3 * np.arange(rows + 1), entries)


def _write_run(folder: Path) -> None:
    """Write outputs with the columns of a yes-or-no question, and of a graph's embeddings."""
    random = np.random.default_rng(0)
    OutputFolder(str(folder)).replace_files({})
    for part in range(_PARTS):
        rows = _PREDICTIONS // _PARTS
        chance = random.random(rows, np.float32)
        predictions = {
            "id": part * rows + np.arange(rows),
            "time": np.full(rows, np.datetime64("2026-01-01", "us")),
            "prediction": chance > 0.5,
            "probability": chance,
            "probabilities": as_lists(np.stack([1 - chance, chance], axis=1)),
            "fallback": chance < 0.01,
            "reasons": _reasons(random, rows),
        }
        rows = _VECTORS // _PARTS
        vectors = {
            "id": part * rows + np.arange(rows),
            "embedding": as_lists(random.random((rows, _WIDTH), np.float32)),
        }
        for name, columns in (("predictions", predictions), ("embeddings", vectors)):
            (folder / name).mkdir(exist_ok=True)
            pq.write_table(
                pa.table(columns, metadata={"classes": "[false, true]"}), folder / name / f"part-{part}.parquet"
            )


def _export(run: Path, output: str, destination: object) -> tuple[float, str]:
    printed = subprocess.check_output([sys.executable, "-c", _EXPORT, run, output, str(destination)], text=True)
    taken, kibibytes = printed.split()[-2:]  # after any progress bar of DuckDB
    return float(taken), f"{int(kibibytes) / 1024:,.0f} MiB"


def _duckdb_load(folder: Path, output: str) -> None:
    with duckdb.connect(folder / "own.duckdb") as connection:
        connection.execute("create table own as from read_parquet(?)", [str(folder / "rows.parquet")])


def _sqlite_load(folder: Path, output: str) -> None:
    query = f"select sql from sqlite_master where name = '{output}'"
    create = subprocess.check_output(["sqlite3", folder / "rows.sqlite", query], text=True)
    subprocess.run(
        ["sqlite3", folder / "own.sqlite", create, f".import --csv --skip 1 {folder}/rows.csv {output}"], check=True
    )


def _postgres_load(url: str, folder: Path, output: str) -> float:
    """Time psql's \\copy of the exported rows, from a file in PostgreSQL's binary format, which it reads fastest."""
    psql = partial(subprocess.run, check=True, cwd=folder)
    psql(["psql", "-q", url, "-c", f"\\copy {output} to rows.bin binary", "-c", f"create table own (like {output})"])
    taken = seconds(lambda: psql(["psql", "-q", url, "-c", "\\copy own from rows.bin binary"]))
    psql(["psql", "-q", url, "-c", f"drop table own, {output}"])
    return taken


def export_speed() -> str:
    """Needs the programs psql and sqlite3, and starts a PostgreSQL server as the tests do."""
    sys.path.append(str(ROOT / "tests"))
    from servers import postgres

    lines = []
    with tempfile.TemporaryDirectory() as run, postgres("benchmark") as url:
        _write_run(Path(run))
        for output, label in (
            ("predictions", f"{_PREDICTIONS:,} predictions"),
            ("embeddings", f"{_VECTORS:,} vectors of {_WIDTH}"),
        ):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                targets: dict[str, tuple[object, Callable[[], float] | None]] = {
                    "Parquet": (folder / "rows.parquet", None),
                    "CSV": (folder / "rows.csv", None),
                    "SQLite": (folder / "rows.sqlite", partial(seconds, partial(_sqlite_load, folder, output))),
                    "DuckDB": (folder / "rows.duckdb", partial(seconds, partial(_duckdb_load, folder, output))),
                    "PostgreSQL": (url, partial(_postgres_load, url, folder, output)),
                }
                for product, (destination, own_load) in targets.items():
                    taken, memory = _export(Path(run), output, destination)
                    own = own_load and own_load()
                    comparison = (f"{own:.1f} s", f"{taken / own:.1f}×") if own else ("", "")
                    lines.append([label, product, f"{taken:.1f} s", *comparison, memory])
    return table(["Rows", "Destination", "Export", "Own bulk load", "Ratio", "Peak memory"], lines)


SECTIONS = {"export": export_speed}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

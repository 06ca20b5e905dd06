"""What an update costs beside a full night, and how close 30 nights of updates stay to recomputing.

`update-costs` times the default job, and `update-scale` one narrow candidate, which makes larger graphs affordable.
`--edges N...` sets the sizes of their generated graphs.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import graphops_workflows
from benchmarks.common import at_hand, graph_files, main, table
from graphops.io.location import Location
from graphops.synthetic import BlockModel
from graphops.update.edge_index import EDGES
from graphops.update.running_rows import RUNNING
from graphops_workflows.check import check
from graphops_workflows.export import export
from graphops_workflows.generate import generate

SIZES = [1_000_000, 10_000_000]  # in edges; `--edges` replaces them
NARROW_SIZES = [10_000_000, 100_000_000]  # likewise
NIGHTS = 30
GROWTH = 0.01
GRAPHS = ["cora", "lastfm-asia", "airports-usa", "patents-over-time", "dblp-over-time"]
_DEGREE = 20
_CLASSES = 5
_NARROW = {"name": "deep", "weights": "mean", "epsilon": -0.7, "dim": 32, "layers": 8}  # as in benchmarks/scale.py
# The CPU time of Ray's workers is not counted as the command's, so the large graphs run in one process too.
_RESOURCES = ("--set", "resources.executor=inline", "--set", "resources.memory=4GiB")
_COST_COLUMNS = ["Edges", "Night", "Nodes written", "CPU time", "Output", "Beside the full night"]


class _Cost(NamedTuple):
    cpu_seconds: float
    written: int
    results: dict[str, Any]


def _command(out: Path, *arguments: object) -> _Cost:
    """Run `graphops` in a process of its own, so that its imports count too."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "graphops_workflows", *map(str, arguments), "--out", str(out)]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    results = json.loads((out / "metrics.json").read_text())
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return _Cost(cpu_seconds, sum((results["files"] | results["recipe_files"]).values()), results)


def _costs(edges: int, work: Path, *, predict: bool = False, is_narrow: bool = False) -> list[list[str]]:
    """Time a full night, and updates with 1% and 0.01% more edges, after a first run on a block model."""
    nodes = 2 * edges // _DEGREE
    generate(BlockModel(nodes, _DEGREE, _CLASSES, 0.7), Location.of(work / "data"))
    tables = ["--edges", work / "data/edges", "--nodes", work / "data/nodes"]
    resources = _RESOURCES if is_narrow else ()
    candidates = ("--set", f"candidates={json.dumps([_NARROW])}") if is_narrow else ()
    _command(work / "first", "run", *tables, "--set", f"predict={predict}", *candidates, *resources)
    updates = {}
    for share in (GROWTH / 100, GROWTH):
        more = BlockModel(nodes, _DEGREE * share, _CLASSES, 0.7, seed=1)
        for name, part, edge_rows in more.parts():
            if name == "edges":
                more.write_part(name, part, edge_rows, Location.of(work / f"data/edges/new-{part}.parquet"))
        updates[share] = _command(work / f"update-{share}", "update", work / "first", *resources)
        assert not updates[share].results["update"]["is_full"]
        shutil.rmtree(work / f"update-{share}")
    shutil.rmtree(work / "first/embeddings")  # A full night does not read them, and needs the disk.
    full = _command(work / "full", "run", work / "first/recipe.yaml", *resources)
    files = full.results["recipe_files"]
    kept = sum(size for name, size in files.items() if name.startswith((f"recipe/{EDGES}", f"recipe/{RUNNING}")))

    def cells(cost: _Cost) -> list[str]:
        return [f"{cost.cpu_seconds:.1f} s", f"{cost.written / 2**20:,.0f} MiB"]

    rows = [
        [
            f"{edges:,}" + ", with predictions" * predict,
            "Full",
            f"{nodes:,}",
            *cells(full),
            f"{kept / full.written:.0%} of it is kept for updates",
        ]
    ]
    for share, cost in sorted(updates.items(), reverse=True):
        changed = f"{cost.results['update']['changed_nodes']:,}"
        ratio = f"**{cost.cpu_seconds / full.cpu_seconds:.2f}×** the CPU time"
        rows.append(["", f"{100 * share:g}% new edges", changed, *cells(cost), ratio])
    return rows


def costs() -> str:
    """Return the table of each night's CPU time and output, without and with a predictor."""
    rows = []
    for edges, predict in product(SIZES, (False, True)):
        with tempfile.TemporaryDirectory() as work:
            rows += _costs(edges, Path(work), predict=predict)
    return table(_COST_COLUMNS, rows)


def narrow_costs() -> str:
    """Return the same table for a job with one narrow candidate and no predictor."""
    rows = []
    for edges in NARROW_SIZES:
        with tempfile.TemporaryDirectory() as work:
            rows += _costs(edges, Path(work), is_narrow=True)
    return table(_COST_COLUMNS, rows)


def write_nights(name: str, work: Path) -> pd.Series:
    """Write a graph's edges and nodes as one partition for each night, and return the labels that are hidden.

    Edges come in their order of time if they have one, and otherwise in a random order. A node comes with its first
    edge. Half of the first night's nodes have their label, and no later one has.
    """
    edges, nodes = (pd.read_parquet(graph_files(name)[part]) for part in ("edges", "nodes"))
    edges = edges.sample(frac=1, random_state=0)
    edges = edges.sort_values("time", kind="stable") if "time" in edges else edges
    ends = np.rint(len(edges) * (1 + GROWTH) ** (np.arange(NIGHTS + 1) - NIGHTS))
    edges = edges[["src", "dst"]].assign(night=np.searchsorted(ends, np.arange(len(edges)), "right"))
    arrival = edges.melt("night", value_name="id").groupby("id")["night"].min()
    nodes = nodes.filter(["id", "label", "features"]).join(arrival, on="id", how="inner")
    is_hidden = (nodes["night"] > 0) | (np.random.default_rng(0).random(len(nodes)) < 0.5)
    hidden = nodes[is_hidden].set_index("id")["label"].dropna()
    nodes["label"] = nodes["label"].convert_dtypes().mask(is_hidden)
    for part, frame in {"edges": edges, "nodes": nodes}.items():
        for night, rows in frame.groupby("night"):
            (work / part / f"night={night}").mkdir(parents=True)
            rows.drop(columns="night").to_parquet(work / part / f"night={night}/part-0.parquet", index=False)
    return hidden


def _until(night: int) -> dict[str, Any]:
    return {"graph.partitions": {"night": {"to": night}}}


def _current(run: Path, output: str) -> pd.DataFrame:
    export(str(run), output, str(run.parent / "current.parquet"))
    return pq.read_table(run.parent / "current.parquet").to_pandas().set_index("id").sort_index()


def _accuracy(run: Path, hidden: pd.Series) -> float:
    predicted = _current(run, "predictions")["prediction"]
    present = hidden.index.intersection(predicted.index)
    return float((predicted[present] == hidden[present]).mean())


def recomputed(work: Path, night: int, hidden: pd.Series) -> tuple[float, np.ndarray]:
    """Return the accuracy and the vectors of the first night's recipe on all of a later night's graph."""
    out = work / "recomputed"
    graphops_workflows.run(work / "runs/00/recipe.yaml", out=out, overrides=_until(night))
    found = _accuracy(out, hidden), np.stack(_current(out, "embeddings")["embedding"])
    shutil.rmtree(out)
    return found


def _distance(vectors: np.ndarray, expected: np.ndarray) -> float:
    """Return the root mean square distance between two sets of vectors, as a multiple of the second's spread."""
    spreads = np.linalg.norm(expected - np.median(expected, axis=0), axis=1)
    return float(np.sqrt(np.mean((np.linalg.norm(vectors - expected, axis=1) / spreads.clip(np.median(spreads))) ** 2)))


def follow(work: Path, hidden: pd.Series) -> pd.DataFrame:
    """Update night after night from a run with default settings, and return each night's figures."""
    graph = {"edges": str(work / "edges"), "nodes": str(work / "nodes")}
    graphops_workflows.run({"graph": graph, "predict": True}, out=work / "runs/00", overrides=_until(0))
    check(str(work / "runs/00"), str(work / "history"))
    nights = []
    for night in range(1, NIGHTS + 1):
        out = work / f"runs/{night:02}"
        update = graphops_workflows.update(work / "runs", out=out, overrides=_until(night))["update"]
        accuracy, vectors = recomputed(work, night, hidden)
        figures = {"updated": _accuracy(out, hidden), "recomputed": accuracy, "is_full": update["is_full"]}
        figures["error"] = update.get("error")
        figures["distance"] = _distance(np.stack(_current(out, "embeddings")["embedding"]), vectors)
        nights.append(figures | {"is_fine": check(str(out), str(work / "history")).status == "fine"})
    return pd.DataFrame(nights, range(1, NIGHTS + 1))


def summary(name: str, nights: pd.DataFrame) -> list[str]:
    """Return one graph's row of the table. The errors are those of the night with the largest stated one."""
    losses = nights["recomputed"] - nights["updated"]
    worst = nights.loc[nights["error"].idxmax()]
    return [
        name,
        "time" if "time" in pq.read_schema(graph_files(name)["edges"]).names else "random",
        f"{nights['recomputed'].iloc[-1]:.3f}",
        f"{losses.mean():.3f}",
        f"{losses.max():.3f}",
        ", ".join(map(str, nights.index[nights["is_full"]])),
        f"{worst['error']:.2f}, {worst['distance']:.2f}",
        str((~nights["is_fine"]).sum()),
    ]


def accuracy() -> str:
    """Return the table that compares updates with recomputing, on each graph that is at hand."""
    rows = []
    for name in at_hand(GRAPHS):
        with tempfile.TemporaryDirectory() as work:
            rows.append(summary(name, follow(Path(work), write_nights(name, Path(work)))))
    header = ["Graph", "Order", "Recomputed, on night 30", "Mean loss", "Largest loss", "Full runs"]
    return table([*header, "Largest error: stated, real", "Alarms"], rows)


SECTIONS = {"update-costs": costs, "update-scale": narrow_costs, "update-accuracy": accuracy}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--edges", type=int, nargs="+")
    given, sys.argv[1:] = parser.parse_known_args()
    for sizes in (SIZES, NARROW_SIZES):
        sizes[:] = given.edges or sizes
    main(__doc__, SECTIONS)

"""How the cost grows with the graph and with its shards. A billion edges need about 55 GB in the temporary folder."""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import graphops_workflows
from benchmarks.common import files_of, graph_files, main, ratio, seconds, table
from benchmarks.jobs import Watched, gib, run_job
from benchmarks.object_store import counting_s3
from graphops.io.location import Location
from graphops.synthetic import BlockModel
from graphops_workflows.generate import generate
from graphops_workflows.results.document import name_of

_SIZES = {"0.5M, 10M": 500_000, "5M, 100M": 5_000_000, "50M, 1B": 50_000_000}
_CANDIDATE = {"name": "deep", "weights": "mean", "epsilon": -0.7, "dim": 32, "layers": 8}
_RESOURCES = {"executor": "ray", "actors": 1, "threads": 2, "memory": "14GiB"}


def _run(nodes: int) -> Watched:
    with tempfile.TemporaryDirectory() as folder:
        generate(BlockModel(nodes, 40, 7, 0.8), Location.of(folder))
        job = {"graph": files_of(Path(folder)), "candidates": [_CANDIDATE], "resources": _RESOURCES}
        return run_job(Path(folder), job, watch=True)


def scale() -> str:
    runs, rows = [], []
    for name, nodes in _SIZES.items():
        runs.append(run := _run(nodes))
        stages = zip(run.results["timings"]["stages"], run.stage_memory, strict=True)
        rows.append([name, *(f"{run.stage(stage):.1f} s, {gib(memory)}" for stage, memory in stages)])
        rows[-1] += [f"{run.seconds:.0f} s, {gib(run.memory)} ({gib(run.planned.total_memory)})"]
        rows[-1] += [f"{gib(run.disk)} ({gib(run.planned.scratch_disk + run.planned.output_disk)})"]
        print(rows[-1], file=sys.stderr)
    names = list(runs[0].results["timings"]["stages"])
    growth = [max(large.stage(name) / small.stage(name) for small, large in pairwise(runs)) for name in names]
    rows.append(["Worst growth for 10×", *(f"{each:.1f}×" for each in growth), "", ""])
    return table(["Nodes, edges", *map(str.capitalize, names), "All (`plan`)", "Disk (`plan`)"], rows)


def _some_vectors(out: Path) -> np.ndarray:
    folder = min(out.glob("embeddings/*"))
    first = next(pq.ParquetFile(min(folder.glob("*.parquet"))).iter_batches(30_000))
    return np.stack(first["embedding"].to_numpy(zero_copy_only=False))


def blocks() -> str:
    """One metric, so that one embedding is saved: two would need 80 GB."""
    rows, vectors = [], []
    with tempfile.TemporaryDirectory() as folder:
        generate(BlockModel(20_000_000, 10, 7, 0.95), Location.of(folder))
        job = {"graph": files_of(Path(folder)), "metrics": ["recoverability"]}
        for memory in ("9GiB", "1GiB"):
            run = run_job(Path(folder), job | {"resources": {"memory": memory, "actors": 2}}, watch=True)
            chosen = run.results["recommended"]
            vectors.append(_some_vectors(Path(folder) / "out"))
            sizes = f"{run.stage('embed'):.0f} s", f"{run.seconds:.0f} s", f"{run.largest_process >> 20:,} MiB"
            rows.append([memory, _layout(run), *sizes, f"{name_of(chosen)}, {chosen['expected']['value']:.4f}"])
            print(rows[-1], run.disk, run.planned, run.results["timings"], file=sys.stderr)
    header = ["`memory`", "Layers", "Embed", "Whole job", "Largest process", "Recommended"]
    gap = np.abs(vectors[0] - vectors[1]).max()
    return f"{table(header, rows)}\n\nIn 30,000 vectors, values differ by at most {gap:.0e}."


def _layout(run: Watched) -> str:
    return run.results["layout"].split(",")[0]


def one_slab() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        generate(BlockModel(10_000_000, 10, 7, 0.8), Location.of(folder))
        job = {"graph": files_of(Path(folder)), "candidates": [_CANDIDATE | {"dim": 8, "layers": 32}], "save": "none"}
        for memory in ("1GiB", "4GiB"):
            one, two = (run_job(Path(folder), job | {"resources": {"memory": memory, "actors": n}}) for n in (1, 2))
            cells = (f"{run.stage('embed'):.0f} s, {_layout(run)}" for run in (one, two))
            rows.append([memory, *cells, ratio([one.stage("embed")], [two.stage("embed")])])
    return table(["`memory`", "One actor", "Two actors", "Ratio"], rows)


def shards() -> str:
    def run(out: str, shards: int) -> None:
        job = {"graph": graph_files("cora"), "candidates": [_CANDIDATE], "resources": {"shards": shards}}
        graphops_workflows.run(job, out=f"{out}/{shards}")

    rows = []
    with tempfile.TemporaryDirectory() as folder, counting_s3("bucket") as traffic:
        run(folder, 1)  # loads the libraries
        for each in (8, 32, 64, 128, 512):
            local, before = seconds(lambda each=each: run(folder, each)), traffic.requests
            if each <= 128:
                run("s3://bucket", each)
            rows.append([each, f"{local:.1f} s", f"{traffic.requests - before:,}" if each <= 128 else ""])
    return table(["Shards", "On a local folder", "Requests to an S3 server"], rows)


SECTIONS = {"shards": shards, "scale": scale, "blocks": blocks, "one_slab": one_slab}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

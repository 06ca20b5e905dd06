"""graphops beside its peers, on the same data and cores. It needs about 40 GB in the temporary folder."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import kernels, peers
from benchmarks.common import alternate, duration, files_of, main, ratio, table
from benchmarks.jobs import Watched, run_job
from graphops.store.location import Location
from graphops.synthetic import BlockModel
from graphops_workflows.generate import generate

REPEATS = 3
HEADER = ["Work", "graphops", "Compared with", "Ratio (range)"]
_CLEORA_JOB = """
import sys, pycleora
graph = pycleora.SparseMatrix.from_files([sys.argv[1]], "complex::reflexive::node")
pycleora.embed(graph, feature_dim=256, num_iterations=8, whiten=False)
"""
_work = tempfile.TemporaryDirectory(prefix="graphops-benchmark-")
WORK = Path(_work.name)


@functools.cache
def generated(nodes: int = 1_000_000, power_law: float | None = None, string_ids: bool = False) -> Path:
    folder = WORK / f"{nodes}-{power_law}-{string_ids}"
    generate(BlockModel(nodes, 20, 7, 0.8, power_law=power_law, string_ids=string_ids), Location.of(folder))
    return folder


def job(folder: Path, layers: int | list[int], **settings: object) -> dict[str, object]:
    candidate = {"name": "deep", "weights": "mean", "epsilon": -0.7, "dim": 256, "layers": layers}
    return {"graph": files_of(folder), "candidates": [candidate]} | settings


def layers() -> str:
    notes: list[str] = []
    rows = [*kernels.layer_rows("uniform degrees", generated(), REPEATS, notes)]
    rows += kernels.layer_rows("power-law degrees", generated(power_law=2.5), REPEATS, notes)
    return "\n\n".join([table(HEADER, rows), " ".join([*notes, kernels.float16_note()])])


def estimator() -> str:
    notes: list[str] = []
    return "\n\n".join([table(HEADER, list(kernels.estimator_rows(REPEATS, notes))), *notes])


def _job_rows() -> Iterator[list[str]]:
    folder = generated()
    text = peers.write_edge_text(pq.read_table(folder / "edges"), folder / "edges.txt")
    ours, cleora = alternate(
        REPEATS,
        lambda: run_job(WORK, job(folder, 8)),
        lambda: subprocess.run([sys.executable, "-c", _CLEORA_JOB, text], check=True),
    )
    yield ["Whole job, 8 layers, saved", duration(ours), f"pycleora, {duration(cleora)}", ratio(cleora, ours)]

    every_batch = {"save": "none", "recoverability": {"adaptive": False}}
    jobs = [job(folder, list(range(1, 10)), **every_batch), job(folder, 9, **every_batch)]
    jobs.append(job(folder, 9, **every_batch, resources={"actors": 1}))
    nine, last, alone = zip(*([run_job(WORK, each) for each in jobs] for _ in range(REPEATS)), strict=True)
    swept, single = ([run.seconds for run in runs] for runs in (nine, last))
    yield [
        "Depths 1 to 9, nothing saved",
        duration(swept),
        f"depth 9 alone, {duration(single)}",
        ratio(swept, single),
    ]
    two, one = ([run.stage("embed") for run in runs] for runs in (last, alone))
    yield ["Embedding stage, two actors", duration(two), f"one actor, {duration(one)}", ratio(one, two)]


def jobs() -> str:
    return table(HEADER, list(_job_rows()))


def _star(leaves: int) -> Path:
    folder = WORK / "star"
    folder.mkdir()
    pq.write_table(pa.table({"src": np.zeros(leaves, np.int64), "dst": np.arange(1, leaves + 1)}), folder / "edges")
    pq.write_table(pa.table({"id": np.arange(leaves + 1), "label": np.arange(leaves + 1) % 7}), folder / "nodes")
    return folder


def scale() -> str:
    def gib(count: float) -> str:
        return f"{count / 2**30:.2f}"

    def row(name: str, run: Watched) -> list[str]:
        stages = " / ".join(f"{stage['seconds']:.0f}" for stage in run.results["timings"]["stages"].values())
        memory = f"{gib(run.memory)} ({gib(run.planned.total_memory)})"
        disk = f"{gib(run.disk)} ({gib(run.planned.scratch_disk + run.planned.output_disk)})"
        print(name, f"{run.seconds:.0f}", stages, memory, disk, file=sys.stderr)
        return [name, f"{run.seconds:.0f}", stages, memory, gib(run.driver_memory), disk]

    graphs = {
        "1M nodes, 10M edges": generated,
        "10M nodes, 100M edges": lambda: generated(10_000_000),
        "The same with string ids": lambda: generated(10_000_000, string_ids=True),
        "A star with 10M leaves": lambda: _star(10_000_000),
    }
    runs, rows = [], []
    for name, make in graphs.items():
        runs.append(run_job(WORK, job(make(), 8), watch=True))
        rows.append(row(name, runs[-1]))
    header = ["Graph", "Seconds", "Partition / sample / embed / score / save", "Peak GiB, all processes (`plan`)"]
    growth = ratio([runs[1].seconds], [runs[0].seconds])
    return (
        f"{table([*header, 'Driver GiB', 'Peak disk GiB (`plan`)'], rows)}\n\n"
        f"Ten times the graph takes {growth} the time."
    )


if __name__ == "__main__":
    main("performance.md", __doc__, {"layers": layers, "estimator": estimator, "jobs": jobs, "scale": scale})

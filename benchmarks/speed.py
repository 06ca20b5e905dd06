"""graphops beside its peers, on the same data and cores. It needs about 5 GB in the temporary folder."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks import kernels, peers
from benchmarks.common import alternate, at_hand, duration, files_of, graph_files, main, ratio, table
from benchmarks.jobs import run_job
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
_FASTRP_JOB = """
import sys, fastrp, numpy, pyarrow.parquet, scipy.sparse
ends = [column.to_numpy() for column in pyarrow.parquet.read_table(sys.argv[1]).columns]
nodes = int(max(map(numpy.max, ends))) + 1
links = scipy.sparse.csr_array((numpy.ones(len(ends[0])), ends), (nodes, nodes))
fastrp.FastRP(256, weights=[0.0] * 8 + [1.0], seed=0).fit_transform(links)
"""
_work = tempfile.TemporaryDirectory(prefix="graphops-benchmark-")
WORK = Path(_work.name)


@functools.cache
def generated(**settings: Any) -> Path:
    folder = Path(tempfile.mkdtemp(dir=WORK))
    generate(BlockModel(1_000_000, 20, 7, 0.8, **settings), Location.of(folder))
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
    ours, on_ray, cleora, fastrp = alternate(
        REPEATS,
        lambda: run_job(WORK, job(folder, 8)),
        lambda: run_job(WORK, job(folder, 8, resources={"executor": "ray"})),
        lambda: subprocess.run([sys.executable, "-c", _CLEORA_JOB, text], check=True),
        lambda: subprocess.run([sys.executable, "-c", _FASTRP_JOB, folder / "edges"], check=True),
    )
    for work, times in (("Whole job, 8 layers, saved", ours), ("The same with `executor: ray`", on_ray)):
        for name, peer in (("pycleora", cleora), ("fastrp", fastrp)):
            yield [work, duration(times), f"{name}, {duration(peer)}", ratio(peer, times)]

    every_batch = {"save": "none", "recoverability": {"adaptive": False}}
    swept, single = alternate(
        REPEATS,
        lambda: run_job(WORK, job(folder, list(range(1, 10)), **every_batch)),
        lambda: run_job(WORK, job(folder, 9, **every_batch)),
    )
    yield ["Depths 1 to 9, unsaved", duration(swept), f"depth 9 alone, {duration(single)}", ratio(swept, single)]


def jobs() -> str:
    return table(HEADER, list(_job_rows()))


def locality() -> str:
    graphs = {"Generated, `--reach 1000`": files_of(generated(reach=1000)), "Generated": files_of(generated())}
    graphs |= {name: graph_files(name) | {"directed": True} for name in at_hand(["web-cnr-2000"])}
    rows = [kernels.locality_row(name, files, WORK) for name, files in graphs.items()]
    return table(["Graph", "Renumbering", "One layer", "In the order of the hash", "Ratio (range)"], rows)


if __name__ == "__main__":
    main(__doc__, {"layers": layers, "locality": locality, "estimator": estimator, "jobs": jobs})

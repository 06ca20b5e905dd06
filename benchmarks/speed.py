"""graphops beside its peers, on the same data and cores. It needs about 5 GB in the temporary folder."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks import kernels, peers
from benchmarks.common import alternate, at_hand, duration, files_of, graph_files, main, ratio, table
from benchmarks.jobs import Watched, gib, run_job
from graphops.io.location import Location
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
    generate(BlockModel(1_000_000, 20, 7, **{"homophily": 0.8} | settings), Location.of(folder))
    return folder


def one_candidate(files: dict[str, str]) -> dict[str, object]:
    return {"graph": files, "candidates": [{"name": "deep", "weights": "mean", "epsilon": -0.7, "layers": 8}]}


def layers() -> str:
    notes: list[str] = []
    rows = [*kernels.layer_rows("uniform degrees", generated(), REPEATS, notes)]
    rows += kernels.layer_rows("power-law degrees", generated(power_law=2.5), REPEATS, notes)
    return "\n\n".join([table(HEADER, rows), " ".join([*notes, kernels.float16_note()])])


def estimator() -> str:
    notes: list[str] = []
    return "\n\n".join([table(HEADER, list(kernels.estimator_rows(REPEATS, notes))), *notes])


def _quality(run: Watched) -> str:
    return f"{run.results['recommended']['expected']['value']:.3f}"


def default_job() -> str:
    graphs = {
        "Labels": generated(),
        "And 64 features": generated(features=64),
        "Random labels": generated(homophily=1 / 7),
    }
    jobs = {name: one_candidate(files_of(folder)) for name, folder in graphs.items()}
    jobs |= {name: one_candidate(graph_files(name)) for name in at_hand(["gene-pubmed"])}
    rows = []
    for name, one in jobs.items():
        alone, swept = run_job(WORK, one), run_job(WORK, {"graph": one["graph"]}, watch=True)
        planned = swept.planned
        rows.append(
            [
                name,
                f"{swept.seconds:.0f} s, {_quality(swept)}",
                f"{alone.seconds:.0f} s, {_quality(alone)}",
                ratio([swept.seconds], [alone.seconds]),
                f"{gib(swept.memory)} ({gib(planned.total_memory)})",
                f"{gib(swept.disk)} ({gib(planned.scratch_disk + planned.output_disk)})",
            ]
        )
        print(rows[-1], file=sys.stderr, flush=True)
    return table(
        ["Graph", "Default job", "One candidate", "Ratio", "Memory, GiB (planned)", "Disk, GiB (planned)"], rows
    )


def default_peers() -> str:
    folder = generated()
    text = peers.write_edge_text(pq.read_table(folder / "edges"), folder / "edges.txt")
    job = {"graph": files_of(folder)}
    one, ours, predicting, fastrp, cleora = alternate(
        REPEATS,
        lambda: run_job(WORK, one_candidate(files_of(folder))),
        lambda: run_job(WORK, job),
        lambda: run_job(WORK, job | {"predict": True}),
        lambda: subprocess.run([sys.executable, "-c", _FASTRP_JOB, folder / "edges"], check=True),
        lambda: subprocess.run([sys.executable, "-c", _CLEORA_JOB, text], check=True),
    )
    pairs = [
        ("Default job", ours, "the same with `predict`", predicting),
        ("Default job", ours, "fastrp", fastrp),
        ("Default job", ours, "pycleora", cleora),
        ("One candidate", one, "pycleora", cleora),
    ]
    return table(
        HEADER,
        ([work, duration(own), f"{name}, {duration(other)}", ratio(other, own)] for work, own, name, other in pairs),
    )


def locality() -> str:
    graphs = {"Generated, `--reach 1000`": files_of(generated(reach=1000)), "Generated": files_of(generated())}
    graphs |= {name: graph_files(name) | {"directed": True} for name in at_hand(["web-cnr-2000"])}
    rows = [kernels.locality_row(name, files, WORK) for name, files in graphs.items()]
    return table(["Graph", "Renumbering", "One layer", "In the order of the hash", "Ratio (range)"], rows)


SECTIONS = {
    "layers": layers,
    "locality": locality,
    "estimator": estimator,
    "default_job": default_job,
    "default_peers": default_peers,
}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

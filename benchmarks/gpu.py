"""The CUDA tests, and then one layer, the estimator and the default job on the GPU.

It runs from a checkout in which graphops is not installed. It needs no Ray, and only the job needs pydantic.
Each figure is printed as soon as it is measured, and a test or a measurement that fails does not stop the others.
"""

import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch_geometric.utils import spmm

import graphops
from benchmarks import peers
from benchmarks.common import ROOT, alternate, duration, files_of, main, public_graph, ratio, table
from benchmarks.kernels import WIDTH, our_layer
from graphops.graph import Graph, Shard
from graphops.io.location import Location
from graphops.matrix.devices import require_device
from graphops.synthetic import BlockModel

_BATCHES = 16
_DEGREE = 20
_CLASSES = 7
_JOB_NODES = 1_000_000


def _times(device: str, *works: Callable[[], object]) -> list[list[float]]:
    """The first round warms up, and does not count."""

    def finished(work: Callable[[], object]) -> Callable[[], object]:
        return lambda: (work(), device == "cuda" and torch.cuda.synchronize())

    return [times[1:] for times in alternate(6, *map(finished, works))]


def _random_graph(edges: int) -> Graph:
    nodes, random = edges // _DEGREE, np.random.default_rng(0)
    sources = np.sort(random.integers(nodes, size=(nodes, _DEGREE), dtype=np.int32)).ravel()
    adjacency = Shard(0, np.arange(nodes + 1) * _DEGREE, sources, None)
    return Graph(np.arange(nodes), np.arange(nodes, dtype=np.uint64), adjacency, directed=True)


def compare_layers(device: str, edges: int) -> tuple[list[list[str]], str]:
    graph = _random_graph(edges)
    matrix, x = peers.mean_csr(graph.adjacency, torch.int32, device), torch.randn(graph.num_nodes, WIDTH, device=device)
    ours, sparse, pyg, copy = _times(
        device, our_layer(graph, device), lambda: matrix @ x, lambda: spmm(matrix, x, "sum"), x.clone
    )
    moved = (4 * WIDTH * (edges + 2 * graph.num_nodes) + 4 * edges) / median(ours)
    copied = 2 * x.nbytes / median(copy)
    rows = [
        [f"One layer over {edges:,} edges", duration(ours), f"{name}, {duration(peer)}", ratio(peer, ours)]
        for name, peer in (("`torch.sparse` CSR", sparse), ("PyG on CSR", pyg))
    ]
    return rows, f"The layer moves {moved / 1e9:,.0f} GB/s, which is {moved / copied:.0%} of what a plain copy reaches."


def _estimator(device: str) -> list[list[str]]:
    pubmed, rows = public_graph("pubmed"), 1000 * _BATCHES
    h, labels = graphops.embed(pubmed)[:rows], torch.tensor(pubmed.labels[:rows]).long()
    batched = h.view(_BATCHES, 1000, -1), torch.nn.functional.one_hot(labels).float().view(_BATCHES, 1000, -1)
    moved_h, moved = h.to(device), [each.to(device) for each in batched]
    ours, on_cpu, on_device = _times(
        device,
        lambda: graphops.recoverability(moved_h, labels),
        lambda: peers.rho_by_eigh(*batched),
        lambda: peers.rho_by_eigh(*moved),
    )
    return [
        [f"{_BATCHES} batches, m = 1000", duration(ours), f"`eigh` on the {name}, {duration(peer)}", ratio(peer, ours)]
        for name, peer in (("CPU", on_cpu), ("device", on_device))
    ]


def default_job(homophily: float, labels: str) -> list[str]:
    """Through the command line, so the times include starting Python and CUDA. The CPU's has a thread for each core."""
    from benchmarks.jobs import run_job
    from graphops_workflows.generate import generate

    with tempfile.TemporaryDirectory() as folder:
        generate(BlockModel(_JOB_NODES, _DEGREE, _CLASSES, homophily), Location.of(folder))
        job = {"graph": files_of(Path(folder))}
        cores = {"executor": "inline", "actors": len(os.sched_getaffinity(0))}
        ours, on_cpu = (run_job(Path(folder), job | {"resources": each}) for each in ({"device": "cuda"}, cores))
    for run in (ours, on_cpu):
        print(run.results["timings"], file=sys.stderr)
    gain = ratio([on_cpu.seconds], [ours.seconds])
    return [f"Default job, 1M nodes, {labels}", f"{ours.seconds:.1f} s", f"all cores, {on_cpu.seconds:.1f} s", gain]


def use_this_checkout() -> None:
    """Make both packages importable here and in child processes, whether or not they are installed."""
    folders = [str(ROOT), str(ROOT / "workflows")]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))


def _run_cuda_tests() -> str:
    """Return a sentence on the outcome. The tests of `test_triton.py` are left out: they are slow, and use no GPU."""
    command = [sys.executable, "-m", "pytest", "tests/gpu", "--ignore", "tests/gpu/test_triton.py"]
    failed = subprocess.run(command, cwd=ROOT, check=False).returncode
    return "Some CUDA tests failed." if failed else "The CUDA tests passed."


def gpu() -> str:
    require_device("cuda")
    use_this_checkout()
    notes = [_run_cuda_tests()]

    def one_layer() -> list[list[str]]:
        layer_rows, bandwidth = compare_layers("cuda", 100_000_000)
        print(bandwidth, flush=True)
        notes.append(bandwidth)
        return layer_rows

    measurements: dict[str, Callable[[], list[list[str]]]] = {
        "One layer": one_layer,
        "The estimator": partial(_estimator, "cuda"),
        "The default job with easy labels": lambda: [default_job(0.8, "easy labels")],
        "The default job with random labels": lambda: [default_job(1 / _CLASSES, "random labels")],
    }
    rows = []
    for name, measure in measurements.items():
        try:
            measured = measure()
        except Exception as error:
            traceback.print_exc()
            notes.append(f"{name} could not be measured ({type(error).__name__}).")
            continue
        for row in measured:
            print(" | ".join(row), flush=True)
        rows += measured
    return f"{table(['Work', 'graphops', 'Compared with', 'Ratio (range)'], rows)}\n\n{' '.join(notes)}"


SECTIONS = {"gpu": gpu}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

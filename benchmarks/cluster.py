"""How far more workers speed up the default job on a graph, and `ask`. It needs about 45 GB in the temporary folder.

EDGES and ORDERS in the environment set smaller sizes than 100M.
"""

import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import files_of, main, ratio, table
from benchmarks.jobs import run_job
from benchmarks.questions import ORDERS_PER_CUSTOMER, shop_job
from graphops.io.location import Location
from graphops.synthetic import BlockModel
from graphops.tables.shop import Shop
from graphops_workflows import lifecycle
from graphops_workflows.executor.local_ray import loopback_environment
from graphops_workflows.executor.scheduler import Executor, InlineBackend
from graphops_workflows.generate import generate
from graphops_workflows.job.config import Resources

_EDGES = int(os.environ.get("EDGES", "100000000"))
_ORDERS = int(os.environ.get("ORDERS", "100000000"))
_DEGREE = 40
_PLANNED_WORKERS = 64
_NODE = {"object_store_memory": 100 << 20, "memory": 9 << 30, "include_dashboard": False}
_work = tempfile.TemporaryDirectory(prefix="graphops-benchmark-")


@functools.cache
def _jobs() -> dict[str, dict[str, Any]]:
    """Generate the data, and return the job of each row."""
    graph = Path(_work.name, "graph")
    shop = Path(_work.name, "shop")
    generate(BlockModel(2 * _EDGES // _DEGREE, _DEGREE, 7, 0.8), Location.of(graph))
    question = shop_job(str(shop), Shop(_ORDERS // ORDERS_PER_CUSTOMER))
    for settings in question["graph"]["tables"].values():
        settings["path"] = str(shop / settings["path"])
    return {
        f"The default job on {_EDGES / 1e6:.0f}M edges": {"graph": files_of(graph)},
        f"Churn from {_ORDERS / 1e6:.0f}M orders": question,
    }


@contextmanager
def _one_unit_at_a_time(resources: Resources, *_: Any) -> Iterator[Executor]:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield Executor(InlineBackend(), resources.retries, resources.memory)


def critical_path() -> str:
    """Each job is planned for a cluster, but its units run one at a time so that none slows another."""
    rows = []
    for title, job in _jobs().items():
        resources = {"executor": "ray", "actors": _PLANNED_WORKERS, "address": "127.0.0.1:1"}
        with tempfile.TemporaryDirectory() as out, mock.patch.object(lifecycle, "open_executor", _one_unit_at_a_time):
            timings = lifecycle.load_and_run(job | {"resources": resources}, out=out)[1]["timings"]
        waits = "; ".join(
            f"{each['stage']}: {each['step']}, {each['seconds']:.1f} s" for each in timings["waited_for"][:4]
        )
        work = timings["work"]
        path = timings["critical_path"]
        rows.append([title, f"{work:.0f} s", f"{path:.1f} s", ratio([work], [path]), waits])
        print(timings, file=sys.stderr, flush=True)
    return table(["Job", "Work", "Critical path", "Ratio", "The longest waits"], rows)


@contextmanager
def _cluster(nodes: int) -> Iterator[str]:
    """Run a head without CPUs and some Ray nodes, each bound to a core of its own. Yield the head's address."""
    from ray.cluster_utils import Cluster

    cores = sorted(os.sched_getaffinity(0))
    cluster = Cluster(initialize_head=True, head_node_args=_NODE | {"num_cpus": 0, "memory": 0})
    try:
        for core in cores[:nodes]:
            os.sched_setaffinity(0, {core})  # The node's processes inherit it.
            cluster.add_node(**_NODE, num_cpus=1)
        os.sched_setaffinity(0, cores)
        yield cluster.address
    finally:
        cluster.shutdown()


def _seconds_on(nodes: int, job: dict[str, Any]) -> float:
    with _cluster(nodes) as address, tempfile.TemporaryDirectory() as work:
        run = run_job(Path(work), job | {"resources": {"address": address, "actors": nodes}})
    print(nodes, run.results["timings"], file=sys.stderr, flush=True)
    return run.seconds


def two_nodes() -> str:
    rows = []
    # The folder's name is short because the path of a socket has a limit.
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home,
        mock.patch.dict(os.environ, loopback_environment(Path(home)) | {"RAY_TMPDIR": home}),
    ):
        for title, job in _jobs().items():
            one = _seconds_on(1, job)
            two = _seconds_on(2, job)
            rows.append([title, f"{one:.0f} s", f"{two:.0f} s", ratio([one], [two])])
    return table(["Job", "One node", "Two nodes", "Ratio"], rows)


SECTIONS = {"critical_path": critical_path, "two_nodes": two_nodes}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

"""How the cost grows with the graph and with its shards. A billion edges need about 75 GB in the temporary folder."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import graphops_workflows
from benchmarks.common import files_of, graph_files, main, seconds, table
from benchmarks.jobs import Watched, gib, run_job
from graphops.store.location import Location
from graphops.synthetic import BlockModel
from graphops_workflows.generate import generate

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


def shards() -> str:
    store, requests = DomainDispatcherApplication(create_backend_app), count()

    def counted(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        next(requests)
        return store(environ, start_response)

    def run(out: str, shards: int) -> None:
        job = {"graph": graph_files("cora"), "candidates": [_CANDIDATE], "resources": {"shards": shards}}
        graphops_workflows.run(job, out=f"{out}/{shards}")

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ |= {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    os.environ |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}", "AWS_EC2_METADATA_DISABLED": "true"}
    boto3.client("s3").create_bucket(Bucket="bucket")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        run(folder, 1)  # loads the libraries
        for each in (8, 32, 64, 128, 512):
            local, before = seconds(lambda each=each: run(folder, each)), next(requests)
            if each <= 128:
                run("s3://bucket", each)
            rows.append([each, f"{local:.1f} s", f"{next(requests) - before - 1:,}" if each <= 128 else ""])
    server.shutdown()
    return table(["Shards", "On a local folder", "Requests to an S3 server"], rows)


if __name__ == "__main__":
    main(__doc__, {"shards": shards, "scale": scale})

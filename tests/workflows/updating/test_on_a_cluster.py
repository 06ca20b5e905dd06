"""Five nights through the nightly script on two Ray nodes, with all their files on an S3 server."""

import io
import json
import subprocess

import boto3
import pandas as pd
import pytest
from growing import JOB, Growing
from moto.server import ThreadedMotoServer

from graphops.io.location import Location
from graphops_workflows.export import export
from servers import free_port, private_environment
from support import ROOT

pytestmark = pytest.mark.servers

NODE = {"num_cpus": 1, "object_store_memory": 100_000_000, "memory": 4 << 30}


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}").create_bucket(Bucket="nights")
    yield Location.of("s3://nights")
    server.stop()


@pytest.fixture
def cluster(bucket, monkeypatch):
    """The environment of a client of two nodes with one CPU each. The first is the head, with the job server."""
    with private_environment() as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        from ray.cluster_utils import Cluster

        monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # so that it stays on loopback
        port = free_port()
        head = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": port}
        nodes = Cluster(initialize_head=True, head_node_args=NODE | head | {"dashboard_agent_listen_port": free_port()})
        try:
            nodes.add_node(**NODE, dashboard_agent_listen_port=free_port())
            yield environment | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}"}
        finally:
            nodes.shutdown()


def test_five_nights(cluster, bucket, tmp_path):
    graph = Growing(tmp_path)
    locations = {table: (bucket / table).uri for table in ("edges", "nodes")}
    job = JOB | {"graph": locations | {"partitions": {"day": {"to": "{date}"}}}, "resources": {"actors": 1}}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    days = [f"2026-03-0{day}" for day in range(1, 6)]
    for day in days:
        for file in tmp_path.glob("*/part-*.parquet"):
            (bucket / f"{file.parent.name}/day={day}/{file.name}").write(file.read_bytes())
            file.unlink()
        script = ["workflows/nightly.sh", tmp_path / "job.yaml", (bucket / "runs").uri, (bucket / "history").uri, day]
        script += ["--set", "resources.shards=2"] * (day == days[2])
        done = subprocess.run(script, env=cluster, cwd=ROOT, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stdout[:5]) == (0, "fine:"), done.stderr
        nodes = graph.nodes
        graph.grow()

    last = bucket / f"runs/{days[-1]}"
    results = json.loads((last / "metrics.json").read())
    assert results["job"]["resources"]["executor"] == "ray"
    assert results["update"]["needs"] == [(bucket / f"runs/{day}").uri for day in days[:-1]]
    export(last.uri, "predictions", str(tmp_path / "predictions.parquet"))
    predictions = pd.read_parquet(tmp_path / "predictions.parquet")
    assert sorted(predictions.id) == list(range(nodes)) and (predictions.prediction == predictions.id % 3).mean() > 0.9
    history = bucket / "history"
    nights = pd.concat(
        pd.read_parquet(io.BytesIO((history / name).read()))[:1] for name in history.files(recursive=False)
    )
    assert nights.is_full.tolist() == [True, False, False, False, False] and (nights.seconds > 0).all()
    assert "Cost: seconds" in (last / "report.html").read().decode()

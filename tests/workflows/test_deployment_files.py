import copy
import re
import shlex
from functools import partial

import numpy as np
import yaml
from packaging.version import Version

from graphops_workflows.cli import _job, _parser, main
from graphops_workflows.job.machine import CUDA_BYTES
from graphops_workflows.jobfile import load_job
from support import ROOT, read_results, values

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())

RAY_JOB = yaml.safe_load((ROOT / "workflows/rayjob.yaml").read_text())


def test_cluster_yaml_passes_rays_validation_and_inherits_no_command():
    from ray.autoscaler._private.util import prepare_config, validate_config

    prepared = prepare_config(copy.deepcopy(CLUSTER))
    validate_config(prepared)
    names = [name for name in prepared if name.endswith("commands")]
    assert set(names) <= CLUSTER.keys()
    assert {line for name in names for line in prepared[name]} == {line for name in names for line in CLUSTER[name]}


def test_what_rays_validation_misses():
    types = CLUSTER["available_node_types"]
    assert CLUSTER["provider"].keys() <= {"type", "region", "availability_zone", "cache_stopped_nodes"}
    assert all(kind["min_workers"] == 0 <= kind["max_workers"] for kind in types.values())
    assert sum(kind["max_workers"] for kind in types.values()) <= CLUSTER["max_workers"]
    assert types[CLUSTER["head_node_type"]]["resources"] == {"CPU": 0} and types["gpu"]["resources"]["GPU"] == 1
    assert all((ROOT / source).exists() for source in CLUSTER["file_mounts"].values() if not source.startswith("~"))
    assert all(kind["node_config"]["ImageId"] for kind in types.values())
    assert not any("constraints" in line for line in CLUSTER["setup_commands"])  # it would replace the image's torch
    assert "--dashboard-host=127.0.0.1" in CLUSTER["head_start_ray_commands"][-1]


def test_a_long_queue_of_tasks_starts_no_gpu_node():
    from ray.autoscaler._private.resource_demand_scheduler import _default_utilization_scorer, get_nodes_for

    def started(request):
        scorer = partial(_default_utilization_scorer, node_availability_summary=None)
        return get_nodes_for(CLUSTER["available_node_types"], {"head": 1}, "head", 12, [request] * 1000, scorer)[0]

    assert started({"CPU": 1, "memory": 1 << 30}) == {"cpu": 8}
    assert started({"GPU": 1, "memory": 18 << 30}) == {"gpu": 4}


def test_the_kuberay_example_meets_the_operators_rules():
    """KubeRay 1.6 drops unknown fields in silence, and checks the rest before it makes a pod."""
    spec, cluster = RAY_JOB["spec"], RAY_JOB["spec"]["rayClusterSpec"]
    head, groups = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert (RAY_JOB["apiVersion"], RAY_JOB["kind"]) == ("ray.io/v1", "RayJob")
    assert re.fullmatch("[a-z]([-a-z0-9]{0,45}[a-z0-9])?", RAY_JOB["metadata"]["name"])
    assert spec.keys() <= {"entrypoint", "shutdownAfterJobFinishes", "backoffLimit", "rayClusterSpec"}
    assert cluster.keys() == {
        "rayVersion",
        "authOptions",
        "enableInTreeAutoscaling",
        "headGroupSpec",
        "workerGroupSpecs",
    }
    assert cluster["authOptions"] == {"mode": "token"} and Version(cluster["rayVersion"]) >= Version("2.52")
    assert head.keys() <= {"serviceType", "rayStartParams", "template"}
    for group in groups:
        assert group.keys() == {"groupName", "replicas", "minReplicas", "maxReplicas", "rayStartParams", "template"}
        assert 0 == group["minReplicas"] <= group["replicas"] <= group["maxReplicas"]
    for group in (head, *groups):
        assert all(isinstance(value, str) for value in group["rayStartParams"].values())
        assert group["template"]["spec"]["containers"] and "restartPolicy" not in group["template"]["spec"]


def test_rays_autoscaler_accepts_the_kuberay_example_and_the_job_fits_its_workers():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    cluster = {"metadata": {"name": "graphops", "namespace": "default"}, "spec": RAY_JOB["spec"]["rayClusterSpec"]}
    gpu = _derive_autoscaling_config_from_ray_cr(copy.deepcopy(cluster))["available_node_types"]["gpu"]
    wanted = _job(_parser().parse_args(shlex.split(RAY_JOB["spec"]["entrypoint"])[1:])).resources
    assert wanted.device == "cuda" and wanted.actors <= gpu["max_workers"] and gpu["resources"]["GPU"] == 1
    assert wanted.memory + CUDA_BYTES <= gpu["resources"]["memory"] and not gpu["resources"].get("CPU")


def test_the_nightly_job_takes_its_date():
    job = load_job(ROOT / "workflows/nightly.yaml", date="2026-03-01")
    assert job.graph.partitions == {"day": {"to": "2026-03-01"}} and job.out.endswith("runs/2026-03-01")


def test_the_ogb_job_runs_on_a_raw_folder(tmp_path, small_graph):
    tables = {
        "edge": np.asarray(small_graph.edge_index).T,
        "num-node-list": [small_graph.num_nodes],
        "node-label": small_graph.labels,
        "node-feat": small_graph.features,
    }
    (raw := tmp_path / "raw").mkdir()
    for name, rows in tables.items():
        np.savetxt(raw / f"{name}.csv.gz", rows, fmt="%g", delimiter=",")
    quick = ["--set", "resources.executor=inline", "--set", "candidates.trained.train.steps=30"]
    job = str(ROOT / "workflows/ogb.yaml")
    assert main(["run", job, "--edges", str(raw), "--out", str(tmp_path / "out"), *quick]) == 0
    found = values(read_results(tmp_path / "out"))
    assert {candidate for candidate, _, _ in found} == {"sage", "gcn", "graphconv", "gin", "random", "max-d", "trained"}
    assert found["sage", 0, "gain"] > 0.1

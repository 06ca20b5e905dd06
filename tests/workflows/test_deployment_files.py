import copy
import shlex

import numpy as np
import yaml

from graphops_workflows.cli import _job, _parser, main
from graphops_workflows.job.file import load_job
from support import ROOT, read_results, values

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())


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


def test_the_kuberay_example_is_a_valid_job_that_fits_its_workers():
    spec = yaml.safe_load((ROOT / "workflows/rayjob.yaml").read_text())["spec"]
    job = _job(_parser().parse_args(shlex.split(spec["entrypoint"])[1:]))
    groups = {group["groupName"]: group for group in spec["rayClusterSpec"]["workerGroupSpecs"]}
    assert job.resources.device == "cuda" and job.resources.actors <= groups["gpu"]["maxReplicas"]
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert all(group["minReplicas"] == 0 for group in groups.values())


def test_the_nightly_job_takes_its_date():
    job = load_job(ROOT / "workflows/nightly.yaml", date="2026-03-01")
    assert job.graph.edges.endswith("day=2026-03-01") and job.out.endswith("runs/2026-03-01")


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

"""The GPU benchmark has to work the first time that it meets a GPU, on a machine with only a checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from support import ROOT

# The CUDA tests and the layer fail, and the job runs on a small graph. Ray cannot be imported, as on a GPU machine.
SCRIPT = """
import sys
sys.modules["ray"] = None
from benchmarks import gpu
gpu.require_device = lambda name: None
gpu.compare_layers = lambda *_: 1 / 0
gpu._estimator = lambda device: [["The estimator", "1 ms", "a peer", "2x"]]
def default_job(homophily, labels):
    import benchmarks.jobs, graphops_workflows.lifecycle
    subprocess.run([sys.executable, "-m", "graphops_workflows", "--version"], cwd="/", check=True)
    return [labels, "1 s", "all cores", "3x"]
import subprocess
gpu.default_job = default_job
print("TABLE", gpu.gpu())
"""


def test_it_runs_from_a_bare_checkout_and_goes_on_past_failures():
    # Without `site`, the libraries are importable through PYTHONPATH, and the installed graphops is not.
    switches = {"PYTHONPATH": str(Path(np.__file__).parent.parent), "PYTEST_ADDOPTS": "--no-such-option"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", SCRIPT], cwd=ROOT, env=os.environ | switches, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    as_measured, table = done.stdout.split("TABLE")
    assert "The estimator | 1 ms" in as_measured and "random labels | 1 s" in as_measured
    assert "Some CUDA tests failed" in table and "One layer could not be measured (ZeroDivisionError)" in table

"""Records what the importable graphops offers and stores. Run it once for each release, from `tests`:

python -m released.record released/0.1.0
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from graphops_workflows import run
from graphops_workflows.check import check
from released import jobs, surface
from support import random_tables, saved, write_graph

KEPT_COLUMNS = 16


def fingerprint(vectors):
    """Wide vectors are kept as a fixed projection, which any changed entry moves."""
    width = vectors.shape[1]
    if width <= KEPT_COLUMNS:
        return vectors
    return (vectors @ np.cos(np.outer(np.arange(1, width + 1), np.arange(1, KEPT_COLUMNS + 1)))).astype(np.float32)


def record_vectors(job, name):
    results = run(job, out="vectors")
    labels = [f"{result['candidate']}-{result['layers']}" for result in results["results"]]
    np.savez_compressed(name, **{label: fingerprint(saved("vectors", label)[1]) for label in labels})
    shutil.rmtree("vectors")
    return {label: result["settings"] for label, result in zip(labels, results["results"], strict=True)}


def record():
    write_graph(Path("graph"), *random_tables(nodes=60, edges=200, weighted=True))
    offered = {
        "public": surface.public_names(),
        "defined": surface.defined_names(),
        "commands": surface.commands(),
        "job_keys": surface.job_keys(),
        "every_kind": record_vectors(jobs.EVERY_KIND, "every_kind"),
        "default_sweep": record_vectors(jobs.DEFAULT_SWEEP, "default_sweep"),
    }
    Path("surface.json").write_text(json.dumps(offered, indent=1) + "\n")
    for day in (1, 2, 3):
        shutil.rmtree("run", ignore_errors=True)
        run(jobs.NIGHTLY, out="run", date=f"2026-01-0{day}")
        check("run", "history", accept=day == 2)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="graphops-") as work:  # a run stores its inputs' paths
        os.chdir(work)
        record()
        shutil.copytree(work, target)

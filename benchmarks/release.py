"""Today's code beside the last release, which comes from the repository's history."""

import compileall
import io
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import ROOT, at_hand, graph_files, main, ratio, table
from benchmarks.jobs import gib, run_job
from benchmarks.predictions import PUBLISHED, graph_of, nodes_knowing, splits_of
from benchmarks.probes import score
from graphops.io.location import Location
from graphops.tables.shop import Shop
from graphops_workflows.generate import generate

RELEASE = "908db47"
_checkout = tempfile.TemporaryDirectory(prefix="graphops-release-")


@cache
def last_release() -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASE, "graphops", "workflows"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(_checkout.name, filter="data")
    compileall.compile_dir(_checkout.name, quiet=1)
    return Path(_checkout.name)


def _predicted(name: str, source: Path | None) -> tuple[float, float]:
    """The score and the seconds."""
    graph, (train, _, test) = graph_of(name), splits_of(name)[0]
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(nodes_knowing(name, train), nodes := f"{folder}/nodes.parquet")
        files = {"edges": graph_files(name)["edges"], "nodes": nodes, "directed": graph.directed}
        run = run_job(Path(folder), {"graph": files, "predict": True}, source=source)
        output = np.stack(pq.read_table(f"{folder}/out/predictions").sort_by("id")["probabilities"].to_numpy())
    return score(output[test], graph.labels[test]), run.seconds


def release_graphs() -> str:
    found = {}
    for name in at_hand(PUBLISHED):
        found[name] = _predicted(name, None), _predicted(name, last_release())
        print(name, found[name], file=sys.stderr, flush=True)
    scores, times = np.array(list(found.values())).T
    changes = scores[0] - scores[1]
    return (
        f"On {len(found)} graphs, predictions are **{geometric_mean(times[1] / times[0]):.2f}×** as fast as the last "
        f"release's, by the geometric mean. The mean score is {scores[0].mean():.4f} against {scores[1].mean():.4f}, "
        f"and the changes run from {changes.min():+.4f} to {changes.max():+.4f}."
    )


def release_orders() -> str:
    rows, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        generate(Shop(700_000, orders=173, months=2), Location.of(folder))
        orders = pq.ParquetDataset(f"{folder}/orders").read([]).num_rows
        for name, source in (("Today", None), ("The last release", last_release())):
            run = run_job(Path(folder), Shop.job() | {"predict": {"rows": 5000}}, watch=True, source=source)
            stated = run.results["outputs"]["predictions"]["scores"]["roc_auc"]["value"]
            rows.append([name, f"{run.seconds:.0f} s", gib(run.memory), gib(run.disk), f"{stated:.3f}"])
            seconds.append([run.seconds])
            print(rows[-1], file=sys.stderr, flush=True)
    header = [f"{orders:,} orders, and a label table", "Whole job", "Memory, GiB", "Disk, GiB", "Stated ROC AUC"]
    return f"{table(header, rows)}\n\nThat is {ratio(*seconds[::-1])} as fast."


SECTIONS = {"release_graphs": release_graphs, "release_orders": release_orders}

if __name__ == "__main__":
    main(__doc__, SECTIONS)

"""A small graph whose files arrive night by night, and shorthand for updating it."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import graphops_workflows
from graphops_workflows.export import export

CLASSES = 3
JOB = {
    "candidates": [{"name": "a", "dim": 16, "features": "norf+contextual", "weights": "mean", "layers": 2}],
    "metrics": ["classification"],
    "predict": {"model": "linear"},
    "resources": {"executor": "inline"},
}


class Growing:
    """Node i has the class i % 3, which its features and most of its edges follow. Every other one has its label."""

    def __init__(self, folder, *, nodes=240, edges=1200, weighted=False, seed=0):
        self.folder = folder
        self.random = np.random.default_rng(seed)
        self.weighted = weighted
        self.nodes = 0
        self.files = 0
        self.graph = {"edges": str(folder / "edges"), "nodes": str(folder / "nodes")}
        self.grow(nodes, edges)

    def grow(self, nodes=3, edges=20):
        """Add a file of nodes, and one of edges in which each of those nodes has two."""
        ids = np.arange(self.nodes, self.nodes + nodes)
        self.nodes += nodes
        if nodes:
            self.add("nodes", self.node_rows(ids))
        sources = np.concatenate([ids, ids, self.random.integers(self.nodes, size=edges - 2 * nodes)])
        targets = self.random.integers(self.nodes // CLASSES, size=edges) * CLASSES
        targets += np.where(self.random.random(edges) < 0.85, sources, sources + 1) % CLASSES
        frame = pd.DataFrame({"src": sources, "dst": targets})
        if self.weighted:
            frame["weight"] = self.random.integers(1, 5, edges).astype(float)
        return self.add("edges", frame[frame.src != frame.dst])

    def node_rows(self, ids):
        features = np.eye(CLASSES, 5)[ids % CLASSES] + self.random.normal(0, 0.7, (len(ids), 5))
        labels = pd.array(ids % CLASSES, "Int64")
        labels[ids % 2 == 1] = pd.NA
        country = np.where(ids % 5 == 0, "de", "fr")
        return pd.DataFrame({"id": ids, "label": labels, "features": list(features), "country": country})

    def add(self, table, frame):
        self.files += 1
        (self.folder / table).mkdir(parents=True, exist_ok=True)
        frame.to_parquet(self.folder / table / f"part-{self.files:03}.parquet", index=False)
        return frame

    def run(self, out="0", **job):
        job = JOB | job | {"graph": self.graph | job.get("graph", {})}
        return graphops_workflows.run(job, out=self.folder / "runs" / out)

    def update(self, previous, out, **flags):
        return graphops_workflows.update(self.folder / "runs" / previous, out=self.folder / "runs" / out, **flags)

    def recompute(self, previous, out):
        return graphops_workflows.run(self.folder / "runs" / previous / "recipe.yaml", out=self.folder / "runs" / out)

    def read(self, run, output):
        """Return a folder of a run as it is."""
        return pq.read_table(self.folder / "runs" / run / output).to_pandas().set_index("id").sort_index()

    def current(self, run, output):
        """Return the whole current table of an output."""
        export(str(self.folder / "runs" / run), output, str(self.folder / "exported.parquet"))
        return pd.read_parquet(self.folder / "exported.parquet").set_index("id").sort_index()


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}

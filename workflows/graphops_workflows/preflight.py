"""What `plan` prints and `run` checks before it starts Ray."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphops import __version__
from graphops.embedding.theory import Resolved, resolve
from graphops.errors import InputError
from graphops.graph import GraphSize
from graphops.hashing import digest
from graphops.io.inputs import GraphInputs, NodeTable, Table, inspect_embeddings, inspect_graph
from graphops.io.location import Location, retrying
from graphops.spec import Candidate
from graphops_workflows.config import Job, MetricName
from graphops_workflows.executor.placement import inside_ray_job, is_local
from graphops_workflows.output import OutputFolder
from graphops_workflows.ranking import result_label
from graphops_workflows.sizing import Needs, actor_count, estimate_needs
from graphops_workflows.sweep import default_sweep

_ASSUMED_EDGES_PER_NODE = 10


@dataclass(frozen=True)
class Prepared:
    """A job with its defaults filled in and its files inspected."""

    job: Job
    candidates: tuple[Candidate, ...]
    metrics: tuple[MetricName, ...]
    inputs: GraphInputs
    outside: dict[str, NodeTable]
    notes: tuple[str, ...]
    actors: int

    @property
    def tables(self) -> list[Table]:
        return [*self.inputs.tables, *self.outside.values()]

    @property
    def key(self) -> str:
        """Equal for two runs only if their results are."""
        return digest(__version__, self.job.what_to_compute(), [table.fingerprints() for table in self.tables])

    def expected_size(self) -> GraphSize:
        """From the files' footers. Without a node table the number of nodes is a guess, and the degree is a bound."""
        edges, nodes = self.inputs.edges, self.inputs.nodes
        edge_rows = edges.rows if edges else 0
        count = nodes.rows if nodes else max(edge_rows // _ASSUMED_EDGES_PER_NODE, 2)
        return GraphSize(count, -(-edge_rows // count), nodes.width if nodes else 0)

    def resolve(self, size: GraphSize) -> list[Resolved]:
        widths = {name: table.width for name, table in self.outside.items()}
        return [
            resolve(
                candidate, replace(size, feature_width=widths.get(candidate.name, size.feature_width)), self.job.seed
            )
            for candidate in self.candidates
        ]

    def needs(self, size: GraphSize) -> Needs:
        edge_rows, features = self.inputs.edges.rows if self.inputs.edges else 0, size.feature_width
        features += sum(table.width for table in self.outside.values())
        return estimate_needs(
            self.job, self.resolve(size), size.nodes, edge_rows, self.inputs.id_bytes, features, self.actors
        )

    def check_output(self, folder: OutputFolder) -> None:
        labels = [result_label((candidate.name, depth)) for candidate in self.candidates for depth in candidate.depths]
        files = [file.found.location for table in self.tables for file in table.files]
        folder.check_usable(labels if self.job.save != "none" else [], files)
        for path in (self.job.graph.edges, self.job.graph.nodes):
            if isinstance(path, str) and f"{folder.root}/".startswith(f"{Location.of(path)}/"):
                raise InputError(f"the output {folder.root} lies in the input folder {path}. Choose another --out")

    def finished_in(self, folder: OutputFolder) -> dict[str, Any] | None:
        """The results, if the folder holds all of them for this very job and these inputs."""
        results = folder.results()
        return results if results and results["run"]["key"] == self.key and not folder.missing_files(results) else None


def refuse_lost_paths(job: Job) -> None:
    if not inside_ray_job():
        return
    for key, path in {"out": job.out, "scratch": job.scratch}.items():
        location = Location.of(path) if path else None
        if path and location and location.is_local:
            temporary = "runtime_resources" in Path(location.path).parts
            if temporary or not (os.path.isabs(os.path.expanduser(path)) or path.startswith("file:")):
                raise InputError(
                    f"{key} is {path}, inside the Ray job's temporary working folder, and would be lost. "
                    "Give an absolute path on shared storage, or a URI"
                )


@retrying
def prepare(job: Job) -> Prepared:
    local = is_local(job.resources)
    if local and job.resources.device == "cuda":
        from graphops.embedding.kernels import require_device

        require_device(job.resources.device)
    inputs = inspect_graph(job.graph)
    labelled = bool(inputs.nodes and inputs.nodes.columns.label)
    possible: dict[MetricName, bool] = {"recoverability": labelled, "reconstruction": bool(inputs.edges)}
    defaults = [metric for metric in possible if possible[metric]]
    if not (metrics := tuple(dict.fromkeys(job.metrics or defaults))):
        raise InputError("there is nothing to score: give graph.edges, or labels in graph.columns.label")
    candidates = job.candidates or default_sweep(
        has_edges=bool(inputs.edges),
        has_features=bool(inputs.nodes and inputs.nodes.width),
        for_links="link_prediction" in metrics,
    )
    for candidate in candidates:
        if candidate.depths[-1] and not inputs.edges:
            raise InputError(f"candidate {candidate.name!r} has layers, so graph.edges is required")
        if candidate.is_supervised and not labelled:
            raise InputError(f"candidate {candidate.name!r} is supervised, and the graph has no labels")
    notes = list(inputs.notes)
    outside = {c.name: inspect_embeddings(c, job.graph, notes) for c in candidates if c.embeddings}
    job = job.model_copy(update={"candidates": candidates, "metrics": metrics})
    prepared = Prepared(
        job, candidates, metrics, inputs, outside, tuple(notes), actor_count(job.resources, local=local)
    )
    size = prepared.expected_size()
    counted = inputs.nodes and not inputs.nodes.files[0].dialect
    prepared.needs(size if counted else replace(size, nodes=2))  # a guess must not refuse a job
    return prepared

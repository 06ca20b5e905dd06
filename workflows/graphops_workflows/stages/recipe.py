"""Writing a recipe: `recipe.yaml`, a job that reproduces one result in the same space, and its saved model's folder.

A result is one candidate embedding at one depth. "In the same space" means that a later run's vectors can be compared
with this run's, so that whatever was trained on them keeps working.
"""

import shlex
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from graphops.embedding.candidate import Candidate
from graphops.embedding.expression import Expr
from graphops.io.location import Location
from graphops.metrics.base import ResultName
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import Predictions
from graphops.predict.saving import describe_models
from graphops.runtime.keyed_rows import row_type
from graphops.runtime.manifest import MANIFEST, Contents, SavedRows, write_manifest
from graphops.runtime.recipe import ARRAYS, RECIPE, RECIPE_FOLDER
from graphops_workflows.job.config import Job
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.stages.job_files import portable_settings, write_job
from graphops_workflows.stages.keep import Artifacts
from graphops_workflows.stages.variants import GraphVariant
from graphops_workflows.stages.write import Staged

_HEADER = """\
# Makes the recommended embedding alone, in the same space, and its outputs. Keep it beside the folder `recipe`.
#   graphops run recipe.yaml --edges EDGES --nodes NODES --out NEXT
"""


def recipe_command(job: Job) -> str:
    """Return the command that runs this job's recipe, with placeholders for the next inputs."""
    tables = [f"--{table} {table.upper()}" for table in ("edges", "nodes") if getattr(job.graph, table)]
    tables += ["--set graph.labels.path=QUESTIONS"] if job.graph.labels else []
    return " ".join(["graphops run", shlex.quote(str(Location.of(job.out) / RECIPE)), *tables, "--out NEXT"])


def stage_recipe(
    job: ResolvedJob, whole: GraphVariant, staged: Staged, name: ResultName, artifacts: Artifacts, staging: Location
) -> dict[str, Location]:
    """Write the recipe's job and manifest, and return all its staged files by their paths in the output."""
    candidate = job.results[name]
    expr = whole.exprs[name]
    graph = whole.context.graph
    uses_features = bool(graph.features) and (candidate.uses_features or bool(job.job.predict))
    # Lists by inner product place nodes without edges by their features, through a map that each run fits again.
    lists_by_columns = bool(graph.features and job.job.neighbours) and job.similarity == "dot"
    settings = _settings(job, candidate, name.layers, expr, uses_features=uses_features or lists_by_columns)
    if job.job.predict and not artifacts.models:  # the predictor read another result, which the recipe lacks
        settings["predict"] = (settings["predict"] if isinstance(settings["predict"], dict) else {}) | {"refit": True}
    files = {ARRAYS: staging / artifacts.packed["name"]}
    rows = {}
    for table, staged_rows in artifacts.rows.items():
        names = [f"{table}-{number:05}.rows" for number in range(len(staged_rows.parts))]
        files |= {name: staging / part["name"] for name, part in zip(names, staged_rows.parts, strict=True)}
        counts = [part["size"] // (row_type(staged_rows.fields).itemsize + 8) for part in staged_rows.parts]
        rows[table] = SavedRows(fields=staged_rows.fields, parts=list(zip(names, counts, strict=True)))
    ids = {f"ids-{number:05}.pq": part for number, part in enumerate(artifacts.ids)}
    manifest: Contents = {
        "name": str(name),
        "width": expr.width,
        "similarity": job.similarity,
        "direction": expr.direction,
        "edge_types": graph.types.to_json(),
        "reads_types": expr.reads_types,
        "features": asdict(graph.encoding) if uses_features else None,
        "graph": _for_new_nodes(job, settings["graph"], uses_features=uses_features),
        "text_ids": not (pa.types.is_integer(graph.id_type) or pa.types.is_decimal(graph.id_type)),
        "log_degree": graph.log_degree_scale,
        "rows": rows,
        "tables": job.linked.dataset.saved() if job.linked else None,
    }
    for output, written in staged.outputs.items():
        if isinstance(output, Predictions) and artifacts.models:
            importance = output.importance_to_save(written.assessment)
            manifest["predictor"] = describe_models(artifacts.models, output.reasons, importance, output.payoff)
        if isinstance(output, Neighbours) and ids:
            search = output.as_saved(whole.context, staged.results[name], job.similarity)
            manifest["neighbours"] = search | {"ids": list(ids)}
    files[MANIFEST] = write_manifest(staging, artifacts.packed["checksum"], artifacts.packed["arrays"], **manifest)
    write_job(settings, _HEADER, staging / RECIPE)
    return {f"{RECIPE_FOLDER}/{name}": file for name, file in (files | ids).items()} | {RECIPE: staging / RECIPE}


def _for_new_nodes(job: ResolvedJob, graph: dict[str, Any], *, uses_features: bool) -> dict[str, Any]:
    """Return the `graph` settings with which `apply` reads new rows, whose edges lead to nodes that they lack."""
    weight = job.inputs.edges.columns.weight if job.inputs.edges else None
    columns = graph.get("columns", {}) | {"label": False, "split": None, "time": None, "weight": weight or False}
    columns |= {} if uses_features else {"features": False}
    unused = ("edges", "nodes", "partitions", "missing_nodes", "as_of")
    return {key: value for key, value in graph.items() if key not in unused} | {"columns": columns}


def _settings(
    prepared: ResolvedJob, candidate: Candidate, depth: int, expr: Expr, *, uses_features: bool
) -> dict[str, Any]:
    """Return the recipe's job: this job with one candidate at one depth, and its detected columns stated."""
    job = prepared.job
    nodes = prepared.inputs.nodes
    settings = portable_settings(prepared, leave_out=("save", "metrics"), candidates=(candidate,))
    (stated,) = settings["candidates"]
    graph = settings["graph"]
    stated |= {"name": candidate.name, "layers": [depth]}
    if candidate.dim == "auto":  # fix the width, which would otherwise change with the number of nodes
        stated["dim"] = getattr(next(expr.layers()).propagation.input, "dim", "auto")
    if nodes and not prepared.linked:
        features = list(nodes.columns.features) if uses_features else False
        graph["columns"] = graph.get("columns", {}) | {"features": features, "id": nodes.columns.id}
    for metric in prepared.metrics:  # the table of test edges belongs to this graph alone
        if metric.test_edges:
            settings[metric.name] = {key: value for key, value in settings[metric.name].items() if key != "test"}
    if settings.get("neighbours") == {}:
        settings["neighbours"] = {"k": Neighbours().k}
    settings["recipe"] = RECIPE_FOLDER
    return settings | (
        {"metrics": list(job.metrics)} if "metrics" in prepared.given.model_fields_set and job.metrics else {}
    )

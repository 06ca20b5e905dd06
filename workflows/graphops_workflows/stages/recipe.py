"""recipe.yaml: a job that makes one result alone, in the same space, and the folder of what it carries."""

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
from graphops.runtime.checked import write_checked
from graphops.runtime.keyed_rows import row_type
from graphops.runtime.recipe import ARRAYS, DESCRIPTION, FORMAT, RECIPE, RECIPE_FOLDER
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
    tables = [f"--{table} {table.upper()}" for table in ("edges", "nodes") if getattr(job.graph, table)]
    tables += ["--set graph.labels.path=QUESTIONS"] if job.graph.labels else []
    return " ".join(["graphops run", shlex.quote(str(Location.of(job.out) / RECIPE)), *tables, "--out NEXT"])


def stage_recipe(
    job: ResolvedJob, whole: GraphVariant, staged: Staged, name: ResultName, artifacts: Artifacts, staging: Location
) -> dict[str, Location]:
    """The staged files, by their names in the output."""
    candidate, expr, graph = job.results[name], whole.exprs[name], whole.context.graph
    uses_features = bool(graph.features) and (candidate.uses_features or bool(job.job.predict))
    lists_by_columns = bool(graph.features and job.job.neighbours) and job.similarity == "dot"  # fitted anew each night
    settings = _settings(job, candidate, name.layers, expr, uses_features=uses_features or lists_by_columns)
    if job.job.predict and not artifacts.models:  # it was made from another result, which the recipe does not have
        settings["predict"] = (settings["predict"] if isinstance(settings["predict"], dict) else {}) | {"refit": True}
    files = {ARRAYS: staging / artifacts.packed["name"], DESCRIPTION: staging / DESCRIPTION}
    rows = {}
    for table, found in artifacts.rows.items():
        names = [f"{table}-{number:05}.rows" for number in range(len(found.parts))]
        files |= {name: staging / part["name"] for name, part in zip(names, found.parts, strict=True)}
        counts = [part["size"] // (row_type(found.fields).itemsize + 8) for part in found.parts]
        rows[table] = {"fields": found.fields, "parts": list(zip(names, counts, strict=True))}
    ids = {f"ids-{number:05}.pq": part for number, part in enumerate(artifacts.ids)}
    description = {
        "format": FORMAT,
        "checksum": artifacts.packed["checksum"],
        "arrays": artifacts.packed["arrays"],
        "name": str(name),
        "width": expr.width,
        "similarity": job.similarity,
        "direction": expr.direction,
        "features": asdict(graph.encoding) if uses_features else None,
        "graph": _for_new_nodes(job, settings["graph"], uses_features=uses_features),
        "text_ids": not (pa.types.is_integer(graph.id_type) or pa.types.is_decimal(graph.id_type)),
        "log_degree": graph.log_degree_scale,
        "rows": rows,
        "tables": job.linked.dataset.saved() if job.linked else None,
        "predictor": None,
        "neighbours": None,
    }
    for output, written in staged.outputs.items():
        if isinstance(output, Predictions) and artifacts.models:
            explained = {"reasons": output.reasons, "named": output.named_reasons(written.assessment)}
            description["predictor"] = describe_models(artifacts.models) | explained
        if isinstance(output, Neighbours) and ids:
            search = output.as_saved(whole.context, staged.results[name], job.similarity)
            description["neighbours"] = search | {"ids": list(ids)}
    write_checked(staging / DESCRIPTION, description)
    write_job(settings, _HEADER, staging / RECIPE)
    return {f"{RECIPE_FOLDER}/{name}": file for name, file in (files | ids).items()} | {RECIPE: staging / RECIPE}


def _for_new_nodes(job: ResolvedJob, graph: dict[str, Any], *, uses_features: bool) -> dict[str, Any]:
    """How `apply` reads its tables. Their edges lead to old nodes, which their node table lacks."""
    weight = job.inputs.edges.columns.weight if job.inputs.edges else None
    columns = graph.get("columns", {}) | {"label": False, "split": None, "time": None, "weight": weight or False}
    columns |= {} if uses_features else {"features": False}
    unused = ("edges", "nodes", "partitions", "missing_nodes", "as_of")
    return {key: value for key, value in graph.items() if key not in unused} | {"columns": columns}


def _settings(
    prepared: ResolvedJob, candidate: Candidate, depth: int, expr: Expr, *, uses_features: bool
) -> dict[str, Any]:
    job, nodes = prepared.job, prepared.inputs.nodes
    settings = portable_settings(prepared, leave_out=("save", "metrics"), candidates=(candidate,))
    (stated,), graph = settings["candidates"], settings["graph"]
    stated |= {"name": candidate.name, "layers": [depth]}
    if candidate.dim == "auto":  # it would follow the number of nodes
        stated["dim"] = getattr(next(expr.layers()).propagation.input, "dim", "auto")
    if nodes and not prepared.linked:
        features = list(nodes.columns.features) if uses_features else False
        graph["columns"] = graph.get("columns", {}) | {"features": features, "id": nodes.columns.id}
    for metric in prepared.metrics:  # the next graph has other test edges
        if metric.test_edges:
            settings[metric.name] = {key: value for key, value in settings[metric.name].items() if key != "test"}
    if settings.get("neighbours") == {}:
        settings["neighbours"] = {"k": Neighbours().k}
    settings["recipe"] = RECIPE_FOLDER
    return settings | (
        {"metrics": list(job.metrics)} if "metrics" in prepared.given.model_fields_set and job.metrics else {}
    )

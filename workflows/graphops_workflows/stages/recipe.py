"""recipe.yaml: a job that makes one result alone, in the same space, and the folder of what it carries."""

import shlex
from dataclasses import asdict
from typing import Any

import yaml

from graphops.embedding.candidate import Candidate
from graphops.embedding.expression import Expr
from graphops.metrics.base import ResultName
from graphops.partition.stored import StoredGraph
from graphops.store.checked import write_checked
from graphops.store.location import Location, is_uri
from graphops.store.model import ARRAYS, DESCRIPTION, FORMAT
from graphops_workflows.job.config import Job
from graphops_workflows.job.file import each_text
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.results.output import RECIPE, RECIPE_FOLDER
from graphops_workflows.stages.keep import Packed

_HEADER = """\
# Makes the recommended embedding alone, in the same space. Keep it beside the folder `recipe`.
#   graphops run recipe.yaml --edges EDGES --nodes NODES --out NEXT
"""


def recipe_command(job: Job) -> str:
    tables = [f"--{table} {table.upper()}" for table in ("edges", "nodes") if getattr(job.graph, table)]
    return " ".join(["graphops run", shlex.quote(str(Location.of(job.out) / RECIPE)), *tables, "--out NEXT"])


def stage_recipe(
    prepared: ResolvedJob, graph: StoredGraph, name: ResultName, expr: Expr, packed: Packed, staging: Location
) -> dict[str, Location]:
    """The staged files, by their names in the output."""
    candidate = prepared.results[name]
    description = {
        "format": FORMAT,
        "checksum": packed["checksum"],
        "arrays": packed["arrays"],
        "width": expr.width,
        "features": asdict(graph.encoding) if candidate.uses_features else None,
    }
    write_checked(staging / DESCRIPTION, description)
    settings = _settings(prepared, candidate, name.layers, expr)
    # Texts are quoted, since this writer and the job's reader differ on what else could be a number.
    text = yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    (staging / RECIPE).write((_HEADER + text).encode())
    return {
        f"{RECIPE_FOLDER}/{ARRAYS}": staging / packed["name"],
        f"{RECIPE_FOLDER}/{DESCRIPTION}": staging / DESCRIPTION,
        RECIPE: staging / RECIPE,
    }


class _Dumper(yaml.SafeDumper):
    def represent_str(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text[:1].isalpha() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _settings(prepared: ResolvedJob, candidate: Candidate, depth: int, expr: Expr) -> dict[str, Any]:
    job, nodes = prepared.job, prepared.inputs.nodes
    dropped = {"predict", "neighbours", "save", "out", "scratch", "keep", "metrics"}
    settings = job.model_copy(update={"candidates": (candidate,)}).to_json(exclude_defaults=True, exclude=dropped)
    (stated,), graph = settings["candidates"], settings["graph"]
    stated |= {"name": candidate.name, "layers": [depth]}
    if candidate.dim == "auto":  # it would follow the number of nodes
        stated["dim"] = getattr(next(expr.layers()).propagation.input, "dim", "auto")
    for section, key in ((graph, "edges"), (graph, "nodes"), (stated, "embeddings")):
        if paths := section.get(key):
            section[key] = each_text(
                paths, lambda path: _dated(path if is_uri(path) else str(Location.of(path)), job.date)
            )
    if "partitions" in graph:
        graph["partitions"] = {
            key: each_text(value, lambda text: _dated(text, job.date)) for key, value in graph["partitions"].items()
        }
    if nodes:
        features = list(nodes.columns.features) if candidate.uses_features else False
        graph["columns"] = graph.get("columns", {}) | {"features": features, "id": nodes.columns.id}
    for metric in prepared.metrics:  # the next graph has other test edges
        if metric.test_edges:
            settings[metric.name] = {key: value for key, value in settings[metric.name].items() if key != "test"}
    asked = prepared.given.model_fields_set
    resources = prepared.given.to_json(exclude_unset=True).get("resources", {})
    settings |= {"resources": resources, "recipe": RECIPE_FOLDER} | (
        {"metrics": job.metrics} if "metrics" in asked else {}
    )
    return {key: list(value) if isinstance(value, tuple) else value for key, value in settings.items() if value != {}}


def _dated(text: str, date: str | None) -> str:
    return text.replace(date, "{date}") if date else text

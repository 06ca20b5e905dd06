"""`graphops apply`: a saved model's outputs for new nodes alone, or for later questions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.model.new_nodes import Model
from graphops_workflows.job.config import Job
from graphops_workflows.jobfile import load_job, read_job
from graphops_workflows.results.locking import exclusive
from graphops_workflows.results.output import OutputFolder


def later_job(
    recipe: str,
    tables: str | None,
    at: Any,
    date: str | None,
    overrides: Mapping[str, Any] | Sequence[str],
    **flags: Any,
) -> Job:
    """Return a saved model's job for later tables, without the first run's date, which would read that night again."""
    settings = read_job(Location.of(recipe))
    graph = settings.get("graph", {})
    question = settings.get("question")
    if at is not None and not question:
        raise InputError("`at` is for a model from `ask`. This one takes its questions as a label table")
    if tables:
        graph["database"] = tables
        for table in graph.get("tables", {}).values():
            table.pop("path", None)
    if at is not None and question:
        question["at"] = at if isinstance(at, int | float) else str(at)
    is_a_day = re.fullmatch(r"\d{4}-\d\d-\d\d", str(at)) is not None
    return load_job(settings | {"date": date or (str(at) if is_a_day else None)}, overrides=overrides, **flags)


def require_free(out: str, model: str) -> None:
    """Refuse an output folder that holds a whole run. One that holds the results of a saved model may be reused."""
    results = OutputFolder(out).results()
    if Location.of(out) == Location.of(model) or (results and not results["job"].get("recipe")):
        raise InputError(
            f"{Location.of(out)} holds a whole run, which these answers would replace. Choose another --out"
        )


def apply(model: str, edges: str | None, nodes: str | None, out: str) -> dict[str, pa.Table]:
    """Write a saved model's outputs for new nodes, and return them. Nothing is written until all are computed."""
    folder = OutputFolder(out)
    if folder.results():
        raise InputError(f"{folder.root} holds a whole run, which new nodes alone would replace. Choose another --out")
    tables = Model(model).outputs(edges, nodes)
    folder.check_usable(list(tables), ())
    with exclusive(folder.private):
        folder.replace_files({f"{name}/part-00000.parquet": _as_parquet(table) for name, table in tables.items()})
    return tables


def _as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()

"""Writes the YAML files that a run leaves: its recipe, and its job with the schema that was found."""

from collections.abc import Iterable
from typing import Any

import yaml

from graphops.io.databases.connection_strings import is_connection_string, without_secrets
from graphops.io.location import Location, is_uri
from graphops.outputs.predictions import Predictions
from graphops.tasks.question import SQL_KEYS
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.jobfile import each_text
from graphops_workflows.results.output import FOUND_JOB, sealed

_FOUND_HEADER = (
    "# The job as it ran, with every key, link, time and kind that was found. Edit it, and give it to `graphops run`.\n"
)


class _Dumper(yaml.SafeDumper):
    """Quotes each string that does not start with a letter, since the job's reader might take it for a number."""

    def represent_str(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text[:1].isalpha() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def write_job(settings: dict[str, Any], header: str, file: Location) -> Location:
    """Write the settings as YAML below a comment, and return the file."""
    text = yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    file.write((header + text).encode())
    return file


def portable_settings(prepared: Prepared, *, leave_out: Iterable[str] = (), **changed: Any) -> dict[str, Any]:
    """Return the job's settings in a form that can be run from another folder, on another night.

    Defaults are left out, paths are absolute, the job's date becomes `{date}`, and there is no password.

    Args:
        prepared: The job.
        leave_out: Further top-level keys to drop.
        **changed: Top-level keys to replace.
    """
    job = prepared.job
    dropped = {"out", "scratch", "keep", "recipe", *leave_out}
    settings = job.model_copy(update=changed).to_json(exclude_defaults=True, exclude=dropped)
    graph = settings["graph"]

    def with_date_placeholder(text: str) -> str:
        return text.replace(job.date, "{date}") if job.date else text

    def absolute(path: str) -> str:
        return with_date_placeholder(path if is_uri(path) else str(Location.of(path)))

    # `to_json` hides whatever might be a secret. The rest of a database's URL and the condition must stay exact.
    if job.graph.database and is_connection_string(job.graph.database):
        graph["database"] = without_secrets(job.graph.database)
    for key in settings.get("question", {}).keys() & set(SQL_KEYS):
        settings["question"][key] = getattr(job.question, key)
    paths = [(graph, key) for key in ("edges", "nodes", "database")] + [(settings, "pairs")]
    paths += [(table, "path") for table in (*graph.get("tables", {}).values(), graph.get("labels"))]
    paths += [(settings.get("neighbours"), "among"), *((each, "embeddings") for each in settings.get("candidates", ()))]
    dates = [
        (graph, "as_of"),
        (settings.get("question"), "at"),
        *((graph["partitions"], key) for key in graph.get("partitions", ())),
    ]
    for places, rewrite in ((paths, absolute), (dates, with_date_placeholder)):
        for section, key in places:
            if isinstance(section, dict) and section.get(key):
                section[key] = each_text(section[key], rewrite)
    if isinstance(job.predict, Predictions) and "predict" in settings:
        # Its default depends on the kind of job, so even 0 has to be stated.
        settings["predict"]["reasons"] = job.predict.reasons
    settings["resources"] = prepared.given.to_json(exclude_unset=True).get("resources", {})
    return {key: value for key, value in settings.items() if value != {} or key == "neighbours"}


def stage_found_job(prepared: Prepared, kinds: dict[str, dict[str, str]], staging: Location) -> dict[str, Location]:
    """Write a question's job.yaml to `staging`, and return it by name. Other jobs leave no such file.

    `kinds` has the kind of each column, by table.
    """
    if not prepared.job.question:
        return {}
    settings = portable_settings(prepared, candidates=prepared.given.candidates, metrics=prepared.given.metrics)
    for name, table in settings["graph"]["tables"].items():
        if found := kinds.get(name, {}) | table.get("kinds", {}):
            table["kinds"] = found
    file = write_job(settings, _FOUND_HEADER, staging / FOUND_JOB)
    file.write(sealed(file.read() or b""))
    return {FOUND_JOB: file}

"""The reasons for a full run that are known before any new row is read. Each completes the sentence "because …"."""

from collections.abc import Iterator

from graphops import __version__
from graphops.io.tables import TableFile
from graphops.outputs.predictions import Predictions
from graphops.predict.saved_rows import VECTORS
from graphops.update.running_rows import RUNNING
from graphops_workflows.job.config import Job
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.results.document import Document
from graphops_workflows.updating.previous import Previous, profile_of

# The most updates in a row. It bounds the files in which a node is looked up, and the age of the scores.
LONGEST_CHAIN = 14


def kind_of_job(job: Job) -> str | None:
    """Return why jobs of this kind cannot be updated, or None if they can."""
    columns = job.graph.columns
    outputs = [f"{output.folder}/" for output in job.outputs if not isinstance(output, Predictions)]
    candidates = [each for each in job.candidates or () if not isinstance(each, str)]
    kinds = {
        "asks a question": job.question,
        "reads linked tables": job.graph.is_relational,
        "has types of nodes or edges": columns.source_type or columns.type,
        "scores pairs": job.pairs,
        f"writes {' and '.join(outputs)}": outputs,
        "reads vectors made elsewhere": any(each.embeddings for each in candidates),
        "weights its edges by their age": job.recipe and any(each.half_life for each in candidates),
        "refits its predictor": isinstance(job.predict, Predictions) and job.predict.refit,
    }
    return next((f"a job that {kind} cannot be updated" for kind, applies in kinds.items() if applies), None)


def state_of_previous(previous: Previous) -> str | None:
    """Return why nothing can be added to the previous run, or None."""
    results = previous.results
    if not results:
        return f"{previous.root} has no metrics.json, which lists the files that it read"
    if not previous.chain:
        return previous.damage
    if (release := results["versions"]["graphops"]) != __version__:
        return f"the previous run is from another release, {release}"
    manifest = previous.chain.base.manifest
    if RUNNING in manifest["rows"]:
        return None
    if manifest.get("edge_types"):
        return "a graph with signed or typed edges cannot be updated"
    if results["job"]["save"] == "none":
        return "the previous run saved no vectors"
    if VECTORS in manifest["rows"] and not previous.chain.base.has("shortcut/"):
        return "the vectors are too wide to be updated"
    return "the previous run is from an earlier release, which kept nothing for updates"


def new_files(prepared: ResolvedJob, results: Document) -> dict[str, tuple[TableFile, ...]]:
    """Return, for each input table, the files that the previous run did not read."""
    known = {(key, file["path"]) for key, files in results["inputs"].items() for file in files}
    return {
        table.key: tuple(file for file in table.files if (table.key, file.name) not in known)
        for table in prepared.tables
    }


def changes_in_input(prepared: ResolvedJob, previous: Previous) -> Iterator[str]:
    """Yield each reason for which tonight's input is more than the previous run's with rows added."""
    results = previous.results
    assert results and previous.chain
    current = {table.key: table.fingerprints() for table in prepared.tables}
    for key in current.keys() - results["inputs"].keys():
        yield f"the previous run had no {key}"
    for key, old_files in results["inputs"].items():
        if key not in ("graph.edges", "graph.nodes"):  # Test edges and outside vectors are no part of a recipe.
            continue
        files = {file["path"]: file for file in current.get(key, ())}
        for old in old_files:
            if old["path"] not in files:
                yield f"the old file {old['path']} is no longer in {key}"
            elif files[old["path"]] != old:
                yield f"the old file {old['path']} has changed"
    source = prepared.job.graph
    if source.as_of != results["job"]["graph"].get("as_of"):
        yield "graph.as_of has moved, so other rows of the old files may count"
    added = new_files(prepared, results)
    if added.get("graph.nodes") and profile_of(results)["dropped"].get("missing_node"):
        yield "a new node may have old edges, which were dropped for the lack of it"
    if any(added.values()) and len(previous.chain.layers) >= LONGEST_CHAIN:
        yield f"the chain has reached its greatest length, {LONGEST_CHAIN} updates"

"""The stages of a night that reads only its new files, and its sections of metrics.json.

A *night* is one run of `graphops update`. The *chain* is the last full run with the updates since, each of which adds a
*layer* of changed rows.
"""

import copy
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.ids import is_text
from graphops.io.inputs import GraphInputs
from graphops.io.location import Location
from graphops.outputs.predictions import Predictions
from graphops.partition.plan import default_shards, partition
from graphops.partition.profile import Profile
from graphops.partition.stored import StoredGraph
from graphops.runtime.chain import UPDATE_MANIFEST, ModelChain
from graphops.runtime.recipe import RECIPE, RECIPE_FOLDER
from graphops.update.plan import CHANGES, ChangeCounts, Updated, shards_for, update_chain
from graphops_workflows.executor.scheduler import Executor
from graphops_workflows.job.machine import actor_count
from graphops_workflows.job.placement import is_local, settle_executor, size_of_graph
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.results.document import Document, Findings
from graphops_workflows.results.output import Outcome, OutputFolder
from graphops_workflows.results.update import UpdateSummary
from graphops_workflows.stages.job_files import portable_settings, write_job
from graphops_workflows.stages.recipe import recipe_command
from graphops_workflows.updating.previous import profile_of
from graphops_workflows.updating.reasons import new_files

# Everything is recomputed once the vectors' error is this multiple of their spread. docs/updates.md has its evidence.
ERROR_BOUND = 0.3
# Or once the edges have grown by this share, which can change the graph in ways that no sample of nodes shows.
MOST_GROWTH = 0.5
_NO_CHANGES = ChangeCounts(new_edges=0, repeated_edges=0, new_nodes=0, changed_nodes=0, isolated=0, max_degree=0)
_HEADER = "# Recomputes everything in the same space, with the saved model of the last full run.\n"


@dataclass(frozen=True)
class Increment:
    """A night that adds its new files to the previous run's chain."""

    prepared: ResolvedJob  # with all of the graph's files
    previous: Location
    results: Document  # of the previous run
    chain: ModelChain

    @property
    def inputs(self) -> GraphInputs:
        """The new files as a graph of their own, whose edges lead to nodes that it lacks. Labels are not read."""
        whole = self.prepared.inputs
        files = new_files(self.prepared, self.results)
        edges = None
        nodes = None
        if whole.edges and files[whole.edges.key]:
            edges = replace(whole.edges, files=files[whole.edges.key])
        if whole.nodes and files[whole.nodes.key]:
            columns = replace(whole.nodes.columns, label=(), split=None)
            nodes = replace(whole.nodes, files=files[whole.nodes.key], columns=columns, target=None)
        source = replace(whole.source, missing_nodes="add")
        return replace(whole, source=source, edges=edges, nodes=nodes, is_fragment=True)

    def with_its_resources(self) -> ResolvedJob:
        """Return the job with the executor that suits the size of the new files."""
        resources = settle_executor(self.prepared.given.resources, size_of_graph(self.inputs))
        job = self.prepared.job.model_copy(update={"resources": resources})
        return replace(self.prepared, job=job, actors=actor_count(resources, local=is_local(resources)))

    def run(self, executor: Executor, scratch: Location, staging: Location) -> Outcome:
        """Stage the night's outputs. Raise `InputError` with the reason if it needs a full run instead."""
        full = self._full_results
        inputs = self.inputs
        profile = None
        updated = Updated(_NO_CHANGES, {}, None, None)
        with executor.stage("partition"):
            partitioned = executor.run(partition(inputs, scratch, self.shards)) if inputs.tables else None
        if partitioned:
            profile = partitioned.profile
            plan = update_chain(
                self.prepared.workspace(scratch),
                self.chain,
                _with_id_type(partitioned.graph, profile_of(full)["id_type"]),
                staging,
                map_cosine=(full.get("new_nodes") or {}).get("median_cosine") or 0.0,  # type: ignore[call-overload]
                refuses_unlisted=bool(self.prepared.inputs.nodes) and self.prepared.job.graph.missing_nodes != "add",
                most_new_edges=self.edges_allowed,
            )
            with executor.stage("update"):
                updated = executor.run(plan)
        if updated.error is not None and not updated.error <= ERROR_BOUND:
            raise InputError(f"the error on a sample is {updated.error:.2f}, which is past the bound of {ERROR_BOUND}")
        findings = self._findings(full, profile, updated)
        return Outcome(findings, updated.outputs or self._empty_outputs(full, staging), self._recipe(updated, staging))

    @cached_property
    def _full_results(self) -> Document:
        results = OutputFolder(self.chain.runs[0].uri).results()
        assert results
        return results

    @property
    def edges_allowed(self) -> int:
        """The number of edges that may still be added before the next full run."""
        return int((1 + MOST_GROWTH) * profile_of(self._full_results)["edges"]) - profile_of(self.results)["edges"]

    @property
    def shards(self) -> int:
        inputs = self.inputs
        edge_rows, node_rows = (table.rows if table else 0 for table in (inputs.edges, inputs.nodes))
        needed = max(default_shards(inputs), shards_for(self.chain.base, edge_rows, node_rows))
        return self.prepared.job.resources.shards or needed

    def _empty_outputs(self, full: Document, staging: Location) -> dict[str, list[Location]]:
        """Stage a part without rows for each output, so that a reader finds the same columns on every night."""
        sources = {
            CHANGES: f"embeddings/{self.chain.base.manifest['name']}",
            Predictions.folder: Predictions.folder if self.chain.base.manifest["predictor"] else None,
        }
        outputs = {}
        for name, source in sources.items():
            if part := next((each for each in full["files"] if each.startswith(f"{source}/")), None):
                with (self.chain.runs[0] / part).open() as stream, (staging / name / "empty").create() as sink:
                    pq.write_table(pq.read_schema(stream).empty_table(), sink)
                outputs[name] = [staging / name / "empty"]
        return outputs

    def _recipe(self, updated: Updated, staging: Location) -> dict[str, Location]:
        """Stage the manifest and `recipe.yaml`, and return them and the layer's files by their paths in the output."""
        given = self.prepared.given
        out = Location.of(given.out)
        content, files = updated.layer.with_lasting_names() if updated.layer else (None, {})
        files[UPDATE_MANIFEST] = staging / UPDATE_MANIFEST
        self.chain.write_manifest(files[UPDATE_MANIFEST], out / RECIPE_FOLDER, content)
        settings = portable_settings(self.prepared, candidates=given.candidates, metrics=given.metrics)
        model = self.chain.base.folder
        settings["recipe"] = os.path.relpath(model.path, out.path) if model.is_local and out.is_local else str(model)
        recipe = write_job(settings, _HEADER, staging / RECIPE)
        return {f"{RECIPE_FOLDER}/{name}": file for name, file in files.items()} | {RECIPE: recipe}

    def _findings(self, full: Document, tonight: Profile | None, updated: Updated) -> Findings:
        """Return the full run's findings, marked as such, with the graph's current size and tonight's counts."""
        copied_keys = ("results", "recommended", "outputs", "monitoring", "new_nodes", "best", "ranking", "sampling")
        findings = cast(Findings, copy.deepcopy({key: value for key, value in full.items() if key in copied_keys}))
        date = full["job"]["date"] or full["run"]["finished"][:10]
        for section in filter(None, [findings.get("recommended"), *findings.get("outputs", {}).values()]):
            section["statement"] = f"On the full run of {date}: {section['statement']}"
        if monitoring := findings.get("monitoring"):
            name = self.chain.base.manifest["name"]
            updated_vectors = (each for each in monitoring["vectors"] if each["name"] == name)
            monitoring["vectors"] = [each | {"is_fitted_afresh": False} for each in updated_vectors]
        counts = updated.counts
        files = sum(len(table.files) for table in self.inputs.tables)
        earlier_error = self.results["update"].get("error", 0.0) if "update" in self.results else 0.0
        reason = "only new files were added" if counts["changed_nodes"] else "the new files only repeat old edges"
        findings["graph"] = _grown(profile_of(self.results), tonight, counts)
        findings["recipe"] = recipe_command(self.prepared.job)
        findings["update"] = UpdateSummary(
            is_full=False,
            reason=reason if files else "there is no new file",
            previous=str(self.previous),
            needs=[str(run) for run in self.chain.runs],
            new_files=files,
            new_edges=counts["new_edges"],
            repeated_edges=counts["repeated_edges"],
            new_nodes=counts["new_nodes"],
            changed_nodes=counts["changed_nodes"],
            error=earlier_error if updated.error is None else round(updated.error, 4),
            error_bound=ERROR_BOUND,
            full_date=date,
            full_seconds=full["timings"]["total"],
        )
        return findings


def _with_id_type(graph: StoredGraph, earlier: str) -> StoredGraph:
    """Give tonight's ids the type of the earlier ones, which may be wider than these few would need."""
    if str(graph.id_type) == earlier:
        return graph
    is_integer = pa.types.is_integer(graph.id_type) and graph.id_type != pa.uint64()
    fits_text = earlier in ("string", "large_string") and (is_integer or is_text(graph.id_type))
    if not (fits_text or (earlier == "int64" and is_integer)):
        raise InputError(f"the new ids have the type {graph.id_type}, and the old ones {earlier}")
    return replace(graph, id_type=pa.type_for_alias(earlier))


def _grown(before: Profile, tonight: Profile | None, counts: ChangeCounts) -> Profile:
    """Return the graph's profile with its sizes brought up to date, and with the account of tonight's rows."""
    profile = copy.deepcopy(before)
    profile["nodes"] += counts["new_nodes"]
    profile["edges"] += counts["new_edges"]
    profile["isolated"] += counts["isolated"]
    profile["label_coverage"] = profile["labelled"] / profile["nodes"]
    profile["degree"]["mean"] = profile["edges"] * (1 if profile["directed"] else 2) / profile["nodes"]
    profile["degree"]["max"] = max(profile["degree"]["max"], counts["max_degree"])
    profile["rows"] = tonight["rows"] if tonight else {}
    for account in profile["rows"].values():  # The old nodes that tonight's edges name are not missing.
        account["mended"].pop("missing_node", None)
        account["examples"].pop("missing_node", None)
    profile["warnings"] = []
    return profile

"""Inspecting a job's files, and filling in the defaults of a job on a graph.

A candidate is one way to make an embedding, and a result is a candidate at one depth. The default sweep is the set of
candidates that a job gets if it names none. An outside candidate brings vectors that were made elsewhere. `kept` is the
saved model of an earlier run, which the job names as its `recipe`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from graphops.edge_types import TypeGroups
from graphops.embedding.candidate import Candidate
from graphops.embedding.expression import Expr
from graphops.embedding.inputs import Stored
from graphops.embedding.resolve import expression_for
from graphops.errors import InputError
from graphops.graph import GraphSize
from graphops.io.among import inspect_among
from graphops.io.columns import missing_label_error
from graphops.io.features import Features
from graphops.io.inputs import (
    EdgeTable,
    GraphInputs,
    NodeTable,
    Table,
    inspect_embeddings,
    inspect_graph,
    inspect_test_edges,
)
from graphops.io.location import Location, retrying
from graphops.io.settings import GraphSource
from graphops.metrics import METRICS, Metric
from graphops.metrics.base import JobFacts, ResultName
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import Predictions
from graphops.pairs.table import PAIRS, inspect_pairs
from graphops.partition.expected import implies_types, may_have_types
from graphops.partition.plan import default_shards, partition_folder
from graphops.predict.reasons import QUESTION_REASONS
from graphops.predict.saving import saved_target
from graphops.runtime.recipe import FittedModel
from graphops.tables.as_graph import expected_inputs
from graphops_workflows.job.applicable import require_keys_of_graph
from graphops_workflows.job.config import Job
from graphops_workflows.job.machine import actor_count, resident_bytes
from graphops_workflows.job.placement import inside_ray_job, is_local, settle_executor, size_of_graph, size_of_tables
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.job.questions import prepare_questions, task_of
from graphops_workflows.job.sweep import SOUND_DEFAULTS, Situation, catalogue, for_types, sweep_for
from graphops_workflows.job.tables import Linked, link_tables
from graphops_workflows.job.trained_on import Exposure, stated_exposure


@dataclass(frozen=True)
class ResolvedJob(Prepared):
    """A job on a graph, with its files inspected and its candidates and metrics chosen."""

    candidates: tuple[Candidate, ...]
    purposes: tuple[str, ...]  # the uses of the vectors that its metrics test, in the job's order
    metrics: tuple[Metric, ...]  # including those that run without being named
    inputs: GraphInputs
    outside: dict[str, NodeTable]  # the table of vectors of each outside candidate
    test: GraphInputs | None  # the user's table of test edges
    exposure: dict[str, Exposure]  # what each outside candidate was trained on
    situation: Situation  # the facts about the job that choose the default sweep
    linked: Linked | None = None  # the linked tables, if any; `inputs` is an estimate until they are flattened
    among: GraphInputs | None = None  # the only nodes that may appear in lists of neighbours, as a node table
    pairs: EdgeTable | None = None  # the pairs to score

    @property
    def tables(self) -> list[Table]:
        given = (
            [*self.linked.dataset.inputs, *filter(None, [self.linked.labels])] if self.linked else self.inputs.tables
        )
        return [
            *given,
            *self.outside.values(),
            *(table for extra in (self.test, self.among) if extra for table in extra.tables),
            *filter(None, [self.pairs]),
        ]

    @property
    def is_small(self) -> bool:
        return _size(self.inputs, self.linked) <= 1

    def partition_folder(self, scratch: Location) -> Location:
        return partition_folder(scratch, self.inputs)

    @property
    def shards(self) -> int:
        return self.job.resources.shards or default_shards(self.inputs, self.outside.values(), self.actors)

    @property
    def results(self) -> dict[ResultName, Candidate]:
        """The candidate of each result, which is one depth of that candidate."""
        return {ResultName(each.name, depth): each for each in self.candidates for depth in each.depths}

    @property
    def sound_defaults(self) -> list[ResultName]:
        """The results to fall back on, in order of preference.

        A job's own candidate of the same name does not count.
        """
        own = {each.name for each in self.given.candidates or () if not isinstance(each, str)}
        return [name for each in SOUND_DEFAULTS for name in self.results if name.candidate == each and each not in own]

    @property
    def saves_all(self) -> bool:
        """Whether every result is saved, so that one pass can serve both scoring and saving."""
        return self.job.save == "all" or (self.job.save == "best" and len(self.results) == 1)

    @property
    def writes_rows(self) -> bool:
        """Whether any saved vectors or output will need the rows of all nodes."""
        return self.job.save != "none" or bool(self.job.outputs)

    @property
    def is_raced(self) -> bool:
        """Whether results may be dropped early. That is never so if the job names its candidates or saves them all."""
        return not self.given.candidates and not self.saves_all

    @property
    def asked_purposes(self) -> tuple[str, ...]:
        """The purposes that the user asked for. If the job names no metrics, only the first default counts."""
        return self.purposes if self.given.metrics else self.purposes[:1]

    @property
    def similarity(self) -> str:
        """The similarity that the saved vectors are meant for."""
        return "dot" if any(metric.by_inner_product for metric in self.metrics) else "cosine"

    @property
    def folders(self) -> list[str]:
        vectors = [f"embeddings/{name}" for name in self.results if self.job.save != "none"]
        return vectors + [output.folder for output in self.job.outputs] + [PAIRS] * bool(self.pairs)

    def for_fewer_features(self) -> "ResolvedJob":
        """Return the job without the candidates that need features, if `inputs` has none left."""
        if self.inputs.nodes and self.inputs.nodes.features.columns:
            return self
        candidates = tuple(each for each in self.candidates if not each.uses_features)
        if not candidates:
            raise InputError("every feature column gives the label away, and the candidates need one")
        return replace(self, candidates=candidates)

    def for_types(self, types: TypeGroups) -> "ResolvedJob":
        """Return the job with the default sweep that suits these types of edges."""
        if self.given.candidates:
            return self
        return replace(self, candidates=for_types(self.candidates, self.situation, has_types=types.is_split))

    def exprs(self, size: GraphSize, outside: Mapping[str, Stored]) -> dict[ResultName, Expr]:
        """Compile each result to its expression, for a graph of this size."""
        return {
            name: expression_for(candidate, name.layers, size, outside.get(name.candidate))
            for name, candidate in self.results.items()
        }


def refuse_lost_paths(job: Job) -> None:
    """Refuse an output or scratch path inside a Ray job's working folder, which is deleted when the job ends."""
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


def kept_encoding(kept: FittedModel | None) -> Features | None:
    """Return the recipe's encoding of the node features, if there is a recipe and it uses any."""
    return Features.from_json(kept.manifest["features"]) if kept and kept.manifest["features"] else None


def _size(inputs: GraphInputs, linked: Linked | None) -> float:
    return max(size_of_graph(inputs), size_of_tables(linked.dataset.inputs)) if linked else size_of_graph(inputs)


def _for_tables(job: Job, linked: Linked) -> Job:
    """Return the job with the linked tables' settings filled in, refusing options that do not apply to them."""
    if isinstance(job.neighbours, Neighbours) and job.neighbours.among:
        raise InputError("neighbours.among takes the ids of a graph's nodes, and cannot be used with linked tables")
    predict = Predictions(reasons=QUESTION_REASONS) if job.question and isinstance(job.predict, bool) else job.predict
    return job.model_copy(update={"graph": linked.stated, "predict": predict})


def _with_saved_label_kind(job: Job, kept: FittedModel | None) -> GraphSource:
    """Return `job.graph` with the saved predictor's kind of label, which a few new labels could get wrong."""
    settings = job.predict if isinstance(job.predict, Predictions) else Predictions()
    if not (
        kept
        and settings.is_saved_in(kept)
        and job.graph.label_kind == "auto"
        and not job.question
        and (saved := saved_target(kept)).numeric
    ):
        return job.graph
    unlabelled = saved.unlabelled if job.graph.unlabelled is None else job.graph.unlabelled
    return replace(job.graph, label_kind=saved.kind, unlabelled=unlabelled)


@retrying
def prepare(job: Job, scratch: Location) -> Prepared:
    """Inspect a job's inputs, decide its kind, and fill in its defaults. A database is copied to `scratch`."""
    if is_local(job.resources) and job.resources.device == "cuda":
        from graphops.matrix.devices import require_device

        require_device(job.resources.device)
    kept = FittedModel.open(Location.of(job.recipe)) if job.recipe else None
    is_linked = job.graph.is_relational or bool(job.question)
    if kept and bool(kept.manifest["tables"]) != is_linked:
        raise InputError(f"the recipe was fitted {'without' if is_linked else 'on'} linked tables, unlike this job")
    if job.segments and is_linked:
        raise InputError("segments are columns of graph.nodes, and cannot be used with linked tables. Remove them")
    if job.pairs and is_linked:
        raise InputError("pairs are scored on graph.edges, and cannot be used with linked tables or a question")
    if not is_linked:
        return _prepare_graph(job, _with_saved_label_kind(job, kept), kept, None)
    graph = _with_saved_label_kind(job, kept)
    saved = kept.manifest["tables"] if kept else None
    if any(not isinstance(each, str) and each.embeddings for each in job.candidates or ()):
        raise InputError("vectors made elsewhere cannot be matched to linked tables. Add them to a table as a column")
    linked = link_tables(graph, job.question, saved, scratch / "snapshot")
    linked = replace(
        linked, stated=replace(linked.stated, label_kind=job.graph.label_kind, unlabelled=job.graph.unlabelled)
    )
    if task := task_of(job, linked):
        return prepare_questions(job, linked, task, kept)
    job = _for_tables(job, linked)
    return _prepare_graph(job, job.graph, kept, linked)


def _prepare_graph(job: Job, source: GraphSource, kept: FittedModel | None, linked: Linked | None) -> ResolvedJob:
    """Inspect a graph's tables, and choose the metrics, candidates and resources that the job leaves open."""
    if kept and len(job.candidates or ()) != 1:
        raise InputError("a job with `recipe` makes one candidate at one depth")
    has_predictor = any(isinstance(output, Predictions) and output.is_saved_in(kept) for output in job.outputs)
    if linked and linked.labels:
        inputs = expected_inputs(linked.dataset, linked.labels)
    else:
        saved_types = TypeGroups.saved_in(kept.manifest) if kept else None
        inputs = inspect_graph(
            source, kept_encoding(kept), labels_optional=bool(kept), segments=job.segments, saved_types=saved_types
        )
        with_found_node_types = replace(job.graph, columns=inputs.source.columns)
        job = job.model_copy(update={"graph": with_found_node_types})
    local = is_local(job.resources)
    resources = settle_executor(job.resources, _size(inputs, linked))
    facts = JobFacts(
        has_edges=bool(inputs.edges),
        has_labels=bool(inputs.nodes and inputs.nodes.columns.label),
        has_supervised=any(
            candidate.is_supervised for candidate in job.candidates or () if not isinstance(candidate, str)
        ),
    )
    defaults = [kind.name for kind in METRICS if kind.selectable and kind.is_default(facts)]
    if linked and not job.metrics:  # reconstructing foreign keys is not a useful default
        defaults = [name for name in defaults if METRICS[name].serves() == Predictions.purpose] or defaults
    if not (names := tuple(dict.fromkeys(job.metrics or defaults))) and not has_predictor:
        raise InputError("there is nothing to score: give graph.edges, or labels in graph.columns.label")
    require_keys_of_graph(job)
    if job.predict and not (facts.has_labels or has_predictor):
        if inputs.nodes:
            raise missing_label_error(inputs.nodes.files[0], inputs.nodes.columns)
        raise InputError("predict needs labels: give graph.nodes, and graph.columns.label")
    purposes = [METRICS[name].serves() for name in names]
    if job.predict:
        purposes.append(Predictions.purpose)
    facts = replace(facts, purposes=tuple(purposes))
    metrics = tuple(
        job.section(kind) for kind in METRICS if kind.name in names or (not kind.selectable and kind.is_default(facts))
    )
    metrics += tuple(companion for metric in metrics for companion in metric.companions())
    has_features = bool(inputs.nodes and inputs.nodes.features.columns)
    edge_rows, has_times = (inputs.edges.rows, bool(inputs.edges.columns.time)) if inputs.edges else (0, False)
    situation = Situation(facts.has_edges, has_features, facts.purposes, edge_rows, has_times, inputs.source.directed)
    situation = replace(situation, implies_types=implies_types(inputs))
    named = (catalogue(situation)[each] if isinstance(each, str) else each for each in job.candidates or ())
    candidates = tuple(named) or for_types(sweep_for(situation), situation, has_types=may_have_types(inputs))
    taken = {candidate.name for candidate in candidates}
    # Add each metric's baseline candidate, unless a recipe is applied or the job already has one of that name.
    candidates += tuple(
        {m.control.name: m.control for m in metrics if m.control and not kept and m.control.name not in taken}.values()
    )
    notes = list(inputs.notes)
    outside = {}
    test = next((inspect_test_edges(metric.test_edges, inputs, notes) for metric in metrics if metric.test_edges), None)
    among = None
    if isinstance(job.neighbours, Neighbours) and job.neighbours.among:
        among = inspect_among(job.neighbours.among, job.neighbours.to, inputs, notes)
    pairs = inspect_pairs(job.pairs, inputs, notes) if job.pairs else None
    for candidate in candidates:
        if candidate.depths[-1] and not facts.has_edges:
            raise InputError(f"candidate {candidate.name!r} has layers, so graph.edges is required")
        if candidate.is_supervised and not facts.has_labels:
            raise InputError(f"candidate {candidate.name!r} is supervised, and the graph has no labels")
        if paths := candidate.embeddings:
            outside[candidate.name] = inspect_embeddings(candidate.name, paths, candidate.columns, job.graph, notes)
    return ResolvedJob(
        given=job,
        kept=kept,
        job=job.model_copy(update={"candidates": candidates, "metrics": names, "resources": resources}),
        candidates=candidates,
        purposes=facts.purposes,
        metrics=metrics,
        inputs=inputs,
        outside=outside,
        exposure={each.name: stated_exposure(each, inputs) for each in candidates if each.embeddings},
        situation=situation,
        test=test,
        notes=tuple(notes),
        actors=actor_count(resources, local=local),
        resident=0 if job.keep == "all" else resident_bytes(resources),
        linked=linked,
        among=among,
        pairs=pairs,
    )

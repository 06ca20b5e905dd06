"""Estimating a job's memory and disk, by a dry run of its plans that adds up what their units declare.

A unit is a piece of work, which declares the memory that it `holds` and the disk that it writes. A plan is a generator
of units, so it can be run without data by answering each unit with the result that it says to expect.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NoReturn, TypeVar

from graphops.embedding.evaluate import layers_of
from graphops.embedding.inputs import Stored
from graphops.graph import GraphSize
from graphops.io.location import IN_MEMORY, Location
from graphops.matrix.tiled import Matrix
from graphops.metrics.base import ResultName
from graphops.outputs.pairs import write_pairs
from graphops.partition.census import Census, take_census
from graphops.partition.edges import shard_memory
from graphops.partition.expected import expected_graph, expected_size, partition_disk
from graphops.partition.stored import StoredGraph
from graphops.propagate.layout import describe_layout, layout_for
from graphops.runtime.bundle import BundleRef
from graphops.runtime.units import PROCESS_BYTES, TASK_BYTES, USUAL_HOLDINGS, Plan, Receipt, Unit, run_plan, too_large
from graphops.tables.as_graph import flat_disk
from graphops.tables.flatten import shuffled_bytes
from graphops.tables.joins import SHARD_BYTES
from graphops.tables.paths import MIN_ROWS_FOR_TRIAL, choose_view, returning_rows, without_returns
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.stages.keep import keep
from graphops_workflows.stages.memory import PeakMemory, peak_memory
from graphops_workflows.stages.monitor import stage_monitoring
from graphops_workflows.stages.race import Race
from graphops_workflows.stages.variants import prepare_variants
from graphops_workflows.stages.write import Choice, write_results

_EXPECTED_WINNERS = 2  # the number of results that `save: best` is assumed to save; a judgement
_ANSWER_BYTES = 32  # the approximate size of one compressed row of predictions
_REASON_BYTES = 12  # the approximate size of one compressed reason
_SHARD_COPIES = 3  # the copies of a shard of rows that exist while it is sorted and summed

T = TypeVar("T")


@dataclass(frozen=True)
class Needs:
    """A job's estimated peak memory and disk, in bytes, and the layout of its propagation."""

    slab_width: int
    layers: str  # how the layers will run, and why
    actor_memory: int
    memory: PeakMemory
    scratch_disk: int
    output_disk: int

    @property
    def total_memory(self) -> int:
        return self.memory.total


class _ResultUnknown(Exception):
    """Raised in a dry run when a plan reads a result that only running the unit could give."""


class _UnknownReceipt:
    """The receipt, in a dry run, of a unit that declares no expected result."""

    def __init__(self, ref: BundleRef) -> None:
        self.ref = ref

    @property
    def info(self) -> NoReturn:
        raise _ResultUnknown


class _DryRun:
    """Runs plans without executing their units, which it collects."""

    def __init__(self) -> None:
        self.units: dict[str, Unit[Any]] = {}

    def run(self, plan: Plan[T]) -> T:
        return run_plan(plan, self._record)

    def _record(self, unit: Unit[Any]) -> Any:
        self.units[str(unit.receipt)] = unit
        ref = BundleRef(unit.receipt)
        return _UnknownReceipt(ref) if unit.expected is None else Receipt(unit.expected, ref)


def question_needs(job: QuestionJob) -> Needs:
    """Estimate the needs of a timed question from file metadata. Features are sharded, but a fit is in one process."""
    dataset = job.linked.dataset
    task = job.task
    questions = task.expected_questions(dataset)
    fit = job.fit_bytes(questions)
    # This unit is never run, so `print` is only a placeholder. It carries the size and the advice for `too_large`.
    unit = Unit(
        IN_MEMORY / "questions" / "fit", print, holds=max(fit, _SHARD_COPIES * SHARD_BYTES), advice="lower predict.rows"
    )
    if PROCESS_BYTES + fit > max(job.job.resources.memory, TASK_BYTES):
        raise too_large(unit, job.job.resources.memory)
    view, _ = choose_view(dataset, task.of)
    view = (
        without_returns(view) if returning_rows(dataset, view) > MIN_ROWS_FOR_TRIAL else view
    )  # trials usually drop them
    total = sum(shuffled_bytes(dataset, view, questions)) + task.expected_bytes(dataset)
    answer_bytes = _ANSWER_BYTES * len(job.folders) + _REASON_BYTES * job.settings.reasons
    feature_bytes = 4 * job.width if job.settings.features else 0
    working_set = min(unit.holds, max(fit, _SHARD_COPIES * total))
    return Needs(
        slab_width=0,
        layers="",
        actor_memory=PROCESS_BYTES + working_set,
        memory=peak_memory(job, job.actors * working_set),
        scratch_disk=total,
        output_disk=questions * (answer_bytes + feature_bytes),
    )


def expected_outside(prepared: ResolvedJob, nodes: int) -> dict[str, Stored]:
    """Return placeholders, for a dry run, for the embeddings that the user made elsewhere."""
    return {name: Stored(name, Matrix(name, (nodes, table.width), ())) for name, table in prepared.outside.items()}


def census_of(prepared: ResolvedJob) -> Census | None:
    """Sample the edges to estimate the graph's size. Return None for linked tables, which have no edges yet."""
    return None if prepared.linked else take_census(prepared.inputs)


def expected_needs(prepared: ResolvedJob, *, nodes: int | None = None, size: GraphSize | None = None) -> Needs:
    """Estimate the needs from file metadata and a sample of the edges. With `nodes` or `size`, nothing is sampled."""
    size = size or expected_size(prepared.inputs, None if nodes else census_of(prepared))
    size = replace(size, nodes=nodes) if nodes else size
    graph = expected_graph(prepared.inputs, size, prepared.shards)
    return estimate_needs(prepared.for_types(size.types), graph, expected_outside(prepared, size.nodes))


def least_needs(prepared: ResolvedJob) -> Needs:
    """Return a lower bound on the needs, which uses no guess of the graph's size and so can justify a refusal."""
    nodes = prepared.inputs.nodes
    # A text file's rows are only estimated, so without an exact count a graph of two nodes is assumed.
    return expected_needs(prepared, nodes=nodes.rows if nodes and nodes.rows and not nodes.files[0].dialect else 2)


def estimate_needs(prepared: ResolvedJob, graph: StoredGraph, outside: Mapping[str, Stored]) -> Needs:
    """Estimate the peak needs on this graph, raising `InputError` if a unit exceeds an actor's budget."""
    dry_run = _DryRun()
    workspace = prepared.workspace(IN_MEMORY)
    race = Race(prepared, dry_run.run(prepare_variants(prepared, workspace, graph, outside)))
    if prepared.pairs:
        dry_run.run(write_pairs(race.whole.context, prepared.inputs, prepared.pairs, IN_MEMORY))
    widest: list[ResultName] = []
    for names in race.rungs():  # assume that nothing is dropped, and that the widest results lead
        dry_run.run(race.embed(names))
        for plan in race.score_plans(final=False) + race.score_plans(final=True):
            with suppress(_ResultUnknown):
                dry_run.run(plan)
        widest = sorted(race.results, key=lambda name: race.results[name].width)[::-1]
        if not prepared.saves_all:
            dry_run.run(race.retain(widest[:_EXPECTED_WINNERS]))
    dry_run.run(race.score_types())
    saved = {"all": widest, "best": widest[:_EXPECTED_WINNERS], "none": []}[prepared.job.save]
    choice = Choice(widest[0], saved, dict.fromkeys(prepared.job.outputs, widest[0]))
    staged = dry_run.run(write_results(prepared, race.whole, race.results, choice, IN_MEMORY))
    dry_run.run(keep(race.whole, staged, choice, IN_MEMORY))
    dry_run.run(stage_monitoring(prepared, race.whole, staged, outside, IN_MEMORY))

    units = dry_run.units.values()
    if (largest := max(units, key=lambda unit: unit.memory)).memory > max(workspace.memory, TASK_BYTES):
        raise too_large(largest, workspace.memory)
    actor = max((unit.memory for unit in units if unit.on_actor), default=PROCESS_BYTES)
    features = graph.encoding.stored_width + sum(stored.width for stored in outside.values())
    graph = race.whole.context.graph
    costliest = max(layers_of(race.whole.exprs.values()), key=lambda each: (each.width * each.depth, each.width))
    scratch = Location.of(prepared.job.scratch or prepared.job.out)
    hubs_shard = shard_memory(graph.edges.count // graph.shards + graph.size.max_degree, 0)
    working_sets = max(
        prepared.actors * max(largest.holds, USUAL_HOLDINGS), hubs_shard + (prepared.actors - 1) * USUAL_HOLDINGS
    )
    resident = max(accumulate(unit.resident for unit in units)) if workspace.device == "cpu" else 0
    at_peak, lasting = partition_disk(prepared.inputs, graph, features, scratch)
    most_disk = max(accumulate(unit.disk + unit.output for unit in units))
    output = sum(unit.output for unit in units)
    return Needs(
        slab_width=layout_for(graph, costliest.width, costliest.propagation.precision, workspace).width,
        layers=describe_layout(graph, costliest.width, costliest.propagation.precision, workspace),
        actor_memory=actor,
        memory=peak_memory(prepared, working_sets, resident),
        scratch_disk=max(at_peak, lasting + most_disk)
        - output
        + (flat_disk(linked.dataset, linked.labels) if (linked := prepared.linked) and linked.labels else 0),
        output_disk=output,
    )

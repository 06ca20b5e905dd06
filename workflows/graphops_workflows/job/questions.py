"""A job of timed questions, before it starts."""

from dataclasses import dataclass, replace

from graphops.blocks import BLOCKS, Block
from graphops.blocks.ranking import EVERYTHING
from graphops.errors import InputError
from graphops.io.among import inspect_among_items
from graphops.io.inputs import Table
from graphops.io.location import Location
from graphops.leaks.finding import Finding
from graphops.leaks.fixed import fixed_origins
from graphops.leaks.guard import reasons_for
from graphops.leaks.links import links_to_later_rows, without_links
from graphops.model.fitting import fit_bytes
from graphops.model.format_2 import migrated
from graphops.model.questions import QuestionModel
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import Predictions
from graphops.predict.folds import LEAST_LABELS
from graphops.runtime.recipe import FittedModel
from graphops.runtime.workspace import stage_folder
from graphops.tables.features import Origin
from graphops.tables.paths import choose_view, describe_paths
from graphops.tasks.asked import AskedTask
from graphops.tasks.base import Task
from graphops.tasks.listed import ListedTask
from graphops.tasks.period_units import require_fitted_on_dates
from graphops.tasks.row_task import RowTask
from graphops.tasks.settling import SettlingTask
from graphops_workflows.job.config import Job
from graphops_workflows.job.machine import actor_count, resident_bytes
from graphops_workflows.job.placement import is_local, settle_executor, size_of_tables
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.job.tables import Linked

VECTORS = f"embeddings/{EVERYTHING}-0"
_WIDE = 800  # columns, past which the default sample would outgrow the default memory
_LIST_BYTES = 3000  # of the candidates for one place in a list


@dataclass(frozen=True)
class QuestionJob(Prepared):
    linked: Linked
    task: Task
    settings: Predictions
    model: QuestionModel | None  # that answers, in place of one that is fitted now
    among: tuple[Table, str] | None  # the only items that may be listed, and the column of their ids
    dropped_links: list[Origin]  # that point to later rows, and which `linked` no longer has
    why_dropped: dict[str, str]

    @property
    def tables(self) -> list[Table]:
        return [*self.linked.dataset.inputs, *self.task.inputs, *(self.among[:1] if self.among else ())]

    @property
    def folders(self) -> list[str]:
        return self.task.outputs() + [VECTORS] * self.saves_vectors

    @property
    def saves_vectors(self) -> bool:
        return self.job.save == "all" and Predictions.folder in self.task.outputs()

    @property
    def is_small(self) -> bool:
        return size_of_tables(self.tables) <= 1

    def partition_folder(self, scratch: Location) -> Location:
        return stage_folder(scratch, "questions", self.key)

    @property
    def blocks(self) -> list[Block]:
        if self.model:
            return [BLOCKS[name]() for name in self.model.blocks]
        return [block for block in (kind() for kind in BLOCKS) if block.width(self.linked.dataset, self.task)]

    @property
    def width(self) -> int:
        return sum(block.width(self.linked.dataset, self.task) for block in self.blocks)

    @property
    def most_learnt(self) -> int:
        """Fewer where each question has many columns, or asks for a list and so has about a hundred candidates."""
        question = self.job.question
        if question and question.list:
            return max(self.settings.rows * 12 // (10 * max(question.k, 12)), 100)
        return max(self.settings.rows * _WIDE // max(self.width, _WIDE), LEAST_LABELS)

    def fit_bytes(self, questions: int) -> int:
        """What a unit holds that fits a model, where there are so many to learn from."""
        question, rows = self.job.question, min(questions, self.most_learnt)
        return _LIST_BYTES * max(question.k, 12) * rows if question and question.list else fit_bytes(rows, self.width)


def task_of(job: Job, linked: Linked) -> Task | None:
    """None where the labels have no times, and so belong to the nodes of a graph."""
    if linked.labels:
        return ListedTask(linked.labels) if linked.labels.clock else None
    assert linked.question
    rows = job.predict.rows if isinstance(job.predict, Predictions) else Predictions.rows
    question = linked.question
    if question.outcome is not None:
        return RowTask.on(linked.dataset, question, linked.of, rows)
    task = AskedTask.on(linked.dataset, question, linked.of, rows)
    may_be_unsettled = question.where and question.settles is None and not question.list
    return SettlingTask(task.question, task.rows, task.most_labels) if may_be_unsettled else task


def _leaking_links(linked: Linked, task: Task) -> list[Finding]:
    """Return the links to later rows, but for those that are fixed and those that the question itself follows."""
    route = task.rows.routes[0] if isinstance(task, AskedTask) else ()
    kept = fixed_origins(linked.dataset) | {Origin(*step) for step in route}
    return [finding for finding in links_to_later_rows(linked.dataset, task.of) if finding.origin not in kept]


def prepare_questions(job: Job, linked: Linked, task: Task, kept: FittedModel | None) -> QuestionJob:
    if any(not isinstance(each, str) and each.embeddings for each in job.candidates or ()):
        raise InputError("vectors made elsewhere cannot be matched to linked tables. Add them to a table as a column")
    if job.neighbours and Predictions.folder in task.outputs():
        raise InputError("timed questions get lists from `question.list`, and not from `neighbours`")
    if job.question and job.question.at is not None and job.graph.as_of is not None:
        raise InputError("question.at hides every later row already, so leave graph.as_of out")
    settings = job.predict if isinstance(job.predict, Predictions) else Predictions()
    kept = kept and (migrated(kept) if kept.description["format"] < 3 else kept)
    if kept and settings.is_saved_in(kept) and "questions" not in kept.description:
        raise InputError("the recipe was fitted on labels without times, unlike this job")
    model = QuestionModel.load(kept) if kept and settings.is_saved_in(kept) else None
    kind = (Predictions.folder in task.outputs(), isinstance(task, RowTask))
    if model and (model.target is not None, "ages" in model.task_state) != kind:
        raise InputError("the recipe was fitted for another kind of question. Ask this one without it")
    if model:
        require_fitted_on_dates(linked.dataset, model.learnt_until)
    resources = settle_executor(job.resources, size_of_tables([*linked.dataset.inputs, *task.inputs]))
    notes, among = [*linked.dataset.notes, *task.notes()], None
    if isinstance(job.neighbours, Neighbours) and job.neighbours.among and isinstance(task, AskedTask):
        among = inspect_among_items(job.neighbours.among, [*task.rows.item, "id"], linked.dataset.source, notes)
    links = _leaking_links(linked, task) if not model else []
    dropped = [Origin(*each) for each in model.dropped_links] if model else [finding.origin for finding in links]
    advice = reasons_for(links, linked.dataset)
    linked = replace(linked, dataset=without_links(linked.dataset, dropped))
    view, hops = choose_view(linked.dataset, task.of)
    settled = {
        "graph": linked.stated,
        "question": linked.question,
        "resources": resources,
        "predict": job.predict or True,
    }
    prepared = QuestionJob(
        given=job,
        job=job.model_copy(update=settled),
        kept=kept,
        notes=(*notes, f"paths of up to {hops} hops: {describe_paths(view)}"),
        actors=actor_count(resources, local=is_local(job.resources)),
        resident=0 if job.keep == "all" else resident_bytes(resources),
        linked=linked,
        task=task,
        settings=settings,
        model=model,
        among=among,
        dropped_links=dropped,
        why_dropped=advice,
    )
    if job.question and job.question.list:
        return prepared
    widths = ", ".join(f"{block.name} ({block.width(linked.dataset, task):,})" for block in prepared.blocks)
    return replace(prepared, notes=(*prepared.notes, f"blocks, with their columns at most: {widths}"))

"""Preparing a job of timed questions: choosing its task, opening any saved model, and filling in its defaults.

A timed question is one example: an entity at a cutoff time. The task says which entities and cutoffs there are, and how
each gets its label. A block is a family of features. `kept` is the saved model of an earlier run, its recipe.
"""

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
from graphops.leaks.late_columns import find_late_columns
from graphops.leaks.links import links_to_later_rows, without_links
from graphops.model.format_2 import migrated
from graphops.model.questions import QuestionModel
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import FEATURES, Predictions
from graphops.predict.folds import LEAST_LABELS
from graphops.predict.memory import fit_memory
from graphops.predict.reasons import QUESTION_REASONS, Importance
from graphops.runtime.recipe import FittedModel
from graphops.runtime.workspace import stage_folder
from graphops.tables.features import Origin
from graphops.tables.paths import choose_view, describe_paths
from graphops.tasks.base import Task
from graphops.tasks.listed import ListedTask
from graphops.tasks.period_units import require_fitted_on_dates
from graphops.tasks.row_task import RowTask
from graphops.tasks.settling import SettlingTask
from graphops.tasks.window_task import WindowTask
from graphops_workflows.job.applicable import require_keys_of_questions
from graphops_workflows.job.config import Job
from graphops_workflows.job.machine import actor_count, resident_bytes
from graphops_workflows.job.placement import is_local, settle_executor, size_of_tables
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.job.tables import Linked

VECTORS = f"embeddings/{EVERYTHING}-0"  # the output folder of the questions' scaled features
_WIDE = 800  # With more feature columns than this, the default sample would outgrow the default memory.
_USUAL_K = 12  # Lists that are shorter than this have as many candidates as lists of this length.
_LIST_BYTES = 3000  # the memory that one question's candidates take, for each place in its list


@dataclass(frozen=True)
class QuestionJob(Prepared):
    """A job that predicts a class or a number for each timed question."""

    linked: Linked
    task: Task
    settings: Predictions
    model: QuestionModel | None  # the saved model that answers, in place of one that is fitted now
    dropped_links: list[Origin]  # the links that point to later rows, and which `linked` no longer has
    why_dropped: dict[str, str]  # the reason for dropping each of those links

    @property
    def tables(self) -> list[Table]:
        return [*self.linked.dataset.inputs, *self.task.inputs]

    @property
    def folders(self) -> list[str]:
        return self.task.outputs() + [FEATURES] * self.settings.features + [VECTORS] * (self.job.save == "all")

    @property
    def is_small(self) -> bool:
        return size_of_tables(self.tables) <= 1

    def partition_folder(self, scratch: Location) -> Location:
        return stage_folder(scratch, "questions", self.key)

    @property
    def blocks(self) -> list[Block]:
        """The feature blocks of the saved model, or else all that apply to the task."""
        if self.model:
            return [BLOCKS[name]() for name in self.model.blocks]
        return [block for block in (kind() for kind in BLOCKS) if block.width(self.linked.dataset, self.task)]

    @property
    def saved_reasons(self) -> list[Importance]:
        """The saved model's feature importances. Earlier releases saved only names, so theirs are measured again."""
        return [group for group in self.model.reasons if isinstance(group, dict)] if self.model else []

    @property
    def width(self) -> int:
        """The most feature columns that the blocks may make."""
        return sum(block.width(self.linked.dataset, self.task) for block in self.blocks)

    @property
    def most_learnt(self) -> int:
        """The most questions to learn from. That is fewer than `predict.rows` if each has very many columns."""
        return max(self.settings.rows * _WIDE // max(self.width, _WIDE), LEAST_LABELS)

    def fit_bytes(self, questions: int) -> int:
        """Return the memory that fitting one model takes, if this many questions have labels."""
        return fit_memory(min(questions, self.most_learnt), self.width, needs_scaler=True)


@dataclass(frozen=True)
class ListJob(QuestionJob):
    """A job that predicts a list of items for each timed question."""

    task: WindowTask
    among: tuple[Table, str] | None  # the only items that may be listed, and the column of their ids

    @property
    def tables(self) -> list[Table]:
        return [*super().tables, *(self.among[:1] if self.among else ())]

    @property
    def folders(self) -> list[str]:
        return self.task.outputs()

    @property
    def blocks(self) -> list[Block]:
        return [block for block in super().blocks if not block.needs_target]

    @property
    def most_learnt(self) -> int:
        """A tenth of `predict.rows`, or fewer for long lists, since each question has about a hundred candidates."""
        return max(self.settings.rows * _USUAL_K // (10 * max(self.task.question.k, _USUAL_K)), 100)

    def fit_bytes(self, questions: int) -> int:
        return _LIST_BYTES * max(self.task.question.k, _USUAL_K) * min(questions, self.most_learnt)


def task_of(job: Job, linked: Linked) -> Task | None:
    """Return the job's timed task, or None if its labels have no times, and so belong to the nodes of a graph."""
    if linked.labels:
        return ListedTask(linked.labels) if linked.labels.clock else None
    assert linked.question
    rows = job.predict.rows if isinstance(job.predict, Predictions) else Predictions.rows
    question = linked.question
    if question.outcome is not None:
        return RowTask.on(linked.dataset, question, linked.of, rows, find_late_columns)
    task = WindowTask.on(linked.dataset, question, linked.of, rows)
    may_be_unsettled = question.where and question.settles is None and not question.list
    return SettlingTask(task.question, task.rows, task.most_labels) if may_be_unsettled else task


def _leaking_links(linked: Linked, task: Task) -> list[Finding]:
    """Return the links to later rows, but for those that are fixed and those that the question itself follows."""
    exempt = fixed_origins(linked.dataset) | {Origin(*step) for step in task.followed_links}
    return [finding for finding in links_to_later_rows(linked.dataset, task.of) if finding.origin not in exempt]


def _saved_model(kept: FittedModel, task: Task, linked: Linked) -> QuestionModel:
    """Load a recipe's model, and refuse it if it was fitted for another kind of task."""
    if not kept.manifest["questions"]:
        raise InputError("the recipe was fitted on labels without times, unlike this job")
    model = QuestionModel.load(kept)
    if model.task_kind != task.kind:
        raise InputError("the recipe was fitted for another kind of question. Ask this one without it")
    require_fitted_on_dates(linked.dataset, model.learnt_until)
    return model


def prepare_questions(job: Job, linked: Linked, task: Task, kept: FittedModel | None) -> QuestionJob:
    """Check a job of timed questions, drop the links that leak, and fill in its defaults. `kept` is its recipe."""
    require_keys_of_questions(job, asks_for_lists=Neighbours.folder in task.outputs())
    if job.question and job.question.at is not None and job.graph.as_of is not None:
        raise InputError("question.at hides every later row already, so leave graph.as_of out")
    settings = job.predict if isinstance(job.predict, Predictions) else Predictions(reasons=QUESTION_REASONS)
    kept = migrated(kept) if kept else None
    model = _saved_model(kept, task, linked) if kept and settings.is_saved_in(kept) else None
    resources = settle_executor(job.resources, size_of_tables([*linked.dataset.inputs, *task.inputs]))
    notes = [*linked.dataset.notes, *task.notes()]
    links = _leaking_links(linked, task) if not model else []
    dropped = [Origin(*each) for each in model.dropped_links] if model else [finding.origin for finding in links]
    link_reasons = reasons_for(links, linked.dataset)
    linked = replace(linked, dataset=without_links(linked.dataset, dropped))
    view, hops = choose_view(linked.dataset, task.of)
    resolved_keys = {
        "graph": linked.stated,
        "question": linked.question,
        "resources": resources,
        "predict": job.predict or True,
    }
    prepared = QuestionJob(
        given=job,
        job=job.model_copy(update=resolved_keys),
        kept=kept,
        notes=(*notes, f"paths of up to {hops} hops: {describe_paths(view)}"),
        actors=actor_count(resources, local=is_local(job.resources)),
        resident=0 if job.keep == "all" else resident_bytes(resources),
        linked=linked,
        task=task,
        settings=settings,
        model=model,
        dropped_links=dropped,
        why_dropped=link_reasons,
    )
    if isinstance(task, WindowTask) and task.question.list:
        return _as_list_job(prepared, task)
    widths = ", ".join(f"{block.name} ({block.width(linked.dataset, task):,})" for block in prepared.blocks)
    return replace(prepared, notes=(*prepared.notes, f"blocks, with their columns at most: {widths}"))


def _as_list_job(prepared: QuestionJob, task: WindowTask) -> ListJob:
    """Return the job as one of lists, with the table of the only items that may be listed if it names one."""
    prepared.settings.require_applies(None, is_timed=True)
    neighbours = prepared.job.neighbours
    notes = list(prepared.notes)
    among = None
    if isinstance(neighbours, Neighbours) and neighbours.among:
        among = inspect_among_items(neighbours.among, [*task.rows.item, "id"], prepared.linked.dataset.source, notes)
    return ListJob(**vars(replace(prepared, notes=tuple(notes))), among=among)

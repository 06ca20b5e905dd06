"""The interface of a prediction task, which turns linked tables into examples.

An example is called a question. It has an entity, a cutoff time and, once that is known, a label. A question without a
label is "open".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphops.io.ids import plain
from graphops.io.inputs import Table
from graphops.io.labels import Target
from graphops.io.location import Location
from graphops.io.vectors import as_lists
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.features import Origin
from graphops.tables.joins import Rows
from graphops.tables.rows import Tables
from graphops.tables.timeline import Timeline
from graphops.tasks.window_target import Window

# The columns of a question. It also has its entity's `ID`, and in `TIME` the latest time that its features may read.
CUTOFF = "@asked"  # The cutoff time.
LABEL_TIME = "@known"  # The time at which the label became known.
USER_CUTOFF = "@stated"  # The cutoff, in the type of the user's own time column.
LABEL = "@label"  # The label, as `encode_labels` encodes it.
SPLIT = "@split"  # `TRAIN`, `VALID` or `TEST`, as in a graph's split.
RAW_LABEL = "@answer"  # The label as the task computed it, before encoding.
IS_OUTPUT = "@is output"  # Whether the user wants its prediction. The other questions are only for training.
# Whether it is unlike all labelled examples, so that its prediction is marked `fallback`: its entity has no row before
# the cutoff, or is asked about at an age that the model has not learnt from.
IS_FALLBACK = "@is unseen"

# The additional columns of a question whose target is seasonal.
SEASON_FACTOR = "@season factor"  # The expected activity in its window, as a multiple of the usual activity.
LABEL_SEASON = "@label season"  # The actual multiple. It is part of the label, so only training may read it.
ASKS_FOR_NONE = "@asks for none"  # Whether its label is positive when the window has no events.

# The columns of the events from which labels are computed. They also have a `TIME`.
ENTITY = "@entity"
VALUE = "@value"
ITEM = "@item"

QUESTION_BYTES = 96  # An estimate of the stored size of one question, without its features.


class SavedTaskState(NamedTuple):
    """The state of a saved model that its task needs in order to build new questions.

    Attributes:
        target: The kind of label that the model predicts, or None for a list.
        learnt_until: The model was trained only on labels that were known by this time.
        past_labels: The names of the label columns, if the model's features include earlier labels.
        answers: The files with the labels that the model was trained on.
        active_ignores_where: Whether an entity counts as active by any of its rows. Models of earlier releases covered
            only entities with a row that met `where`.
        state: The `Questions.state` of the run that trained the model.
    """

    target: Target | None
    learnt_until: float
    past_labels: Sequence[str]
    answers: Sequence[Location]
    active_ignores_where: bool = True
    state: Mapping[str, Any] | None = None


class PastLabels(NamedTuple):
    """The labels that are known so far, as an additional table that links to the entities."""

    table: LinkedTable
    rows: Rows  # Each row has its entity in `ID`.
    link: str


@dataclass(frozen=True)
class Questions:
    """All examples of a task, both labelled and open, and what later stages need to know about them."""

    rows: Rows  # One row for each question, sharded by entity.
    target: Target | None  # The kind of label, or None if the answer is a list of items.
    until: float  # The latest time that any question's features may read.
    start: float  # The time of the first event.
    end: float  # The time at which the data end.
    id_type: pa.DataType  # The type in which the outputs give the entities' ids.
    is_dated: bool  # Whether times are dates rather than plain numbers.
    sentence: str  # The question in words.
    warnings: Sequence[str] = ()
    is_listed: bool = False  # Whether the user listed the questions, in which case some ids may be misspelled.
    has_label_times: bool = True  # Whether the time at which each label became known is available.
    past: PastLabels | None = None
    window: Window | None = None  # How the labels are computed from events, if they are.
    own: LinkedTable | None = None  # The feature columns that come with the questions themselves.
    vouched: frozenset[str] = frozenset()  # The columns of `own` that the job declares to be known at the cutoff.
    narrowed: frozenset[Origin] = frozenset()  # The columns by which the open questions alone were chosen.
    dataset: Dataset | None = None  # The tables without the columns that the task hides, if it hides any.
    left_out: Mapping[str, str] = field(default_factory=dict)  # The reason for hiding each of those columns.
    state: Mapping[str, Any] = field(default_factory=dict)  # What the task learned, as JSON to save with the model.
    outcomes: Rows | None = None  # For a question about rows: each row's outcome, dated when it became known.
    is_backtest: bool = False  # Whether past questions are scored even if no question is open.


class Task:
    """The base class of prediction tasks. A task defines the entities, the cutoffs and the labels."""

    @property
    def of(self) -> str:
        """The name of the entity table."""
        raise NotImplementedError

    @property
    def inputs(self) -> list[Table]:
        """The files that the task reads in addition to the dataset, such as a label table."""
        return []

    @property
    def window_length(self) -> float | None:
        """The usual length of the label window, or None if it is not known."""
        return None

    @property
    def kind(self) -> str:
        """A name for the kind of task. A saved model answers only tasks of the kind that it was fitted for."""
        return self.outputs()[0]

    @property
    def followed_links(self) -> Sequence[tuple[str, str]]:
        """The foreign keys that the labels are made through, each as its table and its key."""
        return ()

    def notes(self) -> list[str]:
        """Return the lines that `plan` prints about the task."""
        return []

    def outputs(self) -> list[str]:
        """Return the folders that the task's answers go to."""
        return ["predictions"]

    def expected_questions(self, dataset: Dataset) -> int:
        """Return an estimate of the number of questions that will get features."""
        raise NotImplementedError

    def expected_bytes(self, dataset: Dataset) -> int:
        """Return an estimate of the scratch space for the questions and the events behind their labels."""
        return QUESTION_BYTES * self.expected_questions(dataset)

    def questions(
        self, tables: Tables, timelines: Mapping[str, Timeline], fitted: SavedTaskState | None
    ) -> Plan[Questions]:
        """Build the questions, either for training or for the saved model that `fitted` describes."""
        raise NotImplementedError


def label_column(labels: np.ndarray) -> pa.Array:
    """Convert encoded labels to an Arrow column. Labels with several outputs become fixed-size lists."""
    return pa.array(labels) if labels.ndim == 1 else as_lists(labels)


def labels_of(rows: pa.Table) -> np.ndarray:
    """Return the questions' encoded labels as a NumPy array."""
    labels = plain(rows[LABEL])
    if not pa.types.is_fixed_size_list(labels.type):
        return labels.to_numpy()
    return labels.flatten().to_numpy().reshape(len(labels), labels.type.list_size)


def just_before(moments: np.ndarray) -> np.ndarray:
    """Return the largest float below each time, so that rows at exactly that time are excluded."""
    return np.nextafter(moments, -np.inf)

"""A task stands apart from its data set. It makes questions: an entity, a time, and in time an answer."""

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
from graphops.tables.joins import Rows
from graphops.tables.rows import Tables
from graphops.tables.timeline import Timeline
from graphops.tasks.window_target import Window

# The columns of a question, beside its entity's `ID` and the last `TIME` that it may see.
ASKED, KNOWN = "@asked", "@known"
STATED = "@stated"  # `ASKED` in the user's own type
LABEL, SPLIT = "@label", "@split"  # in the codes of `encode_labels` and of a graph's split
ANSWER = "@answer"  # the label as the task worked it out
IS_OUTPUT = "@is output"  # the user wants its prediction. Others are there to learn from
IS_UNSEEN = "@is unseen"  # its entity has no row before it, unlike those of all answered questions

# The further columns of a question whose target has seasons.
SEASON_FACTOR = "@season factor"  # how many times as busy as usual its window is expected to be
LABEL_SEASON = "@label season"  # The same in hindsight. It is part of the label, so only fitting may read it.
ASKS_FOR_NONE = "@asks for none"  # Its answer is yes if there are no events.

# The columns of the events that answers are made of, beside their `TIME`.
ENTITY, VALUE, ITEM = "@entity", "@value", "@item"

QUESTION_BYTES = 96


class Fitted(NamedTuple):
    """What a saved model tells its task."""

    target: Target | None
    learnt_until: float  # it knew no label that became known later
    past_labels: Sequence[str]  # the label columns, if its inputs read earlier answers
    answers: Sequence[Location]  # those that it was fitted with
    # Models of earlier releases asked only about entities with a row that met `where`.
    active_ignores_where: bool = True
    state: Mapping[str, Any] | None = None  # the `Questions.state` of the run that fitted it


class PastLabels(NamedTuple):
    """The answers so far, as one more table that points to the entities."""

    table: LinkedTable
    rows: Rows  # with the entity in `ID`
    link: str


@dataclass(frozen=True)
class Questions:
    rows: Rows  # in the shards of their entities
    target: Target | None  # none, where the answer is a list
    until: float  # the last moment that any of them sees
    start: float  # of the events
    end: float  # of the data
    id_type: pa.DataType
    is_dated: bool
    sentence: str
    warnings: Sequence[str] = ()
    is_listed: bool = False  # by the user, who may also have misspelled their ids
    knows_when: bool = True  # each label became known
    past: PastLabels | None = None
    window: Window | None = None
    own: LinkedTable | None = None  # the columns that they bring themselves
    vouched: frozenset[str] = frozenset()  # those of them that the job names, as known when a question is asked
    dataset: Dataset | None = None  # the tables without the columns that the task hides, if it hides any
    left_out: Mapping[str, str] = field(default_factory=dict)  # why it hides each of them
    state: Mapping[str, Any] = field(default_factory=dict)  # what the task found, as JSON to save with the model
    outcomes: Rows | None = None  # of the rows that are asked about, each from the time at which it was known
    is_backtest: bool = False  # The scores of the past questions are wanted even if no question is open.


class Task:
    @property
    def of(self) -> str:
        """The table of the entities."""
        raise NotImplementedError

    @property
    def inputs(self) -> list[Table]:
        """Its own files."""
        return []

    @property
    def window_length(self) -> float | None:
        """The usual length of the window that its answers look ahead, if it knows that."""
        return None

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

    def questions(self, tables: Tables, timelines: Mapping[str, Timeline], fitted: Fitted | None) -> Plan[Questions]:
        raise NotImplementedError


def label_column(labels: np.ndarray) -> pa.Array:
    return pa.array(labels) if labels.ndim == 1 else as_lists(labels)


def labels_of(rows: pa.Table) -> np.ndarray:
    labels = plain(rows[LABEL])
    if not pa.types.is_fixed_size_list(labels.type):
        return labels.to_numpy()
    return labels.flatten().to_numpy().reshape(len(labels), labels.type.list_size)


def just_before(moments: np.ndarray) -> np.ndarray:
    return np.nextafter(moments, -np.inf)

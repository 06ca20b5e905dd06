"""The saved model of timed questions. `run` and `apply` answer through the same parts of it.

A timed question is an entity at a cutoff time. A recipe is the folder in which a run saves its model, its manifest is
the JSON file there that describes it, and `kept` is that recipe once it is loaded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from graphops.io.labels import Target
from graphops.predict.folds import Folds
from graphops.predict.reasons import Importance
from graphops.recommend.ends import SelfListing
from graphops.runtime.manifest import Contents, PredictorManifest
from graphops.runtime.recipe import FittedModel
from graphops.tables.dataset import SavedTables
from graphops.tasks.base import SavedTaskState


@dataclass(frozen=True)
class QuestionModel:
    """The description of a fitted model. Its arrays are stored apart, under `predictor/N/` for each fold's model."""

    tables: SavedTables
    blocks: Mapping[str, dict[str, Any]]  # the fitted state of each feature block that is used
    target: Target | None  # the kind of label, or None for lists
    folds: Folds
    learnt_until: float  # The model was trained only on labels that were known by this time.
    task_kind: str = ""  # see `Task.kind`
    # The user's columns that may leak, each with the evidence.
    left_out: Mapping[str, str] = field(default_factory=dict)
    dropped_links: Sequence[Sequence[Any]] = ()  # each leaking foreign key as (table, key); `left_out` says why
    past_labels: Sequence[str] = ()  # the label columns, if its features read earlier answers
    answers: Sequence[str] = ()  # the files of those earlier answers, in the recipe's folder
    reasons: Sequence[Importance | str] = ()  # the groups that reasons name; earlier releases saved only their keys
    block_columns: Sequence[tuple[str, int]] = ()  # the columns of feature blocks that a list's ranker reads
    task_state: Mapping[str, Any] = field(default_factory=dict)  # see `Questions.state`

    # The fields below keep the models of earlier releases predicting as they did. Each default describes a stored
    # model that lacks the key.
    doubted: Sequence[str] = ()  # columns that an earlier release suspected of leakage, but still trained on
    has_distinct_groups: bool = False  # whether its features went through `with_distinct_groups`
    active_ignores_where: bool = False  # see `SavedTaskState`
    reads_reverse_pairs: bool = False  # whether a list's ranker has the features of `Histories.received`
    self_listing: SelfListing = "by habit"  # whether a list may hold its own entity

    @staticmethod
    def load(kept: FittedModel) -> "QuestionModel":
        """Return the model that a recipe's manifest describes."""
        target = kept.predictor["target"]
        defaults: dict[str, Any] = {"task_kind": "predictions" if target else "neighbours"}
        return QuestionModel(
            tables=kept.manifest["tables"],
            target=Target.from_json(target) if target else None,
            folds=Folds(**kept.predictor["folds"]),
            **defaults | (kept.manifest["questions"] or {}),
        )

    def describe(self) -> Contents:
        """Return the model's part of a recipe's manifest."""
        own = {name: value for name, value in vars(self).items() if name not in ("tables", "target", "folds")}
        predictor = PredictorManifest(target=self.target.to_json() if self.target else None, folds=asdict(self.folds))
        return Contents(tables=self.tables, predictor=predictor, questions=own, features=None)

    def for_its_task(self, kept: FittedModel) -> SavedTaskState:
        """Return what the task must know in order to make its questions as it did for this model."""
        answers = [kept.folder / name for name in self.answers]
        return SavedTaskState(
            self.target, self.learnt_until, self.past_labels, answers, self.active_ignores_where, self.task_state
        )

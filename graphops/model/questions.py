"""The saved model of timed questions. `run` and `apply` answer through the same parts of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from graphops.io.labels import Target
from graphops.predict.folds import Folds
from graphops.runtime.recipe import FittedModel
from graphops.tables.dataset import SavedTables
from graphops.tasks.base import Fitted


@dataclass(frozen=True)
class QuestionModel:
    """All but its arrays, which lie under `predictor/N/` for each of the folds' models."""

    tables: SavedTables
    blocks: Mapping[str, dict[str, Any]]  # what each block that is used has fitted
    target: Target | None  # none, for lists
    folds: Folds
    learnt_until: float
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by the user's column
    past_labels: Sequence[str] = ()
    answers: Sequence[str] = ()  # the files of those, in its folder
    reasons: Sequence[str] = ()  # the groups of inputs, the most important first
    doubted: Sequence[str] = ()  # suspected leaks that a model of an earlier release still reads
    dropped_links: Sequence[Sequence[Any]] = ()  # each as its table and its key. `left_out` says why.
    has_distinct_groups: bool = False  # see `with_distinct_groups`, which earlier releases did not apply
    active_ignores_where: bool = False  # see `Fitted`
    reads_reverse_pairs: bool = False  # whether a list's ranker has the features of `Histories.received`
    block_columns: Sequence[tuple[str, int]] = ()  # the columns of feature blocks that a list's ranker reads
    task_state: Mapping[str, Any] = field(default_factory=dict)  # see `Questions.state`

    @staticmethod
    def load(kept: FittedModel) -> "QuestionModel":
        stored, predictor = kept.description["questions"], kept.description["predictor"]
        target = Target.from_json(predictor["target"]) if predictor["target"] else None
        return QuestionModel(kept.description["tables"], target=target, folds=Folds(**predictor["folds"]), **stored)

    def describe(self) -> dict[str, Any]:
        """Return the model's part of a recipe's manifest."""
        own = {name: value for name, value in vars(self).items() if name not in ("tables", "target", "folds")}
        predictor = {"target": self.target and self.target.to_json(), "folds": asdict(self.folds)}
        return {"tables": self.tables, "predictor": predictor, "questions": own, "features": None}

    def for_its_task(self, kept: FittedModel) -> Fitted:
        answers = [kept.folder / name for name in self.answers]
        return Fitted(
            self.target, self.learnt_until, self.past_labels, answers, self.active_ignores_where, self.task_state
        )

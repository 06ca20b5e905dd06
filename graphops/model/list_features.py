"""The feature table of a top-k recommendation task, with the fitting and the scoring of its rankers.

A *question* is one entity at one cutoff, and its *list* holds the recommended items. Past questions have known
outcomes, and open ones are to be predicted. Each fold has a ranker, which learns only from the labels that its fold
allows.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphops.predict.assessment import Assessment
from graphops.predict.folds import NO_MODEL, recent_rows
from graphops.predict.heads import Ranker
from graphops.predict.pipeline import FeatureTable, FoldModels
from graphops.predict.predictors import Arrays, Role
from graphops.predict.scaler import groups_of
from graphops.recommend.candidates import monotone_constraint
from graphops.recommend.catalogue import Catalogue, Sources
from graphops.recommend.examples import OWN_COUNT, POPULARITY, DateExamples, ListSettings, read_examples
from graphops.recommend.grades import Graded, assess_lists, grade_lists
from graphops.recommend.reranking import top_k
from graphops.runtime.bundle import BundleRef
from graphops.tables.scan import ID

MODEL = ""  # the name of the model's own lists, beside those of the baselines


@dataclass(frozen=True)
class ListFeatures(FeatureTable):
    """The candidates of the sampled past questions, with their features and labels."""

    predictor: str  # the job's `predict.model`
    settings: ListSettings
    sources: Sources
    catalogues: Sequence[Catalogue]  # one for each past cutoff
    today: Catalogue  # for the open questions
    shards: Sequence[BundleRef]  # written by `write_examples`
    figures: Sequence[tuple[str, str]]  # the source and name of each feature of a candidate; empty without examples
    open_questions: int
    holds: int  # the bytes that fitting one ranker takes

    @property
    def resources(self) -> Mapping[str, Any]:
        return {"holds": self.holds, "advice": "lower predict.rows"}

    @property
    def head(self) -> Ranker:
        unconstrained = [0] * len(groups_of(self.settings.block_columns))
        return Ranker(self.predictor, [monotone_constraint(*figure) for figure in self.figures] + unconstrained)

    def by_cutoff(self) -> Iterator[DateExamples]:
        """Yield the examples of each past cutoff that has any, the oldest first."""
        return read_examples(self.shards, len(self.catalogues))

    def fit(self, model: int, tuned: Sequence[BundleRef] = ()) -> Arrays:
        features, labels = zip(*(each.to_learn(self.folds, model) for each in self.by_cutoff()), strict=True)
        x = np.concatenate(features)
        known = {name: np.concatenate([each[name] for each in labels]) for name in labels[0]}
        return self.head.fit(x, np.full(x.shape[1], Role.OWN | Role.NARROW), known, self.folds)

    def assess(self, models: FoldModels, *, only_headline: bool = False) -> Assessment:
        """Grade the past lists of the rankers and of the baselines."""
        by_cutoff = [each.model_in(self.folds) for each in self.by_cutoff()]
        model_of_row = np.concatenate([np.empty(0, int), *by_cutoff])
        if (model_of_row != NO_MODEL).sum() < 2:
            return Assessment(scores={})
        # With folds in time, the headline score covers only the latest models, from the number `first_recent` on.
        first_recent = 0
        if self.folds.starts:
            answered = model_of_row[model_of_row != NO_MODEL]
            first_recent = answered[recent_rows(answered)].min()
        first_scored = first_recent if only_headline else 0

        grades: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
        questions = []
        for examples in self.by_cutoff():
            is_scored = examples.model_in(self.folds) >= first_scored
            if is_scored.any():
                for name, lists in self.past_lists(examples, models).items():
                    grades[name].append(_rows_of(self._grade(examples, *lists), is_scored))
                questions.append(_rows_of(self._describe_questions(examples), is_scored))
        scored = _concatenated(questions)
        graded = Graded({name: _concatenated(parts) for name, parts in grades.items()}, scored["keys"], scored["asked"])
        is_recent = scored["models"] >= first_recent
        assessment = assess_lists(graded, is_recent, self.open_questions, self.settings.k)
        assessment["candidate_recall"] = float(scored["candidate_recall"][is_recent].mean())
        return assessment

    def past_lists(self, examples: DateExamples, models: FoldModels) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the positions and the ranks of the listed candidates, for the `MODEL` and for each baseline.

        A list from the entity's own history is filled up with popular items, as a user would fill it.
        """
        x = examples.x
        model_of_row = examples.model_in(self.folds)[examples.owners]
        scores = np.zeros(len(x), np.float32)
        for model in np.unique(model_of_row[model_of_row != NO_MODEL]).tolist():
            is_of_model = model_of_row == model
            scores[is_of_model] = self.head.predict(models.arrays(model), x[is_of_model])[:, 0]
        scores_by: dict[str, np.ndarray] = {MODEL: scores, "popularity": np.zeros(len(x))}
        if not self.settings.new:
            scores_by["own_history"] = x[:, self.figures.index(OWN_COUNT)]
        popularity = x[:, self.figures.index(POPULARITY)]
        return {name: top_k(examples.owners, each, popularity, self.settings.k) for name, each in scores_by.items()}

    def _grade(self, examples: DateExamples, listed: np.ndarray, ranks: np.ndarray) -> dict[str, np.ndarray]:
        is_hit = examples.is_true[listed]
        return grade_lists(examples.owners[listed][is_hit], ranks[is_hit], examples.truths, self.settings.k)

    def _describe_questions(self, examples: DateExamples) -> dict[str, np.ndarray]:
        """Return each question's entity, cutoff and model, and the share of its true items that were candidates."""
        count = len(examples.questions)
        return {
            "keys": examples.questions[ID].to_numpy(),
            "asked": np.full(count, self.catalogues[examples.number].moment.date),
            "models": examples.model_in(self.folds),
            "candidate_recall": np.bincount(examples.owners, examples.is_true, count) / examples.truths,
        }


def _rows_of(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: values[rows] for name, values in columns.items()}


def _concatenated(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

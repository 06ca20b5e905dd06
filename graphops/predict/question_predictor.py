"""The fitted models of timed questions, which predict from a table of named features.

A timed question is one example: an entity at a cutoff time. The folds' models and the final one are fitted by the same
procedure, so the backtest measures what is deployed. A question's season factor says how busy its window is expected to
be, as a multiple of the usual level.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphops.io.labels import Target, unlabelled_rows
from graphops.predict.decisions import DecisionRule, Payoff
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.heads import BlendingHead, head_for
from graphops.predict.heads.blending import MAIN
from graphops.predict.intervals import INTERVALS, intervals
from graphops.predict.pipeline import FoldModels
from graphops.predict.predictors import Arrays
from graphops.predict.scaler import SCALER, Scaler
from graphops.predict.stack import Stack, prefixed, under
from graphops.tables.features import Feature
from graphops.tables.joins import Piece
from graphops.tables.scan import is_feature
from graphops.tasks.base import ASKS_FOR_NONE, LABEL_SEASON, SEASON_FACTOR
from graphops.tasks.sample import is_trainable, keys_labels_and_times


@dataclass(frozen=True)
class QuestionPredictor:
    """One model: its scaler, its blend of predictors, and any seasons and intervals. `arrays` holds all of them."""

    arrays: Arrays
    target: Target

    @staticmethod
    def fit(head: BlendingHead, rows: pa.Table, features: Mapping[str, Feature], folds: Folds) -> "QuestionPredictor":
        """Fit a model on the labelled questions `rows`, from the columns that `features` names, in that order."""
        amounts = [name for name, feature in features.items() if feature.is_target and head.predicts_amounts]
        scaler = Scaler.fit(rows, list(features), amounts)
        known: ExampleArrays = keys_labels_and_times(rows)
        seasonal: Arrays = {}
        if SEASON_FACTOR in rows.column_names:
            known, seasonal = head.remove_seasons(known, rows[LABEL_SEASON].to_numpy().astype(np.float32))
        model = head.fit(np.ascontiguousarray(scaler(rows)), scaler.arrays["roles"], known, folds)
        return QuestionPredictor({**prefixed(SCALER, scaler.arrays), **model, **seasonal}, head.target)

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler(under(SCALER, self.arrays))

    @cached_property
    def stack(self) -> Stack:
        return Stack(under(MAIN, self.arrays), self.target.kind)

    def __call__(self, rows: pa.Table) -> np.ndarray:
        """Predict each question's probabilities or numbers, adjusted for its season if the target has seasons."""
        return self.predict_scaled(rows, self.scaler(rows))

    def predict_scaled(self, rows: pa.Table, x: np.ndarray) -> np.ndarray:
        """Predict from the scaled features `x`. Only the seasons are read from `rows`."""
        output = self.stack(x)
        if SEASON_FACTOR not in rows.column_names:
            return output
        factors = rows[SEASON_FACTOR].to_numpy().astype(np.float32)
        return head_for(self.target).apply_seasons(self.arrays, output, factors, rows[ASKS_FOR_NONE].to_numpy())

    def intervals(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends of each prediction's interval, or NaN if the model was saved without them."""
        if not (fitted := under(INTERVALS, self.arrays)):
            return np.full((2, len(output)), np.nan, np.float32)  # type: ignore[return-value]
        return intervals(fitted, output[:, 0], self.stack.arrays["least"][0], self.stack.arrays["most"][0])

    def decision_rule(self, payoff: Payoff | None, shares: np.ndarray | None = None) -> DecisionRule | None:
        """Return the rule that turns probabilities into decisions, or None unless there are two classes.

        The positive class may depend on the classes' `shares` in training. A fold's model is given the final model's
        shares, so that all models agree on it.
        """
        return DecisionRule.of(
            self.target, self.stack.arrays, self.arrays["shares"] if shares is None else shares, payoff
        )


@dataclass(frozen=True)
class FoldPredictors:
    """The model of each fold and the final model, indexed by the models' numbers."""

    target: Target
    models: FoldModels

    @property
    def folds(self) -> Folds:
        return self.models.folds

    def __getitem__(self, model: int) -> QuestionPredictor:
        return QuestionPredictor(self.models.arrays(model), self.target)

    @cached_property
    def columns_read(self) -> frozenset[str]:
        """The features that any of the models reads."""
        return frozenset(name for model in self.folds.models for name, _ in self[model].scaler.columns)

    def narrowed(self, piece: Piece, also: Collection[str] = ()) -> Piece:
        """Return the piece without the features that no model reads, apart from those in `also`."""
        wanted = self.columns_read.union(also)
        return lambda: (
            rows.select([name for name in rows.column_names if name in wanted or not is_feature(name)])
            for rows in piece()
        )

    def answering(self, rows: pa.Table) -> np.ndarray:
        """Return the number of the model that answers each row. That model has not seen the row's label."""
        known = keys_labels_and_times(rows)
        labels = known["labels"].copy()
        labels[~is_trainable(rows)] = unlabelled_rows(self.target, 1)
        return self.folds.answered_by(known | {"labels": labels})

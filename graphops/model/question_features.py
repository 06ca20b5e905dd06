"""The feature table of timed questions that ask for a class or a number: how its models are fitted and scored.

A timed question is an entity at a cutoff time. An open question has no label yet, and is to be predicted.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphops.blocks import recent
from graphops.errors import InputError
from graphops.model.format_2 import Format2Model
from graphops.predict.assessment import Assessment, with_new_classes
from graphops.predict.baselines import predict_by_baseline
from graphops.predict.decisions import Payoff
from graphops.predict.folds import NO_MODEL, recent_rows
from graphops.predict.heads import BlendingHead
from graphops.predict.periods import BacktestRows, assess_periods, periods_of
from graphops.predict.pipeline import FeatureTable, FoldModels
from graphops.predict.predictors import Arrays
from graphops.predict.question_predictor import FoldPredictors, QuestionPredictor
from graphops.predict.scaler import columns_in
from graphops.predict.selection import features_for_model
from graphops.runtime.bundle import BundleRef
from graphops.runtime.recipe import FittedModel
from graphops.tables.features import Feature, features_in
from graphops.tables.joins import Piece
from graphops.tasks.sample import CLUSTER, TO_TEST, TO_TRAIN, QuestionSample

_BASELINE = "baseline/"  # the prefix, among a model's arrays, of the past values and labels that a baseline goes by
_BASELINE_ROWS = 10_000  # the most of those that are stored; a judgement


@dataclass(frozen=True)
class QuestionFeatures(FeatureTable):
    """A sample of timed questions, with the columns that the feature blocks have added."""

    head: BlendingHead
    sample: Piece
    is_left_out: Callable[[Feature], bool]  # whether a feature is made from a column that leaks the label
    last_asked: float  # the latest cutoff to learn from. Later questions have not had time to turn out either way
    open_questions: int  # the number of open questions
    holds: int  # the bytes that fitting one model takes
    payoff: Payoff | None = None

    @property
    def resources(self) -> Mapping[str, Any]:
        return {"holds": self.holds, "advice": "lower predict.rows"}

    def open(self, models: FoldModels) -> FoldPredictors:
        """Return the models in the form that predicts from a table of questions."""
        return FoldPredictors(self.head.target, models)

    def fit(self, model: int, tuned: Sequence[BundleRef] = ()) -> Arrays:
        """Fit one model. Its arrays also hold what its baselines need."""
        labelled = QuestionSample.load(
            self.sample, lambda all_: self._to_learn(all_) & self.folds.known_to(all_.known, model)
        )
        if len(labelled) < 3:
            raise InputError("predict needs answers about more entities, so that some can be held back")
        allowed = {name: feature for name, feature in labelled.features.items() if not self.is_left_out(feature)}
        features = features_for_model(labelled, allowed, self.head.target.columns, self.folds, model)
        arrays = dict(QuestionPredictor.fit(self.head, labelled.rows, features, self.folds).arrays)
        for name, baseline in recent.baselines(labelled.features, is_a_number=False).items():
            pairs = np.column_stack([labelled.rows[baseline.column].to_numpy(), labelled.known["labels"]])
            arrays[_BASELINE + name] = pairs[:_BASELINE_ROWS].astype(np.float32)
        return arrays

    def restore(self, model: int, saved: FittedModel) -> Arrays:
        if not isinstance(saved, Format2Model):
            return super().restore(model, saved)
        sample = QuestionSample.load(self.sample)
        return saved.arrays_of(model, columns_in(sample.rows, list(sample.features)))

    def assess(self, models: FoldModels, *, only_headline: bool = False) -> Assessment:
        """Score the models on the test labels if there are any, and otherwise each on its own fold."""
        predictors = self.open(models)
        baselines = recent.baselines(features_in(next(self.sample())), is_a_number=self.head.predicts_amounts)
        everything = QuestionSample.load(predictors.narrowed(self.sample, [each.column for each in baselines.values()]))
        tested = everything.having(TO_TEST)
        labelled = tested if len(tested) else everything.take(self._to_learn(everything))
        labelled = labelled.take(predictors.answering(labelled.rows) != NO_MODEL)
        if len(labelled) < 2:
            return Assessment(scores={})
        model_of_row = predictors.answering(labelled.rows)
        is_forward = bool(self.folds.starts)
        is_recent = recent_rows(model_of_row) if is_forward and not len(tested) else np.ones(len(labelled), bool)
        periods = np.zeros(len(labelled), int)
        if is_forward and not (len(tested) and len(everything.having(TO_TRAIN))):  # A test split is scored whole.
            periods = periods_of(model_of_row, labelled.known["asked"])
        rows = is_recent if only_headline else np.ones(len(labelled), bool)
        scored = self._backtest(labelled.take(rows), predictors, periods[rows])
        open_questions = 0 if len(tested) else self.open_questions
        is_forecast = is_forward and not len(tested)
        kind = self.head.target.kind
        assessment = assess_periods(kind, scored, is_recent[rows], open_questions, is_forecast=is_forecast)
        if not only_headline and (rule := predictors[self.folds.count].decision_rule(self.payoff)):
            assessment.update(rule.evaluate(scored.y, scored.output, scored.periods, is_recent))
        return assessment

    def _to_learn(self, sample: QuestionSample) -> np.ndarray:
        """Mark the questions whose labels may be trained on."""
        return sample.has_role(TO_TRAIN) & ((sample.known["asked"] <= self.last_asked) | sample.is_extra)

    def _backtest(self, labelled: QuestionSample, predictors: FoldPredictors, periods: np.ndarray) -> BacktestRows:
        """Predict each labelled question with the model that answers it, and with that model's baselines."""
        known = labelled.known
        model_of_row = predictors.answering(labelled.rows)
        baselines = recent.baselines(labelled.features, is_a_number=self.head.predicts_amounts)
        # The model's own output has the empty name, and the constant baseline is "shares".
        outputs = {name: np.empty((len(labelled), self.head.target.columns)) for name in ("", "shares", *baselines)}
        for model in np.unique(model_of_row).tolist():
            predictor = predictors[model]
            is_own = model_of_row == model
            rows = labelled.rows.filter(is_own)
            outputs[""][is_own] = predictor(rows)
            outputs["shares"][is_own] = predictor.arrays["shares"]
            for name, baseline in baselines.items():
                past_values, past_labels = predictor.arrays[_BASELINE + name].T
                values = rows[baseline.column].to_numpy()
                outputs[name][is_own] = predict_by_baseline(baseline, self.head, past_values, past_labels, values)
        outputs = {name: with_new_classes(each, known["labels"]) for name, each in outputs.items()}
        keys = known["keys"]
        if CLUSTER in labelled.rows.column_names:
            keys = labelled.rows[CLUSTER].to_numpy().view(np.uint64)
        return BacktestRows(known["labels"], outputs.pop(""), outputs, keys, known["asked"], periods)

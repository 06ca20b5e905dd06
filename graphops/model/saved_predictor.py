"""Predicting with a saved model's predictors from rows of features, for `apply` and for `update`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from graphops.io.features import Numeric
from graphops.io.labels import unlabelled_rows
from graphops.predict.decisions import DecisionRule, Payoff
from graphops.predict.folds import Folds
from graphops.predict.messages import messages_of
from graphops.predict.node_explainer import saved_explainer
from graphops.predict.saved_rows import LABELS
from graphops.predict.saving import saved_layout, saved_target
from graphops.predict.stack import Stack, under
from graphops.predict.table import class_metadata, prediction_columns
from graphops.runtime.recipe import FittedModel


class SavedPredictor:
    """The models of a graph's saved run (`kept`): one for each fold, and the final one that saw all labels."""

    def __init__(self, kept: FittedModel) -> None:
        self._settings = kept.predictor
        self._target = saved_target(kept)
        self._folds = Folds(**self._settings["folds"])
        self._labels = kept.rows(LABELS)
        self._final = kept.arrays(f"predictor/{self._folds.count}/")
        self._stacks = [Stack(kept.arrays(f"predictor/{i}/main/"), self._target.kind) for i in self._folds.models]
        self.layout = saved_layout(kept)
        payoff = Payoff(**stated) if (stated := self._settings.get("payoff")) else None
        self._rule = DecisionRule.of(self._target, self._stacks[-1].arrays, self._final["shares"], payoff)
        self._explainer = saved_explainer(kept, self._stacks, self._rule) if self._settings["reasons"] else None

    def warm_up(self) -> None:
        """Predict one row, so that the next call does not have to parse the trees."""
        self._stacks[-1](np.zeros((1, self.layout.width), np.float32))

    def is_trained_on(self, keys: np.ndarray) -> np.ndarray:
        """Mark the nodes whose labels the final model has seen."""
        assert self._labels
        return self._labels.contains(keys)

    def messages_without_label(self, label_free: np.ndarray) -> np.ndarray:
        """Return the messages that nodes with these features send to their neighbours if they have no label."""
        count = len(label_free)
        labels = unlabelled_rows(self._target, count)
        return messages_of(under("belief/", self._final), self._target.kind, label_free, labels, np.zeros(count, bool))

    def models_for(self, keys: np.ndarray, is_trained_on: np.ndarray) -> np.ndarray:
        """Return, for each node, the number of a model that has not seen its label."""
        return self._folds.answered_by({"keys": keys, "labels": np.where(is_trained_on, 0, -1)})

    def predictions(
        self,
        ids: Mapping[str, pa.Array],
        x: np.ndarray,
        models: np.ndarray | None = None,
        is_unknown: np.ndarray | None = None,
        encoded: Numeric | None = None,
    ) -> pa.Table:
        """Return a table with the columns of the output `predictions/`.

        Args:
            ids: The first columns of the table.
            x: The features of each row.
            models: The model for each row. By default it is the final one.
            is_unknown: The rows that get the share of each label, since nothing is known about them.
            encoded: The nodes' rows of the encoded node table, from which reasons take their own columns' values.
        """
        models = np.full(len(x), self._folds.count) if models is None else models
        by_model = {model: np.flatnonzero(models == model) for model in np.unique(models).tolist()}
        inputs = [(model, rows, x[rows]) for model, rows in by_model.items()]
        output = np.empty((len(x), self._target.columns), np.float32)
        for model, rows, model_x in inputs:
            output[rows] = self._stacks[model](model_x)
        if is_unknown is not None:
            output[is_unknown] = self._final["shares"]
        columns = {**ids, **prediction_columns(self._target, output, self._stacks[-1].arrays, self._rule)}
        if self._explainer:
            importance = self._settings.get("importance", ())
            columns["reasons"] = self._explainer.reasons(inputs, encoded, importance, self._settings["reasons"])
        return pa.table(columns, metadata=class_metadata(self._target))

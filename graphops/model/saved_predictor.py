"""Predicting with a saved model's predictors from rows of features, for `apply` and for `update`."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from graphops.io.labels import unlabelled_rows
from graphops.predict.folds import Folds
from graphops.predict.messages import messages_of
from graphops.predict.reasons import effects, strongest
from graphops.predict.saved_rows import LABELS
from graphops.predict.saving import saved_layout, saved_target
from graphops.predict.stack import Stack, under
from graphops.predict.table import class_metadata, prediction_columns
from graphops.runtime.recipe import FittedModel


class SavedPredictor:
    """The folds' models and the final one, as a graph's run saved them."""

    def __init__(self, kept: FittedModel) -> None:
        self._settings = kept.description["predictor"]
        self._target = saved_target(kept)
        self._folds = Folds(**self._settings["folds"])
        self._labels = kept.rows(LABELS)
        self._final = kept.arrays(f"predictor/{self._folds.count}/")
        self._stacks = [Stack(kept.arrays(f"predictor/{i}/main/"), self._target.kind) for i in self._folds.models]
        self.layout = saved_layout(kept)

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
    ) -> pa.Table:
        """Return a table with the columns of the output `predictions/`.

        Args:
            ids: The first columns of the table.
            x: The features of each row.
            models: The model for each row. By default it is the final one.
            is_unknown: The rows that get the share of each label, since nothing is known about them.
        """
        settings = self._settings
        groups = {name: self.layout.groups()[name] for name in settings["named"]}
        output = np.empty((len(x), self._target.columns), np.float32)
        row_effects = np.empty((len(x), len(groups)), np.float32)
        for rows, stack in self._by_model(models):
            output[rows] = stack(x[rows])
            if settings["reasons"]:
                row_effects[rows] = effects(stack, x[rows], self._final["typical"], groups, self._target.kind)
        if is_unknown is not None:
            output[is_unknown] = self._final["shares"]
        columns = {**ids, **prediction_columns(self._target, output, self._stacks[-1].arrays)}
        if settings["reasons"]:
            columns["reasons"] = strongest(row_effects, list(groups), settings["reasons"])
        return pa.table(columns, metadata=class_metadata(self._target))

    def _by_model(self, models: np.ndarray | None) -> Iterator[tuple[np.ndarray | slice, Stack]]:
        """Yield the rows of each model that has any, with its stack."""
        if models is None:
            yield slice(None), self._stacks[-1]
            return
        for model in np.unique(models).tolist():
            yield np.flatnonzero(models == model), self._stacks[model]

"""The interface of a head: the part of the prediction pipeline that depends on what is predicted.

There is a head for classes, one for numbers and one for rankings. Features, folds and saving are the same for all.
"""

from dataclasses import dataclass

import numpy as np

from graphops.matrix.arrays import Array
from graphops.predict.folds import ExampleArrays, Folds
from graphops.predict.predictors import Arrays


@dataclass(frozen=True)
class Head:
    """Fits a model to a matrix of features, and predicts with it.

    A head holds only settings. A fitted model is a mapping of named arrays, so that it is stored without pickling.

    Attributes:
        predictor: The job's `predict.model`: the name of one predictor, or "auto" to let the head choose.
    """

    predictor: str

    def fit(self, x: np.ndarray, roles: np.ndarray, known: ExampleArrays, folds: Folds) -> Arrays:
        """Fit a model on examples that are each an entity at a cutoff time, and return the model's arrays.

        Args:
            x: The features, with one row for each example.
            roles: The `Role` flags of each column of `x`.
            known: Each example's label, its entity's key, its cutoff, and the time at which its label became known.
            folds: The folds of the whole job, which say how to hold some examples back for tuning.
        """
        raise NotImplementedError

    def predict(self, model: Arrays, x: Array) -> Array:
        """Return a row for each example: its classes' probabilities, its numbers, or its ranking score."""
        raise NotImplementedError

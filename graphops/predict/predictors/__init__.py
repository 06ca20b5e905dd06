"""The models that predict a label from a row of features. Each module here adds a value of `predict.model`."""

from graphops.predict.predictors.base import Arrays, Examples, Moments, Predictor, Role
from graphops.registry import Registry

__all__ = ["PREDICTORS", "Arrays", "Examples", "Moments", "Predictor", "Role"]

PREDICTORS = Registry(Predictor, "predict.model", __name__)

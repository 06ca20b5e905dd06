"""The heads of the prediction pipeline. A head is all that differs between predicting classes, numbers and rankings."""

from graphops.io.labels import Target
from graphops.predict.heads.base import Head
from graphops.predict.heads.blending import BlendingHead
from graphops.predict.heads.classifier import Classifier
from graphops.predict.heads.ranker import Ranker
from graphops.predict.heads.regressor import Regressor

__all__ = ["BlendingHead", "Classifier", "Head", "Ranker", "Regressor", "head_for"]


def head_for(target: Target, predictor: str = "auto") -> BlendingHead:
    """Return the head that learns this kind of label. `predictor` is the job's `predict.model`."""
    return Regressor(predictor, target) if target.kind == "real" else Classifier(predictor, target)

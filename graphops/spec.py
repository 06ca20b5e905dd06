"""The public settings classes, with which a program can build candidates and configure each metric."""

from graphops.embedding.candidate import Candidate
from graphops.metrics.classification import Classification
from graphops.metrics.communities import Communities
from graphops.metrics.link_prediction import LinkPrediction
from graphops.metrics.reconstruction import Reconstruction
from graphops.metrics.recoverability import Recoverability
from graphops.settings import EmbeddingColumns, Sparsify, TrainedOn, Training

__all__ = [
    "Candidate",
    "Classification",
    "Communities",
    "EmbeddingColumns",
    "LinkPrediction",
    "Reconstruction",
    "Recoverability",
    "Sparsify",
    "TrainedOn",
    "Training",
]

"""The metrics that score embeddings. Each module here, and each plug-in entry point, adds a value of `metrics`."""

from graphops.metrics.base import Metric, ScoreInfo
from graphops.registry import Registry

__all__ = ["METRICS", "Metric", "ScoreInfo", "known_scores", "score_info"]

METRICS = Registry(Metric, "metrics", __name__, "graphops.metrics")


def known_scores() -> list[ScoreInfo]:
    """Return the scores of all installed metrics."""
    return [score for metric in METRICS for score in metric.scores]


def score_info(name: str) -> ScoreInfo:
    """Look up a score by name. Return a placeholder if it comes from a plug-in that is not installed."""
    unknown = ScoreInfo(name, name, "A score from a package that is not installed.", ranked=False)
    return next((score for score in known_scores() if score.name == name), unknown)

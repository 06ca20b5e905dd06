"""Scoring every result by every metric, and then the finalists by the metrics that wait for them."""

from graphops.metrics.base import Scores
from graphops.store.units import Plan, side_by_side
from graphops_workflows.stages.embed import Results, Trial


def score_plans(trials: list[Trial], embedded: list[Results], so_far: Scores | None) -> list[Plan[Scores]]:
    """Those of the final metrics, if there are scores `so_far`."""
    plans = []
    for trial, results in zip(trials, embedded, strict=True):
        for metric, groups in trial.metrics:
            if metric.is_final == (so_far is not None):
                chosen = results if so_far is None else metric.finalists(so_far, trial.controls)
                plans.append(
                    metric.plan(trial.context, {name: results[name] for name in results if name in chosen}, groups)
                )
    return plans


def score_results(trials: list[Trial], embedded: list[Results]) -> Plan[Scores]:
    scores: Scores = {name: {} for name in embedded[0]}
    for so_far in (None, scores):
        for found in (yield from side_by_side(score_plans(trials, embedded, so_far))):
            for name, measured in found.items():
                scores[name] |= measured
    return scores

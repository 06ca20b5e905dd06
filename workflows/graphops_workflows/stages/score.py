"""Scoring every result by every metric."""

from graphops.metrics.base import Scores
from graphops.store.units import Plan, side_by_side
from graphops_workflows.stages.embed import Results, Trial


def score_plans(trials: list[Trial], embedded: list[Results]) -> list[Plan[Scores]]:
    return [
        metric.plan(trial.context, results, groups)
        for trial, results in zip(trials, embedded, strict=True)
        for metric, groups in trial.metrics
    ]


def score_results(trials: list[Trial], embedded: list[Results]) -> Plan[Scores]:
    scores: Scores = {name: {} for name in embedded[0]}
    for found in (yield from side_by_side(score_plans(trials, embedded))):
        for name, measured in found.items():
            scores[name] |= measured
    return scores

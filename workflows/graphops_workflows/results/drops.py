"""Which results of a race need not be computed, judged by the scores of those that have been."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from graphops.embedding.expression import Expr, Propagation
from graphops.metrics import ScoreInfo
from graphops.metrics.base import ResultName, Scores
from graphops.scoring.estimate import Z95, paired_difference

_WORTHWHILE = 0.002  # a smaller gain is not worth the work

Summaries = Mapping[ResultName, np.ndarray]


def hopeless(
    waiting: Iterable[ResultName],
    exprs: Mapping[ResultName, Expr],
    scores: Scores,
    score: ScoreInfo,
    controls: Collection[ResultName],
) -> dict[ResultName, str]:
    """Each with its reason. With few labels the intervals are wide, and nothing is dropped."""
    found = {name: each[score.name] for name, each in scores.items() if score.name in each}
    summaries = {name: score.sign * each.summaries for name, each in found.items() if each.summaries is not None}
    leader = max(summaries, key=lambda name: round(summaries[name][:, 0].mean(), 7))
    top = found[leader].estimate
    if score.perfect is not None and top.interval and score.perfect - top.interval[0] <= _WORTHWHILE:
        return dict.fromkeys(waiting, f"{leader} has {top.text()} on {score.name}, which leaves nothing to gain")

    dropped, stopped = {}, set[Propagation]()
    for name in waiting:
        earlier = [other for other in summaries if other.candidate == name.candidate]
        propagations = {layer.propagation for layer in exprs[name].layers()}
        if len(earlier) > 1 and _has_levelled_off(summaries, *earlier[-2:], leader=leader, controls=controls):
            dropped[name] = f"from {earlier[-2]} to {earlier[-1]}, {score.name} rises too little for it to win"
            stopped |= propagations
        elif earlier and _least_lead(summaries[leader], summaries[earlier[-1]]) > 0 and propagations <= stopped:
            dropped[name] = f"its layers have stopped gaining, and {earlier[-1]} is behind {leader}"
    return dropped


def _least_lead(first: np.ndarray, second: np.ndarray) -> float:
    lead = paired_difference(first, second)
    return (lead.value or 0) - Z95 * (lead.stderr or 0)


def _has_levelled_off(
    summaries: Summaries, before: ResultName, last: ResultName, *, leader: ResultName, controls: Collection[ResultName]
) -> bool:
    """Whether twice the last step's rise, at its most hopeful, would still not pass the leader.

    A score that is still at chance says nothing: on a large graph, communities can emerge all at once at some depth.
    """
    if not all(_least_lead(summaries[last], summaries[name]) > _WORTHWHILE for name in controls if name in summaries):
        return False
    rise = max(-_least_lead(summaries[before], summaries[last]), 0)
    return 2 * rise < max(_least_lead(summaries[leader], summaries[last]), 0) + _WORTHWHILE

"""The early-stopping rules of the race, which skip results that cannot win, judging by the scores so far.

A result is one candidate embedding at one depth. The race scores each candidate's depths in rising order, so the trend
of the shallower ones says whether a deeper one could still overtake the leader. A control is a result that any useful
embedding must beat, such as noise.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from graphops.embedding.expression import Expr, Propagation
from graphops.metrics import ScoreInfo
from graphops.metrics.base import ResultName, Scores
from graphops.scoring.estimate import Z95, paired_difference
from graphops_workflows.results.ranking import title_in_a_sentence

_MIN_GAIN = 0.002  # a smaller gain in score is not worth computing; a judgement

Summaries = Mapping[ResultName, np.ndarray]


def results_to_skip(
    waiting: Iterable[ResultName],
    exprs: Mapping[ResultName, Expr],
    scores: Scores,
    score: ScoreInfo,
    controls: Collection[ResultName],
) -> dict[ResultName, str]:
    """Return the waiting results that can be skipped, each with the reason.

    The rules use confidence bounds, so with few labels nothing is skipped.
    """
    measured = {name: each[score.name] for name, each in scores.items() if score.name in each}
    summaries = {name: score.sign * each.summaries for name, each in measured.items() if each.summaries is not None}
    leader = max(summaries, key=lambda name: round(summaries[name][:, 0].mean(), 7))
    top = measured[leader].estimate
    title = title_in_a_sentence(score, measured[leader].measure)
    if score.perfect is not None and top.interval and score.perfect - top.interval[0] <= _MIN_GAIN:
        return dict.fromkeys(waiting, f"{leader} has {top.text()} in {title}, which leaves nothing to gain")

    dropped = {}
    stopped = set[Propagation]()
    for name in waiting:
        earlier = [other for other in summaries if other.candidate == name.candidate]
        propagations = {layer.propagation for layer in exprs[name].layers()}
        if len(earlier) > 1 and _has_levelled_off(summaries, *earlier[-2:], leader=leader, controls=controls):
            dropped[name] = f"from {earlier[-2]} to {earlier[-1]}, {title} rises too little for it to win"
            stopped |= propagations
        elif earlier and _lead_lower_bound(summaries[leader], summaries[earlier[-1]]) > 0 and propagations <= stopped:
            dropped[name] = f"its layers have stopped gaining, and {earlier[-1]} is behind {leader}"
    return dropped


def _lead_lower_bound(first: np.ndarray, second: np.ndarray) -> float:
    """Return the lower end of the 95% interval of the first score's lead over the second."""
    lead = paired_difference(first, second)
    return (lead.value or 0) - Z95 * (lead.stderr or 0)


def _has_levelled_off(
    summaries: Summaries, before: ResultName, last: ResultName, *, leader: ResultName, controls: Collection[ResultName]
) -> bool:
    """Return whether twice the upper bound of the last step's rise would still not pass the leader.

    A score that is still at chance has not levelled off: on a large graph, communities can emerge suddenly with depth.
    """
    if not all(
        _lead_lower_bound(summaries[last], summaries[name]) > _MIN_GAIN for name in controls if name in summaries
    ):
        return False
    rise = max(-_lead_lower_bound(summaries[before], summaries[last]), 0)
    return 2 * rise < max(_lead_lower_bound(summaries[leader], summaries[last]), 0) + _MIN_GAIN

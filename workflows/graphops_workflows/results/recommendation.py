"""The one result to use, and why."""

from collections.abc import Collection, Mapping, Sequence

from graphops.metrics import METRICS, ScoreInfo
from graphops.metrics.base import ResultName, Scores
from graphops.scoring.estimate import COLLAPSED
from graphops_workflows.results.document import Ranking, Recommended, name_of, named
from graphops_workflows.results.ranking import list_names


def _deciding_score(purposes: Sequence[str], rankings: Collection[str]) -> ScoreInfo | None:
    for purpose in purposes:
        offered = (score for metric in METRICS if metric.serves() == purpose for score in metric.scores)
        if ranked := [score for score in offered if score.name in rankings]:
            return next((score for score in ranked if score.decides), ranked[0])
    return None


def recommend(
    purposes: Sequence[str], scores: Scores, rankings: Mapping[str, Ranking], controls: Collection[ResultName]
) -> Recommended | None:
    """For the first of `purposes` that has a ranking. A result that has collapsed is never chosen."""
    if (score := _deciding_score(purposes, rankings)) is None:
        return None
    ranking = rankings[score.name]
    usable = [place for place in ranking["order"] if scores[name_of(place)][score.name].estimate.reason != COLLAPSED]
    if not (places := [place for place in usable if name_of(place) not in controls] or usable):
        return None
    choice, runners_up = name_of(places[0]), places[1:]
    found = scores[choice][score.name].estimate
    standing = f"{found.value:.3f} ± {found.stderr:.3f} on {score.title.lower()}"
    tied = [name_of(place) for place in runners_up if place["tied"]]
    is_first = places[0] is ranking["order"][0]  # the ranking's leads and ties are the first one's
    if ranking["beats_noise"] is False:
        statement = f"Nothing beats {score.control}: {choice} leads with {standing}, which is within chance."
    elif not is_first:
        statement = f"Use {choice}: it has {standing}, behind only controls or results that have collapsed."
    elif tied:
        statement = f"Use {choice}: it leads with {standing}, though {list_names(tied)} may be as good."
    elif runners_up:
        behind = runners_up[0]["behind"]
        lead = f"{behind['value']:.3f} ± {behind['stderr']:.3f} over {name_of(runners_up[0])}"
        statement = f"Use {choice}: it has {standing}, a clear lead of {lead}."
    else:
        statement = f"Use {choice}: it has {standing}, and no rival."
    against = [
        f"{name}, a control, has {scores[name][score.name].estimate.value:.3f}."
        for name in map(name_of, ranking["order"])
        if name != choice and (name in controls or name.candidate == score.control)
    ]
    by_degree = list(scores[choice][score.name].by_degree)
    return Recommended(**named(choice), by=score.name, statement=statement, controls=against, by_degree=by_degree)

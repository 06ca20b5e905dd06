"""Winners, ties, and whether anything beats noise. Results share their samples, so every comparison is paired."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import NormalDist

from graphops.metrics import METRICS, ScoreInfo, known_scores, score_info
from graphops.metrics.base import ResultName, Scores
from graphops.scoring.estimate import Z95, Estimate, Measured, paired_difference
from graphops_workflows.results.document import Document, Place, Ranking, Result, name_of, named

_LEAST_LEAD = 1e-4  # a smaller one does not show in the table, however certain it is
_FALSE_CLAIM_RATE = 0.005  # for beating noise, shared among the results since the best of many is tested
_NAMED_TIES = 4


def _exceeds(difference: Estimate, errors: float, least: float = 1e-9) -> bool:
    return (difference.value or 0) > max(errors * (difference.stderr or 0), least)


def rank_all(scores: Scores, controls: Collection[ResultName]) -> dict[str, Ranking]:
    rankings = {}
    for metric in METRICS:
        own = [name for name in scores if metric.control and name.candidate == metric.control.name]
        for score in metric.scores:
            measured = {name: found[score.name] for name, found in scores.items() if score.name in found}
            if score.ranked and (ranking := rank(score.name, measured, [*controls, *own])):
                rankings[score.name] = ranking
    return rankings


def rank(score: str, measured: Mapping[ResultName, Measured], controls: Collection[ResultName]) -> Ranking | None:
    """None if no result has a value. `controls` are the results that are pure noise."""
    info = score_info(score)
    scored = {
        name: info.sign * found.summaries
        for name, found in measured.items()
        if found.summaries is not None and found.competes
    }
    if not scored:
        return None
    # Rounded, so that the job's order rather than the last bits decides between equal results.
    order = sorted(scored, key=lambda name: -round(float(scored[name][:, 0].mean()), 7))
    winner = max(order, key=lambda name: len(scored[name]))  # one that was dropped early cannot win on luck
    order = [winner, *(name for name in order if name != winner)]
    leads = {name: paired_difference(scored[winner], scored[name], measured[winner].distinct) for name in order}
    tied = [name for name in order[1:] if not _exceeds(leads[name], Z95, _LEAST_LEAD)]

    top = measured[winner].estimate
    over_noise = [leads[name] for name in controls if name in leads]
    if chance := measured[winner].chance or (None if info.chance is None else Estimate(info.chance)):
        lead = info.sign * ((top.value or 0) - (chance.value or 0))
        over_noise.append(Estimate(lead, max(top.stderr or 0, chance.stderr or 0)))
    errors = NormalDist().inv_cdf(1 - _FALSE_CLAIM_RATE / len(order))
    beats_noise = all(_exceeds(lead, errors) for lead in over_noise) if over_noise else None
    statement = f"{winner} has the {'highest' if info.higher_is_better else 'lowest'} {score}, {top.value:.4f}"
    if beats_noise is False:
        statement = f"Nothing beats {info.control} on {score}: the top score, {top.value:.3f}, is within chance"
    elif tied:
        statement += f", tied with {list_names(tied)}"
    elif len(order) > 1:
        statement += ", and a clear lead"
    places = [Place(**named(name), behind=leads[name].to_json(), tied=name in tied) for name in order]
    return Ranking(statement=f"{statement}.", beats_noise=beats_noise, order=places)


def list_names(names: list[ResultName]) -> str:
    listed = ", ".join(map(str, names[:_NAMED_TIES]))
    return f"{listed} and {len(names) - _NAMED_TIES} more" if len(names) > _NAMED_TIES else listed


def winners(rankings: Mapping[str, Ranking]) -> dict[str, ResultName]:
    return {score: name_of(ranking["order"][0]) for score, ranking in rankings.items()}


def in_ranked_order(document: Document) -> list[Result]:
    """The recommended result, and then the rest by the score that chose it. Those that it leaves out come last."""
    recommended, rankings = document.get("recommended"), document["ranking"]
    scores = sorted(rankings, key=lambda score: not recommended or score != recommended["by"])
    order = [
        *([recommended] if recommended else []),
        *(place for score in scores for place in rankings[score]["order"]),
    ]
    places = {name: place for place, name in enumerate(dict.fromkeys(map(name_of, order)))}
    return sorted(document["results"], key=lambda result: places.get(name_of(result), len(places)))


def scores_in(document: Document) -> list[ScoreInfo]:
    """The scores that some result has, in the order of their metrics."""
    present = dict.fromkeys(name for result in document["results"] for name in result["metrics"])
    names = dict.fromkeys([*(score.name for score in known_scores() if score.name in present), *present])
    return [score_info(name) for name in names]


def notes_on(document: Document, scores: Collection[str]) -> list[str]:
    """Why scores are undefined or qualified. Each note names its results, unless it is true of all."""
    about: dict[str, dict[ResultName, None]] = defaultdict(dict)
    for result in in_ranked_order(document):
        reasons = [
            found["reason"] for score, found in result["metrics"].items() if score in scores and "reason" in found
        ]
        if "sparsify" in result and "note" in result["sparsify"]:
            reasons.append(result["sparsify"]["note"])
        for reason in reasons:
            about[reason][name_of(result)] = None
    computed = set(map(name_of, document["results"]))
    for dropped in document.get("dropped", ()):
        about[f"not computed, since {dropped['reason']}"][name_of(dropped)] = None
    return [
        f"{'All results' if names.keys() == computed and len(names) > 1 else ', '.join(map(str, names))}: {reason}."
        for reason, names in about.items()
    ]

"""Ranking results by each score: the winner, its ties, and whether it beats noise.

All results are scored on the same samples, so every comparison is paired.

A result is one candidate embedding at one depth. To beat noise, the winner must be significantly ahead of chance and of
every control, such as an embedding of random vectors.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import NormalDist

from graphops.metrics import METRICS, ScoreInfo, known_scores, score_info
from graphops.metrics.base import ResultName, Scores
from graphops.scoring.estimate import Z95, Estimate, Measured, paired_difference
from graphops_workflows.results.document import Document, Place, Ranking, Result, name_of, named

_MIN_LEAD = 1e-4  # a smaller lead is a tie however certain it is, since it does not show in the table
_FALSE_CLAIM_RATE = 0.005  # the significance level of beating noise, divided among the results (Bonferroni)
_NAMED_TIES = 4  # the most results that a statement lists by name


def _exceeds(difference: Estimate, errors: float, least: float = 1e-9) -> bool:
    """Return whether a difference is above both `errors` standard errors and `least`."""
    return (difference.value or 0) > max(errors * (difference.stderr or 0), least)


def rank_all(scores: Scores, controls: Collection[ResultName]) -> dict[str, Ranking]:
    """Return the ranking by each score that is ranked and has any value."""
    rankings = {}
    for metric in METRICS:
        metric_controls = [name for name in scores if metric.control and name.candidate == metric.control.name]
        for score in metric.scores:
            measured = {
                name: result_scores[score.name] for name, result_scores in scores.items() if score.name in result_scores
            }
            if score.ranked and (ranking := rank(score.name, measured, [*controls, *metric_controls])):
                rankings[score.name] = ranking
    return rankings


def rank(score: str, measured: Mapping[ResultName, Measured], controls: Collection[ResultName]) -> Ranking | None:
    """Rank the results by one score, or return None if none has a value. `controls` are the baselines to beat."""
    info = score_info(score)
    scored = {
        name: info.sign * result_score.summaries
        for name, result_score in measured.items()
        if result_score.summaries is not None and result_score.competes
    }
    if not scored:
        return None
    # Scores are rounded, so that ties are broken by the job's order and not by floating-point noise.
    order = sorted(scored, key=lambda name: -round(float(scored[name][:, 0].mean()), 7))
    winner = max(order, key=lambda name: len(scored[name]))  # one that stopped with fewer batches cannot win by luck
    order = [winner, *(name for name in order if name != winner)]
    leads = {name: paired_difference(scored[winner], scored[name], measured[winner].distinct) for name in order}
    tied = [name for name in order[1:] if not _exceeds(leads[name], Z95, _MIN_LEAD)]

    top = measured[winner].estimate
    leads_over_noise = [leads[name] for name in controls if name in leads]
    if chance := measured[winner].chance or (None if info.chance is None else Estimate(info.chance)):
        lead = info.sign * ((top.value or 0) - (chance.value or 0))
        leads_over_noise.append(Estimate(lead, max(top.stderr or 0, chance.stderr or 0)))
    critical_z = NormalDist().inv_cdf(1 - _FALSE_CLAIM_RATE / len(order))
    beats_noise = all(_exceeds(lead, critical_z) for lead in leads_over_noise) if leads_over_noise else None
    title = title_in_a_sentence(info, measured[winner].measure)
    statement = f"{winner} has the {'highest' if info.higher_is_better else 'lowest'} {title}, {top.value:.4f}"
    if beats_noise is False:
        statement = f"Nothing beats {info.control} on {title}: the top score, {top.value:.3f}, is within chance"
    elif tied:
        statement += f", tied with {list_names(tied)}"
    elif len(order) > 1:
        statement += ", and a clear lead"
    places = [Place(**named(name), behind=leads[name].to_json(), tied=name in tied) for name in order]
    return Ranking(statement=f"{statement}.", beats_noise=beats_noise, order=places)


def title_of(score: ScoreInfo, measure: str | None) -> str:
    """Return the one name that people read for a score, with the `measure` that it stands for on these labels."""
    if not measure:
        return score.title
    if measure.casefold().startswith(score.title.casefold()):
        return measure[0].upper() + measure[1:]
    return f"{score.title.removesuffix(' accuracy')} {measure}"


def title_in_a_sentence(score: ScoreInfo, measure: str | None) -> str:
    title = title_of(score, measure)
    return title[0].lower() + title[1:] if title[1:2].islower() else title


def titles_in(document: Document) -> dict[str, str]:
    """Return the title of each score that any result has, by the score's key."""
    scores = [(key, score) for result in document["results"] for key, score in result["metrics"].items()]
    measures = {key: score["measure"] for key, score in scores if "measure" in score}
    return {score.name: title_of(score, measures.get(score.name)) for score in scores_in(document)}


def list_names(names: list[ResultName]) -> str:
    """Join the first few names for a message, and count the rest."""
    listed = ", ".join(map(str, names[:_NAMED_TIES]))
    return f"{listed} and {len(names) - _NAMED_TIES} more" if len(names) > _NAMED_TIES else listed


def winners(rankings: Mapping[str, Ranking]) -> dict[str, ResultName]:
    return {score: name_of(ranking["order"][0]) for score, ranking in rankings.items()}


def in_ranked_order(document: Document) -> list[Result]:
    """Return the recommended result, then the others in order of the score that chose it, then the unranked."""
    recommended = document.get("recommended")
    rankings = document["ranking"]
    scores = sorted(rankings, key=lambda score: not recommended or score != recommended["by"])
    order = [
        *([recommended] if recommended else []),
        *(place for score in scores for place in rankings[score]["order"]),
    ]
    places = {name: place for place, name in enumerate(dict.fromkeys(map(name_of, order)))}
    return sorted(document["results"], key=lambda result: places.get(name_of(result), len(places)))


def scores_in(document: Document) -> list[ScoreInfo]:
    """Return the scores that any result has, in the order of their metrics."""
    present = dict.fromkeys(name for result in document["results"] for name in result["metrics"])
    names = dict.fromkeys([*(score.name for score in known_scores() if score.name in present), *present])
    return [score_info(name) for name in names]


def notes_on(document: Document, scores: Collection[str]) -> list[str]:
    """Return notes on why scores are undefined or qualified, and why results were not computed."""
    results_by_note: dict[str, dict[ResultName, None]] = defaultdict(dict)
    for result in in_ranked_order(document):
        reasons = [
            estimate["reason"]
            for score, estimate in result["metrics"].items()
            if score in scores and "reason" in estimate
        ]
        if "sparsify" in result and "note" in result["sparsify"]:
            reasons.append(result["sparsify"]["note"])
        for reason in reasons:
            results_by_note[reason][name_of(result)] = None
    computed = set(map(name_of, document["results"]))
    for dropped in document.get("dropped", ()):
        results_by_note[f"not computed, since {dropped['reason']}"][name_of(dropped)] = None
    return [
        f"{'All results' if names.keys() == computed and len(names) > 1 else ', '.join(map(str, names))}: {reason}."
        for reason, names in results_by_note.items()
    ]

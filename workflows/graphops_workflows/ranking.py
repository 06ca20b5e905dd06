"""Winners, ties, and whether anything beats noise. Results share their samples, so every comparison is paired."""

from collections.abc import Collection, Mapping
from statistics import NormalDist
from typing import Any

from graphops.metrics.estimate import Estimate, Measured, paired_difference

ResultName = tuple[str, int]  # the candidate's name and the depth

# The metrics that have a winner, with their value for an embedding that knows nothing, where that is fixed.
RANKED = {"gain": 0.0, "reconstruction_auc": 0.5, "link_auc": 0.5, "accuracy": None, "modularity": 0.0}
_TIE_ERRORS = 1.96
_LEAST_LEAD = 1e-4  # a smaller one does not show in the table, however certain it is
_FALSE_CLAIM_RATE = 0.005  # for beating noise, shared among the results since the best of many is tested


def result_label(name: ResultName) -> str:
    return f"{name[0]}-{name[1]}"


def _named(name: ResultName) -> dict[str, Any]:
    return {"candidate": name[0], "layers": name[1]}


def _exceeds(difference: Estimate, errors: float, least: float = 1e-9) -> bool:
    return (difference.value or 0) > max(errors * (difference.stderr or 0), least)


def rank(
    metric: str, measured: Mapping[ResultName, Measured], controls: Collection[ResultName], distinct: float
) -> dict[str, Any] | None:
    """None if no result has a value. `controls` are the results that are pure noise."""
    scored = {name: found.summaries for name, found in measured.items() if found.summaries is not None}
    if not scored:
        return None
    # Rounded, so that the job's order rather than the last bits decides between equal results.
    order = sorted(scored, key=lambda name: -round(float(scored[name][:, 0].mean()), 7))
    winner = max(order, key=lambda name: len(scored[name]))  # one that was dropped early cannot win on luck
    order = [winner, *(name for name in order if name != winner)]
    leads = {name: paired_difference(scored[winner], scored[name], distinct) for name in order}
    tied = [name for name in order[1:] if not _exceeds(leads[name], _TIE_ERRORS, _LEAST_LEAD)]

    top, chance = measured[winner].estimate, RANKED[metric]
    over_noise = [leads[name] for name in controls if name in leads]
    if chance is not None:
        over_noise.append(Estimate((top.value or 0) - chance, top.stderr))
    errors = NormalDist().inv_cdf(1 - _FALSE_CLAIM_RATE / len(order))
    beats_noise = all(_exceeds(lead, errors) for lead in over_noise) if over_noise else None
    if beats_noise is False:
        statement = f"Nothing beats noise on {metric}: the top score, {top.value:.3f}, is within chance."
    elif tied:
        others = ", ".join(map(result_label, tied[:4])) + f" and {len(tied) - 4} more" * (len(tied) > 4)
        statement = f"{result_label(winner)} has the highest {metric}, {top.value:.4f}, tied with {others}."
    else:
        lead = ", and a clear lead" * (len(order) > 1)
        statement = f"{result_label(winner)} has the highest {metric}, {top.value:.4f}{lead}."
    return {
        "statement": statement,
        "beats_noise": beats_noise,
        "order": [_named(name) | {"behind": leads[name].to_json(), "tied": name in tied} for name in order],
    }


def winners(rankings: Mapping[str, dict[str, Any]]) -> dict[str, ResultName]:
    return {metric: (found["order"][0]["candidate"], found["order"][0]["layers"]) for metric, found in rankings.items()}


def in_ranked_order(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The results of metrics.json by its first ranking. Those that it leaves out come last."""
    order: list[dict[str, Any]] = next((ranking["order"] for ranking in document["ranking"].values()), [])
    places = {(entry["candidate"], entry["layers"]): place for place, entry in enumerate(order)}
    return sorted(
        document["results"], key=lambda result: places.get((result["candidate"], result["layers"]), len(places))
    )

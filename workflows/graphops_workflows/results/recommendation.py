"""Recommending one result, and stating why.

A result is one candidate embedding at one depth. A purpose is a use of the vectors, such as predicting labels, and one
score decides for each. A control is a baseline such as noise, and the rivals are the results that are neither controls
nor collapsed to one point.
"""

from collections.abc import Collection, Mapping, Sequence

from graphops.metrics import METRICS, ScoreInfo
from graphops.metrics.base import ResultName, Scores
from graphops.scoring.estimate import COLLAPSED, Estimate, Measured, paired_difference
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.results.choice import choose
from graphops_workflows.results.document import OutputSummary, Ranking, Recommended, name_of, named
from graphops_workflows.results.ranking import list_names, title_in_a_sentence


def _scores_for(purpose: str) -> dict[str, ScoreInfo]:
    return {score.name: score for metric in METRICS if metric.serves() == purpose for score in metric.scores}


def deciding_score(purposes: Sequence[str], rankings: Collection[str]) -> ScoreInfo | None:
    """Return the score that decides for the first of `purposes` that has a ranking, or None if none has."""
    for purpose in purposes:
        if ranked := [score for name, score in _scores_for(purpose).items() if name in rankings]:
            return next((score for score in ranked if score.decides), ranked[0])
    return None


def recommend(
    purposes: Sequence[str],
    scores: Scores,
    rankings: Mapping[str, Ranking],
    controls: Collection[ResultName],
    defaults: Sequence[ResultName] = (),
) -> Recommended | None:
    """Recommend a result for the first of `purposes` that has a ranking. A collapsed embedding is never chosen.

    If the labels are too few to decide, the choice is the first of `defaults` that was scored.
    """
    if (score := deciding_score(purposes, rankings)) is None:
        return None
    ranking = rankings[score.name]
    ranked = {name: scores[name][score.name] for name in map(name_of, ranking["order"])}
    usable = {name: measured for name, measured in ranked.items() if measured.estimate.reason != COLLAPSED}
    if not (rivals := {name: measured for name, measured in usable.items() if name not in controls} or usable):
        return None
    default = next((name for name in defaults if name in rivals and score.name in _scores_for("labels")), None)
    choice, expected = choose(rivals, score.sign, default)
    if ranking["beats_noise"] is False and default:  # the leader's lead is only luck
        choice = default
        expected = rivals[default].estimate
    return Recommended(
        **named(choice),
        by=score.name,
        statement=_statement(score, ranking, rivals, choice, expected),
        expected=expected.to_json(),
        beats_noise=ranking["beats_noise"],
        is_fallback=choice != next(iter(rivals)),
        controls=_controls(score, ranked, choice, controls),
        by_degree=list(ranked[choice].by_degree),
    )


def with_predictors_score(recommended: Recommended, predictions: OutputSummary) -> Recommended:
    """Return the recommendation with the score of the saved predictor, which made this run's predictions.

    The ranking's score is that of a model fitted to the current vectors, and says nothing about an older one.
    """
    sources = {
        "on its original labels, by cross-validation": predictions.get("retested"),
        "on labels that it has not seen": predictions.get("confirmed", {}).get("measured"),
        "by its own estimate": predictions.get("estimated"),
    }
    for source, score in sources.items():
        if score and score["value"] is not None:
            score_text = Estimate.from_json(score).text() + (f" in {score['measure']}" if "measure" in score else "")
            statement = f"From {name_of(recommended)}, the saved predictor scores {score_text} tonight, {source}."
            return recommended | {"expected": score, "statement": statement, "controls": [], "is_of_predictor": True}
    return recommended


def _statement(
    score: ScoreInfo, ranking: Ranking, rivals: Mapping[ResultName, Measured], choice: ResultName, expected: Estimate
) -> str:
    """Return the sentences that tell the user which result to use, and how certain that is."""
    score_text = f"{expected.text()} in {title_in_a_sentence(score, rivals[choice].measure)}"
    leader = next(iter(rivals))
    if ranking["beats_noise"] is False:
        return f"Nothing beats {score.control}: {choice} has {score_text}, which is within chance."
    if choice != leader:
        ahead = rivals[leader].summaries
        chosen = rivals[choice].summaries
        assert ahead is not None and chosen is not None
        lead = paired_difference(score.sign * ahead, score.sign * chosen).text()
        return (
            f"Use {choice}, the sound default: expect {score_text}. "
            f"The labels are too few to decide for {leader}, which leads by {lead}."
        )
    if choice != name_of(ranking["order"][0]):  # the ranking's leads and ties refer to its first place
        return f"Use {choice}: expect {score_text}. It is behind only controls or results that have collapsed."
    runners_up = [place for place in ranking["order"][1:] if name_of(place) in rivals]
    if tied := [name_of(place) for place in runners_up if place["tied"]]:
        return f"Use {choice}: expect {score_text}, though {list_names(tied)} may be as good."
    if runners_up:
        lead = Estimate.from_json(runners_up[0]["behind"]).text()
        return f"Use {choice}: expect {score_text}. It has a clear lead of {lead} over {name_of(runners_up[0])}."
    return f"Use {choice}: expect {score_text}. It has no rival."


def _controls(
    score: ScoreInfo, ranked: Mapping[ResultName, Measured], choice: ResultName, controls: Collection[ResultName]
) -> list[str]:
    """Return a sentence with the score of each control, and one with the score by chance."""
    lines = [
        f"{name}, a control, has {measured.estimate.value:.3f}."
        for name, measured in ranked.items()
        if name != choice and (name in controls or name.candidate == score.control)
    ]
    if chance := ranked[choice].chance:
        lines.append(f"The constant baseline has {chance.value:.3f}.")
    return lines


def recommended_for(
    job: ResolvedJob, scores: Scores, rankings: Mapping[str, Ranking], controls: Collection[ResultName], purpose: str
) -> ResultName:
    """Return the result to use for `purpose`, falling back on the job's own purposes, and then on its first result."""
    recommended = recommend([purpose, *job.purposes], scores, rankings, controls, job.sound_defaults)
    return name_of(recommended) if recommended else next(iter(scores))

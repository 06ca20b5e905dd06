"""What a job of timed questions found, as sections of metrics.json and in plain sentences."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NotRequired

from graphops.blocks.ranking import EVERYTHING, SCORE
from graphops.hashing import digest
from graphops.metrics.base import ResultName
from graphops.model.questions import QuestionModel
from graphops.partition.profile import Degrees, FeatureProfile, Profile, TargetProfile
from graphops.partition.tally import Tally, account
from graphops.predict.assessment import BASELINE_NAMES, Assessment, describe
from graphops.predict.periods import QuestionAssessment
from graphops.sampling.draws import SAMPLER
from graphops.scoring.estimate import Estimate, Measured
from graphops.tables.features import Origin
from graphops.tasks.base import Questions
from graphops.tasks.sample import Counts
from graphops.tasks.windows import describe_moment
from graphops_workflows.results.document import Findings, OutputSummary, Recommended, Result, Sampling, named
from graphops_workflows.results.ranking import rank_all, winners

_WHOLE = ResultName(EVERYTHING, 0)
_MOST_NAMED = 3


class QuestionOutput(OutputSummary, QuestionAssessment):
    intervals: NotRequired[dict[str, list[float]]]  # the 95% interval of each score, within the range of that score
    score_with_left_out: NotRequired[float]  # the headline, had the suspected leaks been kept


def answer_findings(
    questions: Questions,
    counts: Counts,
    model: QuestionModel,
    assessment: Assessment,
    sources: Mapping[ResultName, tuple[int, Measured]],
    *,
    zone: str | None,
    is_saved: bool,
    score_with_left_out: float | None,
) -> Findings:
    """Return the results in the shape of a graph's: each question is a node, and each source table a result."""
    for period in assessment.get("periods", ()):
        period["time"] = describe_moment(period["start"], zone, is_dated=questions.is_dated)
    folder = "predictions" if model.target else "neighbours"
    statement = _statement(folder, model, assessment, counts, is_saved=is_saved)
    output = QuestionOutput(**named(_WHOLE), **assessment, statement=statement)
    if assessment["scores"]:
        output["intervals"] = _intervals(assessment)
        output["statement"] = _with_notes(output)
    if score_with_left_out is not None:
        links = {str(Origin(*link)) for link in model.dropped_links}  # No feature was made through these.
        output["score_with_left_out"] = score_with_left_out
        output["statement"] += _with_left_out(
            score_with_left_out, [name for name in model.left_out if name not in links]
        )
    recommended = Recommended(**named(_WHOLE), by=SCORE, statement=questions.sentence, controls=[], by_degree=[])
    if assessment["scores"]:
        recommended["expected"] = assessment["scores"][assessment["headline"]]
        recommended["beats_noise"] = assessment["beats"].get("shares", assessment["beats_baseline"])
    rankings = rank_all({name: {SCORE: gain} for name, (_, gain) in sources.items()}, [])
    result = partial(Result, settings=digest("questions"), theorem_3="does not apply")
    results = [
        result(**named(name), width=width, metrics={SCORE: gain.reported()}) for name, (width, gain) in sources.items()
    ]
    return Findings(
        graph=_profile(questions, counts, results[0]["width"] if results else 0),
        results=results or [result(**named(_WHOLE), width=0, metrics={})],
        dropped=[],
        recommended=recommended,
        outputs={folder: output},
        best={score: named(name) for score, name in winners(rankings).items()},
        ranking=rankings,
        sampling=Sampling(sampler=SAMPLER, batch_size=0),
        sketches={},
        new_nodes=None,
    )


def _intervals(assessment: Assessment) -> dict[str, list[float]]:
    """No error is below 0, no R² above 1, and no other score outside 0 and 1."""
    found = {}
    for name, score in assessment["scores"].items():
        if interval := Estimate.from_json(score).interval:
            least = -math.inf if score.get("measure") == "R²" else 0.0
            most = math.inf if name in ("mae", "log_loss") else 1.0
            found[name] = [max(interval[0], least), min(interval[1], most)]
    return found


def _with_notes(output: QuestionOutput) -> str:
    """Return the statement with an interval that stays in range, any freak periods, and an unusual threshold."""
    text = output["statement"]
    score = Estimate.from_json(output["scores"][output["headline"]])
    if score.interval and (interval := output["intervals"][output["headline"]]) != list(score.interval):
        text = text.replace(score.text(), f"{score.value:.3f} (95% interval {interval[0]:.3f} to {interval[1]:.3f})")
    for period in (each for each in output.get("periods", ()) if each["start"] in output.get("freak_periods", ())):
        text += f" That leaves out the period from {period['time']}, whose {period['value']:.3f} is far below the rest."
    if (threshold := output.get("threshold", 0.5)) != 0.5:
        text += (
            f" One answer is rare, so the threshold for `prediction` is a probability of {threshold:.3f}, and not 0.5."
        )
    return text


def _with_left_out(score: float, columns: Sequence[str]) -> str:
    named = ", ".join(columns) if len(columns) <= _MOST_NAMED else f"the {len(columns)} columns that are left out"
    return f" With {named}, which may hold the future, the backtest would show {score:.3f}."


def shortfall(assessment: Assessment) -> str | None:
    """Return the sentence to show first if the model does not clearly beat every baseline."""
    beats = assessment.get("beats", {})
    if beats.get("shares") is False:
        return "The model is no better than knowing nothing, so do not act on it."
    if rivals := [BASELINE_NAMES[name].removeprefix("from ") for name, is_beaten in beats.items() if not is_beaten]:
        return f"The model has no clear lead over {' or '.join(rivals)}."
    return None


def _statement(folder: str, model: QuestionModel, assessment: Assessment, counts: Counts, *, is_saved: bool) -> str:
    if not assessment["scores"]:
        return f"{folder}/ is by the saved model, and not scored, since no answer is new to it."
    scored = f"{assessment['scored']:,} questions"
    if is_saved:
        how = f"{scored} that were answered after the saved model was fitted"
    elif counts.to_test:
        how = f"{scored} of the test split"
    elif model.folds.starts:
        how = f"the latest {scored}, forward in time: each model knew only the answers that were known before"
    else:
        how = (
            f"{scored}, each by a model that saw none about the same entity. That is no forecast, since none was "
            "surely asked after others were known"
        )
        if not model.task_state:
            how += ". Add earlier labels, with graph.labels.known"
    return " ".join(filter(None, [shortfall(assessment), f"Expect {describe(assessment)}, on {how}."]))


def _profile(questions: Questions, counts: Counts, width: int) -> Profile:
    rows, target = counts.questions if questions.is_listed else counts.outputs, questions.target
    return Profile(
        nodes=rows,
        edges=0,
        labelled=counts.labelled,
        dropped={"duplicate": 0, "self_loop": 0},
        directed=False,
        id_type=str(questions.id_type),
        rows={"edges": account(Tally(), 0), "nodes": account(Tally(rows=rows), rows)},
        degree=Degrees(mean=0.0, median=0, p99=0, max=0, histogram=[{"from": 0, "to": 0, "nodes": rows}]),
        hubs=[],
        isolated=rows,
        label_coverage=counts.labelled / max(counts.questions, 1),
        target=TargetProfile(kind=target.kind, columns=target.columns) if target else None,
        features=FeatureProfile(columns=[], width=width, zero_share=0.0, mean_norm=0.0),
        shards=len(questions.rows.pieces),
        shard_skew=1.0,
        warnings=[],
        homophily=None,
    )

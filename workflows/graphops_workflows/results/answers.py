"""The results of a job of timed questions, as sections of `metrics.json` and as the statement of its score.

A timed question is an entity at a cutoff time. A source is the set of features that come from one table, and the
sources are ranked by their gain: how much better the labels can be recovered from them than shuffled labels can.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NotRequired

from graphops.blocks.ranking import EVERYTHING, SCORE
from graphops.hashing import digest
from graphops.metrics.base import ResultName
from graphops.model.questions import QuestionModel
from graphops.predict.assessment import Assessment, describe, listed
from graphops.predict.periods import QuestionAssessment
from graphops.sampling.draws import SAMPLER
from graphops.scoring.estimate import Estimate, Measured
from graphops.scoring.titles import R2
from graphops.tables.features import Origin
from graphops.tasks.base import Questions
from graphops.tasks.sample import Counts
from graphops.tasks.windows import describe_moment
from graphops_workflows.results.document import (
    Findings,
    OutputSummary,
    QuestionCounts,
    Recommended,
    Result,
    Sampling,
    named,
)
from graphops_workflows.results.ranking import rank_all, winners
from graphops_workflows.results.sentences import shortfall

_ALL_FEATURES = ResultName(EVERYTHING, 0)
_MOST_NAMED_COLUMNS = 3
_UNBOUNDED_SCORES = ("mae", "log_loss")


class QuestionOutput(OutputSummary, QuestionAssessment):
    """The section of `metrics.json` on a question's `predictions/` or `neighbours/`."""

    intervals: NotRequired[dict[str, list[float]]]  # the 95% interval of each score, within the range of that score
    score_with_left_out: NotRequired[float]  # the main score, had the suspected leaks been kept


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
    """Return the scores of the output, the number of questions, and a ranking of the `sources` of the features."""
    for period in assessment.get("periods", ()):
        period["time"] = describe_moment(period["start"], zone, is_dated=questions.is_dated)
    folder = "predictions" if model.target else "neighbours"
    output = QuestionOutput(**named(_ALL_FEATURES), **assessment, statement="")
    if score_with_left_out is not None:
        output["score_with_left_out"] = score_with_left_out
    recommended = Recommended(**named(_ALL_FEATURES), by=SCORE, statement=questions.sentence, controls=[], by_degree=[])
    if assessment["scores"]:
        output["intervals"] = _intervals(assessment)
        output["statement"] = " ".join(_sentences(output, model, counts, is_saved=is_saved))
        recommended["expected"] = assessment["scores"][assessment["headline"]]
        recommended["beats_noise"] = assessment["beats"].get("shares", assessment["beats_baseline"])
    else:
        output["statement"] = f"The saved model wrote {folder}/. It is not scored, because no new outcomes are known."
    settings = digest("questions")
    results = [
        Result(**named(name), width=width, settings=settings, metrics={SCORE: gain.reported()})
        for name, (width, gain) in sources.items()
    ]
    rankings = rank_all({name: {SCORE: gain} for name, (_, gain) in sources.items()}, [])
    answered = counts.questions if questions.is_listed else counts.outputs
    return Findings(
        graph=QuestionCounts(nodes=answered, labelled=counts.labelled, warnings=[]),
        results=results or [Result(**named(_ALL_FEATURES), width=0, settings=settings, metrics={})],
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
    """Return each score's 95% interval, cut off where the score's own range ends."""
    intervals = {}
    for name, score in assessment["scores"].items():
        if interval := Estimate.from_json(score).interval:
            least = -math.inf if name == R2 else 0.0
            most = math.inf if name in _UNBOUNDED_SCORES else 1.0
            intervals[name] = [max(interval[0], least), min(interval[1], most)]
    return intervals


def _sentences(output: QuestionOutput, model: QuestionModel, counts: Counts, *, is_saved: bool) -> Iterator[str]:
    """Yield the statement of a scored output: any warning, the score and its baselines, and how they were measured."""
    yield from filter(None, [shortfall(output)])
    score = Estimate.from_json(output["scores"][output["headline"]])
    score_text = score.text_within(*output["intervals"].get(output["headline"], ()))
    yield f"Expect {describe(output, score_text)}."
    yield _how_measured(output["scored"], model, counts, is_saved=is_saved)
    for period in output.get("periods", ()):
        if period["start"] in output.get("freak_periods", ()):
            yield f"It leaves out the period from {period['time']}, whose {period['value']:.3f} is far below the rest."
    if "score_with_left_out" in output:
        links = {str(Origin(*link)) for link in model.dropped_links}  # No feature was made through these.
        yield _score_with_leaks(output["score_with_left_out"], [name for name in model.left_out if name not in links])


def _how_measured(scored: int, model: QuestionModel, counts: Counts, *, is_saved: bool) -> str:
    if is_saved:
        return f"This was measured on {scored:,} outcomes that became known after the saved model was fitted."
    if counts.to_test:
        return f"This was measured on {scored:,} examples of the test split."
    if model.folds.starts:
        return f"This is a backtest on the latest {scored:,} outcomes, each predicted only from what was known before."
    advice = "" if model.task_state else " To get one, add earlier labels and set graph.labels.known."
    return (
        f"This was cross-validated by entity on {scored:,} examples. That is no forecast, because no label is known to "
        f"have been available before the other examples' cutoffs.{advice}"
    )


def _score_with_leaks(score: float, columns: Sequence[str]) -> str:
    names = listed(columns) if len(columns) <= _MOST_NAMED_COLUMNS else f"the {len(columns)} dropped columns"
    return f"With {names}, which may leak the outcome, the backtest would show {score:.3f}."

"""Comparing a run's predictions and lists, as a whole, with those of its baseline."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from graphops.scoring.estimate import EstimateJson
from graphops_workflows.nightly.history import (
    CheckFinding,
    FallenFigure,
    Record,
    Watched,
    headline_figure,
    retested_figure,
)
from graphops_workflows.nightly.thresholds import Thresholds, usual_value

_SHIFT = 0.3  # In standard deviations of the predictions.
_ESTIMATE_BIAS = 0.02  # A typical error of the estimate while the labels mean the same. See docs/nightly.md.


def output_findings(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Iterator[CheckFinding]:
    """Yield each output that is missing, whose score has fallen, or whose distribution has moved."""
    for name in baseline[0].outputs.keys() - run.outputs.keys():
        yield CheckFinding(True, f"{name}/ was not written, as it was on {baseline[0].date}")
    yield from retest_findings(run, baseline, thresholds)
    for name, now in run.outputs.items():
        olds = [old.outputs[name] for old in baseline if name in old.outputs]
        # Runs that stored no tables took it over all questions, and not over the open ones.
        alike = [
            old.outputs[name]["distribution"]
            for old in baseline
            if name in old.outputs and bool(old.tables) == bool(run.tables)
        ]
        alike = [each for each in alike if np.shape(each) == np.shape(now["distribution"])]
        if alike and now["distribution"] and (shift := _shift(np.median(alike, axis=0), now["distribution"])) > _SHIFT:
            yield CheckFinding(True, f"the distribution of {name}/ has moved by {shift:.2f} standard deviations")
        if now.get("is_from_saved_predictor"):
            # Its score is of whichever nodes were labelled lately, so it is compared with their own estimate.
            yield from _confirmation_findings(name, now, olds, thresholds)
        else:
            scores = [old["score"] for old in olds if old["measure"] == now["measure"]]
            yield from _fall(headline_figure(name, now), now["score"], scores, thresholds)
        estimates = [old.get("estimated") for old in olds]
        for fall in _fall(f"the estimated score of {name}/", now.get("estimated"), estimates, thresholds):
            yield CheckFinding(False, f"{fall.text}: the nodes without labels are harder to predict")


def retest_findings(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Iterator[CheckFinding]:
    """Compare a saved predictor's score on the labels that it learnt from, which are the same nodes each night."""
    for name, now in run.outputs.items():
        if now.get("is_from_saved_predictor"):
            scores = [old.outputs[name].get("retested") for old in baseline if name in old.outputs]
            yield from _fall(retested_figure(name, now), now.get("retested"), scores, thresholds)


def _fall(
    figure: str, now: EstimateJson | None, earlier: Sequence[EstimateJson | None], thresholds: Thresholds
) -> Iterator[CheckFinding]:
    before = usual_value(each["value"] for each in earlier if each)
    if now is None or now["value"] is None or before is None:
        return
    error = math.hypot(usual_value(each["stderr"] for each in earlier if each) or 0, now["stderr"] or 0)
    if before - now["value"] > max(thresholds.min_effect, thresholds.errors * error):
        text = f"{figure} fell from {before:.3f} to {now['value']:.3f}"
        yield CheckFinding(True, text, FallenFigure(name=figure, value=now["value"], baseline=before))


def _overestimate(output: Watched) -> float | None:
    """Return by how much the estimate exceeded the real score, once the labels had arrived."""
    if "confirmed" not in output:
        return None
    estimated = output["confirmed"]["estimated"]["value"]
    measured = output["confirmed"]["measured"]["value"]
    return None if estimated is None or measured is None else estimated - measured


def _confirmation_findings(
    name: str, now: Watched, olds: Sequence[Watched], thresholds: Thresholds
) -> Iterator[CheckFinding]:
    """Yield a regression if newly arrived labels show a score well below the one estimated for those nodes."""
    if (gap := _overestimate(now)) is None:
        return
    estimated = now["confirmed"]["estimated"]
    measured = now["confirmed"]["measured"]
    assert measured["value"] is not None
    # Test nodes may be harder than their probabilities say on every night, as when the split goes by time.
    usual_gap = max(usual_value(map(_overestimate, olds)) or 0, 0)
    error = max(estimated["stderr"] or 0, measured["stderr"] or 0)
    if gap - usual_gap > max(thresholds.min_effect, thresholds.errors * error) + _ESTIMATE_BIAS:
        text = (
            f"{measured.get('measure', 'the score')} of {name}/ is {measured['value']:.3f} on the labels that have "
            f"arrived, and was estimated at {estimated['value']:.3f} for the same nodes. The labels no longer follow "
            "the inputs as they did, so set predict.refit to true"
        )
        figure = FallenFigure(
            name=headline_figure(name, now), value=measured["value"], baseline=measured["value"] + gap
        )
        yield CheckFinding(True, text, figure)


def _shift(before: np.ndarray, now: list[list[float]]) -> float:
    """Return the earth mover's distance between each column's quantiles, over their earlier spread."""
    return float(np.abs(before - now).mean(axis=1).sum() / max(before.std(axis=1).sum(), 1e-12))

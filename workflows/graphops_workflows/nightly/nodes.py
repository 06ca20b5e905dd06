"""Judging a night node by node: which segments have regressed, why, and which nodes are suspect.

A *night* is one run. `segments` defines a segment and its *shortfall*. A *fall* is a test that a segment has failed,
and a *figure* is a named number that the history keeps.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.outputs.predictions import Predictions
from graphops_workflows.nightly.history import CheckFinding, FallenFigure, SegmentVerdict
from graphops_workflows.nightly.probes import transfer_probe
from graphops_workflows.nightly.segments import (
    ALL,
    NEW,
    Comparison,
    NodeTest,
    Segment,
    compare,
    explain_falls,
    matched_by_degree,
    segments_of,
)
from graphops_workflows.nightly.snapshots import Snapshot
from graphops_workflows.nightly.thresholds import Thresholds
from graphops_workflows.nightly.vector_tests import VectorNights
from graphops_workflows.results.document import WatchedVectors

# A night tests dozens of segments, so each needs a larger and a more certain fall than the graph as a whole.
_EXTRA_ERRORS = 1.0
_EFFECT_FACTOR = 2.5


class EarlierNights(NamedTuple):
    """The snapshots and figures of earlier runs with which a night is compared. A good night is one judged `fine`."""

    last: Snapshot | None  # The snapshot of the last good night.
    first: Snapshot | None  # The snapshot of the first good night since a baseline was accepted, if it is another.
    usual: Mapping[str, float]  # The median of each shortfall over the baseline runs.


@dataclass
class NodeFindings:
    """The results of all tests of single nodes, and the figures that the history keeps of them."""

    findings: list[CheckFinding] = field(default_factory=list)
    segments: list[SegmentVerdict] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)  # Each test's score on each segment, for the charts.
    shortfalls: dict[str, float] = field(default_factory=dict)  # The new nodes' shortfalls, for later baselines.
    changes: dict[str, float] = field(default_factory=dict)  # The shortfalls in tests of a change between nights.
    compared: set[str] = field(default_factory=set)  # The embeddings that the last good night had too.
    suspects: pa.Table | None = None


def judge_nodes(tonight: Snapshot, past: EarlierNights, thresholds: Thresholds) -> NodeFindings:
    """Run every test of single nodes on every segment, and name the segments and the nodes that explain a fall."""
    results = NodeFindings()
    count = len(tonight.keys)
    positions, is_new = tonight.positions_in(past.last) if past.last else (np.full(count, -1), np.zeros(count, bool))
    segments = segments_of(tonight, is_new)
    errors = thresholds.errors + _EXTRA_ERRORS
    reasons = np.full(count, None, object)  # why each node is suspect, if it is
    shown: dict[Segment, Comparison] = {}  # the comparison that the verdict shows for each segment
    regressed: set[Segment] = set()
    # For each embedding or output, this marks the nodes whose fall already has a cause.
    explained: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count, bool))

    for test in _tests(tonight, past, positions, is_new, thresholds, results):
        comparisons = [each for segment in segments if (each := compare(test, segment, past.usual, errors))]
        for each in comparisons:
            results.figures[test.figure(each.segment)] = round(each.score, 4)
            if each.shortfall is not None and (test.is_of_change or each.segment.by == NEW):
                remembered = results.changes if test.is_of_change else results.shortfalls
                remembered[test.figure(each.segment)] = round(each.shortfall, 4)
            if each.segment not in regressed and (each.segment not in shown or test.of == Predictions.folder):
                shown[each.segment] = each
        falls = [each for each in comparisons if each.has_fallen]
        causes = explain_falls(falls, past.usual, errors, explained[test.of])
        results.findings += map(_describe, causes)
        for each in falls if any(cause.segment.by == ALL for cause in causes) else causes:
            if each.segment not in regressed:
                regressed.add(each.segment)
                shown[each.segment] = each
        _mark_suspects(reasons, test, causes)

    for vectors in tonight.monitoring["vectors"]:
        finding = None if vectors["is_fitted_afresh"] else _probe_finding(vectors, tonight, past, thresholds, results)
        if finding and not explained[vectors["name"]].any():
            results.findings.append(finding)
            regressed.add(segments[0])
    results.segments = [_verdict_on(segment, shown.get(segment), segment in regressed) for segment in segments]
    if len(rows := np.flatnonzero(reasons.astype(bool))):
        results.suspects = tonight.ids().take(rows).append_column("reason", pa.array(reasons[rows], pa.string()))
    return results


def _tests(
    tonight: Snapshot,
    past: EarlierNights,
    positions: np.ndarray,
    is_new: np.ndarray,
    thresholds: Thresholds,
    results: NodeFindings,
) -> Iterator[NodeTest]:
    """Yield the tests of each embedding that the last good night had too, and then that of the predictions."""
    for vectors in tonight.monitoring["vectors"]:
        if past.last and past.last.has(vectors):
            nights = VectorNights(vectors, tonight, past.last, positions, is_new, past.usual)
            results.compared.add(vectors["name"])
            results.changes[nights.typical_move_figure] = round(nights.typical_move, 4)
            yield from nights.tests()
    if (scores := tonight.column("score")) is not None:
        yield _prediction_test(scores, tonight, past.last, positions, thresholds)


def _prediction_test(
    scores: np.ndarray, tonight: Snapshot, last: Snapshot | None, positions: np.ndarray, thresholds: Thresholds
) -> NodeTest:
    """Compare each labelled node with its own earlier score, or else with that of the nodes of the same degree."""
    measure = tonight.monitoring["measure"]
    expected = np.full(len(scores), np.nan)
    if last and last.monitoring["measure"] == measure and (before := last.column("score")) is not None:
        own = np.where(positions >= 0, before[positions], np.nan)
        expected = np.where(np.isnan(own), matched_by_degree(before, last.degrees, tonight.degrees, nearest=False), own)
    return NodeTest(
        of=Predictions.folder,
        measure=measure or "score",
        values=scores,
        expected=expected,
        tolerance=lambda usual, level: _EFFECT_FACTOR * thresholds.min_effect,
        cause=lambda rows: "they are wrong more often than for the same nodes, or nodes of the same degree, before",
    )


def _describe(fall: Comparison) -> CheckFinding:
    test = fall.test
    assert fall.baseline is not None
    what = f"{test.of}/" if test.of == Predictions.folder else f"the vectors of {test.of}"
    text = (
        f"{what}, on {fall.segment} ({len(fall.segment.rows):,}): {test.cause(fall.rows)}. "
        f"The {test.measure} is {fall.score:.2f}, against a baseline of {fall.baseline:.2f}"
    )
    return CheckFinding(
        True, text, FallenFigure(name=test.figure(fall.segment), value=fall.score, baseline=fall.baseline)
    )


def _mark_suspects(reasons: np.ndarray, test: NodeTest, causes: list[Comparison]) -> None:
    """Give the suspect nodes of the regressed segments the test's reason, unless they have one already."""
    is_listed = np.zeros(len(reasons), bool)
    for each in causes:
        is_listed[each.segment.rows] = True
    # One lost vector is worth listing, even where too few are lost for a segment to regress.
    is_listed |= test.reason == "zero" and not test.only_new
    if test.reason:
        is_listed &= True if test.is_suspect is None else test.is_suspect
        reasons[is_listed & ~reasons.astype(bool)] = test.reason


def _probe_finding(
    vectors: WatchedVectors, tonight: Snapshot, past: EarlierNights, thresholds: Thresholds, results: NodeFindings
) -> CheckFinding | None:
    """Apply probes from the last good night and from the first, since a slow drift shows only against the first."""
    for earlier in (past.last, past.first):
        if not (earlier and earlier.has(vectors) and (probe := transfer_probe(vectors, earlier, tonight))):
            continue
        night = "last" if earlier is past.last else "first"
        figure = f"{probe.measure} of a probe of {vectors['name']} from the {night} good night"
        loss = probe.attainable - probe.accuracy
        results.figures[figure] = round(probe.accuracy, 4)
        tolerance = max(
            thresholds.min_effect, probe.least_tolerance, (thresholds.errors + _EXTRA_ERRORS) * probe.stderr
        )
        if earlier is past.last:
            results.changes[figure] = round(loss, 4)
            if past.usual.get(figure, 0) > tolerance / 2:
                return None  # The accepted nights of this job each had a space of their own.
        if loss > tolerance:
            advice = "" if vectors["is_outside"] else ". Run recipe.yaml each night to stay in one space"
            text = (
                f"the vectors of {vectors['name']}, on all nodes: the space has turned since {earlier.date}, so models "
                f"fitted then no longer apply. A probe's {probe.measure} is {probe.accuracy:.2f}, where "
                f"{probe.attainable:.2f} is attainable{advice}"
            )
            return CheckFinding(True, text, FallenFigure(name=figure, value=probe.accuracy, baseline=probe.attainable))
    return None


def _verdict_on(segment: Segment, comparison: Comparison | None, has_regressed: bool) -> SegmentVerdict:
    return SegmentVerdict(
        by=segment.by,
        value=segment.value,
        nodes=len(segment.rows),
        of=comparison.test.of if comparison else None,
        measure=comparison.test.measure if comparison else None,
        score=round(comparison.score, 4) if comparison else None,
        baseline=round(comparison.baseline, 4) if comparison and comparison.baseline is not None else None,
        regressed=has_regressed,
    )

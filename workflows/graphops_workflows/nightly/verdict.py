"""Deciding whether a run is worse than its baseline, and listing what else has changed.

A *good* run is one whose verdict was `fine`. A *figure* is any named number that is compared, such as a score.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from graphops.metrics import score_info
from graphops.outputs.summary import likeness
from graphops_workflows.nightly.history import CheckFinding, FallenFigure, Record, Verdict
from graphops_workflows.nightly.nodes import NodeFindings
from graphops_workflows.nightly.outputs import output_findings, retest_findings
from graphops_workflows.nightly.tables import table_findings
from graphops_workflows.nightly.thresholds import Thresholds, usual_value

_NOTABLE = 0.05  # a relative change of at least this size is mentioned; a judgement
_SAME_SPACE = 0.5  # the median cosine of the same nodes' vectors; unrelated spaces give 0
_SIZES = {"edges": "edges", "nodes": "nodes", "labelled": "labelled nodes"}
_OF_QUESTIONS = {"nodes": "questions", "labelled": "answered questions"}
_OTHER_SIZES = {"max_degree": "largest degree", "feature_mean_norm": "mean length of the features"}
_GRAPH = "embed a graph"
_TIMED = "predict timed labels"


def refusal_of_other_job(run: Record, other: Record) -> Verdict | None:
    """Return a refusal if a run of the same name is of another kind of job, or asks another question."""
    own = _purpose(run)
    others = _purpose(other)
    # Earlier releases did not record their question, so a run that has one may follow any run of timed questions.
    if not (own and others) or own == others or (others == _TIMED and own != _GRAPH):
        return None
    return Verdict(
        "incomparable",
        f"the history's runs named {run.job!r} are of another job. Theirs is to {others}, and this run's is "
        f"to {own}. Give --history another folder, or run this job again with a name of its own: --set name=NAME. "
        "If it is meant to replace that job, use --accept to start a new baseline",
    )


def _purpose(record: Record) -> str | None:
    """Return what a run's job does, in words. With 0 edges that is unknown, as earlier releases' questions had 0."""
    if question := record.scoring.get("question"):
        return f"answer the question ({question})"
    if record.profile["edges"] is None:
        return _TIMED
    return _GRAPH if record.profile["edges"] else None


def judge(
    run: Record, baseline: Sequence[Record], thresholds: Thresholds, first: Sequence[Record], nodes: NodeFindings
) -> Verdict:
    """Compare each figure of a run with its median over the `baseline`, which holds good runs, the latest first.

    That median follows a slow decline, so the winners are also compared with the `first` runs since the user accepted
    a baseline. The findings about single `nodes` are listed before the scores, since they name a cause.
    """
    if not baseline:
        return Verdict("fine", "this is the job's first run, and it becomes the baseline", segments=nodes.segments)
    restart = "Use --accept to start a new baseline"
    for name, value in run.scoring.items():
        if (before := baseline[0].scoring.get(name, value)) != value:
            return Verdict("incomparable", f"{name} is {value}, and the earlier runs used {before}. {restart}")
    shared = {score.identity for score in run.scores} & {score.identity for old in baseline for score in old.scores}
    if not shared and not run.outputs.keys() & baseline[0].outputs.keys():
        return Verdict("incomparable", f"no candidate and metric of this run is in the earlier runs. {restart}")
    findings = [*table_findings(run, baseline, thresholds.max_shrink), *_profile_findings(run, baseline, thresholds)]
    findings += nodes.findings
    findings += _score_findings(run, baseline, thresholds)
    findings += output_findings(run, baseline, thresholds)
    if not any(finding.is_regression for finding in findings):
        findings += _slides(run, first, thresholds)
    moves = list(_moves(run, baseline, nodes.compared))
    findings += [move for move in moves if move.is_regression]
    drift = [move.text for move in moves if not move.is_regression]
    regressions = [finding.text for finding in findings if finding.is_regression]
    changes = [finding.text for finding in findings if not finding.is_regression]
    against = "the earlier good run" if len(baseline) == 1 else f"the last {len(baseline)} good runs"
    dates = [old.date for old in baseline]
    figures = [finding.figure for finding in findings if finding.is_regression and finding.figure]
    if regressions:
        return Verdict(
            "regressed", f"worse than {against}", regressions, changes, dates, drift, nodes.segments, figures
        )
    summary = f"as good as {against}"
    if not run.cost.get("is_full", True):
        summary += " in its data and vectors. Its accuracy was not measured, since an update reads no labels"
    return Verdict("fine", summary, [], changes, dates, drift, nodes.segments)


def _profile_findings(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Iterator[CheckFinding]:
    """Yield the changes in the input's size and shape. Lost data is a regression, since it can even raise a score."""

    def then_and_now(name: str) -> tuple[float | None, float | None]:
        return usual_value(old.profile[name] for old in baseline), run.profile[name]

    for name, words in (_OF_QUESTIONS if run.tables else _SIZES | _OTHER_SIZES).items():
        before, now = then_and_now(name)
        if before and now is not None and not (name == "labelled" and run.needs_no_labels):
            change = now / before - 1
            lost = name in _SIZES and -change > thresholds.max_shrink
            if lost or abs(change) > (_NOTABLE if name in _SIZES else 5 * _NOTABLE):
                figures = f"{before:,.0f} to {now:,}" if isinstance(now, int) else f"{before:.3g} to {now:.3g}"
                text = f"{words} {'up' if change > 0 else 'down'} {abs(change):.0%} ({figures})"
                yield CheckFinding(lost, text, FallenFigure(name=name, value=now, baseline=before))
    if run.tables:
        return
    before, now = then_and_now("feature_zero_share")
    if before is not None and now is None:
        yield CheckFinding(True, "the node features are gone")
    elif before is not None and now is not None and now - before > min(_NOTABLE, thresholds.max_shrink):
        text = f"features are all zero on {now:.0%} of the nodes, up from {before:.0%}"
        figure = FallenFigure(name="feature_zero_share", value=now, baseline=before)
        yield CheckFinding(now - before > thresholds.max_shrink, text, figure)
    before, now = then_and_now("homophily")
    if before is not None and now is not None and abs(now - before) > _NOTABLE:
        direction, words = ("down", "less") if now < before else ("up", "more")
        yield CheckFinding(
            False, f"homophily {direction} from {before:.2f} to {now:.2f}: labels follow the edges {words}"
        )
    isolated = usual_value(map(_isolated_share, baseline)) or 0
    if _isolated_share(run) - isolated > _NOTABLE:
        yield CheckFinding(False, f"{_isolated_share(run):.0%} of the nodes are isolated, up from {isolated:.0%}")


def _isolated_share(run: Record) -> float:
    return (run.profile["isolated"] or 0) / (run.profile["nodes"] or 1)


def _score_findings(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Iterator[CheckFinding]:
    """Yield the scores that have fallen, the worst first, and any loss of coverage by outside vectors."""
    earlier = defaultdict(list)
    for score in (score for old in baseline for score in old.scores if score.value is not None):
        earlier[score.identity].append(score)
    falls = []
    coverage = {}
    for score in run.scores:
        info = score_info(score.metric)
        olds = earlier[score.identity]
        if not (info.watched and olds) or (score.value is None and run.needs_no_labels and not run.profile["labelled"]):
            continue
        before = usual_value(old.value for old in olds) or 0
        error = math.hypot(usual_value(old.stderr for old in olds) or 0, score.stderr or 0)
        what = f"{score.metric} of {score.result}"
        if score.value is None:
            falls.append((math.inf, CheckFinding(True, f"{what} is undefined, and was {before:.3f}")))
        elif (fall := info.sign * (before - score.value)) > max(thresholds.min_effect, thresholds.errors * error):
            verb = "fell" if info.higher_is_better else "rose"
            figure = FallenFigure(name=what, value=score.value, baseline=before)
            falls.append((fall, CheckFinding(True, f"{what} {verb} from {before:.3f} to {score.value:.3f}", figure)))
        covered = usual_value(old.coverage for old in olds)
        if covered and (loss := 1 - (score.coverage or 0) / covered) > min(_NOTABLE, thresholds.max_shrink):
            text = f"{score.candidate} covers {score.coverage:.0%} of the nodes, down from {covered:.0%}"
            coverage[score.candidate] = CheckFinding(loss > thresholds.max_shrink, text)
    yield from coverage.values()
    yield from (finding for _, finding in sorted(falls, key=lambda fall: -fall[0]))
    scored = {score.identity for score in run.scores}
    if run.needs_no_labels:  # a recipe makes one of the first run's results, and may have no labels to score it on
        return
    for name in dict.fromkeys(
        score.candidate
        for score in baseline[0].scores
        if score.identity not in scored and score.result not in run.dropped and score_info(score.metric).watched
    ):
        yield CheckFinding(False, f"{name} was not fully compared: it is gone, or its settings or metrics changed")


def _slides(run: Record, first: Sequence[Record], thresholds: Thresholds) -> list[CheckFinding]:
    """Return the winners' falls since the first runs, which a moving baseline would have followed."""
    if not first:
        return []
    winners = replace(run, scores=[score for score in run.scores if (score.result, score.metric) in run.leaders])
    found = [*_score_findings(winners, first, thresholds), *retest_findings(run, first, thresholds)]
    return [each._replace(text=f"{each.text}, slowly, since {first[0].date}") for each in found if each.is_regression]


def _moves(run: Record, baseline: Sequence[Record], compared: Collection[str]) -> Iterator[CheckFinding]:
    """Yield how far each saved embedding has moved.

    A move is a regression only for an embedding that was not already `compared` node by node.
    """
    if baseline[0].seed not in (None, run.seed):
        yield CheckFinding(
            True, f"the seed is {run.seed}, and was {baseline[0].seed}, so the vectors are in another space"
        )
    for key, sketch in run.sketches.items():
        old = next((old for old in baseline if key in old.sketches), None)
        if old is None:
            continue
        name = key.rpartition(" ")[0]
        cosine = likeness(old.sketches[key], sketch)
        if cosine is None:
            yield CheckFinding(False, f"{name} shares too few nodes with {old.date} to tell how far it moved")
            continue
        text = f"the vectors of {name} have a median cosine of {cosine:.2f} with the same nodes' on {old.date}"
        if sketch["afresh"]:
            yield CheckFinding(False, f"{text}. It is fitted afresh each night; run recipe.yaml to stay in one space")
        else:
            is_lost = cosine < _SAME_SPACE and name not in compared
            yield CheckFinding(is_lost, f"{text}, so models fitted on those no longer apply" if is_lost else text)

"""Is a run worse than its baseline, and what else moved?"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, Literal

from graphops.spec import require_range
from graphops_workflows.history import Record
from graphops_workflows.ranking import RANKED, result_label

_WATCHED = {*RANKED, "nmi", "model_accuracy"}  # higher is better
_NOTABLE = 0.05
_SHOWN = 8
_SIZES = {"edges": "edges", "nodes": "nodes", "labelled": "labelled nodes"}
_OTHER_SIZES = {"max_degree": "largest degree", "feature_mean_norm": "mean length of the features"}


@dataclass(frozen=True)
class Thresholds:
    min_effect: float = 0.02
    errors: float = 3.0
    max_shrink: float = 0.2

    def __post_init__(self) -> None:
        require_range("--min-effect", self.min_effect, 0)
        require_range("--errors", self.errors, 0)
        require_range("--max-shrink", self.max_shrink, 0, 1)


@dataclass(frozen=True)
class Verdict:
    status: Literal["fine", "unfinished", "bad_input", "incomparable", "regressed"]
    summary: str
    regressions: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # what else moved
    baseline: list[str] = field(default_factory=list)  # the dates of the runs compared with

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> str:
        more = [f"and {len(self.regressions) - _SHOWN} more"] * (len(self.regressions) > _SHOWN)
        lines = [f"  {line}" for line in [*self.regressions[:_SHOWN], *more]]
        return "\n".join([f"{self.status}: {self.summary}", *lines, *(f"  also: {line}" for line in self.changes)])


def judge(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Verdict:
    """`baseline` holds good runs, the latest first. Each figure is compared with its median over them."""
    if not baseline:
        return Verdict("fine", "this is the job's first run, and it becomes the baseline")
    restart = "Use --accept to start a new baseline"
    for name, value in run.scoring.items():
        if (before := baseline[0].scoring.get(name, value)) != value:
            return Verdict("incomparable", f"{name} is {value}, and the earlier runs used {before}. {restart}")
    if not {_identity(score) for score in run.scores} & {_identity(score) for old in baseline for score in old.scores}:
        return Verdict("incomparable", f"no candidate and metric of this run is in the earlier runs. {restart}")
    findings = [*_profile_findings(run, baseline, thresholds), *_score_findings(run, baseline, thresholds)]
    regressions, changes = ([text for bad, text in findings if bad == wanted] for wanted in (True, False))
    against = "the earlier good run" if len(baseline) == 1 else f"the last {len(baseline)} good runs"
    dates = [old.date for old in baseline]
    if regressions:
        return Verdict("regressed", f"worse than {against}", regressions, changes, dates)
    return Verdict("fine", f"as good as {against}", [], changes, dates)


def _identity(score: dict[str, Any]) -> tuple[Any, ...]:
    return score["candidate"], score["layers"], score["settings"], score["metric"]


def _usual(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _profile_findings(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Iterator[tuple[bool, str]]:
    """Lost data is a regression by itself: with fewer edges, reconstruction even improves."""
    now = run.profile
    usual = {name: _usual(old.profile[name] for old in baseline) for name in now}
    for name, words in (_SIZES | _OTHER_SIZES).items():
        if (before := usual[name]) and now[name] is not None:
            change = now[name] / before - 1
            lost = name in _SIZES and -change > thresholds.max_shrink
            if lost or abs(change) > (_NOTABLE if name in _SIZES else 5 * _NOTABLE):
                figures = (
                    f"{before:,.0f} to {now[name]:,}"
                    if name != "feature_mean_norm"
                    else f"{before:.3g} to {now[name]:.3g}"
                )
                yield lost, f"{words} {'up' if change > 0 else 'down'} {abs(change):.0%} ({figures})"
    if (before := usual["feature_zero_share"]) is not None:
        if now["feature_zero_share"] is None:
            yield True, "the node features are gone"
        elif (rise := now["feature_zero_share"] - before) > min(_NOTABLE, thresholds.max_shrink):
            yield (
                rise > thresholds.max_shrink,
                f"features are all zero on {now['feature_zero_share']:.0%} of the nodes, up from {before:.0%}",
            )
    if (
        (before := usual["homophily"]) is not None
        and now["homophily"] is not None
        and abs(now["homophily"] - before) > _NOTABLE
    ):
        direction, words = ("down", "less") if now["homophily"] < before else ("up", "more")
        yield (
            False,
            f"homophily {direction} from {before:.2f} to {now['homophily']:.2f}: labels follow the edges {words}",
        )
    isolated = _usual(old.profile["isolated"] / old.profile["nodes"] for old in baseline) or 0
    if (share := now["isolated"] / now["nodes"]) - isolated > _NOTABLE:
        yield False, f"{share:.0%} of the nodes are isolated, up from {isolated:.0%}"


def _score_findings(run: Record, baseline: Sequence[Record], thresholds: Thresholds) -> Iterator[tuple[bool, str]]:
    earlier = defaultdict(list)
    for score in (score for old in baseline for score in old.scores if score["value"] is not None):
        earlier[_identity(score)].append(score)
    falls, coverage = [], {}
    for score in (score for score in run.scores if score["metric"] in _WATCHED and _identity(score) in earlier):
        before, error, covered = (
            _usual(old[name] for old in earlier[_identity(score)]) or 0 for name in ("value", "stderr", "coverage")
        )
        what = f"{score['metric']} of {result_label((score['candidate'], score['layers']))}"
        if score["value"] is None:
            falls.append((math.inf, f"{what} is undefined, and was {before:.3f}"))
        elif (fall := before - score["value"]) > max(
            thresholds.min_effect, thresholds.errors * math.hypot(error, score["stderr"])
        ):
            falls.append((fall, f"{what} fell from {before:.3f} to {score['value']:.3f}"))
        if covered and (loss := 1 - score["coverage"] / covered) > min(_NOTABLE, thresholds.max_shrink):
            text = f"{score['candidate']} covers {score['coverage']:.0%} of the nodes, down from {covered:.0%}"
            coverage[score["candidate"]] = loss > thresholds.max_shrink, text
    yield from coverage.values()
    yield from ((True, text) for _, text in sorted(falls, reverse=True))
    scored = {_identity(score) for score in run.scores}
    for name in dict.fromkeys(score["candidate"] for score in baseline[0].scores if _identity(score) not in scored):
        yield False, f"{name} was not fully compared: it is gone, or its settings or metrics changed"

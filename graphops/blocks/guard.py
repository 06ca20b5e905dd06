"""The guard against the future: finding the inputs of past questions that were written after those were asked.

A table is mostly a snapshot of the day of its export. A column such as `total_spent` or `status` then holds each past
question's answer, and nothing about the open ones.
"""

import re
from collections.abc import Collection, Iterator
from itertools import compress
from typing import TypedDict

import numpy as np

from graphops.blocks import recent
from graphops.blocks.evidence import Evidence
from graphops.errors import InputError
from graphops.predict.scaler import Scaler
from graphops.scoring.leaks import LEAST_OPEN, Past, fails_on_open, predicts, ranks
from graphops.scoring.rewritten import (
    Flagged,
    following_the_end,
    is_overwritten,
    is_unsettled,
    marks_the_departed,
    sums_up_the_end,
)
from graphops.scoring.ridge import Ridge
from graphops.tables.dataset import Dataset
from graphops.tables.features import COUNT, LAST, Origin
from graphops.tables.inspection import QUESTION_COLUMNS
from graphops.tasks.base import Window
from graphops.tasks.sample import Sample

_STRATA = 3
_LATEST_ROWS = 300
_MIDWAY, _ONE_PERIOD = 0.4, 150  # where the earlier questions start, and how many they are at least
_USUAL_WAIT, _MOSTLY_ALIKE = 0.9, 0.6  # a quantile of the answered questions, and a share of the open ones
_OF_A_CHANGE = re.compile(r"(?i)updat|modif|chang|edit|last|latest|recent")

FAILS_ON_OPEN = (
    "it predicts the answered questions, and cannot predict the open ones, as if it was filled in afterwards"
)
FOLLOWS_THE_END = "it agrees with {} at the end of the data, and not as of the questions, so it holds their future"
MARKS_THE_DEPARTED = "it tells who had left by the end of the data, judging by {}, so it holds the questions' future"
UNSETTLED = "the newest rows lack values that older ones have, so it changes after a row's time"
MOVES = "it is yet to come for many answered questions and few open ones, so later dates overwrite earlier ones"

Finding = tuple[Origin, str]


class LeftOut(TypedDict):
    columns: list[str]
    reasons: dict[str, str]  # by the user's column
    doubted: list[str]  # kept, since only the rows after the last question speak against them


def find_leaks(
    sample: Sample,
    dataset: Dataset,
    of: str,
    vouched: frozenset[str],
    window: Window | None,
) -> LeftOut:
    evidence = Evidence(sample, [Origin(name, None) for name, table in dataset.tables.items() if table.clock])
    if not (evidence.sources and len(evidence.past)):
        return LeftOut(columns=[], reasons={}, doubted=[])
    deciding = [Origin(window.column[0], column) for column in window.deciding] if window else []
    reasons = dict(_unsettled(evidence, dataset, deciding))
    if window and window.settles is None:
        _refuse_open_answers([source for source in deciding if source in reasons])
    if window and window.column[1] and (amount := Origin(*window.column)) not in reasons:
        evidence.trust(amount)  # it is what is asked about, so a shift in its level is news and no leak
    reasons = dict(_failing_on_open(evidence, vouched)) | dict(_following_the_end(evidence, dataset, of)) | reasons
    reasons = dict(_moving_dates(evidence)) | reasons
    reasons = dict(_summing_up_the_end(evidence)) | dict(_marking_the_departed(evidence, reasons)) | reasons

    def is_left_out(source: Origin | None) -> bool:
        return source is not None and (source in reasons or source._replace(column=None) in reasons)

    found = [name for name, feature in sample.features.items() if is_left_out(feature.origin)]
    doubts = []
    if later := evidence.with_later_rows():
        doubts = [*_unsettled(later, dataset, ()), *_summing_up_the_end(later), *_marking_the_departed(later, reasons)]
    return LeftOut(
        columns=found,
        reasons={str(source): reason for source, reason in reasons.items()},
        doubted=sorted({str(source) for source, _ in doubts if not is_left_out(source)}),
    )


def _following_the_end(evidence: Evidence, dataset: Dataset, of: str) -> Iterator[Finding]:
    snapshots = [name for name, table in dataset.tables.items() if not table.clock or name == of]
    is_snapshot = np.zeros(len(evidence.names), bool)
    is_snapshot[[column for column, source in evidence.sources.items() if source.table in snapshots]] = True
    suspects = is_snapshot & ~np.array([feature.is_dated for feature in evidence.features])
    at_latest = evidence.x[evidence.latest(_LATEST_ROWS)]
    for column, figure in following_the_end(evidence.final_x, at_latest, suspects, ~is_snapshot):
        yield evidence.sources[column], FOLLOWS_THE_END.format(repr(evidence.groups[figure]))


def _summing_up_the_end(evidence: Evidence) -> Iterator[Finding]:
    """Totals and scores, such as a balance of points, wherever they are kept."""
    suspects = evidence.unchanging()
    snapshots = set(evidence.groups[suspects])
    figures = [
        column
        for column, group in enumerate(evidence.groups)
        if column not in evidence.sources or (evidence.is_total[column] and group not in snapshots)
    ]
    count = max(len(evidence.x) // 10, _ONE_PERIOD)
    earlier = evidence.x[evidence.in_order[int(_MIDWAY * max(len(evidence.x) - count, 0)) :][:count]]
    counts = [
        column
        for column in figures
        if (evidence.features[column].statistic, evidence.features[column].window) == (COUNT, "")
    ]
    # Where only the active are asked about, only they can be compared.
    waits = [column for column, each in enumerate(evidence.features) if each.is_time_since_last_event]
    at_end = evidence.now_x[~(evidence.now_x[:, waits] > np.fmax.reduce(earlier[:, waits])).any(axis=1)]
    events_now, events_then = (np.nansum(np.expm1(x[:, counts])) / max(len(x), 1) for x in (at_end, earlier))
    found = sums_up_the_end(at_end, earlier, suspects, figures, events_now / max(events_then, 1e-9))
    for column in compress(suspects, found):
        yield evidence.sources[column], FOLLOWS_THE_END.format("the entities' events")


def _unsettled(evidence: Evidence, dataset: Dataset, deciding: Collection[Origin]) -> Iterator[Finding]:
    """Columns of events, such as an invoice's status. One that neither decides nor predicts answers does no harm."""
    periods = evidence.answers[0].periods[evidence.in_order]
    for wait, feature in enumerate(evidence.features):
        if not feature.is_time_since_last_event:
            continue
        columns = [
            column
            for column in evidence.sources
            if evidence.features[column].path == feature.path
            and evidence.features[column].statistic == LAST
            and not evidence.features[column].is_date
            and evidence.sources[column].table in dataset.timed
        ]
        if not (columns and len(evidence.now_x)):
            continue
        at_end, earlier, sources = evidence.flags(columns)
        waits, has_event = evidence.x[:, wait], np.isfinite(evidence.x[:, wait])
        now, before = Flagged(at_end, evidence.now_x[:, wait]), Flagged(earlier, waits).take(evidence.in_order)
        for place in np.flatnonzero(is_unsettled(now, before, periods)):
            flag = earlier[has_event, place].astype(float)
            if sources[place] in deciding or any(predicts(flag, past.take(has_event)) for past in evidence.answers):
                yield sources[place], UNSETTLED


def _refuse_open_answers(unsettled: list[Origin]) -> None:
    """The rows do not show whether such a column has yet to settle, or has really changed."""
    if unsettled:
        raise InputError(
            f"the answer depends on {unsettled[0]}, and the newest rows lack values that older ones have. If it "
            "changes after a row's time, set question.settles to how long that can take, such as 30d. If it is "
            "final at once, set that to 0"
        )


def _moving_dates(evidence: Evidence) -> Iterator[Finding]:
    """A date such as `updated_at` is hidden from a question whose entity did more later, which tells just that.

    One that is filled in once, for everyone in the end, looks the same. So its name must agree.
    """
    for column, source in evidence.sources.items():
        is_named = evidence.features[column].is_date and _OF_A_CHANGE.search(source.column or "")
        if is_named and is_overwritten(evidence.open_x[:, column], evidence.x[evidence.in_order, column]):
            yield source, MOVES


def _marking_the_departed(evidence: Evidence, left_out: Collection[Origin]) -> Iterator[Finding]:
    """An entity has left if its events have stopped, or if a date such as that of a closing has passed."""
    if not (columns := evidence.unchanging()):
        return
    at_end, earlier, sources = evidence.flags(columns)
    is_recent = evidence.latest(len(earlier) // 3)
    for column, feature in enumerate(evidence.features):
        waits = evidence.now_x[:, column], evidence.x[is_recent, column]
        if feature.is_date and evidence.sources.get(column) not in left_out:
            waits = np.isfinite(waits[0]).astype(float), np.isfinite(waits[1]).astype(float)
        elif not feature.is_time_since_last_event:
            continue
        found = marks_the_departed(Flagged(at_end, waits[0]), Flagged(earlier[is_recent], waits[1]))
        for place in np.flatnonzero(found):
            yield sources[place], MARKS_THE_DEPARTED.format(repr(evidence.groups[column]))


def _failing_on_open(evidence: Evidence, vouched: frozenset[str]) -> Iterator[Finding]:
    is_alike = _open_and_alike(evidence)
    has_few_alike = is_alike.sum() < LEAST_OPEN
    for rows, open_rows, history in _comparisons(evidence, is_alike):
        compared = slice(None) if has_few_alike else open_rows  # then only a constant counts, among them all
        for column, source in evidence.sources.items():
            if source.table == QUESTION_COLUMNS and len(evidence.open) < LEAST_OPEN and source.column not in vouched:
                _refuse_if_telling(source, evidence.x[rows, column], history)
            # An honest total outgrows its past, and one that is not has a mean that shows it.
            if evidence.is_total[column]:
                continue
            open_values = evidence.open_x[compared, column]
            if fails_on_open(evidence.x[rows, column], history, open_values, only_if_constant=has_few_alike):
                yield source, FAILS_ON_OPEN


def _open_and_alike(evidence: Evidence) -> np.ndarray:
    """All open questions, unless many are about entities that have been idle for longer than the answered ones had.

    A mean has an answer only for those who came, and the honest columns of those who left long ago look quite unlike.
    """
    is_alike = everyone = np.ones(len(evidence.open), bool)
    every_wait = [column for column, each in enumerate(evidence.features) if each.is_time_since_last_event]
    for column in [column for column in every_wait if evidence.features[column].path == (recent.PACE,)] or every_wait:
        waits = evidence.x[evidence.answers[0].is_recent, column]
        if np.isfinite(waits).mean() > _USUAL_WAIT:
            is_usual = ~(evidence.open_x[:, column] > np.nanquantile(waits, _USUAL_WAIT))
            is_alike = min(is_alike, is_usual, key=np.sum)
    return is_alike if is_alike.sum() < _MOSTLY_ALIKE * len(is_alike) else everyone


def _refuse_if_telling(source: Origin, values: np.ndarray, past: Past) -> None:
    if predicts(values, past):
        raise InputError(
            f"graph.labels: the column {source.column!r} predicts the label, and no open question shows whether it is "
            f"known beforehand. If it is, set graph.labels.kinds.{source.column} to its kind, such as number, and "
            "otherwise to ignore"
        )


def _comparisons(evidence: Evidence, is_alike: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, Past]]:
    """All answered questions and the open ones like them, and then those of each that sound inputs make alike.

    A `status` is the same for a customer whenever it is asked about. It gives itself away among the recently active,
    of whom some were about to leave in every past period, and none are now.
    """
    past, open_ones = evidence.past, evidence.open.take(is_alike)
    sound = [name for column, name in enumerate(evidence.names) if column not in evidence.sources]
    scaler = Scaler.fit(past.rows, sound) if sound and len(open_ones) >= _STRATA * LEAST_OPEN else None
    for everything in evidence.answers:
        yield np.ones(len(past), bool), is_alike, everything
        if scaler and scaler.groups:
            x, periods = scaler(past.rows), everything.periods
            direction = Ridge(x, everything.outcomes[:, None]).coefficients()[:, 0]
            strata, open_strata = np.empty(len(past), int), np.full(len(is_alike), -1)
            open_strata[is_alike] = _STRATA * ranks(scaler(open_ones.rows) @ direction)
            for period in np.unique(periods):
                strata[periods == period] = _STRATA * ranks(x[periods == period] @ direction)
            for stratum in range(_STRATA):
                yield strata == stratum, open_strata == stratum, everything.take(strata == stratum)

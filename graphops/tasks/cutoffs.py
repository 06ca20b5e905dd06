"""Chooses the cutoffs of a window question: the one to predict from, and the past ones to learn from.

A window question asks about an entity's rows in the target table during a window of time after a cutoff. A past cutoff
gives labels only if the data of its whole window are complete and final.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.kinds import moment_of
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY, in_utc, to_local_time
from graphops.tables.coverage import NEGLIGIBLE_SHARE, coverage_from, end_of_data, find_gaps
from graphops.tables.dataset import Dataset
from graphops.tables.flatten import as_of_moment
from graphops.tables.joins import Rows, extended
from graphops.tables.observed import Coverage, Gap
from graphops.tables.rows import Tables
from graphops.tables.timeline import Timeline, profile_rows
from graphops.tasks.base import VALUE
from graphops.tasks.completeness import Completeness
from graphops.tasks.events import COUNTS, TargetRows
from graphops.tasks.question import Question
from graphops.tasks.when import WHEN, at_their_counting_times, is_filled_in_later
from graphops.tasks.windows import Duration

_HAS_VALUE = "@has value"

# The values of these constants are judgements.
_LEAST_DATES = 12  # The cap on the number of past cutoffs is kept between this and `_MOST_DATES`.
_MOST_DATES = 1000
_WANTED_QUESTIONS = 400_000  # The number of past examples to aim for, before `active` and sampling thin them out.
_FEW_DATES = 8  # With fewer dates than this, and fewer questions than the next, the windows overlap.
_FEW_QUESTIONS = 20_000
_FINEST = 4  # The number of cutoffs in one window's length when windows overlap.
_SPANNED_WAITS = 3  # The cutoffs span this many waits for a label, so that the later ones can be validated forward.


@dataclass(frozen=True)
class Schedule:
    """The times of a window question, and the stretch of its target's rows that is complete.

    Attributes:
        question: The question.
        zone: The time zone of the calendar.
        timeline: The profile of the target's rows, at the times at which they count.
        coverage: The gaps in the target's rows, up to `at`.
        at: The cutoff of the open questions.
        end: The moment up to which the target's rows are known.
    """

    question: Question
    zone: str | None
    timeline: Timeline
    coverage: Coverage
    at: float
    end: float

    def starts(self, cutoffs: np.ndarray) -> np.ndarray:
        """Return the start of each cutoff's window."""
        return self.question.gap.after(cutoffs, 1, self.zone)

    def ends(self, cutoffs: np.ndarray) -> np.ndarray:
        """Return the end of each cutoff's window, which is no longer part of it."""
        return self.question.length.after(self.starts(cutoffs), 1, self.zone)

    def known(self, cutoffs: np.ndarray) -> np.ndarray:
        """Return the time at which each cutoff's label is final."""
        return self.question.delay.after(self.ends(cutoffs), 1, self.zone)

    @property
    def final_until(self) -> float:
        """The moment up to which the target's rows are complete and final."""
        length = self.question.length
        end = self.end
        if length.unit not in ("", "h"):  # A day's last row comes before its end.
            end = float(in_utc(np.ceil(to_local_time(np.array([end]), self.zone) / DAY) * DAY, self.zone)[0])
        end = float(self.question.delay.after(np.array([min(self.at, end)]), -1, self.zone)[0])
        if self.coverage.lag > NEGLIGIBLE_SHARE * length.usual_length:
            end = min(end, self.at - self.coverage.lag + NEGLIGIBLE_SHARE * length.usual_length)
        return end

    def makes_label(self, cutoffs: np.ndarray) -> np.ndarray:
        """Return whether each cutoff's window lies within the complete, final rows."""
        starts = self.starts(cutoffs)
        ends = self.ends(cutoffs)
        has_begun = starts >= self.timeline.first - NEGLIGIBLE_SHARE * self.question.length.usual_length
        return has_begun & (ends <= self.final_until) & self.coverage.is_complete(starts, ends, NEGLIGIBLE_SHARE)

    def past_dates(self, entities: int) -> np.ndarray:
        """Return the past cutoffs in order. Each has some history before it, and its window ends in time.

        They step back from `at` by the window's length, or by a part of it where that gives few questions.
        """
        length = self.question.length
        usual_length = length.usual_length
        start = self.timeline.first + self.coverage.lag
        end = self.final_until

        def usable(dates: np.ndarray) -> np.ndarray:
            return np.unique(dates[(dates >= start + usual_length / 2) & (self.ends(dates) <= end)])

        most_dates = int(np.clip(_WANTED_QUESTIONS // max(entities, 1), _LEAST_DATES, _MOST_DATES))
        gap = self.question.gap.usual_length
        # `stride` is the number of windows between cutoffs. The latest windows are skipped if they are not yet final.
        stride = math.ceil(
            _SPANNED_WAITS * (gap + usual_length + self.question.delay.usual_length) / (most_dates * usual_length)
        )
        skipped_windows = max(math.floor((self.at - end + gap) / usual_length) - 1, 0)
        candidates = min(most_dates + 3, math.ceil(max(end - start, 0) / (stride * usual_length)) + 2)
        steps = skipped_windows + 1 + stride * np.arange(candidates)
        dates = usable(length.after(np.full(len(steps), self.at), -steps, self.zone))[-most_dates:]
        if not 2 <= len(dates) < _FEW_DATES or entities * len(dates) >= _FEW_QUESTIONS:
            return dates
        # There are too few examples, so overlapping windows are added, shifted by whole days, hours or plain units.
        unit = Duration(1, "d" if length.unit not in ("", "h") else length.unit)
        offsets = np.arange(_FINEST) * round(usual_length / unit.usual_length) // _FINEST
        return usable(unit.after(np.repeat(dates, _FINEST), -np.tile(offsets, len(dates)), self.zone))

    def too_little_history(self, dataset: Dataset, target: str) -> InputError:
        question = self.question
        words = Completeness(dataset, {}, self.at)
        faults = "".join(f", {words.describe_gap(target, gap)}" for gap in self.coverage.gaps[-2:])
        waits = {"after": question.gap, "settles": question.delay}
        advice = "Shorten question.within" + "".join(f" or question.{key}" for key, each in waits.items() if each.count)
        if self.coverage.lag:
            advice += f", or set question.at to {words.moment(self.at - self.coverage.lag)}, where the data ends"
        return InputError(
            f"there is too little history for a window of {question.length}: the rows of {target!r} run from "
            f"{words.moment(self.timeline.first)} to {words.moment(min(self.at, self.end))}{faults}, and it takes "
            f"two and a half complete windows to learn and to check. {advice}"
        )


def stated_cutoff(dataset: Dataset, question: Question) -> float:
    """Return the question's `at` or the job's `as_of`, or infinity if there is neither."""
    if question.at is None:
        return as_of_moment(dataset, is_dated=dataset.is_dated)
    return moment_of(question.at, is_dated=dataset.is_dated, zone=dataset.zone, setting="question.at")


def find_schedule(
    tables: Tables, question: Question, target: TargetRows, rows: Rows, timelines: Mapping[str, Timeline]
) -> Plan[Schedule]:
    """Profile the target's rows over time, and find where their complete data end.

    Args:
        tables: The data set.
        question: The question.
        target: The reader of the target's rows.
        rows: All those rows, at their own times.
        timelines: The profile of each table that has a time column.
    """
    dataset = tables.dataset
    window = question.length.usual_length
    values = {f"{target.table}.{target.amount[0]}": VALUE} if target.amount else {}
    if target.formula:
        values = {question.target: _HAS_VALUE}
        rows = rows.map(partial(_with_presence, target.formula_gives))
    filled = {WHEN: WHEN} if target.when else values
    created = yield from profile_rows(tables, target.table, rows, window, keys=(), filled=filled)
    if created is None:
        raise InputError(f"no row of {target.table!r} has both a time and one of {target.of!r}")
    others = [child for child, _ in dataset.children(target.of)] + [target.of] * (question.age is not None)
    end = end_of_data(created, (timelines[name] for name in others if name in timelines), window)
    counted: Timeline | None = created
    if target.when:
        events = rows.map(at_their_counting_times)
        counted = yield from profile_rows(tables, target.table, events, window, keys=(), filled=values)
    if counted is None:
        raise InputError(f"question.when: {question.when} is empty in every row, so there is nothing to learn from")
    if target.when and not target.when.is_fixed and is_filled_in_later(created):
        end = max(end, counted.just_after(counted.last))

    at = stated_cutoff(dataset, question)
    if question.at is None:
        at = min(at, end)
    gaps = find_gaps(counted, at, list(values), window) + _gaps_on_the_route(target, timelines, at, window)
    if target.when:
        gaps += find_gaps(created, at, (), window)
    return Schedule(question, dataset.zone, counted, coverage_from(gaps, at, window), at, end)


def _with_presence(column: str, rows: pa.Table) -> pa.Table:
    """Add a column that is null where an expression's value is missing. It has none for rows that do not count."""
    is_missing = pc.and_(rows[COUNTS], rows[column].is_null(nan_is_null=True))
    return extended(rows, {_HAS_VALUE: pc.if_else(is_missing, None, True)})


def _gaps_on_the_route(target: TargetRows, timelines: Mapping[str, Timeline], at: float, window: float) -> list[Gap]:
    """Return the gaps of the table from which the events take their time, which is the first with a time column.

    Any further table on the route, such as that of accounts, has events long after its rows were created.
    """
    for table, link in (step for step in target.routes[0] if step[0] in timelines):
        found = find_gaps(timelines[table], at, [link], window)
        return [gap._replace(column=gap.column and f"{table}.{link}") for gap in found]
    return []

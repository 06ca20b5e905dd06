"""Makes the examples of a window question, and computes the labels of those whose windows have ended.

An example, called a question, is one entity at one cutoff. Past questions have labels, and open ones get predictions.
An open question is a "fallback" if it is unlike the past ones, as when its entity has not appeared yet.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.graph import TRAIN
from graphops.io.labels import Target
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.history import ShardEvents
from graphops.tables.joins import ORDER, Joins, Piece, Rows, extended, whole
from graphops.tables.observed import Coverage
from graphops.tables.scan import ID, TIME, spelling_of, times_of
from graphops.tasks.base import (
    CUTOFF,
    ENTITY,
    IS_FALLBACK,
    IS_OUTPUT,
    LABEL,
    LABEL_TIME,
    RAW_LABEL,
    SPLIT,
    USER_CUTOFF,
    VALUE,
    just_before,
    label_column,
)
from graphops.tasks.cutoffs import Schedule
from graphops.tasks.entities import APPEARS, BEGINS, IS_UNDATED
from graphops.tasks.events import WORD, TargetRows, those_that_count
from graphops.tasks.question import OF_A_TABLE, Question
from graphops.tasks.when import at_their_counting_times
from graphops.tasks.window_statistics import statistic_between, with_repeat_times
from graphops.tasks.windows import Duration, as_stated

WINDOW_START = "@window start"  # The start of a list question's window. Its items are read later.
_YES_OR_NO = Target("classes", 2, (0, 1), declared=pa.bool_())
_A_NUMBER = Target("real", 1)
_QUESTIONS_AT_ONCE = 1 << 20  # The questions in one batch, which take about 100 MiB.
_MOST_CLASSES = 32  # The most classes for `next`. A list does better with more, and trees slow down with each.


def statistic_of(question: Question) -> str:
    """Return the name of the statistic that turns a window's events into a label."""
    return "count" if question.kind in (*OF_A_TABLE, "list") else question.kind


def labelled_events(
    joins: Joins, schedule: Schedule, target: TargetRows, rows: Rows, saved: Target | None
) -> Plan[tuple[Rows, Target | None]]:
    """Return the rows that count, with the `VALUE` that labels are made of, and the kind of label. A list has none.

    Args:
        joins: Runs the steps.
        schedule: The question and its times.
        target: The reader of the target's rows.
        rows: All those rows.
        saved: The kind of label of the saved model, if one is applied.
    """
    question = schedule.question
    events = rows.map(those_that_count)
    if target.when:
        events = events.map(at_their_counting_times)
    if question.kind == "list":
        return events, None
    if question.kind == "distinct":
        events = yield from with_repeat_times(joins, events)
    if target.formula_gives == WORD:
        classes = yield from _classes(joins, question, events, schedule.at, saved)
        return events.map(partial(_with_class_codes, classes.classes)), classes
    is_yes_or_no = question.kind in ("any", "none") or question.above is not None
    if question.kind == "next":
        events = events.where(~pc.is_nan(pc.field(VALUE)))
        is_yes_or_no |= bool(target.formula and pa.types.is_boolean(target.formula.type))
    return events, _YES_OR_NO if is_yes_or_no else _A_NUMBER


def _classes(joins: Joins, question: Question, events: Rows, at: float, saved: Target | None) -> Plan[Target]:
    """Return the classes of `next` before the cutoff `at`. Those that a saved model lacks come after its own."""
    words = {word for part in (yield from joins.each(events, partial(_words_before, at=at))) for word in part}
    if len(words) > _MOST_CLASSES and not saved:
        raise InputError(
            f"question.next: {question.target} has more than {_MOST_CLASSES} different values. "
            f"Ask for `list: {question.target}` with `k: 1`"
        )
    known = saved or Target("classes", len(words), numeric=False)
    return replace(known, classes=(*known.classes, *sorted(words.difference(known.classes))))


def _words_before(writer: BundleWriter, piece: Piece, at: float) -> list[str]:
    words = {
        word for rows in piece() for word in rows[WORD].filter(times_of(rows) < at).drop_null().unique().to_pylist()
    }
    return sorted(words)[: 4 * _MOST_CLASSES]


def _with_class_codes(classes: tuple[str, ...], events: pa.Table) -> pa.Table:
    codes = pc.index_in(events[WORD], pa.array(classes, pa.large_string())).cast(pa.float64())
    return extended(events.drop_columns(WORD), {VALUE: codes}).filter(codes.is_valid())


@dataclass(frozen=True)
class WindowQuestions:
    """Makes the questions of one shard.

    Attributes:
        schedule: The question and its times.
        dates: The cutoffs of the past questions. A question with `age` has one for each entity instead.
        target: The kind of label, or None for a list.
        time_type: The type of the times in the outputs.
        idle_gaps: The gaps in the target's rows, which make nobody inactive.
        learnt_until: A saved model needs no past question whose label it already knew.
        first_day: The length of a day if entities without a time first appear at the end of one, and otherwise 0.
    """

    schedule: Schedule
    dates: np.ndarray
    target: Target | None
    time_type: pa.DataType
    idle_gaps: Coverage
    learnt_until: float
    first_day: float

    def __call__(self, entities: Piece, events: Piece, activity: Piece | None) -> Iterator[pa.Table]:
        """Yield the questions. `events` are the rows that count, and `activity` is all rows, if those differ."""
        rows = whole(entities)
        counted = ShardEvents(events, ENTITY)
        ask = partial(self._make_questions, rows, counted, ShardEvents(activity, ENTITY) if activity else counted)
        yield from (
            ask(*each) for each in (self._by_age(rows) if self.schedule.question.row_age else self._by_date(rows))
        )

    def _by_date(self, entities: pa.Table) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Yield the places of some entities, a cutoff for each, and for open questions whether each is a fallback."""
        appears = entities[APPEARS].to_numpy()
        step = max(_QUESTIONS_AT_ONCE // max(len(entities), 1), 1)
        for first in range(0, len(self.dates), step):
            dates = self.dates[first : first + step]
            entity_positions, date_positions = np.nonzero(appears[:, None] < dates)
            yield entity_positions, dates[date_positions], None
        at = self.schedule.at
        entity_positions = np.flatnonzero((appears < at) | entities[IS_UNDATED].to_numpy())
        yield entity_positions, np.full(len(entity_positions), at), appears[entity_positions] >= at

    def _by_age(self, entities: pa.Table) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Like `_by_date`, with one cutoff for each entity. It is open until its window has ended."""
        schedule = self.schedule
        age = schedule.question.row_age
        assert age
        has_own_time = BEGINS in entities.column_names
        begins = entities[BEGINS].to_numpy() if has_own_time else entities[APPEARS].to_numpy() - self.first_day
        entity_positions = np.flatnonzero(begins < schedule.at)
        cutoffs = age.after(begins[entity_positions], schedule.zone)
        is_past = schedule.makes_label(cutoffs) & (schedule.known(cutoffs) > self.learnt_until)
        yield entity_positions[is_past], cutoffs[is_past], None
        is_open = schedule.ends(cutoffs) > schedule.final_until
        yield entity_positions[is_open], np.minimum(cutoffs[is_open], schedule.at), cutoffs[is_open] > schedule.at

    def _make_questions(
        self,
        entities: pa.Table,
        events: ShardEvents,
        activity: ShardEvents,
        entity_positions: np.ndarray,
        cutoffs: np.ndarray,
        is_fallback: np.ndarray | None,
    ) -> pa.Table:
        """Return a question for each entity position and cutoff. They are past questions if `is_fallback` is None.

        Past questions without an answer are dropped, and so are questions about entities that fail `active`.
        """
        schedule = self.schedule
        question = schedule.question
        is_open = is_fallback is not None
        codes = pa.array(cutoffs).dictionary_encode()  # The calendar is slow, and most questions share their dates.
        dates = codes.dictionary.to_numpy()
        date_positions = codes.indices.to_numpy()
        keys = entities[ID].to_numpy()[entity_positions]
        answers = np.full(len(entity_positions), np.nan)
        if not is_open:
            starts = just_before(schedule.starts(dates))[date_positions]
            ends = just_before(schedule.ends(dates))[date_positions]
            answers = statistic_between(events, keys, starts, ends, statistic_of(question))
        is_kept = is_open | ~np.isnan(answers)
        if question.active:
            since = Duration.parse(question.active, "active").after(dates, -1, schedule.zone)
            since = since - self.idle_gaps.missing_between(since, dates)
            is_kept &= (
                statistic_between(activity, keys, just_before(since)[date_positions], just_before(cutoffs), "count") > 0
            )
        answer, labels = self._labels(answers)
        rows = entities.select([ID, spelling_of(ID)]).take(entity_positions)
        columns = {
            ORDER: rows[ID],
            TIME: just_before(cutoffs),
            CUTOFF: cutoffs,
            LABEL_TIME: schedule.known(dates)[date_positions],
            USER_CUTOFF: as_stated(dates, self.time_type, schedule.zone).take(date_positions),
            LABEL: label_column(labels),
            RAW_LABEL: answer,
            SPLIT: np.full(len(entity_positions), TRAIN, np.int8),
            IS_OUTPUT: np.full(len(entity_positions), is_open),
            IS_FALLBACK: np.zeros(len(entity_positions), bool) if is_fallback is None else is_fallback,
        }
        if question.list:
            columns[WINDOW_START] = schedule.starts(dates)[date_positions]
        return extended(rows, columns).filter(is_kept)

    def _labels(self, answers: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """Return the answers twice: as the backtest shows them, and as predictors take them."""
        question = self.schedule.question
        is_open = np.isnan(answers)
        if self.target is None or self.target.kind == "real":
            shown = pa.array(answers, mask=is_open)
            is_whole = statistic_of(question) in ("count", "distinct")
            return shown.cast(pa.int64()) if is_whole else shown, answers[:, None].astype(np.float32)
        if self.target.numeric:  # The label is yes or no, and `none` inverts it.
            answers = (answers > (question.above or 0)) != (question.kind == "none")
        codes = np.where(is_open, -1, answers).astype(np.int32)
        return self.target.class_values().take(pa.array(codes, mask=is_open)), codes

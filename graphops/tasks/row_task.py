"""Row questions, which ask for the outcome of each row of a timed table: will this invoice be paid late?

A row is open until its outcome is known, and settled from then on. Each open row gets an open question, which is an
example to predict. Settled rows give past questions, which are training examples. `of` is the name of the table.

This file orders the steps. `outcome.py` reads the labels, `row_columns.py` hides the columns that would leak,
`row_ages.py` chooses the cutoffs, and `row_examples.py` makes the questions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError, did_you_mean
from graphops.graph import is_labelled
from graphops.io.columns import require_columns
from graphops.io.databases.catalog import quoted
from graphops.io.features import FeatureColumn
from graphops.io.inputs import first_batches
from graphops.io.kinds import decide, moment_of
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import Clock, find_clock, on_one_clock
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.features import Origin
from graphops.tables.flatten import as_of_moment
from graphops.tables.inspection import KIND_ROWS
from graphops.tables.joins import Piece, Rows, extended
from graphops.tables.labels import settled_id_type
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, key_of, numbers_of
from graphops.tables.timeline import Timeline, profile_rows
from graphops.tasks.base import (
    IS_FALLBACK,
    IS_OUTPUT,
    LABEL,
    LABEL_TIME,
    QUESTION_BYTES,
    RAW_LABEL,
    Questions,
    SavedTaskState,
    Task,
    just_before,
    label_column,
)
from graphops.tasks.completeness import Completeness
from graphops.tasks.outcome import Labelling, OutcomeReader, column_named
from graphops.tasks.question import Question
from graphops.tasks.row_ages import BEGAN, Ages, Cutoff, RowFacts, TimingInputs, choose_ages, find_cutoff
from graphops.tasks.row_cohorts import class_link
from graphops.tasks.row_columns import ColumnRoles, FindLateColumns, choose_roles, visible_table, warn_of_unchecked
from graphops.tasks.row_examples import INGREDIENT, RowExamples
from graphops.tasks.row_groups import GROUP, MISSING, Groups, choose_groups, one_row_of_each_parent, value_codes
from graphops.tasks.row_sample import IS_OPEN, gather_sample, newest_first, sample_shares
from graphops.tasks.row_still_open import AGE, only_still_open
from graphops.tasks.selection import EntityFilter, among_chosen_rows
from graphops.tasks.windows import time_type

_USUAL_EXAMPLES = 2  # The usual number of past questions for each row.
_OUTCOME_BYTES = 50  # The scratch space for each row and group, as measured on a log with senders and receivers.
_GROUP_BYTES = 200  # The scratch space for each question and group.
_MOST_FALLBACKS = 0.2  # A warning is given if more than this share of the open rows have ages that were not learnt.


class _Timing(NamedTuple):
    """The cutoff, the ages at which past rows are asked about, and the range of ages that the model covers."""

    cutoff: Cutoff
    ages: Ages
    usual_ages: tuple[float, float]


@dataclass(frozen=True)
class RowTask(Task):
    """One question for each open row, and some for each settled row, at ages at which it was still open."""

    question: Question
    table: str
    outcome: OutcomeReader
    known: str | None  # The column that says when each outcome became known, if the job names one.
    most_labels: int
    find_late_columns: FindLateColumns

    @staticmethod
    def on(dataset: Dataset, question: Question, of: str, most_labels: int, find_late: FindLateColumns) -> "RowTask":
        """Check a question against the files' metadata and first rows, and return its task."""
        table = dataset.tables[of]
        if not table.rows:
            raise InputError(f"question.for_each: the table {of!r} has no rows")
        if of not in dataset.timed:
            raise InputError(
                f"question.outcome: the rows of {of!r} have no time. Set graph.tables.{of}.time, "
                "or fill in a column without regard to time with question.column"
            )
        for name, length in (("age", question.row_age and question.row_age.length), ("settles", question.delay)):
            if length and length.count:
                length.require_fit(f"question.{name}", is_dated=dataset.is_dated)
        if question.at is not None:
            moment_of(question.at, is_dated=dataset.is_dated, setting="question.at")
        if question.only:
            EntityFilter.on(dataset, of, question.only)
        outcome = OutcomeReader.on(dataset, of, _outcome_text(question, of, table))
        for column in (each for each in outcome.columns if outcome.is_column and each in table.id):
            raise InputError(f"question.outcome: {column!r} is the key of {of!r}, which every row has from the start")
        known = question.known and _known_clock(dataset, of, question.known).column
        return RowTask(question, of, outcome, known, most_labels, find_late)

    @property
    def of(self) -> str:
        return self.table

    @property
    def kind(self) -> str:
        return "outcomes of rows"

    def outputs(self) -> list[str]:
        return ["predictions", "backtest"]

    def expected_questions(self, dataset: Dataset) -> int:
        rows = dataset.tables[self.of].rows
        if self.question.age is not None:
            return rows
        return min(_USUAL_EXAMPLES * rows, self.most_labels + rows // 10)

    def expected_bytes(self, dataset: Dataset) -> int:
        table = dataset.tables[self.of]
        groups = choose_groups(table)
        shuffles = len(groups["links"]) + len(groups["categories"]) + len(groups["ends"])
        earlier_outcomes = shuffles * (_OUTCOME_BYTES * table.rows + _GROUP_BYTES * self.expected_questions(dataset))
        return QUESTION_BYTES * (1 + _USUAL_EXAMPLES) * table.rows + earlier_outcomes

    def describe(self, at: str | None = None) -> str:
        """Return the question as a sentence. `at` is its cutoff in words, once that has been found."""
        question = self.question
        subject = f"What will {question.outcome} be"
        if question.above is not None:
            subject = f"Will {question.outcome} be above {question.above:,.15g}"
        only = f" Only rows where {question.only} get a prediction." if question.only else ""
        if age := question.row_age:
            return f"{subject} for each row of {self.of}, as seen {age} its own time?{only}"
        cutoff = at or question.at or "the day of the export"
        return f"{subject} for each row of {self.of} that is open on {cutoff}?{only}"

    def notes(self) -> list[str]:
        return [f"question: {self.describe()}"]

    def questions(
        self, tables: Tables, timelines: Mapping[str, Timeline], fitted: SavedTaskState | None
    ) -> Plan[Questions]:
        """Decide what a row may see and when it is asked about, and make the past and the open questions."""
        dataset = tables.dataset
        joins = tables.joins
        saved = fitted.state if fitted else None
        labelling = yield from self.outcome.labelling(joins, dataset.tables[self.of], fitted and fitted.target)
        states = yield from tables.keyed(
            self.of, only=[], more=(self.outcome.columns, partial(_read_is_open, labelling))
        )
        shares = yield from sample_shares(joins, states)
        warnings = list(labelling.warnings)
        if saved:
            columns = saved["columns"]
        else:
            late = yield from self.find_late_columns(tables, self.of, labelling, shares)
            has_settles = self.question.settles is not None
            columns = choose_roles(dataset, self.of, self.outcome, late, self.known, has_settles=has_settles)
            warnings += warn_of_unchecked(dataset, self.of, late, columns)

        rows = yield from self._read(tables, labelling, columns)
        stated = yield from self._collect_timing_inputs(tables, timelines, rows, has_known=bool(columns["known"]))
        if saved:
            stated = replace(stated, is_timeless=saved["is_timeless"])
        sample = yield from gather_sample(joins, rows, shares)
        parents = [] if saved else columns["groups"]["links"]
        study = partial(_study_sample, sample=sample, stated=stated, parents=parents)
        (studied,) = yield from joins.run([study])
        timing = _timing(studied.info, saved)
        cutoff = timing.cutoff
        examples = RowExamples(
            cutoff=cutoff,
            ages=timing.ages,
            age=self.question.row_age,
            usual_ages=timing.usual_ages,
            learnt_until=fitted.learnt_until if fitted else -np.inf,
            target=labelling.target,
            time_type=time_type(dataset, self.of),
            zone=dataset.zone,
            probed=studied.info["probed"],
            has_known=stated.has_known,
        )
        questions = rows.map(examples.questions)
        if timing.ages.settles_early:
            classes = labelling.target.columns if labelling.target.kind == "classes" else None
            young = rows.map(examples.young)
            questions = yield from only_still_open(tables, self.of, questions, young, timing.ages.values, classes)
        narrowed = frozenset[Origin]()
        if only := self.question.only:
            questions, changes, narrowed = yield from among_chosen_rows(
                tables, self.of, only, rows, questions, columns["hidden"]
            )
            warnings += changes
        questions = yield from joins.store(questions.map(methodcaller("drop_columns", AGE)))
        past, open_rows, fallbacks = np.sum((yield from joins.each(questions, _count)), axis=0).tolist()
        words = Completeness(dataset, {}, cutoff.at)
        self._require_questions(past, open_rows, cutoff, words, is_saved=bool(saved))
        warnings += self._warnings(timing, fallbacks / max(open_rows, 1), is_saved=bool(saved))
        return Questions(
            rows=questions,
            target=labelling.target,
            until=float(just_before(np.array(cutoff.at))),
            start=studied.info["start"],
            end=cutoff.end,
            id_type=(yield from settled_id_type(joins, rows, ID, dataset.tables[self.of].id_types)),
            is_dated=dataset.is_dated,
            sentence=" ".join([self.describe(words.moment(cutoff.at)), _describe_settling(cutoff, columns, words)]),
            warnings=warnings,
            has_label_times=not cutoff.is_timeless,
            dataset=dataset.with_table(self.of, visible_table(dataset.tables[self.of], columns)),
            left_out={f"{self.of}.{column}": why for column, why in columns["hidden"].items() if why},
            state={
                "columns": columns,
                "horizon": cutoff.assumed_delay,
                "is_timeless": cutoff.is_timeless,
                "class_link": studied.info["class_link"],
                "ages": asdict(timing.ages),
                "usual_ages": list(timing.usual_ages),
            },
            outcomes=None if cutoff.is_timeless else rows.map(examples.outcomes),
            is_backtest=self.question.age is not None,
            narrowed=narrowed,
        )

    def _read(self, tables: Tables, labelling: Labelling, columns: ColumnRoles) -> Plan[Rows]:
        """Return each row with its times, its label and the keys of its groups, in the shards of the ids."""
        dataset = tables.dataset
        table = dataset.tables[self.of]
        known = _known_clock(dataset, self.of, columns["known"]) if columns["known"] else None
        groups = columns["groups"]
        names = [*self.outcome.columns, *groups["categories"], *([known.column] if known else [])]
        require_columns(table.files, names)
        numbers = []
        for name in columns["ingredients"]:
            batches = first_batches(table.key, table.files, [name], (), KIND_ROWS)
            numbers.append(FeatureColumn(name, "number", 1, form=decide(name, batches, dataset.source.text).form))
        read = _Reader(table, labelling, known, groups["categories"], numbers)
        keys = [ID, *map(key_of, groups["links"])]
        rows = yield from tables.timed(self.of, only=keys, spelled=[ID], more=(names, read))
        rows = replace(rows.map(partial(_normalise_rows, groups)), size=rows.size + QUESTION_BYTES * table.rows)
        return (yield from tables.joins.route(rows, ID))

    def _collect_timing_inputs(
        self, tables: Tables, timelines: Mapping[str, Timeline], rows: Rows, *, has_known: bool
    ) -> Plan[TimingInputs]:
        """Collect the job's settings for the timing, and the times of the last row and of the last outcome."""
        dataset = tables.dataset
        profile = partial(profile_rows, tables, self.of, window=None, keys=(), filled={})
        own = timelines.get(self.of) or (yield from profile(rows))
        if own is None:
            raise InputError(f"no row of {self.of!r} has a time")
        settled = yield from profile(rows.map(_at_settling_times))
        events = [timelines[child] for child, _ in dataset.children(self.of) if child in timelines and child != self.of]
        last_row = own.just_after(own.last)
        facts = [each.just_after(each.last) for each in (settled, *events) if each]
        at = as_of_moment(dataset, is_dated=dataset.is_dated)
        if self.question.at is not None:
            at = moment_of(self.question.at, is_dated=dataset.is_dated, zone=dataset.zone, setting="question.at")
        age = self.question.row_age
        return TimingInputs(
            last_fact=max(facts, default=last_row),
            last_row=last_row,
            at=at if np.isfinite(at) else None,
            settles=None if self.question.settles is None else self.question.delay.usual_length,
            age=age.usual_length if age else None,
            has_known=has_known,
            is_dated=dataset.is_dated,
        )

    def _require_questions(
        self, past: int, open_rows: int, cutoff: Cutoff, words: Completeness, *, is_saved: bool
    ) -> None:
        """Refuse a job that has no row to predict, or none to learn from."""
        if not open_rows and (self.question.age is None or (is_saved and not past)):
            advice = "" if is_saved else ". To backtest each row as of its own time, set question.age to 0"
            raise InputError(
                f"there is nothing to predict: every row of {self.of!r} has its outcome on {words.moment(cutoff.at)}. "
                f"The outcome must be null in the rows to answer{advice}"
            )
        if not (past or is_saved):
            raise InputError(
                f"no past row of {self.of!r} can be learnt from. It must be {words.length(cutoff.horizon)} old on "
                f"{words.moment(cutoff.at)} to have settled, and have been open at the age that is asked about. "
                "Give more history, or check question.known, question.settles and question.age"
                + (". It must also meet question.only" if self.question.only else "")
            )

    def _warnings(self, timing: _Timing, fallback_share: float, *, is_saved: bool) -> list[str]:
        """Warn if the past open rows were only estimated, or if many open rows have ages that were not learnt."""
        warnings = []
        if timing.ages.settles_early and not is_saved:
            warnings.append(
                f"some rows of {self.of} settle early, and no column says when. Which past rows were still open at "
                "each age is estimated from today's young rows. Set question.known if you can"
            )
        if fallback_share > _MOST_FALLBACKS:
            warnings.append(
                f"{fallback_share:.0%} of the open rows of {self.of} are asked about at ages that the model has not "
                "learnt from, and are marked `fallback`" + ". Set predict.refit to learn at today's ages" * is_saved
            )
        return warnings


@dataclass(frozen=True)
class _Reader:
    """Reads what a row question needs of each row, beside its keys and its time."""

    table: LinkedTable
    labelling: Labelling
    known: Clock | None
    categories: Sequence[str]
    numbers: Sequence[FeatureColumn]

    def __call__(self, batch: Batch, order: np.ndarray) -> pa.Table:
        """Return each row's label, times, group keys and the numbers that its outcome is computed from."""
        values = self.labelling.outcome.values(batch)
        labels = self.labelling.labels(batch, values)
        is_settled = is_labelled(labels)
        columns = {
            LABEL: label_column(labels),
            RAW_LABEL: values,
            IS_OPEN: ~is_settled,
            BEGAN: self.table.clock.moments(batch) if self.table.clock else np.full(len(order), np.nan),
            LABEL_TIME: np.where(is_settled, self.known.endings(batch) if self.known else np.nan, np.nan),
        }
        for name in self.categories:
            codes = value_codes(batch, name)
            columns[GROUP + name] = pa.array(codes, mask=codes == MISSING)
        for feature in self.numbers:
            columns[INGREDIENT + feature.name] = numbers_of(batch, feature, self.table.key)
        return pa.table(columns)


def _outcome_text(question: Question, of: str, table: LinkedTable) -> str:
    """Return the question's outcome, as a comparison if it has `above`."""
    text = question.outcome or ""
    if question.above is None:
        return text
    column = column_named(text, of, table)
    return f"({quoted(column.strip()) if column else text}\n) > {question.above!r}"


def _read_is_open(labelling: Labelling, batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table({IS_OPEN: labelling.is_open(batch)})


def _normalise_rows(groups: Groups, rows: pa.Table) -> pa.Table:
    """Drop rows without an id, rename links as group keys, and put each row without a time at minus infinity."""
    rows = rows.filter(rows[ID].is_valid())
    exists = rows[TIME].to_numpy()
    exists = np.where(np.isfinite(exists), exists, -np.inf)
    columns = {TIME: exists, BEGAN: np.fmin(rows[BEGAN].to_numpy(), exists)}
    links = {key_of(link): GROUP + link for link in groups["links"]}
    return extended(rows, columns).rename_columns(links)


def _at_settling_times(rows: pa.Table) -> pa.Table:
    """Return the settled rows, each at the time of its outcome if a column gives that."""
    rows = rows.filter(pc.invert(rows[IS_OPEN]))
    facts = RowFacts.of(rows)
    return extended(rows, {TIME: np.where(np.isnan(facts.known), facts.exists, facts.known)})


def _study_sample(writer: BundleWriter, sample: Piece, stated: TimingInputs, parents: Sequence[str]) -> dict[str, Any]:
    """Find the cutoff and the ages from a sample of the rows, and return them as JSON.

    `parents` are the table's foreign keys. If there are any, the leakage checks examine one row of each parent.
    """
    rows = newest_first(sample)
    cutoff = find_cutoff(rows, stated)
    ages = choose_ages(rows, cutoff, stated)
    facts = RowFacts.of(rows)
    keys = {link: rows[GROUP + link].fill_null(0).to_numpy() for link in parents}
    return {
        "class_link": class_link(keys, cutoff.is_open(facts), cutoff.makes_label(facts)) if ages.dates else None,
        "cutoff": asdict(cutoff),
        "ages": asdict(ages),
        "youngest": (cutoff.at - facts.began[cutoff.is_open(facts)]).min(initial=ages.values[0]),
        "start": float(facts.exists[-1]),
        "probed": one_row_of_each_parent(rows, parents) if parents else None,
    }


def _timing(studied: Mapping[str, Any], saved: Mapping[str, Any] | None) -> _Timing:
    """Return the timing that `_study_sample` found. A saved model waits for outcomes at least as long as before."""
    cutoff = Cutoff(**studied["cutoff"])
    ages = Ages(**studied["ages"])
    # New rows may be a little younger than any that were open when the model was fitted.
    slack = np.ptp(ages.values) / 4
    is_cut_short = ages.settles_early and ages.dates  # Nothing shows which rows of a cohort stay open any longer.
    usual_ages = (studied["youngest"] - slack, ages.values[-1] + slack if is_cut_short else cutoff.horizon)
    if saved:
        ages = replace(ages, reach=0.0)
        cutoff = replace(cutoff, horizon=max(cutoff.horizon, saved["horizon"]), learnt_horizon=saved["horizon"])
        usual_ages = tuple(saved["usual_ages"])
    return _Timing(cutoff, ages, usual_ages)


def _count(writer: BundleWriter, piece: Piece) -> list[int]:
    """Count the past questions, the open ones, and the fallbacks among those."""
    counts = np.zeros(3, int)
    for rows in piece():
        open_rows = rows[IS_OUTPUT].to_numpy().sum()
        counts += [len(rows) - open_rows, open_rows, rows[IS_FALLBACK].to_numpy().sum()]
    return counts.tolist()


def _describe_settling(cutoff: Cutoff, columns: ColumnRoles, words: Completeness) -> str:
    """Return a sentence that says when outcomes are taken to be known."""
    if cutoff.is_timeless:
        return "Old rows lack it as often as new ones, so all rows are compared as they are then."
    delay = cutoff.assumed_delay
    wait = f"{words.length(delay)} after its row's time" if delay else "at its row's time"
    if columns["known"]:
        return f"An outcome is known at {columns['known']}, and nearly always by {wait.removeprefix('at ')}."
    return f"An outcome is taken to be known {wait}."


def _known_clock(dataset: Dataset, of: str, name: str) -> Clock:
    """Return the clock of the column that says when outcomes became known, in the time zone of the other clocks."""
    table = dataset.tables[of]
    column = column_named(name, of, table)
    if column is None:
        raise InputError(f"question.known: {of!r} has no column {name!r}. {did_you_mean(name, table.files[0].types)}")
    clock = find_clock(table.key, table.files, column, dataset.source.text)
    return on_one_clock([*dataset.clocks, clock], dataset.source.timezone, wants_dates=dataset.is_dated)[clock]

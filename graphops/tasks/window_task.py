"""Window questions, which ask about each entity's rows in the time after a cutoff: who will buy nothing next month?

The target is the table whose rows make the labels, and `of` is the name of the entity table. Each example is also
called a question: past ones have labels to learn from, and open ones get predictions.

This file orders the steps. `target.py` checks the question, `events.py` reads its rows, `cutoffs.py` chooses its dates,
`population.py` chooses its entities, and `window_labels.py` makes the past and the open questions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.inputs import id_types_of
from graphops.io.labels import Target
from graphops.runtime.units import Plan, done
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.joins import Rows
from graphops.tables.labels import settled_id_type
from graphops.tables.observed import Coverage
from graphops.tables.rows import Tables
from graphops.tables.scan import ID
from graphops.tables.timeline import Timeline
from graphops.tasks.base import QUESTION_BYTES, Questions, SavedTaskState, Task, just_before
from graphops.tasks.cutoffs import Schedule, find_schedule, stated_cutoff
from graphops.tasks.events import TargetRows
from graphops.tasks.period_units import in_period_units, whole_periods
from graphops.tasks.population import AskedEntities, Change
from graphops.tasks.question import Question
from graphops.tasks.routes import describe_route
from graphops.tasks.selection import EntityFilter
from graphops.tasks.target import target_rows
from graphops.tasks.when import waiting_changes
from graphops.tasks.window_labels import WindowQuestions, labelled_events, statistic_of
from graphops.tasks.window_target import Window
from graphops.tasks.windows import NO_TIME, Duration, describe_moment, time_type
from graphops.tasks.wording import describe_question

_STATE = "window"  # the key of `_Findings` in the task's saved state
_SCORED_DATES = 3  # The number of latest windows on which a saved model is scored.
# These three are rough figures for `plan`, which knows neither the cutoffs nor the entities yet.
_USUAL_DATES = 10  # The number of past cutoffs.
_USUAL_EVENTS = 10  # The number of events per entity, where the entities have no table to count.
_EVENT_BYTES = 24  # an order, a time and an entity, of 8 bytes each


class _Findings(NamedTuple):
    """What a run finds out about its question. A saved model keeps it, and does not look again."""

    wait_for_parents: str | None = None  # The `settles` that is needed because parent rows are created late.
    change_of_only: Change = "never"  # How the entity filter `only` changes over time.
    waiting_amounts: bool = False  # whether a row has its value while it waits for `when`
    filled_with_when: Mapping[str, str] = {}  # the columns that are written at that time, with the evidence


@dataclass(frozen=True)
class WindowTask(Task):
    """Makes an open question for each entity, and past ones whose labels come from the target's rows."""

    question: Question
    rows: TargetRows
    most_labels: int

    @staticmethod
    def on(dataset: Dataset, question: Question, of: str, most_labels: int) -> "WindowTask":
        """Check a question against the tables' columns and first rows, and return its task."""
        rows = target_rows(dataset, question, of)
        question = in_period_units(question, dataset, rows.table)
        for key in ("within", "active", "settles", "after", "age"):
            if (length := getattr(question, key)) is not None:
                Duration.parse_or_zero(length, key).require_fit(f"question.{key}", is_dated=dataset.is_dated)
        stated_cutoff(dataset, question)  # This refuses an `at` that is no time.
        if question.row_age and not (question.row_age.length.count or dataset.tables[of].clock):
            raise InputError(
                f"question.age: the entities have no time of their own, so their age counts from their first row, "
                f"and at age 0 nothing is known of them. Give an age such as {'1d' if dataset.is_dated else 1}"
            )
        if question.only:
            EntityFilter.on(dataset, of, question.only)
        return WindowTask(question, rows, most_labels)

    @property
    def of(self) -> str:
        return self.rows.of

    @property
    def window_length(self) -> float:
        return self.question.length.usual_length

    @property
    def followed_links(self) -> Sequence[tuple[str, str]]:
        return self.rows.routes[0]

    def outputs(self) -> list[str]:
        return ["neighbours" if self.question.list else "predictions", "backtest"]

    def _table_naming_items(self, dataset: Dataset) -> LinkedTable:
        """Return the table whose column names a list's items: the target table, or one that it points to."""
        table = dataset.tables[self.rows.table]
        return dataset.tables[table.links[self.rows.item_via].parent] if self.rows.item_via else table

    def item_table(self, dataset: Dataset) -> str | None:
        """Return the table of a list's items, if they have one."""
        return self._table_naming_items(dataset).links[self.rows.item_link].parent if self.rows.item_link else None

    def item_types(self, dataset: Dataset) -> tuple[pa.DataType, ...]:
        """Return the declared types of the items' ids."""
        if name := self.item_table(dataset):
            return dataset.tables[name].id_types
        return id_types_of(self._table_naming_items(dataset).files, self.rows.item)

    def expected_questions(self, dataset: Dataset) -> int:
        entities = self._expected_entities(dataset)
        return entities if self.question.row_age else entities + self.most_labels

    def expected_bytes(self, dataset: Dataset) -> int:
        questions = self._expected_entities(dataset) * (1 if self.question.row_age else _USUAL_DATES)
        # The events are shuffled once to their entities, once for each parent that is read, and twice for `distinct`.
        shuffles = 1 + sum(len(route) for formula in self.rows.formulas for route in formula.routes)
        shuffles += 2 * (self.question.kind == "distinct")
        event_bytes = _EVENT_BYTES + 8 * bool(self.rows.when)
        return QUESTION_BYTES * questions + shuffles * event_bytes * dataset.tables[self.rows.table].rows

    def _expected_entities(self, dataset: Dataset) -> int:
        return dataset.tables[self.of].rows or dataset.tables[self.rows.table].rows // _USUAL_EVENTS

    def describe(self, at: str | None = None, *, active_ignores_where: bool = True) -> str:
        """Return the question in plain English."""
        cutoff = at or str(self.question.at or "the end of the data")
        return describe_question(self.question, self.rows, cutoff, active_ignores_where=active_ignores_where)

    def notes(self) -> list[str]:
        return [f"question: {self.describe()}", f"question: the route is {describe_route(self.rows.routes[0])}"]

    def questions(
        self, tables: Tables, timelines: Mapping[str, Timeline], fitted: SavedTaskState | None
    ) -> Plan[Questions]:
        dataset = tables.dataset
        joins = tables.joins
        saved = _Findings(**(fitted.state or {}).get(_STATE, {})) if fitted else None
        rows = yield from self.rows.read(tables)
        wait = saved.wait_for_parents if saved else (yield from self._wait_for_parents(tables, rows))
        question = replace(self.question, settles=wait) if wait and not self.question.list else self.question
        rows = yield from self.rows.as_events(tables, rows, question.delay)
        schedule = yield from find_schedule(tables, question, self.rows, rows, timelines)
        events, target = yield from labelled_events(joins, schedule, self.rows, rows, fitted and fitted.target)
        population = yield from AskedEntities.find(tables, self.rows, rows, schedule, saved and saved.change_of_only)
        dates = self._past_dates(dataset, schedule, population.count, fitted)
        questions = self._make_questions(dataset, schedule, dates, target, fitted, (population, events, rows))
        questions = yield from joins.store((yield from population.narrowed(tables, questions, rows, schedule)))
        findings = saved or (yield from self._inspect_waiting_rows(tables, _Findings(wait, population.change)))
        when = self.rows.when
        return Questions(
            rows=questions,
            target=fitted.target if fitted and target else target,
            until=float(just_before(np.array(schedule.at))),
            start=schedule.timeline.first,
            end=schedule.end,
            id_type=(yield from settled_id_type(joins, population.everyone, ID, dataset.tables[self.of].id_types)),
            is_dated=dataset.is_dated,
            sentence=self.describe(
                describe_moment(schedule.at, dataset.zone, is_dated=dataset.is_dated),
                active_ignores_where=not fitted or fitted.active_ignores_where,
            ),
            warnings=[*self._warnings(dataset, schedule, findings), *population.warnings(dataset, schedule)],
            window=self._window(schedule, dates, target, findings, events, rows),
            dataset=when.hidden_in(dataset, findings.filled_with_when) if when else None,
            left_out=when.reasons(findings.filled_with_when) if when else {},
            state={_STATE: findings._asdict()} if findings != _Findings() else {},
        )

    def _wait_for_parents(self, tables: Tables, rows: Rows) -> Plan[str | None]:
        """Return the `settles` that late parent rows call for, or None if none is needed or the job states its own."""
        if self.question.settles is not None:
            return done(None)
        return self.rows.wait_for_parents(tables, rows, stated_cutoff(tables.dataset, self.question))

    def _inspect_waiting_rows(self, tables: Tables, findings: _Findings) -> Plan[_Findings]:
        """Find what may be read of the rows that do not count yet, if the question has `when`."""
        if not (when := self.rows.when):
            return findings
        late = yield from when.columns_filled_with_it(tables, self.rows.routes[0])
        has_values = self.rows.has_values_from_the_start(tables.dataset, late)
        return findings._replace(waiting_amounts=has_values, filled_with_when=late)

    def _past_dates(
        self, dataset: Dataset, schedule: Schedule, entities: int, fitted: SavedTaskState | None
    ) -> np.ndarray:
        """Return the cutoffs of the past questions. With `age`, they only show the span of the entities' own."""
        dates = whole_periods(schedule.past_dates(entities), dataset, self.rows.table)
        dates = dates[schedule.makes_label(dates)]
        if fitted:
            return dates[dates >= fitted.learnt_until][-_SCORED_DATES:]
        if len(dates) < 2:
            raise schedule.too_little_history(dataset, self.rows.table)
        return dates

    def _make_questions(
        self,
        dataset: Dataset,
        schedule: Schedule,
        dates: np.ndarray,
        target: Target | None,
        fitted: SavedTaskState | None,
        sources: tuple[AskedEntities, Rows, Rows],
    ) -> Rows:
        """Return the past and the open questions. `sources` are the entities, the events and all target rows."""
        question = self.question
        population, events, rows = sources
        # For the models of earlier releases, `active` went by the rows that met `where`, and ignored gaps.
        ignores_where = not fitted or fitted.active_ignores_where
        events_are_all_rows = not (question.where or question.when or question.kind in ("next", "distinct"))
        activity = rows.pieces if question.active and ignores_where and not events_are_all_rows else None
        clock = dataset.tables[self.rows.table].clock or dataset.clocks[0]
        make = WindowQuestions(
            schedule=schedule,
            dates=dates,
            target=target,
            time_type=time_type(dataset, self.rows.table),
            idle_gaps=schedule.coverage if ignores_where else Coverage(),
            learnt_until=fitted.learnt_until if fitted else -np.inf,
            first_day=clock.lag,
        )
        shards = zip(population.asked.pieces, events.pieces, activity or [None] * len(events.pieces), strict=True)
        questions_per_entity = 1 if question.row_age else len(dates) + 1
        return Rows(
            tuple(partial(make, *shard) for shard in shards),
            QUESTION_BYTES * population.count * questions_per_entity,
            ID,
        )

    def _window(
        self,
        schedule: Schedule,
        dates: np.ndarray,
        target: Target | None,
        findings: _Findings,
        events: Rows,
        rows: Rows,
    ) -> Window:
        """Return the record of how the labels were made, for the feature blocks and the leakage checks."""
        question = schedule.question
        when = self.rows.when
        waiting = None
        if when:
            due_after = question.gap.usual_length if when.is_fixed else None
            waiting = waiting_changes(rows, self.window_length, due_after, with_amounts=findings.waiting_amounts)
        return Window(
            events=events,
            statistic="mean" if question.kind == "next" else statistic_of(question),
            length=question.length,
            dates=dates,
            at=schedule.at,
            column=(self.rows.table, self.rows.amount[0] if self.rows.amount else None),
            deciding=self.rows.deciding,
            # With `when`, a row's columns are final at the time at which it counts, unless the job says otherwise.
            settles=question.delay if question.settles is not None else NO_TIME if when else None,
            route=tuple(table for table, _ in self.rows.routes[0]),
            timeline=schedule.timeline,
            coverage=schedule.coverage,
            asks_for_none=question.kind == "none",
            after=question.gap,
            parent_columns=self.rows.parent_columns,
            is_by_age=question.age is not None,
            has_classes=target is not None and not target.numeric,
            waiting=waiting,
        )

    def _warnings(self, dataset: Dataset, schedule: Schedule, findings: _Findings) -> list[str]:
        moment = partial(describe_moment, zone=dataset.zone, is_dated=dataset.is_dated)
        window = self.window_length
        warnings = []
        if schedule.at - schedule.end > window / 2 and not schedule.coverage.lag:
            warnings.append(
                f"the data ends on {moment(schedule.end)}, so nothing is known of the time from then to "
                f"{moment(schedule.at)}"
            )
        if findings.wait_for_parents:
            remedy = "Only older rows make past answers. Set question.settles to change that"
            warnings.append(
                f"the question reads rows that are created up to {Duration.parse(findings.wait_for_parents, '')} after "
                f"the rows of {self.rows.table} that point to them. "
                + ("A list takes those to be missing" if self.question.list else remedy)
            )
        when = self.rows.when
        if when and not when.is_fixed and schedule.timeline.last > schedule.end + window / 2:
            table, column = when.source.origin
            warnings.append(
                f"{table}.{column} has dates long after the newest row, and is hidden until each has passed. If it is "
                f"set when its row is created, add it to graph.tables.{table}.fixed, which lets the model read it"
            )
        return warnings

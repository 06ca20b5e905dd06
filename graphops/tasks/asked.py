"""Questions that one sentence implies. The past ones lie on a grid of dates, and get their answers from the events."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError, did_you_mean
from graphops.graph import TRAIN
from graphops.io.inputs import first_batches, id_types_of
from graphops.io.kinds import decide, moment_of
from graphops.io.labels import Target
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY, in_utc, on_the_wall
from graphops.tables.coverage import NEGLIGIBLE_SHARE, coverage_from, end_of_data, find_gaps
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.flatten import as_of_moment
from graphops.tables.history import Figure, History, Timelines
from graphops.tables.joins import ORDER, Piece, Rows, extended, matches, stacked, whole
from graphops.tables.labels import settled_id_type
from graphops.tables.observed import Coverage
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, key_of, spelling_of
from graphops.tables.survey import Extent
from graphops.tables.timeline import Timeline, profile_rows
from graphops.tasks.base import (
    ANSWER,
    ASKED,
    ENTITY,
    IS_OUTPUT,
    IS_UNSEEN,
    KNOWN,
    LABEL,
    QUESTION_BYTES,
    SPLIT,
    STATED,
    VALUE,
    Fitted,
    Questions,
    Task,
    Window,
    just_before,
    label_column,
)
from graphops.tasks.completeness import Completeness
from graphops.tasks.currencies import require_one_currency
from graphops.tasks.events import COUNTS, TargetRows, climb
from graphops.tasks.period_units import in_period_units, whole_periods
from graphops.tasks.question import OF_A_TABLE, Question, describe_route, routes, table_and_column
from graphops.tasks.where import Condition
from graphops.tasks.windows import Duration, describe_moment, past_dates

_YES_OR_NO, _A_NUMBER = Target("classes", 2, (0, 1), declared=pa.bool_()), Target("real", 1)
_SCORED_DATES = 3  # by a saved model
_QUESTIONS_AT_ONCE = 1 << 20
_USUAL_DATES, _EVENT_BYTES = 10, 24
_FIRST = "@first"
_IS_UNDATED = "@is undated"  # nothing says since when it exists, so it is answered even before it appears
_SENTENCES = {
    "any": "will there be any {}", "none": "will there be no {}", "count": "how many {} will there be",
    "sum": "what will be the sum of {}", "mean": "what will be the mean of {}", "min": "what will be the least {}",
    "max": "what will be the greatest {}", "list": "which {} will there be",
}  # fmt: skip


@dataclass(frozen=True)
class AskedTask(Task):
    question: Question
    rows: TargetRows
    most_labels: int

    @staticmethod
    def on(dataset: Dataset, question: Question, of: str, most_labels: int) -> "AskedTask":
        """Refuses all that the footers and first rows show to be wrong."""
        setting, source = f"question.{question.kind}", dataset.source
        name, column = table_and_column(question.target, list(dataset.tables), setting)
        table = dataset.tables[name]
        if (column is None) != (question.kind in OF_A_TABLE):
            raise InputError(
                f"{setting} takes {'a table' if column else 'a column'}, such as {name}{'' if column else '.price'}"
            )
        if not table.rows:
            raise InputError(f"{setting}: the table {name!r} has no rows")
        question = in_period_units(question, dataset)
        found = routes(dataset, name, of, question.via)
        if not _has_event_times(dataset, name, of):
            raise InputError(f"{setting}: the rows of {name!r} have no time. Set graph.tables.{name}.time")
        for key in (key for key in ("within", "active") if getattr(question, key) is not None):
            Duration.parse(getattr(question, key), key).require_fit(f"question.{key}", is_dated=dataset.is_dated)
        if question.delay.count:
            question.delay.require_fit("question.settles", is_dated=dataset.is_dated)
        if question.at is not None:
            moment_of(question.at, is_dated=dataset.is_dated, setting="question.at")
        condition = Condition.on(question.where, name, table, source.text, dataset.zone) if question.where else None
        rows = TargetRows(name, found, of, condition)
        if column is None:
            return AskedTask(question, rows, most_labels)
        if question.list and (listing := _listing(dataset, rows, column)):
            return AskedTask(question, listing, most_labels)
        if table.files[0].column(column) is None:
            raise InputError(
                f"{setting}: {name!r} has no column {column!r}. {did_you_mean(column, table.files[0].types)}"
            )
        decision = decide(column, first_batches(table.key, table.files, [column], (), 4096), source.text)
        if decision.kind != "number":
            raise InputError(
                f"{setting}: {question.target} is a {decision.kind}, such as {decision.example!r}, and no number"
            )
        require_one_currency(dataset, name, column, of, condition.columns if condition else ())
        return AskedTask(question, replace(rows, value=(column, decision.form)), most_labels)

    @property
    def of(self) -> str:
        return self.rows.of

    @property
    def length(self) -> Duration:
        return Duration.parse(self.question.within or "", "within")

    @property
    def window_length(self) -> float:
        return self.length.usual_length

    def outputs(self) -> list[str]:
        return ["neighbours" if self.question.list else "predictions", "backtest"]

    def _naming_items(self, dataset: Dataset) -> LinkedTable:
        table = dataset.tables[self.rows.table]
        return dataset.tables[table.links[self.rows.item_via].parent] if self.rows.item_via else table

    def item_table(self, dataset: Dataset) -> str | None:
        return self._naming_items(dataset).links[self.rows.item_link].parent if self.rows.item_link else None

    def item_types(self, dataset: Dataset) -> tuple[pa.DataType, ...]:
        """Return the declared types of the items' ids."""
        if name := self.item_table(dataset):
            return dataset.tables[name].id_types
        return id_types_of(self._naming_items(dataset).files, self.rows.item)

    def expected_questions(self, dataset: Dataset) -> int:
        return self._expected_entities(dataset) + self.most_labels

    def expected_bytes(self, dataset: Dataset) -> int:
        questions = _USUAL_DATES * self._expected_entities(dataset)
        return QUESTION_BYTES * questions + _EVENT_BYTES * dataset.tables[self.rows.table].rows

    def _expected_entities(self, dataset: Dataset) -> int:
        return dataset.tables[self.of].rows or dataset.tables[self.rows.table].rows // 10

    def describe(self, at: str | None = None) -> str:
        question = self.question
        what = question.target + (f" where {question.where}" if question.where else "")
        who = f"each of {question.for_each}" + (
            f" active in the last {Duration.parse(question.active, '')}" if question.active else ""
        )
        when = f"the {self.length} from {at or question.at or 'the end of the data'}"
        return f"For {who}: {_SENTENCES[question.kind].format('new ' * question.new + what)} in {when}?"

    def notes(self) -> list[str]:
        return [f"question: {self.describe()}", f"question: the route is {describe_route(self.rows.routes[0])}"]

    def questions(self, tables: Tables, timelines: Mapping[str, Timeline], fitted: Fitted | None) -> Plan[Questions]:
        dataset = tables.dataset
        joins = tables.joins
        kind = self.question.kind
        events = yield from self.rows.read(tables)
        value = {f"{self.rows.table}.{self.rows.value[0]}": VALUE} if self.rows.value else {}
        timeline = yield from profile_rows(tables, self.rows.table, events, self.window_length, keys=(), filled=value)
        if timeline is None:
            raise InputError(f"no row of {self.rows.table!r} has both a time and one of {self.of!r}")
        others = (timelines[child] for child, _ in dataset.children(self.of) if child in timelines)
        end = end_of_data(timeline, others, self.window_length)
        at = min(end, as_of_moment(dataset, is_dated=dataset.is_dated))
        if self.question.at is not None:
            at = moment_of(self.question.at, is_dated=dataset.is_dated, zone=dataset.zone, setting="question.at")
        coverage = self._coverage(timeline, timelines, at)
        entities, count = yield from self._entities(tables, events, at)
        dates = self._past_dates(dataset, Extent(timeline.first, end), coverage, at, count, fitted)

        activity = events if not fitted or fitted.active_ignores_where else events.map(_counted)
        events = events.map(_counted)
        statistic = "count" if kind in (*OF_A_TABLE, "list") else kind
        asker = _Asker(
            self.question,
            statistic,
            dates,
            at,
            _time_type(dataset, self.rows.table),
            dataset.zone,
            coverage if not fitted or fitted.active_ignores_where else Coverage(),
        )
        shards = zip(entities.pieces, events.pieces, activity.pieces, strict=True)
        pieces = (partial(asker.questions, *shard) for shard in shards)
        rows = yield from joins.store(Rows(tuple(pieces), QUESTION_BYTES * count * (len(dates) + 1), ID))
        moment, warnings = partial(describe_moment, zone=dataset.zone, is_dated=dataset.is_dated), []
        if at - end > self.length.usual_length / 2 and not coverage.lag:
            warnings.append(
                f"the data ends on {moment(end)}, so nothing is known of the time from then to {moment(at)}"
            )
        return Questions(
            rows=rows,
            target=None if kind == "list" else _YES_OR_NO if kind in ("any", "none") else _A_NUMBER,
            until=float(just_before(np.array(at))),
            start=timeline.first,
            end=end,
            id_type=(yield from settled_id_type(joins, entities, ID, dataset.tables[self.of].id_types)),
            is_dated=dataset.is_dated,
            sentence=self.describe(moment(at)),
            warnings=warnings,
            window=Window(
                events,
                statistic,
                self.length,
                dates,
                at,
                (self.rows.table, self.rows.value[0] if self.rows.value else None),
                self.rows.deciding,
                None if self.question.settles is None else self.question.delay,
                tuple(table for table, _ in self.rows.routes[0]),
                timeline,
                coverage,
                asks_for_none=kind == "none",
            ),
        )

    def _coverage(self, events: Timeline, timelines: Mapping[str, Timeline], at: float) -> Coverage:
        """Return the gaps in the target's events, with those of the tables that lead from them to the entities."""
        gaps = find_gaps(events, at, list(events.filled), self.window_length)
        # The events take their time from the first table with a clock. Any further one, such as that of accounts,
        # has events long after its rows were created.
        for table, link in [step for step in self.rows.routes[0] if step[0] in timelines][:1]:
            found = find_gaps(timelines[table], at, [link], self.window_length)
            gaps += [gap._replace(column=gap.column and f"{table}.{link}") for gap in found]
        return coverage_from(gaps, at, self.window_length)

    def _past_dates(
        self, dataset: Dataset, data: Extent, coverage: Coverage, at: float, entities: int, fitted: Fitted | None
    ) -> np.ndarray:
        """Return the cutoffs of the past questions. The window of each lies within the complete, final rows."""
        length = self.length
        zone = dataset.zone
        end = data.last
        if length.unit not in ("", "h"):  # A day's last row comes before its end.
            end = float(in_utc(np.ceil(on_the_wall(np.array([end]), zone) / DAY) * DAY, zone)[0])
        end = float(self.question.delay.after(np.array([min(at, end)]), -1, zone)[0])
        if coverage.lag > NEGLIGIBLE_SHARE * length.usual_length:
            end = min(end, at - coverage.lag + NEGLIGIBLE_SHARE * length.usual_length)
        dates = past_dates(at, data.first + coverage.lag, end, length, entities, zone)
        dates = whole_periods(dates, dataset, self.rows.table)
        dates = dates[coverage.is_complete(dates, length.after(dates, 1, zone), NEGLIGIBLE_SHARE)]
        if fitted:
            return dates[dates >= fitted.learnt_until][-_SCORED_DATES:]
        if len(dates) >= 2:
            return dates
        said = Completeness(dataset, {}, at)
        faults = "".join(f", {said.describe_gap(self.rows.table, gap)}" for gap in coverage.gaps[-2:])
        advice = "Shorten question.within" + " or question.settles" * bool(self.question.delay.count)
        if coverage.lag:
            advice += f", or set question.at to {said.moment(at - coverage.lag)}, where the data ends"
        raise InputError(
            f"there is too little history for a window of {length}: the rows of {self.rows.table!r} run from "
            f"{said.moment(data.first)} to {said.moment(min(at, data.last))}{faults}, and it takes two and a half "
            f"complete windows to learn and to check. {advice}"
        )

    def _entities(self, tables: Tables, events: Rows, at: float) -> Plan[tuple[Rows, int]]:
        """Return the entities with the time at which each first appears, and the number that appear before `at`."""
        dataset, joins, table = tables.dataset, tables.joins, tables.dataset.tables[self.of]
        mentions = [events.map(partial(_first_mentions, ENTITY))]
        for child, link in dataset.children(self.of):
            is_the_target = ((child, link),) == self.rows.routes[0] and not table.is_open
            if (dataset.tables[child].clock or table.is_open) and not is_the_target:
                key = key_of(link)
                rows = yield from tables.timed(child, only=[key], spelled=[key] if table.is_open else [])
                mentions.append(rows.map(partial(_first_mentions, key)))
            if not (dataset.tables[child].clock or table.is_open or child == self.of):  # such as a person's accounts
                for further, step in (each for each in dataset.children(child) if dataset.tables[each[0]].clock):
                    rows = yield from tables.timed(further, only=[key_of(step)])
                    rows = yield from climb(tables, rows, ((further, step), (child, link)), ENTITY)
                    mentions.append(rows.map(partial(_first_mentions, ENTITY)))
        mentioned = yield from joins.route(replace(stacked(*mentions), size=events.size), ID)
        mentioned = mentioned.undivided().map(partial(_first_mentions, ID))
        if table.is_open:
            entities = mentioned
        else:
            own = yield from joins.route((yield from tables.keyed(self.of, only=[ID], spelled=[ID])), ID)
            entities = yield from joins.join(own, ID, mentioned, ID, _with_first)
        entities = yield from joins.store(entities)
        return entities, sum((yield from joins.each(entities, partial(_count_before, at=at))))


def _listing(dataset: Dataset, rows: TargetRows, column: str) -> TargetRows | None:
    """Return the target rows with their item column, which is their own or that of a table they point to."""
    own = dataset.tables[rows.table]
    parents = {via: dataset.tables[link.parent] for via, link in own.links.items() if link.parent != rows.of}
    for via, table in [(None, own), *parents.items()]:
        links = {key.casefold(): key for key, link in table.links.items() if not (via and link.to)}
        if link := links.get(column.casefold()):
            return replace(rows, item=table.links[link].columns, item_link=link, item_via=via)
        if table.files and (spelled := table.files[0].column(column)):
            return replace(rows, item=(spelled,), item_via=via)
    return None


def _has_event_times(dataset: Dataset, name: str, of: str, seen: tuple[str, ...] = ()) -> bool:
    """Return whether the table's rows have a time, their own or a parent's.

    The entities' table does not count: the day on which a customer joined is no time for an order.
    """
    parents = {link.parent for link in dataset.tables[name].links.values()} - {of, name, *seen}
    timed = (parent for parent in parents if parent in dataset.timed)
    return bool(dataset.tables[name].clock) or any(_has_event_times(dataset, each, of, (*seen, name)) for each in timed)


def _time_type(dataset: Dataset, target: str) -> pa.DataType:
    if not dataset.is_dated:
        return pa.float64()
    clock = dataset.tables[target].clock or dataset.clocks[0]
    return pa.timestamp("us", dataset.zone if clock.zone else None)


def _counted(events: pa.Table) -> pa.Table:
    return events if pc.all(events[COUNTS]).as_py() else events.filter(events[COUNTS])


def _first_mentions(key: str, rows: pa.Table) -> pa.Table:
    """Return each id once, with its earliest time, and with its spelling if any row spells it out."""
    spelled = (
        rows[spelling_of(key)] if spelling_of(key) in rows.column_names else pa.nulls(len(rows), pa.large_string())
    )
    times = pc.if_else(pc.is_finite(rows[TIME]), rows[TIME], np.inf)
    found = pa.table({ID: rows[key], TIME: times, spelling_of(ID): spelled}).filter(rows[key].is_valid())
    found = found.group_by(ID, use_threads=False).aggregate([(TIME, "min"), (spelling_of(ID), "min")])
    found = found.select([ID, f"{TIME}_min", f"{spelling_of(ID)}_min"]).rename_columns([ID, TIME, spelling_of(ID)])
    return extended(found, {ORDER: found[ID], _FIRST: found[TIME], _IS_UNDATED: pc.is_inf(found[TIME])})


def _with_first(own: pa.Table, mentioned: pa.Table) -> pa.Table:
    own = own.filter(own[ID].is_valid())
    first = mentioned[TIME].take(matches(own[ID], mentioned[ID])).fill_null(np.inf)
    is_dated = pc.is_finite(own[TIME])
    return extended(own, {_FIRST: pc.if_else(is_dated, own[TIME], first), _IS_UNDATED: pc.invert(is_dated)})


def _count_before(writer: object, piece: Piece, at: float) -> int:
    return sum(int((rows[_FIRST].to_numpy() < at).sum()) for rows in piece())


def _between(events: Timelines, keys: np.ndarray, starts: np.ndarray, ends: np.ndarray, statistic: str) -> np.ndarray:
    """Return a statistic of each key's events after its start and up to its end."""

    def measure(history: History) -> dict[str, Figure]:
        return {statistic: history.between(history.stop, history.place_at(ends), VALUE, statistic)}

    return events.figures(keys, starts, measure)[statistic]


@dataclass(frozen=True)
class _Asker:
    question: Question
    statistic: str
    dates: np.ndarray
    at: float
    time_type: pa.DataType
    zone: str | None
    coverage: Coverage  # of the events

    def questions(self, entities: Piece, events: Piece, activity: Piece) -> Iterator[pa.Table]:
        """Yield one shard's questions. `events` are the target's rows that meet `where`, and `activity` is all rows."""
        rows = whole(entities)
        counted = Timelines(events, ENTITY)
        any_rows = Timelines(activity, ENTITY) if self.question.active and self.question.where else counted
        step = max(_QUESTIONS_AT_ONCE // max(len(rows), 1), 1)
        for first in range(0, len(self.dates), step):
            yield self._asked(rows, counted, any_rows, self.dates[first : first + step])
        yield self._asked(rows, counted, any_rows, None)

    def _asked(self, entities: pa.Table, events: Timelines, activity: Timelines, dates: np.ndarray | None) -> pa.Table:
        """Return the past questions of those dates, or without dates the open questions.

        The open questions also cover entities that have not appeared yet.
        """
        is_open, dates = dates is None, np.array([self.at]) if dates is None else dates
        appears = entities[_FIRST].to_numpy()
        is_asked = (appears[:, None] < dates) | (is_open & entities[_IS_UNDATED].to_numpy()[:, None])
        who, when = np.nonzero(is_asked)
        known = Duration.parse(self.question.within or "", "").after(dates, 1, self.zone)

        keys = entities[ID].to_numpy()[who]
        cutoffs = just_before(dates)[when]
        answers = np.full(len(who), np.nan)
        if not is_open:
            answers = _between(events, keys, cutoffs, just_before(known)[when], self.statistic)
        is_kept = is_open | ~np.isnan(answers)
        if self.question.active:
            since = Duration.parse(self.question.active, "").after(dates, -1, self.zone)
            if self.coverage:  # Nobody is idle for want of data.
                since = since - self.coverage.missing_between(since, dates)
            is_kept &= _between(activity, keys, just_before(since)[when], cutoffs, "count") > 0
        answer, labels = self._labels(answers)
        rows = entities.select([ID, spelling_of(ID)]).take(who)
        columns = {ORDER: rows[ID], TIME: just_before(dates)[when], ASKED: dates[when], KNOWN: known[when]}
        columns |= {STATED: self._stated(dates).take(when), LABEL: label_column(labels), ANSWER: answer}
        columns |= {SPLIT: np.full(len(who), TRAIN, np.int8), IS_OUTPUT: np.full(len(who), is_open)}
        return extended(rows, columns | {IS_UNSEEN: appears[who] >= dates[when]}).filter(is_kept)

    def _labels(self, answers: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """Return the answers twice: as the backtest shows them, and as predictors take them."""
        is_open, kind = np.isnan(answers), self.question.kind
        if kind in ("any", "none"):
            is_yes = (answers > 0) == (kind == "any")
            return pa.array(is_yes, mask=is_open), np.where(is_open, -1, is_yes).astype(np.int32)
        shown = pa.array(answers, mask=is_open)
        return shown.cast(pa.int64()) if self.statistic == "count" else shown, answers[:, None].astype(np.float32)

    def _stated(self, dates: np.ndarray) -> pa.Array:
        if not pa.types.is_timestamp(self.time_type):
            return pa.array(dates)
        return pa.array(
            (dates if self.time_type.tz else on_the_wall(dates, self.zone)).astype(np.int64), self.time_type
        )

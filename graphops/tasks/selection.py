"""A question's `only`, which chooses the entities to ask about.

The tables show each entity as it is today. If the condition reads a column that changes, such as `status`, it would
choose past questions by what happened after them: no customer who is active today has ever left. So the choice is
first compared with the events. If it follows them, it chooses only the open questions. The past ones are then drawn
from all entities, in proportion to how often entities that are as active are chosen today.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from graphops.errors import InputError
from graphops.hashing import mix, node_hash, to_unit
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.history import Figure, History, Timelines
from graphops.tables.joins import ORDER, Joins, Piece, Rows, extended, stacked, whole
from graphops.tables.rows import Draw, Tables
from graphops.tables.scan import ID, TIME, key_of, times_of
from graphops.tasks.base import ASKED, ENTITY, IS_OUTPUT
from graphops.tasks.formula import Formula

IS_CHOSEN = "@is chosen"
_SETTING = "question.only"
_IDLE = "@idle/"  # starts the name of the time since an entity's last event, at one of several moments
_EVENTS = "@events/"  # likewise, for its number of events so far

# The values of these constants are judgements. A false alarm costs little, so they lean towards one.
_SAMPLED_ENTITIES = 20_000
_EARLIER = (0.25, 0.5)  # the shares of the history by which the reference dates lie before its end
_NEWEST_SHARES = (0.1, 0.4)  # of the entities, by the time since their last event
_LEAST_ENTITIES = 20
_ODDS_RATIO = 4
_BY_CHANCE = 1e-3
_WELL_EXPLAINED = 0.05  # the share of pairs of entities that their numbers of events may put in the wrong order
_POORLY_EXPLAINED = 0.02


@dataclass(frozen=True)
class Selection:
    """Evaluates `only`.

    Attributes:
        of: The table of the entities.
        readers: Each table that the condition is evaluated on, with the key that holds the entity, and the condition.
            That is the entities' own table, or each table that names them if they have none.
    """

    of: str
    readers: Sequence[tuple[str, str, Formula]]

    @staticmethod
    def on(dataset: Dataset, of: str, sql: str) -> "Selection":
        """Check the condition on the first rows."""
        if dataset.tables[of].files:
            return Selection(of, [(of, ID, Formula.condition(dataset, of, sql, _SETTING))])
        readers = []
        errors = []
        for name, link in dataset.children(of):
            try:
                readers.append((name, key_of(link), _condition_on_key(dataset, name, link, sql)))
            except InputError as error:
                errors.append(error)
        if not readers:
            raise errors[0]
        return Selection(of, readers)

    def changing_columns(self, dataset: Dataset) -> list[tuple[str, str]]:
        """Return the tables and columns that it reads and that could change: all but keys, times and fixed ones."""
        found = []
        for name, column in self.readers[0][2].origins(dataset) if dataset.tables[self.of].files else ():
            table = dataset.tables[name]
            fixed = [*table.id, *dataset.source.tables[name].fixed, *([table.clock.column] if table.clock else [])]
            if column and column not in map(table.files[0].column, fixed):
                found.append((name, column))
        return found

    def marked(self, tables: Tables, rows: Rows) -> Plan[Rows]:
        """Add `IS_CHOSEN` to rows that have an entity in `ID`."""
        chosen = []
        for name, key, formula in self.readers:
            more = formula.columns, partial(_read_own, formula)
            read = yield from tables.keyed(name, only=[key, *formula.keys], more=more)
            read = yield from formula.with_parents(tables, read, self.of)
            chosen.append(read.map(partial(_chosen_ids, formula, key)))
        return (yield from tables.joins.join(rows, ID, stacked(*chosen), ID, _with_mark))


def _condition_on_key(dataset: Dataset, name: str, link: str, sql: str) -> Formula:
    """Check a condition on entities that have no table. It may read only the columns that name them."""
    formula = Formula.condition(dataset, name, sql, _SETTING)
    table = dataset.tables[name]
    key = [table.files[0].column(column) or column for column in table.links[link].columns]
    for _, column in (each for each in formula.origins(dataset) if each.table == name and each.column not in key):
        raise InputError(
            f"{_SETTING} chooses entities, which have only {' and '.join(key)}, and {column!r} belongs to the rows of "
            f"{name!r}. To count only some of those rows, use question.where"
        )
    return formula


def _read_own(formula: Formula, batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table(formula.read_own(batch))


def _chosen_ids(formula: Formula, key: str, rows: pa.Table) -> pa.Table:
    ids = rows[key].filter(formula.holds(rows)).drop_null().unique()
    return pa.table({ID: ids, ORDER: ids})


def _with_mark(rows: pa.Table, chosen: pa.Table) -> pa.Table:
    return extended(rows, {IS_CHOSEN: pc.is_in(rows[ID], chosen[ID].combine_chunks())})


def follows_the_events(joins: Joins, entities: Rows, count: int, events: Rows, start: float, end: float) -> Plan[bool]:
    """Return whether the choice of entities seems to be an effect of their events. No label is read.

    Args:
        joins: Runs the steps.
        entities: All entities, with `IS_CHOSEN`.
        count: Their number.
        events: All the target's rows.
        start: The time of the first event.
        end: The end of the data, which is when the tables were exported.
    """
    moments = [end - share * (end - start) for share in (0, *_EARLIER)]
    drawn = Draw("", min(_SAMPLED_ENTITIES / max(count, 1), 1)).among(entities, ID)
    sample = yield from joins.gather((yield from _with_activity(joins, drawn, events, moments)))
    return (yield from joins.run([partial(_follows_the_events, sample=sample)]))[0].info


def _with_activity(joins: Joins, rows: Rows, events: Rows, moments: Sequence[float | None]) -> Plan[Rows]:
    """Add each entity's idle time and number of events at each of the moments. None stands for each row's own."""
    return joins.join(rows, ID, events, ENTITY, partial(_add_activity, moments), partial(Timelines, link=ENTITY))


def _add_activity(moments: Sequence[float | None], rows: pa.Table, events: Timelines) -> pa.Table:
    def measure(history: History) -> dict[str, Figure]:
        return {_IDLE: history.since(1), _EVENTS: history.count()}

    for number, moment in enumerate(moments):
        times = times_of(rows) if moment is None else np.full(len(rows), moment)
        figures = events.figures(rows[ID].to_numpy(), times, measure)
        rows = extended(rows, {f"{name}{number}": values for name, values in figures.items()})
    return rows


def _follows_the_events(writer: BundleWriter, sample: Piece) -> bool:
    rows = whole(sample).sort_by(ID)
    is_chosen = rows[IS_CHOSEN].to_numpy()
    if is_chosen.all() or not is_chosen.any():
        return False
    idle = [rows[f"{_IDLE}{number}"].to_numpy() for number in range(1 + len(_EARLIER))]
    for share in _NEWEST_SHARES:  # On an earlier date, some of the most recently active were about to leave.
        now, *earlier = (_most_recent(is_chosen, each, share) for each in idle)
        if _has_shifted(now, np.concatenate(earlier)):
            return True
    # A total, or a tier of it, is explained by the events up to the export far better than by their first half.
    final, halfway = (_misordered(rows[f"{_EVENTS}{number}"].to_numpy(), is_chosen) for number in (0, len(_EARLIER)))
    return final < _WELL_EXPLAINED and halfway > max(2 * final, _POORLY_EXPLAINED)


def _most_recent(flags: np.ndarray, idle: np.ndarray, share: float) -> np.ndarray:
    """Return the flags of that share of the entities with events that have been idle for the shortest time."""
    return flags[np.argsort(idle, kind="stable")[: int(share * np.isfinite(idle).sum())]]


def _has_shifted(now: np.ndarray, before: np.ndarray) -> bool:
    """Return whether one value of a flag is far rarer now than it was before."""
    if min(len(now), len(before)) < _LEAST_ENTITIES:
        return False
    for found, earlier in ((now, before), (~now, ~before)):
        usual = earlier.sum() / (len(earlier) + 1)
        is_rarer = _ODDS_RATIO * found.mean() * (1 - usual) < usual * (1 - found.mean())
        if is_rarer and bdtr(found.sum(), len(found), usual) < _BY_CHANCE:
            return True
    return False


def _misordered(values: np.ndarray, flags: np.ndarray) -> float:
    """Return 1 − ROC AUC of the values for the flags, in whichever direction is the better."""
    others = np.sort(values[~flags])
    auc = np.mean([others.searchsorted(values[flags], side) for side in ("left", "right")]) / len(others)
    return float(min(auc, 1 - auc))


def like_the_chosen(
    joins: Joins, questions: Rows, entities: Rows, events: Rows, end: float, window: float
) -> Plan[Rows]:
    """Draw past questions about entities that were then as active as the chosen ones are today. Open ones all stay.

    Args:
        joins: Runs the steps.
        questions: The questions, whose past ones are about all entities.
        entities: All entities, with `IS_CHOSEN`.
        events: All the target's rows.
        end: The end of the data.
        window: The usual length of the question's window.
    """
    today = yield from _with_activity(joins, entities, events, [end])
    parts = yield from joins.each(today, partial(_count_groups, window=window))
    chosen, everyone = (sum((Counter(dict(part[which])) for part in parts), Counter[int]()) for which in range(2))
    overall = chosen.total() / max(everyone.total(), 1)
    shares = {group: (chosen[group] + overall) / (size + 1) for group, size in everyone.items()}
    described = yield from _with_activity(joins, questions, events, [None])
    return described.map(partial(_drawn, shares, overall, window))


def _groups(rows: pa.Table, window: float) -> np.ndarray:
    """Number the groups of entities whose idle times, and whose numbers of events, are within a factor of two."""
    idle = np.nan_to_num(np.log2(1 + 2 * rows[f"{_IDLE}0"].to_numpy() / window), nan=0).astype(int)
    return 64 * idle + np.log2(1 + rows[f"{_EVENTS}0"].to_numpy()).astype(int)


def _count_groups(writer: BundleWriter, piece: Piece, window: float) -> list[list[tuple[int, int]]]:
    """Count the chosen entities in each group, and all entities."""
    counts = [Counter[int](), Counter[int]()]
    for rows in piece():
        groups = _groups(rows, window)
        for counter, some in zip(counts, (groups[rows[IS_CHOSEN].to_numpy()], groups), strict=True):
            counter.update(dict(_value_counts(some)))
    return [list(each.items()) for each in counts]


def _value_counts(values: np.ndarray) -> Iterator[tuple[int, int]]:
    return zip(*(each.tolist() for each in np.unique(values, return_counts=True)), strict=True)


def _drawn(shares: dict[int, float], overall: float, window: float, rows: pa.Table) -> pa.Table:
    groups, places = np.unique(_groups(rows, window), return_inverse=True)
    chances = np.array([shares.get(group, overall) for group in groups.tolist()]) / (max(shares.values()) or 1)
    questions = rows[ID].to_numpy().view(np.uint64) ^ mix(rows[ASKED].to_numpy().view(np.uint64))
    is_drawn = to_unit(node_hash(questions, 0, "like the chosen")) < chances[places]
    return rows.drop_columns([f"{_IDLE}0", f"{_EVENTS}0"]).filter(is_drawn | rows[IS_OUTPUT].to_numpy())


def chosen_if_open(rows: pa.Table) -> pa.Table:
    """Return all past questions, and the open ones that have `IS_CHOSEN`, without that column."""
    return rows.filter(pc.or_(rows[IS_CHOSEN], pc.invert(rows[IS_OUTPUT]))).drop_columns(IS_CHOSEN)


def among_chosen_rows(
    tables: Tables, of: str, sql: str, rows: Rows, questions: Rows, hidden: Collection[str]
) -> Plan[tuple[Rows, list[str]]]:
    """Apply `only` to the questions about a table's rows, and return them with any warning.

    Args:
        tables: The data set.
        of: The table.
        sql: The condition.
        rows: The table's rows, with their ids and times.
        questions: The past and the open questions about all of them.
        hidden: Its columns that are filled in later.
    """
    dataset = tables.dataset
    joins = tables.joins
    selection = Selection.on(dataset, of, sql)
    columns = selection.changing_columns(dataset)
    late = {(of, dataset.tables[of].files[0].column(column)) for column in hidden}
    changes = not late.isdisjoint(columns)
    if columns and not changes:
        drawn = Draw(of, min(_SAMPLED_ENTITIES / dataset.tables[of].rows, 1)).among(rows, ID)
        sample = yield from joins.gather((yield from selection.marked(tables, drawn)))
        changes = (yield from joins.run([partial(_differs_in_new_rows, sample=sample)]))[0].info
    questions = yield from selection.marked(tables, questions)
    if changes:
        return questions.map(chosen_if_open), [changes_over_time(columns, "all past rows")]
    return questions.map(_chosen), []


def _differs_in_new_rows(writer: BundleWriter, sample: Piece) -> bool:
    rows = whole(sample).sort_by([(TIME, "descending"), (ID, "ascending")])
    flags = rows[IS_CHOSEN].to_numpy()
    return _has_shifted(flags[: int(_NEWEST_SHARES[0] * len(flags))], flags[len(flags) // 2 :])


def _chosen(rows: pa.Table) -> pa.Table:
    return rows.filter(rows[IS_CHOSEN]).drop_columns(IS_CHOSEN)


def changes_over_time(columns: Sequence[tuple[str, str]], learnt_from: str) -> str:
    """Return the warning that `only` chooses the open questions alone. `learnt_from` describes the past ones."""
    table, column = columns[0]
    return (
        f"question.only reads {', '.join(f'{table}.{column}' for table, column in columns)}, which seems to change "
        f"over time, so today's values cannot choose past questions. The model is fitted and scored on {learnt_from}. "
        f"If it never changes after its row is created, add {column} to graph.tables.{table}.fixed"
    )

"""Evaluates a question's entity filter `only`, which chooses the entities to ask about.

The tables show each entity as it is today. If the filter reads a column that changes, such as `status`, it would choose
past questions (training examples) by what happened after them: no customer who is active today has ever left. So a
filter that seems to change applies only to the open questions, which get predictions. `population.py` does that for
window questions, and this file for row questions.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from graphops.errors import InputError
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.features import Origin
from graphops.tables.joins import ORDER, Piece, Rows, extended, stacked, whole
from graphops.tables.rows import EntitySample, Tables
from graphops.tables.scan import ID, TIME, key_of
from graphops.tasks.base import IS_OUTPUT
from graphops.tasks.formula import Formula

IS_CHOSEN = "@is chosen"
_SETTING = "question.only"
_ALL_PAST_ROWS = "all past rows"

# The values of these constants are judgements. A false alarm costs little, so they lean towards one.
SAMPLED_ENTITIES = 20_000
_NEWEST_SHARE = 0.1  # The share of a table's rows that count as its newest.
_HARDLY_ANY = 0.005  # A share of the older rows up to this counts as none of them.
_LEAST_ENTITIES = 20  # The fewest entities on each side of a comparison.
_ODDS_RATIO = 4  # The factor by which the odds of a flag must have fallen.
_BY_CHANCE = 1e-3  # The largest p-value of such a decline.


@dataclass(frozen=True)
class EntityFilter:
    """Evaluates `only`.

    Attributes:
        of: The table of the entities.
        readers: Each table that the condition is evaluated on, with the key that holds the entity, and the condition.
            That is the entities' own table, or each table that names them if they have none.
    """

    of: str
    readers: Sequence[tuple[str, str, Formula]]

    @staticmethod
    def on(dataset: Dataset, of: str, sql: str) -> "EntityFilter":
        """Check the condition on the first rows."""
        if dataset.tables[of].files:
            return EntityFilter(of, [(of, ID, Formula.condition(dataset, of, sql, _SETTING))])
        readers = []
        errors = []
        for name, link in dataset.children(of):
            try:
                readers.append((name, key_of(link), _condition_on_key(dataset, name, link, sql)))
            except InputError as error:
                errors.append(error)
        if not readers:
            raise errors[0]
        return EntityFilter(of, readers)

    def changing_columns(self, dataset: Dataset) -> list[tuple[str, str]]:
        """Return the tables and columns that it reads and that could change: all but keys, times and fixed ones."""
        if not dataset.tables[self.of].files:  # Such entities have only the columns that name them.
            return []
        ((_, _, formula),) = self.readers
        found = []
        for name, column in formula.origins(dataset):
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


def has_become_rare(now: np.ndarray, before: np.ndarray) -> bool:
    """Return whether a flag is far rarer now than before, by its odds ratio and a one-sided binomial test."""
    if min(len(now), len(before)) < _LEAST_ENTITIES:
        return False
    usual = before.sum() / (len(before) + 1)
    is_rarer = _ODDS_RATIO * now.mean() * (1 - usual) < usual * (1 - now.mean())
    return bool(is_rarer and bdtr(now.sum(), len(now), usual) < _BY_CHANCE)


def chosen_if_open(rows: pa.Table) -> pa.Table:
    """Return all past questions, and the open ones that have `IS_CHOSEN`, without that column."""
    return rows.filter(pc.or_(rows[IS_CHOSEN], pc.invert(rows[IS_OUTPUT]))).drop_columns(IS_CHOSEN)


class ChosenRows(NamedTuple):
    """The questions that remain after `only`.

    Attributes:
        questions: The past and the open questions.
        warnings: Says so, if the filter chose among the open questions alone.
        narrowed: The columns whose range it narrowed on the open questions alone, although they do not seem to change.
    """

    questions: Rows
    warnings: list[str]
    narrowed: frozenset[Origin] = frozenset()


class _Comparison(TypedDict):
    """The shares of the newest rows, and of the older half, that meet a filter."""

    newest: float
    older: float


def among_chosen_rows(
    tables: Tables, of: str, sql: str, rows: Rows, questions: Rows, hidden: Collection[str]
) -> Plan[ChosenRows]:
    """Apply `only` to the questions about a table's rows.

    A filter that treats all older rows alike, as `due_on >= '2026-12-31'` does, goes by the rows' age. That is no sign
    that its columns change, but it is no use for choosing past rows either.

    Args:
        tables: The data set.
        of: The table.
        sql: The condition.
        rows: The table's rows, with their ids and times.
        questions: The past and the open questions about all of them.
        hidden: The table's columns that are filled in later.
    """
    dataset = tables.dataset
    joins = tables.joins
    selection = EntityFilter.on(dataset, of, sql)
    columns = selection.changing_columns(dataset)
    late = {(of, dataset.tables[of].files[0].column(column)) for column in hidden}
    questions = yield from selection.marked(tables, questions)
    changing = ChosenRows(
        questions.map(chosen_if_open), [changes_over_time(columns, _ALL_PAST_ROWS)] if columns else []
    )
    if not late.isdisjoint(columns):
        return changing
    shares = None
    if columns or sum((yield from joins.each(questions, _count_chosen_past))) < _LEAST_ENTITIES:
        drawn = EntitySample(of, min(SAMPLED_ENTITIES / dataset.tables[of].rows, 1)).among(rows, ID)
        sample = yield from joins.gather((yield from selection.marked(tables, drawn)))
        shares = (yield from joins.run([partial(_compare_new_rows, sample=sample)]))[0].info
    if shares and min(shares["older"], 1 - shares["older"]) <= _HARDLY_ANY:
        warning = (
            f"question.only goes by how recent a row is: it holds for {shares['newest']:.0%} of the newest rows, and "
            f"for {shares['older']:.0%} of the older half. So it chooses only the rows that get predictions. The model "
            f"is fitted and scored on {_ALL_PAST_ROWS}, so its score on the chosen rows may be lower than stated"
        )
        return ChosenRows(changing.questions, [warning], frozenset(Origin(*each) for each in columns))
    return changing if shares and columns else ChosenRows(questions.map(_keep_chosen), [])


def _count_chosen_past(writer: BundleWriter, piece: Piece) -> int:
    return sum(int((rows[IS_CHOSEN].to_numpy() & ~rows[IS_OUTPUT].to_numpy()).sum()) for rows in piece())


def _compare_new_rows(writer: BundleWriter, sample: Piece) -> _Comparison | None:
    """Compare the newest rows with the older half. Return None unless they meet the filter far more or less often."""
    rows = whole(sample).sort_by([(TIME, "descending"), (ID, "ascending")])
    flags = rows[IS_CHOSEN].to_numpy()
    newest = flags[: int(_NEWEST_SHARE * len(flags))]
    older = flags[len(flags) // 2 :]
    if has_become_rare(newest, older) or has_become_rare(~newest, ~older):
        return _Comparison(newest=float(newest.mean()), older=float(older.mean()))
    return None


def _keep_chosen(rows: pa.Table) -> pa.Table:
    return rows.filter(rows[IS_CHOSEN]).drop_columns(IS_CHOSEN)


def changes_over_time(columns: Sequence[tuple[str, str]], learnt_from: str) -> str:
    """Return the warning that `only` chooses the open questions alone. `learnt_from` describes the past ones."""
    table, column = columns[0]
    return (
        f"question.only reads {', '.join(f'{table}.{column}' for table, column in columns)}, which seems to change "
        f"over time, so today's values cannot choose past questions. The model is fitted and scored on {learnt_from}. "
        f"If it never changes after its row is created, add {column} to graph.tables.{table}.fixed"
    )

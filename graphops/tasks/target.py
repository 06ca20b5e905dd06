"""Works out what a window question's target means, and checks it against the tables' columns and first rows.

The target is what the labels are computed from: a table (`count: orders`), a column (`sum: orders.price`) or an SQL
expression. `of` is the name of the entity table. Each refusal names the nearest question that can be asked.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.databases.catalog import quoted
from graphops.io.ids import is_text
from graphops.io.inputs import first_batches
from graphops.io.kinds import Decision, decide
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.inspection import KIND_ROWS
from graphops.tasks.base import ITEM
from graphops.tasks.currencies import require_one_currency
from graphops.tasks.events import WORD, TargetRows
from graphops.tasks.formula import ColumnSource, Formula, find_source, names_table
from graphops.tasks.question import OF_A_TABLE, OF_A_VALUE, Question, split_name, table_and_column
from graphops.tasks.routes import routes_to_entities, tables_above
from graphops.tasks.when import CountingTime
from graphops.tasks.where import Condition, missing_column
from graphops.tasks.where_syntax import WHERE, column_references


def target_names(question: Question) -> list[str]:
    """Return the texts that may start with a table's name: the target, and each `table.column` in an expression."""
    names = [question.target]
    if question.kind in OF_A_VALUE:
        with suppress(InputError):  # It may be a column whose name is no SQL.
            names += [f"{table}.{name}" for table, name in column_references(question.target, "") if table]
    return names


def target_table(question: Question, tables: Collection[str], above: Callable[[str], Collection[str]]) -> str:
    """Return the table whose rows make the answers. In an expression, it is the one that points to all the others.

    Args:
        question: The question.
        tables: The names of all tables.
        above: Returns a table, and all the tables that its links lead to.
    """
    setting = f"question.{question.kind}"
    whole = split_name(question.target, tables)
    if whole and "." not in (whole[1] or ""):
        return whole[0]
    named = [found[0] for name in target_names(question) if (found := split_name(name, tables))]
    if named:
        return next((name for name in named if set(named) <= set(above(name))), named[0])
    if question.kind in OF_A_VALUE and (references := column_references(question.target, setting)):
        qualifier, name = max(references)
        if qualifier:
            table_and_column(qualifier, tables, setting)
        raise InputError(
            f"{setting} must name the table of each column, as in TABLE.{name}. The tables are {', '.join(tables)}"
        )
    return table_and_column(question.target, tables, setting)[0]


def reads_other_tables(sql: str, table: str) -> bool:
    """Return whether a `where` names a column of another table than its target."""
    return any(qualifier and not names_table(qualifier, table) for qualifier, _ in column_references(sql, WHERE))


def target_rows(dataset: Dataset, question: Question, of: str) -> TargetRows:
    """Return the reader of the rows that make a window question's answers."""
    setting = f"question.{question.kind}"
    name = target_table(question, dataset.tables, partial(tables_above, dataset))
    table = dataset.tables[name]
    if not table.rows:
        raise InputError(f"{setting}: the table {name!r} has no rows")
    named, column = split_name(question.target, [name]) or (None, None)
    if question.kind in OF_A_TABLE and column:
        raise InputError(
            f"{setting} takes a table, such as {name}. To count only some of its rows, add question.where. "
            f"To count the different values of a column, use question.distinct"
        )
    if question.kind not in OF_A_TABLE and named and not column:
        numbers = [each.name for each in table.features.columns if each.kind == "number"]
        raise InputError(
            f"{setting} takes a column, such as {name}.{next(iter(numbers), 'COLUMN')}. "
            "To count the rows of a table, use question.count"
        )
    routes = routes_to_entities(dataset, name, of, question.via)
    if not _has_event_times(dataset, name, of):
        raise InputError(f"{setting}: the rows of {name!r} have no time. Set graph.tables.{name}.time")
    condition = _condition(dataset, name, question.where) if question.where else None
    when = CountingTime.on(dataset, name, question.when) if question.when else None
    last_table, last_link = routes[0][-1]
    entity_columns = () if dataset.tables[of].files else dataset.tables[last_table].links[last_link].columns
    rows = TargetRows(name, routes, of, entity_columns, condition, when=when)
    if question.kind in OF_A_TABLE:
        return rows
    if question.kind == "list":
        return _with_item(dataset, rows, column or "")
    rows = _with_value(dataset, rows, question, column)
    if question.kind != "distinct" and rows.formula_gives != WORD:
        read = [*rows.deciding, *(origin.column or "" for origin in rows.parent_columns)]
        for each in rows.value_columns:
            require_one_currency(dataset, name, each, of, read)
    return rows


def _has_event_times(dataset: Dataset, name: str, of: str, seen: tuple[str, ...] = ()) -> bool:
    """Return whether the table's rows have a time, their own or a parent's.

    The entities' table does not count: the day on which a customer joined is no time for an order.
    """
    parents = {link.parent for link in dataset.tables[name].links.values()} - {of, name, *seen}
    timed = (parent for parent in parents if parent in dataset.timed)
    return bool(dataset.tables[name].clock) or any(_has_event_times(dataset, each, of, (*seen, name)) for each in timed)


def _condition(dataset: Dataset, name: str, sql: str) -> Condition | Formula:
    """Check `where`. If it reads only the target's own columns, a database may have evaluated it already."""
    table = dataset.tables[name]
    has_all_columns = all(table.files[0].column(column) for _, column in column_references(sql, WHERE))
    if has_all_columns and not reads_other_tables(sql, name):
        return Condition.on(sql, name, table, dataset.source.text, dataset.zone)
    return Formula.condition(dataset, name, sql, WHERE)


def _with_item(dataset: Dataset, rows: TargetRows, column: str) -> TargetRows:
    """Return the target rows with a list's item column, which is their own or that of a table they point to."""
    own = dataset.tables[rows.table]
    parents = {via: dataset.tables[link.parent] for via, link in own.links.items() if link.parent != rows.of}
    for via, table in [(None, own), *parents.items()]:
        links = {key.casefold(): key for key, link in table.links.items() if not (via and link.to)}
        if link := links.get(column.casefold()):
            return replace(rows, item=table.links[link].columns, item_link=link, item_via=via)
        if table.files and (spelled := table.files[0].column(column)):
            return replace(rows, item=(spelled,), item_via=via)
    raise missing_column("question.list", rows.table, column, own.files[0].types)


def _with_value(dataset: Dataset, rows: TargetRows, question: Question, column: str | None) -> TargetRows:
    """Return the target rows with the column or the expression that gives each its value."""
    setting = f"question.{question.kind}"
    source = None
    if column:
        with suppress(InputError):  # What follows the table's name may be the rest of an expression.
            source = find_source(dataset, rows.table, "", column, setting)
    sql = quoted(source.column.strip()) if source else question.target
    if question.kind == "distinct":
        formula = Formula.on(dataset, rows.table, sql, setting, parses_text=source is None)
        if pa.types.is_nested(formula.type):
            raise InputError(f"{setting} takes single values, and {question.target} gives {formula.type}")
        return replace(rows, formula=formula, formula_gives=ITEM)
    if source:
        table = dataset.tables[source.table]
        batches = first_batches(table.key, table.files, [source.column], (), KIND_ROWS)
        decision = decide(source.column, batches, dataset.source.text)
        _require_usable_column(question, table, source, decision)
        is_yes_or_no = question.kind == "next" and decision.example.lower() in ("true", "false")
        if decision.kind == "number" and not (source.route or is_yes_or_no):
            return replace(rows, amount=(source.column, decision.form))
        if decision.kind == "number" and not is_yes_or_no:
            sql += "::double"  # Text is then read as the numbers that it holds.
    formula = Formula.on(dataset, rows.table, sql, setting)
    value_type = formula.type
    if question.kind == "next" and question.above is None and is_text(value_type):
        return replace(rows, formula=formula, formula_gives=WORD)
    if not any(test(value_type) for test in _NUMERIC_TYPES):
        advice = ". For the time between two dates, write date_diff('day', START, END)" * pa.types.is_temporal(
            value_type
        )
        raise InputError(f"{setting} must give a number, and {question.target} gives {value_type}{advice}")
    return replace(rows, formula=formula)


_NUMERIC_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)


def _require_usable_column(question: Question, table: LinkedTable, source: ColumnSource, decision: Decision) -> None:
    """Refuse a column that holds no numbers, unless `next` can take its values as classes."""
    target = question.target
    is_link = any(
        table.files[0].column(each) == source.column for link in table.links.values() for each in link.columns
    )
    if question.kind == "next" and is_link:
        raise InputError(f"question.next: {target} points to another table. Ask for `list: {target}` with `k: 1`")
    takes_classes = question.kind == "next" and question.above is None
    if decision.kind == "number" or (takes_classes and decision.kind in ("category", "text")):
        return
    nearest = f"Ask for `next: {target}`, `distinct: {target}` or `list: {target}`, without `above`"
    if decision.kind == "time":
        nearest = f"To ask whether a row comes by some date, use `any: {source.table}` with that `within`"
    raise InputError(
        f"question.{question.kind}: {target} is a {decision.kind}, such as {decision.example!r}, and no number. "
        + (nearest if question.above is not None else nearest.removesuffix(", without `above`"))
    )

"""Evaluates SQL on the rows of one table: a question's `outcome`, or its `where`, which says which rows count.

If the table was copied from a database, the database has already evaluated the condition. For files, and for a
condition that the database does not understand, DuckDB evaluates it on each batch of rows.

A text column may hold numbers or times. A "reading" is a choice of which such columns to parse, and the first reading
with which the SQL runs is used.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError, did_you_mean
from graphops.io import cells
from graphops.io.databases.catalog import first_line
from graphops.io.databases.row_filter import RowFilter, read_evaluation, read_matches
from graphops.io.ids import is_text, plain
from graphops.io.inputs import Table, first_batches
from graphops.io.kinds import Decision, decide, read_moments, read_scalars
from graphops.io.settings import TextFormat
from graphops.io.tables import Batch, TableFile
from graphops.tasks.where_syntax import CLOCK_NAMES, WHERE, connect_sandboxed, impure_function, parse_condition

TRIAL_ROWS = 4096  # The number of rows on which an expression is tried before any work is done.


@dataclass(frozen=True)
class Expression:
    """A checked SQL expression on the rows of one table.

    Attributes:
        columns: Each column that it reads, with the way to parse its text as numbers or times, or else None.
        zone: The time zone in which it takes the hours and days of zoned timestamps.
        kept_words: Words such as NA that would mean a missing value in a text file, but are values in this expression.
        setting: The job's key that gave it, for messages.
    """

    sql: str
    table: str
    columns: Mapping[str, Decision | None]
    zone: str | None
    kept_words: tuple[str, ...] = ()
    setting: str = WHERE

    @staticmethod
    def checked(sql: str, setting: str, name: str, table: Table, text: TextFormat, zone: str | None) -> "Expression":
        """Check an expression by the rules of `where`, and try it on the table's first rows. DuckDB evaluates it."""
        parsed = parse_for_duckdb(sql, setting)
        columns, rows = _first_rows(parsed, setting, name, table)
        as_stored = Expression(
            normalise_accents(sql), name, dict.fromkeys(columns), zone, kept_words_of(parsed), setting
        )
        return _best_reading(as_stored, text_with_types(table, columns, text), rows)

    def evaluate(self, batch: Batch) -> pa.Array:
        """Return its value for each row."""
        import duckdb

        values = {
            name.strip(): read_column(batch, name, decision, self.kept_words) for name, decision in self.columns.items()
        }
        with connect_sandboxed(self.zone) as connection:
            rows = connection.from_arrow(pa.table(values or {"row": pa.nulls(len(batch.table))})).set_alias(self.table)
            try:
                return plain(pa.table(rows.select(duckdb.SQLExpression(self.sql))).column(0))
            except (duckdb.Error, OSError) as error:
                raise InputError(f"{self.setting}: {first_line(error)}") from None


@dataclass(frozen=True)
class Condition(Expression):
    """An expression that is true or false. If it `is_evaluated`, a database has given the answer for each row."""

    is_evaluated: bool = False

    @staticmethod
    def on(sql: str, name: str, table: Table, text: TextFormat, zone: str | None) -> "Condition":
        """Check the condition and try it on the table's first rows, so that a mistake shows before any work is done."""
        parsed = parse_condition(sql)
        file = table.files[0]
        columns, rows = _first_rows(parsed, WHERE, name, table)
        as_stored = Condition(normalise_accents(sql), name, dict.fromkeys(columns), zone, kept_words_of(parsed))
        evaluation = None if file.dialect or file.is_array else read_evaluation(file.found.location, sql)
        if evaluation and not evaluation.rejection:
            evaluated = replace(as_stored, is_evaluated=True)
            if not evaluation.has_typed_columns:
                _refuse_comparison_as_text(evaluated, parsed, text_with_types(table, columns, text), rows)
                _refuse_numbers_against_dates(parsed, rows)
            return evaluated
        try:
            if parsed.unknown_functions:
                raise impure_function(min(parsed.unknown_functions))
            return _best_reading(as_stored, text_with_types(table, columns, text), rows)
        except InputError as error:
            if evaluation:
                raise InputError(f"{error}. {evaluation.product} cannot evaluate it: {evaluation.rejection}") from None
            raise

    def evaluate(self, batch: Batch) -> pa.Array:
        answers = super().evaluate(batch)
        if not pa.types.is_boolean(answers.type):
            raise InputError(f"question.where must be true or false for a row, but it gives {answers.type}")
        return answers

    def holds(self, batch: Batch) -> np.ndarray:
        """Return whether each row meets the condition. As in SQL, a row for which it is NULL does not."""
        if self.is_evaluated:
            return read_matches(batch.file.found.location, batch.first_row, len(batch.table))
        return self.evaluate(batch).fill_null(False).to_numpy(zero_copy_only=False)


_Read = TypeVar("_Read", bound=Expression)
_Choice = TypeVar("_Choice")


def parse_for_duckdb(sql: str, setting: str) -> RowFilter:
    """Parse an expression that no database will evaluate, so that it may call only DuckDB's own functions."""
    parsed = parse_condition(sql, setting)
    if parsed.unknown_functions:
        raise impure_function(min(parsed.unknown_functions), setting)
    return parsed


def missing_column(setting: str, table: str, wanted: str, known: Iterable[str]) -> InputError:
    if wanted.casefold() in CLOCK_NAMES:
        return InputError(f"{setting} cannot read {wanted}, since past answers must be the same tomorrow. Write a date")
    return InputError(f"{setting}: {table!r} has no column {wanted!r}. {did_you_mean(wanted, known)}")


def read_column(batch: Batch, name: str, decision: Decision | None, kept_words: Sequence[str]) -> pa.Array:
    """Return a column in the type in which an expression compares it. `Expression` explains the arguments."""
    values = plain(batch.table[name])
    if not is_text(values.type):
        return values
    if decision is None:
        if batch.file.dialect:  # a text file has no other way to write NULL than with a word
            is_kept = pc.is_in(values, pa.array(kept_words, values.type))
            nulls = pa.nulls(len(values), values.type)  # given a scalar, Arrow 22 garbles a slice of an array
            values = pc.if_else(pc.or_(is_kept, cells.without_null_words(values).is_valid()), values, nulls)
        return cells.normalised(values.cast(pa.large_string()), "NFC")  # macOS writes accents apart from letters
    if decision.kind == "time":
        zone = "UTC" if cells.names_a_zone(decision.example) else None
        return read_moments(batch, name, decision.form).cast(pa.timestamp("us", zone))
    numbers = pa.array(read_scalars(batch, name, "number", decision.form), from_pandas=True)
    return numbers.cast(pa.bool_()) if decision.example.lower() in ("true", "false") else numbers


def _first_rows(parsed: RowFilter, setting: str, name: str, table: Table) -> tuple[list[str], Batch]:
    """Return the file's spelling of the columns that an expression reads, and their first rows."""
    file = table.files[0]
    columns = []
    for wanted in parsed.columns:
        if (column := file.column(wanted)) is None:
            raise missing_column(setting, name, wanted, file.types)
        columns.append(column)
    return columns, next(first_batches(table.key, table.files, columns or list(file.types)[:1], (), TRIAL_ROWS))


def normalise_accents(sql: str) -> str:
    """Return the SQL with each accent joined to its letter, as `read_column` returns text."""
    return unicodedata.normalize("NFC", sql)


def kept_words_of(parsed: RowFilter) -> tuple[str, ...]:
    """Return the words that must not be read as null: the SQL's own strings, and "none", which is often a category."""
    return *parsed.strings, "none"


def text_with_types(table: Table, columns: list[str], text: TextFormat) -> dict[str, Decision]:
    """Return the text columns that hold numbers or times, each with the way in which they are written."""
    decisions = {
        column: decide(column, first_batches(table.key, table.files, [column], (), TRIAL_ROWS), text)
        for column in columns
        if is_text(table.files[0].types[column])
    }
    return {column: decision for column, decision in decisions.items() if decision.kind in ("number", "time")}


def readings_of(typed: Mapping[str, Decision], file: TableFile) -> list[Mapping[str, Decision]]:
    """Return the sets of text columns to parse, the best first. `day like '2025%'` works only on the text itself."""
    times = {column: decision for column, decision in typed.items() if decision.kind == "time"}
    numbers = {column: decision for column, decision in typed.items() if decision.kind == "number"}
    # Digits in a file that declares them to be strings are codes, unless the expression treats them as numbers.
    return [typed, times, numbers, {}] if file.dialect else [times, typed, {}, numbers]


def first_that_works(choices: Iterable[_Choice], attempt: Callable[[_Choice], object]) -> _Choice:
    """Return the first choice that `attempt` accepts. If there is none, raise the error of the first."""
    errors = []
    for choice in choices:
        try:
            attempt(choice)
            return choice
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _best_reading(as_stored: _Read, typed: Mapping[str, Decision], rows: Batch) -> _Read:
    readings = (replace(as_stored, columns={**as_stored.columns, **each}) for each in readings_of(typed, rows.file))
    return first_that_works(readings, lambda reading: reading.evaluate(rows))


def _refuse_comparison_as_text(
    evaluated: Condition, parsed: RowFilter, typed: Mapping[str, Decision], rows: Batch
) -> None:
    """Refuse a condition whose answer depends on whether text stands for numbers or dates.

    A table that was imported into SQLite from CSV holds only text, and there '9.5' > 10 is true. ISO dates sort
    correctly as text, and a condition that puts a number in quotes asks for text.
    """
    quotes_a_number = any(re.fullmatch(r"[\d.]+", text) for text in parsed.strings)
    for column, decision in typed.items():
        if decision.form == cells.ISO or (decision.kind == "number" and quotes_a_number) or parsed.unknown_functions:
            continue
        by_type = replace(evaluated, is_evaluated=False, columns={**evaluated.columns, **typed})
        as_text = replace(by_type, columns={**by_type.columns, column: None})
        try:
            answers = by_type.holds(rows)
        except InputError:  # the condition uses the column as text
            continue
        if not np.array_equal(answers, evaluated.holds(rows)) and not _gives_answers(as_text, rows, answers):
            cast = "timestamp" if decision.kind == "time" else "double"
            raise InputError(
                f"question.where: the database holds {column!r} as text, such as {decision.example!r}, and would "
                f"compare it letter by letter. Write {column}::{cast} in the condition to compare its values"
            )


def _refuse_numbers_against_dates(parsed: RowFilter, rows: Batch) -> None:
    """Refuse to compare seconds since 1970 with a quoted date. SQLite takes every number to be less than any text."""
    dates = [text for text in parsed.strings if re.match(r"\d{4}-\d\d-\d\d", text)]
    if dates and not parsed.functions and not any(is_text(each) for each in rows.table.schema.types):
        raise InputError(
            f"question.where compares a number with the text {dates[0]!r}. If the column holds seconds since 1970, "
            "write datetime(COLUMN, 'unixepoch') in its place"
        )


def _gives_answers(condition: Condition, rows: Batch, answers: np.ndarray) -> bool:
    try:
        return np.array_equal(condition.holds(rows), answers)
    except InputError:
        return False

"""Reads a row question's `outcome`, which is a column or an SQL expression, and encodes it as labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.graph import is_labelled
from graphops.io.databases.catalog import quoted
from graphops.io.ids import plain
from graphops.io.inputs import first_batches
from graphops.io.labels import (
    LabelSummary,
    Target,
    choose_target,
    encode_labels,
    merge_label_summaries,
    read_labels,
    recoded,
    summarise_labels,
    unlabelled_rows,
)
from graphops.io.settings import GraphSource
from graphops.io.tables import Batch
from graphops.partition.warnings import warnings_about_labels
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset, LinkedTable
from graphops.tables.inspection import KIND_ROWS
from graphops.tables.joins import Joins, Piece
from graphops.tables.scan import scan
from graphops.tasks.base import LABEL
from graphops.tasks.where import Expression

_SETTING = "question.outcome"
_LABEL_BYTES = 24


@dataclass(frozen=True)
class OutcomeReader:
    """Reads the outcome of each row. It is null while the row is open.

    Attributes:
        source: The job's settings, which may state the kind of label.
        columns: The table's columns that the outcome is made of.
        is_column: Whether the outcome is a plain column rather than an expression.
        expression: The SQL that computes the outcome. A column that already has a type needs none.
    """

    source: GraphSource
    columns: tuple[str, ...]
    is_column: bool
    expression: Expression | None

    @staticmethod
    def on(dataset: Dataset, of: str, text: str) -> "OutcomeReader":
        """Check the outcome on the first rows of the table `of`."""
        table = dataset.tables[of]
        file = table.files[0]
        column = column_named(text, of, table)
        expression = None
        if column is None or file.dialect:
            sql = text if column is None else quoted(column.strip())
            expression = Expression.checked(sql, _SETTING, of, table, dataset.source.text, dataset.zone)
        columns = tuple(expression.columns) if expression else (column or "",)
        if not columns:
            raise InputError(f"{_SETTING} reads no column of {of!r}")
        outcome = OutcomeReader(dataset.source, columns, column is not None, expression)
        if pa.types.is_temporal(outcome.type_in(table)):
            raise InputError(
                f"{_SETTING} must be a class or a number, and {text!r} is a time. "
                "For the time that something takes, write date_diff('day', START, END)"
            )
        return outcome

    def values(self, batch: Batch) -> pa.Array:
        """Return the outcomes as the user would write them."""
        return self.expression.evaluate(batch) if self.expression else plain(batch.table[self.columns[0]])

    def type_in(self, table: LinkedTable) -> pa.DataType:
        return self.values(next(first_batches(table.key, table.files, self.columns, (), KIND_ROWS))).type

    def as_labels(self, batch: Batch, values: pa.Array) -> pa.Array:
        """Return the batch's `values` in the form of `read_labels`."""
        typed = Batch(pa.table({_SETTING: values}), replace(batch.file, dialect=None), batch.first_row)
        return read_labels(typed, [_SETTING], self.source)

    def labelling(self, joins: Joins, table: LinkedTable, saved: Target | None) -> Plan["Labelling"]:
        """Read every outcome, and decide whether they are classes or numbers. `saved` is a saved model's target."""
        rows = scan(table, self.columns, (), _LABEL_BYTES, self._read)
        summary = merge_label_summaries((yield from joins.each(rows, _summarise)))
        found = choose_target(summary, self.source, _SETTING)
        kind = self.type_in(table)
        if found and (pa.types.is_boolean(kind) or pa.types.is_integer(kind)):
            found = replace(found, declared=kind)
        target = saved or found
        if target is None:
            raise InputError(f"{_SETTING} is null in every row, so there is nothing to learn from")
        warnings = list(warnings_about_labels(found, self.source, summary)) if found else []
        return Labelling(self, found, target, warnings)

    def _read(self, batch: Batch, order: np.ndarray) -> pa.Table:
        return pa.table({LABEL: self.as_labels(batch, self.values(batch))})


@dataclass(frozen=True)
class Labelling:
    """Encodes outcomes as labels.

    Attributes:
        outcome: The reader of the outcomes.
        found: The kind of label that today's outcomes imply, or None if all rows are open.
        target: The model's kind of label. It differs from `found` only if the model was saved earlier.
        warnings: Warnings about values that were taken to mean "unknown".
    """

    outcome: OutcomeReader
    found: Target | None
    target: Target
    warnings: Sequence[str]

    def labels(self, batch: Batch, values: pa.Array) -> np.ndarray:
        if self.found is None:
            return unlabelled_rows(self.target, len(values))
        labels = encode_labels(self.outcome.as_labels(batch, values), self.found)
        return labels if self.found is self.target else recoded(self.target, self.found, labels)

    def is_open(self, batch: Batch) -> np.ndarray:
        return ~is_labelled(self.labels(batch, self.outcome.values(batch)))


def column_named(text: str, of: str, table: LinkedTable) -> str | None:
    """Return the file's spelling of the column that `paid_at` or `invoices.paid_at` names, if there is one."""
    names = [text, text[len(of) + 1 :]] if text.casefold().startswith(f"{of.casefold()}.") else [text]
    return next(filter(None, map(table.files[0].column, names)), None)


def _summarise(writer: BundleWriter, piece: Piece) -> LabelSummary:
    return merge_label_summaries([summarise_labels(plain(rows[LABEL]), untyped=False) for rows in piece()])

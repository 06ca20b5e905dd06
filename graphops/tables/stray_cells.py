"""Counts stray cells, which are words in a text column of numbers and are read as missing values.

If a Parquet file or a database declares a column as text, graphops only guesses from its first rows that it holds
numbers. A few cells such as "12a" then do not stop the run, as they would in a CSV file or in a question's target.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.features import FeatureColumn
from graphops.io.ids import TEXT, plain
from graphops.io.kinds import stray_cells
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import LinkedTable
from graphops.tables.joins import Joins, Piece
from graphops.tables.scan import is_guessed_number, scan

_MAX_STRAY_SHARE = 0.01  # A larger share suggests a second format rather than typing errors. This is a judgement.
_STRAY = "stray"


def check_stray_cells(joins: Joins, table: LinkedTable) -> Plan[list[str]]:
    """Return a warning for each feature column with a few stray cells, and refuse a column with many."""
    warnings = []
    for column in table.features.columns:
        if not any(is_guessed_number(file, column) for file in table.files):
            continue
        rows = scan(table, [column.name], (), 16, partial(_read_strays, column))
        parts = yield from joins.each(rows, _count)
        cells = sum(part[0] for part in parts)
        if not (strays := sum(part[1] for part in parts)):
            continue
        example = next(part[2] for part in parts if part[1])
        problem = (
            f"{table.key}: {strays:,} of the {cells:,} cells of {column.name!r} are not numbers, such as {example!r}"
        )
        advice = f"Correct them, or set {table.key}.kinds.{column.name} to category or ignore"
        if strays > max(1, _MAX_STRAY_SHARE * cells):
            raise InputError(f"{problem}. {advice}")
        warnings.append(f"{problem}, and are read as missing. {advice}")
    return warnings


def _read_strays(column: FeatureColumn, batch: Batch, order: np.ndarray) -> pa.Table:
    """Return a row for each cell that is not null, with its text if it is a stray."""
    text = plain(batch.table[column.name]).drop_null().cast(TEXT)
    return pa.table({_STRAY: pc.if_else(stray_cells(text, column.form), text, None)})


def _count(writer: BundleWriter, piece: Piece) -> tuple[int, int, str]:
    """Return the number of cells, the number of strays, and the first stray."""
    cells = 0
    strays = 0
    example = ""
    for table in piece():
        found = table[_STRAY].drop_null()
        cells += len(table)
        strays += len(found)
        example = example or "".join(found[:1].to_pylist())[:60]
    return cells, strays, example

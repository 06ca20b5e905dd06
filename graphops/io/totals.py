"""Finds the rows of totals that a spreadsheet leaves below a table."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io import cells
from graphops.io.location import Location
from graphops.io.text import Dialect, read_text, split_rows

_LABEL = re.compile(
    r"(?i)((grand|overall) )?(totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt(summe|ergebnis)?|average|mean"
    r"|итого|合計|合计|总计):?"
)
_LAST_LINES = 20  # This many lines at the end are searched, which leaves room for blank rows around the totals.
_ROUNDING = 0.005  # This is the largest rounding error of a total that is shown to the cent.


def find_totals(location: Location, dialect: Dialect, end: str) -> tuple[tuple[str, ...], ...]:
    """Return the last rows of a file that summarise the rows above them. `end` is the text at the file's end.

    A label such as "Total", or an empty first cell, only raises the suspicion, since a customer may be called Total.
    The row is a summary if one of its numbers is the sum of its column, or if its label stands among numbers or dates.
    """
    if not dialect.has_header:
        return ()
    last_lines = "\n".join(end.rsplit("\n", _LAST_LINES + 1)[1:])
    rows = [row for _, row in split_rows(last_lines, dialect) if any(row)]
    labelled = list(takewhile(_is_labelled, reversed(rows)))
    suspects = [row for row in labelled or [row for row in rows[-1:] if not row[0]] if len(row) == len(dialect.names)]
    if not suspects:
        return ()
    sums = np.zeros((2, len(dialect.names)))
    words = np.zeros(len(dialect.names), int)
    filled = np.zeros(len(dialect.names), int)
    for table in read_text(location, dialect, dialect.names, (), Counter()):
        for position, column in enumerate(table.columns):
            values = cells.without_null_words(column.combine_chunks()).drop_null()
            sums[:, position] += np.nansum(_as_numbers(values), axis=1)
            words[position] += pc.sum(pc.invert(pc.match_substring_regex(values, r"^\W?\d"))).as_py() or 0
            filled[position] += len(values)

    # The suspects are among the rows that were read, so their own values are subtracted again.
    suspect_values = np.array([_as_numbers(pa.array(row)) for row in suspects])
    sums_above = sums - np.nansum(suspect_values, axis=0)
    is_sum = (
        np.isclose(suspect_values, sums_above, rtol=1e-9, atol=_ROUNDING)
        & (sums_above != 0)
        & (filled > len(suspects) + 2)
    )
    labels = np.sum([[bool(_LABEL.fullmatch(cell)) for cell in row] for row in suspects], axis=0)
    is_out_of_place = (labels > 0) & (words == labels) & (filled > labels)
    return tuple(map(tuple, suspects)) if is_sum.any() or is_out_of_place.any() else ()


def _is_labelled(row: Sequence[str]) -> bool:
    """Return whether the row's first non-empty cell is a word such as "Total"."""
    return _LABEL.fullmatch(next(filter(None, row))) is not None


def _as_numbers(text: pa.Array) -> np.ndarray:
    """Parse the cells in each number format, with one row for each format and NaN where a cell is not a number."""
    forms = (cells.POINT, cells.COMMA)
    return np.array([cells.parse_written_numbers(text, form).to_numpy(zero_copy_only=False) for form in forms])

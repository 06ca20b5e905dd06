"""Uses the content of files to tell tables from the documents beside them, such as a README or a manifest."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.formats import json_object
from graphops.io.location import Location
from graphops.io.text import PARQUET_MAGIC, decoded

# These three values are judgements.
_START_BYTES = 1 << 16
_FIRST_LINES = 50
# In a table, this share of the first lines have the same number of fields. The rest may be titles or broken rows.
_MIN_CONSISTENT_SHARE = 0.75
_JSON_KEY = re.compile(r'"([^"\\]+)"\s*:')


def _first_lines(location: Location) -> list[str]:
    """Return a text file's first lines that are not blank, or none for a binary file. Any byte is accepted as text."""
    try:
        text = next(decoded(location, "latin-1", _START_BYTES), "")
    except InputError:
        return []
    return [line for line in text.split("\n") if line.strip()][:_FIRST_LINES]


def _is_parquet(location: Location) -> bool:
    with location.open() as source:
        return source.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC


def _width(lines: Sequence[str]) -> int:
    """Return the number of fields that most lines have, or 0 if no delimiter splits them consistently."""
    splits = [[next(csv.reader([line[:_START_BYTES]], delimiter=mark)) for line in lines] for mark in ",;\t|\x01"]
    splits.append([line.split() if re.search(r"\d", line) else [] for line in lines])
    for rows in splits:
        for width, count in Counter(map(len, rows)).most_common(1):
            if width > 1 and count > max(1, _MIN_CONSISTENT_SHARE * (len(lines) - 1)):
                return width
    return 0


def holds_a_table(location: Location) -> bool:
    """Return whether the file is Parquet, or has several lines that are JSON objects or have equally many fields."""
    if _is_parquet(location):
        return True
    lines = _first_lines(location)
    if lines and lines[0].lstrip()[0] in "{[":
        return len(lines) > 1 and json_object(lines[0]) is not None
    return _width(lines) > 0


def holds_a_json_array(location: Location) -> bool:
    """Return whether the file is one JSON array of objects, which is data in an unsupported format."""
    return re.match(r"\s*\[\s*\{", "".join(_first_lines(location))) is not None


def _column_names(location: Location) -> set[str]:
    """Return the words of a file's column names. For a document, these are the words of its first line."""
    if _is_parquet(location):
        try:
            with location.open() as source:
                text = " ".join(pq.read_schema(source).names)
        except pa.ArrowInvalid:  # The reader reports the damage.
            return set()
    else:
        lines = _first_lines(location) or [""]
        is_json = lines[0].lstrip().startswith(("{", "["))
        text = " ".join(_JSON_KEY.findall("".join(lines))) if is_json else lines[0]
    return set(re.findall(r"\w+", text.casefold()))


def is_part_of(location: Location, table: Location) -> bool:
    """Return whether a file holds more rows of the same table as the file `table`.

    It does if the two share most of their column names, or are text of the same type and width. Since columns come and
    go, one shared name is enough for Parquet and JSON lines.
    """
    names = _column_names(location)
    table_names = _column_names(table)
    if 2 * len(names & table_names) > len(names | table_names):
        return True
    if _is_parquet(location) or location.name.endswith(".json"):
        return bool(names & table_names) and holds_a_table(location)
    if location.name.rpartition(".")[2] != table.name.rpartition(".")[2]:
        return False
    return _width(_first_lines(location)) == _width(_first_lines(table)) > 0

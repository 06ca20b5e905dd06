"""Working out how a text file is written from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from graphops.errors import InputError
from graphops.io.settings import TextFormat

SAMPLE_BYTES = 1 << 20
WHITESPACE = "whitespace"
COMMA_NUMBER = r"^([-+]?\d+),(\d+([eE][-+]?\d+)?)$"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf)")
_FLOAT_ID = re.compile(r"-?\d+[.,]0+|-?\d(\.\d+)?[eE]\+\d\d")
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_SAMPLE_LINES, _TITLE_LINES = 500, 30


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    names: tuple[str, ...]
    has_header: bool
    skip_lines: int  # titles, comments and the header
    comment: str
    decimal_comma: bool
    float_columns: tuple[str, ...]  # every value is a whole number written as a float
    bytes_per_row: float
    keeps_blank_rows: bool = False  # where the row number is the id, a blank row is a node too

    def describe(self) -> str:
        delimiter = self.delimiter if self.delimiter == WHITESPACE else repr(self.delimiter)
        above = self.skip_lines - self.has_header
        return ", ".join(
            [f"{self.encoding} text split at {delimiter}", "with a header" if self.has_header else "no header"]
            + [f"{above} leading lines skipped"] * bool(above)
            + ["decimal commas"] * self.decimal_comma
        )


def sniff(sample: bytes, name: str, wanted: TextFormat, is_column_name: Callable[[str], bool]) -> Dialect:
    encoding, text = _decode(sample, name, wanted.encoding)
    lines = re.split(r"\r\n|\r|\n", text)
    lines = lines[:-1] if len(sample) == SAMPLE_BYTES and len(lines) > 1 else lines
    numbered = [(number, line) for number, line in enumerate(lines) if line.strip()]
    comment = _comment_mark([line for _, line in numbered], name) if wanted.comment is None else wanted.comment
    numbered = [(number, line) for number, line in numbered if not (comment and line.startswith(comment))]
    numbered = numbered[:_SAMPLE_LINES]
    delimiter = wanted.delimiter or _delimiter([line for _, line in numbered], is_column_name)
    rows = [(number, row) for number, line in numbered if any(row := _fields(line, delimiter))]
    if not rows:
        raise InputError(f"{name} holds no rows")

    start = _table_start([row for _, row in rows], is_column_name)
    first_line, first = rows[start]
    body = [row for _, row in rows[start + 1 :] if len(row) == len(first)]
    has_header = _has_header(first, body, name, is_column_name) if wanted.header is None else wanted.header
    names = [f"column_{number}" for number in range(1, len(first) + 1)]
    if has_header:
        names = [given or f"Unnamed: {number}" for number, given in enumerate(first)]
    else:
        body = [first, *body]
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise InputError(f"{name} has two columns called {repeated[0]!r}; rename one")
    columns = dict(
        zip(names, ([value for value in column if value] for column in zip(*body, strict=True)), strict=False)
    )
    commas = delimiter == ";" and any(re.match(COMMA_NUMBER, value) for row in body for value in row)
    return Dialect(
        encoding,
        delimiter,
        tuple(names),
        has_header,
        first_line + has_header,
        comment,
        commas if wanted.decimal is None else wanted.decimal == ",",
        tuple(column for column, values in columns.items() if values and all(map(_FLOAT_ID.fullmatch, values))),
        len(sample) / len(lines),
    )


def _decode(sample: bytes, name: str, wanted: str | None) -> tuple[str, str]:
    encoding = next((encoding for mark, encoding in _BOMS.items() if sample.startswith(mark)), wanted or "utf-8")
    if encoding == "utf-8" and len(sample) >= 8 and sample.count(0) >= len(sample) // 4:
        encoding = "utf-16-le" if sample[1::2].count(0) > sample[0::2].count(0) else "utf-16-be"
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample)
    except LookupError:
        raise InputError(f"graph.text.encoding: {encoding!r} is not an encoding that Python knows") from None
    except UnicodeError:
        text = None
    if b"\0" in sample if text is None else re.search(r"[\x00-\x08]", text):
        raise InputError(f"{name} is neither Parquet nor text; export it as Parquet or CSV")
    if text is None:
        raise encoding_error(name, encoding)
    return encoding, text


def encoding_error(name: str, encoding: str) -> InputError:
    return InputError(f"{name} is not {encoding} text. Set graph.text.encoding, such as cp1252 for Windows")


def _comment_mark(lines: list[str], name: str) -> str:
    """Only a file that opens with a comment has any, since ids such as hashtags may start with the mark too."""
    if not lines or lines[0][0] not in "#%":
        return ""
    mark = lines[0][0]
    first_data = next((number for number, line in enumerate(lines) if line[0] != mark), 0)
    if any(re.match(mark + r"\w", line) for line in lines[first_data:]):
        raise InputError(
            f"{name} has lines that start with {mark!r} and may be comments or ids. "
            f"Set graph.text.comment to {mark!r} or to ''"
        )
    return mark


def _fields(line: str, delimiter: str) -> list[str]:
    if delimiter == WHITESPACE:
        line, delimiter = " ".join(line.split()), " "
    try:
        return [value.strip() for value in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _delimiter(lines: list[str], is_column_name: Callable[[str], bool]) -> str:
    """The one that reveals a known header, then the one that splits the most lines alike."""

    def merit(delimiter: str) -> tuple[bool, int]:
        rows = [_fields(line, delimiter) for line in lines[:100]]
        width, alike = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        named = any(len(row) == width and any(map(is_column_name, row)) for row in rows[:_TITLE_LINES])
        return (named, alike) if width > 1 else (False, 0)

    merits = {delimiter: merit(delimiter) for delimiter in ("\t", ";", "|", ",", WHITESPACE)}
    spaced = merits.pop(WHITESPACE)
    best = max(merits, key=merits.__getitem__)
    if spaced[1] > 2 * merits[best][1] or (best == "\t" and spaced > merits[best]):
        return WHITESPACE
    return best if merits[best][1] else ","


def _table_start(rows: list[list[str]], is_column_name: Callable[[str], bool]) -> int:
    """Skips titles: lines above a known header, or leading lines of words that do not fill the table's width."""
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    for number, row in enumerate(rows[:_TITLE_LINES]):
        if any(map(is_column_name, row)) and (len(row) == width or sum(map(is_column_name, row)) > 1):
            above_is_data = any(len(above) == width and all(above) for above in rows[:number])
            if not above_is_data or (sum(map(is_column_name, row)) > 1 and number < 5):
                return number
    for number, row in enumerate(rows[:_TITLE_LINES]):
        if (len(row) == width and sum(map(bool, row)) >= min(2, width)) or _NUMBER.fullmatch(row[0]):
            return number
    return 0


def _has_header(first: list[str], body: list[list[str]], name: str, is_column_name: Callable[[str], bool]) -> bool:
    words = [value for value in first if value and not _NUMBER.fullmatch(value)]
    if not words:
        return False
    reappear = {value for row in body for value in row}.intersection(words)
    known = sum(map(is_column_name, words))
    word_over_numbers = any(
        value in words and any(column) and all(_NUMBER.fullmatch(cell) for cell in column if cell)
        for value, *column in zip(first, *body, strict=True)
    )
    if known > 1 or word_over_numbers or (known and not reappear):
        return True
    if not known and (reappear or (len(words) < len(first) and all(first))):
        return False
    raise InputError(f"cannot tell whether the first row of {name}, {first[:4]}, is a header. Set graph.text.header")

"""Reads delimited text in blocks of bounded size. Every value stays a string, and an empty one becomes null."""

import codecs
import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from graphops.errors import InputError
from graphops.io import workbook
from graphops.io.location import Location

PARQUET_MAGIC = b"PAR1"
WHITESPACE = "whitespace"
COMMA_NUMBER = r"^([-+]?\d+),(\d+([eE][-+]?\d+)?)$"
_BLOCK_BYTES = 4 << 20
_MAX_RECORD_CHARACTERS = 64 << 20
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}
_ZIP = b"PK\x03\x04"


@dataclass(frozen=True)
class Dialect:
    """Everything that is needed to split one text file into rows and columns."""

    encoding: str
    bytes_per_row: float
    delimiter: str = WHITESPACE
    quote: str = '"'
    escape: str = ""
    is_stated: bool = False  # Whether the job states the quoting.
    comment: str = ""
    names: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # For a file without a header: the column names from a comment or from the format.
    has_header: bool = False
    leading: tuple[str, ...] = ()  # The titles and comments above the table.
    totals: tuple[tuple[str, ...], ...] = ()  # The rows of totals below the table.
    sheet: str | None = None  # The name of the sheet, if the text comes from a workbook.
    null_id: str = ""  # A word that stands for a missing id.
    decimal_comma: bool = False
    is_decimal_stated: bool = False  # Whether the job states the decimal mark, so that it is not guessed.
    float_columns: tuple[str, ...] = ()  # The columns in which every value is an integer that is written as a float.
    keeps_blank_rows: bool = False  # Whether blank rows are kept, as they must be when the row number is the id.
    format: str = ""  # The name of the format, if it is not CSV.
    # The function that splits a line of such a format into fields.
    split_line: Callable[[str], list[str]] | None = None

    def describe(self) -> str:
        """Say how the file is read, for the plan and the report."""
        delimiter = self.delimiter if self.delimiter == WHITESPACE else repr(self.delimiter)
        layout = f"the sheet {self.sheet!r}" if self.sheet else f"text split at {delimiter}"
        return ", ".join(
            [self.format or f"{layout}, {'with a' if self.has_header else 'no'} header"]
            + [f"{len(self.leading)} leading lines skipped"] * bool(self.leading)
            + [f"the row of totals {list(row[:4])} skipped" for row in self.totals]
            + ["decimal commas"] * self.decimal_comma
        )


def is_compressed(head: bytes) -> bool:
    return head.startswith((*_CODECS, _ZIP))


@contextmanager
def _open_bytes(location: Location) -> Iterator[pa.NativeFile]:
    """Open a file, and decompress it if its magic bytes say that it is compressed."""
    with location.open() as source:
        magic = source.read_at(4, 0)
        source.seek(0)
        if magic == _ZIP:
            yield _only_member(zipfile.ZipFile(source), location)
        else:
            codec = next((codec for mark, codec in _CODECS.items() if magic.startswith(mark)), None)
            yield pa.CompressedInputStream(source, codec) if codec else source


def _only_member(archive: zipfile.ZipFile, location: Location) -> IO[bytes]:
    names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
    if len(names) != 1:
        raise InputError(
            f"{location} is an archive of {len(names)} files. Unpack it, or end its name in .xlsx if it is a workbook"
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise InputError(f"{location} cannot be unpacked: {error}") from None


def _line_start(source: pa.NativeFile, at: int) -> int:
    """Return the offset of the first line that starts at or after the byte `at`."""
    while 0 < at < source.size():
        ahead = source.read_at(min(1 << 16, source.size() - at), at - 1)
        if b"\n" in ahead:
            return at + ahead.index(b"\n")
        at += len(ahead)
    return at


def decoded(
    location: Location, encoding: str, size: int = _BLOCK_BYTES, byte_range: tuple[int, int] | None = None
) -> Iterator[str]:
    """Yield a file's text in blocks of whole lines, each about `size` bytes long.

    Every line ending becomes a newline, and a byte-order mark overrides `encoding`. With a `byte_range`, only the lines
    that start in it are read.
    """
    import webencodings

    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    rest = ""
    try:
        with _open_bytes(location) as source:
            if byte_range:
                first, stop = (_line_start(source, at) for at in byte_range)
                source = source.get_stream(first, stop - first)
            fallback = webencodings.Encoding(encoding, codecs.lookup(encoding))
            for text in webencodings.iter_decode(iter(lambda: source.read(size), b""), fallback, "strict")[0]:
                if "\0" in text:
                    raise InputError(
                        f"{location} is neither Parquet nor text in {encoding}, as it holds NUL bytes. If it is text, "
                        "remove them, or set graph.text.encoding, such as utf-16-le"
                    )
                if len(rest) > _MAX_RECORD_CHARACTERS:
                    raise UnicodeError
                lines, newline, rest = (rest + newlines.decode(text)).rpartition("\n")
                if newline:
                    yield lines + newline
    except UnicodeError:
        advice = "If it is text, set graph.text.encoding, such as cp1252 for Windows"
        raise InputError(f"{location} is neither Parquet nor text in {encoding}. {advice}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{location} is truncated or damaged: {error}") from None
    except OSError as error:
        if re.search(r"(?i)compress|zlib|zstd", str(error)):
            raise InputError(f"{location} is truncated or damaged: {error}") from None
        raise
    if rest := rest.rstrip("\x1a"):
        yield rest + "\n"


def split_rows(text: str, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number, from 0, and its fields. A comment has none, and a blank line one empty field."""
    csv.field_size_limit(_MAX_RECORD_CHARACTERS)
    is_spaced = dialect.delimiter == WHITESPACE
    lines = enumerate(io.StringIO(text))
    for number, line in lines:
        if dialect.comment and line.startswith(dialect.comment):
            yield number, []
        elif dialect.split_line:
            yield number, dialect.split_line(line) if line.strip() else [""]
        elif not (dialect.quote and dialect.quote in line):
            yield number, [field.strip() for field in line.split(None if is_spaced else dialect.delimiter)] or [""]
        else:
            record = chain([line.strip() + "\n" if is_spaced else line], (more for _, more in lines))
            options: dict[str, Any] = {"quotechar": dialect.quote, "escapechar": dialect.escape or None}
            reader = csv.reader(
                record, delimiter=" " if is_spaced else dialect.delimiter, skipinitialspace=True, **options
            )
            yield number, [field.strip(" \t") for field in next(reader)]


def read_text(
    location: Location,
    dialect: Dialect,
    columns: Sequence[str],
    ids: Collection[str],
    dropped: Counter[str],
    byte_range: tuple[int, int] | None = None,
) -> Iterator[pa.Table]:
    """Yield some columns of a text file, one table for each block of lines.

    Args:
        location: The file.
        dialect: How it is written.
        columns: The columns to read.
        ids: Those of them that hold ids, whose spelling must be kept.
        dropped: Counts the lines that are skipped, by reason.
        byte_range: Read only the lines that start in these bytes.
    """
    lines_before = len(dialect.leading) + dialect.has_header
    to_skip = 0 if byte_range and byte_range[0] else lines_before
    pending = ""
    if dialect.sheet:
        blocks = iter([workbook.sheets(location)[dialect.sheet]])
    else:
        blocks = decoded(location, dialect.encoding, byte_range=byte_range)
    for block in blocks:
        *skipped, block = (pending + block).split("\n", to_skip) if to_skip else [pending + block]
        to_skip -= len(skipped)
        pending = block if _ends_inside_quotes(block, dialect) else ""
        if len(pending) > _MAX_RECORD_CHARACTERS:
            break
        if block and not pending:
            table = _read_rows(block, dialect, columns, location, lines_before, dropped)
            lines_before += block.count("\n")
            yield pa.table({name: _tidy_column(table[name], name, dialect, ids, str(location)) for name in columns})
    if pending:
        raise InputError(
            f"{location} has a quote that is never closed. If it is a character, set graph.text.quote to ''"
        )


def _ends_inside_quotes(block: str, dialect: Dialect) -> bool:
    """Return whether the block ends inside a quoted value.

    Only a quote at the start of a field opens a value. An inch mark, as in 5", does not.
    """
    if dialect.split_line or not dialect.quote or (block.count(dialect.quote) % 2 == 0 and not dialect.escape):
        return False
    border = r"\s" if dialect.delimiter == WHITESPACE else re.escape(dialect.delimiter) + r"\n"
    quote = re.escape(dialect.quote)
    escape = re.escape(dialect.escape or dialect.quote)
    inside = f"[^{quote}{escape}]++|{quote}{quote}" + f"|{escape}." * bool(dialect.escape)
    return any(not value[1] for value in re.finditer(f"(?s)(?<![^{border}]){quote}(?:{inside})*+({quote}?)", block))


def _parse_with_arrow(block: str, dialect: Dialect, columns: Sequence[str]) -> pa.Table | None:
    """Parse a block quickly. Return None if it has comments, runs of whitespace or anything else that Arrow lacks."""
    delimiter = " " if dialect.delimiter == WHITESPACE else dialect.delimiter
    unknown = [dialect.comment, dialect.escape, f'{delimiter} "']
    unknown += ["\t", "  ", " \n", "\n "] if dialect.delimiter == WHITESPACE else []
    if dialect.split_line or any(mark and mark in block for mark in unknown) or block[0] == " ":
        return None
    data = block.encode()
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()), include_columns=list(columns)),
        )
    except pa.ArrowInvalid:
        return None


def _parse_in_python(
    block: str, dialect: Dialect, columns: Sequence[str], location: Location, above: int, dropped: Counter[str]
) -> pa.Table:
    """Parse any block, and name the line of a broken row. `above` is the number of lines before the block."""
    width = len(dialect.names)
    rows = []
    for number, row in split_rows(block, dialect):
        if not row:
            dropped["comment"] += 1
        elif len(row) == width or not any(row):
            rows.append(row if any(row) else [""] * width)
        else:
            problem = f"is not {dialect.format}" if dialect.split_line else f"has {len(row)} fields, not {width}"
            text = block.split("\n", number + 1)[number][:80]
            advice = "Correct it, or set graph.text.delimiter"
            if not dialect.has_header:
                advice += ". For an adjacency list, pass networkx.read_adjlist(path) to read_graph or rank"
            raise InputError(f"{location}, line {above + number + 1:,}: the row {text!r} {problem}. {advice}")
    positions = {name: dialect.names.index(name) for name in columns}
    return pa.table(
        {name: pa.array([row[position] for row in rows], pa.string()) for name, position in positions.items()}
    )


def _read_rows(
    block: str, dialect: Dialect, columns: Sequence[str], location: Location, above: int, dropped: Counter[str]
) -> pa.Table:
    """Parse a block, without its blank rows, repeated headers and totals.

    A row that looks like one of those in `columns` is judged on all of its cells, so that every choice of columns
    gives the same rows.
    """

    def parse(names: Sequence[str], counts: Counter[str]) -> pa.Table:
        table = _parse_with_arrow(block, dialect, names)
        table = table or _parse_in_python(block, dialect, names, location, above, counts)
        return pa.table({name: pc.utf8_trim_whitespace(table[name]) for name in names})

    table = parse(columns, dropped)
    masks = _rows_without_data(table, dialect)
    if "blank_row" in masks and not _may_have_blank_rows(block, dialect):
        del masks["blank_row"]
    if masks and len(columns) < len(dialect.names):
        masks = _rows_without_data(parse(dialect.names, Counter()), dialect)
    dropped.update({reason: pc.sum(mask).as_py() for reason, mask in masks.items()})
    return table.filter(pc.invert(reduce(pc.or_, masks.values()))) if masks else table


def _may_have_blank_rows(block: str, dialect: Dialect) -> bool:
    """Return whether some line holds only delimiters, quotes and spaces. This is much faster than parsing it."""
    marks = re.escape(dialect.quote + ("" if dialect.delimiter == WHITESPACE else dialect.delimiter))
    return re.search(rf"\n[\s{marks}]*?\n", "\n" + block) is not None


def _rows_without_data(table: pa.Table, dialect: Dialect) -> dict[str, pa.ChunkedArray]:
    """Return a mask of the rows to skip for each reason that applies, such as a blank row or a repeated header."""

    def equal_to(row: Sequence[str]) -> pa.ChunkedArray:
        cells = dict(zip(dialect.names, row, strict=True))
        return reduce(pc.and_, (pc.equal(table[name], cells[name]) for name in table.column_names))

    masks = {}
    if not dialect.keeps_blank_rows:
        masks["blank_row"] = equal_to([""] * len(dialect.names))
    if dialect.has_header:  # Files that were concatenated repeat it.
        masks["repeated_header"] = equal_to(dialect.names)
    if dialect.totals:
        masks["totals_row"] = reduce(pc.or_, map(equal_to, dialect.totals))
    return {reason: mask for reason, mask in masks.items() if pc.any(mask).as_py()}


def _tidy_column(values: pa.ChunkedArray, column: str, dialect: Dialect, ids: Collection[str], name: str) -> pa.Array:
    """Turn empty cells into nulls and decimal commas into points, and refuse ids that an export has damaged."""

    def first_match(pattern: str) -> str | None:
        matches = values.filter(pc.match_substring_regex(values, pattern))
        return matches[0].as_py() if len(matches) else None

    values = pc.if_else(pc.is_in(values, pa.array(["", dialect.null_id * (column in ids)])), None, values)
    where = f"{name}, column {column!r},"
    if column in ids and column not in dialect.float_columns and pc.all(pc.ascii_is_decimal(values)).as_py():
        return values  # the usual case needs none of the searches below
    if column in ids and (rounded := first_match(r"^\d([.,]\d{1,5})?E\+\d\d$")):
        raise InputError(f"{where} holds {rounded!r}: a spreadsheet has rounded this id. Export the ids as text")
    is_quoted = column in ids and dialect.quote and not dialect.split_line
    if is_quoted and not dialect.is_stated and (garbled := first_match(r'(?s)\n.*\n|\\.*"$')):
        raise InputError(f"{where} holds {garbled[:60]!r}, so its quotes seem misread. Set graph.text.quote and escape")
    if column in ids and column not in dialect.float_columns:
        return values
    if dialect.decimal_comma:
        grouped = r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"
        if example := first_match(grouped):
            has_decimal_points = first_match(r"^[-+]?\d*\.(\d{1,2}|\d{4,})$")
            is_settled = dialect.is_decimal_stated and not has_decimal_points
            if not (is_settled or first_match(r"^[-+]?[1-9]\d{0,2}(\.\d{3})+[.,]\d+$")):
                raise InputError(
                    f"{where} holds {example!r} among decimal commas; remove the thousands separators"
                    + ("" if has_decimal_points else ", or set graph.text.decimal to ','")
                )
            values = pc.if_else(
                pc.match_substring_regex(values, grouped), pc.replace_substring(values, ".", ""), values
            )
        values = pc.replace_substring_regex(values, COMMA_NUMBER, r"\1.\2")
        values = pc.replace_substring_regex(values, r"^([-+]?\d{1,3}(?:[\p{Zs}'’]\d{3})+),(\d+)$", r"\1.\2")
    if column not in ids:
        return values
    try:
        return values.cast(pa.float64())
    except pa.ArrowInvalid as error:
        raise InputError(f"{where} mixes ids written as floats with other text: {error}") from None

"""Reading CSV, TSV and whitespace text in bounded memory. Every value stays a string, or null if empty."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from graphops.errors import InputError
from graphops.io.dialect import COMMA_NUMBER, WHITESPACE, Dialect, encoding_error
from graphops.store.location import Location

_BLOCK_CHARACTERS = 16 << 20
_MAX_RECORD_CHARACTERS = 64 << 20
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}


def open_bytes(location: Location) -> pa.NativeFile:
    """Decompresses according to the magic bytes."""
    source = location.open()
    magic = source.read(4)
    source.seek(0)
    codec = next((codec for mark, codec in _CODECS.items() if magic.startswith(mark)), None)
    return pa.CompressedInputStream(source, codec) if codec else source


def read_text(
    location: Location, dialect: Dialect, columns: Sequence[str], ids: Collection[str], dropped: Counter[str]
) -> Iterator[pa.Table]:
    """`ids` are the columns whose spelling matters. Lines that are no rows are counted in `dropped`."""
    name, spaced = str(location), dialect.delimiter == WHITESPACE
    malformed: list[str] = []

    def on_wrong_width(row: csv.InvalidRow) -> str:
        if row.text.strip(" \t" + ("" if spaced else dialect.delimiter)):
            malformed.append(f"the row {row.text[:80]!r} has {row.actual_columns} fields, not {row.expected_columns}")
            return "error"
        dropped["blank_row"] += 1
        return "skip"

    for block in _blocks(location, dialect):
        if dialect.comment and dialect.comment in block:
            block = re.sub(f"(?m)^{re.escape(dialect.comment)}.*$", "", block)
        if spaced and re.search(r"\t|  |\n | \n|^ | $", block):
            block = re.sub(r"[ \t]+", " ", block).replace("\n ", "\n").replace(" \n", "\n").strip(" ")
        elif not spaced and f'{dialect.delimiter} "' in block:  # Arrow sees quotes only right after a delimiter
            block = block.replace(f'{dialect.delimiter} "', f'{dialect.delimiter}"')
        if not block.strip():
            continue
        data = block.encode()
        try:
            table = csv.open_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(
                    delimiter=" " if spaced else dialect.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=not dialect.keeps_blank_rows,
                    invalid_row_handler=on_wrong_width,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()), include_columns=list(columns)),
            ).read_all()
        except pa.ArrowInvalid as error:
            cause = malformed[0] if malformed else error
            raise InputError(f"{name}: {cause}. Mend the row, or set graph.text.delimiter") from None
        yield _tidy(table, dialect, ids, name, dropped)


def _blocks(location: Location, dialect: Dialect) -> Iterator[str]:
    """Whole records, with any line ending as a newline."""
    try:
        with io.TextIOWrapper(open_bytes(location), dialect.encoding) as source:
            for _ in range(dialect.skip_lines):
                source.readline()
            while block := source.read(_BLOCK_CHARACTERS) + source.readline(_MAX_RECORD_CHARACTERS):
                lines, unclosed, added = [block], _ends_inside_quotes(block, dialect), 0
                while unclosed:
                    line = source.readline(_MAX_RECORD_CHARACTERS)
                    added += len(line)
                    if not line or added > _MAX_RECORD_CHARACTERS:
                        raise InputError(f"{location} has a quote that is never closed")
                    lines.append(line)
                    unclosed = line.count('"') % 2 == 0
                yield "".join(lines).rstrip("\x1a")
    except UnicodeError:
        raise encoding_error(str(location), dialect.encoding) from None
    except OSError as error:
        if re.search(r"(?i)compress|zlib|zstd", str(error)):
            raise InputError(f"{location} is truncated or damaged: {error}") from None
        raise


def _ends_inside_quotes(block: str, dialect: Dialect) -> bool:
    """A quote opens a value only at the start of a field; elsewhere it is a character, as in 5"."""
    if block.count('"') % 2 == 0:
        return False
    border = r"\s" if dialect.delimiter == WHITESPACE else re.escape(dialect.delimiter) + r"\n"
    return any(not value[1] for value in re.finditer(f'(?<![^{border}])"(?:[^"]++|"")*+("?)', block))


def _tidy(table: pa.Table, dialect: Dialect, ids: Collection[str], name: str, dropped: Counter[str]) -> pa.Table:
    columns = {column: pc.utf8_trim_whitespace(table[column]) for column in table.column_names}
    blank = reduce(pc.and_, (pc.equal(values, "") for values in columns.values()))
    noise = {"blank_row": pc.and_(blank, not dialect.keeps_blank_rows)}
    if dialect.has_header:  # files that were concatenated repeat it
        noise["repeated_header"] = reduce(pc.and_, (pc.equal(values, column) for column, values in columns.items()))
    table = pa.table(columns)
    dropped.update({reason: count for reason, mask in noise.items() if (count := pc.sum(mask).as_py())})
    table = table.filter(pc.invert(reduce(pc.or_, noise.values())))
    return pa.table({column: _tidy_column(table[column], column, dialect, ids, name) for column in columns})


def _tidy_column(values: pa.ChunkedArray, column: str, dialect: Dialect, ids: Collection[str], name: str) -> pa.Array:
    def first_match(pattern: str) -> str | None:
        matches = values.filter(pc.match_substring_regex(values, pattern))
        return matches[0].as_py() if len(matches) else None

    values = pc.if_else(pc.equal(values, ""), None, values)
    where = f"{name}, column {column!r},"
    if column in ids and (rounded := first_match(r"^\d([.,]\d{1,5})?E\+\d\d$")):
        raise InputError(f"{where} holds {rounded!r}: a spreadsheet has rounded this id. Export the ids as text")
    if column in ids and column not in dialect.float_columns:
        return values
    if dialect.decimal_comma:
        if grouped := first_match(r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"):
            raise InputError(f"{where} holds {grouped!r} among decimal commas; remove the thousands separators")
        values = pc.replace_substring_regex(values, COMMA_NUMBER, r"\1.\2")
    if column not in ids:
        return values
    try:
        return values.cast(pa.float64())
    except pa.ArrowInvalid as error:
        raise InputError(f"{where} mixes ids written as floats with other text: {error}") from None

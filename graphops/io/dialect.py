"""Detects how a text file is written. DuckDB finds its delimiter and quoting, and this module finds its header."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from graphops.errors import InputError
from graphops.io.cells import NULL_WORDS
from graphops.io.formats import special_format
from graphops.io.settings import TextFormat
from graphops.io.text import COMMA_NUMBER, WHITESPACE, Dialect, split_rows

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf)")
_FLOAT_ID = re.compile(r"-?\d+[.,]0+|-?\d(\.\d+)?[eE]\+\d\d")
_NUMBER_OR_DATE = re.compile(r"\W{0,2}\d[-\d.,:/ TZ+%]*\W?")
_WHOLE_WITH_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_ID_COLUMN_NAME = re.compile(r"[_ .-](?i:id|uuid|key|code|name|number|no)$|[a-z](I[dD]|Key|Code|Name)$")
# These three limits are judgements.
_SAMPLE_LINES = 500
_TITLE_LINES = 30  # The table is expected to start within this many lines.
_MIN_NUMERIC_ROWS = 10  # A word above this many numbers is taken not to be one of the column's values.

Recogniser = Callable[[str], bool]  # Returns whether a word is a column name that the job states or graphops knows.


def sniff(
    sample: str,
    name: str,
    wanted: TextFormat,
    is_known: Recogniser,
    sibling: Dialect | None,
    likely_header: bool | None,
) -> Dialect:
    """Work out a text file's dialect from its first lines.

    Args:
        sample: The text at the start of the file.
        name: The file's path, for messages.
        wanted: What the job states. A stated setting is never overruled.
        is_known: Recognises column names, which show where the header is.
        sibling: The dialect of the table's first file, whose header also serves the parts that have none.
        likely_header: Whether the first row is a header if the rows do not show it. With None, such a file is refused.
    """
    dialect = Dialect(wanted.encoding or "utf-8", len(sample) / (sample.count("\n") or 1), null_id=wanted.null_id or "")
    lines = sample.split("\n")
    if special := special_format(lines, name, dialect):
        return special
    comment = _comment_mark(lines, name) if wanted.comment is None else wanted.comment
    data = [line for line in lines if line.strip() and not (comment and line.startswith(comment))][:_SAMPLE_LINES]
    dialect = _with_delimiter_and_quotes(replace(dialect, comment=comment), data, wanted, is_known)
    numbered = [(line, row) for line, row in split_rows("\n".join(lines[: 2 * _SAMPLE_LINES]), dialect) if any(row)]
    if not (rows := [row for _, row in numbered]):
        raise InputError(f"{name} holds no rows")
    start = _table_start(rows, is_known) if wanted.skip is None else sum(line < wanted.skip for line, _ in numbered)
    first_line, first = numbered[min(start, len(rows) - 1)]
    if sum(map(is_known, first)) > 1 and {len(row) for row in rows[start + 1 :]} == {len(first) + 1}:
        first = ["", *first]  # R, and pandas between spaces, give the column of row names no field in the header
    body = [row for row in rows[start + 1 :] if len(row) == len(first)]
    has_header = _has_header(first, body, is_known, sibling) if wanted.header is None else wanted.header
    is_all_words = not (sibling or any(map(_NUMBER_OR_DATE.fullmatch, first)))
    if has_header is None or (likely_header and is_all_words and wanted.header is None):
        has_header = likely_header
    if has_header is None:
        raise InputError(
            f"cannot tell whether the first row of {name}, {first[:4]}, is a header. Set graph.text.header, "
            "with --set graph.text.header=true if it is one, and =false if it is data"
        )
    names = tuple(f"column_{number}" for number in range(1, len(first) + 1))
    if has_header:
        if wanted.header is None and _continues_the_header(body):
            raise InputError(
                f"{name} has a header of two rows: {first[:4]} on line {first_line + 1}, and then {body[0][:4]}. "
                "Merge them into one row that has a name for each column"
            )
        names = tuple(given or f"Unnamed: {number}" for number, given in enumerate(first))
    else:
        body = [first, *body]
        names = sibling.names if sibling and len(sibling.names) == len(names) else names
        dialect = replace(dialect, hints=_names_in_comment(lines[:first_line], len(names), is_known))
    for repeated in (column for column, count in Counter(names).items() if count > 1):
        raise InputError(f"{name} has two columns called {repeated!r}. Rename one of them")
    cells = [[value for value in column if value] for column in zip(*body, strict=True)]
    commas = dialect.delimiter == ";" and any(re.match(COMMA_NUMBER, value) for row in body for value in row)
    if dialect.delimiter == ";" and wanted.decimal is None and not commas:
        _refuse_ambiguous_points(name, names, cells)
    return replace(
        dialect,
        names=names,
        has_header=has_header,
        leading=tuple(lines[:first_line]),
        decimal_comma=commas if wanted.decimal is None else wanted.decimal == ",",
        is_decimal_stated=wanted.decimal is not None,
        float_columns=tuple(names[i] for i, some in enumerate(cells) if some and all(map(_FLOAT_ID.fullmatch, some))),
    )


def _refuse_ambiguous_points(name: str, names: tuple[str, ...], cells: list[list[str]]) -> None:
    """Refuse a column of numbers such as 7.597 between semicolons, unless some number shows a decimal point.

    Where semicolons separate fields, a point usually separates thousands. `cells` holds each column's values.
    """
    numbers = [value for column in cells for value in column if "." in value and NUMBER.fullmatch(value)]
    if not all(map(_WHOLE_WITH_POINTS.fullmatch, numbers)):
        return
    for column, values in zip(names, cells, strict=False):
        for value in (value for value in values if "." in value and NUMBER.fullmatch(value)):
            raise InputError(
                f"{name}, column {column!r}, holds {value!r}, which may be in thousands or have decimals. "
                "Set graph.text.decimal to ',' for thousands, or to '.'"
            )


def _continues_the_header(body: list[list[str]]) -> bool:
    """Return whether the first row below the header is a second header row.

    Such a row holds units, or the second level of grouped column names. It has no number or date, and has a word above
    some column of numbers or dates. The row after it is ignored, because pandas puts the name of the index there.
    """
    if len(body) < _MIN_NUMERIC_ROWS + 2 or any(map(_NUMBER_OR_DATE.fullmatch, body[0])):
        return False
    null_words = {*NULL_WORDS.to_pylist(), "inf", "-inf"}
    return any(
        word.casefold() not in null_words
        and sum(map(bool, values)) >= _MIN_NUMERIC_ROWS
        and all(_NUMBER_OR_DATE.fullmatch(value) for value in values if value.casefold() not in null_words)
        and not any(word in row for row in body[1:])
        for word, _, *values in zip(*body, strict=True)
    )


def _comment_mark(lines: list[str], name: str) -> str:
    """Return the character that starts comments. The file must open with one, since ids may be hashtags."""
    lines = [line for line in lines if line.strip()]
    if not lines or (mark := lines[0][0]) not in "#%":
        return ""
    first_data = next((number for number, line in enumerate(lines) if line[0] != mark), 0)
    if any(re.match(mark + r"\w", line) for line in lines[first_data:]):
        raise InputError(f"{name}: lines with {mark!r} may be comments or ids. Set graph.text.comment to it, or to ''")
    return mark


def _with_delimiter_and_quotes(dialect: Dialect, lines: list[str], wanted: TextFormat, is_known: Recogniser) -> Dialect:
    """Return the dialect with the delimiter, quote and escape character that the lines use."""
    import duckdb

    text = "\n".join(lines) + "\n"
    query = "select Delimiter, Quote, Escape from sniff_csv(?, all_varchar=true, null_padding=true, parallel=false)"
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file, duckdb.connect() as connection:
        print(text, file=file, end="", flush=True)
        try:
            delimiter, quote, escape = connection.execute(query, [file.name]).fetchall()[0]
        except duckdb.Error:
            delimiter = ","
            quote = '"'
            escape = ""
    # A tab needs no quotes around it, so a TSV file may hold them as plain characters.
    quote = "" if '"' in text and quote != '"' and delimiter == "\t" else '"'
    dialect = replace(dialect, quote=quote if wanted.quote is None else wanted.quote, is_stated=bool(wanted.quote))
    dialect = replace(dialect, escape=(escape if escape == "\\" else "") if wanted.escape is None else wanted.escape)

    def score(delimiter: str) -> tuple[bool, int]:
        """Return whether the delimiter reveals a known header, and how many rows it splits into equally many fields."""
        rows = [row for _, row in split_rows(text, replace(dialect, delimiter=delimiter)) if len(row) > 1]
        return any(sum(map(is_known, row)) > 1 for row in rows[:5]), max(Counter(map(len, rows)).values(), default=0)

    # DuckDB knows neither Hive's delimiter nor whitespace, and takes a comma where a tab fits as well.
    best = max(["\x01", "\t", delimiter], key=score)
    has_known_header, consistent_rows = score(best)
    whitespace_score = score(WHITESPACE)
    if (
        whitespace_score > (has_known_header, consistent_rows if best == "\t" else 2 * consistent_rows)
        and whitespace_score[1] >= consistent_rows
    ):
        best = WHITESPACE
        consistent_rows = whitespace_score[1]
    return replace(dialect, delimiter=wanted.delimiter or (best if consistent_rows else ","))


def _table_start(rows: list[list[str]], is_known: Recogniser) -> int:
    """Return the index of the table's first row, which may be its header.

    The rows above it are titles: those above a known header, or leading rows of another width that name no node.
    """
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    for number, row in enumerate(rows[:5]):
        if sum(map(is_known, row)) > 1:
            return number
    for number, row in enumerate(rows[:_TITLE_LINES]):
        fills_the_table = len(row) == width and sum(map(bool, row)) >= min(2, width)
        if fills_the_table or NUMBER.fullmatch(row[0]) or any(row[0] in later for later in rows[number + 1 :]):
            return number
    return 0


def _names_in_comment(comments: list[str], width: int, is_known: Recogniser) -> tuple[str, ...]:
    """Return the column names in the last leading comment, if it holds a header."""
    names = re.split(r"[\s,;|]+", comments[-1].strip("#% \t")) if comments else []
    return tuple(names) if len(names) == width and sum(map(is_known, names)) > 1 else ()


def _has_header(first: list[str], body: list[list[str]], is_known: Recogniser, sibling: Dialect | None) -> bool | None:
    """Return whether the row `first` is a header, or None if the rows do not show it."""
    if first == ["", *map(str, range(len(first) - 1))] and all(row[0] for row in body):
        return True  # pandas' index, and its names for columns that have none
    if not (words := [value for value in first if value and not NUMBER.fullmatch(value)]):
        return False
    reappear = {value for row in body for value in row}.intersection(words)
    known = sum(map(is_known, words))
    word_over_numbers = any(
        value in words and any(column) and all(NUMBER.fullmatch(cell) for cell in column if cell)
        for value, *column in zip(first, *(row for row in body if row != first), strict=True)
    )
    if known > 1 or word_over_numbers or (known and not reappear) or (sibling and tuple(first) == sibling.names):
        return True
    if sibling or (not known and (reappear or (len(words) < len(first) and all(first)))):
        return False
    return True if _names_id_columns(first, body) else None


def _names_id_columns(first: list[str], body: list[list[str]]) -> bool:
    """Return whether a row has several distinct names such as `user_id`, and no value below it looks like one."""
    names = set(filter(_ID_COLUMN_NAME.search, first))
    return len(names) > 1 and not any(_ID_COLUMN_NAME.search(value) for row in body for value in row)

"""Decides whether a column holds numbers, times, categories, tags, vectors or text, and reads it accordingly.

A setting comes first, and then the type that the file declares. Text is judged by its first values: see docs/inputs.md.
"""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io import cells
from graphops.io.ids import is_text, plain
from graphops.io.prose import is_prose
from graphops.io.settings import TextFormat
from graphops.io.tables import Batch
from graphops.io.vectors import is_list, numbers, parse_numbers, split_lists

Kind = Literal["number", "vector", "time", "category", "tags", "text"]

_SAMPLE = 2048  # distinct values
_MOST_ROWS = 1 << 21  # that are read in search of them
_FEW_WORDS = 32  # distinct values, up to which a column with any word among its numbers is a category
_FEW_DATES = 0.1  # A column of dates has over half, so this share that merely look like dates is safely too few.
_ENOUGH_CELLS = 64  # that are not missing, after which no further batch is read
_CODE = r"^(0\d+|\+\d{7,})$"  # digits that are no quantity: a postcode such as 01234, or a phone number


class Decision(NamedTuple):
    """A column's kind, with one of its values to show the user."""

    kind: Kind
    form: str = ""  # how its text is written: a form of numbers or of dates, or what separates tags
    example: str = ""


class _Ambiguous(InputError):
    """The values so far can be read in two ways. Later rows may settle which one is right."""


def decide(name: str, batches: Iterable[Batch], text: TextFormat, stated: Kind | None = None) -> Decision:
    """Decide the kind of the column `name`, reading only as many of its `batches` as that takes.

    With a `stated` kind, only the form in which its text is written is left to find.
    """
    seen = pa.array([], pa.string())
    found = Decision(stated or "number")
    ambiguity = None
    rows = 0
    filled = 0
    for batch in batches:
        values = plain(batch.table[name]).drop_null()
        where = batch.where(name)
        if not is_text(values.type) and not pa.types.is_null(values.type):
            return _by_type(values, batch.file.types.get(batch.file.column(name) or name), stated, where)
        is_declared = pa.types.is_dictionary(batch.file.types.get(batch.file.column(name) or name, pa.null()))
        values = cells.without_null_words(values).drop_null()
        rows += len(batch.table)
        filled += len(values)
        fresh = values.unique()
        seen = pa.concat_arrays([fresh[-_SAMPLE:], seen] if ambiguity else [seen, fresh]).unique()[:_SAMPLE]
        if len(seen):
            try:
                wanted = stated or ("category" if is_declared else None)
                found = _by_text(seen, filled, text, wanted, where)._replace(example=seen[0].as_py()[:40])
                ambiguity = None
                if filled >= _ENOUGH_CELLS:
                    break
            except _Ambiguous as error:
                ambiguity = error
        if rows > _MOST_ROWS:
            break
    if ambiguity:
        raise InputError(str(ambiguity))
    return found


def _by_type(values: pa.Array, declared: pa.DataType | None, stated: Kind | None, where: str) -> Decision:
    """Decide the kind of a column whose type is not text."""
    kind: Kind = "time" if pa.types.is_temporal(values.type) else "number"
    if pa.types.is_nested(values.type):
        has_words = is_list(values.type) and is_text(plain(values.flatten()).type)
        kind = "tags" if has_words and parse_numbers(plain(values.flatten())) is None else "vector"
    elif declared is not None and pa.types.is_dictionary(declared):
        kind = "category"
    fits = {"tags": is_list(values.type), "vector": True}.get(stated or "", not pa.types.is_nested(values.type))
    if stated and not fits:
        raise InputError(f"{where} has type {values.type}, which cannot be read as {stated}. Mend its kind in the job")
    example = "" if pa.types.is_nested(values.type) or not len(values) else str(values[0].cast(pa.string()))[:40]
    return Decision(stated or kind, example=example)


def _by_text(values: pa.Array, cells_seen: int, text: TextFormat, stated: Kind | None, where: str) -> Decision:
    """Choose the kind that most of the distinct `values` have. The reader later reports a cell that does not fit."""
    if stated in ("category", "vector", "text"):
        return Decision(stated)
    if stated == "tags":
        return Decision(stated, _separator(values) or next((mark for mark in "|;," if _any(values, mark)), "|"))
    is_repetitive = len(values) <= min(_FEW_WORDS, cells_seen / 2)
    if stated != "time":
        form, share = _number_form(values, text, where)
        is_code = _any(values, _CODE)
        if stated or (share >= (1 if is_repetitive else 0.5) and not is_code):
            currency = next(iter(cells.currencies_of(values).drop_null()[:1].to_pylist()), "") if form else ""
            return Decision("number", currency + form)
    if stated == "time" and (form := cells.month_form(values)):
        return Decision("time", form)
    form, share = _date_form(values, text, where, is_stated=bool(stated))
    if stated == "time" and not share and parse_numbers(values) is not None:
        return Decision("time")
    if stated or share >= 0.5:
        return Decision("time", form)
    lists = split_lists(values, bare=True)
    if is_list(lists.type) and _share(lists.flatten().unique(), _plain_numbers) > 0.9:
        return Decision("vector")
    separator = _separator(values)
    has_stray_bars = separator == "|" and pc.mean(pc.match_substring(values, "|")).as_py() < 0.2
    if (not separator or has_stray_bars) and is_prose(values, cells_seen):
        return Decision("text")
    return Decision("tags", separator) if separator else Decision("category")


def _any(values: pa.Array, pattern: str) -> bool:
    """Whether some value matches a regular expression. A single character stands for itself."""
    return bool(pc.any(pc.match_substring_regex(values, pattern if len(pattern) > 1 else re.escape(pattern))).as_py())


def _share(values: pa.Array, parse: Callable[[pa.Array], pa.Array]) -> float:
    """Return the share of the values that `parse` can read."""
    return 1 - parse(values).null_count / len(values) if len(values) else 0.0


def _plain_numbers(values: pa.Array) -> pa.Array:
    parsed = parse_numbers(values)
    return cells.parse_written_numbers(values, cells.POINT) if parsed is None else parsed


def _number_form(values: pa.Array, text: TextFormat, where: str) -> tuple[str, float]:
    """Return the form of numbers that reads the most values, and the share that it reads."""
    if parse_numbers(values) is not None:
        return "", 1.0
    point, comma = (cells.parse_written_numbers(values, form) for form in (cells.POINT, cells.COMMA))
    reads_both = point.null_count == comma.null_count < len(values) / 2 and not point.equals(comma)
    if reads_both and text.decimal is None and not _any(values, "[$£¥]"):
        odd = values.filter(pc.fill_null(pc.not_equal(point, comma), True))[0].as_py()
        raise _Ambiguous(f"{where} holds {odd!r}, which may be in thousands or have decimals. Set graph.text.decimal")
    is_comma = comma.null_count < point.null_count or (comma.null_count == point.null_count and text.decimal == ",")
    return cells.COMMA if is_comma else cells.POINT, 1 - min(point.null_count, comma.null_count) / len(values)


def _date_form(values: pa.Array, text: TextFormat, where: str, *, is_stated: bool) -> tuple[str, float]:
    """Return the form of dates that reads the most values, and the share that it reads."""
    could_be = pc.match_substring_regex(values, r"^(\d{1,4}[-/. ]\w+[-/. ]\d|[A-Za-z]{3,9} \d\d?, \d)")
    # Trying every form is slow, and a few sizes such as "1/2 1 LB" are no reason for it.
    if not text.date_format and (pc.mean(could_be).as_py() or 0) <= (0 if is_stated else _FEW_DATES):
        return cells.ISO, 0.0
    parsed = {}
    for form in (text.date_format, cells.ISO) if text.date_format else cells.DATE_FORMS:
        parsed[form] = _times_in(values, form)
        if not parsed[form].null_count and form in (cells.ISO, text.date_format):
            break
    best = min(parsed, key=lambda form: parsed[form].null_count)
    for other, times in parsed.items():
        if times.null_count == parsed[best].null_count < len(values) / 2 and not times.equals(parsed[best]):
            odd = values.filter(pc.fill_null(pc.not_equal(times, parsed[best]), True))[0].as_py()
            raise _Ambiguous(
                f"{where} holds dates such as {odd!r}, and none shows whether the day or the month comes first. "
                f"Set graph.text.date_format to {best!r} or {other!r}"
            )
    return best, 1 - parsed[best].null_count / len(values)


def _times_in(values: pa.Array, form: str) -> pa.Array:
    import duckdb

    try:
        return cells.parse_times(values, form)
    except duckdb.Error as error:
        raise InputError(f"graph.text.date_format is {form!r}: {str(error).splitlines()[0]}") from None


def _separator(values: pa.Array) -> str:
    """Return the character between tags, if any. Prose has commas too, so these count only between recurring words."""
    if _any(values, "|"):
        return "|"
    if pc.all(pc.match_substring_regex(values, r"^[\[{].*[\]}]$")).as_py():
        return ","
    for mark in (mark for mark in ";," if _any(values, mark)):
        if 2 * len(cells.split_words(values, mark).flatten().unique()) <= len(values):
            return mark
    return ""


def read_scalars(batch: Batch, name: str, kind: Kind, form: str, advice: str = "") -> np.ndarray:
    """Read a column of numbers or times as floats, with NaN for a missing value and dates in days since 2020.

    A cell that cannot be read, or that is in another currency than the rest, is an error that ends in `advice`.
    """
    values = plain(batch.table[name])
    where = batch.where(name)
    if pa.types.is_temporal(values.type):
        return cells.as_days(values)
    if not (is_text(values.type) and (form or parse_numbers(values) is None)):
        return numbers(values, where, batch.first_row)
    text = cells.without_null_words(values)
    is_date = kind == "time" and bool(form)
    parsed = cells.parse_times(text, form) if is_date else _numbers_in(text, form)
    for row in pc.indices_nonzero(pc.and_(text.is_valid(), parsed.is_null()))[:1].to_pylist():
        expected = f"a time in the form {form}" if is_date else "a number"
        raise InputError(f"{batch.where(name, row)} holds {text[row].as_py()[:60]!r}, which is not {expected}.{advice}")
    if is_date:
        return cells.as_days(parsed)
    _require_one_currency(batch, name, text, cells.currency_of_form(form), advice)
    return parsed.to_numpy(zero_copy_only=False)


def read_amounts(batch: Batch, name: str, form: str) -> np.ndarray:
    """Read the numbers that a question adds up or compares, and refuse an infinite one."""
    amounts = read_scalars(batch, name, "number", form).astype(np.float64)
    for row in np.flatnonzero(np.isinf(amounts))[:1]:
        raise InputError(f"{batch.where(name, int(row))} holds {amounts[row]}. Give a finite number, or leave it empty")
    return amounts


def _numbers_in(text: pa.Array, form: str) -> pa.Array:
    parsed = cells.parse_written_numbers(text, form or cells.POINT)
    if form:
        return parsed
    # The first rows held only plain numbers, so they did not show what a lone comma means.
    return pc.if_else(pc.match_substring_regex(text, r"^[^.,]*,[^.,]*$"), None, parsed)


def stray_cells(values: pa.Array, form: str) -> pa.Array:
    """Return a mask of the cells in a text column that are neither missing nor numbers in `form`."""
    if not form and parse_numbers(values) is not None:
        return pa.repeat(False, len(values))
    text = cells.without_null_words(values)
    return pc.and_(text.is_valid(), _numbers_in(text, form).is_null())


def _require_one_currency(batch: Batch, name: str, text: pa.Array, expected: str, advice: str) -> None:
    """Refuse an amount whose currency is not the `expected` one. Without that, the batch's first currency counts."""
    if not _any(text, r"[\p{Sc}A-Z]"):
        return
    currencies = cells.currencies_of(text)
    expected = expected or next(iter(currencies.drop_null()[:1].to_pylist()), "")
    for row in pc.indices_nonzero(pc.not_equal(currencies, expected).fill_null(False))[:1].to_pylist():
        raise InputError(
            f"{batch.where(name, row)} holds {text[row].as_py()!r} among amounts in {expected}. Amounts in different "
            f"currencies cannot be added or compared, so they must be converted to one.{advice}"
        )


def read_moments(batch: Batch, name: str, form: str) -> pa.Array:
    """Read a column of times without rounding: dates as microseconds since 1970, and numbers as they are."""
    values = plain(batch.table[name])
    if is_text(values.type):
        days = read_scalars(batch, name, "time", form)  # which names a cell that is no time
        if not form:
            return pa.array(days, from_pandas=True)
        values = cells.parse_times(cells.without_null_words(values), form)
    if pa.types.is_temporal(values.type):
        return values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return values if pa.types.is_integer(values.type) else values.cast(pa.float64())


def moment_of(given: str | float, *, is_dated: bool, zone: str | None = None, setting: str = "graph.as_of") -> float:
    """Parse a time from the job into the unit of `read_moments`. A time that names no zone is taken to be in `zone`."""
    text = pa.array([str(given)])
    found = cells.parse_times(text, cells.ISO) if is_dated else _plain_numbers(text)
    if found.null_count:
        wanted = "a date such as 2026-03-01, as the times are dates" if is_dated else "a number, as the times are"
        raise InputError(f"{setting} is {given!r}; give {wanted}")
    if is_dated and zone and not cells.names_a_zone(str(given)):
        found = pc.assume_timezone(found, zone, ambiguous="latest", nonexistent="latest")
    return float(found.cast(pa.int64() if is_dated else pa.float64())[0].as_py())


def read_words(values: pa.Array, kind: Kind, form: str) -> pa.Array:
    """Read a category as text, or tags as lists of text."""
    values = plain(values)
    if kind != "tags":
        return values.cast(pa.string())
    if is_list(values.type):
        return values.cast(pa.list_(pa.string()))
    return cells.split_words(cells.without_null_words(values), form or "|")

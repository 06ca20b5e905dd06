"""Parses numbers, times and lists as people write them. Each parser returns null for a cell that it cannot read."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MYSQL_NULL_DATES = ("0000-00-00", "0000-00-00 00:00:00", "0000-00-00 00:00:00.000000")
NULL_WORDS = pa.array(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", *_MYSQL_NULL_DATES])
EPOCH_DAYS = 18262  # This is 2020-01-01. Days counted from there are accurate to about a minute in float32.

# A "form" is the format in which a column is written. A number's form may start with a currency, as "$1,234.5" does.
POINT = "1,234.5"
COMMA = "1.234,5"
ISO = "ISO 8601"
_NUMERIC_DATES = (
    "%Y/%m/%d",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%d.%m.%Y",
    "%m-%d-%Y",
    "%d-%m-%Y",
    "%m/%d/%y",
    "%d/%m/%y",
    "%d.%m.%y",
)
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y")
DATE_FORMS = (ISO, *_NUMERIC_DATES, *_NAMED_MONTHS)
MONTH_FORMS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y")
_TIMES_OF_DAY = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")

_TRIED_CELLS = 64  # A cast is tried on this many cells before it is run on the whole column. This is a judgement.

_CURRENCY = r"\p{Sc}|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD)\b"
_CURRENCY_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
_SPACES = " \u00a0\u202f'’"


def without_null_words(text: pa.Array) -> pa.Array:
    """Trim each cell, and turn the words for a missing value, such as `NA`, into nulls."""
    text = pc.utf8_trim_whitespace(text.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), NULL_WORDS), None, text)


def normalised(texts: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """Apply a Unicode normal form. Python does it, since some releases of Arrow do not compose accents."""
    is_other = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    others = [unicodedata.normalize(form, text) for text in texts.filter(is_other).to_pylist()]
    return pc.replace_with_mask(texts, is_other, pa.array(others, texts.type))


def parse_written_numbers(text: pa.Array, form: str) -> pa.Array:
    """Parse numbers that may have groups of thousands, a currency, a per cent sign, or brackets for a minus."""
    decimal, group = (",", ".") if form.endswith(COMMA) else (".", ",")
    bare = pc.utf8_trim(pc.replace_substring_regex(text, f"{_CURRENCY}|%$", ""), _SPACES)
    bare = pc.replace_substring_regex(bare, r"^(?:\(\s*(.*?)\s*\)|[−-]\s*(.*))$", r"-\1\2")
    whole = f"(?:\\d+|[1-9]\\d{{0,2}}(?:[{group}{_SPACES}]\\d{{3}})+)"
    is_number = pc.match_substring_regex(
        bare, f"^[-+]?(?:{whole}(?:[{decimal}]\\d*)?|[{decimal}]\\d+)(?:[eE][-+]?\\d+)?$"
    )
    plain = pc.replace_substring_regex(pc.if_else(is_number, bare, None), f"[{group}{_SPACES}]|^\\+", "")
    values = pc.replace_substring(plain, decimal, ".").cast(pa.float64())
    return pc.if_else(pc.ends_with(text, "%"), pc.divide(values, 100.0), values)


def currencies_of(text: pa.Array) -> pa.Array:
    """Return the currency that each cell names, or null. A code such as USD becomes its sign."""
    codes = pc.extract_regex(text, r"\b(?P<code>USD|EUR|GBP|CHF|JPY|CAD|AUD)\b")
    signs = pc.extract_regex(text, r"(?P<sign>\p{Sc})")
    found = pc.coalesce(pc.struct_field(codes, "code"), pc.struct_field(signs, "sign"))
    for code, sign in _CURRENCY_SIGNS.items():
        found = pc.if_else(pc.equal(found, code), sign, found)
    return found


def currency_of_form(form: str) -> str:
    """Return the currency in a number format: `$` for `$1,234.5`, and "" for `1,234.5`."""
    return form.removesuffix(POINT).removesuffix(COMMA)


def month_form(text: pa.Array) -> str:
    """Return the format in which all cells are months without a day, such as 2026-03, or "" if there is none."""
    text = without_null_words(text).drop_null()
    if not (len(text) and pc.all(pc.match_substring_regex(text, r"^(\d{4}[-/]\d\d?|\w+[/ ]\d{4})$")).as_py()):
        return ""
    return next((form for form in MONTH_FORMS if not parse_times(text, form).null_count), "")


def parse_times(text: pa.Array, form: str) -> pa.Array:
    """Parse times into timestamps in UTC. A date in `form` may be followed by a time of day.

    A month without a day becomes its last day, because a row of that month may describe anything up to its end.
    """
    import duckdb

    for arrow_type in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")) if form == ISO else ():
        try:
            text[:_TRIED_CELLS].cast(arrow_type)  # a cast that fails writes a message for every cell, which is slow
            return text.cast(arrow_type).cast(pa.timestamp("us"), safe=False)
        except pa.ArrowInvalid:
            continue
    if form == ISO:
        parsed = "if(regexp_matches(cell, '^\\d{4}-\\d\\d?-\\d'), try_cast(cell as timestamptz), null)"
        parameters = []
    else:
        parsed = "last_day(try_strptime(cell, ?))::timestamp" if form in MONTH_FORMS else "try_strptime(cell, ?)"
        parameters = [[form + clock for clock in (_TIMES_OF_DAY if "%M" not in form else [""])]]
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("set timezone = 'UTC'")
        connection.register("cells", pa.table({"cell": text}))
        query = f"select if(year(found) >= 1000, epoch_us(found), null) from (select {parsed} as found from cells)"
        found = pa.table(connection.sql(query, params=parameters))
    return found.column(0).combine_chunks().cast(pa.int64()).cast(pa.timestamp("us"))


def names_a_zone(time: str) -> bool:
    """Return whether a written time ends in a time zone or an offset from UTC."""
    return re.search(r"\d:\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$", time) is not None


def as_days(times: pa.Array) -> np.ndarray:
    """Return dates as days since 2020, and durations and times of day in their own unit. A null becomes NaN."""
    if pa.types.is_date(times.type) or pa.types.is_timestamp(times.type):
        microseconds = times.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return microseconds.to_numpy(zero_copy_only=False) / 86400e6 - EPOCH_DAYS
    counts = times.cast(pa.int32() if times.type.bit_width == 32 else pa.int64())
    return counts.to_numpy(zero_copy_only=False).astype(np.float64)


def split_words(text: pa.Array, separator: str) -> pa.Array:
    """Split each cell into a list of words, dropping brackets, quotes and empty words."""
    items = pc.split_pattern(pc.utf8_trim(text.cast(pa.string()), "[]{} "), separator)
    words = pc.utf8_trim(items.flatten(), " '\"")
    is_word = pc.not_equal(words, "")
    before = np.concatenate([[0], np.cumsum(is_word.to_numpy(zero_copy_only=False))])
    offsets = before[items.offsets.to_numpy() - items.offsets[0].as_py()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, words.filter(is_word), mask=text.is_null())


def spelled_alike(words: Iterable[str]) -> tuple[str, str] | None:
    """Return the first two words that differ only in case, Unicode form or a full stop."""
    spelled: dict[str, str] = {}
    for word in words:
        if (first := spelled.setdefault(unicodedata.normalize("NFKC", word).casefold().strip(" ."), word)) != word:
            return first, word
    return None

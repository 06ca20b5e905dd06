"""How each PostgreSQL type is selected, and which Arrow type it becomes."""

import pyarrow as pa

from graphops.io.databases.catalog import CopiedColumn, quoted

# Each template has the column in place of {0}.
_FINITE = "case when isfinite({0}) then %s end"
# PostgreSQL's years run from 4713 BC to 294276, and Python's from 1 to 9999. Such dates stand for "always" or "never",
# so they become the nearest that Python has. A zoned time keeps a day's distance, to be in range in every zone.
_IN_RANGE = _FINITE % "least(greatest({0}, '0001-01-01'), '9999-12-31 23:59:59.999999')"
_ZONED_IN_RANGE = _FINITE % "least(greatest({0} at time zone 'UTC', '0001-01-02'), '9999-12-30')"
# A month counts as 30 days and a year as 12 months, as in PostgreSQL's comparisons. `epoch` gives a year 365.25 days.
_MICROSECONDS = _FINITE % "((extract(epoch from {0}) - extract(year from {0}) * 5.25 * 86400) * 1000000)::int8"
_CONVERSIONS: dict[str, tuple[str, pa.DataType]] = {
    "bool": ("{0}", pa.bool_()),
    **dict.fromkeys(("int2", "int4", "int8"), ("{0}", pa.int64())),
    **dict.fromkeys(("float4", "float8", "numeric"), ("{0}", pa.float64())),
    "money": ("{0}::numeric", pa.float64()),
    "bpchar": ("{0}::text", pa.string()),  # drops the padding of char(n)
    **dict.fromkeys(("text", "varchar", "name"), ("{0}", pa.string())),
    "date": (_IN_RANGE, pa.date32()),
    "timestamp": (_IN_RANGE, pa.timestamp("us")),
    "timestamptz": (_ZONED_IN_RANGE, pa.timestamp("us", "UTC")),
    "interval": (_MICROSECONDS, pa.duration("us")),
}
# The text of these is a word, a number or a list. The text of other types would be misread: the point (12,5) looks like
# a negative amount. The letters are from pg_type.typcategory: arrays, times of day, enums, network addresses, other
# numbers, other strings, bit strings and "char".
_CATEGORIES_READ_AS_TEXT = set("ADEINSVZ")
_TYPES_READ_AS_TEXT = {"uuid", "macaddr", "macaddr8", "ltree", "vector", "halfvec"}
_MOST_DECIMAL_DIGITS = 38  # of Arrow's decimal128
_MODIFIER_OFFSET = 4  # PostgreSQL's VARHDRSZ


def column_for(name: str, type_name: str, category: str, modifier: int, *, is_key: bool) -> CopiedColumn | None:
    """Return how to copy a column of the given base type, or None if its values are of no use to a model."""
    column = quoted(name)
    if type_name == "numeric" and _is_whole_number(modifier):  # it may be a key, which must not pass through a float
        return CopiedColumn(name, f"nullif({column}::numeric, 'NaN')", pa.decimal128(_MOST_DECIMAL_DIGITS, 0))
    if type_name in _CONVERSIONS:
        template, arrow_type = _CONVERSIONS[type_name]
        return CopiedColumn(name, template.format(f"({column}::pg_catalog.{type_name})"), arrow_type)
    if category in _CATEGORIES_READ_AS_TEXT or type_name in _TYPES_READ_AS_TEXT or is_key:
        return CopiedColumn(name, column, pa.string(), compares_differently=True)
    return None


def _is_whole_number(modifier: int) -> bool:
    """Return whether the type modifier is that of numeric(precision, 0), with a precision that Arrow can hold."""
    precision, scale = divmod(modifier - _MODIFIER_OFFSET, 1 << 16)
    return 0 < precision <= _MOST_DECIMAL_DIGITS and scale == 0

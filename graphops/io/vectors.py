"""Converts numbers and vectors from any of their Arrow representations to NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.cells import NULL_WORDS
from graphops.io.ids import is_text, plain
from graphops.settings import MAX_WIDTH

_SPARK_FIELDS = {"type", "size", "indices", "values"}  # the struct in which Spark ML stores a vector
_BRACKETS = "[](){}"


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def parse_numbers(text: pa.Array) -> pa.Array | None:
    """Parse text as float64, with null for words that mean "missing". Return None if any other text is not a number."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        lower = pc.utf8_lower(text.cast(pa.string()))
    for word, digit in (("true", "1"), ("false", "0")):
        lower = pc.if_else(pc.equal(lower, word), digit, lower)
    try:
        return pc.if_else(pc.is_in(lower, NULL_WORDS), None, lower).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def numbers(array: pa.Array | pa.ChunkedArray, where: str, first_row: int | None = None) -> np.ndarray:
    """Convert a column to floats, with NaN for missing values. float32 is kept, and all else becomes float64.

    `where` names the column in errors, which also name the row if `first_row` is given.
    """
    array = plain(array)
    if is_text(array.type):
        if (parsed := parse_numbers(array)) is None:
            not_a_number = next(value for value in array.unique() if parse_numbers(pa.array([value])) is None)
            hint = " For decimal commas, set graph.text.decimal to ','." * ("," in not_a_number.as_py())
            where += "" if first_row is None else f" row {first_row + array.index(not_a_number).as_py() + 1:,},"
            raise InputError(f"{where} holds {not_a_number.as_py()[:60]!r}, which is not a number.{hint}")
        array = parsed
    elif array.type != pa.float32():
        try:
            array = array.cast(pa.float64(), safe=False)
        except pa.ArrowNotImplementedError:
            raise InputError(f"{where} has type {array.type}, and numbers were expected") from None
    return array.to_numpy(zero_copy_only=False)


def split_lists(text: pa.Array, *, bare: bool) -> pa.Array:
    """Split text such as "[1, 2]" into lists of strings, or return it unchanged if it holds no lists.

    With `bare`, text without brackets, such as "1 2" or "1;2", is split too.
    """
    # "(1.5)" is not a list, since spreadsheets write −1.5 that way.
    pattern = r"^\s*([\[{]|\(.*,[\s)])|\d(,? +|[;|]+)[-.\d]|\.\d+,[-.\d]|,\d\d?," if bare else r"^\[.*\]$"
    if not pc.any(pc.match_substring_regex(text, pattern)).as_py():
        return text
    inner = pc.utf8_trim(text.cast(pa.string()), _BRACKETS + " \n")
    quoted = not bare and pc.any(pc.match_substring_regex(inner, "['\"]")).as_py()
    items = pc.split_pattern_regex(inner, r"\s*,\s*" if quoted else r"[\s,;|]+")
    values = pc.utf8_trim(items.flatten(), "'\"")
    kept_before = np.concatenate([[0], np.cumsum(pc.not_equal(values, "").to_numpy(zero_copy_only=False))])
    offsets = kept_before[items.offsets.to_numpy()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.filter(pc.not_equal(values, "")), mask=text.is_null())


def list_lengths(array: pa.Array) -> np.ndarray:
    return pc.list_value_length(array).fill_null(0).to_numpy()


def _ragged(
    array: pa.Array | pa.ChunkedArray, where: str, first_row: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of all vectors concatenated, and each vector's length. A scalar has length 1."""
    array = plain(array)
    if is_text(array.type):
        array = split_lists(array, bare=True)
    if is_spark_vector(array.type):
        rows, columns, stored, lengths = spark_entries(array, where)
        values = np.zeros(lengths.sum(), stored.dtype)
        values[(np.cumsum(lengths) - lengths)[rows] + columns] = stored
        return values, lengths
    if not is_list(array.type):
        return numbers(array, where, first_row), np.ones(len(array), np.int64)
    return numbers(array.flatten(), where), list_lengths(array)


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} >= _SPARK_FIELDS


def spark_entries(array: pa.StructArray, where: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and values of the entries of Spark ML vectors, and each vector's length.

    Each vector is either sparse (type 0) or dense.
    """
    fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    sparse = fields["type"].fill_null(1).to_numpy() == 0
    stored = list_lengths(fields["values"])
    indexed = list_lengths(fields["indices"])
    lengths = np.where(sparse, fields["size"].fill_null(0).to_numpy(), stored).astype(np.int64)
    require_width(int(lengths.max(initial=0)), where)
    rows = np.repeat(np.arange(len(array)), stored)
    columns = np.arange(len(rows)) - np.repeat(np.cumsum(stored) - stored, stored)
    if (stored != indexed)[sparse].any():
        raise InputError(f"{where} holds a sparse vector whose indices and values differ in number")
    columns[sparse[rows]] = fields["indices"].flatten().to_numpy()[np.repeat(sparse, indexed)]
    if ((columns < 0) | (columns >= lengths[rows])).any():
        raise InputError(f"{where} holds a sparse vector with an index outside its size")
    return rows, columns, numbers(fields["values"].flatten(), where), lengths


def require_width(width: int, where: str) -> None:
    if width > MAX_WIDTH:
        raise InputError(f"{where} holds vectors of {width:,} values; the limit is {MAX_WIDTH:,}")


def vector_width(array: pa.Array, where: str, first_row: int) -> int:
    """Return the most common length of the non-empty vectors, or 0 if there are none."""
    lengths = _ragged(array, where, first_row)[1]
    sizes, counts = np.unique(lengths[lengths > 0], return_counts=True)
    return int(sizes[counts.argmax()]) if len(sizes) else 0


def read_vectors(array: pa.Array, width: int, where: str, first_row: int) -> np.ndarray:
    """Return the vectors as float32 rows. A null vector, or one of another length, becomes a row of NaN."""
    values, lengths = _ragged(array, where, first_row)
    has_width = lengths == width
    with np.errstate(over="ignore"):
        if has_width.all():
            return values.reshape(-1, width).astype(np.float32)
        matrix = np.full((len(array), width), np.nan, np.float32)
        matrix[has_width] = values[np.repeat(has_width, lengths)].reshape(-1, width)
    return matrix


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Wrap a matrix as an Arrow column of fixed-size lists."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])

"""Converting node ids of any type to a canonical one: int64 where the values allow it, and text otherwise.

No id passes through a float, which could round it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.hashing import CANONICAL_INTEGER

TEXT = pa.large_string()
SPACE_SEPARATOR = ":"

IdKind = Literal["integer", "string", "untyped"]  # as the file declares it; text files declare nothing


@dataclass(frozen=True)
class Ids:
    """A column of ids in canonical form."""

    values: pa.Array  # int64 or TEXT, with nulls
    not_integer: str | None = None  # an example of an id that is not spelled as a plain integer, if there is one


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the values as one array, without chunks, dictionary encoding or an extension type."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array.type, pa.BaseExtensionType):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = plain(array.dictionary).take(array.indices)
    return array.cast(TEXT) if pa.types.is_string_view(array.type) else array


def value_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type unchanged."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_bytes(kind: pa.DataType) -> bool:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _is_date_or_timestamp(kind: pa.DataType) -> bool:
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def id_kind(kind: pa.DataType, where: str) -> IdKind:
    """Classify the declared type of an id column, refusing types that cannot hold ids."""
    kind = value_type(kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "integer"
    if pa.types.is_null(kind):
        return "untyped"
    if is_text(kind) or _is_bytes(kind) or _is_date_or_timestamp(kind):
        return "string"
    raise InputError(f"{where} has type {kind}; ids must be integers, strings or dates. Name another column as the id")


def canonical_ids(array: pa.Array | pa.ChunkedArray, where: str) -> Ids:
    """Convert ids to int64 if all of them are integers that fit, or else to text. `where` is for errors."""
    array = plain(array)
    if id_kind(array.type, where) == "string":
        return _from_text(_as_text(array, where))
    if pa.types.is_floating(array.type):
        array = _whole_floats(array, where)
    elif pa.types.is_decimal(array.type):
        try:
            array = array.cast(pa.decimal256(76, 0))
        except pa.ArrowInvalid:
            raise InputError(f"{where} holds decimals with a fraction; ids must be whole numbers") from None
    try:
        return Ids(array.cast(pa.int64()))
    except pa.ArrowInvalid:
        return Ids(array.cast(TEXT))


def _as_text(array: pa.Array, where: str) -> pa.Array:
    if array.type == pa.binary(16):
        return _uuid_text(array)
    if _is_date_or_timestamp(array.type):
        return _iso_text(array)
    try:
        return (array if is_text(array.type) else array.cast(pa.large_binary())).cast(TEXT)
    except pa.ArrowInvalid:
        raise InputError(f"{where} holds bytes that are not UTF-8 text; store the ids as strings or integers") from None


def _iso_text(times: pa.Array) -> pa.Array:
    """Spell times in ISO 8601 without trailing zeros, so that a date, its midnight and its text are the same id."""
    coded = times.cast(pa.timestamp("us"), safe=False).dictionary_encode()  # Spelling is slow, and dates repeat.
    return pc.replace_substring_regex(coded.dictionary.cast(TEXT), r"( 00:00:00)?\.000000$", "").take(coded.indices)


def _uuid_text(array: pa.Array) -> pa.Array:
    """Spell 16-byte values as UUIDs, so that they match the same ids stored as text in another table."""
    digits = np.frombuffer(array.buffers()[1].hex().lower(), np.uint8).reshape(-1, 32)[array.offset :][: len(array)]
    spelled = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    text = pa.Array.from_buffers(pa.binary(36), len(array), [None, pa.py_buffer(spelled)])
    return pc.if_else(array.is_valid(), text.cast(pa.large_binary()).cast(TEXT), None)


def _from_text(text: pa.Array) -> Ids:
    """Convert text ids to int64 if every one is spelled as a plain integer that fits."""
    for part in (text.slice(0, 16), text):  # the first few values settle most columns that are not integers
        not_integers = part.filter(pc.invert(pc.match_substring_regex(part, CANONICAL_INTEGER)))
        if len(not_integers):
            return Ids(text, not_integers[0].as_py())
    try:
        return Ids(text.cast(pa.int64()))
    except pa.ArrowInvalid:
        return Ids(text)


def _whole_floats(array: pa.Array, where: str) -> pa.Array:
    """Convert float ids, which pandas makes of integers with nulls, back to int64. Refuse any that may be rounded."""
    values = array.to_numpy(zero_copy_only=False)
    missing = np.isnan(values)
    exact_below = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    wrong = ~missing & ((values != np.floor(values)) | (np.abs(values) >= exact_below))
    if wrong.any():
        raise InputError(
            f"{where} holds the float {values[wrong][0]}, which is not a whole number below {exact_below:,.0f}, "
            "so the id may have been rounded. Export the ids as integers or strings"
        )
    return pa.array(np.where(missing, 0, values).astype(np.int64), mask=missing)


def is_short(ids: pa.Array) -> bool:
    """Return whether canonical ids all fit in uint32."""
    return ids.type != TEXT and not ids.to_numpy().view(np.uint64).max(initial=0) >> 32


def space_prefix(name: str) -> str:
    """Return the name of an id space or a table with the separator escaped, so that it can prefix an id."""
    return name.replace(SPACE_SEPARATOR, "%3A")


def in_space(space: str | pa.Array, ids: pa.Array) -> pa.Array:
    """Prefix ids with their id space, as in "user:7", which makes them unique across spaces."""
    prefix = pa.scalar(space_prefix(space), TEXT) if isinstance(space, str) else space.cast(TEXT)
    return pc.binary_join_element_wise(prefix, ids.cast(TEXT), pa.scalar(SPACE_SEPARATOR, TEXT))


def split_space(ids: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Split prefixed ids into their spaces and their own text."""
    parts = pc.split_pattern(ids, SPACE_SEPARATOR, max_splits=1)
    return pc.list_element(parts, 0).cast(pa.string()), pc.list_element(parts, 1)


def in_users_type(ids: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert canonical ids back to the type that the user's table declared."""
    if pa.types.is_decimal(kind):
        return ids.cast(TEXT).cast(kind)
    if _is_date_or_timestamp(kind):
        return ids.cast(pa.timestamp("us")).cast(kind)
    if not _is_bytes(kind):
        return ids.cast(kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, in_users_type(ids, kind.storage_type))
    if kind == pa.binary(16):
        digits = "".join(pc.replace_substring(ids, "-", "").to_pylist())
        return pa.Array.from_buffers(kind, len(ids), [None, pa.py_buffer(bytes.fromhex(digits))])
    return ids.cast(TEXT).cast(pa.large_binary()).cast(kind)

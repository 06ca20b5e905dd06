"""Encodes Arrow columns in the binary format of PostgreSQL's COPY.

The server reads that format several times faster than text, and no value in it needs quoting. A row is its number of
fields, and then each field's length in bytes and its value, all big-endian. A length of -1 is NULL.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.export.rows import as_scalars, is_float_list
from graphops.io.ids import TEXT, plain

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)  # the signature, no flags and no header extension
TRAILER = b"\xff\xff"

_BYTES = pa.large_binary()
_EPOCH_DAYS = 10_957  # PostgreSQL counts from 2000-01-01, and Arrow from 1970-01-01
_REAL_OID = 700
_MOST_VECTOR_DIMENSIONS = 16_000  # of pgvector
_NUMERIC_GROUPS = 10  # of four digits, which hold any decimal128 or uint64
_NUMERIC_NEGATIVE = 0x4000


@dataclass(frozen=True)
class Encoding:
    """A column's type in PostgreSQL, and the function that gives the bytes of its values."""

    sql_type: str
    encode: Callable[[pa.Array], pa.Array]


def encoding_for(field: pa.Field, vector_type: str | None) -> Encoding:
    """Choose a column's encoding. `vector_type` names pgvector's type, if the database has it."""
    kind = field.type
    if pa.types.is_boolean(kind):
        return Encoding("boolean", partial(_numbers, "u1"))
    if kind == pa.uint64() or (pa.types.is_decimal128(kind) and kind.scale == 0):
        return Encoding("numeric", _whole_numerics)
    if pa.types.is_integer(kind):
        return Encoding("bigint", partial(_numbers, ">i8"))
    if pa.types.is_floating(kind):
        is_double = kind == pa.float64()
        return Encoding("float8" if is_double else "real", partial(_numbers, ">f8" if is_double else ">f4"))
    if pa.types.is_timestamp(kind):
        return Encoding("timestamptz" if kind.tz else "timestamp", _timestamps)
    if pa.types.is_date(kind):
        return Encoding("date", _dates)
    if getattr(kind, "storage_type", kind) == pa.binary(16):
        return Encoding("uuid", lambda values: values.cast(_BYTES))
    if pa.types.is_fixed_size_list(kind) and is_float_list(kind):
        if vector_type and field.name == "embedding" and kind.list_size <= _MOST_VECTOR_DIMENSIONS:
            return Encoding(f"{vector_type}({kind.list_size})", _vectors)
        return Encoding("real[]", _real_arrays)
    if pa.types.is_nested(kind):  # jsonb is a version number and then the text
        return Encoding("jsonb", lambda values: _joined([pa.scalar(b"\x01", _BYTES), _texts(values)]))
    return Encoding("text", _texts)


def encode_rows(batch: pa.Table, encodings: Sequence[Encoding]) -> memoryview:
    """Return the rows as a part of COPY's input."""
    fields: list[pa.Array | pa.Scalar] = [pa.scalar(len(encodings).to_bytes(2, "big"), _BYTES)]
    for column, encoding in zip(batch.columns, encodings, strict=True):
        values = plain(column)
        encoded = encoding.encode(values)
        if values.null_count:  # given a scalar for the nulls, Arrow 22 garbles a slice of an array
            encoded = pc.if_else(values.is_valid(), encoded, pa.nulls(len(values), _BYTES))
        fields.append(_numbers(">i4", pc.binary_length(encoded).fill_null(-1)))
        fields.append(encoded.fill_null(b""))
    _, offsets, data = _joined(fields).buffers()
    return memoryview(data)[: np.frombuffer(offsets, np.int64)[len(batch)]].cast("B")


def _joined(parts: Sequence[pa.Array | pa.Scalar]) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", _BYTES))


def _row_bytes(array: np.ndarray) -> pa.Array:
    """Return the bytes of each row of an array as one binary value."""
    offsets = np.arange(len(array) + 1, dtype=np.int64) * (array.nbytes // len(array))
    return pa.Array.from_buffers(_BYTES, len(array), [None, pa.py_buffer(offsets), pa.py_buffer(array.tobytes())])


def _numbers(dtype: str, values: pa.Array) -> pa.Array:
    if values.null_count:
        values = values.fill_null(pa.scalar(0).cast(values.type))
    return _row_bytes(values.to_numpy(zero_copy_only=False).astype(dtype))


def _texts(values: pa.Array) -> pa.Array:
    return as_scalars(values).cast(TEXT).cast(_BYTES)


def _timestamps(values: pa.Array) -> pa.Array:
    microseconds = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return _numbers(">i8", pc.subtract(microseconds, _EPOCH_DAYS * 86_400_000_000))


def _dates(values: pa.Array) -> pa.Array:
    return _numbers(">i4", pc.subtract(values.cast(pa.date32()).cast(pa.int32()), _EPOCH_DAYS))


def _whole_numerics(values: pa.Array) -> pa.Array:
    """Encode whole numerics: the count of groups, the first one's power, sign, scale, and groups of four digits."""
    text = values.cast(TEXT).fill_null("0")
    padded = pc.utf8_lpad(pc.utf8_ltrim(text, "-"), 4 * _NUMERIC_GROUPS, "0")
    digits = np.frombuffer(padded.buffers()[2], np.uint8, len(text) * 4 * _NUMERIC_GROUPS) - ord("0")
    words = np.zeros((len(text), 4 + _NUMERIC_GROUPS), ">u2")
    words[:, :2] = _NUMERIC_GROUPS, _NUMERIC_GROUPS - 1
    words[:, 2] = pc.starts_with(text, "-").to_numpy(zero_copy_only=False) * _NUMERIC_NEGATIVE
    words[:, 4:] = digits.reshape(len(text), _NUMERIC_GROUPS, 4) @ np.array([1000, 100, 10, 1])
    return _row_bytes(words)


def _float_bits(lists: pa.Array) -> np.ndarray:
    """Return a matrix of the float32 bit patterns in fixed-size lists. A null element is NaN."""
    width = lists.type.list_size
    floats = lists.values.slice(lists.offset * width, len(lists) * width).to_numpy(zero_copy_only=False)
    return floats.astype(np.float32, copy=False).view(np.uint32).reshape(len(lists), width)


def _real_arrays(lists: pa.Array) -> pa.Array:
    """Encode arrays: dimensions, flags, element type, length and lower bound, and each element after its length."""
    width = lists.type.list_size
    words = np.full((len(lists), 5 + 2 * width), 4, ">u4")
    words[:, :5] = 1, 0, _REAL_OID, width, 1
    words[:, 6::2] = _float_bits(lists)
    return _row_bytes(words)


def _vectors(lists: pa.Array) -> pa.Array:
    """Encode pgvector values: the length in 16 bits, 16 unused bits, and the elements."""
    words = np.empty((len(lists), 1 + lists.type.list_size), ">u4")
    words[:, 0] = lists.type.list_size << 16
    words[:, 1:] = _float_bits(lists)
    return _row_bytes(words)

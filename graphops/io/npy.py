"""Reads NumPy's .npy files as one-column tables: `embedding` for a matrix, and `id` for a vector."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.io.vectors import as_lists, require_width

MAGIC = b"\x93NUM"  # the first four bytes of every .npy file


def _header(source: Any, name: str) -> tuple[tuple[int, ...], np.dtype]:
    """Read and validate the header, and return the shape and dtype. The file is left at the start of the data."""
    try:
        is_first_version = np.lib.format.read_magic(source) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran_order, dtype = read(source)
    except ValueError as error:
        raise InputError(f"{name} is truncated or damaged: {error}") from None
    if (
        is_fortran_order
        or 0 in shape
        or (len(shape), dtype.kind) not in {(2, "f"), (2, "i"), (1, "i"), (1, "u"), (1, "U")}
    ):
        raise InputError(
            f"{name} holds {dtype} of shape {shape}. Save the vectors as np.ascontiguousarray(vectors, 'float32'), "
            "and their ids as integers or as ids.astype(str)"
        )
    require_width(int(np.prod(shape[1:])), name)
    if source.size() < source.tell() + dtype.itemsize * int(np.prod(shape)):
        raise InputError(f"{name} is truncated or damaged")
    return shape, dtype


def _as_table(values: np.ndarray) -> pa.Table:
    if values.ndim == 2:
        return pa.table({"embedding": as_lists(values.astype(np.float32))})
    return pa.table({"id": values.astype(values.dtype.newbyteorder("="))})


def inspect_array(source: pa.NativeFile, name: str) -> tuple[int, pa.Schema]:
    """Return the number of rows and the schema of the table that a .npy file is read as."""
    source.seek(0)
    shape, dtype = _header(source, name)
    return shape[0], _as_table(np.zeros((1, *shape[1:]), dtype)).schema


def read_array(location: Location, batch_rows: int) -> Iterator[pa.Table]:
    """Yield a .npy file as tables of at most `batch_rows` rows."""
    with location.open() as source:
        (rows, *width), dtype = _header(source, str(location))
        for start in range(0, rows, batch_rows):
            data = source.read(min(batch_rows, rows - start) * dtype.itemsize * int(np.prod(width)))
            yield _as_table(np.frombuffer(data, dtype).reshape(-1, *width))

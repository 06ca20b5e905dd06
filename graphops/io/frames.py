"""Writes in-memory tables to Parquet, converting only the columns that the job uses."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.discovery import FoundFile
from graphops.io.location import Location
from graphops.io.tables import TableFile

_SAMPLE_ROWS = 64
_UNCONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)

Choose = Callable[[TableFile], Sequence[str]]


def is_a(value: object, module: str, name: str) -> bool:
    """Return whether a value is an instance of `module.name`, without importing a module that is not yet in use."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_frame(value: Any, what: str) -> Any:
    """Return a pandas or Polars frame, or an Arrow table or data set. A stream is read now, as it cannot be reread."""
    if is_a(value, "pandas", "Series") or is_a(value, "polars", "Series"):
        return value.to_frame()
    if is_a(value, "polars", "LazyFrame"):
        return value.collect()
    if (
        is_a(value, "pandas", "DataFrame")
        or is_a(value, "polars", "DataFrame")
        or is_a(value, "pyarrow.dataset", "Dataset")
    ):
        return value
    if not (hasattr(value, "__arrow_c_stream__") or isinstance(value, Mapping)):
        raise InputError(f"{what} is a {type(value).__name__}; give a path, a table, a sparse matrix or a graph")
    if not isinstance(value, Mapping):
        return value if isinstance(value, pa.Table) else pa.table(value)
    return pa.table({str(name): _converted(values, str(name), what) for name, values in value.items()})


def count_rows(frame: Any) -> int:
    return frame.count_rows() if is_a(frame, "pyarrow.dataset", "Dataset") else len(frame)


def write_frame(frame: Any, path: Path, choose: Choose) -> None:
    """Write a frame to a Parquet file. `choose` receives the frame's schema, and returns the columns to keep."""
    index: list[str] = []
    if is_a(frame, "pandas", "DataFrame"):
        frame, index = _with_index_as_columns(frame)
    names = list(
        frame.columns
        if is_a(frame, "pandas", "DataFrame") or is_a(frame, "polars", "DataFrame")
        else frame.schema.names
    )
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"{path.name} has two columns called {name!r}; drop or rename one")
    types = {name: _type_of(frame, name) for name in names}
    file = TableFile(FoundFile(Location.of(path), 0, None), "", types, 0, index_columns=tuple(index))
    used = [name for name in names if name in {*choose(file), *index}]
    if is_a(frame, "pyarrow.dataset", "Dataset"):
        batches = frame.scanner(columns=used).to_reader()
    else:
        batches = pa.table({name: _converted(frame[name], name, path.name) for name in used}).to_reader()
    categories = [
        {"field_name": each.name, "pandas_type": "categorical"}
        for each in batches.schema
        if pa.types.is_dictionary(each.type)
    ]
    record = json.dumps({"index_columns": index, "columns": categories})
    try:
        with pq.ParquetWriter(path, batches.schema.with_metadata({"pandas": record}), compression="none") as writer:
            for batch in batches:
                writer.write_batch(batch)
    except pa.ArrowNotImplementedError as error:
        nested = [each.name for each in batches.schema if not pa.types.is_primitive(each.type)]
        raise InputError(
            f"{path.name}: one of the columns {nested} has a type that graphops cannot read: {error}"
        ) from None


def _with_index_as_columns(frame: Any) -> tuple[Any, list[str]]:
    """Turn a pandas index into columns, named as in pandas' own Parquet files. Return the frame and those names."""
    frame = frame.set_axis(
        ["_".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns], axis=1
    )
    index = [
        f"__index_level_{level}__" if name is None or str(name) in frame.columns else str(name)
        for level, name in enumerate(frame.index.names)
    ]
    return frame.rename_axis(index).reset_index(allow_duplicates=True), index


def _type_of(frame: Any, name: str) -> pa.DataType:
    """Return a column's Arrow type. A column that cannot be converted is reported as text, and fails only if used."""
    if isinstance(frame, pa.Table) or is_a(frame, "pyarrow.dataset", "Dataset"):
        return frame.schema.field(name).type
    try:
        kind = _converted(frame[name].head(_SAMPLE_ROWS), name, "").type
    except InputError:
        return pa.string()
    return pa.string() if pa.types.is_null(kind) else kind


def _converted(values: Any, name: str, what: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_a(values, "polars", "Series") and str(values.dtype) == "Object":
        values = values.to_list()
    elif is_a(values, "pandas", "Series"):
        values = _without_pandas_types(values)
    try:
        return values.to_arrow() if is_a(values, "polars", "Series") else pa.array(values)
    except _UNCONVERTIBLE as error:
        raise InputError(f"{what}: the column {name!r} does not hold values of one type: {error.args[0]}") from None


def _without_pandas_types(values: Any) -> Any:
    """Convert sparse, period and interval columns, which Arrow cannot store as plain values."""
    kind = str(values.dtype)
    if kind.startswith("Sparse"):
        return values.sparse.to_dense()
    if kind.startswith("period"):
        return values.dt.to_timestamp()
    if kind.startswith("interval") or (
        kind == "category" and str(values.cat.categories.dtype).startswith(("interval", "period"))
    ):
        return values.astype("category").cat.rename_categories(str)
    return values

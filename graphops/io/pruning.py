"""Finding the row groups of an edge table that lie wholly after `graph.as_of`, so that they need not be read."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.io.ids import value_type
from graphops.io.kinds import moment_of, read_moments
from graphops.io.tables import Batch, TableFile


def mark_later_row_groups(
    files: Sequence[TableFile], column: str, form: str, as_of: str | float
) -> tuple[TableFile, ...]:
    """Return the files with their `later_groups` set. `column` holds the times, which as text are written in `form`."""
    with ThreadPoolExecutor(16) as pool:
        return tuple(pool.map(partial(_marked, column=column, form=form, as_of=as_of), files))


def _marked(file: TableFile, *, column: str, form: str, as_of: str | float) -> TableFile:
    lake = file.found.lake
    # Only reading tells how many rows of a text file, or of a lake file with hidden rows, are left out.
    if file.dialect or file.is_array or file.companions or (lake and (lake.deleted or lake.wanted)):
        return file
    earliest = _earliest_times(file, file.column(column) or column)
    if earliest.null_count == len(earliest):
        return file
    is_dated = bool(form) or pa.types.is_temporal(earliest.type)
    moments = read_moments(Batch(pa.table({column: earliest}), file, 0), column, form).to_numpy(zero_copy_only=False)
    (later,) = (moments > moment_of(as_of, is_dated=is_dated)).nonzero()
    return replace(file, later_groups=frozenset(later.tolist()))


def _earliest_times(file: TableFile, column: str) -> pa.Array:
    """Return the earliest time in each row group, or null where the file's statistics and folders do not show it."""
    with file.found.location.open() as source:
        metadata = pq.read_metadata(source)
    stored_name = column if file.stored_as is None else file.stored_as.get(column)
    paths = [metadata.schema.column(position).path for position in range(metadata.num_columns)]
    groups = range(metadata.num_row_groups)
    if stored_name not in paths:
        return pa.array([file.found.partition.get(column) for _ in groups], pa.string())
    kind = value_type(file.types[column])
    is_ordered = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_integer(kind)
    if not (is_ordered or pa.types.is_floating(kind)):  # The least text need not be the earliest time.
        return pa.nulls(len(groups))
    position = paths.index(stored_name)
    return pa.array([_minimum(metadata.row_group(group).column(position).statistics) for group in groups], kind)


def _minimum(statistics: pq.Statistics | None) -> Any:
    """Return a row group's least value, or None if it may have a row without a time, which reading must report."""
    is_complete = statistics is not None and statistics.has_null_count and not statistics.null_count
    return statistics.min if statistics and is_complete and statistics.has_min_max else None

"""The one place where users' tables are opened, whatever their format."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from graphops.errors import InputError, RunError
from graphops.graph import blocks
from graphops.io import npy, workbook
from graphops.io.dialect import Recogniser, sniff
from graphops.io.discovery import FoundFile
from graphops.io.formats import JSON_LINES, with_all_json_keys
from graphops.io.ids import value_type
from graphops.io.lake import LakeFile
from graphops.io.local_copies import CachedFile
from graphops.io.location import is_remote_failure
from graphops.io.partition_range import PartitionRange
from graphops.io.settings import ROW_NUMBER, TextFormat
from graphops.io.text import PARQUET_MAGIC, Dialect, decoded, is_compressed, read_text
from graphops.io.totals import find_totals

# In nanoseconds, Spark's dates past the year 2262 would wrap round.
_PARQUET_OPTIONS = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}
_EDGE_BYTES = 1 << 16
_SAMPLE_BYTES = 1 << 20
_TEXT_PART = re.compile(r"part-[-\w]+(\.(csv|tsv|txt|json))?|\d{6}_\d+")  # Spark's and Hive's
LEAST_TEXT_BYTES = 8 << 20  # of a task's part, so that the first holds any titles and the header
AFTER_AS_OF = "after_as_of"  # the reason under which the rows after `graph.as_of` are counted
_TEXT_COMPRESSION = 3.5  # a guess that only sizes the shards


@dataclass(frozen=True)
class TableFile:
    """One file of a table, with what its footer or its first lines say about it."""

    found: FoundFile
    fingerprint: str
    types: dict[str, pa.DataType]  # Hive partition columns and a pandas range index included
    rows: int  # an estimate for a text file that is too large to be counted at once
    row_groups: tuple[int, ...] = ()
    dialect: Dialect | None = None
    index_columns: tuple[str, ...] = ()  # those that were the index of a pandas frame
    range_index: tuple[str, int, int] | None = None  # name, start, step
    companions: tuple["TableFile", ...] = ()  # files with more columns of the same rows
    is_estimate: bool = False  # whether `rows` is one
    is_array: bool = False
    is_plain_text: bool = False  # uncompressed UTF-8, in which a line can be found from any byte
    stored_as: dict[str, str] | None = None  # in a lake table: the file's own name for each column that it has
    later_groups: frozenset[int] = frozenset()  # the row groups that lie wholly after `graph.as_of`, and are skipped
    first_number: int = 0  # the `ROW_NUMBER` of its first row

    @property
    def rows_to_read(self) -> int:
        return self.rows - sum(self.row_groups[group] for group in self.later_groups)

    @property
    def name(self) -> str:
        return str(self.found.location)

    def known_as(self, column: str) -> str:
        """Return what a comment or the format calls a numbered column, or else the column's own name."""
        dialect = self.dialect
        return (
            dialect.hints[dialect.names.index(column)]
            if dialect and dialect.hints and column in dialect.names
            else column
        )

    def column(self, name: str) -> str | None:
        """Return this file's spelling of a column, whatever its case, or None if the file lacks it."""
        if name in self.types or name == ROW_NUMBER:
            return name
        alike = [column for column in self.types if column.strip().casefold() == name.strip().casefold()]
        return alike[0] if len(alike) == 1 else None


@dataclass(frozen=True)
class Span:
    """Some row groups of a Parquet file, or the lines of a text file that start in a range of its bytes."""

    file: TableFile
    row_groups: tuple[int, ...] | None = None
    first_row: int = 0
    byte_range: tuple[int, int] | None = None

    @property
    def is_skipped(self) -> bool:
        """Whether its rows lie after `graph.as_of`. A span has either only such row groups, or none."""
        return bool(self.row_groups and self.row_groups[0] in self.file.later_groups)


@dataclass(frozen=True)
class Batch:
    """Some consecutive rows of a file."""

    table: pa.Table  # under the names that were asked for
    file: TableFile
    first_row: int

    def where(self, column: str, row: int | None = None) -> str:
        """Return the start of a message about a column, or about one row of this batch."""
        return f"{self.file.name}, column {column!r}," + ("" if row is None else f" row {self.first_row + row + 1:,},")


def inspect_files(
    files: Sequence[FoundFile],
    text: TextFormat,
    is_column_name: Recogniser,
    *,
    likely_header: bool | None = None,
) -> list[TableFile]:
    """Find each file's format, columns and number of rows.

    Of a large file only the footer or the first and last lines are read, but JSON lines are searched for all keys.

    Args:
        files: The files of one table.
        text: What the job states about text files.
        is_column_name: Recognises column names, which show where the header of a text file is.
        likely_header: Whether a text file has a header if its rows do not show it. With None, that is an error.
    """
    if len(files) == 2 and any(file.location.name.endswith(".npy") for file in files):
        return [_vectors_with_ids(files, text, is_column_name)]
    if not files:
        return []
    first = _inspect(
        next((file for file in files if file.size), files[0]), text, is_column_name, likely_header=likely_header
    )
    if first.dialect:  # an empty partition leaves an empty text file, but never an empty Parquet file
        files = [file for file in files if file.size or not _TEXT_PART.fullmatch(file.location.name)]

    def inspect(file: FoundFile) -> TableFile:
        return first if file is first.found else _inspect(file, text, is_column_name, first.dialect)

    with ThreadPoolExecutor(16) as pool:
        tables = list(pool.map(inspect, files))
    if len({table.dialect is None for table in tables}) > 1:
        odd = next(table for table in tables if table.dialect)
        raise InputError(f"{odd.name} is not Parquet, unlike the files beside it. Remove it, or use a glob or a list")
    if all(table.dialect and table.dialect.format == JSON_LINES for table in tables):  # Rows may omit their null keys.
        return with_columns_of(tables, {name: pa.string() for table in tables for name in table.types})
    return tables


def with_columns_of(files: Sequence[TableFile], types: dict[str, pa.DataType]) -> list[TableFile]:
    """Give each file those of the columns `types` that it lacks. They are read as nulls there."""
    return [
        replace(file, types=file.types | {name: kind for name, kind in types.items() if file.column(name) is None})
        for file in files
    ]


def _vectors_with_ids(files: Sequence[FoundFile], text: TextFormat, is_column_name: Recogniser) -> TableFile:
    """Join a .npy matrix to the file beside it, which has one id for each of its rows."""
    # A list of words has no sign of a header, and the number of rows will show a wrong guess.
    inspected = (_inspect(file, text, is_column_name, likely_header=False) for file in files)
    ids, vectors = sorted(inspected, key=lambda table: table.is_array and "embedding" in table.types)
    if ids.dialect and len(ids.types) == 1:
        ids = replace(ids, dialect=replace(ids.dialect, hints=("id",)))
    return replace(ids, types=ids.types | vectors.types, companions=(vectors,))


def _inspect(
    found: FoundFile,
    text: TextFormat,
    is_column_name: Recogniser,
    sibling: Dialect | None = None,
    likely_header: bool | None = None,
) -> TableFile:
    name = str(found.location)
    if not found.size:
        raise InputError(f"{name} is empty (0 bytes); its writer may have failed. Write it again or remove it")
    with found.location.open() as source:
        head = source.read_at(len(PARQUET_MAGIC), 0)
        fingerprint = _fingerprint(source, found.modified)
        partition_types = dict.fromkeys(found.partition, pa.string())
        if head == npy.MAGIC:
            rows, schema = npy.inspect_array(source, name)
            return TableFile(found, fingerprint, {schema[0].name: schema[0].type}, rows, (rows,), is_array=True)
        if head.startswith(PARQUET_MAGIC) or name.endswith(".parquet"):
            try:
                parquet = pq.ParquetFile(source, **_PARQUET_OPTIONS)
                schema = parquet.schema_arrow
                metadata = parquet.metadata
            except (pa.ArrowException, OSError) as error:
                raise _unreadable(name, error) from None
            if len(set(schema.names)) < len(schema.names):
                raise InputError(f"{name} has two columns with the same name; rename one")
            groups = tuple(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
            types = partition_types | dict(zip(schema.names, schema.types, strict=True))
            file = TableFile(found, fingerprint, types | _pandas_categories(schema), sum(groups), groups)
            return _as_in_lake(file, schema, found.lake) if found.lake else _with_pandas_index(file, schema)
        end = source.read_at(min(_EDGE_BYTES, source.size()), max(source.size() - _EDGE_BYTES, 0))

    sheet = workbook.choose_sheet(found.location, found.sheet) if workbook.is_workbook(found.location.name) else None
    if sheet:
        text = replace(text, delimiter=",", quote='"', escape="", comment="", decimal=".")
        blocks = [workbook.sheets(found.location)[sheet]]
    else:
        blocks = list(islice(decoded(found.location, text.encoding or "utf-8", _SAMPLE_BYTES), 3))
    sample = "".join(blocks[:2])
    is_whole = len(blocks) < 3
    is_utf_16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_plain = not (sheet or is_compressed(head) or text.encoding or is_utf_16)
    name += f"{workbook.SHEET_MARK}{sheet}" if sheet else ""
    dialect = replace(sniff(sample, name, text, is_column_name, sibling, likely_header), sheet=sheet)
    if dialect.format == JSON_LINES:
        dialect = with_all_json_keys(dialect, found.location, fingerprint)

    size = len(sample) if is_whole else found.size * (_TEXT_COMPRESSION if is_compressed(head) else 1)
    rows = int(size / dialect.bytes_per_row) + 1
    is_estimate = True
    with suppress(InputError):  # A broken row is reported when the table is read, if the job needs it.
        if is_whole or not (is_compressed(head) or is_utf_16):
            last_lines = sample if is_whole else end.decode(dialect.encoding, "replace")
            dialect = replace(dialect, totals=find_totals(found.location, dialect, last_lines))
        if is_whole:
            rows = sum(map(len, read_text(found.location, dialect, dialect.names[:1], (), Counter())))
            is_estimate = False
    index = tuple(column for column in dialect.names[:1] if column == "Unnamed: 0")
    types = partition_types | dict.fromkeys(dialect.names, pa.string())
    return TableFile(
        found,
        fingerprint,
        types,
        rows,
        dialect=dialect,
        index_columns=index,
        is_estimate=is_estimate,
        is_plain_text=is_plain,
    )


def _fingerprint(source: pa.NativeFile, modified: int | None) -> str:
    """Hash a file's two ends, its size and its time of change."""
    size = source.size()
    ends = (source.read_at(min(_EDGE_BYTES, size), at) for at in (0, max(size - _EDGE_BYTES, 0)))
    return xxhash.xxh3_64_hexdigest(b"".join(ends) + f"{size} {modified}".encode())


def _require_unchanged(file: TableFile) -> None:
    """Stop if the file has changed, since row counts, types and stage names come from the inspected version."""
    info = file.found.location.info()
    if info.is_file:
        with file.found.location.open() as source:
            if _fingerprint(source, info.mtime_ns) == file.fingerprint:
                return
    raise RunError(f"{file.name} changed while the run was reading it. Run the job again once it is written")


def _unreadable(name: str, error: Exception) -> Exception:
    """Return the error to raise: bad input for damaged data, and the original for a failure that is worth a retry."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) or is_remote_failure(error):
        return error
    return InputError(f"{name} is truncated or damaged: {str(error).splitlines()[0]}")


def _pandas_categories(schema: pa.Schema) -> dict[str, pa.DataType]:
    """Return the columns that were pandas categories. Parquet alone returns a category of numbers as numbers."""
    try:
        names = [
            each["field_name"] for each in schema.pandas_metadata["columns"] if each["pandas_type"] == "categorical"
        ]
    except (TypeError, KeyError, ValueError):
        return {}
    return {field.name: pa.dictionary(pa.int32(), value_type(field.type)) for field in schema if field.name in names}


def _as_in_lake(file: TableFile, schema: pa.Schema, lake: LakeFile) -> TableFile:
    """Describe a lake file under the table's present column names, and without its deleted rows."""
    by_id = {
        field.metadata[b"PARQUET:field_id"].decode(): field
        for field in schema
        if b"PARQUET:field_id" in (field.metadata or ())
    }
    types = dict.fromkeys(file.found.partition, pa.string())
    stored_as = {}
    for name, field_id, stored_names, kind in lake.columns:
        by_name = (schema.field(each) for each in stored_names if each in schema.names)
        stored = by_id.get(field_id) if by_id and field_id else next(by_name, None)
        if stored is not None:
            types[name] = stored.type
            stored_as[name] = stored.name
        elif name not in types:
            types[name] = kind
    for name in lake.wanted.keys() - types.keys():
        raise InputError(f"graph.partitions.{name}: {file.name} has no such column")
    return replace(file, types=types, stored_as=stored_as, rows=file.rows - len(lake.deleted_rows()))


def _with_pandas_index(file: TableFile, schema: pa.Schema) -> TableFile:
    """Mark the columns of a pandas index, and add a range index, which pandas stores only as metadata."""
    try:
        indexes: list[Any] = json.loads(schema.metadata[b"pandas"])["index_columns"]
    except (TypeError, KeyError, ValueError):
        indexes = [name for name in schema.names if name.startswith("__index_level_")]
    for index in (index for index in indexes if isinstance(index, dict) and index.get("kind") == "range"):
        name = str(index["name"] or "__index_level_0__")
        # Tools that filter a file may copy its metadata, which then describes other rows.
        if name not in file.types and len(range(index["start"], index["stop"], index["step"])) == file.rows:
            types = file.types | {name: pa.int64()}
            numbering = (name, index["start"], index["step"])
            return replace(file, types=types, index_columns=(name,), range_index=numbering)
    return replace(
        file, index_columns=tuple(index for index in indexes if isinstance(index, str) and index in file.types)
    )


def group_spans(files: Sequence[TableFile], rows: int, *, cut_text: bool) -> list[list[Span]]:
    """Divide files into tasks of about `rows` rows each.

    A row group is never cut, and one that is skipped takes no room.
    A text file is cut only with `cut_text`, and only if it is plain UTF-8.
    """
    tasks: list[list[Span]] = []
    room = 0
    for file in files:
        part_bytes = max(int(0.9 * rows * file.found.size / max(file.rows, 1)), LEAST_TEXT_BYTES)
        if cut_text and file.is_plain_text and not file.companions and file.found.size > part_bytes:
            tasks += [[Span(file, byte_range=(at.start, at.stop))] for at in blocks(0, file.found.size, part_bytes)]
            room = 0
            continue
        first_row = 0
        for group, size in enumerate(file.row_groups if file.dialect is None else [file.rows]):
            if not size:
                continue
            is_skipped = group in file.later_groups
            if not tasks or (size > room and not is_skipped):
                tasks.append([])
                room = rows
            spans = tasks[-1]
            if spans and spans[-1].file is file and spans[-1].is_skipped == is_skipped:
                spans[-1] = replace(spans[-1], row_groups=(*(spans[-1].row_groups or ()), group))
            else:
                spans.append(Span(file, None if file.dialect else (group,), first_row))
            room -= 0 if is_skipped else size
            first_row += size
    return tasks


def read_span(
    span: Span, columns: Sequence[str], ids: Collection[str], batch_rows: int, dropped: Counter[str]
) -> Iterator[Batch]:
    """Yield some columns of a span, in batches of at most `batch_rows` rows.

    `ids` names the columns that hold ids. The lines of a text file that are no rows are counted in `dropped`, and so
    are the rows of a span that is skipped.
    """
    if span.is_skipped:
        dropped[AFTER_AS_OF] += sum(span.file.row_groups[group] for group in span.row_groups or ())
        return
    try:
        yield from _read_span(span, columns, ids, batch_rows, dropped)
    except (InputError, OSError):
        _require_unchanged(span.file)  # if it has changed, that is the cause
        raise
    for file in (span.file, *span.file.companions):
        _require_unchanged(file)


def _read_span(
    span: Span, columns: Sequence[str], ids: Collection[str], batch_rows: int, dropped: Counter[str]
) -> Iterator[Batch]:
    """Add to the stored columns those that are implied: row numbers, partitions, and columns that the file lacks."""
    file = span.file
    first_row = span.first_row
    spelled = {name: file.column(name) or name for name in columns}
    numbered = {ROW_NUMBER: (file.first_number, 1)}
    numbered |= {file.range_index[0]: file.range_index[1:]} if file.range_index else {}
    stored = [name for name in dict.fromkeys(spelled.values()) if name not in numbered]
    for table in _stored_batches(span, stored, {spelled[name] for name in ids}, batch_rows, dropped):
        arrays = {}
        for name, column in spelled.items():
            if column in numbered:
                start, step = numbered[column]
                arrays[name] = pa.array(start + step * np.arange(first_row, first_row + len(table)))
            elif column in table.column_names:
                arrays[name] = table[column]
            elif column in file.found.partition:
                arrays[name] = pa.repeat(pa.scalar(file.found.partition[column], pa.string()), len(table))
            else:
                arrays[name] = pa.nulls(len(table), file.types[column])
        if len(table):
            yield Batch(pa.table(arrays), file, first_row)
        first_row += len(table)


def _stored_batches(
    span: Span, columns: list[str], ids: Collection[str], batch_rows: int, dropped: Counter[str]
) -> Iterator[pa.Table]:
    """Yield the columns that the file and its companions store."""
    file = span.file
    joined = {name for companion in file.companions for name in companion.types}
    tables = _own_batches(span, [name for name in columns if name not in joined], ids, batch_rows, dropped)
    for companion in file.companions:
        if more := [name for name in columns if name in companion.types]:
            tables = _side_by_side(tables, _own_batches(Span(companion), more, (), batch_rows, dropped), companion)
    return tables


def _own_batches(
    span: Span, columns: list[str], ids: Collection[str], batch_rows: int, dropped: Counter[str]
) -> Iterator[pa.Table]:
    file = span.file
    if file.is_array:
        yield from npy.read_array(file.found.location, batch_rows)
        return
    if file.dialect:
        own = [name for name in columns if name in file.dialect.names] or list(file.dialect.names[:1])
        for table in read_text(file.found.location, file.dialect, own, ids, dropped, span.byte_range):
            yield from (table.slice(start, batch_rows) for start in range(0, len(table), batch_rows))
        return
    try:
        with file.found.location.open() as opened:
            is_local = file.found.location.is_local
            source = opened if is_local else CachedFile(opened, (file.found.location, file.fingerprint))
            parquet = pq.ParquetFile(source, buffer_size=4 << 20, pre_buffer=False, **_PARQUET_OPTIONS)
            needed = [*columns, *(file.found.lake.wanted if file.found.lake else ())]
            stored = file.stored_as or dict(zip(*[parquet.schema_arrow.names] * 2, strict=True))
            present = {name: stored[name] for name in needed if name in stored}
            first = span.first_row
            for batch in parquet.iter_batches(batch_rows, span.row_groups, list(present.values()), use_threads=False):
                table = pa.Table.from_batches([batch])
                yield _live_rows(table, file, columns, first) if file.found.lake else table
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(file.name, error) from None


def _live_rows(table: pa.Table, file: TableFile, columns: Sequence[str], first: int) -> pa.Table:
    """Rename a lake file's columns, and drop the rows that are deleted or in other partitions."""
    assert file.found.lake and file.stored_as is not None
    stored = file.stored_as
    rows = len(table)
    named = {
        name: table[stored[name]] if name in stored else pa.nulls(rows, file.types[name])
        for name in columns
        if name in stored or name not in file.found.partition
    }
    is_live = ~np.isin(np.arange(first, first + rows), file.found.lake.deleted_rows())
    for name, values in file.found.lake.wanted.items():
        is_live &= _is_among(table[stored[name]], values) if name in stored else False
    return pa.table(named or {"": pa.nulls(rows)}).filter(is_live)


def _is_among(column: pa.ChunkedArray, wanted: Sequence[str] | PartitionRange) -> np.ndarray:
    column = column.cast(value_type(column.type))
    if isinstance(wanted, PartitionRange):
        present = column.unique().drop_null()
        values = present.filter(pa.array([str(value) in wanted for value in present.to_pylist()], pa.bool_()))
    else:
        values = pa.array(wanted).cast(column.type)
    return pc.is_in(column, values).to_numpy()


def _side_by_side(left: Iterator[pa.Table], right: Iterator[pa.Table], companion: TableFile) -> Iterator[pa.Table]:
    """Append a companion's columns to a file's batches, row by row."""
    mismatch = InputError(f"{companion.name} does not have one row for each row of the file beside it")
    if (held := next(right, None)) is None:
        raise mismatch
    for table in left:
        while len(held) < len(table):
            if (more := next(right, None)) is None:
                raise mismatch
            held = pa.concat_tables([held, more])
        for name in held.column_names:
            table = table.append_column(name, held[name].slice(0, len(table)))
        held = held.slice(len(table))
        yield table
    if len(held) or any(len(rest) for rest in right):
        raise mismatch

"""Exports to CSV and Parquet files."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv, fs

from graphops.errors import InputError
from graphops.io.export.rows import ExportRows, as_scalars
from graphops.io.ids import is_text
from graphops.io.location import Location

# A spreadsheet runs a cell that starts with one of these as a formula. A signed number is harmless.
_STARTS_A_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?$"


def write_csv(rows: ExportRows, file: Location) -> None:
    """Write UTF-8 with a header row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = rows.converted(lambda values: _defused(as_scalars(values)))
    names = _defused(pa.array(rows.schema.names)).to_pylist()
    schema = pa.schema(zip(names, rows.schema.types, strict=True))
    with _replacing(file) as sink, csv.CSVWriter(sink, schema) as writer:
        for batch in rows.batches:
            writer.write_table(batch.rename_columns(names))


def write_parquet(rows: ExportRows, file: Location) -> None:
    """Write one file, with the types and the metadata of the run's own."""
    # A dictionary of floats never pays, and trying one takes most of the time.
    has_dictionary = [field.name for field in rows.schema if is_text(field.type)]
    with _replacing(file) as sink, pq.ParquetWriter(sink, rows.schema, use_dictionary=has_dictionary) as writer:
        for batch in rows.batches:
            writer.write_table(batch)


def _defused(values: pa.Array) -> pa.Array:
    if not is_text(values.type):
        return values
    is_formula = pc.match_substring_regex(values, _STARTS_A_FORMULA)
    if not is_formula.true_count:
        return values
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(values, _SIGNED_NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(values, 0, 0, "'"), values)


@contextmanager
def _replacing(file: Location) -> Iterator[pa.NativeFile]:
    """Yield a stream to a hidden file, which takes the place of `file` once it is complete."""
    if file.info().type == fs.FileType.Directory:
        raise InputError(f"{file} is a folder. Give the name of a file")
    unfinished = file.parent / f".graphops-{uuid.uuid4().hex}.tmp"
    try:
        with unfinished.create() as sink:
            yield sink
        unfinished.move(file)
    finally:
        unfinished.delete()

"""Decides the kinds and widths of a table's feature columns from its first rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.features import FeatureColumn, Features, inspect_features
from graphops.io.ids import is_text, plain, value_type
from graphops.io.kinds import Decision, decide
from graphops.io.settings import ColumnKind, TextFormat
from graphops.io.tables import Batch, TableFile
from graphops.io.text_model import width_of
from graphops.io.vectors import vector_width

_MAX_DESCRIBED_COLUMNS = 30  # The plan and the report list at most this many columns of one table.

# Reads a table, given the columns, the id columns and a batch size.
Read = Callable[[Sequence[str], Sequence[str], int], Iterator[Batch]]


def _first_rows(file: TableFile, names: Sequence[str], read: Read) -> Iterator[Batch]:
    """Read the columns in batches, which are smaller if the rows are wide."""
    is_wide = any(pa.types.is_nested(file.types[name]) for name in names) or len(names) > 256
    return read(names, (), 256 if is_wide else 4096)


def _column_batches(first: Batch, name: str, read: Read) -> Iterator[Batch]:
    """Yield the batch that has already been read, and then further batches of one column if they are needed."""
    yield first
    yield from (
        batch for batch in read([name], (), len(first.table)) if (batch.file, batch.first_row) != (first.file, 0)
    )


def first_features(
    file: TableFile,
    names: Sequence[str],
    read: Read,
    text: TextFormat,
    kinds: Mapping[str, ColumnKind],
    *,
    numeric_only: bool = False,
    text_model: str | None = None,
    section: str = "graph.columns",
) -> Features:
    """Decide how each of the columns `names` is encoded.

    Args:
        file: The table's first file.
        names: The feature columns.
        read: Reads batches of the table.
        text: What the job states about text files.
        kinds: The kinds that the job states, by column.
        numeric_only: Take every column for numbers, as in a table of embeddings.
        text_model: The pretrained encoder for free text, if there is one.
        section: The part of the job that holds `kinds`, for messages.
    """
    batches = _first_rows(file, names, read)
    stated = {file.column(name): kind for name, kind in kinds.items()}
    first = next(batches)
    decisions = dict.fromkeys(names, Decision("vector"))
    for name in () if numeric_only else names:
        kind = stated.get(name)
        decisions[name] = decide(name, _column_batches(first, name, read), text, None if kind == "ignore" else kind)
    found = (
        inspect_features(batch, decisions, numeric_only=numeric_only, text_model=text_model, section=section)
        for batch in chain([first], batches)
    )
    if (features := next(filter(None, found), None)) is None:
        remedy = f"{section}.features" if section == "graph.columns" else f"{section}.kinds.{names[0]} to ignore"
        raise InputError(f"{file.name}: {names[0]!r} holds no values. Set {remedy}")
    return features


def saved_encoding_for(
    file: TableFile, names: Sequence[str], read: Read, text: TextFormat, kept: Features, key: str
) -> Features:
    """Return a saved model's encoding, `kept`, with the column names spelled as they are in this file."""
    spelled = {name.casefold(): name for name in names}
    for column in (column for column in kept.columns if column.name.casefold() not in spelled):
        raise InputError(f"the recipe needs the feature column {column.name!r}, which {key} lacks or leaves out")
    columns = [replace(column, name=spelled[column.name.casefold()]) for column in kept.columns]
    first = next(_first_rows(file, [column.name for column in columns], read))
    return replace(kept, columns=tuple(_as_written_now(column, first, read, text) for column in columns))


def _as_written_now(column: FeatureColumn, first: Batch, read: Read, text: TextFormat) -> FeatureColumn:
    """Check that a saved column's encoding fits the new values. If they are now text, detect their format."""
    values = plain(first.table[column.name])
    where = first.where(column.name)
    if column.encoder:
        width_of(column.encoder)  # This loads the model, so that a missing one stops the run before any work.
    if column.kind == "vector" or (column.width and pa.types.is_nested(values.type)):
        if (width := vector_width(values, where, first.first_row)) not in (0, column.width):
            raise InputError(
                f"the recipe was fitted on {column.name!r} as a {column.kind} of width {column.width}, "
                f"and graph.nodes has a vector of width {width}"
            )
    elif column.kind == "number" and pa.types.is_temporal(values.type):
        raise InputError(f"the recipe was fitted on {column.name!r} as a number, and graph.nodes has a time")
    elif is_text(values.type) and not column.form and column.kind != "category":
        return replace(
            column, form=decide(column.name, _column_batches(first, column.name, read), text, column.kind).form
        )
    return column


def describe_kinds(file: TableFile, features: Features) -> Iterator[str]:
    """Yield a line about each column's kind. In a wide table, only kinds that were guessed from text are listed."""
    is_few = len(features.columns) <= _MAX_DESCRIBED_COLUMNS
    shown = [
        each
        for each in features.columns
        if is_few or (is_text(value_type(file.types[each.name])) and each.kind != "number")
    ]
    for column in islice(shown, _MAX_DESCRIBED_COLUMNS):
        what = {
            "vector": f"a vector of {column.width:,}",
            "tags": "a list of tags",
            "text": f"free text{' for ' * bool(column.encoder)}{column.encoder}",
        }.get(column.kind, f"a {column.kind}")
        form = f" written as {column.form}" if column.width and column.form else ""
        yield f"{column.name!r} is {what}{form}" + f", such as {column.example!r}" * bool(column.example)

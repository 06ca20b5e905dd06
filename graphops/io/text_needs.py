"""Estimates the time and memory that encoding free text will take, from the first rows of each column."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from graphops.io import text_model
from graphops.io.features import FeatureColumn, Features
from graphops.io.ids import plain
from graphops.io.inputs import Table, first_batches
from graphops.io.prose import HASHED_COLUMNS, hashed_counts, shortened

_SAMPLE_ROWS = 2048  # a judgement


class TextColumn(NamedTuple):
    """A column of free text, and the table that it is in."""

    table: Table
    column: FeatureColumn

    def seconds(self) -> float:
        """Estimate the time to encode the whole column on this machine, by timing a sample.

        It overestimates if strings repeat more in the whole column than in its first rows.
        """
        table = self.table
        name = self.column.name
        encoder = self.column.encoder
        cells = plain(next(first_batches(table.key, table.files, [name], (), _SAMPLE_ROWS)).table[name])
        distinct = shortened(cells).drop_null().unique()
        if not len(distinct):
            return 0.0
        seconds_each = (
            text_model.seconds_for_each(encoder, distinct.to_pylist()) if encoder else _seconds_to_hash_one(distinct)
        )
        return seconds_each * table.rows * len(distinct) / len(cells)


def _seconds_to_hash_one(texts: pa.Array) -> float:
    hashed_counts(texts[:1], HASHED_COLUMNS)  # a warm-up, since the first call imports libraries
    started = time.perf_counter()
    hashed_counts(texts, HASHED_COLUMNS)
    return (time.perf_counter() - started) / len(texts)


def text_columns(tables: Iterable[Table]) -> Iterator[TextColumn]:
    for table in tables:
        columns = getattr(table, "features", Features()).columns if table.rows else ()
        yield from (TextColumn(table, column) for column in columns if column.kind == "text")


def encoder_bytes(tables: Iterable[Table]) -> int:
    """Estimate the memory that pretrained models add to each process that reads these tables."""
    encoders = {each.column.encoder for each in text_columns(tables)} - {""}
    return sum(map(text_model.held_bytes, encoders))

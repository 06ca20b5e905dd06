"""Dictionary-encodes categorical columns while rows are shuffled, joined and aggregated.

One-hot columns would make a row of events ten times as wide, so they are made only at the end, for the examples
themselves. A *coded* column is an Arrow dictionary, whose last entry stands for every other or missing value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.features import FeatureColumn
from graphops.io.ids import plain
from graphops.io.kinds import read_words
from graphops.io.tables import Batch
from graphops.tables.features import Column, features_in, with_features
from graphops.tables.scan import DETAIL, group_of, is_feature, rare_word_of


def is_coded(field: pa.Field) -> bool:
    return pa.types.is_dictionary(field.type) and is_feature(field.name)


def read_codes(
    batch: Batch, order: np.ndarray, *, columns: Sequence[FeatureColumn], rare_words: Mapping[str, Sequence[str]]
) -> pa.Table:
    """Read each categorical column as codes, and number its `rare_words` in a second column, with -1 for other values.

    A coded column's name, followed by one of its values, is the name of that value's one-hot column.
    """
    coded = {}
    for column in columns:
        distinct = plain(batch.table[column.name]).dictionary_encode(null_encoding="encode")
        words = read_words(distinct.dictionary, column.kind, column.form)
        if categories := column.categories:
            codes = _positions(words, categories, len(categories)).take(distinct.indices)
            coded[f"{group_of(column.name)}{DETAIL}="] = pa.DictionaryArray.from_arrays(codes, [*categories, ""])
        if rare := rare_words.get(column.name):
            coded[rare_word_of(column.name)] = _positions(words, rare, -1).take(distinct.indices)
    return pa.table(coded)


def _positions(words: pa.Array, among: Sequence[str], if_absent: int) -> pa.Array:
    return pc.index_in(words, pa.array(among, pa.string())).fill_null(if_absent).cast(pa.int16())


def decode(column: pa.ChunkedArray) -> tuple[list[str], pa.Array]:
    """Return the values that get a column, and each row's position among them. It is null if a parent is missing."""
    coded = column.combine_chunks()
    return coded.dictionary.to_pylist()[:-1], coded.indices


def with_one_hot_columns(rows: pa.Table) -> pa.Table:
    """Replace each coded column by a column of ones and zeros for each of its values."""
    coded = [field.name for field in rows.schema if is_coded(field)]
    columns = {}
    for name, feature in features_in(rows.select(coded)).items():
        categories, codes = decode(rows[name])
        marks = codes.to_numpy(zero_copy_only=False) == np.arange(len(categories))[:, None]
        is_missing = codes.is_null().to_numpy(zero_copy_only=False) if codes.null_count else None
        for category, values in zip(categories, marks.astype(np.float32), strict=True):
            columns[Column(name + category, replace(feature, category=category))] = pa.array(values, mask=is_missing)
    return with_features(rows.drop_columns(coded), columns) if coded else rows

"""Encodes feature columns of any kind as a matrix of floats.

Each task summarises the rows that it has read, `choose_encoding` fixes one encoding from all the summaries, and each
shard applies it.

The encoded matrix has the numeric columns in order, then a column for each category, then the flags for missing values.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.graph import blocks
from graphops.io.cells import spelled_alike
from graphops.io.ids import is_text, plain, value_type
from graphops.io.kinds import Decision, Kind, read_scalars, read_words
from graphops.io.prose import HASHED_COLUMNS, hashed_counts, shortened, unpack_projection, weighted
from graphops.io.tables import Batch
from graphops.io.text_model import encode, pinned, width_of
from graphops.io.vectors import (
    is_list,
    is_spark_vector,
    list_lengths,
    read_vectors,
    require_width,
    spark_entries,
    vector_width,
)

# These limits are judgements.
MAX_CATEGORIES = 256
_COUNTED_CATEGORIES = 4096  # One task reports the counts of this many of a column's most common values.
_MIN_COMPARED_CELLS = 20  # A column with fewer cells is not compared with a saved model's categories.
_MIN_KNOWN_SHARE = 0.1  # At least this share of a column's cells must hold categories that the saved model knows.
_TEXT_BATCH_SIZE = 2048
_MIN_SPARSE_WIDTH = 512  # A narrower matrix is always stored dense.
_MAX_SPARSE_DENSITY = 0.2  # A matrix with a smaller share of non-zero entries is stored sparse.

Numeric = Any  # Rows of float32, as a NumPy array or a SciPy CSR array.


@dataclass(frozen=True)
class FeatureColumn:
    """How one column of the user's table is encoded."""

    name: str
    kind: Kind
    width: int  # The number of numeric columns, which is 0 for categories and tags.
    categories: tuple[str, ...] = ()
    fill: tuple[float, ...] = ()  # The imputed value for each numeric column. If it is empty, zeros are used.
    flagged: bool = False  # Whether an extra column marks the rows with a missing value.
    form: str = ""  # The format in which its values are written as text.
    example: str = field(default="", compare=False)
    encoder: str = ""  # For free text: a pretrained model and its revision. Without one, the words are hashed.
    projection: str = ""  # For text in a linked table: the packed IDF weights and principal components.

    @property
    def encoded_width(self) -> int:
        return self.width + len(self.categories) + self.flagged


@dataclass(frozen=True)
class Features:
    """The encoding of a table's feature columns. It is provisional until the whole table has been summarised."""

    columns: tuple[FeatureColumn, ...] = ()
    entries: float | None = None  # The mean number of non-zero values in a row, if the rows are stored sparse.
    is_fixed: bool = False  # Whether it comes from a saved model, so that this table's values do not change it.

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Features":
        columns = (
            FeatureColumn(**column | {"categories": tuple(column["categories"]), "fill": tuple(column["fill"])})
            for column in stored["columns"]
        )
        return Features(tuple(columns), stored["entries"], is_fixed=True)

    @property
    def width(self) -> int:
        return sum(column.encoded_width for column in self.columns)

    @property
    def stored_width(self) -> int:
        """The size of one stored row, in float32 values."""
        return self.width if self.entries is None else int(2 * self.entries) + 2

    @property
    def numeric(self) -> list[FeatureColumn]:
        return [column for column in self.columns if column.width]

    @property
    def categorical(self) -> list[FeatureColumn]:
        return [column for column in self.columns if not column.width]

    def owners(self) -> np.ndarray:
        """Return, for each encoded column, the position of the table's column that it comes from."""
        counts = [(column.width, len(column.categories), column.flagged) for column in self.columns]
        return np.concatenate([np.repeat(np.arange(len(counts)), some) for some in np.array(counts, int).T])


class FeatureSummary(TypedDict):
    """Statistics of the feature columns from one task's rows, which can be merged with those of other tasks."""

    sums: list[float]  # The sum of each numeric column. It is empty unless values are imputed.
    known: list[int]  # The number of values in each numeric column that are not missing. It is empty likewise.
    categories: list[dict[str, int]]  # The most common values of each categorical column, with their counts.
    words: list[int]  # The number of values in each categorical column, rare ones included.


def could_be_feature(kind: pa.DataType) -> bool:
    """Return whether a column of this type can be encoded. Bytes, structs and nested lists cannot."""
    kind = value_type(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind)
    if is_list(kind):
        return not pa.types.is_nested(kind.value_type)
    return is_spark_vector(kind) or is_text(kind) or pa.types.is_decimal(kind) or pa.types.is_primitive(kind)


def inspect_features(
    batch: Batch, decisions: Mapping[str, Decision], *, numeric_only: bool, text_model: str | None, section: str
) -> Features | None:
    """Return a provisional encoding from one batch, or None if its nulls hide the width of some column."""
    columns = []
    texts = sum(each.kind == "text" for each in decisions.values())
    encoder = pinned(text_model) if text_model and texts else ""
    for name, (kind, form, example) in decisions.items():
        values = plain(batch.table[name])
        width = 1
        categories: tuple[str, ...] = ()
        if kind in ("category", "tags"):
            width = 0
            categories = _frequent_categories(count_words(read_words(values, kind, form)))
        elif kind == "text":
            width = width_of(encoder) if encoder else min(HASHED_COLUMNS, 3 * HASHED_COLUMNS // texts)
        elif (kind == "vector" and not (width := vector_width(values, batch.where(name), batch.first_row))) or (
            values.null_count == len(values) and len(decisions) == 1
        ):
            return None
        columns.append(
            FeatureColumn(name, kind, width, categories, form=form, example=example, encoder=encoder * (kind == "text"))
        )
    features = Features(tuple(columns))
    require_width(features.width, batch.where(columns[0].name))
    if features.width < _MIN_SPARSE_WIDTH or numeric_only:
        return features
    # A written number counts as a non-zero value, so that a stray word among them cannot stop the run here.
    written = {name for name, found in decisions.items() if found.kind == "number" and is_text(batch.table[name].type)}
    skipped = written if batch.file.dialect is None else set()
    counted = Features(tuple(each for each in columns if not each.encoder and each.name not in skipped), 0)
    entries = read_numeric(batch, counted, section).nnz / len(batch.table)
    entries += len(features.categorical) + features.width - counted.width
    is_sparse = entries < _MAX_SPARSE_DENSITY * features.width or (texts and not encoder)
    return Features(features.columns, entries) if is_sparse else features


def kind_advice(section: str, column: str) -> str:
    """Return the sentence that ends a message about a cell that does not fit its column's kind."""
    return f" Correct it, or set {section}.kinds.{column} to category or ignore"


def read_numeric(batch: Batch, features: Features, section: str = "graph.columns") -> Numeric:
    """Return the numeric columns side by side, with NaN for a missing value. `section` is named in messages."""
    parts = []
    for column in features.numeric:
        values = plain(batch.table[column.name])
        where = batch.where(column.name)
        if column.kind == "text":
            parts.append(_text_vectors(shortened(values), column))
        elif column.kind != "vector" and not pa.types.is_nested(values.type):
            advice = kind_advice(section, column.name)
            with np.errstate(over="ignore"):
                parts.append(
                    read_scalars(batch, column.name, column.kind, column.form, advice).astype(np.float32)[:, None]
                )
        elif features.entries is not None and is_spark_vector(values.type):
            parts.append(_sparse_rows(values, column.width, where))
        else:
            parts.append(read_vectors(values, column.width, where, batch.first_row))
    return _stack_columns(parts or [np.empty((len(batch.table), 0), np.float32)], sparse=features.entries is not None)


def text_rows(distinct: pa.Array, column: FeatureColumn) -> Numeric:
    """Return the encoder's vectors for some distinct texts, or their hashed word counts, before any projection."""
    return encode(column.encoder, distinct.to_pylist()) if column.encoder else hashed_counts(distinct, HASHED_COLUMNS)


def _text_vectors(texts: pa.Array, column: FeatureColumn) -> Numeric:
    """Encode texts. A null is the empty text in a graph, and NaN in a linked table, so that statistics skip it."""
    if not (column.projection or column.encoder):
        return hashed_counts(texts, column.width)
    coded = texts.fill_null("").dictionary_encode()
    parts = [np.empty((0, column.width), np.float32)]
    for batch in blocks(0, len(coded.dictionary), _TEXT_BATCH_SIZE):
        rows = text_rows(coded.dictionary[batch], column)
        if column.projection:
            idf, axes = unpack_projection(column.projection, column.width)
            rows = (rows.astype(np.float64) if column.encoder else weighted(rows, idf)) @ axes
        parts.append(rows.astype(np.float32))
    found = np.vstack(parts)[coded.indices.to_numpy()]
    if column.projection:
        found[pc.equal(texts.fill_null(""), "").to_numpy(zero_copy_only=False)] = np.nan
    return found


def _sparse_rows(vectors: pa.Array, width: int, where: str) -> Numeric:
    """Read Spark ML vectors as sparse rows. A vector that is null, or of another length, gets one NaN."""
    from scipy import sparse

    rows, columns, values, lengths = spark_entries(vectors, where)
    whole = (lengths == width)[rows]
    broken = np.flatnonzero(lengths != width)
    places = np.append(rows[whole], broken), np.append(columns[whole], np.zeros_like(broken))
    with np.errstate(over="ignore"):
        values = np.append(values[whole], np.full(len(broken), np.nan)).astype(np.float32)
    return sparse.csr_array((values, places), shape=(len(vectors), width))


def _stack_columns(parts: list[Numeric], *, sparse: bool) -> Numeric:
    if not sparse:
        return parts[0] if len(parts) == 1 else np.hstack(parts)
    from scipy.sparse import csr_array, hstack

    return hstack([csr_array(part) for part in parts], format="csr")


def missing_cells(rows: Numeric) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the values that are not finite."""
    if isinstance(rows, np.ndarray):
        found = np.nonzero(~np.isfinite(rows))
        return found[0], found[1]
    entries = np.flatnonzero(~np.isfinite(rows.data))
    return np.searchsorted(rows.indptr, entries, "right") - 1, rows.indices[entries]


def column_words(batch: Batch, column: FeatureColumn) -> pa.Array:
    """Return the values of a categorical column as text, or its tags as lists of text."""
    return read_words(batch.table[column.name], column.kind, column.form)


def _each_word(words: pa.Array) -> pa.Array:
    return (words.flatten() if is_list(words.type) else words).drop_null()


def count_words(words: pa.Array) -> Counter[str]:
    """Count the most common values of a category, or the most common tags."""
    counts = pc.value_counts(_each_word(words))
    top = counts.take(pc.select_k_unstable(counts.field("counts"), _COUNTED_CATEGORIES, [("", "descending")]))
    return Counter(dict(zip(top.field("values").to_pylist(), top.field("counts").to_pylist(), strict=True)))


def _frequent_categories(counts: Counter[str]) -> tuple[str, ...]:
    """Return the values that get a one-hot column. A value that only one row has, such as a name, is left out."""
    ranked = sorted((word for word in counts if counts[word] > 1), key=lambda word: (-counts[word], word))
    return tuple(sorted(ranked[:MAX_CATEGORIES]))


def summarise_features(batch: Batch, features: Features, numeric: Numeric, *, impute: bool) -> FeatureSummary:
    """Count a batch's categories and, if missing values are to be imputed, sum its numeric columns."""
    words = [column_words(batch, column) for column in features.categorical]
    counted = [dict(count_words(each)) for each in words]
    totals = [len(_each_word(each)) for each in words]
    if not impute:
        return FeatureSummary(sums=[], known=[], categories=counted, words=totals)
    cells = missing_cells(numeric)
    finite = numeric.copy()
    finite[cells] = 0
    known = numeric.shape[0] - np.bincount(cells[1], minlength=numeric.shape[1])
    sums = finite.sum(axis=0, dtype=np.float64).tolist()
    return FeatureSummary(sums=sums, known=known.tolist(), categories=counted, words=totals)


def merge_feature_summaries(summaries: Sequence[FeatureSummary]) -> FeatureSummary:
    """Combine the summaries of several tasks into one."""
    categories: list[dict[str, int]] = []
    for counts in zip(*(summary["categories"] for summary in summaries), strict=True):
        categories.append(dict(sum(map(Counter, counts), Counter()).most_common(_COUNTED_CATEGORIES)))
    return FeatureSummary(
        sums=np.sum([summary["sums"] for summary in summaries], axis=0).tolist(),
        known=np.sum([summary["known"] for summary in summaries], axis=0).tolist(),
        categories=categories,
        words=np.sum([summary["words"] for summary in summaries], axis=0).tolist(),
    )


def choose_encoding(features: Features, summary: FeatureSummary, rows: int) -> Features:
    """Fix the categories, fill values and missing-value flags from a summary of `rows` rows."""
    if features.is_fixed:
        return features
    counted = iter(summary["categories"])
    known = np.array(summary["known"])
    means = np.array(summary["sums"]) / np.maximum(known, 1)
    columns = []
    offset = 0
    for column in features.columns:
        span = slice(offset, offset + column.width)
        offset = span.stop
        columns.append(
            replace(
                column,
                categories=() if column.width else _frequent_categories(Counter(next(counted))),
                fill=tuple(means[span].astype(np.float32).tolist()),
                flagged=bool((known[span] < rows).any()),
            )
        )
    encoding = Features(tuple(columns), features.entries)
    require_width(encoding.width, "graph.nodes, with its categories,")
    if not encoding.width:
        raise InputError(f"graph.nodes: no two nodes share a value of {columns[0].name!r}. Set graph.columns.features")
    return encoding


def lost_columns(encoding: Features, summary: FeatureSummary) -> Iterator[str]:
    """Yield a warning for each column whose values are mostly too rare to keep, or are spelled in two ways."""
    for column, counts, total in zip(encoding.categorical, summary["categories"], summary["words"], strict=True):
        if alike := spelled_alike(sorted(counts)):
            yield f"{column.name!r} has both {alike[0]!a} and {alike[1]!a}. If they are one value, spell them alike"
        if (kept := sum(counts.get(word, 0) for word in column.categories)) < total / 2:
            lost = f"{total - kept:,} of the {total:,} values of {column.name!r} are too rare to keep"
            yield (
                f"{lost if kept else f'{column.name!r} is left out, as its values do not recur'}. If it is not a "
                f"{'list of tags' if column.kind == 'tags' else 'category'}, or not wanted, set graph.columns.kinds"
            )


def require_known_words(
    column: FeatureColumn, counts: Mapping[str, int], total: int, where: str, least: int = 2
) -> None:
    """Refuse a category whose values are nearly all new, since a saved model would silently answer without it.

    A value with fewer than `least` rows, such as an invoice number, does not count: it would not have been kept anyway.
    """
    had_few = 0 < len(column.categories) < MAX_CATEGORIES
    recurring = sum(count for count in counts.values() if count >= least)
    known = sum(counts.get(word, 0) for word in column.categories)
    if had_few and total >= _MIN_COMPARED_CELLS and recurring > total / 2 and known < _MIN_KNOWN_SHARE * total:
        new = max(counts.keys() - set(column.categories), key=lambda word: (counts[word], word))
        raise InputError(
            f"{where}: nearly all values of {column.name!r} are new to the saved model, such as {new[:40]!r}. It "
            f"knows {column.categories[0][:40]!r}. Spell them as before, or fit the model again"
        )


def encode_features(numeric: Numeric, words: Sequence[pa.Array], encoding: Features) -> Numeric:
    """Build the encoded matrix, filling the missing values of `numeric` in place. A null or rare word gives zeros."""
    count = numeric.shape[0]
    rows, columns = missing_cells(numeric)
    if len(rows):
        fills = np.concatenate([column.fill or np.zeros(column.width) for column in encoding.numeric])
        numeric[rows, columns] = fills[columns]
    parts = [numeric]
    for column, values in zip(encoding.categorical, words, strict=True):
        has_tags = is_list(values.type)
        one_hot = np.zeros((count, len(column.categories)), np.float32)
        row_numbers = np.repeat(np.arange(count), list_lengths(values)) if has_tags else np.arange(count)
        codes = pc.index_in(values.flatten() if has_tags else values, pa.array(column.categories, pa.string()))
        codes = codes.fill_null(-1).to_numpy()
        one_hot[row_numbers[codes >= 0], codes[codes >= 0]] = 1
        parts.append(one_hot)
    owners = encoding.owners()[columns]
    for position, column in enumerate(encoding.columns):
        if column.flagged:
            parts.append(np.isin(np.arange(count), rows[owners == position]).astype(np.float32)[:, None])
    return _stack_columns(parts, sparse=encoding.entries is not None)

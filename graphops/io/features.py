"""Feature columns of any type. Tasks summarise what they saw, one decision fixes the encoding, and shards apply it.

The encoded matrix has the numeric columns in order, then a column for each category, then the flags for missing values.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.ids import is_text, plain, value_type
from graphops.io.tables import Batch
from graphops.io.vectors import (
    is_list,
    is_spark_vector,
    numbers,
    parse_numbers,
    read_vectors,
    require_width,
    spark_entries,
    split_lists,
    vector_width,
)

MAX_CATEGORIES = 256
_COUNTED_CATEGORIES = 4096  # by one task
_SPARSE_WIDTH = 512
_SPARSE_SHARE = 0.2
_EPOCH_DAYS = 18262  # 2020: from near today, float32 days resolve about a minute

FeatureKind = Literal["number", "vector", "time", "category"]
Numeric = Any  # float32 rows, as a NumPy array or a SciPy CSR array


@dataclass(frozen=True)
class FeatureColumn:
    name: str
    kind: FeatureKind
    width: int  # numeric columns
    categories: tuple[str, ...] = ()
    fill: tuple[float, ...] = ()  # what replaces a missing value; empty for zeros
    flagged: bool = False  # one more column marks the rows with a missing value

    @property
    def encoded_width(self) -> int:
        return self.width + len(self.categories) + self.flagged


@dataclass(frozen=True)
class Features:
    """As the first rows show them, or as the whole table has fixed them."""

    columns: tuple[FeatureColumn, ...] = ()
    entries: float | None = None  # in a row that are not 0, if they are so few that the rows are stored sparse
    is_fixed: bool = False  # by a recipe, so that this table has no say in it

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
        """What a row takes, in float32 values."""
        return self.width if self.entries is None else int(2 * self.entries) + 2

    @property
    def numeric(self) -> list[FeatureColumn]:
        return [column for column in self.columns if column.width]

    @property
    def categorical(self) -> list[FeatureColumn]:
        return [column for column in self.columns if not column.width]

    def owners(self) -> np.ndarray:
        """For each encoded column, the position of the table's column that it comes from."""
        counts = [(column.width, len(column.categories), column.flagged) for column in self.columns]
        return np.concatenate([np.repeat(np.arange(len(counts)), some) for some in np.array(counts, int).T])


class FeatureSummary(TypedDict):
    sums: list[float]  # of each numeric column, if values are imputed
    known: list[int]
    categories: list[dict[str, int]]


def could_be_feature(kind: pa.DataType) -> bool:
    kind = value_type(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind)
    if is_list(kind):
        return not is_text(kind.value_type) and not pa.types.is_nested(kind.value_type)
    return is_spark_vector(kind) or is_text(kind) or pa.types.is_decimal(kind) or pa.types.is_primitive(kind)


def _as_time(values: pa.Array) -> pa.Array | None:
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            return values.cast(pa.string()).cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _kind(values: pa.Array) -> FeatureKind:
    if pa.types.is_temporal(values.type):
        return "time"
    if is_text(values.type):
        values = split_lists(values.drop_null(), bare=True) if _as_time(values) is None else values
    if pa.types.is_nested(values.type):
        words = is_list(values.type) and is_text(values.type.value_type) and not _mostly_numbers(values.flatten())
        return "category" if words else "vector"
    if not is_text(values.type) or _mostly_numbers(values):
        return "number"
    return "category" if _as_time(values) is None else "time"


def _mostly_numbers(text: pa.Array) -> bool:
    """A few words among numbers are faults to be named, not categories."""
    parsed = [parse_numbers(pa.array([value], pa.string())) for value in text.drop_null().unique()[:64].to_pylist()]
    words = sum(number is None for number in parsed)
    return words <= sum(number is not None and not number.null_count for number in parsed)


def inspect_features(batch: Batch, names: Sequence[str], *, numeric_only: bool) -> Features | None:
    """None if this batch has no value to go by."""
    columns = []
    for name in names:
        values = plain(batch.table[name])
        kind = "vector" if numeric_only else _kind(values)
        if values.null_count == len(values) and (len(names) == 1 or pa.types.is_nested(values.type)):
            return None
        if kind == "category":
            seen = _count_categories(values)
            columns.append(FeatureColumn(name, kind, 0, _commonest(seen)))
        elif width := 1 if kind == "time" else vector_width(values, batch.where(name), batch.first_row):
            columns.append(FeatureColumn(name, kind, width))
        else:
            return None
    features = Features(tuple(columns))
    require_width(features.width, batch.where(names[0]))
    if features.width < _SPARSE_WIDTH or numeric_only:
        return features
    entries = read_numeric(batch, Features(features.columns, 0)).nnz / len(batch.table) + len(features.categorical)
    return Features(features.columns, entries) if entries < _SPARSE_SHARE * features.width else features


def read_times(values: pa.Array, where: str) -> np.ndarray:
    """Dates, timestamps or plain numbers as float64 that keep their order, with NaN where one is missing."""
    if _kind(values) == "time":
        return _days(values, where).astype(np.float64)
    return numbers(values, where).astype(np.float64)


def _days(values: pa.Array, where: str) -> np.ndarray:
    times = _as_time(values) if is_text(values.type) else values
    if times is None:
        raise InputError(f"{where} mixes dates in ISO 8601 form with other text")
    if pa.types.is_date(times.type) or pa.types.is_timestamp(times.type):
        microseconds = times.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return microseconds.to_numpy(zero_copy_only=False) / 86400e6 - _EPOCH_DAYS
    return times.cast(pa.int32() if times.type.bit_width == 32 else pa.int64()).to_numpy(zero_copy_only=False)


def read_numeric(batch: Batch, features: Features) -> Numeric:
    """The numeric columns side by side, with NaN for what is missing."""
    parts = []
    for column in features.numeric:
        values, where = plain(batch.table[column.name]), batch.where(column.name)
        if column.kind == "time":
            parts.append(_days(values, where).astype(np.float32)[:, None])
        elif features.entries is not None and is_spark_vector(values.type):
            parts.append(_sparse_rows(values, column.width, where))
        else:
            parts.append(read_vectors(values, column.width, where, batch.first_row))
    return _side_by_side(parts or [np.empty((len(batch.table), 0), np.float32)], sparse=features.entries is not None)


def _sparse_rows(vectors: pa.Array, width: int, where: str) -> Numeric:
    """A vector that is null, or of another length, has one NaN."""
    from scipy import sparse

    rows, columns, values, lengths = spark_entries(vectors, where)
    whole, broken = (lengths == width)[rows], np.flatnonzero(lengths != width)
    places = np.append(rows[whole], broken), np.append(columns[whole], np.zeros_like(broken))
    with np.errstate(over="ignore"):
        values = np.append(values[whole], np.full(len(broken), np.nan)).astype(np.float32)
    return sparse.csr_array((values, places), shape=(len(vectors), width))


def _side_by_side(parts: list[Numeric], *, sparse: bool) -> Numeric:
    if not sparse:
        return parts[0] if len(parts) == 1 else np.hstack(parts)
    from scipy.sparse import csr_array, hstack

    return hstack([csr_array(part) for part in parts], format="csr")


def missing_cells(rows: Numeric) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the values that are not finite."""
    if isinstance(rows, np.ndarray):
        found = np.nonzero(~np.isfinite(rows))
        return found[0], found[1]
    entries = np.flatnonzero(~np.isfinite(rows.data))
    return np.searchsorted(rows.indptr, entries, "right") - 1, rows.indices[entries]


def category_words(values: pa.Array) -> pa.Array:
    return plain(values).cast(pa.string())


def _count_categories(values: pa.Array) -> Counter[str]:
    counts = pc.value_counts(category_words(values).drop_null())
    top = counts.take(pc.select_k_unstable(counts.field("counts"), _COUNTED_CATEGORIES, [("", "descending")]))
    return Counter(dict(zip(top.field("values").to_pylist(), top.field("counts").to_pylist(), strict=True)))


def _commonest(counts: Counter[str]) -> tuple[str, ...]:
    """A word that only one node has, such as a name, teaches nothing."""
    ranked = sorted((word for word in counts if counts[word] > 1), key=lambda word: (-counts[word], word))
    return tuple(sorted(ranked[:MAX_CATEGORIES]))


def summarise_features(batch: Batch, features: Features, numeric: Numeric, *, impute: bool) -> FeatureSummary:
    counted = [dict(_count_categories(batch.table[column.name])) for column in features.categorical]
    if not impute:
        return FeatureSummary(sums=[], known=[], categories=counted)
    cells = missing_cells(numeric)
    finite = numeric.copy()
    finite[cells] = 0
    known = numeric.shape[0] - np.bincount(cells[1], minlength=numeric.shape[1])
    return FeatureSummary(sums=finite.sum(axis=0, dtype=np.float64).tolist(), known=known.tolist(), categories=counted)


def merge_feature_summaries(summaries: Sequence[FeatureSummary]) -> FeatureSummary:
    categories: list[dict[str, int]] = []
    for counts in zip(*(summary["categories"] for summary in summaries), strict=True):
        categories.append(dict(sum(map(Counter, counts), Counter()).most_common(_COUNTED_CATEGORIES)))
    return FeatureSummary(
        sums=np.sum([summary["sums"] for summary in summaries], axis=0).tolist(),
        known=np.sum([summary["known"] for summary in summaries], axis=0).tolist(),
        categories=categories,
    )


def choose_encoding(features: Features, summary: FeatureSummary, rows: int) -> Features:
    """`rows` is how many the summary covers."""
    if features.is_fixed:
        return features
    counted, known = iter(summary["categories"]), np.array(summary["known"])
    means = np.array(summary["sums"]) / np.maximum(known, 1)
    columns, at = [], 0
    for column in features.columns:
        own = slice(at, at + column.width)
        at = own.stop
        columns.append(
            FeatureColumn(
                column.name,
                column.kind,
                column.width,
                categories=() if column.width else _commonest(Counter(next(counted))),
                fill=tuple(means[own].astype(np.float32).tolist()),
                flagged=bool((known[own] < rows).any()),
            )
        )
    encoding = Features(tuple(columns), features.entries)
    require_width(encoding.width, "graph.nodes, with its categories,")
    if not encoding.width:
        raise InputError(f"graph.nodes: no two nodes share a value of {columns[0].name!r}. Set graph.columns.features")
    return encoding


def encode_features(numeric: Numeric, words: Sequence[pa.Array], encoding: Features) -> Numeric:
    """`numeric` is overwritten. A word that is null or rare has no column."""
    count, (rows, columns) = numeric.shape[0], missing_cells(numeric)
    if len(rows):
        fills = np.concatenate([column.fill or np.zeros(column.width) for column in encoding.numeric])
        numeric[rows, columns] = fills[columns]
    parts = [numeric]
    for column, values in zip(encoding.categorical, words, strict=True):
        codes = pc.index_in(values, pa.array(column.categories, pa.string())).fill_null(-1).to_numpy()
        parts.append((codes[:, None] == np.arange(len(column.categories))).astype(np.float32))
    owners = encoding.owners()[columns]
    for position, column in enumerate(encoding.columns):
        if column.flagged:
            parts.append(np.isin(np.arange(count), rows[owners == position]).astype(np.float32)[:, None])
    return _side_by_side(parts, sparse=encoding.entries is not None)

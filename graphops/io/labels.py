"""Reads labels of any type, and encodes them for classification, multi-label classification or regression.

Each scan summarises the labels that it saw, the driver chooses the kind of target from all summaries, and each shard
then encodes its labels.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.graph import TargetKind
from graphops.io.cells import split_words
from graphops.io.ids import is_text, plain, value_type
from graphops.io.kinds import decide, read_scalars
from graphops.io.settings import GraphSource
from graphops.io.tables import Batch, TableFile
from graphops.io.targets import find_sentinel, is_quantity, known_classes
from graphops.io.vectors import is_list, list_lengths, numbers, parse_numbers, split_lists
from graphops.settings import MAX_CLASSES

# The distinct values that a summary keeps, with room for those that mean "unlabelled".
_DISTINCT_KEPT = MAX_CLASSES + 16


@dataclass(frozen=True)
class Target:
    """The kind of prediction target and its number of `columns`, with the mapping to the user's own labels."""

    kind: TargetKind
    columns: int
    # The user's label for each class code or column. It is empty if the labels are already vectors.
    classes: tuple[Any, ...] = ()
    numeric: bool = True  # Whether the user's labels are numbers.
    unlabelled: int | float | str | None = None  # The value that means "no label", if there is one.
    declared: pa.DataType | None = None  # The labels' type in the user's file, if it is boolean or integer.
    names: tuple[str, ...] = ()  # The user's column names, if each label has a column of its own.

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Target":
        declared = pa.type_for_alias(stored["declared"]) if stored["declared"] else None
        lists = {"classes": tuple(stored["classes"]), "names": tuple(stored["names"])}
        return Target(**{**stored, **lists, "declared": declared})

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"declared": self.declared and str(self.declared)}

    def declared_in(self, files: Sequence[TableFile], columns: Sequence[str]) -> "Target":
        """Return the target with the column names and the type that the user's files declare."""
        types = {value_type(file.types[file.column(columns[0]) or columns[0]]) for file in files}
        declared = types.pop()
        is_plain = not types and (pa.types.is_boolean(declared) or pa.types.is_integer(declared))
        return replace(self, names=tuple(columns) if len(columns) > 1 else (), declared=declared if is_plain else None)

    def describe_skipped(self, summary: "LabelSummary") -> str | None:
        """Return a warning about the values that were taken to mean "unlabelled", or None if there are none."""
        words = [] if self.numeric else [word for word in summary["distinct"] if word and word not in self.classes]
        skipped = ", ".join(map(repr, words)) if self.unlabelled is None else repr(self.unlabelled)
        return f"the label {skipped} counts as unknown. To make it a value, set graph.label_kind" if skipped else None

    def class_values(self) -> pa.Array:
        """Return the label of each class, in the user's own type."""
        values = pa.array(self.classes)
        return values.cast(self.declared) if self.declared else values

    def describe(self) -> str:
        if self.kind == "classes":
            return f"{self.columns} classes"
        return f"{'multi-label' if self.kind == 'multilabel' else 'real'} targets with {self.columns} columns"


class LabelSummary(TypedDict):
    """Mergeable statistics of a label column, from which the kind of target is chosen."""

    rows: int
    numeric: bool
    whole: bool  # Whether all numbers are integers.
    lengths: list[int]  # The smallest and the largest number of labels in a row.
    distinct: dict[str, int]  # How often each value occurs.
    partial: int  # The number of rows in which only some of the numbers are missing.


def read_labels(batch: Batch, columns: Sequence[str], source: GraphSource) -> pa.Array:
    """Return each row's labels as a list of float64 or of strings. A single label becomes a list of one."""
    rows = len(batch.table)
    if len(columns) > 1:
        matrix = np.stack(
            [numbers(batch.table[column], batch.where(column), batch.first_row) for column in columns], 1, dtype=float
        )
        return pa.LargeListArray.from_arrays(np.arange(rows + 1) * len(columns), pa.array(matrix.reshape(-1)))
    array = plain(batch.table[columns[0]])
    if batch.file.dialect:
        array = split_lists(pc.if_else(pc.equal(array, "\\N"), None, array), bare=False)
    if is_text(array.type) and source.label_kind == "multilabel":
        array = split_words(array, decide(columns[0], [batch], source.text, "tags").form)
    elif is_text(array.type) and source.label_kind == "real" and source.unlabelled is None:
        values = read_scalars(batch, columns[0], "number", decide(columns[0], [batch], source.text, "number").form)
        array = pa.array(values, from_pandas=True)
    values = plain(array.flatten()) if is_list(array.type) else array.drop_null()
    lengths = list_lengths(array) if is_list(array.type) else array.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_nested(values.type):
        raise InputError(
            f"{batch.where(columns[0])} has type {array.type}, which cannot be a label. Set graph.columns.label"
        )
    try:
        values = values.cast(pa.string() if is_text(values.type) else pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # dates, or integers that a float cannot hold
        values = values.cast(pa.string())
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), values, mask=array.is_null())


def summarise_labels(labels: pa.Array, *, untyped: bool) -> LabelSummary:
    """Summarise the result of `read_labels`. Strings may count as numbers only if they are `untyped`, as in a CSV."""
    counted = labels.flatten().drop_null().value_counts()
    lengths = list_lengths(labels.drop_null())
    distinct = counted.field("values")
    parsed = distinct if not is_text(distinct.type) else parse_numbers(distinct) if untyped else None
    if parsed is not None and is_text(distinct.type) and pc.any(pc.match_substring_regex(distinct, r"^0\d")).as_py():
        parsed = None  # leading zeros mark codes, such as 007
    values = np.empty(0) if parsed is None else parsed.to_numpy(zero_copy_only=False)
    values = values[np.isfinite(values)]
    return {
        "rows": len(lengths),
        "numeric": parsed is not None or not len(distinct),
        "whole": bool((values == np.floor(values)).all()),
        "lengths": sorted({int(lengths.min()), int(lengths.max())}) if len(lengths) else [],
        "distinct": dict(
            zip(
                distinct[:_DISTINCT_KEPT].cast(pa.string()).to_pylist(),
                counted.field("counts")[:_DISTINCT_KEPT].to_pylist(),
                strict=True,
            )
        ),
        "partial": _partly_filled(labels),
    }


def _partly_filled(labels: pa.Array) -> int:
    """Count the rows in which some numbers are NaN and others are not."""
    if not pa.types.is_floating(labels.type.value_type):
        return 0
    lengths = list_lengths(labels)
    is_missing = np.isnan(labels.flatten().to_numpy(zero_copy_only=False))
    missing = np.bincount(np.repeat(np.arange(len(labels)), lengths), is_missing, len(labels))
    return int(((missing > 0) & (missing < lengths)).sum())


def merge_label_summaries(summaries: Sequence[LabelSummary]) -> LabelSummary:
    """Combine the summaries of several scans into one."""
    counts = sum((Counter(summary["distinct"]) for summary in summaries), Counter[str]())
    return {
        "rows": sum(summary["rows"] for summary in summaries),
        "numeric": all(summary["numeric"] for summary in summaries),
        "whole": all(summary["whole"] for summary in summaries),
        "lengths": sorted({length for summary in summaries for length in summary["lengths"]}),
        "distinct": dict(sorted(counts.items())[:_DISTINCT_KEPT]),
        "partial": sum(summary["partial"] for summary in summaries),
    }


def choose_target(summary: LabelSummary, source: GraphSource, where: str, *, complete: bool = True) -> Target | None:
    """Decide whether the labels are classes, multi-label or real, or return None if nothing is labelled.

    A summary that is not `complete` covers only the first rows, so checks that need all labels are skipped.
    """
    numeric = summary["numeric"]
    lengths = summary["lengths"]
    sentinel = _sentinel(source.unlabelled, numeric)
    kind = source.label_kind
    counts = _rows_by_value(summary, where)
    if sentinel is None and kind == "auto" and lengths == [1] and numeric and complete:
        sentinel = find_sentinel(list(counts), where, is_whole=summary["whole"])
    classes = [value for value in counts if value != sentinel]
    if kind == "auto" and lengths == [1] and not numeric:
        classes = known_classes(classes, where)
    if not classes:
        return None
    is_single = lengths == [1]
    has_one_length = len(lengths) == 1
    is_binary = numeric and set(classes) <= {0, 1}
    if kind == "auto":
        is_real = numeric and (not summary["whole"] or (is_single and is_quantity({v: counts[v] for v in classes})))
        kind = "real" if is_real else "classes" if is_single else "multilabel"
        if kind == "multilabel" and numeric and has_one_length and not is_binary and complete:
            raise InputError(
                f"{where} holds {lengths[0]} whole numbers in every row. "
                "Set graph.label_kind to multilabel if they are class ids, or to real"
            )
    if kind == "real" and not (numeric and has_one_length):
        raise InputError(f"{where} does not hold the same count of numbers in every row, as real targets must")
    if kind == "classes" and not is_single:
        raise InputError(f"{where} holds several labels in a row. Set graph.label_kind to multilabel")
    are_vectors = kind == "real" or (kind == "multilabel" and is_binary and has_one_length)
    columns = lengths[0] if are_vectors else len(classes)
    looks_like_an_id = complete and kind == "classes" and columns > 20 and columns > 0.9 * summary["rows"]
    if columns > MAX_CLASSES or looks_like_an_id:
        count = f"over {MAX_CLASSES:,}" if columns > MAX_CLASSES else f"{columns:,}"
        raise InputError(
            f"{where} has {count} classes in {summary['rows']:,} rows; the limit is {MAX_CLASSES:,}, or 90% of the "
            "rows. Set graph.label_kind to real if it is a quantity, or else graph.columns.label to another column "
            "or to false"
        )
    return Target(kind, columns, () if are_vectors else tuple(classes), numeric, sentinel)


def _rows_by_value(summary: LabelSummary, where: str) -> dict[Any, int]:
    """Return the number of rows with each label value, with numbers parsed and sorted."""
    if not summary["numeric"]:
        return {word: rows for word, rows in summary["distinct"].items() if word}
    counts: Counter[float] = Counter()
    values = numbers(pa.array(list(summary["distinct"]), pa.string()), where).tolist()
    for value, rows in zip(values, summary["distinct"].values(), strict=True):
        if np.isfinite(value):
            counts[int(value) if value % 1 == 0 else value] += rows
    return dict(sorted(counts.items()))


def _sentinel(value: int | float | str | None, numeric: bool) -> int | float | str | None:
    """Convert the setting `graph.unlabelled` to the labels' type, or to None if no label can equal it."""
    if value is None or not numeric:
        return None if value is None else str(value)
    parsed = parse_numbers(pa.array([str(value)]))
    return None if parsed is None else parsed[0].as_py()


def unlabelled_rows(target: Target, rows: int) -> np.ndarray:
    """Return the encoded labels of `rows` unlabelled nodes."""
    return (
        np.full(rows, -1, np.int32) if target.kind == "classes" else np.full((rows, target.columns), np.nan, np.float32)
    )


def encode_labels(labels: pa.Array, target: Target) -> np.ndarray:
    """Encode labels as class codes with −1 for unknown, or as float32 rows with NaN for unknown."""
    encoded = unlabelled_rows(target, len(labels))
    lengths = list_lengths(labels)
    values = labels.flatten()
    if not target.classes:
        matrix = numbers(values, "the label column").reshape(-1, target.columns)
        with np.errstate(over="ignore"):
            known = (np.isfinite(matrix.astype(np.float32)) & (matrix != target.unlabelled)).all(axis=1)
        encoded[np.flatnonzero(lengths)[known]] = matrix[known]
        return encoded
    values = pa.array(numbers(values, "the label column") + 0.0) if target.numeric else values.cast(pa.string())
    codes = pc.index_in(values, pa.array(target.classes, values.type)).fill_null(-1).to_numpy()
    rows = np.repeat(np.arange(len(labels)), lengths)
    if target.kind == "classes":
        encoded[rows] = codes
    else:
        encoded[labels.is_valid().to_numpy(zero_copy_only=False) & (lengths == 0)] = 0  # an empty list is all negatives
        encoded[rows[codes >= 0]] = 0
        encoded[rows[codes >= 0], codes[codes >= 0]] = 1
    return encoded


def recoded(saved: Target, target: Target, labels: np.ndarray) -> np.ndarray:
    """Convert encoded labels to a saved predictor's class codes.

    Classes that it lacks share one extra code, which it never predicts. Extra labels of a multi-label target are
    dropped.
    """
    if target.kind != saved.kind or not (target.classes or target.columns == saved.columns):
        raise InputError(
            f"the recipe predicts {saved.describe()}, and the labels are {target.describe()}. "
            "Set graph.label_kind, or predict.refit to learn them anew"
        )
    if not target.classes:
        return labels
    codes = {str(value): code for code, value in enumerate(saved.classes)}
    saved_codes = np.array([*(codes.get(str(value), saved.columns) for value in target.classes), -1], np.int32)
    if target.kind == "classes":
        return saved_codes[labels]
    return labels @ (saved_codes[:-1, None] == np.arange(saved.columns)).astype(np.float32)

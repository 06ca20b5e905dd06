"""What the report shows of the predictions themselves: their totals, and the rows with the highest scores.

Each unit that writes a part of `predictions/` collects these on the way, so no part is read again.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NotRequired

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import TEXT, canonical_ids, in_space, plain
from graphops.outputs.parts import Part
from graphops.predict.assessment import Highlights, TopRow
from graphops.predict.decisions import DecisionRule

_TOP_ROWS = 10


class HighlightedPart(Part):
    """A staged file of `predictions/`, with the highlights of its rows."""

    highlights: NotRequired[Highlights]


# A table of predictions, and a mask of its rows that have no label.
MarkedTables = Iterator[tuple[pa.Table, np.ndarray]]


def write_with_highlights(
    marked: MarkedTables, rule: DecisionRule | None, write: Callable[[Iterator[pa.Table]], Part]
) -> HighlightedPart:
    """Pass tables of predictions to `write`, and return its part with the highlights of their unlabelled rows."""
    collected = []

    def tables() -> Iterator[pa.Table]:
        for table, is_unlabelled in marked:
            if not pa.types.is_nested(table["prediction"].type):  # Several outputs give no single order.
                collected.append(_highlights_of(table, is_unlabelled, rule))
            yield table

    part = HighlightedPart(**write(tables()))
    if highlights := _merged(collected):
        part["highlights"] = highlights
    return part


def highlights_of_parts(parts: Sequence[HighlightedPart]) -> Highlights | None:
    """Return the highlights of all parts together, or None if no row is unlabelled."""
    highlights = _merged([part["highlights"] for part in parts if "highlights" in part])
    if highlights:  # The last digits of a sum depend on the sharding.
        highlights["total"] = float(f"{highlights['total']:.6g}")
        if "expected_profit" in highlights:
            highlights["expected_profit"] = float(f"{highlights['expected_profit']:.6g}")
    return highlights


def ids_as_text(predictions: pa.Table) -> pa.Array:
    """Return the id of each row as a person types it, which in a graph with id spaces is as in "user:7"."""
    ids = canonical_ids(predictions["id"], "the id").values.cast(TEXT)
    return in_space(plain(predictions["space"]), ids) if "space" in predictions.column_names else ids


def _highlights_of(table: pa.Table, is_unlabelled: np.ndarray, rule: DecisionRule | None) -> Highlights:
    if rule:
        scores = table["probability"].to_numpy()
    elif "probabilities" in table.column_names:
        probabilities = plain(table["probabilities"])
        scores = probabilities.flatten().to_numpy().reshape(-1, probabilities.type.list_size).max(axis=1)
    else:
        scores = table["prediction"].to_numpy()
    rows = np.flatnonzero(is_unlabelled & np.isfinite(scores))
    scores = scores[rows].astype(np.float64)
    highlights = Highlights(rows=len(rows), total=float(scores.sum()), top=_top_rows(table, rows, scores))
    if rule:
        of_positives = scores[scores >= rule.threshold]
        highlights["positives"] = len(of_positives)
        if rule.payoff:
            highlights["expected_profit"] = rule.payoff.profit(of_positives)
    return highlights


def _top_rows(table: pa.Table, rows: np.ndarray, scores: np.ndarray) -> list[TopRow]:
    """Return the rows with the highest scores. Ties go by id, so that the sharding does not choose among them."""
    is_contender = scores >= np.sort(scores)[-_TOP_ROWS:].min(initial=np.inf)
    contenders = table.take(rows[is_contender])
    columns = {
        "id": ids_as_text(contenders),
        "prediction": contenders["prediction"],
        "score": scores[is_contender],
    }
    if "reasons" in table.column_names:
        columns["reasons"] = contenders["reasons"]
    ranked = pa.table(columns)
    order = pc.sort_indices(ranked, [("score", "descending"), ("id", "ascending")])
    return [{"reasons": []} | row for row in ranked.take(order[:_TOP_ROWS]).to_pylist()]


def _merged(several: Sequence[Highlights]) -> Highlights | None:
    if not (rows := sum(each["rows"] for each in several)):
        return None
    top = sorted((row for each in several for row in each["top"]), key=lambda row: (-row["score"], row["id"]))
    merged = Highlights(rows=rows, total=sum(each["total"] for each in several), top=top[:_TOP_ROWS])
    if "positives" in several[0]:
        merged["positives"] = sum(each["positives"] for each in several)
    if "expected_profit" in several[0]:
        merged["expected_profit"] = sum(each["expected_profit"] for each in several)
    return merged

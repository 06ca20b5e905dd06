"""Draws a stratified sample of a table's rows, so that it has enough open rows (without an outcome) however rare."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import node_hash, to_unit
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.joins import Joins, Piece, Rows, extended, whole
from graphops.tables.scan import ID, TIME, WEIGHT

IS_OPEN = "@is open"  # The row has no outcome in the tables as they were exported.
_MOST_ROWS = 50_000  # The most open rows, and the most settled ones. A share is then known to within half a percent.


def sample_shares(joins: Joins, rows: Rows) -> Plan[list[float]]:
    """Return the sampling rates of the settled rows and of the open ones, in that order."""
    counts = np.sum((yield from joins.each(rows, _count)), axis=0)
    return np.minimum(_MOST_ROWS / counts.clip(1), 1).tolist()


def _count(writer: BundleWriter, piece: Piece) -> list[int]:
    return np.sum([np.bincount(rows[IS_OPEN].to_numpy(), minlength=2) for rows in piece()], axis=0).tolist()


def gather_sample(joins: Joins, rows: Rows, shares: Sequence[float]) -> Plan[Piece]:
    """Draw rows by their ids. The `WEIGHT` of each is the number of rows that it stands for."""
    return joins.gather(rows.map(partial(_draw_rows, shares)))


def _draw_rows(shares: Sequence[float], rows: pa.Table) -> pa.Table:
    chances = np.array(shares)[rows[IS_OPEN].to_numpy().astype(int)]
    draws = to_unit(node_hash(rows[ID].fill_null(0).to_numpy().view(np.uint64), 0, "row sample"))
    return extended(rows, {WEIGHT: 1 / chances}).filter(draws < chances)


def newest_first(sample: Piece) -> pa.Table:
    """Return the sampled rows that have a time, in an order that no sharding changes."""
    rows = whole(sample)
    return rows.filter(pc.is_finite(rows[TIME])).sort_by([(TIME, "descending"), (ID, "ascending")])


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    """Return quantiles that are among the values themselves."""
    order = np.argsort(values, kind="stable")
    totals = np.cumsum(weights[order])
    return values[order][totals.searchsorted(shares * totals[-1])]

"""Finds the columns of a row that are filled in with its outcome, or on the way to it.

The tables show each row only as it is today. A column that is written later is still empty in the open rows, or holds
a placeholder such as 0 or "pending", while settled rows have other values. So the same test serves every kind of
column: is one value far more common among the open or the newest rows than among the older, settled ones?
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from graphops.hashing import node_keys
from graphops.io import cells
from graphops.io.features import FeatureColumn
from graphops.io.ids import is_text, plain
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.joins import Piece
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, WEIGHT, dates_of, is_date
from graphops.tasks.outcome import Labelling
from graphops.tasks.row_sample import IS_OPEN, gather_sample, newest_first

MISSING = 0  # the code of a missing value
LEAST_OPEN_ROWS = 20  # Fewer cannot show that a column is already filled in.

# The values of these constants are judgements.
_ODDS_RATIO = 8  # by which a value must be more common. Slow payers are among the open rows a few times as often.
_BY_CHANCE = 1e-4
_SHARE_OF_OPEN = 0.8  # Being open selects rows, so a value must be on nearly all of them.
_SHARE_OF_NEWEST = 0.5  # Being new selects none, but a new product may be on many.
_MISSING_SHARE = 0.2  # of either
_EARLIER_BLOCKS = 5
_NEARLY_NONE = 0.1

_CODE = "@code/"
_DATE = "@date/"


class LateColumns(TypedDict):
    reasons: dict[str, str]  # the evidence against each column
    known: str | None  # a date that settled rows have and open ones lack
    empty: list[str]  # the columns that nearly all open rows lack
    open_rows: int  # in the sample


def value_codes(batch: Batch, column: str) -> np.ndarray:
    """Return a hash of each value, or `MISSING`. A list or a vector is only told from a missing one."""
    values = plain(batch.table[column])
    if is_text(values.type):
        values = cells.without_null_words(values)
    is_missing = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        codes = 1 + batch.first_row + np.arange(len(values))
    else:
        codes = node_keys(values.cast(pa.string()).fill_null("")).view(np.int64) | 1
    return np.where(is_missing, MISSING, codes)


def find_late_columns(tables: Tables, of: str, labelling: Labelling, shares: Sequence[float]) -> Plan[LateColumns]:
    """Test the features and the foreign keys of the table `of`, on a sample with the given `sample_shares`."""
    table = tables.dataset.tables[of]
    columns = [each.name for each in table.features.columns]
    columns += [column for link in table.links.values() for column in link.columns if column not in table.id]
    times = [each for each in table.features.columns if each.kind == "time"]
    read = partial(_read, labelling, columns, times, tables.dataset.zone)
    rows = yield from tables.timed(of, only=[ID], more=([*columns, *labelling.outcome.columns], read))
    sample = yield from gather_sample(tables.joins, rows, shares)
    (found,) = yield from tables.joins.run([partial(_find, sample=sample, preferred=labelling.outcome.columns)])
    return found.info


def _read(
    labelling: Labelling,
    columns: Sequence[str],
    times: Sequence[FeatureColumn],
    zone: str | None,
    batch: Batch,
    order: np.ndarray,
) -> pa.Table:
    codes = {_CODE + column: value_codes(batch, column) for column in columns}
    dates = {_DATE + each.name: dates_of(batch, each, zone) for each in times if is_date(batch, each)}
    return pa.table({IS_OPEN: labelling.is_open(batch), **codes, **dates})


def _find(writer: BundleWriter, sample: Piece, preferred: Collection[str]) -> LateColumns:
    rows = newest_first(sample)
    is_open = rows[IS_OPEN].to_numpy()
    found = LateColumns(reasons={}, known=None, empty=[], open_rows=int(is_open.sum()))
    if is_open.all() or not is_open.any():
        return found
    for name in (name for name in rows.column_names if name.startswith(_CODE)):
        column = _Column(rows[name].to_numpy(), rows[WEIGHT].to_numpy())
        if reason := column.evidence(is_open):
            found["reasons"][name.removeprefix(_CODE)] = reason
        if (column.codes[is_open] != MISSING).mean() <= _NEARLY_NONE:
            found["empty"].append(name.removeprefix(_CODE))

    def fitness(column: str) -> tuple[bool, float, float]:
        delays = (rows[_DATE + column].to_numpy() - rows[TIME].to_numpy())[~is_open]
        is_filled = np.isfinite(delays)
        return column in preferred, round(is_filled.mean(), 1), np.median(delays[is_filled]) if is_filled.any() else 0

    dates = [each for each in found["empty"] if _DATE + each in rows.column_names]
    found["known"] = max((each for each in dates if each in (*found["reasons"], *preferred)), key=fitness, default=None)
    return found


@dataclass(frozen=True)
class _Column:
    """The `value_codes` of one column in the sample, the newest row first, and the weights of those rows."""

    codes: np.ndarray
    weights: np.ndarray

    def evidence(self, is_open: np.ndarray) -> str | None:
        """Return why the column seems to be written later, or None if it does not."""
        places = np.arange(len(is_open))
        newest = int(np.median(places[is_open])) + 1
        is_newest = places < newest
        comparisons = (
            ("open", is_open, ~is_open, _SHARE_OF_OPEN),
            ("newest", is_newest, ~is_newest & ~is_open, _SHARE_OF_NEWEST),
        )
        for name, some, others, least in comparisons:
            if shares := self._excess(MISSING, some, others, _MISSING_SHARE if name == "newest" else least):
                return f"it is empty in {shares[0]:.0%} of the {name} rows and in {shares[1]:.0%} of the settled ones"
        for name, some, others, least in comparisons:
            shares = self._excess(self._commonest(some), some, others, least)
            if shares and not self._follows_the_calendar(is_open, self.weights[is_newest].sum()):
                return f"one value is in {shares[0]:.0%} of the {name} rows and in {shares[1]:.0%} of the settled ones"
        return None

    def _commonest(self, some: np.ndarray) -> int:
        values, places = np.unique(self.codes[some], return_inverse=True)
        return values[np.bincount(places, self.weights[some]).argmax()]

    def _excess(self, code: int, some: np.ndarray, others: np.ndarray, least: float) -> tuple[float, float] | None:
        """Return a value's shares of `some` rows and of the `others`, if the first is `least` and far higher."""
        if not others.any():
            return None
        has_it = self.codes == code
        share = np.average(has_it[some], weights=self.weights[some])
        usual = np.average(has_it[others], weights=self.weights[others])
        if share < least or share * (1 - usual) <= _ODDS_RATIO * usual * (1 - share):
            return None
        chance = bdtrc(round(share * some.sum()) - 1, some.sum(), max(usual, 1 / (others.sum() + 1)))
        return (share, usual) if chance < _BY_CHANCE else None

    def _follows_the_calendar(self, is_open: np.ndarray, length: float) -> bool:
        """Whether most earlier runs of `length` settled rows also had a value of their own, as a month does."""
        settled = np.flatnonzero(~is_open)
        blocks = np.full(len(is_open), -1)
        blocks[settled] = np.cumsum(self.weights[settled]) // max(length, LEAST_OPEN_ROWS)
        numbers = np.unique(blocks[settled])
        chosen = np.unique(numbers[np.linspace(0, len(numbers) - 1, _EARLIER_BLOCKS).astype(int)])
        own = [
            self._excess(self._commonest(blocks == each), blocks == each, ~is_open & (blocks != each), _SHARE_OF_NEWEST)
            for each in chosen
        ]
        return 2 * sum(map(bool, own)) > len(own)

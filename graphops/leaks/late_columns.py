"""The check for the columns of a row question that are filled in with its outcome, or on the way to it.

The tables show each row only as it is today. A column that is written later is still empty in the open rows, or holds
a placeholder such as 0 or "pending". So the values of the settled rows have vanished from the open and the newest ones,
which is the test of `vanished.py`. Where the open rows are too few to tell, a column that predicts the outcome is left
out in doubt.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from graphops.graph import is_labelled
from graphops.io.features import FeatureColumn
from graphops.io.tables import Batch
from graphops.leaks.statistics import BINS, BY_CHANCE, Labels, binned, explained_share, group_means
from graphops.leaks.thresholds import COPY_OF_LABEL, LEAST_EXPLAINED, LEAST_ROWS
from graphops.leaks.vanished import Decline, decline_of, value_flags
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.scoring.leaks import outcomes_of
from graphops.tables.dataset import LinkedTable
from graphops.tables.joins import Piece
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, TIME, WEIGHT, dates_of, encoded, is_date
from graphops.tasks.base import LABEL, label_column, labels_of
from graphops.tasks.outcome import Labelling
from graphops.tasks.row_columns import LateColumns
from graphops.tasks.row_groups import MISSING, choose_groups, value_codes
from graphops.tasks.row_sample import IS_OPEN, gather_sample, newest_first

_EARLIER_STRETCHES = 5  # of settled rows. A value that is lacking in any of them comes and goes, as a month does.
_PERIODS = 12  # A column is judged by what it predicts within a period, so that a common trend does not count.
_NEARLY_NONE = 0.1
_HINT = 0.1  # A decline with a lower chance proves nothing, and still leaves its column in doubt.

_LINKS = ("link", "end")
_CODE = "@code/"
_NUMBER = "@number/"
_DATE = "@date/"


def find_late_columns(tables: Tables, of: str, labelling: Labelling, shares: Sequence[float]) -> Plan[LateColumns]:
    """Test the features and the foreign keys of the table `of`, on a sample with the given `sample_shares`."""
    table = tables.dataset.tables[of]
    kinds: dict[str, str] = {each.name: each.kind for each in table.features.columns}
    kinds |= {column: "link" for link in table.links.values() for column in link.columns if column not in table.id}
    for end in choose_groups(table)["ends"]:
        kinds |= dict.fromkeys(table.links[end].columns if end in table.links else [end], "end")
    read = partial(_read, labelling, table, list(kinds), tables.dataset.zone)
    rows = yield from tables.timed(of, only=[ID], more=([*kinds, *labelling.outcome.columns], read))
    sample = yield from gather_sample(tables.joins, rows, shares)
    find = partial(_find, sample=sample, kinds=kinds, preferred=labelling.outcome.columns)
    (found,) = yield from tables.joins.run([find])
    return found.info


def _read(
    labelling: Labelling, table: LinkedTable, columns: Sequence[str], zone: str | None, batch: Batch, order: np.ndarray
) -> pa.Table:
    """Return each row's label, a hash of each column's value, and its numbers and dates."""
    labels = labelling.labels(batch, labelling.outcome.values(batch))
    found = {IS_OPEN: ~is_labelled(labels), LABEL: label_column(labels)}
    found |= {_CODE + column: value_codes(batch, column) for column in columns}
    for feature in table.features.columns:
        found |= _as_numbers(batch, feature, table.key, zone)
    return pa.table(found)


def _as_numbers(batch: Batch, feature: FeatureColumn, section: str, zone: str | None) -> dict[str, np.ndarray]:
    """Return a date or a number as a column of floats, and nothing for another kind of feature."""
    if is_date(batch, feature):
        return {_DATE + feature.name: dates_of(batch, feature, zone)}
    if feature.kind not in ("number", "time"):  # A time that is no date is a duration, or a time of day.
        return {}
    (values,) = encoded(batch, feature, section, zone).values()
    return {_NUMBER + feature.name: values.to_numpy()}


def _find(writer: BundleWriter, sample: Piece, kinds: dict[str, str], preferred: Collection[str]) -> LateColumns:
    """Judge each column, and choose the date that says when outcomes became known.

    `preferred` holds the outcome's own columns, whose dates are the likeliest to say so.
    """
    rows = _Sample(newest_first(sample))
    found = LateColumns(reasons={}, proven=[], unchecked=[], empty=[], known=None)
    if rows.is_open.all():
        return found
    late = []
    for name, kind in kinds.items():
        column = _Column(rows, name, kind)
        if rows.is_open.any() and np.isfinite(column.values[rows.is_open]).mean() <= _NEARLY_NONE:
            found["empty"].append(name)
        if evidence := column.evidence():
            found["reasons"][name] = f"it seems to be filled in later, as {evidence}"
            late.append(name)
        elif column.is_proven:
            found["proven"].append(name)
        elif doubt := column.doubt():
            found["reasons"][name] = f"{doubt}, and the open rows do not show that it exists before the outcome does"
        else:
            found["unchecked"].append(name)

    def fitness(column: str) -> tuple[bool, float, float]:
        delays = (rows.table[_DATE + column].to_numpy() - rows.table[TIME].to_numpy())[~rows.is_open]
        is_filled = np.isfinite(delays)
        return column in preferred, round(is_filled.mean(), 1), np.median(delays[is_filled]) if is_filled.any() else 0

    dates = [each for each in found["empty"] if _DATE + each in rows.table.column_names]
    dates = [each for each in dates if each in (*late, *preferred) or fitness(each)[1] >= 1 - _NEARLY_NONE]
    found["known"] = max(dates, key=fitness, default=None)
    return found


@dataclass(frozen=True)
class _Sample:
    """A sample of the table's rows, the newest first."""

    table: pa.Table

    @cached_property
    def is_open(self) -> np.ndarray:
        return self.table[IS_OPEN].to_numpy()

    @cached_property
    def labels(self) -> list[Labels]:
        """The labels of the settled rows, once for each outcome."""
        settled = self.table.filter(~self.is_open)
        periods = np.arange(len(settled))[::-1] * _PERIODS // max(len(settled), _PERIODS * LEAST_ROWS)
        entities = np.unique(settled[ID].to_numpy(), return_inverse=True)[1]
        return [Labels(outcomes, periods, entities) for outcomes in outcomes_of(labels_of(settled))]

    @cached_property
    def comparisons(self) -> dict[str, list[np.ndarray]]:
        """The open rows, and the newest rows, each followed by stretches of older settled rows that are as long."""
        opened = np.flatnonzero(self.is_open)
        if not len(opened):
            return {}
        newest = np.arange(int(np.median(opened)) + 1)
        settled = np.flatnonzero(~self.is_open)
        older = settled[settled >= len(newest)]
        weights = self.table[WEIGHT].to_numpy()
        found = {}
        for name, some, others in (("open", opened, settled), ("newest", newest, older)):
            if len(others):
                length = int(min(max(weights[some].sum() / weights[others[0]], LEAST_ROWS), len(others)))
                starts = np.unique(np.linspace(0, len(others) - length, _EARLIER_STRETCHES).astype(int))
                found[name] = [some, *(others[start : start + length] for start in starts)]
        return found


@dataclass(frozen=True)
class _Column:
    """One column of the sample. Its `kind` is that of a feature, or "link", or "end" for one of two ends."""

    sample: _Sample
    name: str
    kind: str

    @property
    def is_number(self) -> bool:
        return _NUMBER + self.name in self.sample.table.column_names

    @cached_property
    def values(self) -> np.ndarray:
        """Numbers as they are, and any other value as its rank, from 0 for the commonest. A missing one is NaN."""
        if self.is_number:
            return self.sample.table[_NUMBER + self.name].to_numpy().astype(float)
        codes = self.sample.table[_CODE + self.name].to_numpy()
        distinct, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
        ranks = np.argsort(np.argsort(-counts * (distinct != MISSING), kind="stable"))
        return np.where(codes == MISSING, np.nan, ranks[places])

    @cached_property
    def declines(self) -> list[tuple[str, Decline]]:
        """The ways in which the open or the newest rows lack what the settled ones have, the surest first."""
        return sorted(self._declines(), key=lambda each: each[1].p_value)

    def _declines(self) -> Iterator[tuple[str, Decline]]:
        """Yield each decline of a value, with the name of the rows that lack it."""
        for name, stretches in self.sample.comparisons.items():
            values = [self.values[rows] for rows in stretches]
            # Old parents give way to new ones, as last year's courses do. Only a placeholder is suspect in a link.
            has_values = (
                self.kind not in _LINKS or np.unique(values[0], return_counts=True)[1].max() > len(values[0]) / 2
            )
            has_extremes = self.is_number and name == "newest"
            for flags in value_flags(values, has_values=has_values, has_extremes=has_extremes):
                # Being open selects rows, as it does slow payers, so there a value must have all but gone.
                if (decline := decline_of(flags)) and (name == "newest" or _has_gone(decline)):
                    yield name, decline

    def evidence(self) -> str | None:
        """Return why the column seems to be written later, or None if nothing shows that beyond chance."""
        for name, decline in self.declines:
            if decline.p_value < BY_CHANCE and (_has_gone(decline) or self.explained):
                now, *earlier = (np.isnan(self.values[rows]).mean() for rows in self.sample.comparisons[name])
                if now - np.mean(earlier) >= (decline.usual - decline.share) / 2:
                    return (
                        f"it is empty in {now:.0%} of the {name} rows and in {np.mean(earlier):.0%} of the settled ones"
                    )
                return (
                    f"values that {decline.usual:.0%} of the settled rows have are in {decline.share:.0%} of the "
                    f"{name} ones"
                )
        return None

    @property
    def is_proven(self) -> bool:
        """Whether the open rows have several values, which rules out a placeholder, and lack no common value."""
        values = self.values[self.sample.is_open]
        lacks_the_usual = any(decline.usual > 0.5 and decline.p_value < _HINT for _, decline in self.declines)
        return len(np.unique(values[np.isfinite(values)])) > 1 and not lacks_the_usual

    def doubt(self) -> str | None:
        """Return why the column could do harm if it is written later, or None if it could hardly do any."""
        if _DATE + self.name in self.sample.table.column_names:
            return None  # No question sees a date before it has passed.
        if self.kind in ("text", "vector", "tags"):
            return "its content may give the outcome away"
        if self.explained >= LEAST_EXPLAINED or (self.kind != "end" and self._spells_out_the_outcome()):
            return "it predicts the outcome"
        return None

    @cached_property
    def explained(self) -> float:
        """The largest share of an outcome's variance that the column explains.

        A link, or a column with many values, says whom a row is about, which is meant to predict. There only a missing
        value or the commonest one counts, as either may be a placeholder.
        """
        values = self.values[~self.sample.is_open]
        if self.is_number:
            bins = binned(values, values)
        else:
            is_name = self.kind in _LINKS or np.nanmax(values, initial=0) >= BINS - 1
            if is_name:
                values = values.clip(max=int(self.kind != "end" and (values == 0).mean() > 0.5))
            bins = np.nan_to_num(values, nan=BINS - 1).astype(int)
        return max(explained_share(bins, labels) for labels in self.sample.labels)

    def _spells_out_the_outcome(self) -> bool:
        """Return whether rows with one value nearly always have one outcome, as with a code for its reason."""
        groups = np.unique(self.values[~self.sample.is_open], return_inverse=True)[1]
        repeats = len(groups) - groups.max() - 1
        return repeats >= len(groups) / 2 and any(
            np.square(outcomes - group_means(groups, outcomes)[groups]).sum() < COPY_OF_LABEL * repeats * outcomes.var()
            for outcomes, _, _ in self.sample.labels
        )


def _has_gone(decline: Decline) -> bool:
    return decline.share <= _NEARLY_NONE * decline.usual

"""Detects the columns of a table that are filled in with a row's outcome, or on the way to it.

This check serves row questions, which predict an outcome of each row, such as whether an invoice is paid late. A row is
*settled* if its outcome is known, and *open* if not. A column such as `reminders_sent` predicts the settled rows well,
but is not yet written when a prediction is needed.

The tables show each row only as it is today. A column that is written later is still empty in the open rows, or holds a
placeholder such as 0 or "pending". So values that are common in the settled rows are rare in the open and the newest
ones. That is called a *decline*, and `vanished.py` tests for it. Where the open rows are too few to tell, a column that
predicts the outcome is left out as a precaution.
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

# The open rows are compared with this many stretches of settled rows. A value that is lacking in any of those comes and
# goes, as the name of a month does, and is no evidence.
_EARLIER_STRETCHES = 5
_PERIODS = 12  # A column is judged by what it predicts within a period, so that a common trend does not count.
_NEARLY_NONE = 0.1  # Up to this share, a column counts as empty, or a value as gone.
# A decline with a p-value below this need not be significant, but keeps its column from being proven safe.
_HINT_P_VALUE = 0.1

# These are the kinds of column that point to something. An "end" is one of two columns that name the same kind of
# thing, such as the home and the away team.
_LINK_KINDS = ("link", "end")
# These prefixes name the sample's columns with the hashes, the numbers and the dates of a user's column.
_CODE = "@code/"
_NUMBER = "@number/"
_DATE = "@date/"


def find_late_columns(tables: Tables, of: str, labelling: Labelling, shares: Sequence[float]) -> Plan[LateColumns]:
    """Test the features and the foreign keys of the table `of`, on a sample of its rows.

    `shares` holds the shares of the settled and of the open rows to sample, as `sample_shares` returns them.
    """
    table = tables.dataset.tables[of]
    kinds: dict[str, str] = {each.name: each.kind for each in table.features.columns}
    kinds |= {column: "link" for link in table.links.values() for column in link.columns if column not in table.id}
    for end in choose_groups(table)["ends"]:
        kinds |= dict.fromkeys(table.links[end].columns if end in table.links else [end], "end")
    read = partial(_read_sample_columns, labelling, table, list(kinds), tables.dataset.zone)
    rows = yield from tables.timed(of, only=[ID], more=([*kinds, *labelling.outcome.columns], read))
    sample = yield from gather_sample(tables.joins, rows, shares)
    find = partial(_find, sample=sample, kinds=kinds, preferred=labelling.outcome.columns)
    (found,) = yield from tables.joins.run([find])
    return found.info


def _read_sample_columns(
    labelling: Labelling, table: LinkedTable, columns: Sequence[str], zone: str | None, batch: Batch, order: np.ndarray
) -> pa.Table:
    """Return each row's label, a hash of each column's value, and its numbers and dates."""
    labels = labelling.labels(batch, labelling.outcome.values(batch))
    output = {IS_OPEN: ~is_labelled(labels), LABEL: label_column(labels)}
    output |= {_CODE + column: value_codes(batch, column) for column in columns}
    for feature in table.features.columns:
        output |= _as_numbers(batch, feature, table.key, zone)
    return pa.table(output)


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

    A column gets a reason to be left out, or is `proven` to exist before the outcome, or else stays as `unchecked`,
    because it could do little harm. The chosen date column is returned as `known`.
    """
    rows = _Sample(newest_first(sample))
    result = LateColumns(reasons={}, proven=[], unchecked=[], empty=[], known=None)
    if rows.is_open.all():
        return result
    late = []
    for name, kind in kinds.items():
        column = _Column(rows, name, kind)
        if rows.is_open.any() and np.isfinite(column.values[rows.is_open]).mean() <= _NEARLY_NONE:
            result["empty"].append(name)
        if evidence := column.evidence():
            result["reasons"][name] = f"it seems to be filled in later, as {evidence}"
            late.append(name)
        elif column.is_proven:
            result["proven"].append(name)
        elif doubt := column.doubt():
            result["reasons"][name] = f"{doubt}, and the open rows do not show that it exists before the outcome does"
        else:
            result["unchecked"].append(name)

    def rank_as_outcome_time(column: str) -> tuple[bool, float, float]:
        """Rank a date as the time of the outcome: by being preferred, then by its filled share, then by its delay."""
        delays = (rows.table[_DATE + column].to_numpy() - rows.table[TIME].to_numpy())[~rows.is_open]
        is_filled = np.isfinite(delays)
        return column in preferred, round(is_filled.mean(), 1), np.median(delays[is_filled]) if is_filled.any() else 0

    # That date is empty in the open rows. It must also be written late, be preferred, or be in nearly all settled rows.
    dates = [each for each in result["empty"] if _DATE + each in rows.table.column_names]
    dates = [each for each in dates if each in (*late, *preferred) or rank_as_outcome_time(each)[1] >= 1 - _NEARLY_NONE]
    result["known"] = max(dates, key=rank_as_outcome_time, default=None)
    return result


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
        # The periods hold equally many rows, at least `LEAST_ROWS` each, and are numbered from the oldest.
        periods = np.arange(len(settled))[::-1] * _PERIODS // max(len(settled), _PERIODS * LEAST_ROWS)
        entities = np.unique(settled[ID].to_numpy(), return_inverse=True)[1]
        return [Labels(outcomes, periods, entities) for outcomes in outcomes_of(labels_of(settled))]

    @cached_property
    def comparisons(self) -> dict[str, list[np.ndarray]]:
        """The sets of rows to compare, under the names "open" and "newest".

        Each list holds the positions of those rows, followed by evenly spaced stretches of settled rows. A stretch
        stands for about as many of the table's rows as the first set does. The "newest" rows are all rows, open or
        settled, that are at least as new as the median open row.
        """
        open_rows = np.flatnonzero(self.is_open)
        if not len(open_rows):
            return {}
        newest = np.arange(int(np.median(open_rows)) + 1)
        settled = np.flatnonzero(~self.is_open)
        older = settled[settled >= len(newest)]
        weights = self.table[WEIGHT].to_numpy()
        comparisons = {}
        for name, tested_rows, reference_rows in (("open", open_rows, settled), ("newest", newest, older)):
            if len(reference_rows):
                length = int(
                    min(max(weights[tested_rows].sum() / weights[reference_rows[0]], LEAST_ROWS), len(reference_rows))
                )
                starts = np.unique(np.linspace(0, len(reference_rows) - length, _EARLIER_STRETCHES).astype(int))
                comparisons[name] = [tested_rows, *(reference_rows[start : start + length] for start in starts)]
        return comparisons


@dataclass(frozen=True)
class _Column:
    """One column of the sample. Its `kind` is that of a feature, such as "number", or one of `_LINK_KINDS`."""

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
        # The count of missing values is set to 0, so that they rank last.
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
            # The values of a foreign key change naturally, as last year's courses give way to this year's. So they are
            # compared only if one value fills most of the tested rows, as a placeholder would. Otherwise only the
            # shares of empty cells are compared.
            compares_values = (
                self.kind not in _LINK_KINDS or np.unique(values[0], return_counts=True)[1].max() > len(values[0]) / 2
            )
            has_extremes = self.is_number and name == "newest"
            for flags in value_flags(values, has_values=compares_values, has_extremes=has_extremes):
                # Open rows are a biased sample, with too many slow payers for example. So among them a value counts
                # only if it has nearly gone.
                if (decline := decline_of(flags)) and (name == "newest" or _has_gone(decline)):
                    yield name, decline

    def evidence(self) -> str | None:
        """Return why the column seems to be written later, or None if nothing shows that beyond chance."""
        for name, decline in self.declines:
            if decline.p_value < BY_CHANCE and (_has_gone(decline) or self.explained):
                now, *earlier = (np.isnan(self.values[rows]).mean() for rows in self.sample.comparisons[name])
                # If empty cells account for at least half of the decline, the message speaks of them.
                if now - np.mean(earlier) >= (decline.usual - decline.share) / 2:
                    return (
                        f"it is empty in {now:.0%} of the {name} rows and in {np.mean(earlier):.0%} of the settled ones"
                    )
                return (
                    f"some of its values are found in {decline.usual:.0%} of the settled rows, "
                    f"but in {decline.share:.0%} of the {name} rows"
                )
        return None

    @property
    def is_proven(self) -> bool:
        """Whether the column is shown to exist before the outcome does.

        The open rows must have several values, which rules out a placeholder, and must lack no common value.
        """
        values = self.values[self.sample.is_open]
        lacks_the_usual = any(decline.usual > 0.5 and decline.p_value < _HINT_P_VALUE for _, decline in self.declines)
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

        A foreign key, or a column with many values, identifies something such as the customer, and it is no leak that
        some customers pay later than others. In such a column, only two things count as possible placeholders: a
        missing value, and a value that most rows have. An "end" holds one of the row's two parties, such as a team, so
        its commonest value is not taken for a placeholder.
        """
        values = self.values[~self.sample.is_open]
        if self.is_number:
            bins = binned(values, values)
        else:
            is_identifier = self.kind in _LINK_KINDS or np.nanmax(values, initial=0) >= BINS - 1
            if is_identifier:
                # Rank 0, the commonest value, keeps a bin of its own only if most rows have it.
                may_be_placeholder = self.kind != "end" and (values == 0).mean() > 0.5
                values = values.clip(max=int(may_be_placeholder))
            bins = np.nan_to_num(values, nan=BINS - 1).astype(int)
        return max(explained_share(bins, labels) for labels in self.sample.labels)

    def _spells_out_the_outcome(self) -> bool:
        """Return whether rows with one value nearly always have one outcome, as with a code for its reason."""
        groups = np.unique(self.values[~self.sample.is_open], return_inverse=True)[1]
        # This is the number of rows less the number of values: the degrees of freedom of the variance within groups.
        repeats = len(groups) - groups.max() - 1
        return repeats >= len(groups) / 2 and any(
            np.square(outcomes - group_means(groups, outcomes)[groups]).sum() < COPY_OF_LABEL * repeats * outcomes.var()
            for outcomes in (labels.outcomes for labels in self.sample.labels)
        )


def _has_gone(decline: Decline) -> bool:
    return decline.share <= _NEARLY_NONE * decline.usual

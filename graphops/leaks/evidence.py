"""What the checks of timed questions judge by: the same features for answered questions, open ones, and a panel."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphops.leaks.statistics import Labels, binned, explained_share
from graphops.leaks.thresholds import LEAST_ROWS, MOST_CHANGING
from graphops.predict.scaler import as_matrix
from graphops.scoring.leaks import outcomes_of
from graphops.tables.features import LAST, SCHEDULED, Feature, Origin
from graphops.tasks.sample import OPEN, PROBE, REFERENCE_DATES, Sample

_MOST_ROWS = 12_000  # of answered questions, which bounds the time that the checks take
_MOST_DATES = 200
_PERIODS = 12  # where the questions have no common dates


@dataclass(frozen=True)
class Panel:
    """The features of the same entities on a day that may be that of the export, and on some earlier dates.

    An honest column goes with an entity's events on that day as it did on any other. One that was written at the
    export makes that day special.

    Attributes:
        final: Shape (entities, features).
        earlier: The same for each reference date, the latest first.
    """

    final: np.ndarray
    earlier: list[np.ndarray]


@dataclass(frozen=True)
class Evidence:
    """Matrices with a column for each feature, and NaN for what is missing.

    Attributes:
        features: The meaning of each column.
        suspects: The user's column to blame, for each column that could leak.
        answered: The answered questions.
        labels: Their labels, once for each outcome.
        times: The cutoff of each of their periods, and last that of the open questions.
        open: The open questions.
        panels: One at the latest question, and one more at the end of the data if that is later.
    """

    features: list[Feature]
    suspects: dict[int, Origin]
    answered: np.ndarray
    labels: list[Labels]
    times: np.ndarray
    open: np.ndarray
    panels: list[Panel]

    @staticmethod
    def of(sample: Sample, blame: Callable[[Feature], Origin | None]) -> "Evidence":
        """`blame` returns the user's column that a feature could leak through, or None if the feature is trusted."""
        names = [name for name in sample.features if not sample.rows.schema.field(name).type.num_fields]
        features = [sample.features[name] for name in names]
        columns = [(name, 0) for name in names]
        answered = sample.having_labels()
        answered = answered.take(np.arange(min(len(answered), _MOST_ROWS)))
        open_ones = sample.having(OPEN)
        asked = answered.known["asked"]
        periods = _periods(asked)
        entities = np.unique(answered.known["keys"], return_inverse=True)[1]
        open_time = open_ones.known["asked"].mean() if len(open_ones) else np.nan
        return Evidence(
            features=features,
            suspects={column: origin for column, each in enumerate(features) if (origin := blame(each))},
            answered=as_matrix(answered.rows, columns),
            labels=[Labels(each, periods, entities) for each in outcomes_of(answered.known["labels"])],
            times=np.append(np.bincount(periods, asked) / np.bincount(periods), open_time),
            open=as_matrix(open_ones.rows, columns),
            panels=_panels(sample.having(PROBE), columns),
        )

    def without(self, origins: Collection[Origin]) -> "Evidence":
        """Return the evidence without the features of those columns, so that one leak cannot hide another."""
        kept = [column for column in range(len(self.features)) if self.suspects.get(column) not in origins]
        if len(kept) == len(self.features):
            return self
        return replace(
            self,
            features=[self.features[column] for column in kept],
            suspects={place: self.suspects[column] for place, column in enumerate(kept) if column in self.suspects},
            answered=self.answered[:, kept],
            open=self.open[:, kept],
            panels=[Panel(each.final[:, kept], [rows[:, kept] for rows in each.earlier]) for each in self.panels],
        )

    @cached_property
    def waits(self) -> list[int]:
        """The columns that hold the time since an entity's last event of some kind."""
        return [column for column, feature in enumerate(self.features) if feature.is_time_since_last_event]

    def has_events(self, rows: np.ndarray) -> np.ndarray:
        return np.isfinite(rows[:, self.waits]).any(axis=1)

    @cached_property
    def undated(self) -> list[int]:
        """The suspect columns that have the same value for an entity whenever it is asked about.

        Those include a column of events that only repeats a figure of their entity, such as its lifetime count.
        """
        found = []
        for column in self.suspects:
            feature = self.features[column]
            if not (feature.is_date or feature.window == SCHEDULED) and (
                not feature.is_dated or feature.statistic == LAST
            ):
                found.append(column)
        changing = {self._source(column) for column in found if self._changes(column)}
        return [column for column in found if self._source(column) not in changing]

    @cached_property
    def undated_by_origin(self) -> dict[Origin, list[int]]:
        found: dict[Origin, list[int]] = {}
        for column in self.undated:
            found.setdefault(self.suspects[column], []).append(column)
        return found

    @cached_property
    def dated(self) -> list[int]:
        """The columns that describe an entity's history before each cutoff."""
        return [
            column
            for column, feature in enumerate(self.features)
            if feature.origin is None or (feature.is_dated and feature.origin not in self.undated_by_origin)
        ]

    @cached_property
    def counts(self) -> list[int]:
        """The columns that hold log(1 + an entity's number of events so far), one for each kind of event."""
        return [column for column in self.dated if self.features[column].is_count_of_own_events]

    @cached_property
    def of_peers(self) -> set[int]:
        """The suspect columns that return to a table on their path, as from a track to the others of its genre.

        Many entities share each such value, so they are not that many separate witnesses. If the user's column is
        rewritten, that shows in the entity's own rows, which the shorter path reads.
        """
        sources = {column: self._source(column) for column in self.suspects}
        known = set(sources.values())
        return {
            column
            for column, (origin, path) in sources.items()
            if any((origin, path[:length]) in known for length in range(len(path)))
        }

    def _source(self, column: int) -> tuple[Origin, tuple[str, ...]]:
        return self.suspects[column], self.features[column].path

    def _changes(self, column: int) -> bool:
        if not (self.features[column].is_dated and self.panels):
            return self.features[column].is_dated
        now, then = self.panels[-1].final[:, column], self.panels[-1].earlier[-1][:, column]
        is_known = np.isfinite(now) & np.isfinite(then)
        uncommon = is_known.sum() - np.unique(now[is_known], return_counts=True)[1].max(initial=0)
        return is_known.sum() < LEAST_ROWS or (now != then)[is_known].sum() > MOST_CHANGING * uncommon

    def explained_share(self, column: int) -> float:
        """Return the largest share of an outcome's variance that the column explains."""
        values = self.answered[:, column]
        return max(explained_share(binned(values, values), labels) for labels in self.labels)


def _periods(asked: np.ndarray) -> np.ndarray:
    dates, periods = np.unique(asked, return_inverse=True)
    if len(dates) > min(_MOST_DATES, len(asked) / LEAST_ROWS):
        periods = np.quantile(asked, np.arange(1, _PERIODS) / _PERIODS).searchsorted(asked)
    return np.unique(periods, return_inverse=True)[1]


def _panels(probes: Sample, columns: list[tuple[str, int]]) -> list[Panel]:
    """The probes come in runs of dates, each of which begins with a final one. `probe_times` makes them."""
    numbers = probes.probe_numbers
    order = np.lexsort((probes.known["keys"], numbers))
    dates = np.split(as_matrix(probes.rows, columns)[order], len(np.unique(numbers))) if len(probes) else []
    step = 1 + REFERENCE_DATES
    return [Panel(dates[first], dates[first + 1 : first + step]) for first in range(0, len(dates), step)]

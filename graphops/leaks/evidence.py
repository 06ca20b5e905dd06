"""The data that the leakage checks read: feature matrices of answered questions, open questions and a panel.

A question is an entity at a cutoff. It is answered if its label is known, and open if it is still to be predicted. A
*probe* is a question that is asked only to fill a `Panel`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphops.leaks.statistics import Labels, binned, explained_share
from graphops.leaks.thresholds import LEAST_ROWS, MAX_CHANGING_SHARE
from graphops.predict.scaler import as_matrix
from graphops.scoring.leaks import outcomes_of
from graphops.tables.features import LAST, SCHEDULED, Feature, Origin
from graphops.tasks.sample import CLUSTER, OPEN, REFERENCE_DATES, TO_TEST, TO_TRAIN, QuestionSample

# This limit on answered questions bounds the time that the checks take. These three values are judgements.
_MAX_ROWS = 12_000
_MAX_CUTOFFS = 200  # With more distinct cutoffs than this, they are grouped into periods.
_QUANTILE_PERIODS = 12  # The number of periods into which such cutoffs are grouped.


@dataclass(frozen=True)
class Panel:
    """The features of one set of entities on a possible export date, and on several earlier reference dates.

    A legitimate column relates to an entity's events in the same way on every date. A column that was computed at the
    export matches the events on that one date much better.

    Attributes:
        final: The features on the possible export date, with shape (entities, features).
        earlier: One such matrix for each reference date, the latest first.
    """

    final: np.ndarray
    earlier: list[np.ndarray]


@dataclass(frozen=True)
class Evidence:
    """The feature matrices that the checks read. Each has one column for each feature, and NaN for missing values.

    Attributes:
        features: The meaning of each column.
        suspects: For each matrix column that could leak, the user's column that it is made from.
        answered: The features of the answered questions.
        labels: The labels of the answered questions, with one entry for each outcome, such as each class.
        times: The mean cutoff of each period of answered questions, followed by that of the open questions.
        open: The features of the open questions.
        panels: One panel at the latest cutoff, and a second at the end of the data if that is later.
        is_single_cohort: Whether the answered questions are one earlier cohort of rows, such as last year's students.
    """

    features: list[Feature]
    suspects: dict[int, Origin]
    answered: np.ndarray
    labels: list[Labels]
    times: np.ndarray
    open: np.ndarray
    panels: list[Panel]
    is_single_cohort: bool = False
    _explained_shares: dict[int, float] = field(default_factory=dict, init=False)

    @staticmethod
    def of(sample: QuestionSample, probes: QuestionSample, blame: Callable[[Feature], Origin | None]) -> "Evidence":
        """Build the matrices from a sample of questions and from the probes, all with their features.

        `blame` returns the user's column through which a feature could leak, or None if the feature is trusted.
        """
        names = [name for name in sample.features if not sample.rows.schema.field(name).type.num_fields]
        features = [sample.features[name] for name in names]
        columns = [(name, 0) for name in names]
        answered = sample.take(np.flatnonzero(sample.has_role(TO_TRAIN, TO_TEST))[:_MAX_ROWS])
        open_questions = sample.having(OPEN)
        cutoffs = answered.known["asked"]
        periods = _periods(cutoffs)
        entities = np.unique(answered.known["keys"], return_inverse=True)[1]
        open_time = open_questions.known["asked"].mean() if len(open_questions) else np.nan
        return Evidence(
            features=features,
            suspects={column: origin for column, each in enumerate(features) if (origin := blame(each))},
            answered=as_matrix(answered.rows, columns),
            labels=[Labels(each, periods, entities) for each in outcomes_of(answered.known["labels"])],
            times=np.append(np.bincount(periods, cutoffs) / np.bincount(periods), open_time),
            open=as_matrix(open_questions.rows, columns),
            panels=_panels(probes, columns),
            is_single_cohort=CLUSTER in sample.rows.column_names and not periods.any(),
        )

    def without(self, origins: Collection[Origin]) -> "Evidence":
        """Return the evidence without the features of those columns, so that one leak cannot hide another."""
        kept = [column for column in range(len(self.features)) if self.suspects.get(column) not in origins]
        if len(kept) == len(self.features):
            return self
        return replace(
            self,
            features=[self.features[column] for column in kept],
            suspects={
                position: self.suspects[column] for position, column in enumerate(kept) if column in self.suspects
            },
            answered=self.answered[:, kept],
            open=self.open[:, kept],
            panels=[Panel(each.final[:, kept], [rows[:, kept] for rows in each.earlier]) for each in self.panels],
        )

    @cached_property
    def waits(self) -> list[int]:
        """The columns that hold the time since an entity's last event of some kind."""
        return [column for column, feature in enumerate(self.features) if feature.is_time_since_last_event]

    def has_events(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each row's entity has had any event before its cutoff."""
        return np.isfinite(rows[:, self.waits]).any(axis=1)

    @cached_property
    def undated(self) -> list[int]:
        """The suspect columns that have the same value for an entity at every cutoff.

        These include a column of an event table that only repeats a property of the entity, such as its lifetime count.
        """
        # A dated feature can be constant only if it is the last event's value, and `_changes` tests whether it is.
        candidates = []
        for column in self.suspects:
            feature = self.features[column]
            if not (feature.is_date or feature.window == SCHEDULED) and (
                not feature.is_dated or feature.statistic == LAST
            ):
                candidates.append(column)
        changing = {self._source(column) for column in candidates if self._changes(column)}
        return [column for column in candidates if self._source(column) not in changing]

    @cached_property
    def undated_by_origin(self) -> dict[Origin, list[int]]:
        """The undated matrix columns, grouped by the user's column that they are made from."""
        by_origin: dict[Origin, list[int]] = {}
        for column in self.undated:
            by_origin.setdefault(self.suspects[column], []).append(column)
        return by_origin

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
        """The suspect columns that aggregate an entity's peers, such as the other tracks of a track's genre.

        Many entities share each such value, so they are not independent observations. If the user's column is
        overwritten, that shows in the entity's own rows, which a shorter join path reads.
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
        """Return whether a column's value differs between dates for more than a few entities."""
        if not (self.features[column].is_dated and self.panels):
            return self.features[column].is_dated
        now = self.panels[-1].final[:, column]
        then = self.panels[-1].earlier[-1][:, column]
        is_known = np.isfinite(now) & np.isfinite(then)
        # Changes are measured against the entities without the commonest value, so that a rare flag can count too.
        non_modal_count = is_known.sum() - np.unique(now[is_known], return_counts=True)[1].max(initial=0)
        return is_known.sum() < LEAST_ROWS or (now != then)[is_known].sum() > MAX_CHANGING_SHARE * non_modal_count

    def explained_share(self, column: int) -> float:
        """Return the largest share of an outcome's variance that the column explains."""
        if column not in self._explained_shares:
            bins = binned(self.answered[:, column], self.answered[:, column])
            self._explained_shares[column] = max(explained_share(bins, labels) for labels in self.labels)
        return self._explained_shares[column]


def _periods(cutoffs: np.ndarray) -> np.ndarray:
    """Number the cutoffs in order of time, after grouping them by quantile if there are too many."""
    dates, periods = np.unique(cutoffs, return_inverse=True)
    if len(dates) > min(_MAX_CUTOFFS, len(cutoffs) / LEAST_ROWS):
        periods = np.quantile(cutoffs, np.arange(1, _QUANTILE_PERIODS) / _QUANTILE_PERIODS).searchsorted(cutoffs)
    return np.unique(periods, return_inverse=True)[1]


def _panels(probes: QuestionSample, columns: list[tuple[str, int]]) -> list[Panel]:
    """Split the probe rows into panels. `probe_times` lists each final date, followed by its reference dates."""
    numbers = probes.probe_numbers
    order = np.lexsort((probes.known["keys"], numbers))
    by_date = (
        np.split(as_matrix(probes.rows, columns).T.take(order, axis=1).T, len(np.unique(numbers)))
        if len(probes)
        else []
    )
    dates_per_panel = 1 + REFERENCE_DATES
    return [
        Panel(by_date[first], by_date[first + 1 : first + dates_per_panel])
        for first in range(0, len(by_date), dates_per_panel)
    ]

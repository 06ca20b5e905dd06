"""What the guard judges by: the same columns for the answered questions, the open ones, and their entities later."""

from copy import copy
from functools import cached_property

import numpy as np

from graphops.hashing import node_hash
from graphops.predict.scaler import as_matrix, groups_of
from graphops.scoring.leaks import Past, outcomes_of
from graphops.tables.features import TOTAL, Origin
from graphops.tasks.sample import OPEN, PROBE, TO_LEARN, TO_TEST, Sample

_MOST_ROWS, _LEAST_RECENT = 12_000, 1500
_MOST_DATES, _PERIODS = 200, 12
_CHANGING = 0.05  # of the entities, such as those with a second subscription


class Evidence:
    """`now_x` has the entities as of the latest question, and `final_x` at the end of the data.

    Only a test that no honest column passes may cost one by `final_x`, or later rows would change earlier answers.
    """

    def __init__(self, sample: Sample, trusted: list[Origin]) -> None:
        self.names = [name for name in sample.features if not sample.rows.schema.field(name).type.num_fields]
        columns = [(name, 0) for name in self.names]
        self.groups = groups_of(columns)
        self.features = [sample.features[name] for name in self.names]
        self.is_total = np.array([feature.statistic == TOTAL for feature in self.features], bool)
        sources = (each.origin if each.origin and each.origin not in trusted else None for each in self.features)
        self.sources = {column: source for column, source in enumerate(sources) if source}  # the others are sound

        answered, probes = sample.having(TO_LEARN, TO_TEST), sample.having(PROBE)
        self.past, self.open = answered.take(np.arange(min(len(answered), _MOST_ROWS))), sample.having(OPEN)
        self.in_order = np.argsort(self.past.known["asked"], kind="stable")
        probed = probes.known["asked"]
        self._now = probes.take(probed == probed.min(initial=np.inf))
        self._final = probes.take(probed == probed.max(initial=-np.inf))
        self.x, self.open_x, self.now_x, self.final_x = (
            as_matrix(each.rows, columns) for each in (self.past, self.open, self._now, self._final)
        )

    def with_later_rows(self) -> "Evidence | None":
        """As it would be at the end of the data, if that is later."""
        if np.array_equal(self._now.known["asked"], self._final.known["asked"]):
            return None
        later = copy(self)
        later._now, later.now_x = self._final, self.final_x
        return later

    def trust(self, source: Origin) -> None:
        self.sources = {column: each for column, each in self.sources.items() if each != source}

    def latest(self, count: int) -> np.ndarray:
        """Whether each answered question is on the latest dates that have so many between them."""
        asked = self.past.known["asked"]
        return asked >= np.sort(asked)[-count:][0]

    @cached_property
    def answers(self) -> list[Past]:
        """For each outcome."""
        known = self.past.known
        dates, periods = np.unique(asked := known["asked"], return_inverse=True)
        if len(dates) > _MOST_DATES or len(asked) < 10 * len(dates):
            periods = np.unique(np.quantile(asked, np.arange(1, _PERIODS) / _PERIODS)).searchsorted(asked)
        is_recent = self.latest(max(_LEAST_RECENT, len(asked) // 3))
        halves = node_hash(known["keys"], 0, "halves") % np.uint64(2) == 0
        return [Past(outcomes, periods, is_recent, halves) for outcomes in outcomes_of(known["labels"])]

    def unchanging(self) -> list[int]:
        """The suspect columns that are the same for an entity whenever it is asked about, as a snapshot's are."""
        _, then, now = np.intersect1d(self.past.known["keys"], self._now.known["keys"], return_indices=True)
        if not len(now):
            return []
        before, after = self.x[then], self.now_x[now]
        is_known = np.isfinite(before) & np.isfinite(after)
        changes = ((before != after) & is_known).sum(axis=0) > _CHANGING * is_known.sum(axis=0)
        changing = set(self.groups[changes & ~self.is_total])
        return [
            column
            for column in self.sources
            if not (self.groups[column] in changing or self.is_total[column] or self.features[column].is_date)
        ]

    def flags(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray, list[Origin]]:
        """Those of `now_x`, those of the answered questions, and the source of each.

        They say whether a column has its commonest value, whether a group is blank, and the opposite of each.
        """
        x, groups = np.nan_to_num(np.vstack([self.now_x[:, columns], self.x[:, columns]])), self.groups[columns]
        counted = (np.unique(values, return_counts=True) for values in x[: len(self.now_x)].T)
        commonest = np.array([values[counts.argmax()] for values, counts in counted])
        firsts = np.unique(groups, return_index=True)[1]
        flags = np.column_stack([x == commonest, *(~x[:, groups == groups[first]].any(axis=1) for first in firsts)])
        sources = [self.sources[columns[place]] for place in (*range(len(columns)), *firsts)]
        now, earlier = np.split(np.hstack([flags, ~flags]), [len(self.now_x)])
        return now, earlier, 2 * sources

"""Describes the periods in which a table's data are complete, and a time scale that skips the other periods."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Cause = Literal["rows", "values", "repeats"]


class Gap(NamedTuple):
    """A period whose rows cannot be trusted. It includes its start and excludes its end."""

    start: float
    end: float
    cause: Cause  # It has too few rows, too few values in `column`, or rows that were loaded more than once.
    column: str | None = None


@dataclass(frozen=True)
class Coverage:
    """Describes how questions read a table whose data are incomplete.

    Rows within a gap are left out, and the table's clock stops during it. So "the last 30 days" are the last 30 days
    that have data, and an outage does not look like inactivity.

    Attributes:
        gaps: The gaps, in order of their starts. They may overlap.
        lag: How long before the open questions' cutoff the complete rows end. The same delay is applied to past
            questions, so that training matches prediction.
    """

    gaps: tuple[Gap, ...] = ()
    lag: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.gaps or self.lag)

    def row_times(self, times: np.ndarray) -> np.ndarray:
        """Return the times of rows on the table's own clock. A row within a gap gets infinity, so it is never seen."""
        missing, is_in_gap = self._missing_before(times)
        return np.where(is_in_gap, np.inf, times - missing)

    def cutoffs(self, moments: np.ndarray) -> np.ndarray:
        """Return the last time on the table's own clock that a question at each moment may see."""
        missing, is_in_gap = self._missing_before(moments - self.lag)
        cutoffs = np.where(is_in_gap, np.round(moments - self.lag - missing), moments - self.lag - missing)
        # A cutoff lies just below a whole number. If it were rounded up, rows at exactly that time would leak.
        with np.errstate(invalid="ignore"):
            is_rounded = (cutoffs % 1 == 0) & (is_in_gap | (moments % 1 != 0))
        return np.where(is_rounded, np.nextafter(cutoffs, -np.inf), cutoffs)

    def missing_between(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return how much of each span of time lies within gaps."""
        return self._missing_before(ends)[0] - self._missing_before(starts)[0]

    def is_complete(self, starts: np.ndarray, ends: np.ndarray, negligible: float) -> np.ndarray:
        """Return whether each window lacks at most a negligible share of its time, and holds no repeated load."""
        repeats = Coverage(tuple(gap for gap in self.gaps if gap.cause == "repeats"))
        is_covered = self.missing_between(starts, ends) <= negligible * (ends - starts)
        return is_covered & (repeats.missing_between(starts, ends) == 0)

    def _missing_before(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the length of the gaps before each time, and whether it lies within one."""
        missing = np.zeros(len(times))
        is_in_gap = np.zeros(len(times), bool)
        reached = -np.inf
        for gap in self.gaps:
            start = max(gap.start, reached)
            reached = max(gap.end, reached)
            missing += np.clip(times - start, 0, reached - start)
            is_in_gap |= (start <= times) & (times < reached)
        return missing, is_in_gap

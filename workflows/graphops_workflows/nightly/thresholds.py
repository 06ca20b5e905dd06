"""How `check` sets a baseline, and how far below it counts as a regression."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from graphops.settings import require_range


@dataclass(frozen=True)
class Thresholds:
    """What `check` takes for a regression.

    Attributes:
        min_effect: The least fall of a score.
        errors: The standard errors that a fall must also exceed.
        max_shrink: The share of its nodes, edges or labels that a graph may lose.
    """

    min_effect: float = 0.02
    errors: float = 3.0
    max_shrink: float = 0.2

    def __post_init__(self) -> None:
        require_range("--min-effect", self.min_effect, 0)
        require_range("--errors", self.errors, 0)
        require_range("--max-shrink", self.max_shrink, 0, 1)


def usual_value(values: Iterable[float | None]) -> float | None:
    """Return the median of a figure over the baseline runs that have it."""
    known = [value for value in values if value is not None]
    return median(known) if known else None

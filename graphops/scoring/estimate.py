"""Estimates with standard errors, and the small summaries from which they are pooled and compared.

A summary holds a score and its deviations in a fixed number of groups of rows. That is enough for a standard error, and
for a paired comparison of two models on the same rows, without keeping anything for each row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict

import numpy as np

GROUPS = 32  # the deviations in a summary; a judgement, on which stored results now depend
Z95 = 1.96  # standard errors in half of a 95% interval
COLLAPSED = "the embedding has collapsed: the sampled rows are equal, or nearly so"
_DEGREE_BINS = 6  # the quantiles of degree by which a score is broken down; a judgement
_PRIOR_BATCHES = 8  # in `pool`, the within-batch variance has the weight of this many batches; a judgement


class EstimateJson(TypedDict):
    """An `Estimate` as it is stored, with the name of its measure where that varies."""

    value: float | None
    stderr: float | None
    reason: NotRequired[str]
    measure: NotRequired[str]


class DegreeScore(EstimateJson):
    """A score on the rows whose nodes are in one range of degrees."""

    degrees: list[int]  # the lowest and the highest degree
    rows: int


class MeasuredJson(EstimateJson):
    """A `Measured` as it is stored."""

    by_degree: list[DegreeScore]
    summaries: list[list[float]] | None
    chance: EstimateJson | None


@dataclass(frozen=True)
class Estimate:
    """A measured value with its standard error.

    Attributes:
        value: The value, or None where the metric is undefined.
        stderr: Its standard error.
        reason: Why there is no value, or a caveat about the value.

    Examples:
        >>> [round(end, 2) for end in Estimate(0.8, 0.01).interval]
        [0.78, 0.82]
    """

    value: float | None
    stderr: float | None = None
    reason: str | None = None

    @staticmethod
    def undefined(reason: str) -> "Estimate":
        return Estimate(None, None, reason)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval by the normal approximation, or None without a standard error."""
        if self.value is None or self.stderr is None:
            return None
        return self.value - Z95 * self.stderr, self.value + Z95 * self.stderr

    def text(self, digits: int = 3) -> str:
        """Format as "value ± margin", where the 95% margin of error is rounded up so that it never reads as 0."""
        margin = max(math.ceil(Z95 * (self.stderr or 0) * 10**digits - 1e-9), 1) / 10**digits
        return "undefined" if self.value is None else f"{self.value:.{digits}f} ± {margin:.{digits}f}"

    def text_within(self, least: float = -math.inf, most: float = 1.0) -> str:
        """Format like `text`, but spell the interval out and cut it off if it would leave the score's range."""
        if not (interval := self.interval) or least <= interval[0] <= interval[1] <= most:
            return self.text()
        return f"{self.value:.3f} (95% interval {max(interval[0], least):.3f} to {min(interval[1], most):.3f})"

    @staticmethod
    def from_json(stored: EstimateJson) -> "Estimate":
        return Estimate(stored["value"], stored["stderr"], stored.get("reason"))

    def to_json(self) -> EstimateJson:
        stored = EstimateJson(value=self.value, stderr=self.stderr)
        if self.reason:
            stored["reason"] = self.reason
        return stored


def summarise(value: float, influence: np.ndarray) -> np.ndarray:
    """Return the summary of one batch: its value, followed by a deviation for each of `GROUPS` groups of rows.

    `influence` is each row's first-order contribution to the value (its influence function); for a mean, that is the
    row's own score. The squared deviations sum to the variance of the value. Subtracting the summaries of two results
    on the same rows gives the summary of their paired difference.
    """
    groups = np.arange(len(influence)) % GROUPS
    sums = np.bincount(groups, influence - influence.mean(), GROUPS) / len(influence)
    filled = min(GROUPS, len(influence))
    return np.concatenate([[value], sums * math.sqrt(filled / max(filled - 1, 1))])


def pool(summaries: np.ndarray, distinct: float = 1.0) -> Estimate:
    """Return the mean and standard error of batches, from their summaries of shape (batches, 1 + GROUPS).

    A few batches say little about their own variance, so it is shrunk towards the variance within batches. If batches
    overlap, `distinct` is the number of distinct rows over their total size, and widens the error.
    """
    values = summaries[:, 0]
    batches = len(summaries)
    within = float((summaries[:, 1:] ** 2).sum(axis=1).mean())
    between = float(((values - values.mean()) ** 2).sum())
    variance = (_PRIOR_BATCHES * within + between) / (_PRIOR_BATCHES + batches - 1)
    return Estimate(float(values.mean()), math.sqrt(variance / (batches * distinct)))


def paired_difference(first: np.ndarray, second: np.ndarray, distinct: float = 1.0) -> Estimate:
    """Estimate first − second from their summaries, over the batches on which both were scored."""
    shared = min(len(first), len(second))
    return pool(first[:shared] - second[:shared], distinct)


@dataclass(frozen=True)
class Measured:
    """What a metric returns: an estimate, with the summaries that allow a paired comparison with another result.

    Examples:
        >>> errors = np.array([0.0, 1.0, 1.0, 0.0])
        >>> Measured.of(errors.mean(), errors).estimate.value
        0.5
    """

    estimate: Estimate
    summaries: np.ndarray | None = None
    distinct: float = 1.0  # see `pool`
    batches: int | None = None
    by_degree: Sequence[DegreeScore] = ()
    competes: bool = True  # False if it must not be ranked against others, as when the embedding saw the labels
    chance: Estimate | None = None  # the score of a baseline with no information on these rows, with its sampling error
    measure: str | None = None  # the measure's name, such as "accuracy", where it depends on the kind of label

    @staticmethod
    def of(value: float, influence: np.ndarray) -> "Measured":
        """Build the result of one batch from its value and each row's influence, as in `summarise`."""
        summaries = summarise(value, influence)[None]
        return Measured(pool(summaries), summaries)

    @staticmethod
    def undefined(reason: str) -> "Measured":
        return Measured(Estimate.undefined(reason))

    def qualified(self, reason: str | None) -> "Measured":
        """Return a copy with a caveat attached to the estimate."""
        return replace(self, estimate=replace(self.estimate, reason=reason))

    def of_trials(self, trials: int) -> "Measured":
        """Return a copy whose standard error is no lower than a proportion of `trials` trials allows.

        By the rule of three, a failure rate of 3 / trials is within the 95% interval even if no trial failed.
        """
        least = min(3 / max(trials, 1), 1) / Z95
        return replace(self, estimate=replace(self.estimate, stderr=max(self.estimate.stderr or 0, least)))

    def reported(self) -> EstimateJson:
        """Return the estimate and its measure's name for the results, without the summaries."""
        stored = self.estimate.to_json()
        if self.measure:
            stored["measure"] = self.measure
        return stored

    def to_json(self) -> MeasuredJson:
        summaries = None if self.summaries is None else self.summaries.tolist()
        chance = self.chance.to_json() if self.chance else None
        return MeasuredJson(**self.reported(), summaries=summaries, by_degree=list(self.by_degree), chance=chance)

    @staticmethod
    def from_json(stored: MeasuredJson) -> "Measured":
        return Measured(
            Estimate.from_json(stored),
            None if stored["summaries"] is None else np.array(stored["summaries"]),
            by_degree=stored["by_degree"],
            chance=Estimate.from_json(stored["chance"]) if stored["chance"] else None,
            measure=stored.get("measure"),
        )


def with_degrees(measure: Callable[[np.ndarray], Measured], degrees: np.ndarray) -> Measured:
    """Score all rows, and also each quantile of the rows by node degree. `measure` takes the rows' positions."""
    overall = measure(np.arange(len(degrees)))
    if overall.summaries is None:
        return overall
    bins = np.searchsorted(np.unique(np.quantile(degrees, np.arange(1, _DEGREE_BINS) / _DEGREE_BINS)), degrees)
    by_degree = []
    for rows in (np.flatnonzero(bins == number) for number in np.unique(bins)):
        span = [int(degrees[rows].min()), int(degrees[rows].max())]
        by_degree.append(DegreeScore(**measure(rows).estimate.to_json(), degrees=span, rows=len(rows)))
    return replace(overall, by_degree=by_degree)
